"""Reductions. `sum` stands with broadcasting, its derivative."""

import math
from collections.abc import Callable

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import DIV, div, mul
from shapegrad._ops.broadcast import SUM, reduction, spread, sum
from shapegrad._ops.join import pad, stack
from shapegrad._ops.logic import eq, isnan, or_
from shapegrad._ops.move import astype, flip, in_shape, permuted
from shapegrad._ops.select import where
from shapegrad._ops.take import take
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Axes


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    shape = x.shape
    dtypes.floating("mean", x.dtype)
    axes, keepdims = reduction("mean", x, axis, keepdims)
    count = math.prod(shape[axis] for axis in axes)
    total = x.backend.run(SUM, x.data, axes, keepdims)
    divisor = operands.scalar("mean", count, x.dtype, x.backend)
    out = Value(x.backend.run(DIV, total, divisor.data), x.backend)
    return record("mean", out, (x, lambda g: spread(div(g, count), shape, axes)))


def _extreme(kernel: Kernel) -> Callable[[Value, Axes, bool], Value]:
    name = kernel.name

    def operation(x: Value, axis: Axes, keepdims: bool) -> Value:
        dtypes.computable(name, x.dtype)
        axes, keepdims = reduction(name, x, axis, keepdims)
        shapes.selected(name, x.shape, axes, keepdims)
        out = Value(x.backend.run(kernel, x.data, axes, keepdims), x.backend)
        best = out.saved()

        def rule(g: Value) -> Value:  # ties share the gradient
            is_best = or_(eq(x, spread(best, x.shape, axes)), isnan(x))
            ties = astype(sum(is_best, axes, keepdims), x.dtype)
            return where(is_best, spread(div(g, ties), x.shape, axes), 0)

        return record(name, out, (x, rule))

    return operation


def _position(kernel: Kernel) -> Callable[[Value, int | None, bool], Value]:
    name = kernel.name

    def operation(x: Value, axis: int | None, keepdims: bool) -> Value:
        dtypes.computable(name, x.dtype)
        axis = None if axis is None else operands.integer(name, axis)
        keepdims = operands.flag(name, "keepdims", keepdims)
        shapes.selected(name, x.shape, axis, keepdims)
        out = Value(x.backend.run(kernel, x.data, axis, keepdims), x.backend)
        return record(name, out, (x, None))

    return operation


def _truth(kernel: Kernel) -> Callable[[Value, Axes, bool], Value]:
    name = kernel.name

    def operation(x: Value, axis: Axes, keepdims: bool) -> Value:
        dtypes.computable(name, x.dtype)
        data = x.backend.run(kernel, x.data, *reduction(name, x, axis, keepdims))
        return record(name, Value(data, x.backend), (x, None))

    return operation


any = _truth(Kernel("any", lambda xp, x, axes, keep: xp.any(x, axes, keepdims=keep)))
all = _truth(Kernel("all", lambda xp, x, axes, keep: xp.all(x, axes, keepdims=keep)))
max = _extreme(Kernel("max", lambda xp, x, axes, keep: xp.max(x, axes, keepdims=keep)))
min = _extreme(Kernel("min", lambda xp, x, axes, keep: xp.min(x, axes, keepdims=keep)))
argmax = _position(Kernel("argmax", lambda xp, x, axis, keep: xp.argmax(x, axis, keepdims=keep)))
argmin = _position(Kernel("argmin", lambda xp, x, axis, keep: xp.argmin(x, axis, keepdims=keep)))


@kernel("cumsum")
def _CUMSUM(xp: Namespace, x: Array, axis: int | None) -> Array:
    if x.dtype.kind != "f":
        return xp.cumsum(x, axis, dtype=xp.int64)
    return xp.cumsum(x, axis, dtype=xp.float64).astype(x.dtype, copy=False)


def cumsum(x: Value, axis: int | None) -> Value:
    dtypes.computable("cumsum", x.dtype)
    shape, axis = x.shape, None if axis is None else operands.integer("cumsum", axis)
    shapes.cumsum(shape, axis)
    out = Value(x.backend.run(_CUMSUM, x.data, axis), x.backend)
    return record(
        "cumsum", out, (x, lambda g: in_shape(shape, flip(cumsum(flip(g, axis), axis), axis)))
    )


@kernel("prod")
def _PROD(xp: Namespace, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    if x.dtype.kind != "f":
        return xp.prod(x, axes, dtype=xp.int64, keepdims=keepdims)
    return xp.prod(x, axes, dtype=xp.float64, keepdims=keepdims).astype(x.dtype)


def prod(x: Value, axis: Axes, keepdims: bool) -> Value:
    dtypes.computable("prod", x.dtype)
    axes, keepdims = reduction("prod", x, axis, keepdims)

    def rule(g: Value) -> Value:
        order = (*axes, *(axis for axis in range(len(x.shape)) if axis not in axes))
        moved = permuted("permute", x, order)
        factors = in_shape((math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]), moved)
        grad = in_shape(
            moved.shape, _times_the_others(in_shape((1, *factors.shape[1:]), g), factors)
        )
        return permuted("permute", grad, tuple(map(order.index, range(len(order)))))

    return record("prod", Value(x.backend.run(_PROD, x.data, axes, keepdims), x.backend), (x, rule))


def _times_the_others(g: Value, x: Value) -> Value:
    """For each row of `x`, `g` times all other rows. It multiplies in pairs and never divides,
    so a zero is exact to every order."""
    count, *rest = x.shape
    if count <= 1:
        return take("index", g, (slice(count),))
    even = pad(x, [(0, count % 2)] + [(0, 0)] * len(rest), "constant", 1)
    a, b = (take("index", even, (slice(first, None, 2),)) for first in (0, 1))
    outer = _times_the_others(g, mul(a, b))
    both = in_shape(even.shape, stack([mul(outer, b), mul(outer, a)], 1))
    return take("index", both, (slice(count),))
