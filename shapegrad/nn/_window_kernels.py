"""The reference kernels of convolution, pooling and patches."""

import functools
import math
from collections.abc import Iterator
from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad.nn._window import AnyWindow, Bins, Region, Window, with_sizes


def _grouped(x: Array, groups: int, axis: int) -> Array:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _plus_bias(out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + bias.reshape(bias.shape + (1,) * (out.ndim - 2))


@kernel("conv")
def CONV(
    xp: Namespace, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    out = xp.zeros((len(x), len(weight), *window.outputs), x.dtype)
    x = _grouped(x, groups, 1)
    weight = _grouped(weight, groups, 0)
    target = _grouped(out, groups, 1)
    for tap, read, written in window.taps():
        target[written] += xp.einsum("ngi...,goi->ngo...", x[read], weight[(..., *tap)])
    return _plus_bias(out, bias)


@kernel("conv_transpose")
def CONV_TRANSPOSE(
    xp: Namespace, y: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    out = xp.zeros((len(y), weight.shape[1] * groups, *window.inputs), y.dtype)
    y = _grouped(y, groups, 1)
    weight = _grouped(weight, groups, 0)
    target = _grouped(out, groups, 1)
    for tap, read, written in window.taps():
        target[read] += xp.einsum("ngo...,goi->ngi...", y[written], weight[(..., *tap)])
    return _plus_bias(out, bias)


@kernel("conv_weight")
def CONV_WEIGHT(xp: Namespace, x: Array, y: Array, window: Window, groups: int) -> Array:
    out = xp.zeros((y.shape[1], x.shape[1] // groups, *window.kernel), x.dtype)
    x, y, target = _grouped(x, groups, 1), _grouped(y, groups, 1), _grouped(out, groups, 0)
    space = "dhw"[: len(window.kernel)]
    for tap, read, written in window.taps():
        target[(..., *tap)] = xp.einsum(
            f"ngi{space},ngo{space}->goi", x[read], y[written], dtype=xp.float64
        )
    return out


def _taps(xp: Namespace, window: AnyWindow) -> Iterator[tuple[object, Region, Region]]:
    return window.taps(xp) if isinstance(window, Bins) else window.taps()


@kernel("pool_extreme")
def POOL_EXTREME(xp: Namespace, x: Array, window: AnyWindow, largest: bool) -> tuple[Array, Array]:
    """Each window's first extreme or NaN, and where in its channel that lies."""
    shape = with_sizes(x.shape, window.outputs)
    places = xp.arange(math.prod(window.inputs)).reshape(window.inputs)
    best, sources = xp.zeros(shape, x.dtype), xp.full(shape, -1, xp.int64)
    if window.has_few_outputs:
        for read, written in window.boxes():
            box = x[read].reshape((*best[written].shape[:-1], places[read].size))
            first = (xp.argmax if largest else xp.argmin)(box, -1, keepdims=True)
            best[written] = xp.take_along_axis(box, first, -1)
            sources[written] = places[read].ravel()[first]
    else:
        for _, read, written in _taps(xp, window):
            new, old = x[read], best[written]
            holds = (new <= old if largest else new >= old) | (old != old)
            wins = ~holds | (sources[written] < 0)
            best[written] = xp.where(wins, new, old)
            sources[written] = xp.where(wins, places[read], sources[written])
    return best, sources.astype(xp.int32) if math.prod(window.inputs) < 2**31 else sources


def _sum(xp: Namespace, x: Array, window: AnyWindow) -> Array:
    out = xp.zeros(with_sizes(x.shape, window.outputs), xp.float64)
    if window.has_few_outputs:
        axes = tuple(range(-len(window.inputs), 0))
        for read, written in window.boxes():
            out[written] = xp.sum(x[read], axes, dtype=xp.float64, keepdims=True)
    else:
        for _, read, written in _taps(xp, window):
            out[written] += x[read]
    return out.astype(x.dtype, copy=False)


POOL_SUM = Kernel("pool_sum", _sum)


@kernel("pool_spread")
def POOL_SPREAD(xp: Namespace, y: Array, window: AnyWindow) -> Array:
    if isinstance(window, Bins):  # whose taps may read an input twice, which `+=` would miss
        return _sum(xp, y, Bins(window.outputs, window.inputs))
    out = xp.zeros(with_sizes(y.shape, window.inputs), xp.float64)
    for *_, read, written in window.boxes() if window.has_few_outputs else window.taps():
        out[read] += y[written]
    return out.astype(y.dtype, copy=False)


@kernel("pool_counts")
def POOL_COUNTS(xp: Namespace, window: AnyWindow, with_padding: bool, dtype: Any) -> Array:
    """How many elements each window has."""
    counts = functools.reduce(xp.outer, window.counts(xp, with_padding))
    return counts.reshape(window.outputs).astype(dtype)


@kernel("unfold", is_quiet=True)
def UNFOLD(xp: Namespace, x: Array, window: Window) -> Array:
    out = xp.zeros((*x.shape[:-2], *window.kernel, *window.outputs), x.dtype)
    for tap, read, written in window.taps():
        out[(..., *tap, *written[1:])] = x[read]
    rows = x.shape[-3] * math.prod(window.kernel)
    return out.reshape((*x.shape[:-3], rows, math.prod(window.outputs)))


@kernel("fold")
def FOLD(xp: Namespace, patches: Array, window: Window) -> Array:
    channels = (*patches.shape[:-2], patches.shape[-2] // math.prod(window.kernel))
    out = xp.zeros(channels + window.inputs, xp.float64)
    patches = patches.reshape(channels + window.kernel + window.outputs)
    for tap, read, written in window.taps():
        out[read] += patches[(..., *tap, *written[1:])]
    return out.astype(patches.dtype, copy=False)
