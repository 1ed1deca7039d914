"""Taking elements by position, and adding them back: each is the other's derivative."""

import functools
import itertools
import math
from collections.abc import Callable
from types import EllipsisType
from typing import Any, TypeAlias

from shapegrad._autodiff.gradients import Patch
from shapegrad._autodiff.mode import is_grad_enabled
from shapegrad._autodiff.record import Edge, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ASSIGN, TAKE, Array, Kernel, Namespace, kernel
from shapegrad._backends.observer import refuse_capture
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add
from shapegrad._ops.create import FULL, checked_shape, positions
from shapegrad._ops.logic import eq
from shapegrad._ops.move import astype, unsqueeze
from shapegrad._ops.select import where
from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import DType, bool_
from shapegrad._rules.errors import OutOfRangeError
from shapegrad._rules.shapes import Sizes

Item: TypeAlias = int | slice | EllipsisType | Value | None
Key: TypeAlias = tuple[Item, ...]

_COUNT = Kernel("count", lambda xp, mask: xp.asarray(xp.count_nonzero(mask)))


@kernel("put")
def _PUT(xp: Namespace, values: Array, shape: Sizes, key: tuple[Any, ...]) -> Array:
    out = xp.zeros(shape, values.dtype)
    if not any(isinstance(item, xp.ndarray) and item.dtype.kind != "b" for item in key):
        out[key] = values  # no position can repeat
        return out
    # `add.at` is many times quicker with flat positions than with the key itself.
    flat = 0
    for axis, size in enumerate(shape):
        after = shape[axis + 1 :]
        offsets = (xp.arange(size) * math.prod(after)).reshape((size,) + (1,) * len(after))
        flat = flat + xp.broadcast_to(offsets, shape)[key]
    total = out.astype(xp.int32) if out.itemsize == 1 else out  # CuPy adds no bytes at an index
    xp.add.at(total.reshape(-1), xp.ravel(flat), values.ravel().astype(total.dtype, copy=False))
    return total.astype(out.dtype, copy=False)


@kernel("check_range", is_check=True)
def _CHECK_RANGE(
    xp: Namespace, index: Array, low: int, end: int, error: Callable[[int], Exception]
) -> None:
    outside = index[(index < low) | (index >= end)]
    if outside.size:
        raise error(int(outside[0]))


# The same two, for the commonest keys with tensors: see `_neighbours`.
_GATHER, _SCATTER = Kernel("gather"), Kernel("scatter")


def take(op: str, x: Value, key: Key) -> Value:
    """`x[key]`, for a key that is known to fit. Without tensors in it, a view."""
    shape, tensors, run = x.shape, _tensors(key), x.backend.run
    data = run(_GATHER, x.data, *simple) if tensors and (simple := _neighbours(key)) else None
    data = run(TAKE, x.data, _arrays(key)) if data is None else data
    out = Value(data, x.backend) if tensors else x.view(data)

    def rule(g: Value) -> Value | Patch:
        whole = functools.partial(put, "put", g, shape, key)
        return whole() if tensors or is_grad_enabled() else Patch(_arrays(key), g, whole)

    return record(op, out, (x, rule), *tensors)


def put(op: str, values: Value, shape: Sizes, key: Key) -> Value:
    """Zeros of `shape`, with `values` added at `key`."""
    backend, tensors, data = values.backend, _tensors(key), None
    if not tensors:
        data = backend.run(FULL, shape, operands.scalar(op, False, values.dtype, backend).data)
        backend.run(ASSIGN, backend.run(TAKE, data, _arrays(key)), values.data)
    elif simple := _neighbours(key):
        data = backend.run(_SCATTER, values.data, shape, *simple)
    data = backend.run(_PUT, values.data, shape, _arrays(key)) if data is None else data
    return record(op, Value(data, backend), (values, lambda g: take("index", g, key)), *tensors)


def _neighbours(key: Key) -> tuple[int, list[Array]] | None:
    """The first axis and the tensors, of a key that is whole axes and then tensors alone."""
    rest = list(itertools.dropwhile(lambda item: item == slice(None), key))
    arrays = [item.data for item in rest if isinstance(item, Value) and item.dtype is not bool_]
    return (len(key) - len(rest), arrays) if len(arrays) == len(rest) else None


def _tensors(key: Key) -> list[Edge]:
    return [(item, None) for item in key if isinstance(item, Value)]


def _arrays(key: Key) -> tuple[Any, ...]:
    items = tuple(item.data if isinstance(item, Value) else item for item in key)
    return items if ... in key else (*items, ...)  # so that one element is a view too


def at_axis(axis: int, item: Item) -> Key:
    return (slice(None),) * axis + (item,)


def along_axis(axis: int, index: Value) -> Key:
    """The key that follows `index` along one axis, and keeps its place along the others."""
    last = len(index.shape) - 1
    return tuple(
        index if other == axis else positions(size, index.backend, last - other)
        for other, size in enumerate(index.shape)
    )


def _check_range(op: str, x: Value, axis: int, index: Value) -> None:
    error = functools.partial(_out_of_range, op, x.shape, axis)
    index.backend.run(_CHECK_RANGE, index.data, -x.shape[axis], x.shape[axis], error)


