"""Indexing, and the operations that are forms of it."""

import functools
from collections.abc import Callable

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._backends.observer import refuse_capture
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add
from shapegrad._ops.create import checked_shape
from shapegrad._ops.logic import eq
from shapegrad._ops.move import astype, unsqueeze
from shapegrad._ops.select import where
from shapegrad._ops.take import Key, along_axis, at_axis, put, take, tensor_edges
from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import DType, bool_
from shapegrad._rules.errors import OutOfRangeError
from shapegrad._rules.shapes import Sizes

_COUNT = Kernel("count", lambda xp, mask: xp.asarray(xp.count_nonzero(mask)))


@kernel("check_range", is_check=True)
def _CHECK_RANGE(
    xp: Namespace, index: Array, low: int, end: int, error: Callable[[int], Exception]
) -> None:
    outside = index[(index < low) | (index >= end)]
    if outside.size:
        raise error(int(outside[0]))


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
    if len(key) == 1 and type(key[0]) is int and x.shape and 0 <= key[0] < x.shape[0]:
        return take("index", x, key)  # as in a loop over rows, where the rule would cost the most
    described = [_described(x, item) if isinstance(item, Value) else item for item in key]
    indexing.index(x.shape, described)
    if tensor_edges(key):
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
        op, out, (x, lambda g: g), (source, lambda g: take("index", g, key)), *tensor_edges(key)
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
