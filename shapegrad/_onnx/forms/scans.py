"""Running totals along an axis. ONNX has only the sum, so the others are a parallel scan."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F64, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    along,
    arange,
    expand,
    flip,
    is_nan,
    maximum,
    pad,
    reshape,
    take,
    transpose,
    where,
)
from shapegrad._ops.families import reference_times_either


def _scan(
    combine: Callable[[Any, Any], Sequence[Wire]], parts: Sequence[Wire], axis: int, shape: Sizes
) -> list[Any]:
    """`combine(earlier, later)` is associative. Each turn doubles the distance that it reaches."""
    graph = parts[0].graph
    places = arange(graph, shape[axis])

    def step(distance: Wire, *later: Wire) -> list[Wire]:
        earlier = [take(x, maximum(places - distance, 0), axis) for x in later]
        reaches = along(places >= distance, axis, len(shape))
        pairs = zip(combine(earlier, later), later, strict=True)
        return [distance * 2, *(where(reaches, new, old) for new, old in pairs)]

    def condition(distance: Wire, *_: Wire) -> Any:
        return distance < shape[axis]

    return graph.loop(condition, step, graph.constant(1, I64), *parts)[1:]


def _widened(x: Wire, axis: int | None) -> Any:
    wide = x.astype(F64 if x.is_float else I64)
    return wide.apply("Reshape", [-1]) if axis is None else wide


@form("cumsum")
def _cumsum(x: Wire, *, axis: int | None, graph: Graph) -> Any:
    return _widened(x, axis).apply("CumSum", graph.constant(axis or 0, I64))


@form("cumprod logcumsumexp")
def _running(x: Wire, *, axis: int | None, call: Call, out: Sizes) -> Any:
    combine: Any = xp.multiply if call.primitive.name == "cumprod" else xp.logaddexp
    return _scan(lambda a, b: [combine(a[0], b[0])], [_widened(x, axis)], axis or 0, out)


@form("prod_backward")
def _times_the_others(x: Wire, g: Wire, *, axes: Sequence[int], out: Sizes) -> Any:
    """The product of the elements before each, times that of the elements after it."""
    order = [*axes, *(axis for axis in range(len(out)) if axis not in axes)]
    moved = [out[axis] for axis in order]
    flat = [math.prod(moved[: len(axes)]), *moved[len(axes) :]]

    def before(factors: Wire) -> Any:
        shifted = pad(factors, flat, [(1, -1)] + [(0, 0)] * (len(flat) - 1), 1)
        return _scan(lambda a, b: [a[0] * b[0]], [shifted], 0, flat)[0]

    factors = reshape(transpose(x, order), flat)
    grad = before(factors) * flip(before(flip(factors, 0)), 0) * reshape(g, [1, *flat[1:]])
    return transpose(reshape(grad, moved), [*map(order.index, range(len(out)))])


@form("cummax")
def _cummax(x: Wire, *, axis: int, out: Sizes, graph: Graph) -> Any:
    def combine(earlier: Sequence[Wire], later: Sequence[Wire]) -> list[Wire]:
        wins = (later[0] >= earlier[0]) | is_nan(later[0])
        return [where(wins, b, a) for a, b in zip(earlier, later, strict=True)]

    places = expand(along(arange(graph, out[axis]), axis, len(out)), out)
    return _scan(combine, [x, places], axis, out)


@form("linear_recurrence")
def _recurrence(links: Wire, terms: Wire, *, axis: int, backwards: bool, out: Sizes) -> Any:
    def combine(earlier: Sequence[Wire], later: Sequence[Wire]) -> list[Wire]:
        link, term = (reference_times_either(xp, later[0], x) for x in earlier)
        return [link, term + later[1]]

    if backwards:  # each term then takes the link of the one after it
        links = take(flip(links, axis), arange(links.graph, out[axis]) - 1, axis)
        terms = flip(terms, axis)
    totals = _scan(combine, [links.astype(F64), terms.astype(F64)], axis, out)[1]
    return flip(totals, axis) if backwards else totals
