"""Reductions. `sum` stands with broadcasting, its derivative."""

import math
from collections.abc import Callable

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import DIV, div
from shapegrad._ops.broadcast import SUM, spread, sum
from shapegrad._ops.move import astype
from shapegrad._ops.select import eq, where
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Axes


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    shape = x.shape
    dtypes.floating("mean", x.dtype)
    axes = shapes.axis_indices("mean", shape, operands.axes("mean", axis))
    keepdims = operands.flag("mean", "keepdims", keepdims)
    count = math.prod(shape[axis] for axis in axes)
    out = Value(divided(x, x.backend.run(SUM, x.data, axes, keepdims), count), x.backend)
    return record("mean", out, (x, lambda g: spread(div(g, count), shape, axes)))


def divided(like: Value, total: Array, count: int) -> Array:
    divisor = operands.scalar("mean", count, like.dtype, like.backend)
    return like.backend.run(DIV, total, divisor.data)


def _extreme(kernel: Kernel) -> Callable[[Value, Axes, bool], Value]:
    name = kernel.name

    def operation(x: Value, axis: Axes, keepdims: bool) -> Value:
        axes = shapes.axis_indices(name, x.shape, operands.axes(name, axis))
        keepdims = operands.flag(name, "keepdims", keepdims)
        shapes.selected(name, x.shape, axes, keepdims)
        out = Value(x.backend.run(kernel, x.data, axes, keepdims), x.backend)
        best = out.saved()

        def rule(g: Value) -> Value:  # ties share the gradient
            is_best = eq(x, spread(best, x.shape, axes))
            ties = astype(sum(is_best, axes, keepdims), x.dtype)
            return where(is_best, spread(div(g, ties), x.shape, axes), 0)

        return record(name, out, (x, rule))

    return operation


def _position(kernel: Kernel) -> Callable[[Value, int | None, bool], Value]:
    name = kernel.name

    def operation(x: Value, axis: int | None, keepdims: bool) -> Value:
        axis = None if axis is None else operands.integer(name, axis)
        keepdims = operands.flag(name, "keepdims", keepdims)
        shapes.selected(name, x.shape, axis, keepdims)
        out = Value(x.backend.run(kernel, x.data, axis, keepdims), x.backend)
        return record(name, out, (x, None))

    return operation


max = _extreme(Kernel("max", lambda xp, x, axes, keep: xp.max(x, axes, keepdims=keep)))
min = _extreme(Kernel("min", lambda xp, x, axes, keep: xp.min(x, axes, keepdims=keep)))
argmax = _position(Kernel("argmax", lambda xp, x, axis, keep: xp.argmax(x, axis, keepdims=keep)))
argmin = _position(Kernel("argmin", lambda xp, x, axis, keep: xp.argmin(x, axis, keepdims=keep)))
