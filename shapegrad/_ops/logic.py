"""Comparisons, tests and bitwise operations. None has a derivative."""

from collections.abc import Callable
from typing import TypeAlias

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops.arithmetic import binary
from shapegrad._ops.operands import Operand, bounded, pair
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DTypeRule

Binary: TypeAlias = Callable[[Operand, Operand], Value]


def _of_two(
    name: str, forward: Callable[..., Array], allowed: DTypeRule = dtypes.computable
) -> Binary:
    kernel = Kernel(name, forward)

    def operation(left: Operand, right: Operand) -> Value:
        a, b, out = binary(kernel, left, right, allowed)
        return record(name, out, (a, None), (b, None))

    return operation


def _of_one(
    name: str, forward: Callable[..., Array], allowed: DTypeRule = dtypes.computable
) -> Callable[[Value], Value]:
    kernel = Kernel(name, forward)

    def operation(x: Value) -> Value:
        allowed(name, x.dtype)
        return record(name, Value(x.backend.run(kernel, x.data), x.backend), (x, None))

    return operation


def _count(xp: Namespace, op: str, count: Array) -> Array:
    if xp.any(count < 0):
        raise ValueError(f"{op}: the count is negative: shift the other way")
    return count


lt = _of_two("lt", lambda xp, a, b: xp.less(a, b))
le = _of_two("le", lambda xp, a, b: xp.less_equal(a, b))
gt = _of_two("gt", lambda xp, a, b: xp.greater(a, b))
ge = _of_two("ge", lambda xp, a, b: xp.greater_equal(a, b))
eq = _of_two("eq", lambda xp, a, b: xp.equal(a, b))
ne = _of_two("ne", lambda xp, a, b: xp.not_equal(a, b))

isnan = _of_one("isnan", lambda xp, x: xp.isnan(x))
isinf = _of_one("isinf", lambda xp, x: xp.isinf(x))
isfinite = _of_one("isfinite", lambda xp, x: xp.isfinite(x))

and_ = _of_two("and", lambda xp, a, b: a & b, dtypes.bits)
or_ = _of_two("or", lambda xp, a, b: a | b, dtypes.bits)
xor = _of_two("xor", lambda xp, a, b: a ^ b, dtypes.bits)
invert = _of_one("invert", lambda xp, x: ~x, dtypes.bits)
lshift = _of_two("lshift", lambda xp, a, b: a << _count(xp, "lshift", b), dtypes.integral)
rshift = _of_two("rshift", lambda xp, a, b: a >> _count(xp, "rshift", b), dtypes.integral)


@kernel("isclose")
def _ISCLOSE(xp: Namespace, a: Array, b: Array, rtol: float, atol: float) -> Array:
    return (a == b) | (xp.isfinite(b) & (xp.abs(a - b) <= atol + rtol * xp.abs(b)))


def isclose(op: str, left: Operand, right: Operand, rtol: float, atol: float) -> Value:
    a, b = pair(op, left, right)
    dtypes.floating(op, a.dtype)
    shapes.broadcast(op, a.shape, b.shape)
    data = a.backend.run(
        _ISCLOSE, a.data, b.data, bounded(op, "rtol", rtol), bounded(op, "atol", atol)
    )
    return record(op, Value(data, a.backend), (a, None), (b, None))
