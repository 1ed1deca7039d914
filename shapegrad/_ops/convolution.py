"""Convolution and transposed convolution.

A convolution ties three tensors together, and is linear in each: input, weight and output. A
kernel gives each one from the other two, so the three are each other's derivatives.
"""

from collections.abc import Callable
from typing import Any, cast

from shapegrad._autodiff.record import Edge, record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.broadcast import sum
from shapegrad._ops.move import squeeze, unsqueeze
from shapegrad._ops.window import Window
from shapegrad._rules import dtypes, windows
from shapegrad._rules.shapes import Sizes

_rule = operands.remembered(windows.conv)


def _grouped(x: Array, groups: int, axis: int) -> Array:
    return x.reshape((*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _plus_bias(out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + bias.reshape(bias.shape + (1,) * (out.ndim - 2))


@kernel("conv")
def _CONV(
    xp: Namespace, x: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    out = xp.zeros((len(x), len(weight), *window.outputs), x.dtype)
    x, weight, target = (
        _grouped(x, groups, 1),
        _grouped(weight, groups, 0),
        _grouped(out, groups, 1),
    )
    for tap, read, written in window.taps():
        target[written] += xp.einsum("ngi...,goi->ngo...", x[read], weight[(..., *tap)])
    return _plus_bias(out, bias)


@kernel("conv_transpose")
def _CONV_TRANSPOSE(
    xp: Namespace, y: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    out = xp.zeros((len(y), weight.shape[1] * groups, *window.inputs), y.dtype)
    y, weight, target = (
        _grouped(y, groups, 1),
        _grouped(weight, groups, 0),
        _grouped(out, groups, 1),
    )
    for tap, read, written in window.taps():
        target[read] += xp.einsum("ngo...,goi->ngi...", y[written], weight[(..., *tap)])
    return _plus_bias(out, bias)


@kernel("conv_weight")
def _CONV_WEIGHT(xp: Namespace, x: Array, y: Array, window: Window, groups: int) -> Array:
    out = xp.zeros((y.shape[1], x.shape[1] // groups, *window.kernel), x.dtype)
    x, y, target = _grouped(x, groups, 1), _grouped(y, groups, 1), _grouped(out, groups, 0)
    space = "hw"[: len(window.kernel)]
    for tap, read, written in window.taps():
        target[(..., *tap)] = xp.einsum(
            f"ngi{space},ngo{space}->goi", x[read], y[written], dtype=xp.float64
        )
    return out


def _bias_edges(bias: Value | None) -> list[Edge]:
    return [] if bias is None else [(bias, lambda g: sum(g, (0, *range(2, len(g.shape)))))]


def _output(op: str, x: Value, weight: Value, bias: Value | None, *layout: Any) -> Value:
    return record(
        op,
        Value(x.backend.run(_CONV, x.data, weight.data, bias and bias.data, *layout), x.backend),
        (x, lambda g: _input("conv_transpose", g, weight, None, *layout)),
        (weight, lambda g: _weight(x, g, *layout)),
        *_bias_edges(bias),
    )


def _input(op: str, y: Value, weight: Value, bias: Value | None, *layout: Any) -> Value:
    data = y.backend.run(_CONV_TRANSPOSE, y.data, weight.data, bias and bias.data, *layout)
    return record(
        op,
        Value(data, y.backend),
        (y, lambda g: _output("conv", g, weight, None, *layout)),
        (weight, lambda g: _weight(g, y, *layout)),
        *_bias_edges(bias),
    )


def _weight(x: Value, y: Value, *layout: Any) -> Value:
    return record(
        "conv_weight",
        Value(x.backend.run(_CONV_WEIGHT, x.data, y.data, *layout), x.backend),
        (x, lambda g: _input("conv_transpose", y, g, None, *layout)),
        (y, lambda g: _output("conv", x, g, None, *layout)),
    )


def conv(
    op: str,
    rank: int,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Value:
    operands.check_all_alike(op, x, weight, bias)
    dtypes.floating(op, x.dtype)
    stride, dilation = (
        operands.per_axis(op, "stride", stride),
        operands.per_axis(op, "dilation", dilation),
    )
    padding = padding if isinstance(padding, str) else operands.per_axis(op, "padding", padding)
    groups, taps = operands.integer(op, groups, "groups"), weight.shape[2:]
    shape = _rule(
        op, rank, x.shape, weight.shape, operands.shape_of(bias), stride, padding, dilation, groups
    )
    total = cast(Sizes, windows.total_padding(op, taps, padding, dilation))
    before = tuple(both // 2 for both in total)
    window = Window.of(x.shape[-rank:], shape[-rank:], taps, stride, before, dilation)
    return _batched(rank, x, lambda batch: _output(op, batch, weight, bias, window, groups))


def conv_transpose(
    op: str,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Value:
    operands.check_all_alike(op, x, weight, bias)
    dtypes.floating(op, x.dtype)
    stride, dilation = (
        operands.per_axis(op, "stride", stride),
        operands.per_axis(op, "dilation", dilation),
    )
    padding = operands.per_axis(op, "padding", padding)
    extra = operands.per_axis(op, "output_padding", output_padding)
    groups = operands.integer(op, groups, "groups")
    shape = windows.conv_transpose(
        op, x.shape, weight.shape, operands.shape_of(bias), stride, padding, extra, groups, dilation
    )
    window = Window.of(shape[-2:], x.shape[-2:], weight.shape[2:], stride, padding, dilation)
    return _batched(2, x, lambda batch: _input(op, batch, weight, bias, window, groups))


def _batched(rank: int, x: Value, operation: Callable[[Value], Value]) -> Value:
    return operation(x) if len(x.shape) == rank + 2 else squeeze(operation(unsqueeze(x, 0)), 0)
