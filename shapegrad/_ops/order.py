"""Sorting."""

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.take import along_axis, take
from shapegrad._rules import dtypes, shapes


@kernel("argsort")
def _ARGSORT(xp: Namespace, x: Array, axis: int, descending: bool, count: int) -> Array:
    """The first `count` in order. Equal elements keep theirs, and NaN is the largest."""
    if descending:
        order = x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = xp.argsort(x, axis, kind="stable")
    return xp.take(order, xp.arange(count), axis).astype(xp.int64, copy=False)


def _ordered(op: str, x: Value, axis: int, descending: bool, count: int) -> tuple[Value, Value]:
    order = Value(x.backend.run(_ARGSORT, x.data, axis, descending, count), x.backend)
    order = record(op, order, (x, None))
    return take(op, x, along_axis(axis, order)), order


def sort(x: Value, axis: int, descending: bool) -> tuple[Value, Value]:
    dtypes.computable("sort", x.dtype)
    axis = shapes.axis_index("sort", x.shape, operands.integer("sort", axis))
    return _ordered("sort", x, axis, operands.flag("sort", "descending", descending), x.shape[axis])


def topk(x: Value, k: int, axis: int, largest: bool) -> tuple[Value, Value]:
    dtypes.computable("topk", x.dtype)
    k, axis = operands.integer("topk", k, "k"), operands.integer("topk", axis)
    shapes.topk("topk", x.shape, k, axis)
    return _ordered("topk", x, axis % len(x.shape), operands.flag("topk", "largest", largest), k)
