"""Making tensors, and moving their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F64, I64, DType, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    arange,
    clip,
    concat,
    expand,
    flip,
    full,
    minimum,
    pad,
    reshape,
    stack,
    take,
    transpose,
    unsqueeze,
    where,
)
from shapegrad._onnx.sizes import Real, is_dynamic
from shapegrad._rules.symbols import at_least_zero, larger


@form("copy contiguous transfer")
def _same(x: Wire) -> Any:
    return x


@form("reshape")
def _reshape(x: Wire, *, shapes: Sequence[Sizes], out: Sizes) -> Any:
    return x if shapes[0] == out else reshape(x, out)


@form("permute")
def _permute(x: Wire, *, order: Sequence[int]) -> Any:
    return transpose(x, order)


@form("full broadcast_to")
def _broadcast(x: Wire, *, out: Sizes) -> Any:
    return expand(x, out)


@form("stretch")
def _stretch(x: Wire, *, narrow: Sizes, wide: Sizes, out: Sizes) -> Any:
    return reshape(expand(reshape(x, narrow), wide), out)


@form("concat")
def _concat(*parts: Wire, axis: int) -> Any:
    return concat(parts, axis)


@form("stack")
def _stack(*parts: Wire, axis: int) -> Any:
    return stack(parts, axis)


@form("flip")
def _flip(x: Wire, *, axes: Sequence[int]) -> Any:
    return flip(x, *axes)


@form("roll")
def _roll(x: Wire, *, shifts: Sizes, axes: Sequence[int] | None, out: Sizes) -> Any:
    if axes is None:
        flat = (math.prod(out),)
        return reshape(_roll(reshape(x, flat), shifts=shifts, axes=[0], out=flat), out)
    for shift, axis in zip(shifts, axes, strict=True):
        x = take(x, (arange(x.graph, out[axis]) - shift) % larger(out[axis], 1), axis)
    return x


@form("tril triu")
def _triangle(x: Wire, *, k: Any, call: Call, graph: Graph) -> Any:
    return x.apply("Trilu", graph.constant(k, I64), upper=int(call.primitive.name == "triu"))


@form("pad")
def _pad(x: Wire, *, steps: Sequence[Any], mode: str, out: Sizes, graph: Graph) -> Any:
    """Pads with the tensor's own elements. ONNX Runtime reflects only once and lacks some modes, so
    the other cases become a `Gather`."""
    widths = [(0, 0)] * len(out)
    for axis, size, pair in steps:
        fits = not is_dynamic([size, pair]) and 0 <= min(pair) <= max(pair) < size
        if fits and mode in ("edge", "reflect"):
            widths[axis] = pair
        else:
            x = take(x, _sources(arange(graph, out[axis]) - pair[0], size, pair, mode), axis)
    before, after = zip(*widths, strict=True) if widths else ((), ())
    return x.apply("Pad", before + after, mode=mode) if any(before + after) else x


def _sources(places: Wire, size: Any, pair: Sizes, mode: str) -> Any:
    if mode == "edge":
        return clip(places, 0, size - 1)
    if mode == "wrap":
        start, end = (at_least_zero(-width) for width in pair)
        return (places - start) % (size - start - end) + start
    period = larger(2 * size - 2, 1) if mode == "reflect" else 2 * size
    places = places % period
    return minimum(places, period - int(mode == "symmetric") - places)


@form("pixel_shuffle")
def _pixel_shuffle(x: Wire, *, factor: Any, widens: bool, out: Sizes) -> Any:
    is_plain = widens and len(out) == 4 and x.is_float
    return x.apply("DepthToSpace", blocksize=factor, mode="CRD") if is_plain else None


@form("frames")
def _frames(x: Wire, *, size: Any, hop: Any, out: Sizes, graph: Graph) -> Any:
    return take(x, unsqueeze(arange(graph, out[-2]) * hop, 1) + arange(graph, size), -1)


def _row_offsets(graph: Graph, rows: Any, columns: Any) -> Any:
    """How far each place of a matrix is to the right of the diagonal."""
    return arange(graph, columns) - unsqueeze(arange(graph, rows), 1)


@form("eye")
def _eye(*, rows: Any, columns: Any, k: Any, graph: Graph) -> Any:
    return _row_offsets(graph, rows, columns) == k


@form("tri")
def _tri(*, rows: Any, columns: Any, k: Any, graph: Graph) -> Any:
    return _row_offsets(graph, rows, columns) <= k


@form("arange")
def _arange(*, start: Any, step: Any, out: Sizes, graph: Graph) -> Any:
    counted = arange(graph, out[0])
    if any(isinstance(x, float | Real) for x in (start, step)):
        counted = counted.astype(F64)
    counted = counted if step == 1 else counted * step
    return counted + start if start else counted


@form("linspace")
def _linspace(*, start: Any, stop: Any, count: Any, graph: Graph) -> Any:
    steps = larger(count - 1, 1)
    counted = arange(graph, count)
    return where(counted == steps, stop, counted.astype(F64) * (stop - start) / steps + start)


@form("frequencies")
def _frequencies(*, n: Any, d: Any, is_half: bool, out: Sizes, graph: Graph) -> Any:
    counted = arange(graph, out[0])
    cycles = counted if is_half else where(counted < (n + 1) // 2, counted, counted - n)
    return cycles.astype(F64) / (n * d)


@form("literal")
def _literal(*, numbers: Any, dtype: DType, out: Sizes, graph: Graph) -> Any:
    if not out:
        return graph.constant(numbers, dtype)
    return stack([graph.constant(x, dtype) for x in numbers], 0)


def padded(x: Wire, shape: Sizes, key: Sequence[Any], out: Sizes, fill: Any) -> Any:
    """The constant mode of `pad`, whose key says where `x` lies in the result."""
    if 0 in shape:
        return full(x.graph, out, fill, x.dtype)
    return pad(x, out, [(at.start, n - at.stop) for at, n in zip(key, out, strict=False)], fill)
