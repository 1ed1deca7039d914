"""Convolutions, pooling and patches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._onnx.forms.reductions import extreme, position
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F32, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    add_at,
    along,
    arange,
    expand,
    is_nan,
    maximum,
    minimum,
    narrow,
    pad,
    reduce,
    reshape,
    squeeze,
    take,
    take_along,
    transpose,
    unsqueeze,
    where,
)
from shapegrad._onnx.sizes import is_dynamic
from shapegrad._rules.symbols import at_least_zero
from shapegrad.nn._window import AnyWindow, Bins, Window


def _settings(window: Window) -> dict[str, Any]:
    return {"strides": [*window.stride], "dilations": [*window.dilation]}


def _overhangs(window: Window) -> list[Any]:
    """How far the last window of each axis reaches past the input. It may be negative."""
    return [
        (outputs - 1) * stride + (taps - 1) * gap + 1 - before - inputs
        for inputs, outputs, taps, stride, before, gap in zip(*window, strict=True)
    ]


def _padding_after(window: Window) -> list[Any]:
    """A window holds only the padding before each axis. This finds one after it that gives the
    same outputs at every size."""
    found = []
    for axis, overhang in zip(zip(*window, strict=True), _overhangs(window), strict=True):
        inputs, outputs, taps, stride, before, gap = axis
        room = inputs + before - (taps - 1) * gap - 1
        widths = () if is_dynamic([before, stride]) else range(before, before + stride + 1)
        fitting = (after for after in widths if (room + after) // stride + 1 == outputs)
        found.append(next(fitting, at_least_zero(overhang)))
    return found


def _slides_to_end(window: Window, after: Sizes) -> bool:
    """The gradient of a transposed convolution may stop short, which `Conv` cannot."""
    gaps = [width - n for width, n in zip(after, _overhangs(window), strict=True)]
    pairs = zip(gaps, window.stride, strict=True)
    return all(is_dynamic(gap) or gap < stride for gap, stride in pairs)


def _widths(window: Window) -> list[Any]:
    return [*zip(window.padding, _padding_after(window), strict=True)]


@form("conv")
def _conv(
    x: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    window: Window,
    groups: int,
    shapes: Sequence[Sizes],
    out: Sizes,
) -> Any:
    after = _padding_after(window)
    if x.dtype == F32 and _slides_to_end(window, after) and not is_dynamic([window[3:], after]):
        parts, pads = [weight] if bias is None else [weight, bias], [*window.padding, *after]
        return x.apply("Conv", *parts, pads=pads, group=groups, **_settings(window))
    terms, places = math.prod(shapes[1][1:]), math.prod(window.outputs)
    patches = reshape(_taps(x, shapes[0], window), (out[0], groups, terms, places))
    product = reshape(reshape(weight, (groups, out[1] // groups, terms)) @ patches, out)
    return _plus_bias(product, bias, out)


def _plus_bias(x: Wire, bias: Wire | None, shape: Sizes) -> Any:
    return x if bias is None else x + along(bias, 1, len(shape))


@form("conv_transpose")
def _conv_transpose(
    x: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    window: Window,
    groups: int,
    shapes: Sequence[Sizes],
    out: Sizes,
) -> Any:
    if x.dtype != F32 or is_dynamic([window.stride, window.dilation]):
        channels, places = shapes[0][1] // groups, math.prod(window.outputs)
        filters = reshape(weight, (groups, channels, math.prod(shapes[1][1:])))
        patches = transpose(filters, [0, 2, 1]) @ reshape(x, (out[0], groups, channels, places))
        taps = reshape(patches, (*out[:2], *window.kernel, *window.outputs))
        return _plus_bias(_overlap_added(taps, out[:2], window), bias, out)
    overhangs, settings = _overhangs(window), _settings(window) | {"group": groups}
    extras = [before - n for before, n in zip(window.padding, overhangs, strict=True)]
    pairs = zip(extras, window.stride, strict=True)
    if not is_dynamic(extras) and all(0 <= extra < stride for extra, stride in pairs):
        parts, pads = [weight] if bias is None else [weight, bias], [*window.padding] * 2
        return x.apply("ConvTranspose", *parts, pads=pads, output_padding=extras, **settings)
    whole = x.apply("ConvTranspose", weight, **settings)
    whole = pad(whole, out, [(0, at_least_zero(-n)) for n in overhangs])
    return _plus_bias(_cropped(whole, window), bias, out)


def _cropped(x: Wire, window: Window) -> Any:
    for axis, start in enumerate(window.padding, -len(window.padding)):
        x = narrow(x, axis, start, start + window.inputs[axis])
    return x


def _tap_places(graph: Graph, window: Window, axis: int) -> Any:
    """The position of each tap in the padded input, of shape `(taps, outputs)`."""
    starts = arange(graph, window.outputs[axis]) * window.stride[axis]
    return unsqueeze(arange(graph, window.kernel[axis]) * window.dilation[axis], 1) + starts


def _taps(x: Wire, shape: Sizes, window: Window) -> Any:
    """From `(..., *inputs)` to `(..., *kernel, *outputs)`."""
    rank = len(window.inputs)
    first, x = len(shape) - rank, pad(x, shape, _widths(window))
    for axis in reversed(range(rank)):
        x = take(x, _tap_places(x.graph, window, axis), first + axis)
    end = first + 2 * rank
    return transpose(x, [*range(first), *range(first, end, 2), *range(first + 1, end, 2)])


def _overlap_added(taps: Wire, batch: Sizes, window: Window) -> Any:
    """The transpose of `_taps`."""
    first, rank = len(batch), len(window.inputs)
    paired = (first + axis + side for axis in range(rank) for side in (0, rank))
    shape = [*batch, *map(math.prod, zip(window.kernel, window.outputs, strict=True))]
    x = reshape(transpose(taps, [*range(first), *paired]), shape)
    for axis, widths in enumerate(_widths(window)):
        length = window.inputs[axis] + sum(widths)
        places = _tap_places(x.graph, window, axis).apply("Reshape", [-1])
        x = add_at(x, shape, places, first + axis, length)
        shape[first + axis] = length
    return _cropped(x, window)


@form("unfold")
def _unfold(x: Wire, *, window: Window, shapes: Sequence[Sizes], out: Sizes) -> Any:
    return reshape(_taps(x, shapes[0], window), out)


@form("fold")
def _fold(x: Wire, *, window: Window, out: Sizes) -> Any:
    return _overlap_added(
        reshape(x, (*out[:-2], *window.kernel, *window.outputs)), out[:-2], window
    )


@form("conv_weight")
def _weight_gradient(
    x: Wire, y: Wire, *, window: Window, groups: int, shapes: Sequence[Sizes], out: Sizes
) -> Any:
    images, places = shapes[0][0], math.prod(window.outputs)
    taps = reshape(_taps(x, shapes[0], window), (images, groups, math.prod(out[1:]), places))
    rows = reshape(y, (images, groups, out[0] // groups, places))
    return reshape(reduce("Sum", rows @ transpose(taps, [0, 1, 3, 2]), [0]), out)


def _is_global(window: AnyWindow) -> bool:
    if any(size != 1 for size in window.outputs):
        return False
    return isinstance(window, Bins) or (window.kernel == window.inputs and not any(window.padding))


def _as_window(window: AnyWindow) -> AnyWindow:
    """Bins of equal lengths are an ordinary window, which has an operator."""
    pairs = [*zip(window.inputs, window.outputs, strict=True)]
    if not isinstance(window, Bins) or is_dynamic(pairs) or any(n % m for n, m in pairs):
        return window
    kernel = tuple(n // m for n, m in pairs)
    return Window.of(window.inputs, window.outputs, kernel, kernel, 0, 1)


def _as_images(x: Wire, shape: Sizes, rank: int) -> tuple[Any, Sizes]:
    """ONNX's pooling takes just two axes before the spatial ones."""
    if len(shape) == rank + 2:
        return x, shape
    images = (1, math.prod(shape[:-rank]), *shape[-rank:])
    return reshape(x, images), images


