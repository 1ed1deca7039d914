"""Reductions that ignore NaN or zeros."""

from __future__ import annotations

from typing import Any, Literal, overload

from shapegrad._core.bind import bind
from shapegrad._ops.families import reduction, with_axes
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DType, i64
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, F, P, Tensor

__all__ = ["count_nonzero", "nanmean", "nansum"]


def _nansum(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    return x.masked_fill(x.isnan(), 0).sum(axes, keepdims)


def _nansum_vjp(g: AnyTensor, x: AnyTensor, axes: Sizes) -> AnyTensor:
    return x.isnan().where(0, with_axes(g, x.shape, axes))


_NANSUM = reduction("nansum", _nansum, _nansum_vjp, dtypes.summed)


# Generated overloads: summing
@overload
def nansum(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, F, D, P]: ...
@overload
def nansum(
    x: Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], F, D, P]: ...
@overload
def nansum(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def nansum(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, Any, D, P]: ...
def nansum(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the sum over some axes, in which a NaN counts as zero and gets a gradient of zero.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes. It is `i64` for an `Int` or `Bool`
        input.

    >>> sg.tensor([1.0, np.nan, 3.0]).nansum().item()
    4.0
    """
    return bind(_NANSUM, x, axis=axis, keepdims=keepdims)


def _count_numbers(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    return (x == x).astype(x.dtype).sum(axes, keepdims)


def _nanmean_vjp(g: AnyTensor, x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    return _nansum_vjp(g / _count_numbers(x, axes, keepdims), x, axes)


_NANMEAN = reduction(
    "nanmean",
    lambda x, axes, keepdims: _nansum(x, axes, keepdims) / _count_numbers(x, axes, keepdims),
    _nanmean_vjp,
)


# Generated overloads: reduction
@overload
def nanmean(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, E, D, P]: ...
@overload
def nanmean(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def nanmean(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def nanmean(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the mean over some axes of the elements that are not NaN.

    If all of them are NaN, so is the result. A NaN gets a gradient of zero.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([1.0, np.nan, 3.0]).nanmean().item()
    2.0
    """
    return bind(_NANMEAN, x, axis=axis, keepdims=keepdims)


def _count_dtype(op: str, dtype: type[DType]) -> type[DType]:
    dtypes.computable(op, dtype)
    return i64


_COUNT_NONZERO = reduction(
    "count_nonzero", lambda x, axes, keepdims: (x != 0).sum(axes, keepdims), None, _count_dtype
)


def count_nonzero(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, i64, D, P]:
    """Counts the elements over some axes that are true, or not zero. A NaN is not zero.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        An `i64` tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([[0, 7, 2], [0, 0, 0]]).count_nonzero(1).tolist()
    [2, 0]
    """
    return bind(_COUNT_NONZERO, x, axis=axis, keepdims=keepdims)
