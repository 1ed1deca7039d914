"""Reductions that measure size and spread."""

import math

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import operands, reduce, unary
from shapegrad._ops.arithmetic import div, mul, sub
from shapegrad._ops.broadcast import reduction, sum, with_axes
from shapegrad._ops.power import pow
from shapegrad._ops.select import divided_or_zero
from shapegrad._rules import dtypes
from shapegrad._rules.shapes import Axes, Sizes


def centred(x: Value, axes: Sizes) -> Value:
    """`x` less its mean. The second pass removes what rounding the mean left behind."""
    nearly = sub(x, reduce.mean(x, axes, True))
    return sub(nearly, reduce.mean(nearly, axes, True))


def _variance(
    op: str, x: Value, axis: Axes, keepdims: bool, ddof: float
) -> tuple[Value, Sizes, float]:
    """The unrecorded variance, its axes, and what it was divided by."""
    dtypes.floating(op, x.dtype)
    axes, keepdims = reduction(op, x, axis, keepdims)
    count = max(math.prod(x.shape[axis] for axis in axes) - operands.bounded(op, "ddof", ddof), 0)
    return (
        unrecorded(lambda: div(sum(unary.square(centred(x, axes)), axes, keepdims), count)),
        axes,
        count,
    )


def var(x: Value, axis: Axes, keepdims: bool, ddof: float) -> Value:
    out, axes, count = _variance("var", x, axis, keepdims, ddof)
    return record(
        "var",
        out,
        (x, lambda g: mul(centred(x, axes), with_axes(div(g, count / 2), x.shape, axes))),
    )


def std(x: Value, axis: Axes, keepdims: bool, ddof: float) -> Value:
    variance, axes, count = _variance("std", x, axis, keepdims, ddof)
    out = unrecorded(unary.sqrt, variance)
    deviation = out.saved()

    def rule(g: Value) -> Value:
        scale = divided_or_zero(div(g, count), deviation)
        return mul(centred(x, axes), with_axes(scale, x.shape, axes))

    return record("std", out, (x, rule))


@kernel("vector_norm")
def _NORM(xp: Namespace, x: Array, axes: Sizes, keepdims: bool, order: float) -> Array:
    """Scaled by the largest element, so that no power overflows unless the norm does."""
    sizes = xp.abs(x).astype(xp.float64, copy=False)
    largest = xp.max(sizes, axes, keepdims=True) if x.size else 1.0
    scale = xp.exp2(xp.floor(xp.log2(largest))) if order <= 2 else largest  # the first is exact
    scale = xp.where(xp.isfinite(scale) & (scale > 0), scale, 1)
    kept = xp.sum((sizes / scale) ** order, axes, keepdims=True) ** (1 / order) * scale
    return (kept if keepdims else xp.squeeze(kept, axes)).astype(x.dtype)


def norm(x: Value, axis: Axes, keepdims: bool, order: float) -> Value:
    dtypes.floating("norm", x.dtype)
    axes, keepdims = reduction("norm", x, axis, keepdims)
    if not operands.number("norm", "ord", order) >= 1:
        raise ValueError(f"norm: ord must be at least 1, or inf, got {order}")
    if order == math.inf and 0 not in x.shape:
        return reduce.max(unary.abs(x), axes, keepdims)
    out = Value(x.backend.run(_NORM, x.data, axes, keepdims, float(order)), x.backend)
    length = out.saved()

    def rule(g: Value) -> Value:
        slope = (
            unary.sign(x) if order == 1 else divided_or_zero(x, with_axes(length, x.shape, axes))
        )
        if order not in (1, 2):
            slope = mul(unary.sign(slope), pow(unary.abs(slope), order - 1))
        return mul(slope, with_axes(g, x.shape, axes))

    return record("norm", out, (x, rule))
