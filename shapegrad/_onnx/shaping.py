"""The steps that many forms share. Any size here may be a dynamic one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from shapegrad._onnx.graph import BOOL, I64, DType, Graph, Wire
from shapegrad._onnx.sizes import is_dynamic

Sizes: TypeAlias = Sequence[Any]

LAST = 2**63 - 1  # as the end of a slice, the end of the axis


def reshape(x: Wire, shape: Sizes) -> Any:
    if sum(map(is_dynamic, shape)) == 1 and 0 not in shape:  # which needs no arithmetic on shapes
        return x.apply("Reshape", [-1 if is_dynamic(size) else size for size in shape])
    return x.apply("Reshape", [*shape], allowzero=1)


def transpose(x: Wire, order: Sequence[int]) -> Any:
    return x if [*order] == sorted(order) else x.apply("Transpose", perm=[*order])


def matrix_transpose(x: Wire, rank: int) -> Any:
    return transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def move_axis(x: Wire, rank: int, source: int, destination: int) -> Any:
    order = [axis for axis in range(rank) if axis != source % rank]
    order.insert(destination % rank, source % rank)
    return transpose(x, order)


def unsqueeze(x: Wire, *axes: int) -> Any:
    return x.apply("Unsqueeze", axes) if axes else x


def squeeze(x: Wire, *axes: int) -> Any:
    return x.apply("Squeeze", axes) if axes else x


def along(x: Wire, axis: int, rank: int) -> Any:
    """`x`, with its last axis at `axis` once it is broadcast to `rank` axes."""
    return unsqueeze(x, *range(axis + 1 - rank, 0))


def expand(x: Wire, shape: Sizes) -> Any:
    return x.apply("Expand", [*shape])


def full(graph: Graph, shape: Sizes, value: Any, dtype: DType) -> Any:
    return expand(graph.constant(value, dtype), shape)


def arange(graph: Graph, count: Any) -> Any:
    return graph.add("Range", graph.constant(0, I64), count, 1)


def concat(parts: Sequence[Wire], axis: int) -> Any:
    return parts[0].apply("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def stack(parts: Sequence[Wire], axis: int) -> Any:
    return concat([unsqueeze(x, axis) for x in parts], axis)


def narrow(x: Wire, axis: int, start: Any, stop: Any = LAST, step: int = 1) -> Any:
    return x.apply("Slice", [start], [stop], [axis], [step])


def flip(x: Wire, *axes: int) -> Any:
    backwards = [-1] * len(axes)
    return x.apply("Slice", backwards, [-LAST] * len(axes), axes, backwards) if axes else x


def take(x: Wire, index: Any, axis: int) -> Any:
    return x.apply("Gather", x.graph.constant(index, I64), axis=axis)


def take_along(x: Wire, index: Wire, axis: int) -> Any:
    return x.apply("GatherElements", index, axis=axis)


def pad(x: Wire, shape: Sizes, widths: Sequence[Sizes], fill: Any = 0) -> Any:
    """Pads the last axes of `shape`, each by a pair of widths. A negative width crops."""
    before, after = zip(*[(0, 0)] * (len(shape) - len(widths)), *widths, strict=True)
    return x.apply("Pad", before + after, fill) if any(before + after) else x


def pad_end(x: Wire, shape: Sizes, axis: int, length: Any, fill: Any = 0) -> Any:
    """Pads or crops one axis to this length."""
    widths = [(0, length - shape[axis])] + [(0, 0)] * (len(shape) - 1 - axis)
    return pad(x, shape, widths, fill)


def where(condition: Wire, a: Any, b: Any) -> Any:
    return condition.graph.add("Where", condition, *condition.graph.promoted(a, b))


def maximum(x: Wire, other: Any) -> Any:
    return x.graph.add("Max", *x.graph.promoted(x, other))


def minimum(x: Wire, other: Any) -> Any:
    return x.graph.add("Min", *x.graph.promoted(x, other))


def clip(x: Wire, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


def is_nan(x: Wire) -> Any:
    return x.apply("IsNaN", dtype=BOOL) if x.is_float else x != x


def is_finite(x: Wire) -> Any:
    return x.apply("Abs") < math.inf if x.is_float else x == x


def reduce(how: str, x: Wire, axes: Sequence[int], keepdims: bool = False) -> Any:
    """`how` is the end of an operator's name, such as `Sum`."""
    return x.apply(f"Reduce{how}", [*axes], keepdims=int(keepdims)) if axes else x


def add_at(values: Wire, shape: Sizes, index: Wire, axis: int, length: Any) -> Any:
    """The transpose of `take` with a vector, for `values` of this shape."""
    zeros = full(values.graph, (*shape[:axis], length, *shape[axis + 1 :]), 0, values.dtype)
    places = expand(along(index, axis, len(shape)), shape)
    return zeros.apply("ScatterElements", places, values, axis=axis, reduction="add")
