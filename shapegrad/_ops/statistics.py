"""Reductions that measure size and spread."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import reduction, with_axes
from shapegrad._ops.select import divided_or_zero
from shapegrad._ops.unary import sqrt
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, Tensor

__all__ = ["norm", "std", "var"]


def centred(x: AnyTensor, axes: Sizes) -> AnyTensor:
    """`x` less its mean. The second pass removes what rounding the mean left behind."""
    nearly = x - x.mean(axes, True)
    return nearly - nearly.mean(axes, True)


def _divisor(op: str, count: int, ddof: float) -> dict[str, Any]:
    divisor = count - arguments.bounded(op, "ddof", ddof)
    return {"divisor": divisor if is_exploring() else max(divisor, 0)}


def _variance(x: AnyTensor, axes: Sizes, keepdims: bool, divisor: float) -> AnyTensor:
    return centred(x, axes).square().sum(axes, keepdims) / divisor


def _std_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes, divisor: float) -> AnyTensor:
    return centred(x, axes) * with_axes(divided_or_zero(g / divisor, out), x.shape, axes)


_VAR = reduction(
    "var",
    _variance,
    lambda g, x, axes, divisor: centred(x, axes) * with_axes(g / (divisor / 2), x.shape, axes),
    settings=_divisor,
)
_STD = reduction(
    "std",
    lambda x, axes, keepdims, divisor: sqrt(_variance(x, axes, keepdims, divisor)),
    _std_vjp,
    settings=_divisor,
)


# Generated overloads: reduction
@overload
def var(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> Tensor[Any, E, D, P]: ...
@overload
def var(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def var(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> Tensor[AnyShape, E, D, P]: ...
def var(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> AnyTensor:
    """The variance: the squared deviations, over their count less `ddof`."""
    return bind(_VAR, x, axis=axis, keepdims=keepdims, ddof=ddof)


# Generated overloads: reduction
@overload
def std(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> Tensor[Any, E, D, P]: ...
@overload
def std(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def std(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> Tensor[AnyShape, E, D, P]: ...
def std(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> AnyTensor:
    """The square root of `var`. Where it is zero, so is the gradient."""
    return bind(_STD, x, axis=axis, keepdims=keepdims, ddof=ddof)


@kernel("vector_norm")
def _NORM_KERNEL(xp: Namespace, x: Array, axes: Sizes, keepdims: bool, order: float) -> Array:
    """Scaled by the largest element, so that no power overflows unless the norm does."""
    sizes = xp.abs(x).astype(xp.float64, copy=False)
    largest = xp.max(sizes, axes, keepdims=True) if x.size else 1.0
    scale = xp.exp2(xp.floor(xp.log2(largest))) if order <= 2 else largest  # the first is exact
    scale = xp.where(xp.isfinite(scale) & (scale > 0), scale, 1)
    kept = xp.sum((sizes / scale) ** order, axes, keepdims=True) ** (1 / order) * scale
    return (kept if keepdims else xp.squeeze(kept, axes)).astype(x.dtype)


def _order(op: str, count: int, ord: float) -> dict[str, Any]:
    if not (order := arguments.number(op, "ord", ord)) >= 1:
        raise ValueError(f"norm: ord must be at least 1, or inf, got {ord}")
    return {"order": order}


def _norm_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes, order: float) -> AnyTensor:
    slope = x.sign() if order == 1 else divided_or_zero(x, with_axes(out, x.shape, axes))
    if order not in (1, 2):
        slope = slope.sign() * slope.abs() ** (order - 1)
    return slope * with_axes(g, x.shape, axes)


_NORM = reduction("norm", _NORM_KERNEL, _norm_vjp, settings=_order)
_CHECK_NORM = _NORM.checks()


# Generated overloads: reduction
@overload
def norm(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ord: float = 2
) -> Tensor[Any, E, D, P]: ...
@overload
def norm(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ord: float = 2,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def norm(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> Tensor[AnyShape, E, D, P]: ...
def norm(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> AnyTensor:
    """The vector norm over the axes, for `ord` from 1 to `inf`. At zero the gradient is zero."""
    if (
        isinstance(ord, SCALAR_TYPES)
        and ord == math.inf
        and 0 not in checked_tensor("norm", x).shape
    ):
        bind(_CHECK_NORM, x, axis=axis, keepdims=keepdims, ord=ord)
        return x.abs().max(axis, keepdims)
    return bind(_NORM, x, axis=axis, keepdims=keepdims, ord=ord)
