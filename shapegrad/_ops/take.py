"""Taking elements by position, and adding them back: each is the other's derivative."""

import functools
import itertools
import math
from types import EllipsisType
from typing import Any, TypeAlias

from shapegrad._autodiff.gradients import Patch
from shapegrad._autodiff.mode import is_grad_enabled
from shapegrad._autodiff.record import Edge, record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ASSIGN, TAKE, Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.create import FULL, positions
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.shapes import Sizes

Item: TypeAlias = int | slice | EllipsisType | Value | None
Key: TypeAlias = tuple[Item, ...]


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


# Fused forms of `take` and `put`, for the commonest keys with tensors: see `_neighbours`.
_GATHER, _SCATTER = Kernel("gather"), Kernel("scatter")


def take(op: str, x: Value, key: Key) -> Value:
    """`x[key]`, for a key that is known to fit. Without tensors in it, a view."""
    shape, tensors, run = x.shape, tensor_edges(key), x.backend.run
    data = run(_GATHER, x.data, *simple) if tensors and (simple := _neighbours(key)) else None
    data = run(TAKE, x.data, _arrays(key)) if data is None else data
    out = Value(data, x.backend) if tensors else x.view(data)

    def rule(g: Value) -> Value | Patch:
        whole = functools.partial(put, "put", g, shape, key)
        return whole() if tensors or is_grad_enabled() else Patch(_arrays(key), g, whole)

    return record(op, out, (x, rule), *tensors)


def put(op: str, values: Value, shape: Sizes, key: Key) -> Value:
    """Zeros of `shape`, with `values` added at `key`."""
    backend, tensors, data = values.backend, tensor_edges(key), None
    if not tensors:
        data = surrounded(op, values, shape, key, False)
    elif simple := _neighbours(key):
        data = backend.run(_SCATTER, values.data, shape, *simple)
    data = backend.run(_PUT, values.data, shape, _arrays(key)) if data is None else data
    return record(op, Value(data, backend), (values, lambda g: take("index", g, key)), *tensors)


def surrounded(op: str, values: Value, shape: Sizes, key: Key, fill: operands.Scalar) -> Array:
    """An array of `fill`, with `values` at a key that has no tensors."""
    backend = values.backend
    data = backend.run(FULL, shape, operands.scalar(op, fill, values.dtype, backend).data)
    backend.run(ASSIGN, backend.run(TAKE, data, _arrays(key)), values.data)
    return data


def _neighbours(key: Key) -> tuple[int, list[Array]] | None:
    """The first axis and the tensors, of a key that is whole axes and then tensors alone."""
    rest = list(itertools.dropwhile(lambda item: item == slice(None), key))
    arrays = [item.data for item in rest if isinstance(item, Value) and item.dtype is not bool_]
    return (len(key) - len(rest), arrays) if len(arrays) == len(rest) else None


def tensor_edges(key: Key) -> list[Edge]:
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
