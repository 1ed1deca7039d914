"""Joining, cutting, repeating and padding."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from shapegrad._autodiff.record import Edge, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops import operands
from shapegrad._ops.broadcast import broadcast_to, sum_to
from shapegrad._ops.create import checked_shape
from shapegrad._ops.move import copy, in_shape
from shapegrad._ops.operands import Scalar
from shapegrad._ops.take import Item, Key, at_axis, put, surrounded, take
from shapegrad._rules import joining
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape, Sizes, show

_CONCAT = Kernel("concat", lambda xp, parts, axis: xp.concatenate(parts, axis))
_STACK = Kernel("stack", lambda xp, parts, axis: xp.stack(parts, axis))
_PAD_SOURCES = Kernel("pad_sources", lambda xp, n, widths, mode: xp.pad(xp.arange(n), widths, mode))

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _checked(op: str, parts: Sequence[Value], axis: int) -> int:
    joining.check_any(op, len(parts))
    operands.check_all_alike(op, *parts)
    return operands.integer(op, axis)


def _joined(kernel: Kernel, parts: Sequence[Value], axis: int, places: Iterable[Item]) -> Value:
    def edge(part: Value, key: Key) -> Edge:
        return part, lambda g: take("index", g, key)

    backend = parts[0].backend
    out = Value(backend.run(kernel, [part.data for part in parts], axis), backend)
    keys = (at_axis(axis % len(out.shape), place) for place in places)
    return record(kernel.name, out, *map(edge, parts, keys))


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis = _checked("concat", parts, axis)
    joining.concat(axis, *(part.shape for part in parts))
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return _joined(_CONCAT, parts, axis, itertools.starmap(slice, itertools.pairwise(ends)))


def stack(parts: Sequence[Value], axis: int) -> Value:
    axis = _checked("stack", parts, axis)
    joining.stack(axis, *(part.shape for part in parts))
    return _joined(_STACK, parts, axis, range(len(parts)))


def split(x: Value, n: int, axis: int) -> list[Value]:
    n, axis = operands.integer("split", n, "the number of parts"), operands.integer("split", axis)
    joining.split(x.shape, n, axis)
    size, axis = x.shape[axis] // n, axis % len(x.shape)
    return [take("split", x, at_axis(axis, slice(i * size, (i + 1) * size))) for i in range(n)]


def repeat(x: Value, repeats: int, axis: int | None) -> Value:
    repeats = operands.integer("repeat", repeats, "repeats")
    axis = None if axis is None else operands.integer("repeat", axis)
    shape = joining.repeat(x.shape, repeats, axis)
    cut = len(x.shape) if axis is None else axis % len(x.shape) + 1
    before, after = x.shape[:cut], x.shape[cut:]
    return _stretched("repeat", x, (*before, 1, *after), (*before, repeats, *after), shape)


def tile(x: Value, reps: Sizes) -> Value:
    reps = operands.integers("tile", reps, "reps")
    shape = joining.tile(x.shape, reps)
    sizes, reps = (((1,) * len(shape) + given)[len(given) :] for given in (x.shape, reps))
    narrow = tuple(itertools.chain(*((1, size) for size in sizes)))
    return _stretched(
        "tile", x, narrow, tuple(itertools.chain(*zip(reps, sizes, strict=True))), shape
    )


def _stretched(op: str, x: Value, narrow: Sizes, wide: Sizes, shape: Shape) -> Value:
    """A copy of `x`, broadcast from one shape to another, and then in a third."""
    source, shape = x.shape, checked_shape(op, shape)
    out = unrecorded(lambda: in_shape(shape, copy(broadcast_to(in_shape(narrow, x), wide))))
    return record(op, out, (x, lambda g: in_shape(source, sum_to(in_shape(wide, g), narrow))))


def pad(x: Value, widths: Any, mode: str, fill: Scalar) -> Value:
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {_PAD_MODES}, got {mode!r}")
    pairs: list[Any] = joining.pad_widths(x.shape, _nested_ints(widths))
    shape = checked_shape("pad", joining.pad(x.shape, tuple(pairs)))
    if mode != "constant":
        return _padded_with_itself(x, pairs, mode)
    inside = tuple(
        slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, pairs, strict=True)
    )
    operands.number("pad", "constant_values", fill)
    out = Value(surrounded("pad", x, shape, inside, fill), x.backend)
    return record("pad", out, (x, lambda g: take("index", g, inside)))


def _nested_ints(widths: Any) -> Any:
    if isinstance(widths, tuple | list):
        return tuple(operands.per_axis("pad", "a width", row) for row in widths)
    return operands.integer("pad", widths, "a width")


def _padded_with_itself(x: Value, pairs: list[tuple[int, int]], mode: str) -> Value:
    steps: list[tuple[int, Key]] = []
    for axis, (size, pair) in enumerate(zip(x.shape, pairs, strict=True)):
        if any(pair):
            if not size:
                raise ShapeError(
                    f"pad: axis {axis} of {show(x.shape)} is empty: use mode='constant'"
                )
            sources = Value(x.backend.run(_PAD_SOURCES, size, pair, mode), x.backend)
            steps.append((axis, at_axis(axis, sources)))
    shape = x.shape

    def forward(y: Value) -> Value:
        for _, key in steps:
            y = take("pad", y, key)
        return y

    def rule(g: Value) -> Value:
        for axis, key in steps:
            g = put("put", g, (*g.shape[:axis], shape[axis], *g.shape[axis + 1 :]), key)
        return g

    return record("pad", unrecorded(forward, x), (x, rule))
