"""Softmax and its logarithm."""

from collections.abc import Callable

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import mul, sub
from shapegrad._ops.broadcast import sum
from shapegrad._ops.unary import exp
from shapegrad._rules import dtypes, shapes


def reference_log_softmax(xp: Namespace, x: Array, axis: int) -> Array:
    if x.size == 0:
        return x.copy()
    shifted = x - xp.max(x, axis, keepdims=True)
    total = xp.sum(xp.exp(shifted), axis, dtype=xp.float64, keepdims=True)
    return shifted - xp.log(total).astype(x.dtype)


def _normalising(
    kernel: Kernel, derivative: Callable[[Value, Value, int], Value]
) -> Callable[[Value, int], Value]:
    name = kernel.name

    def operation(x: Value, axis: int) -> Value:
        dtypes.floating(name, x.dtype)
        axis = shapes.axis_index(name, x.shape, operands.integer(name, axis))
        out = Value(x.backend.run(kernel, x.data, axis), x.backend)
        y = out.saved()
        return record(name, out, (x, lambda g: derivative(g, y, axis)))

    return operation


softmax = _normalising(
    Kernel("softmax", lambda xp, x, axis: xp.exp(reference_log_softmax(xp, x, axis))),
    lambda g, y, axis: mul(y, sub(g, sum(mul(g, y), axis, keepdims=True))),
)
log_softmax = _normalising(
    Kernel("log_softmax", reference_log_softmax),
    lambda g, y, axis: sub(g, mul(exp(y), sum(g, axis, keepdims=True))),
)
