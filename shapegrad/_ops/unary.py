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


_ABS = Unary("abs", lambda xp, x: xp.abs(x), abs_vjp, dtypes.numeric, absorbs=True)


@overload
def abs(x: Tensor[S, c64, D, P], /) -> Tensor[S, f32, D, P]: ...
@overload
def abs(x: Tensor[S, c128, D, P], /) -> Tensor[S, f64, D, P]: ...
@overload
def abs(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]: ...
def abs(x: AnyTensor, /) -> AnyTensor:
    """Computes the absolute value of each element. At zero the gradient is zero.

    Args:
        x: A `Float`, `Int` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`, except that `c64` gives `f32`, and `c128` gives
        `f64`.

    >>> sg.tensor([-2, 3]).abs().tolist(), sg.tensor([3 + 4j]).abs().tolist()
    ([2, 3], [5.0])
    """
    return bind(MAGNITUDE if isinstance(x, Tensor) and x._spec.is_complex else _ABS, x)


_SQUARE = Unary(
    "square",
    lambda xp, x: xp.square(x),
    lambda g, x: times_slope(g, x + x),
    dtypes.arithmetic,
    absorbs=True,
)


def square(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `x * x` for each element.

    Args:
        x: A `Float`, `Int` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-2, 3]).square().tolist()
    [4, 9]
    """
    return bind(_SQUARE, x)


_SQRT = Unary("sqrt", lambda xp, x: xp.sqrt(x), lambda g, out: g / (out + out), dtypes.inexact)


def sqrt(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the square root of each element.

    A negative real number gives NaN. At zero the gradient is infinite.

    Args:
        x: A `Float` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([4.0, 0.0, -1.0]).sqrt().tolist()
    [2.0, 0.0, nan]
    """
    return bind(_SQRT, x)


_RSQRT = Unary("rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda g, out: g * -0.5 * out * square(out))


def rsqrt(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `1 / sqrt(x)`. Zero gives an infinity, and a negative number gives NaN.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([4.0, 0.0]).rsqrt().tolist()]
    [0.5, inf]
    """
    return bind(_RSQRT, x)


_RECIPROCAL = Unary(
    "reciprocal", lambda xp, x: 1 / x, lambda g, out: -(g * out * out), dtypes.inexact
)


def reciprocal(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `1 / x` for each element. A real zero gives an infinity of the same sign.

    Args:
        x: A `Float` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([4.0, -0.5, 0.0]).reciprocal().tolist()
    [0.25, -2.0, inf]
    """
    return bind(_RECIPROCAL, x)


_EXP = Unary(
    "exp", lambda xp, x: xp.exp(x), lambda g, out: times_slope(g, out), dtypes.inexact, absorbs=True
)


def exp(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `e` to the power of each element.

    Args:
        x: A `Float` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([-np.inf, 0.0, 1.0]).exp().tolist()]
    [0.0, 1.0, 2.7183]
    """
    return bind(_EXP, x)


_EXP2 = Unary("exp2", lambda xp, x: xp.exp2(x), lambda g, out: g * (out * _LN2))


def exp2(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes 2 to the power of each element.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([-1.0, 0.0, 3.0]).exp2().tolist()]
    [0.5, 1.0, 8.0]
    """
    return bind(_EXP2, x)


_EXPM1 = Unary("expm1", lambda xp, x: xp.expm1(x), lambda g, x: g * exp(x))


def expm1(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `exp(x) - 1`, and stays accurate near zero, where `exp(x)` rounds to 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> x = sg.tensor(1e-10)
    >>> f"{x.expm1().item():.3g}", (x.exp() - 1).item()
    ('1e-10', 0.0)
    """
    return bind(_EXPM1, x)


_LOG = Unary("log", lambda xp, x: xp.log(x), lambda g, x: g / x, dtypes.inexact)


def log(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the natural logarithm. Zero gives `-inf`, and a negative real number gives NaN.

    Args:
        x: A `Float` or `Complex` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([2.0, 1.0, 0.0, -1.0]).log().tolist()]
    [0.6931, 0.0, -inf, nan]
    """
    return bind(_LOG, x)


_LOG2 = Unary("log2", lambda xp, x: xp.log2(x), lambda g, x: g / (x * _LN2))


def log2(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the logarithm to base 2. Zero gives `-inf`, and a negative number gives NaN.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([0.5, 8.0]).log2().tolist()]
    [-1.0, 3.0]
    """
    return bind(_LOG2, x)


_LOG10 = Unary("log10", lambda xp, x: xp.log10(x), lambda g, x: g * (1 / math.log(10)) / x)


def log10(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the logarithm to base 10. Zero gives `-inf`, and a negative number gives NaN.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([1.0, 1000.0]).log10().tolist()]
    [0.0, 3.0]
    """
    return bind(_LOG10, x)


_LOG1P = Unary("log1p", lambda xp, x: xp.log1p(x), lambda g, x: g / (x + 1))


def log1p(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `log(1 + x)`, and stays accurate near zero, where `1 + x` rounds to 1.

    It is `-inf` at -1, and NaN below that.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> x = sg.tensor(1e-10)
    >>> f"{x.log1p().item():.3g}", (1 + x).log().item()
    ('1e-10', 0.0)
    """
    return bind(_LOG1P, x)


_SIN = Unary(
    "sin",
    lambda xp, x: xp.sin(x),
    lambda g, x: times_slope(g, cos(x)),
    dtypes.inexact,
    absorbs=True,
)


def sin(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the sine of each element.

    Args:
        x: A `Float` or `Complex` tensor of angles in radians.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([0.0, np.pi / 6, np.pi / 2]).sin().tolist()]
    [0.0, 0.5, 1.0]
    """
    return bind(_SIN, x)


_COS = Unary(
    "cos",
    lambda xp, x: xp.cos(x),
    lambda g, x: -times_slope(g, sin(x)),
    dtypes.inexact,
    absorbs=True,
)


def cos(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the cosine of each element.

    Args:
        x: A `Float` or `Complex` tensor of angles in radians.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([0.0, np.pi / 3, np.pi]).cos().tolist()]
    [1.0, 0.5, -1.0]
    """
    return bind(_COS, x)


_ERF = Unary("erf", special.erf, lambda g, x: g * (exp(-square(x)) * (2 / math.sqrt(math.pi))))


def erf(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the error function, the integral of `2 / sqrt(pi) * exp(-t**2)` from 0 to `x`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([-1.0, 0.0, np.inf]).erf().tolist()]
    [-0.8427, 0.0, 1.0]
    """
    return bind(_ERF, x)
