"""Elementwise functions of one tensor. Each is one definition: a kernel and a derivative."""

import math
from collections.abc import Callable
from typing import Literal

from shapegrad._autodiff.record import fused, record
from shapegrad._autodiff.value import Value
from shapegrad._backends import special
from shapegrad._backends.backend import Array, Kernel
from shapegrad._ops.arithmetic import add, div, mul, neg, sub
from shapegrad._ops.select import gt, lt, where
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DTypeRule


def unary(
    name: str,
    forward: Callable[..., Array],
    derivative: Callable[..., Value],
    *,
    reads: Literal["input", "output"] = "input",
    allowed: DTypeRule = dtypes.floating,
) -> Callable[..., Value]:
    """Defines an operation from `forward(xp, x, *constants)` and `derivative(g, x, *constants)`.

    With `reads="output"` the derivative gets the result in place of `x`, and `x` is not kept.
    A back end may tune `name`, and fuse the derivative as `name_backward`.
    """
    kernel, backward_kernel = Kernel(name, forward), Kernel(f"{name}_backward")

    def operation(x: Value, *constants: float) -> Value:
        allowed(name, x.dtype)
        out = Value(x.backend.run(kernel, x.data, *constants), x.backend)
        saved = out.saved() if reads == "output" else x

        def rule(g: Value) -> Value:
            result = fused(backward_kernel, g, saved.data, *constants)
            return result or derivative(g, saved, *constants)

        return record(name, out, (x, rule))

    return operation


abs = unary(
    "abs",
    lambda xp, x: xp.abs(x),
    lambda g, x: where(gt(x, 0), g, where(lt(x, 0), neg(g), 0)),
    allowed=dtypes.numeric,
)
square = unary(
    "square", lambda xp, x: xp.square(x), lambda g, x: mul(g, add(x, x)), allowed=dtypes.numeric
)
sqrt = unary("sqrt", lambda xp, x: xp.sqrt(x), lambda g, y: div(g, add(y, y)), reads="output")
exp = unary("exp", lambda xp, x: xp.exp(x), mul, reads="output")
log = unary("log", lambda xp, x: xp.log(x), div)
tanh = unary(
    "tanh", lambda xp, x: xp.tanh(x), lambda g, y: mul(g, sub(1, square(y))), reads="output"
)
erf = unary(
    "erf", special.erf, lambda g, x: mul(g, mul(exp(neg(square(x))), 2 / math.sqrt(math.pi)))
)
