"""What goes along one axis in order: sorting, and running sums."""

from __future__ import annotations

import math
from typing import Any, overload

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments, take
from shapegrad._ops.families import in_shape
from shapegrad._ops.keys import AlongAxis
from shapegrad._ops.move import flip
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import i64
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, F, P, S, Tensor

__all__ = ["cumsum", "sort", "topk"]


@kernel("cumsum")
def _CUMSUM_KERNEL(xp: Namespace, x: Array, axis: int | None) -> Array:
    if x.dtype.kind != "f":
        return xp.cumsum(x, axis, dtype=xp.int64)
    return xp.cumsum(x, axis, dtype=xp.float64).astype(x.dtype, copy=False)


def _infer_cumsum(op: str, x: TensorSpec, *, axis: int | None) -> Inferred:
    out = x.with_dtype(dtypes.summed(op, x.dtype))
    if axis is None:
        return out.with_shape((math.prod(x.shape),))
    return out, {"axis": shapes.axis_index(op, x.shape, arguments.integer(op, axis))}


_CUMSUM = Primitive(
    "cumsum",
    _infer_cumsum,
    _CUMSUM_KERNEL,
    [lambda g, spec, axis: in_shape(spec.shape, flip(cumsum(flip(g, axis), axis), axis))],
    jvp=linear,
    batch=lambda batch, x, axis, call: batch.rebind(
        x.reshape((batch.size, *call.outputs[0].shape)), axis=(axis or 0) + 1
    ),
)


@overload
def cumsum(x: Tensor[S, F, D, P], /, axis: int) -> Tensor[S, F, D, P]: ...
@overload
def cumsum(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None
) -> Tensor[AnyShape, Any, D, P]: ...
def cumsum(x: AnyTensor, /, axis: int | None = None) -> AnyTensor:
    """The running sum along `axis`, or through the flattened tensor."""
    return bind(_CUMSUM, x, axis=axis)


@kernel("sort")
def _SORT_KERNEL(xp: Namespace, x: Array, axis: int, descending: bool, count: int) -> Array:
    """The first `count` in order. Equal elements keep their order, and NaN is the largest."""
    if descending:
        order = x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = xp.argsort(x, axis, kind="stable")
    order = xp.take(order, xp.arange(count), axis).astype(xp.int64, copy=False)
    return xp.take_along_axis(x, order, axis), order


def _infer_sort(
    op: str, x: TensorSpec, *, axis: int, k: int | None = None, **flag: bool
) -> Inferred:
    dtypes.computable(op, x.dtype)
    k = k if op == "sort" else arguments.integer(op, k, "k")
    position = shapes.axis_index(op, x.shape, axis := arguments.integer(op, axis))
    if k is not None:
        x = x.with_shape(shapes.topk(op, x.shape, k, axis if isinstance(axis, int) else position))
    (descending,) = (arguments.flag(op, *item) for item in flag.items())
    params = {"axis": position, "descending": descending, "k": x.shape[position]}
    return [x, x.with_dtype(i64)], params


def _sort_vjp(g: AnyTensor, residual: AnyTensor, spec: TensorSpec, axis: int) -> AnyTensor:
    return bind(take.PUT, g, residual, shape=spec.shape, key=AlongAxis(axis))


_SORT = Primitive(
    "sort",
    _infer_sort,
    _SORT_KERNEL,
    [_sort_vjp],
    jvp=[lambda t, residual, axis: bind(take.TAKE, t, residual, key=AlongAxis(axis))],
    batch=along_axis,
    residuals=1,
)


def sort(
    x: Tensor[S, E, D, P], /, axis: int = -1, descending: bool = False
) -> tuple[Tensor[S, E, D, P], Tensor[S, i64, D, P]]:
    """The values in order, and their indices. Equal values keep their order; NaN is largest."""
    values, indices = bind_several(_SORT, x, axis=axis, descending=descending)
    return values, indices


def topk(
    x: Tensor[Any, E, D, P], /, k: int, axis: int = -1, largest: bool = True
) -> tuple[Tensor[AnyShape, E, D, P], Tensor[AnyShape, i64, D, P]]:
    """The `k` largest values in order, and their indices.

    >>> [part.tolist() for part in sg.tensor([1, 7, 3]).topk(2)]
    [[7, 3], [1, 2]]
    """
    values, indices = bind_several(_SORT, x, name="topk", axis=axis, k=k, largest=largest)
    return values, indices
