"""Indexing, gathering and scattering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import EllipsisType, NoneType
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike, same_device
from shapegrad._core.status import PLAIN
from shapegrad._core.value import type_name
from shapegrad._ops import arguments, create, scatter, take
from shapegrad._ops.counted import size_from_values
from shapegrad._ops.keys import (
    AlongAxis,
    Bounds,
    Key,
    MaskMarker,
    at_axis,
    axis_bounds,
    described,
    is_marker,
    key_params,
)
from shapegrad._ops.rows import lookup_primitive
from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import Bool, DType, bool_, i64
from shapegrad._rules.errors import DTypeError, OutOfRangeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import is_negative
from shapegrad._types.annotations import AnyShape, AnyTensor, D, DTypeT, E, P, S, Tensor

__all__ = ["gather", "index_add", "index_select", "narrow", "one_hot", "scatter_add"]

# A tensor is a `SupportsIndex` too.
Item: TypeAlias = SupportsIndex | slice | EllipsisType | Sequence[Any] | np.ndarray[Any, Any] | None

_BASIC = frozenset({int, slice, NoneType, EllipsisType})


def subscript(x: AnyTensor, key: Any) -> AnyTensor:
    """`x[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, items)):
        return bind(_SLICE, x, key=items)
    items = key_items(x, items)
    tensors = [item for item in items if isinstance(item, Tensor)]
    return bind(_INDEX if tensors else _SLICE, x, *tensors, key=marked("index", x, items))


def key_items(x: AnyTensor, key: Any) -> list[Any]:
    """The items of a key, with a tensor for each list or array, and an int for what acts as one."""
    return [
        item
        if type(item) in _BASIC or isinstance(item, Tensor)
        else _as_tensor(x, item)
        if isinstance(item, _ARRAY_LIKE)
        else _integer(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]


def marked(op: str, x: AnyTensor, items: Sequence[Any]) -> list[Any]:
    """The result of `key_items`, with a marker in place of each tensor."""
    return [_marker(op, x, item) if isinstance(item, Tensor) else item for item in items]


_ARRAY_LIKE = (list, tuple, range, np.ndarray)


def _as_tensor(x: AnyTensor, item: Any) -> AnyTensor:
    """An index tensor from a list or an array. Like an int index it does not count as data, so
    `w[[0, 2]]` still derives from the parameter `w` alone, and can join a tape."""
    array = create.as_array("index", item)
    if array.size and array.dtype.kind not in "iub":
        raise DTypeError(f"index: needs ints or booleans, got {array.dtype}: convert them to ints")
    dtype = bool_ if array.dtype == bool else i64
    return create.from_host("index", array, dtype, x._spec.backend, PLAIN)


def _marker(op: str, x: AnyTensor, item: AnyTensor) -> object:
    if item._spec.dtype is i64 or not dtypes.is_kind(item._spec.dtype, Bool):
        return Indices
    same_device(op, x._spec, item._spec)
    return MaskMarker(size_from_values(op, item, "x[mask]", "use where() or masked_fill()"))


def _integer(item: Any) -> Any:
    try:
        if not isinstance(item, bool):
            return arguments.as_index(item)
    except TypeError:
        pass
    raise DTypeError(
        f"index: cannot index with {type_name(item)}: use ints, slices of ints, None, ..., "
        "or Int and Bool tensors"
    )


def with_int_bounds(key: Sequence[Any]) -> Key:
    def bound(n: Any) -> Any:
        return n if n is None or type(n) is int else _integer(n)

    return tuple(
        [
            slice(bound(x.start), bound(x.stop), bound(x.step)) if type(x) is slice else x
            for x in key
        ]
    )


def _sliced(op: str, shape: Shape, key: Key) -> tuple[Shape, Key]:
    key = with_int_bounds(key)
    return indexing.index(shape, key), key


def infer_index(
    op: str, x: TensorSpec, *indices: TensorSpec, key: Key
) -> tuple[TensorSpec, dict[str, Any]]:
    for index in indices:
        x = same_device(op, x, index)
        dtypes.indices(op, index.dtype, or_mask=True)
    key = with_int_bounds(key)
    items = described(key, indices)
    shape, axes = indexing.index(x.shape, items), indexing.first_axes(x.shape, items)
    bounds = [
        axis_bounds(op, x.shape, axis) if item is Indices else None
        for item, axis in zip(key, axes, strict=False)
        if is_marker(item)
    ]
    if key[0] is ...:  # the native kernels count the axes before the indices
        key = (slice(None),) * axes[1] + key[1:]
    return x.with_shape(shape), key_params(key, *bounds)


_SLICE = take.slicing("index", _sliced)
_INDEX = lookup_primitive("index", infer_index)


def _narrowed(op: str, shape: Shape, axis: int, start: int, length: int) -> tuple[Shape, Key]:
    axis = arguments.integer(op, axis)
    start = arguments.integer(op, start, "the start")
    length = arguments.integer(op, length, "the length")
    position = shapes.axis_index(op, shape, axis)
    out = indexing.narrow(shape, axis if isinstance(axis, int) else position, start, length)
    first: Any = start + shape[position] if is_negative(start) else start
    return out, at_axis(position, slice(first, first + length))


_NARROW = take.slicing("narrow", _narrowed)


def narrow(
    x: Tensor[Any, E, D, P], /, axis: int, start: int, length: int
) -> Tensor[AnyShape, E, D, P]:
    """Returns `length` consecutive elements along one axis.

    Unlike a slice, a range that does not fit in the axis is an `IndexError`.

    Args:
        x: A tensor with at least one axis.
        axis: The axis to cut.
        start: The first index. A negative one counts from the end.
        length: How many elements to keep.

    Returns:
        A view with the shape of `x`, but of size `length` along `axis`.

    >>> sg.tensor([[1, 2, 3], [4, 5, 6]]).narrow(1, 1, 2).tolist()
    [[2, 3], [5, 6]]
    """
    return bind(_NARROW, x, axis=axis, start=start, length=length)


def _selecting(
    name: str, shape_rule: Callable[..., Shape], key_of: Callable[[int], Key]
) -> Primitive:
    def infer(op: str, x: TensorSpec, *indices: TensorSpec, axis: int) -> Inferred:
        x = same_device(op, x, indices[0])
        dtypes.indices(op, indices[0].dtype)
        position = shapes.axis_index(op, x.shape, axis := arguments.integer(op, axis))
        shape = shape_rule(
            op, x.shape, axis if isinstance(axis, int) else position, indices[0].shape
        )
        return x.with_shape(shape), key_params(key_of(position), axis_bounds(op, x.shape, position))

    return lookup_primitive(name, infer)


_INDEX_SELECT = _selecting(
    "index_select", indexing.index_select, lambda axis: at_axis(axis, Indices)
)
GATHER = _selecting("gather", indexing.gather, AlongAxis)


def index_select(
    x: Tensor[Any, E, D, Any], /, axis: int, index: Tensor[Any, Any, D, Any]
) -> Tensor[AnyShape, E, D, Any]:
    """Takes the slices of `x` at the given indices along one axis.

    Args:
        x: A tensor with at least one axis.
        axis: The axis to index.
        index: An `Int` tensor of any shape. A negative index counts from the end, and one out of
            range is an `IndexError`.

    Returns:
        A tensor with the shape of `x`, in which the axes of `index` replace `axis`.

    >>> sg.tensor([[1, 2, 3], [4, 5, 6]]).index_select(1, sg.tensor([2, 0])).tolist()
    [[3, 1], [6, 4]]
    """
    return bind(_INDEX_SELECT, x, index, axis=axis)


def gather(
    x: Tensor[Any, E, D, Any], /, axis: int, index: Tensor[S, Any, D, Any]
) -> Tensor[S, E, D, Any]:
    """Takes one element of `x` for each element of `index`, which gives its position along `axis`.

    For a matrix and `axis=1`, that is `out[i, j] = x[i, index[i, j]]`.

    Args:
        x: A tensor with at least one axis.
        axis: The axis to index.
        index: An `Int` tensor with as many axes as `x`, and no larger than `x` along the others. A
            negative index counts from the end, and one out of range is an `IndexError`.

    Returns:
        A tensor with the shape of `index` and the dtype of `x`.

    >>> sg.tensor([[1, 2], [3, 4]]).gather(1, sg.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return bind(GATHER, x, index, axis=axis)


def _adding(name: str, selection: Primitive) -> Primitive:
    """`x`, with `src` added at the places that `selection` would read."""

    def infer(
        op: str, x: TensorSpec, values: TensorSpec, *indices: TensorSpec, axis: int
    ) -> Inferred:
        selected: Any = selection.infer(op, x, *indices, axis=axis)
        shapes.check_part(op, "src", values.shape, selected[0].shape)
        x = alike(op, same_device(op, x, indices[0]), values)
        dtypes.arithmetic(op, x.dtype)
        return x, selected[1]

    return replace(scatter.ADD, name=name, infer=infer, numbers=())


_INDEX_ADD, _SCATTER_ADD = _adding("index_add", _INDEX_SELECT), _adding("scatter_add", GATHER)


def index_add(
    x: Tensor[S, E, D, Any],
    /,
    axis: int,
    index: Tensor[Any, Any, D, Any],
    src: Tensor[Any, E, D, Any],
) -> Tensor[S, E, D, Any]:
    """Adds the slices of `src` to a copy of `x`, where `index_select` would read.

    Slices whose index repeats add up.

    Args:
        x: A `Float`, `Int` or `Complex` tensor with at least one axis.
        axis: The axis to index.
        index: An `Int` tensor of any shape. A negative index counts from the end.
        src: A tensor with the shape and dtype of `x.index_select(axis, index)`.

    Returns:
        A new tensor with the shape and dtype of `x`.

    >>> sg.zeros((3, 2)).index_add(0, sg.tensor([2, 0, 2]), sg.ones((3, 2))).tolist()
    [[1.0, 1.0], [0.0, 0.0], [2.0, 2.0]]
    """
    return bind(_INDEX_ADD, x, src, index, axis=axis)


def scatter_add(
    x: Tensor[S, E, D, Any],
    /,
    axis: int,
    index: Tensor[Any, Any, D, Any],
    src: Tensor[Any, E, D, Any],
) -> Tensor[S, E, D, Any]:
    """Adds the elements of `src` to a copy of `x`, where `gather` would read.

    For a matrix and `axis=1`, that is `out[i, index[i, j]] += src[i, j]`. Elements whose index
    repeats add up.

    Args:
        x: A `Float`, `Int` or `Complex` tensor with at least one axis.
        axis: The axis to index.
        index: An `Int` tensor with as many axes as `x`, and no larger than `x` along the others. A
            negative index counts from the end.
        src: A tensor with the shape of `index` and the dtype of `x`.

    Returns:
        A new tensor with the shape and dtype of `x`.

    >>> sg.zeros((2, 3)).scatter_add(1, sg.tensor([[0, 0], [2, 1]]), sg.ones((2, 2))).tolist()
    [[2.0, 0.0, 0.0], [0.0, 1.0, 1.0]]
    """
    return bind(_SCATTER_ADD, x, src, index, axis=axis)


def name_bounds(op: str, count: Any, what: str) -> Bounds:
    """The bounds of a class label or a bin, which unlike a position may not be negative."""
    advice = f"is out of range for {count} {what}: use 0 to {count - 1}"
    return Bounds(0, count, lambda outside: OutOfRangeError(f"{op}: index {outside} {advice}"))


def _infer_one_hot(
    op: str, index: TensorSpec, *, classes: int, dtype: type[DType] | None
) -> Inferred:
    dtype = arguments.checked_dtype(op, dtype)
    dtypes.indices(op, index.dtype)
    classes = arguments.integer(op, classes, "num_classes")
    out = index.with_shape(arguments.checked_shape(op, (*index.shape, classes))).with_dtype(dtype)
    kind = arguments.array_dtype(dtype)
    return out, {"classes": classes, "dtype": kind, "bounds": name_bounds(op, classes, "classes")}


@kernel("one_hot", is_check=True)
def _ONE_HOT_KERNEL(xp: Namespace, index: Array, classes: int, dtype: Any, bounds: Bounds) -> Array:
    take.check_range(xp, index, *bounds)
    return (index[..., None] == xp.arange(classes)).astype(dtype)


_ONE_HOT = Primitive("one_hot", _infer_one_hot, _ONE_HOT_KERNEL, batch=leading)


def one_hot(
    indices: Tensor[Any, Any, D, P], /, num_classes: int, dtype: type[DTypeT] | None = None
) -> Tensor[AnyShape, DTypeT, D, P]:
    """Encodes each index as a vector with 1 at that index and 0 elsewhere.

    Args:
        indices: An `Int` tensor of any shape. An index that is negative, or not below
            `num_classes`, is an `IndexError`.
        num_classes: The length of each vector.
        dtype: The dtype of the result, `f32` by default, whereas PyTorch gives `i64`.

    Returns:
        A tensor of shape `(*indices.shape, num_classes)`.

    >>> sg.one_hot(sg.tensor([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    return bind(_ONE_HOT, indices, classes=num_classes, dtype=dtype)
