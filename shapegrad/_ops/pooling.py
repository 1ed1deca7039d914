"""Pooling."""

import math
from typing import Any

from shapegrad._autodiff.record import fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import div
from shapegrad._ops.move import in_shape
from shapegrad._ops.take import along_axis, put
from shapegrad._ops.window import Window
from shapegrad._rules import dtypes, windows

_rule = operands.remembered(windows.pool)


def _window(
    op: str, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Window:
    kernel = operands.per_axis(op, "kernel_size", kernel)
    stride = kernel if stride is None else operands.per_axis(op, "stride", stride)
    padding, dilation = (
        operands.per_axis(op, "padding", padding),
        operands.per_axis(op, "dilation", dilation),
    )
    ceil_mode = operands.flag(op, "ceil_mode", ceil_mode)
    shape = _rule(op, x.shape, kernel, stride, padding, dilation, ceil_mode)
    return Window.of(x.shape[-2:], shape[-2:], kernel, stride, padding, dilation)


@kernel("pool_extreme")
def _POOL_EXTREME(xp: Namespace, x: Array, window: Window, largest: bool) -> tuple[Array, Array]:
    """Each window's first extreme or NaN, and where in its plane that lies."""
    shape = x.shape[:-2] + window.outputs
    places = xp.arange(math.prod(window.inputs)).reshape(window.inputs)
    best, sources = xp.zeros(shape, x.dtype), xp.full(shape, -1, xp.int64)
    for _, read, written in window.taps():
        new, old = x[read], best[written]
        holds = (new <= old if largest else new >= old) | (old != old)
        wins = ~holds | (sources[written] < 0)
        best[written] = xp.where(wins, new, old)
        sources[written] = xp.where(wins, places[read], sources[written])
    return best, sources


_POOL_EXTREME_BACKWARD = Kernel("pool_extreme_backward")


def extreme_pool(op: str, largest: bool, x: Value, *settings: Any) -> Value:
    dtypes.numeric(op, x.dtype)
    window, shape = _window(op, x, *settings), x.shape
    best, found = x.backend.run(_POOL_EXTREME, x.data, window, largest)

    def rule(g: Value) -> Value:
        planes = math.prod(shape[:-2])
        sources = Value(found.reshape((planes, math.prod(window.outputs))), g.backend)
        flat = (planes, math.prod(window.inputs))
        return in_shape(shape, put("put", in_shape(sources.shape, g), flat, along_axis(1, sources)))

    return record(
        op,
        Value(best, x.backend),
        (x, lambda g: fused(_POOL_EXTREME_BACKWARD, g, found, window) or rule(g)),
    )


@kernel("pool_sum")
def _POOL_SUM(xp: Namespace, x: Array, window: Window) -> Array:
    out = xp.zeros(x.shape[:-2] + window.outputs, xp.float64)
    for _, read, written in window.taps():
        out[written] += x[read]
    return out.astype(x.dtype, copy=False)


@kernel("pool_spread")
def _POOL_SPREAD(xp: Namespace, y: Array, window: Window) -> Array:
    out = xp.zeros(y.shape[:-2] + window.inputs, y.dtype)
    for _, read, written in window.taps():
        out[read] += y[written]
    return out


@kernel("pool_counts")
def _POOL_COUNTS(xp: Namespace, window: Window, with_padding: bool, dtype: Any) -> Array:
    """How many elements each window has. What hangs over the padding never counts."""
    counts = []
    for size, outputs, taps, stride, padding, _ in zip(*window, strict=True):
        starts, margin = xp.arange(outputs) * stride - padding, padding if with_padding else 0
        counts.append(xp.minimum(starts + taps, size + margin) - xp.maximum(starts, -margin))
    return xp.outer(*counts).astype(dtype)


def _linear(forward: Kernel, adjoint: Kernel, x: Value, window: Window) -> Value:
    out = Value(x.backend.run(forward, x.data, window), x.backend)
    return record(forward.name, out, (x, lambda g: _linear(adjoint, forward, g, window)))


def avg_pool(
    op: str,
    x: Value,
    kernel: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    with_padding: bool,
    divisor: int | None,
) -> Value:
    dtypes.floating(op, x.dtype)
    window = _window(op, x, kernel, stride, padding, 1, ceil_mode)
    with_padding = operands.flag(op, "count_include_pad", with_padding)
    counts: Value | int
    if divisor is None and not ceil_mode and (with_padding or not any(window.padding)):
        counts = math.prod(window.kernel)
    elif divisor is None:
        data = x.backend.run(_POOL_COUNTS, window, with_padding, ARRAY_DTYPES[x.dtype])
        counts = Value(data, x.backend)
    elif not (counts := operands.integer(op, divisor, "divisor_override")):
        raise ValueError(f"{op}: divisor_override cannot be 0")
    out = unrecorded(lambda: div(_linear(_POOL_SUM, _POOL_SPREAD, x, window), counts))
    return record(op, out, (x, lambda g: _linear(_POOL_SPREAD, _POOL_SUM, div(g, counts), window)))
