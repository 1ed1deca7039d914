"""Resizing, and sampling at the points of a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.forms.windows import bin_places
from shapegrad._onnx.graph import F32, F64, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    add_at,
    along,
    arange,
    clip,
    expand,
    full,
    matrix_transpose,
    maximum,
    minimum,
    reduce,
    reshape,
    stack,
    take,
    transpose,
    unsqueeze,
    where,
)
from shapegrad._onnx.sizes import is_dynamic
from shapegrad._rules.symbols import larger
from shapegrad.nn._blends import Axis, taps


def _has_operator(axis: Axis) -> bool:
    """`Resize` takes its step from the sizes. For the nearest element it rounds in its own way,
    which is ours only where the step is exact."""
    if axis.mode == "nearest":
        return any(axis.outputs == n * axis.inputs and axis.factor in (None, n) for n in (2, 4, 8))
    has_plain_step = axis.factor is None or axis.align_corners
    if isinstance(axis.factor, float):
        times, parts = axis.factor.as_integer_ratio()
        has_plain_step |= axis.outputs * parts == axis.inputs * times
    return axis.mode in ("linear", "cubic") and not axis.antialias and has_plain_step


def _resized(x: Wire, shape: Sizes, out: Sizes, axis: Axis, rank: int) -> Any:
    """ONNX Runtime is fast on images and volumes, with their two leading axes."""
    images = (1, math.prod(shape[:-rank])) if len(shape) != rank + 2 else shape[:2]
    if len(shape) != rank + 2:
        x = reshape(x, (*images, *shape[-rank:]))
    settings = {"mode": axis.mode, "coordinate_transformation_mode": "half_pixel"}
    if axis.mode == "nearest":
        settings |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    elif axis.align_corners:
        settings["coordinate_transformation_mode"] = "align_corners"
    result = x.apply("Resize", None, None, [*images, *out[-rank:]], **settings)
    return result if len(shape) == rank + 2 else reshape(result, out)


@form("interpolate interpolate_backward")
def _interpolate(
    x: Wire,
    *,
    steps: Sequence[tuple[int, Axis]],
    is_transposed: bool,
    shapes: Sequence[Sizes],
    out: Sizes,
) -> Any:
    shape, rank = [*shapes[0]], max(2, *(-position for position, _ in steps))
    if x.dtype == F32 and not is_transposed and all(_has_operator(axis) for _, axis in steps):
        return _resized(x, shape, out, steps[0][1], rank)
    for position, axis in steps:
        at = len(shape) + position
        sources, weights = _taps(x.graph, axis)
        if weights is not None:
            weights = along(weights.astype(x.dtype), at, len(shape))
        if is_transposed:
            terms = x if weights is None else unsqueeze(x, at + 1) * weights
            shape[at] = take(sources.apply("Shape", dtype=I64), 1, 0) * axis.outputs
            terms, flat = terms.apply("Reshape", shape), sources.apply("Reshape", [-1])
            x = add_at(terms, shape, flat, at, axis.inputs)
        elif weights is None:
            x = take(x, sources.apply("Reshape", [-1]), at)
        else:
            x = reduce("Sum", take(x, sources, at) * weights, [at + 1])
        shape[at] = out[at]
    return x


def _taps(graph: Graph, axis: Axis) -> tuple[Any, Any]:
    """What `nn._blends.taps` gives: the inputs that each output blends, and their weights."""
    if not is_dynamic(axis):
        sources, weights = taps(axis, F64)
        return graph.constant(sources), None if weights is None else graph.constant(weights)
    if axis.mode == "area":
        sources, is_own = bin_places(graph, axis.inputs, axis.outputs)
        return sources, is_own.astype(F64) / reduce("Sum", is_own.astype(F64), [1], True)
    places = unsqueeze(arange(graph, axis.outputs), 1)
    if axis.align_corners:
        step = graph.constant(axis.inputs - 1, F64) / larger(axis.outputs - 1, 1)
        step = step * graph.constant(axis.outputs - 1, I64).astype(bool)
    else:
        step = graph.constant(1 / axis.factor if axis.factor else axis.inputs / axis.outputs, F64)
    if axis.mode.startswith("nearest"):
        return minimum(_nearest(axis, places, step), axis.inputs - 1), None
    return (_smoothed if axis.antialias else _interpolated)(axis, places.astype(F64), step)


def _nearest(axis: Axis, places: Wire, step: Wire) -> Any:
    half = int(axis.mode == "nearest-exact")
    if axis.rounds_step:
        return ((places.astype(F32) + half / 2) * step.astype(F32)).astype(I64)
    if axis.factor is None:
        return (2 * places + half) * axis.inputs / (2 * axis.outputs)
    return ((places.astype(F64) + half / 2) / axis.factor).astype(I64)


def _cubic(distances: Wire, a: float) -> Any:
    d = minimum(distances, 2)
    return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))


def _interpolated(axis: Axis, places: Wire, step: Wire) -> tuple[Any, Any]:
    is_linear = axis.mode == "linear"
    centres = places * step if axis.align_corners else (places + 0.5) * step - 0.5
    centres = maximum(centres, 0) if is_linear else centres
    sources = xp.floor(centres) + places.graph.constant([0, 1] if is_linear else [-1, 0, 1, 2], F64)
    distances = xp.abs(sources - centres)
    weights = 1 - distances if is_linear else _cubic(distances, -0.75)
    return clip(sources.astype(I64), 0, axis.inputs - 1), weights


def _smoothed(axis: Axis, places: Wire, step: Wire) -> tuple[Any, Any]:
    centres, stretch = (places + 0.5) * step, maximum(step, 1)
    reach = stretch * (1 if axis.mode == "linear" else 2)
    ends = minimum((centres + reach + 0.5).astype(I64), axis.inputs)
    offsets = arange(places.graph, (2 * reach).astype(I64) + 2)
    sources = maximum((centres - reach + 0.5).astype(I64), 0) + offsets
    distances = xp.abs(sources.astype(F64) + 0.5 - centres) / stretch
    heights = maximum(1 - distances, 0) if axis.mode == "linear" else _cubic(distances, -0.5)
    heights = where(sources < ends, heights, 0)
    return minimum(sources, ends - 1), heights / reduce("Sum", heights, [1], True)


@form("grid_sample")
def _grid_sample(
    x: Wire, grid: Wire, *, mode: str, padding: str, align_corners: bool, out: Sizes
) -> Any:
    """At a border, ONNX Runtime's cubic clamps the point where ours clamps each tap. Older ones
    have no volumes."""
    if x.dtype != F32 or mode == "bicubic" or len(out) != 4:
        return None
    settings = {"padding_mode": padding, "align_corners": int(align_corners)}
    return x.apply("GridSample", grid, mode=mode.removeprefix("bi"), **settings)


def _centres(like: Wire, sizes: Sizes, align_corners: bool) -> Any:
    """The homogeneous coordinates of each pixel, of shape `(pixels, len(sizes) + 1)`."""
    graph, columns = like.graph, []
    for axis, size in reversed([*enumerate(sizes)]):
        doubled = (2 * arange(graph, size) - (size - 1)).astype(F64)
        centres = doubled / larger(size - int(align_corners), 1)
        columns.append(expand(along(centres, axis, len(sizes)), sizes))
    points = stack([*columns, full(graph, sizes, 1, F64)], -1).astype(like.dtype)
    return reshape(points, (math.prod(sizes), len(sizes) + 1))


@form("affine_grid")
def _affine_grid(theta: Wire, *, sizes: Sizes, align_corners: bool, out: Sizes) -> Any:
    swapped = matrix_transpose(theta, len(out) - len(sizes) + 1)
    return reshape(_centres(theta, sizes, align_corners) @ swapped, out)


@form("affine_grid_backward")
def _affine_grid_backward(g: Wire, *, sizes: Sizes, align_corners: bool, out: Sizes) -> Any:
    points = transpose(reshape(g, (out[0], math.prod(sizes), len(sizes))), [0, 2, 1])
    return points @ _centres(g, sizes, align_corners)
