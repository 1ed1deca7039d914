"""Reading and updating by NumPy's keys, and the operations whose lengths depend on values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx.forms.movement import padded
from shapegrad._onnx.forms.table import form, key_of
from shapegrad._onnx.graph import BOOL, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    LAST,
    Sizes,
    arange,
    expand,
    flip,
    full,
    is_nan,
    narrow,
    reduce,
    reshape,
    stack,
    take,
    take_along,
    transpose,
    unsqueeze,
    where,
)
from shapegrad._onnx.sizes import is_dynamic
from shapegrad._ops.keys import AlongAxis, described, is_marker
from shapegrad._rules import indexing


class _Key:
    """A key, with the wires of its tensors, on a tensor of some shape."""

    def __init__(self, key: Any, indices: Sequence[Wire], call: Call, shape: Sizes) -> None:
        self.key, self.indices, self.shape = key, indices, tuple(shape)
        specs = call.inputs[len(call.inputs) - len(indices) :]
        if isinstance(key, AlongAxis):
            self.selected = specs[0].shape
        else:
            self.items = described(key, specs)
            self.parts = indexing.index_parts(self.shape, self.items)
            self.selected = sum(self.parts, ())

    def read(self, x: Wire) -> Any:
        """`x[key]`."""
        if isinstance(self.key, AlongAxis):
            return take_along(x, self.indices[0].astype(I64), self.key.axis)
        starts, tensors = indexing.first_axes(self.shape, self.items), iter(self.indices)
        picks: dict[int, Any] = {}  # for each axis, its int or its index
        new_axes: list[int] = []
        for item, marker, start in zip(self.items, self.key, starts, strict=False):
            axis = start + len(new_axes)
            if isinstance(item, slice):
                x = _sliced(x, start, self.shape[start], item)
            elif item is None or (isinstance(item, indexing.Mask) and not item.shape):
                new_axes.append(axis)
            if isinstance(item, indexing.Mask):
                found = _nonzero(next(tensors), item.shape)
                picks |= {axis + at: take(found, at, 0) for at in range(len(item.shape) or 1)}
            elif is_marker(marker):
                picks[axis] = next(tensors).astype(I64)
            elif not isinstance(item, slice) and item is not None and item is not ...:
                picks[axis] = x.graph.constant(item, I64)
        return self._picked(unsqueeze(x, *new_axes), picks)

    def _picked(self, x: Wire, picks: dict[int, Any]) -> Any:
        before, picked, after = self.parts
        if not self.indices or (len(picks) == 1 and [*picks] == [len(before)]):
            for axis in reversed(picks):
                x = take(x, picks[axis], axis)
            return x
        kept = len(before) + len(after)
        x = transpose(x, [*picks, *(at for at in range(kept + len(picks)) if at not in picks)])
        x = x.apply("GatherND", stack([expand(index, picked) for index in picks.values()], -1))
        first, second = len(picked), len(picked) + len(before)
        return transpose(x, [*range(first, second), *range(first), *range(second, first + kept)])

    def update(self, x: Wire, values: Wire, reduction: str) -> Any:
        """Reading the key from a numbered tensor gives the places, whatever kind of key it is."""
        if 0 in self.selected:
            return x
        values = expand(values.astype(x.dtype), self.selected)
        if isinstance(self.key, AlongAxis):
            index, axis = self.indices[0].astype(I64), self.key.axis
            return x.apply("ScatterElements", index, values, axis=axis, reduction=reduction)
        numbered = reshape(arange(x.graph, math.prod(self.shape)), self.shape)
        flat = [y.apply("Reshape", [-1]) for y in (x, self.read(numbered), values)]
        return reshape(x.graph.add("ScatterElements", *flat, reduction=reduction), self.shape)


def _sliced(x: Wire, axis: int, size: Any, part: slice) -> Any:
    start, stop, step = part.start, part.stop, part.step or 1
    if start is None and stop is None and step in (1, -1):
        return x if step == 1 else flip(x, axis)
    if step > 0:
        return narrow(x, axis, start or 0, LAST if stop is None else stop, step)
    # Going backwards, ONNX moves a start that is before the axis onto it, and Python does not.
    return narrow(narrow(x, axis, *indexing.covered_range(size, part)), axis, -1, -LAST, step)


def _nonzero(x: Wire, shape: Sizes) -> Any:
    """The indices of the nonzero elements, of shape `(axes, count)`. A scalar counts as a
    vector."""
    flags = x if x.dtype == BOOL else x != 0
    return (flags if shape else unsqueeze(flags, 0)).apply("NonZero", dtype=I64)


def count_from_values(op: str, x: Wire, shape: Sizes) -> Any:
    """The length that `size_from_values` reads for this operation."""
    if op == "bincount":
        return reduce("Max", x.astype(I64).apply("Pad", [1, 0], -1), [0]) + 1
    if op == "repeat":
        return reduce("Sum", x.astype(I64), [0])
    return take(_nonzero(x, shape).apply("Shape", dtype=I64), 1, 0)


@form("take gather")
def _read(x: Wire, *indices: Wire, key: Any, call: Call, shapes: Sequence[Sizes]) -> Any:
    return _Key(key, indices, call, shapes[0]).read(x)


@form("row")
def _row(x: Wire, row: int) -> Any:
    return take(x, row, 0)


@form("surround")
def surround(x: Wire, *, key: Any, fill: Any, call: Call, out: Sizes) -> Any:
    if call.primitive.name == "pad":
        return padded(x, call.inputs[0].shape, key, out, fill)
    return _Key(key, (), call, out).update(full(x.graph, out, fill, x.dtype), x, "none")


@form("scatter")
def _put(x: Wire, *indices: Wire, key: Any, call: Call, out: Sizes) -> Any:
    return _Key(key, indices, call, out).update(full(x.graph, out, 0, x.dtype), x, "add")


_REDUCTIONS = {"set_slice": "none", "scatter_set": "none", "scatter_multiply": "mul"}
_REDUCTIONS |= {"scatter_add": "add", "add_into_slice": "add"}


@form(" ".join(_REDUCTIONS))
def _update(x: Wire, values: Wire, *indices: Wire, key: Any, call: Call, out: Sizes) -> Any:
    return _Key(key, indices, call, out).update(x, values, _REDUCTIONS[key_of(call.primitive)])


@form("scatter_max scatter_min")
def _extreme(x: Wire, values: Wire, *indices: Wire, key: Any, call: Call, out: Sizes) -> Any:
    """ONNX Runtime's comparison passes over a NaN."""
    places = _Key(key, indices, call, out)
    result = places.update(x, values, key_of(call.primitive).removeprefix("scatter_"))
    if not x.is_float:
        return result
    return where(places.update(is_nan(x), is_nan(values), "max"), math.nan, result)


