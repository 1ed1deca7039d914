"""Sorting."""

from __future__ import annotations

from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments, take
from shapegrad._ops.keys import AlongAxis
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import i64
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor

__all__ = ["argsort", "sort", "topk"]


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
    k = arguments.integer(op, k, "k") if op == "topk" else None
    position = shapes.axis_index(op, x.shape, axis := arguments.integer(op, axis))
    if k is not None:
        x = x.with_shape(shapes.topk(op, x.shape, k, axis if isinstance(axis, int) else position))
    (descending,) = (arguments.flag(op, *item) for item in flag.items())
    params = {"axis": position, "descending": descending, "k": x.shape[position]}
    return [x, x.with_dtype(i64)], params


def picking(name: str, infer: Rule, kernel: Kernel) -> Primitive:
    """A primitive that returns `(values, indices)`, where the values are taken along an `axis`."""

    def vjp(g: AnyTensor, residual: AnyTensor, spec: TensorSpec, axis: int) -> AnyTensor:
        return bind(take.PUT, g, residual, shape=spec.shape, key=AlongAxis(axis))

    jvp = [lambda t, residual, axis: bind(take.TAKE, t, residual, key=AlongAxis(axis))]
    return Primitive(name, infer, kernel, [vjp], jvp=jvp, batch=along_axis, residuals=1)


_SORT = picking("sort", _infer_sort, _SORT_KERNEL)


def sort(
    x: Tensor[S, E, D, P], /, axis: int = -1, descending: bool = False
) -> tuple[Tensor[S, E, D, P], Tensor[S, i64, D, P]]:
    """Sorts the elements along an axis.

    The sort is stable, so equal elements keep their order. A NaN counts as the largest.

    Args:
        x: A `Float`, `Int` or `Bool` tensor with at least one axis.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        The sorted values and their `i64` indices in `x`, both with the shape of `x`.

    >>> values, indices = sg.tensor([30, 10, 20]).sort()
    >>> values.tolist(), indices.tolist()
    ([10, 20, 30], [1, 2, 0])
    """
    values, indices = bind_several(_SORT, x, axis=axis, descending=descending)
    return values, indices


def argsort(
    x: Tensor[S, Any, D, P], /, axis: int = -1, descending: bool = False
) -> Tensor[S, i64, D, P]:
    """Finds the indices that sort `x` along an axis, which are the second result of `sort`.

    Equal elements keep their order. A NaN counts as the largest.

    Args:
        x: A `Float`, `Int` or `Bool` tensor with at least one axis.
        axis: The axis to sort along.
        descending: Whether the largest comes first.

    Returns:
        An `i64` tensor with the shape of `x`.

    >>> sg.tensor([30, 10, 20]).argsort().tolist()
    [1, 2, 0]
    """
    return bind_several(_SORT, x, name="argsort", axis=axis, descending=descending)[1]


def topk(
    x: Tensor[Any, E, D, P], /, k: int, axis: int = -1, largest: bool = True
) -> tuple[Tensor[AnyShape, E, D, P], Tensor[AnyShape, i64, D, P]]:
    """Finds the `k` largest elements along an axis, with the largest first.

    Equal elements keep their order. A NaN counts as the largest.

    Args:
        x: A `Float`, `Int` or `Bool` tensor with at least one axis.
        k: How many elements to take, at most the size of the axis.
        axis: The axis to search along.
        largest: If false, the `k` smallest are taken, with the smallest first.

    Returns:
        The values and their `i64` indices in `x`, both with the shape of `x` but of size `k` along
        `axis`.

    >>> values, indices = sg.tensor([1, 7, 3]).topk(2)
    >>> values.tolist(), indices.tolist()
    ([7, 3], [1, 2])
    """
    values, indices = bind_several(_SORT, x, name="topk", axis=axis, k=k, largest=largest)
    return values, indices
