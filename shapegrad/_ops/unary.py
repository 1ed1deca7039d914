"""Elementwise functions of one tensor. Each is one definition: a kernel and a derivative."""

import functools
import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from shapegrad._autodiff.record import fused, record
from shapegrad._autodiff.value import Value
from shapegrad._backends import special
from shapegrad._backends.backend import Array, Kernel
from shapegrad._ops.arithmetic import add, div, mul, neg, sub, zeroed
from shapegrad._ops.logic import gt, isfinite, lt
from shapegrad._ops.select import where
from shapegrad._rules import dtypes

Unary: TypeAlias = Callable[..., Value]

# The tape holds such a function's input anyway. From this many bytes, a linear layer after it
# computes the output again for its own gradient, and does not keep it.
_WORTH_REMAKING = 1 << 20


def unary(
    name: str,
    forward: Callable[..., Array],
    derivative: Callable[..., Value],
    *,
    reads: Literal["input", "output"] = "input",
) -> Unary:
    """Defines an operation from `forward(xp, x, *constants)` and `derivative(g, x, *constants)`.

    With `reads="output"` the derivative gets the result in place of `x`, and `x` is not kept.
    A back end may tune `name`, and fuse the derivative as `name_backward`.
    """
    kernel, backward_kernel = Kernel(name, forward), Kernel(f"{name}_backward")
    allowed = dtypes.of_elementwise(name)

    def operation(x: Value, *constants: float | None) -> Value:
        allowed(name, x.dtype)
        out = Value(x.backend.run(kernel, x.data, *constants), x.backend)
        saved = out.saved() if reads == "output" else x

        def rule(g: Value) -> Value:
            result = fused(backward_kernel, g, saved.data, *constants)
            return result or derivative(g, saved, *constants)

        record(name, out, (x, rule))
        if out.op and saved is x and x.cell is None and out.data.nbytes >= _WORTH_REMAKING:
            out.recipe = functools.partial(x.backend.run, kernel, x.data, *constants)
        return out

    return operation


def _step(name: str, forward: Callable[..., Array]) -> Callable[[Value], Value]:
    """Defines an operation whose derivative is zero, and so reads nothing."""
    kernel = Kernel(name, forward)

    def operation(x: Value) -> Value:
        dtypes.of_elementwise(name)(name, x.dtype)
        out = Value(x.backend.run(kernel, x.data), x.backend)
        return record(name, out, (x, lambda g: zeroed(g, g.shape)))

    return operation


_LN2 = math.log(2)

abs = unary(
    "abs", lambda xp, x: xp.abs(x), lambda g, x: where(gt(x, 0), g, where(lt(x, 0), neg(g), 0))
)
square = unary("square", lambda xp, x: xp.square(x), lambda g, x: mul(g, add(x, x)))
sqrt = unary("sqrt", lambda xp, x: xp.sqrt(x), lambda g, y: div(g, add(y, y)), reads="output")
rsqrt = unary(
    "rsqrt",
    lambda xp, x: 1 / xp.sqrt(x),
    lambda g, y: mul(mul(mul(g, -0.5), y), square(y)),
    reads="output",
)
reciprocal = unary(
    "reciprocal", lambda xp, x: 1 / x, lambda g, y: neg(mul(mul(g, y), y)), reads="output"
)
exp = unary("exp", lambda xp, x: xp.exp(x), mul, reads="output")
exp2 = unary("exp2", lambda xp, x: xp.exp2(x), lambda g, y: mul(g, mul(y, _LN2)), reads="output")
expm1 = unary("expm1", lambda xp, x: xp.expm1(x), lambda g, x: mul(g, exp(x)))
log = unary("log", lambda xp, x: xp.log(x), div)
log2 = unary("log2", lambda xp, x: xp.log2(x), lambda g, x: div(g, mul(x, _LN2)))
log1p = unary("log1p", lambda xp, x: xp.log1p(x), lambda g, x: div(g, add(x, 1)))
sin: Unary = unary("sin", lambda xp, x: xp.sin(x), lambda g, x: mul(g, cos(x)))
cos: Unary = unary("cos", lambda xp, x: xp.cos(x), lambda g, x: neg(mul(g, sin(x))))


def through_tanh(g: Value, y: Value) -> Value:
    return mul(g, sub(1, square(y)))


tanh = unary("tanh", lambda xp, x: xp.tanh(x), through_tanh, reads="output")
erf = unary(
    "erf", special.erf, lambda g, x: mul(g, mul(exp(neg(square(x))), 2 / math.sqrt(math.pi)))
)
nan_to_num = unary(
    "nan_to_num",
    lambda xp, x, nan, posinf, neginf: xp.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf),
    lambda g, x, *_: where(isfinite(x), g, 0),
)

sign = _step("sign", lambda xp, x: xp.sign(x))
floor = _step("floor", lambda xp, x: xp.floor(x) if x.dtype.kind == "f" else x.copy())
ceil = _step("ceil", lambda xp, x: xp.ceil(x) if x.dtype.kind == "f" else x.copy())
round = _step("round", lambda xp, x: xp.rint(x) if x.dtype.kind == "f" else x.copy())
trunc = _step("trunc", lambda xp, x: xp.trunc(x) if x.dtype.kind == "f" else x.copy())
