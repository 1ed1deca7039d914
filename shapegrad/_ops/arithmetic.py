"""The arithmetic operators, with broadcasting. `Tensor` binds them."""

from __future__ import annotations

from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.bind import bind
from shapegrad._core.numbers import COMPLEX_TYPES, Scalar, check_fits
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.families import (
    FULL,
    TIMES_SLOPE,
    Elementwise,
    Unary,
    binary,
    fused_vjp,
    multiplication,
    no_slope,
    times_slope,
)
from shapegrad._rules import dtypes
from shapegrad._rules.errors import DTypeError
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor

__all__ = ["affine"]

NEG = Unary("neg", lambda xp, x: xp.negative(x), lambda g: -g, dtypes.arithmetic)
ADD = binary(
    "add", lambda xp, a, b: xp.add(a, b), lambda g: g, lambda g: g, takes=dtypes.arithmetic
)
SUB = binary(
    "sub", lambda xp, a, b: xp.subtract(a, b), lambda g: g, lambda g: -g, takes=dtypes.arithmetic
)
MUL = multiplication(
    "mul",
    lambda xp, a, b: xp.multiply(a, b),
    lambda g, b: times_slope(g, b),
    lambda g, a: times_slope(g, a),
    fused_vjps=[TIMES_SLOPE, TIMES_SLOPE],
)
_DIV_VJPS = lambda g, b: g / b, lambda g, b, out: -(g * out / b)
DIV = binary(
    "div",
    lambda xp, a, b: xp.divide(a, b),
    *_DIV_VJPS,
    takes=dtypes.inexact,
    fused_vjps=[
        fused_vjp("dividend_backward", _DIV_VJPS[0]),
        fused_vjp("divisor_backward", _DIV_VJPS[1]),
    ],
)


def _divisor(xp: Namespace, op: str, b: Array) -> Array:
    if b.dtype.kind != "f" and not xp.all(b):
        raise ZeroDivisionError(
            f"{op}: an Int tensor is divided by zero: replace those elements with where()"
        )
    return b


FLOORDIV = binary(
    "floordiv", lambda xp, a, b: xp.floor_divide(a, _divisor(xp, "floordiv", b)), no_slope, no_slope
)
MOD = binary(
    "mod",
    lambda xp, a, b: xp.remainder(a, _divisor(xp, "mod", b)),
    lambda g: g,
    lambda g, a, b: -(g * (a // b)),
)


def _power(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype.kind == "i" and xp.any(b < 0):
        raise DTypeError("pow: an Int tensor has no negative powers: convert it with astype(f32)")
    return xp.power(a, b)


# At a base of zero both formulas would give 0 * inf, where the derivative is 0.
def _base_vjp(g: AnyTensor, a: AnyTensor, b: Any) -> AnyTensor:
    if isinstance(b, Tensor):
        return g * ((b == 0).where(_one_for_zero(a), a) ** (b - 1) * b)
    lower = b - 1 if isinstance(b, COMPLEX_TYPES) else float(b) - 1
    slope: AnyTensor = (_one_for_zero(a) if b == 0 else a) ** lower * b
    return g * slope


def _exponent_vjp(g: AnyTensor, a: Any, out: AnyTensor) -> AnyTensor:
    base = a if isinstance(a, Tensor) else bind(FULL, a, shape=(), **arguments.placement(g))
    return g * out * _one_for_zero(base).log()


def _one_for_zero(x: Any) -> AnyTensor:
    safe: AnyTensor = (x == 0).where(1, x)
    return safe


_POW = binary("pow", _power, _base_vjp, _exponent_vjp, takes=dtypes.arithmetic)


def _square_vjp(g: AnyTensor, a: AnyTensor) -> AnyTensor:
    return times_slope(g, a + a)


_SQUARED = Elementwise(
    "pow",
    _POW.infer,
    Kernel("square", lambda xp, a, exponent: xp.square(a)),
    [_square_vjp],
    numbers=["b"],
    keeps_numbers=True,
    absorbs=True,
    fused_vjps=[fused_vjp("square_backward", _square_vjp, absorbs=True)],
)


def _as_complex(x: Any) -> Any:
    if isinstance(x, Tensor):
        return x.astype(dtypes.complex_of(x.dtype)) if issubclass(x.dtype, dtypes.Float) else x
    return complex(x) if isinstance(x, int | float | np.integer | np.floating) else x


def power(base: Any, exponent: Any) -> AnyTensor:
    if isinstance(exponent, int | float) and exponent == 2:
        return bind(_SQUARED, base, exponent)
    is_tensor = isinstance(exponent, Tensor)
    if exponent._spec.is_complex if is_tensor else isinstance(exponent, COMPLEX_TYPES):
        # A negative base lies on the branch cut of the logarithm. The derivatives tell its sides
        # apart by the sign of the imaginary zero, which a real number lacks.
        base = _as_complex(base)
    return bind(_POW, base, exponent)


def _infer_affine(op: str, x: TensorSpec, *, mul: Scalar, add: Scalar) -> Inferred:
    for name, setting in (("mul", mul), ("add", add)):
        arguments.number(op, name, setting)
        check_fits(op, setting, dtypes.numeric(op, x.dtype))
    return x


_AFFINE = Primitive(
    "affine",
    _infer_affine,
    vjp=[lambda g, mul: times_slope(g, mul)],
    jvp=[lambda t, mul: times_slope(t, mul)],
    decompose=lambda x, mul, add: x * mul + add,
)


def affine(x: Tensor[S, E, D, P], /, mul: Scalar, add: Scalar) -> Tensor[S, E, D, P]:
    """Computes `x * mul + add` as one operation.

    Args:
        x: A `Float` or `Int` tensor of any shape.
        mul: The number to multiply by. For an `Int` tensor it must be an int.
        add: The number to add afterwards. For an `Int` tensor it must be an int.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.affine(sg.tensor([0.0, 0.5, 1.0]), 2, -1).tolist()
    [-1.0, 0.0, 1.0]
    """
    return bind(_AFFINE, x, mul=mul, add=add)
