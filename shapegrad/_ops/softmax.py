"""Softmax, its logarithm, and `logsumexp`."""

from collections.abc import Callable

from shapegrad._autodiff.record import fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add, mul, sub
from shapegrad._ops.broadcast import reduction, sum, with_axes
from shapegrad._ops.move import in_shape
from shapegrad._ops.select import divided_or_zero
from shapegrad._ops.unary import exp, log
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Axes


def reference_log_softmax(xp: Namespace, x: Array, axis: int) -> Array:
    if x.size == 0:
        return x.copy()
    shifted = x - xp.max(x, axis, keepdims=True)
    total = xp.sum(xp.exp(shifted), axis, dtype=xp.float64, keepdims=True)
    return shifted - xp.log(total).astype(x.dtype)


def _normalising(
    kernel: Kernel, derivative: Callable[[Value, Value, int], Value]
) -> Callable[[Value, int], Value]:
    name, backward = kernel.name, Kernel(f"{kernel.name}_backward")

    def operation(x: Value, axis: int) -> Value:
        dtypes.floating(name, x.dtype)
        axis = shapes.axis_index(name, x.shape, operands.integer(name, axis))
        out = Value(x.backend.run(kernel, x.data, axis), x.backend)
        y = out.saved()
        return record(
            name, out, (x, lambda g: fused(backward, g, y.data, axis) or derivative(g, y, axis))
        )

    return operation


softmax = _normalising(
    Kernel("softmax", lambda xp, x, axis: xp.exp(reference_log_softmax(xp, x, axis))),
    lambda g, y, axis: mul(y, sub(g, sum(mul(g, y), axis, keepdims=True))),
)
log_softmax = _normalising(
    Kernel("log_softmax", reference_log_softmax),
    lambda g, y, axis: sub(g, mul(exp(y), sum(g, axis, keepdims=True))),
)


@kernel("finite_max")
def _FINITE_MAX(xp: Namespace, x: Array, axes: tuple[int, ...]) -> Array:
    most = xp.max(x, axes, keepdims=True) if x.size else xp.sum(x, axes, keepdims=True)
    return xp.where(xp.isfinite(most), most, 0)


def logsumexp(x: Value, axis: Axes, keepdims: bool) -> Value:
    dtypes.floating("logsumexp", x.dtype)
    axes, keepdims = reduction("logsumexp", x, axis, keepdims)
    shift = Value(x.backend.run(_FINITE_MAX, x.data, axes), x.backend)  # any constant would do

    def forward() -> Value:
        kept = add(log(sum(exp(sub(x, shift)), axes, True)), shift)
        return in_shape(shapes.reduced("logsumexp", x.shape, axes, keepdims), kept)

    def rule(g: Value) -> Value:
        terms = exp(sub(x, shift))
        return mul(terms, divided_or_zero(with_axes(g, x.shape, axes), sum(terms, axes, True)))

    return record("logsumexp", unrecorded(forward), (x, rule))
