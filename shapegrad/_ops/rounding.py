"""Step functions of each element. Their gradient is zero."""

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
    """-1, 0 or 1."""
    return bind(_SIGN, x)


_FLOOR = Unary("floor", _rounding("floor"), no_slope, dtypes.numeric)


def floor(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds down."""
    return bind(_FLOOR, x)


_CEIL = Unary("ceil", _rounding("ceil"), no_slope, dtypes.numeric)


def ceil(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds up."""
    return bind(_CEIL, x)


_ROUND = Unary("round", _rounding("rint"), no_slope, dtypes.numeric)


def round(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds to the nearest whole number, and a half to the even one."""
    return bind(_ROUND, x)


_TRUNC = Unary("trunc", _rounding("trunc"), no_slope, dtypes.numeric)


def trunc(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Rounds towards zero."""
    return bind(_TRUNC, x)