@form("add_into")
def _add_into(total: Wire, term: Wire) -> Any:
    return total + term


def _diagonal_places(
    graph: Graph, shape: Sizes, axes: Sequence[int], offset: int, count: Any
) -> Any:
    """The positions of a diagonal's elements in the flattened matrix."""
    columns = shape[axes[1]]
    return arange(graph, count) * (columns + 1) + (offset if offset > 0 else -offset * columns)


def _matrices_last(shape: Sizes, axes: Sequence[int]) -> list[int]:
    return [*(at for at in range(len(shape)) if at not in axes), *axes]


@form("diagonal")
def _diagonal(
    x: Wire, *, offset: int, axes: Sequence[int], shapes: Sequence[Sizes], out: Sizes
) -> Any:
    shape = shapes[0]
    flat = (*out[:-1], shape[axes[0]] * shape[axes[1]])
    x = reshape(transpose(x, _matrices_last(shape, axes)), flat)
    return take(x, _diagonal_places(x.graph, shape, axes, offset, out[-1]), -1)


@form("embed_diagonal")
def _embed_diagonal(
    x: Wire, *, offset: int, axes: Sequence[int], shapes: Sequence[Sizes], out: Sizes
) -> Any:
    *batch, count = shapes[0]
    rows, columns = (out[axis] for axis in axes)
    places = expand(_diagonal_places(x.graph, out, axes, offset, count), shapes[0])
    flat = full(x.graph, (*batch, rows * columns), 0, x.dtype)
    matrices = reshape(flat.apply("ScatterElements", places, x, axis=-1), (*batch, rows, columns))
    return transpose(matrices, [*map(_matrices_last(out, axes).index, range(len(out)))])


@form("one_hot is_class")
def _one_hot(labels: Wire, *, classes: Any, graph: Graph) -> Any:
    return unsqueeze(labels.astype(I64), -1) == arange(graph, classes)


@form("nonzero")
def _places(x: Wire, *, size: Any, fill_value: int, shapes: Sequence[Sizes], graph: Graph) -> Any:
    found = _nonzero(x, shapes[0])
    if (
        not is_dynamic(size)
        or graph.constant(size).name != count_from_values("", x, shapes[0]).name
    ):
        filler = full(graph, (len(shapes[0]), size), fill_value, I64)
        found = narrow(found.apply("Concat", filler, axis=1), 1, 0, size)
    return [take(found, axis, 0) for axis in range(len(shapes[0]))]
