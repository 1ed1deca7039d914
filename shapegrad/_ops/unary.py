"""Powers, logarithms and other functions of each element."""

from __future__ import annotations

import math
from typing import overload

from shapegrad._backends import special
from shapegrad._core.bind import bind
from shapegrad._ops.complex_numbers import MAGNITUDE
from shapegrad._ops.families import Unary, times_slope
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import c64, c128, f32, f64
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor

__all__ = [
    "abs", "cos", "erf", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10",
    "reciprocal", "rsqrt", "sin", "sqrt", "square",
]  # fmt: skip

_LN2 = math.log(2)


def abs_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    return (x > 0).where(g, (x < 0).where(-g, 0))


ABS = Unary("abs", lambda xp, x: xp.abs(x), abs_vjp, dtypes.numeric, absorbs=True)


@overload
def abs(x: Tensor[S, c64, D, P], /) -> Tensor[S, f32, D, P]: ...
@overload
def abs(x: Tensor[S, c128, D, P], /) -> Tensor[S, f64, D, P]: ...
@overload
def abs(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]: ...
def abs(x: AnyTensor, /) -> AnyTensor:
    """The absolute value, which is real for a complex number. At zero the gradient is zero."""
    return bind(MAGNITUDE if isinstance(x, Tensor) and x._spec.is_complex else ABS, x)


_SQUARE = Unary(
    "square",
    lambda xp, x: xp.square(x),
    lambda g, x: times_slope(g, x + x),
    dtypes.arithmetic,
    absorbs=True,
)


def square(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`x * x`."""
    return bind(_SQUARE, x)


_SQRT = Unary("sqrt", lambda xp, x: xp.sqrt(x), lambda g, out: g / (out + out), dtypes.inexact)


def sqrt(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The square root."""
    return bind(_SQRT, x)


_RSQRT = Unary("rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda g, out: g * -0.5 * out * square(out))


def rsqrt(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`1 / sqrt(x)`."""
    return bind(_RSQRT, x)


_RECIPROCAL = Unary(
    "reciprocal", lambda xp, x: 1 / x, lambda g, out: -(g * out * out), dtypes.inexact
)


def reciprocal(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`1 / x`."""
    return bind(_RECIPROCAL, x)


_EXP = Unary(
    "exp", lambda xp, x: xp.exp(x), lambda g, out: times_slope(g, out), dtypes.inexact, absorbs=True
)


def exp(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`e` to the power of `x`."""
    return bind(_EXP, x)


_EXP2 = Unary("exp2", lambda xp, x: xp.exp2(x), lambda g, out: g * (out * _LN2))


def exp2(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """2 to the power of `x`."""
    return bind(_EXP2, x)


_EXPM1 = Unary("expm1", lambda xp, x: xp.expm1(x), lambda g, x: g * exp(x))


def expm1(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`exp(x) - 1`, exact near zero."""
    return bind(_EXPM1, x)


_LOG = Unary("log", lambda xp, x: xp.log(x), lambda g, x: g / x, dtypes.inexact)


def log(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The natural logarithm."""
    return bind(_LOG, x)


_LOG2 = Unary("log2", lambda xp, x: xp.log2(x), lambda g, x: g / (x * _LN2))


def log2(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The logarithm to base 2."""
    return bind(_LOG2, x)


_LOG10 = Unary("log10", lambda xp, x: xp.log10(x), lambda g, x: g * (1 / math.log(10)) / x)


def log10(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The logarithm to base 10.

    >>> sg.log10(sg.tensor([1.0, 1000.0])).tolist()
    [0.0, 3.0]
    """
    return bind(_LOG10, x)


_LOG1P = Unary("log1p", lambda xp, x: xp.log1p(x), lambda g, x: g / (x + 1))


def log1p(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`log(1 + x)`, exact near zero."""
    return bind(_LOG1P, x)


_SIN = Unary(
    "sin",
    lambda xp, x: xp.sin(x),
    lambda g, x: times_slope(g, cos(x)),
    dtypes.inexact,
    absorbs=True,
)


def sin(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The sine of an angle in radians."""
    return bind(_SIN, x)


_COS = Unary(
    "cos",
    lambda xp, x: xp.cos(x),
    lambda g, x: -times_slope(g, sin(x)),
    dtypes.inexact,
    absorbs=True,
)


def cos(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The cosine of an angle in radians."""
    return bind(_COS, x)


_ERF = Unary("erf", special.erf, lambda g, x: g * (exp(-square(x)) * (2 / math.sqrt(math.pi))))


def erf(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The error function."""
    return bind(_ERF, x)
