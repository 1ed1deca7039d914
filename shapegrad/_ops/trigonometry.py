"""Trigonometric and hyperbolic functions, and their inverses.

`sin` and `cos` are in `unary.py`, and `tanh` is in `activations.py`.
"""

from __future__ import annotations

import numpy as np

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.bind import bind
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Primitive
from shapegrad._ops.families import Unary, binary, times_slope
from shapegrad._ops.rescaling import reference_inverse_scale
from shapegrad._ops.select import divided_or_zero, maximum
from shapegrad._ops.unary import sqrt
from shapegrad._rules import dtypes
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor, typed_like

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "hypot", "sinh", "tan",
]  # fmt: skip


def _one_minus_square(x: AnyTensor) -> AnyTensor:
    return (1 - x) * (1 + x)  # which keeps its digits near 1 and -1


_TAN = Unary("tan", lambda xp, x: xp.tan(x), lambda g, out: g * (1 + out.square()))


def tan(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the tangent of each element.

    Args:
        x: A `Float` tensor of angles in radians.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tan(sg.tensor([0.0, np.pi / 4])).tolist()]
    [0.0, 1.0]
    """
    return bind(_TAN, x)


_ASIN = Unary("asin", lambda xp, x: xp.arcsin(x), lambda g, x: g / sqrt(_one_minus_square(x)))


def asin(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse sine, in radians from `-pi / 2` to `pi / 2`.

    It is NaN below -1 and above 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.asin(sg.tensor([0.0, 1.0, 2.0])).tolist()]
    [0.0, 1.5708, nan]
    """
    return bind(_ASIN, x)


_ACOS = Unary("acos", lambda xp, x: xp.arccos(x), lambda g, x: -g / sqrt(_one_minus_square(x)))


def acos(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse cosine, in radians from 0 to `pi`. It is NaN below -1 and above 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.acos(sg.tensor([-1.0, 0.0, 2.0])).tolist()]
    [3.1416, 1.5708, nan]
    """
    return bind(_ACOS, x)


_ATAN = Unary("atan", lambda xp, x: xp.arctan(x), lambda g, x: g / (1 + x.square()))


def atan(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse tangent, in radians from `-pi / 2` to `pi / 2`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.atan(sg.tensor([0.0, 1.0, np.inf])).tolist()]
    [0.0, 0.7854, 1.5708]
    """
    return bind(_ATAN, x)


_SINH = Unary("sinh", lambda xp, x: xp.sinh(x), lambda g, x: times_slope(g, cosh(x)), absorbs=True)


def sinh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the hyperbolic sine, `(exp(x) - exp(-x)) / 2`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.sinh(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [-1.1752, 0.0, 1.1752]
    """
    return bind(_SINH, x)


_COSH = Unary("cosh", lambda xp, x: xp.cosh(x), lambda g, x: times_slope(g, sinh(x)), absorbs=True)


def cosh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the hyperbolic cosine, `(exp(x) + exp(-x)) / 2`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.cosh(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [1.5431, 1.0, 1.5431]
    """
    return bind(_COSH, x)


_ASINH = Unary("asinh", lambda xp, x: xp.arcsinh(x), lambda g, x: g / bind(_HYPOT, x, 1))


def asinh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse hyperbolic sine, `log(x + sqrt(x**2 + 1))`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.asinh(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.8814, 0.0, 0.8814]
    """
    return bind(_ASINH, x)


_ACOSH = Unary(
    "acosh", lambda xp, x: xp.arccosh(x), lambda g, x: g / ((x - 1).sqrt() * (x + 1).sqrt())
)


def acosh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse hyperbolic cosine, which is never negative. It is NaN below 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.acosh(sg.tensor([0.0, 1.0, 2.0])).tolist()]
    [nan, 0.0, 1.317]
    """
    return bind(_ACOSH, x)


_ATANH = Unary("atanh", lambda xp, x: xp.arctanh(x), lambda g, x: g / _one_minus_square(x))


def atanh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse hyperbolic tangent. It is infinite at -1 and 1, and NaN beyond them.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.atanh(sg.tensor([0.0, 0.5, 1.0])).tolist()]
    [0.0, 0.5493, inf]
    """
    return bind(_ATANH, x)


def _cosine(xp: Namespace, a: Array, b: Array) -> Array:
    largest = float(np.finfo(a.dtype).max)
    a, b = xp.clip(a, -largest, largest), xp.clip(b, -largest, largest)
    scale = reference_inverse_scale(xp, xp.maximum(xp.abs(a), xp.abs(b)))
    length = xp.hypot(a * scale, b * scale)
    return xp.where(length == 0, 0, a * scale / length)


def _atan2_slope(a: AnyTensor | Scalar, b: AnyTensor | Scalar) -> AnyTensor:
    """`b / (a**2 + b**2)`, the slope of `atan2(a, b)` in `a`, without the squares."""
    return divided_or_zero(bind(_COSINE, b, a), bind(_HYPOT, a, b))


# `a / hypot(a, b)`, which is right even where the length overflows, and 0 at the origin.
_COSINE: Primitive = binary(
    "hypot_slope",
    _cosine,
    lambda g, a, b: g * (_atan2_slope(a, b) * bind(_COSINE, b, a)),
    lambda g, a, b, out: g * -(_atan2_slope(a, b) * out),
)
_HYPOT: Primitive = binary(
    "hypot",
    lambda xp, a, b: xp.hypot(a, b),
    lambda g, a, b: times_slope(g, bind(_COSINE, a, b)),
    lambda g, a, b: times_slope(g, bind(_COSINE, b, a)),
    takes=dtypes.floating,
    absorbs=True,
)


@typed_like(maximum)
def hypot(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Computes `sqrt(a**2 + b**2)`, even where the squares would overflow or underflow.

    At the origin the gradient is zero.

    Args:
        a: A `Float` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> sg.hypot(sg.tensor([3.0, 0.0]), 4).tolist()
    [5.0, 4.0]
    """
    return bind(_HYPOT, a, b)


_ATAN2 = binary(
    "atan2",
    lambda xp, a, b: xp.arctan2(a, b),
    lambda g, a, b: times_slope(g, _atan2_slope(a, b)),
    lambda g, a, b: -times_slope(g, _atan2_slope(b, a)),
    takes=dtypes.floating,
    absorbs=True,
)


@typed_like(maximum)
def atan2(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Computes the angle of the point with `y = a` and `x = b`, in radians from `-pi` to `pi`.

    At the origin the gradient is zero.

    Args:
        a: A `Float` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> [round(y, 4) for y in sg.atan2(sg.tensor([1.0, 0.0, -1.0]), -1).tolist()]
    [2.3562, 3.1416, -2.3562]
    """
    return bind(_ATAN2, a, b)
