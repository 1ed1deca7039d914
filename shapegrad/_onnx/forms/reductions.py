"""Reductions, softmax and sorting. ONNX Runtime's comparisons pass over a NaN, and ours do not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import BOOL, F64, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    full,
    is_finite,
    is_nan,
    minimum,
    reduce,
    reshape,
    squeeze,
    take_along,
    where,
)

Axes: TypeAlias = Sequence[int]


def _finished(kept: Wire, axes: Axes, keepdims: bool) -> Any:
    return kept if keepdims else squeeze(kept, *axes)


@form("sum")
def _sum(x: Wire, *, axes: Axes, keepdims: bool) -> Any:
    if x.is_float:
        return reduce("Sum", x, axes, keepdims)
    if x.dtype != I64:
        return reduce("Sum", x.astype(I64), axes, keepdims)
    # ONNX Runtime may sum ints in `f64`, which holds these halves exactly.
    low = x % 2**32
    high = (x - low) / 2**32
    return reduce("Sum", high, axes, keepdims) * 2**32 + reduce("Sum", low, axes, keepdims)


@form("mean")
def _mean(x: Wire, *, axes: Axes, keepdims: bool, count: Any, graph: Graph) -> Any:
    """The mean of nothing is NaN, where `ReduceMean` gives zero."""
    is_plain = x.is_float and graph.guards.bounds(count, is_users=True)[0] > 0
    return reduce("Mean", x, axes, keepdims) if is_plain else None


@form("prod")
def _prod(x: Wire, *, axes: Axes, keepdims: bool) -> Any:
    return reduce("Prod", x if x.is_float else x.astype(I64), axes, keepdims)


@form("any")
def _any(x: Wire, *, axes: Axes, keepdims: bool) -> Any:
    """It is computed as a sum, which correctly gives false for an empty axis."""
    return reduce("Sum", (x if x.dtype == BOOL else x != 0).astype("f4"), axes, keepdims) > 0


@form("all")
def _all(x: Wire, *, axes: Axes, keepdims: bool) -> Any:
    return ~_any(~x if x.dtype == BOOL else x == 0, axes=axes, keepdims=keepdims)


def extreme(how: str, x: Wire, axes: Axes, keepdims: bool) -> Any:
    """`how` is `Max` or `Min`."""
    found = reduce(how, x, axes, keepdims)
    if not x.is_float:
        return found
    return where(_any(is_nan(x), axes=axes, keepdims=keepdims), math.nan, found)


@form("max min max_norm min_norm")
def _extreme(x: Wire, *, axes: Axes, keepdims: bool, call: Call) -> Any:
    how, _, norm = call.primitive.name.partition("_")
    return extreme(how.title(), xp.abs(x) if norm else x, axes, keepdims)


def position(how: str, x: Wire, axis: int, keepdims: bool) -> Any:
    """The index of the first largest or smallest element, or of the first NaN."""
    settings = {"axis": axis, "keepdims": int(keepdims), "dtype": I64}
    if x.dtype == I64:  # which older runtimes would compare in `f64`
        return (x == reduce(how, x, [axis], True)).apply("ArgMax", **settings)
    found = x.apply(f"Arg{how}", **settings)
    if not x.is_float:
        return found
    has_nan = _any(is_nan(x), axes=[axis], keepdims=keepdims)
    return where(has_nan, is_nan(x).apply("ArgMax", **settings), found)


@form("argmax argmin")
def _position(x: Wire, *, axis: int | None, keepdims: bool, call: Call, out: Sizes) -> Any:
    how = call.primitive.name.removeprefix("arg").title()
    if axis is None:
        return reshape(position(how, x.apply("Reshape", [-1]), 0, True), out)
    return position(how, x, axis, keepdims)


@form("finite_max")
def _finite_max(x: Wire, *, axes: Axes) -> Any:
    largest = reduce("Max", x, axes, True)
    return where(is_finite(largest), largest, 0)


@form("logsumexp")
def _logsumexp(x: Wire, *, axes: Axes, keepdims: bool) -> Any:
    shift = _finite_max(x, axes=axes)
    return _finished(xp.log(reduce("Sum", xp.exp(x - shift), axes, True)) + shift, axes, keepdims)


@form("var std")
def _spread(x: Wire, *, axes: Axes, keepdims: bool, divisor: Any, call: Call) -> Any:
    """It computes in `f64`, where the square of an `f32` neither overflows nor underflows."""
    wide = x.astype(F64)
    deviations = wide - reduce("Mean", wide, axes, True)
    variance = reduce("Sum", deviations * deviations, axes, keepdims) / divisor
    return xp.sqrt(variance) if call.primitive.name == "std" else variance


@form("vector_norm")
def vector_norm(x: Wire, *, axes: Axes, keepdims: bool, order: Any) -> Any:
    if order in (math.inf, -math.inf):
        return xp.maximum(extreme("Max" if order > 0 else "Min", xp.abs(x), axes, keepdims), 0)
    if order in (0, 1):
        return reduce("Sum", xp.abs(x) if order else (x != 0).astype(x.dtype), axes, keepdims)
    sizes = xp.abs(x).astype(F64)
    if order == 2 and x.dtype != F64:
        return xp.sqrt(reduce("Sum", sizes * sizes, axes, keepdims))
    scale = reduce("Max" if order > 0 else "Min", sizes, axes, True)
    scale = where(is_finite(scale) & (scale > 0), scale, 1)
    total = reduce("Sum", (sizes / scale) ** order, axes, True)
    return _finished(total ** (1 / order) * scale, axes, keepdims)


@form("sum_of_squares")
def _sum_of_squares(*parts: Wire) -> Any:
    return sum(xp.square(x.astype(F64)).apply("ReduceSum", keepdims=0) for x in parts)


@form("fingerprint")
def _fingerprint(x: Wire, *, graph: Graph) -> Any:
    """A checkpoint compares two of these, and an exported model checks no values."""
    return graph.constant(0, I64)


@form("softmax")
def _softmax(x: Wire, *, axis: int) -> Any:
    return x.apply("Softmax", axis=axis)


@form("log_softmax")
def log_softmax(x: Wire, *, axis: int) -> Any:
    return x.apply("LogSoftmax", axis=axis)


def sort_key(x: Wire) -> Any:
    """Ordered as `x` is, with NaN after infinity."""
    if not x.is_float:
        return x
    return where(is_nan(x), math.inf, minimum(x.astype(F64), float(np.finfo(F64).max)))


@form("sort")
def _sort(x: Wire, *, axis: int, descending: bool, k: Any, graph: Graph) -> Any:
    """`TopK` puts the lower index first in a tie, as a stable sort does."""
    settings = {"axis": axis, "largest": int(descending)}
    _, order = graph.add_several("TopK", [sort_key(x), [k]], [None, I64], settings)
    return [take_along(x, order, axis), order]


@form("ranks")
def _quantile_ranks(q: Wire, *, last: Any, method: str) -> Any:
    rank = q * last
    roundings = {"lower": xp.floor, "higher": xp.ceil, "nearest": xp.rint}
    rank = roundings[method](rank) if method in roundings else rank
    lower, upper = xp.floor(rank), xp.ceil(rank)
    weight = (upper - lower) / 2 if method == "midpoint" else rank - lower
    return [weight, lower, minimum(lower + 1, last) if method == "linear" else upper]


@form("searchsorted")
def _search(
    rows: Wire, values: Wire, *, is_right: bool, shapes: Sequence[Sizes], out: Sizes
) -> Any:
    """A binary search of all the values at once."""
    graph, length = rows.graph, shapes[0][-1]
    if length == 0:
        return full(graph, out, 0, I64)
    rows, values = sort_key(rows), sort_key(values)

    def step(found: Wire, stride: Wire) -> list[Wire]:
        further = found + stride
        places = minimum(further, length) - 1
        met = rows.apply("Gather", places) if len(shapes[0]) == 1 else take_along(rows, places, -1)
        is_before = (met <= values if is_right else met < values) & (further <= length)
        return [where(is_before, further, found), where(stride > 1, (stride + 1) / 2, 0)]

    start = full(graph, out, 0, I64), graph.constant(length, I64)
    return graph.loop(lambda found, stride: stride > 0, step, *start)[0]