def _pooled(op: str, x: Wire, shape: Sizes, window: Window, fill: float, **more: int) -> Any:
    rank, widths = len(window.inputs), _widths(window)
    images, own = _as_images(x, shape, rank)
    if is_dynamic(widths) or any(max(x) >= n for x, n in zip(widths, window.kernel, strict=True)):
        images, widths = pad(images, own, widths, fill), [(0, 0)] * rank  # or the runtime refuses
    pads = [pair[side] for side in (0, 1) for pair in widths]
    result = images.apply(op, kernel_shape=[*window.kernel], pads=pads, **_settings(window), **more)
    return result if own is shape else reshape(result, (*shape[:-rank], *window.outputs))


def bin_places(graph: Graph, inputs: Any, outputs: Any) -> tuple[Any, Any]:
    """The places in each bin, of shape `(outputs, longest)`, and which of them are its own. A bin
    that is shorter than the longest repeats its last."""
    bins = unsqueeze(arange(graph, outputs), 1)
    ends = ((bins + 1) * inputs + (outputs - 1)) / outputs
    places = bins * inputs / outputs + arange(graph, (inputs + 2 * outputs - 2) // outputs)
    return minimum(places, ends - 1), places < ends


def _window_places(graph: Graph, window: AnyWindow, axis: int) -> Any:
    """The input positions under each window. The first one inside the input replaces any that lies
    in the padding."""
    size = window.inputs[axis]
    if isinstance(window, Bins):
        return bin_places(graph, size, window.outputs[axis])[0]
    places = transpose(_tap_places(graph, window, axis), [1, 0]) - window.padding[axis]
    is_inside = (places >= 0) & (places < size)
    return where(is_inside, places, reduce("Min", where(is_inside, places, size), [1], True))


def _extreme_by_taps(how: str, x: Wire, shape: Sizes, window: AnyWindow) -> list[Any]:
    """One axis at a time, from the last, so that the first in a tie wins."""
    graph, rank = x.graph, len(window.inputs)
    sources = expand(reshape(arange(graph, math.prod(window.inputs)), window.inputs), shape)
    for axis in reversed(range(rank)):
        at, places = len(shape) - rank + axis, _window_places(graph, window, axis)
        x, sources = take(x, places, at), take(sources, places, at)
        best = position(how, x, at + 1, True)
        x, sources = (squeeze(take_along(y, best, at + 1), at + 1) for y in (x, sources))
    return [x, sources]


def _max_pool(x: Wire, shape: Sizes, window: Window) -> Any:
    """The runtime passes over a NaN, and gives the lowest finite number for minus infinity. The
    mean of the window shows both, and costs less than a test of each element."""
    largest = _pooled("MaxPool", x, shape, window, -math.inf)
    mean = _pooled("AveragePool", x, shape, window, 0, count_include_pad=1)
    is_lost = (is_nan(mean) & (largest < math.inf)) | (largest == float(np.finfo(F32).min))
    return where(is_lost, mean, largest)


@form("pool_extreme")
def _pool_extreme(x: Wire, *, window: AnyWindow, largest: bool, shapes: Sequence[Sizes]) -> Any:
    """Only a backward pass reads the places, so their nodes are usually dropped."""
    how, window = "Max" if largest else "Min", _as_window(window)
    values, places = _extreme_by_taps(how, x, shapes[0], window)
    if _is_global(window):
        values = extreme(how, x, range(-len(window.inputs), 0), True)
    elif isinstance(window, Window) and x.dtype == F32 and not is_dynamic(window[2:]):
        values = _max_pool(x, shapes[0], window) if largest else -_max_pool(-x, shapes[0], window)
    return [values, places]


@form("pool_sum")
def _pool_sum(x: Wire, *, window: AnyWindow, shapes: Sequence[Sizes]) -> Any:
    window, rank = _as_window(window), len(window.inputs)
    if _is_global(window):
        return reduce("Sum", x, range(-rank, 0), True)
    if isinstance(window, Bins):
        for axis, sizes in enumerate(zip(*window, strict=True), len(shapes[0]) - rank):
            places, is_own = bin_places(x.graph, *sizes)
            terms = where(along(is_own, axis, len(shapes[0])), take(x, places, axis), 0)
            x = reduce("Sum", terms, [axis + 1])
        return x
    if x.dtype != F32 or is_dynamic(window[2:]):
        return reduce("Sum", _taps(x, shapes[0], window), range(-2 * rank, -rank))
    means = _pooled("AveragePool", x, shapes[0], window, 0, count_include_pad=1)
    return means * math.prod(window.kernel)


@form("pool_mean")
def _pool_mean(
    x: Wire, *, window: AnyWindow, with_padding: bool, divisor: Any, shapes: Sequence[Sizes]
) -> Any:
    if _is_global(window) and divisor == math.prod(window.inputs):
        return reduce("Mean", x, range(-len(window.inputs), 0), True)
    window = _as_window(window)
    if isinstance(window, Bins) or x.dtype != F32 or is_dynamic(window[2:]):
        return None
    counts_all = divisor == math.prod(window.kernel)
    if not (counts_all or (divisor is None and not with_padding)):
        return None
    return _pooled("AveragePool", x, shapes[0], window, 0, count_include_pad=int(counts_all))


@form("pool_counts")
def _pool_counts(*, window: AnyWindow, with_padding: bool, graph: Graph) -> Any:
    total = graph.constant(1, I64)
    for axis, size in enumerate(window.inputs):
        if isinstance(window, Bins):
            counts = reduce(
                "Sum", bin_places(graph, size, window.outputs[axis])[1].astype(I64), [1]
            )
        else:
            margin = window.padding[axis] * with_padding
            starts = (
                arange(graph, window.outputs[axis]) * window.stride[axis] - window.padding[axis]
            )
            counts = minimum(starts + window.kernel[axis], size + margin) - maximum(starts, -margin)
        total = total * along(counts, axis, len(window.inputs))
    return total


@form("pool_spread")
def _pool_spread(y: Wire, *, window: AnyWindow, shapes: Sequence[Sizes]) -> Any:
    if isinstance(window, Bins):
        return _pool_sum(y, window=Bins(window.outputs, window.inputs), shapes=shapes)
    batch = shapes[0][: -len(window.inputs)]
    each = unsqueeze(y, *range(len(batch), len(shapes[0])))
    return _overlap_added(expand(each, (*batch, *window.kernel, *window.outputs)), batch, window)
