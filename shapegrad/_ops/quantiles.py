"""The median and other quantiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args, overload

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments, take
from shapegrad._ops.families import in_shape, times_slope
from shapegrad._ops.keys import at_axis
from shapegrad._ops.literals import as_operand
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import f64, i64
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Axes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, Tensor

__all__ = ["median", "quantile"]

Method: TypeAlias = Literal["linear", "lower", "higher", "nearest", "midpoint"]
_ROUNDING = {"lower": "floor", "higher": "ceil", "nearest": "rint"}


@kernel("ranks", is_check=True)
def _RANKS_KERNEL(xp: Namespace, q: Array, last: int, method: Method) -> Array:
    """The weight of the upper of the two ranks that each quantile lies between, and those ranks."""
    outside = q[~((q >= 0) & (q <= 1))]
    if outside.size:
        raise ValueError(f"quantile: q must be from 0 to 1, got {outside[0].item():g}")
    # Rounding to the dtype of `q` puts an `f32` 0.1 of ten steps at rank 1, and not just above it.
    rank = (q if last <= 2**24 else q.astype(xp.float64)) * last
    if method in _ROUNDING:
        rank = getattr(xp, _ROUNDING[method])(rank)
    lower, upper = xp.floor(rank), xp.ceil(rank)
    weight = (upper - lower) / 2 if method == "midpoint" else rank - lower
    if method == "linear":  # so that at a rank itself the slope is that towards the next one
        upper = xp.minimum(lower + 1, last)
    parts = (weight, q.dtype), (lower, xp.int64), (upper, xp.int64)
    return tuple(xp.asarray(part).astype(dtype) for part, dtype in parts)


def _infer_ranks(op: str, q: TensorSpec, *, last: int, method: Method) -> Inferred:
    if method not in get_args(Method):
        raise ValueError(f"{op}: method must be one of {get_args(Method)}, got {method!r}")
    return [q, q.with_dtype(i64), q.with_dtype(i64)]


def _weight_slope(g: AnyTensor, last: int, method: Method) -> AnyTensor:
    return times_slope(g, last if method == "linear" else 0)


_RANKS = Primitive(
    "quantile",
    _infer_ranks,
    _RANKS_KERNEL,
    [_weight_slope],
    jvp=[_weight_slope],
    batch=leading,
    residuals=2,
)


def _quantile(op: str, x: AnyTensor, q: Any, axis: Axes, keepdims: bool, method: str) -> AnyTensor:
    spec = floats(op, checked_tensor(op, x)._spec, q._spec if isinstance(q, Tensor) else None)
    axes = shapes.axis_indices(op, spec.shape, arguments.axes(op, axis))
    shape = shapes.selected(op, spec.shape, axes, arguments.flag(op, "keepdims", keepdims))
    kept = tuple(at for at in range(x.ndim) if at not in axes)
    count = math.prod(x.shape[at] for at in axes)
    rows = x.permute((*kept, *axes)).reshape((*(x.shape[at] for at in kept), count))
    ordered = rows.sort()[0].permute((len(kept), *range(len(kept))))

    q = as_operand(op, q, x, f64)
    weight, *ranks = bind_several(_RANKS, q, name=op, last=count - 1, method=method)
    lower, upper = (bind(take.TAKE, ordered, rank, key=at_axis(0, Indices)) for rank in ranks)
    weight = weight.astype(x.dtype).reshape((*q.shape, *(1,) * len(kept)))
    # The first form is exact between equal elements. The second is right beside an infinity.
    gap = upper - lower
    mixed = times_slope(1 - weight, lower) + times_slope(weight, upper)
    result = gap.isfinite().where(lower + weight * gap, mixed)
    largest = ordered[-1]
    return in_shape((*q.shape, *shape), largest.isnan().where(largest, result))


def quantile(
    x: Tensor[Any, E, D, Any],
    /,
    q: Tensor[Any, E, D, Any] | float | Sequence[float],
    axis: Axes = None,
    keepdims: bool = False,
    *,
    method: Method = "linear",
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the value below which the fraction `q` of the elements lie.

    A NaN among the elements gives NaN.

    Args:
        x: A `Float` tensor that is not empty along the reduced axes.
        q: From 0 to 1: a number, a list of numbers, or a tensor of the dtype of `x`, which gets a
            gradient too.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.
        method: What to give between two elements: a `"linear"` interpolation, the `"lower"`, the
            `"higher"` or the `"nearest"` one, or their `"midpoint"`.

    Returns:
        A tensor with the axes of `q`, and then those of `x` that are not reduced.

    >>> sg.tensor([[4.0, 0.0, 2.0], [1.0, 1.0, 9.0]]).quantile([0.25, 1], axis=1).tolist()
    [[1.0, 1.0], [4.0, 9.0]]
    """
    return _quantile("quantile", x, q, axis, keepdims, method)


# Generated overloads: reduction
@overload
def median(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, E, D, P]: ...
@overload
def median(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def median(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def median(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the middle element in sorted order, or the mean of the middle two.

    PyTorch gives the lower of those two, and indices as well. A NaN among the elements gives NaN.

    Args:
        x: A `Float` tensor that is not empty along the reduced axes.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([9.0, 1.0, 2.0, 4.0]).median().item()
    3.0
    """
    return _quantile("median", x, 0.5, axis, keepdims, "midpoint")