def _out_of_range(op: str, shape: Sizes, axis: int, outside: int) -> Exception:
    return indexing.out_of_range(op, outside, shape, axis)


def _check_names(op: str, index: Value, count: int, what: str) -> None:
    """For an index that names something, and so cannot count from the end."""

    def error(outside: int) -> Exception:
        return OutOfRangeError(
            f"{op}: index {outside} is out of range for {count} {what}: use 0 to {count - 1}"
        )

    index.backend.run(_CHECK_RANGE, index.data, 0, count, error)


def index(x: Value, key: Key) -> Value:
    described = [_described(x, item) if isinstance(item, Value) else item for item in key]
    indexing.index(x.shape, described)
    if _tensors(key):
        for item, axis in zip(key, indexing.first_axes(x.shape, described), strict=False):
            if isinstance(item, Value) and item.dtype is not bool_:
                _check_range("index", x, axis, item)
    return take("index", x, key)


def _described(x: Value, item: Value) -> indexing.Item:
    operands.check_beside("index", x, item)
    if dtypes.indices("index", item.dtype, or_mask=True) is bool_:
        refuse_capture(
            "index",
            "the shape of x[mask] depends on the mask's values. Use where() or masked_fill()",
        )
        return indexing.Mask(item.shape, int(item.backend.run(_COUNT, item.data)))
    return indexing.Indices(item.shape)


def narrow(x: Value, axis: int, start: int, length: int) -> Value:
    axis = operands.integer("narrow", axis)
    start = operands.integer("narrow", start, "the start")
    length = operands.integer("narrow", length, "the length")
    indexing.narrow(x.shape, axis, start, length)
    first = start + x.shape[axis] if start < 0 else start
    return take("narrow", x, at_axis(axis % len(x.shape), slice(first, first + length)))


def _checked_axis(op: str, x: Value, axis: int, index: Value) -> int:
    operands.check_beside(op, x, index)
    dtypes.indices(op, index.dtype)
    return shapes.axis_index(op, x.shape, operands.integer(op, axis))


def index_select(x: Value, axis: int, index: Value) -> Value:
    position = _checked_axis("index_select", x, axis, index)
    _check_range("index_select", x, position, index)
    return take("index_select", x, at_axis(position, index))


def gather(x: Value, axis: int, index: Value) -> Value:
    position = _checked_axis("gather", x, axis, index)
    indexing.gather("gather", x.shape, axis, index.shape)
    _check_range("gather", x, position, index)
    return take("gather", x, along_axis(position, index))


def index_add(x: Value, axis: int, index: Value, source: Value) -> Value:
    position = _checked_axis("index_add", x, axis, index)
    indexing.index_add(x.shape, axis, index.shape, source.shape)
    _check_range("index_add", x, position, index)
    return _added("index_add", x, at_axis(position, index), source)


def scatter_add(x: Value, axis: int, index: Value, source: Value) -> Value:
    position = _checked_axis("scatter_add", x, axis, index)
    indexing.scatter_add(x.shape, axis, index.shape, source.shape)
    _check_range("scatter_add", x, position, index)
    return _added("scatter_add", x, along_axis(position, index), source)


def _added(op: str, x: Value, key: Key, source: Value) -> Value:
    operands.check_alike(op, x, source)
    dtypes.numeric(op, x.dtype)
    out = unrecorded(lambda: add(x, put(op, source, x.shape, key)))
    return record(
        op, out, (x, lambda g: g), (source, lambda g: take("index", g, key)), *_tensors(key)
    )


def embedding(index: Value, weight: Value, padding_idx: int | None, op: str = "embedding") -> Value:
    operands.check_beside(op, index, weight)
    dtypes.indices(op, index.dtype)
    indexing.embedding(op, index.shape, weight.shape)
    shape = weight.shape
    _check_names(op, index, shape[0], "entries")
    if padding_idx is not None:
        padding_idx = operands.integer(op, padding_idx, "padding_idx")
        if not -shape[0] <= padding_idx < shape[0]:
            raise indexing.out_of_range(f"{op}: padding_idx", padding_idx, shape, 0)

    def rule(g: Value) -> Value:
        if padding_idx is not None:
            is_padding = eq(astype(index, dtypes.i64), padding_idx % shape[0])
            g = where(unsqueeze(is_padding, -1), 0, g)
        return put("put", g, shape, (index,))

    return record(op, unrecorded(take, op, weight, (index,)), (weight, rule), (index, None))


@kernel("one_hot")
def _ONE_HOT(xp: Namespace, index: Array, classes: int) -> Array:
    return index[..., None] == xp.arange(classes)


def is_class(index: Value, classes: int) -> Value:
    """A last axis, true at each index. One that is out of range matches nothing."""
    out = Value(index.backend.run(_ONE_HOT, index.data, classes), index.backend)
    return record("one_hot", out, (index, None))


def one_hot(index: Value, classes: int, dtype: type[DType]) -> Value:
    dtypes.indices("one_hot", index.dtype)
    classes = operands.integer("one_hot", classes, "num_classes")
    checked_shape("one_hot", (*index.shape, classes))
    _check_names("one_hot", index, classes, "classes")
    return astype(is_class(index, classes), dtype)
