"""Rounding and signs. These are step functions, so their gradient is zero."""

from __future__ import annotations

from shapegrad._backends.backend import Run
from shapegrad._core.bind import bind
from shapegrad._ops.families import Unary, no_slope
from shapegrad._rules import dtypes
from shapegrad._types.annotations import D, E, P, S, Tensor

__all__ = ["ceil", "floor", "round", "sign", "trunc"]


def _rounding(name: str) -> Run:
    return lambda xp, x: getattr(xp, name)(x) if x.dtype.kind == "f" else x.copy()


_SIGN = Unary("sign", lambda xp, x: xp.sign(x), no_slope, dtypes.numeric)


def sign(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Returns -1 for each negative element, 1 for each positive one, and 0 for zero.

    A NaN stays NaN, whereas PyTorch gives 0. The gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-2.5, 0.0, 7.0]).sign().tolist()
    [-1.0, 0.0, 1.0]
    """
    return bind(_SIGN, x)


_FLOOR = Unary("floor", _rounding("floor"), no_slope, dtypes.numeric)


def floor(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds each element down to a whole number. The gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-1.5, 1.5]).floor().tolist()
    [-2.0, 1.0]
    """
    return bind(_FLOOR, x)


_CEIL = Unary("ceil", _rounding("ceil"), no_slope, dtypes.numeric)


def ceil(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds each element up to a whole number. The gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-1.5, 1.5]).ceil().tolist()
    [-1.0, 2.0]
    """
    return bind(_CEIL, x)


_ROUND = Unary("round", _rounding("rint"), no_slope, dtypes.numeric)


def round(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds each element to the nearest whole number, and a half to the even one.

    The gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([0.5, 1.5, 2.5, 2.6]).round().tolist()
    [0.0, 2.0, 2.0, 3.0]
    """
    return bind(_ROUND, x)


_TRUNC = Unary("trunc", _rounding("trunc"), no_slope, dtypes.numeric)


def trunc(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds each element towards zero, to a whole number. The gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-1.9, 1.9]).trunc().tolist()
    [-1.0, 1.0]
    """
    return bind(_TRUNC, x)
