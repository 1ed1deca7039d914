"""Comparing, and choosing between elements."""

from collections.abc import Callable

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops.arithmetic import binary, mul
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.operands import Operand, pair, scalar, scalar_dtype
from shapegrad._rules import devices, dtypes, shapes

Binary = Callable[[Operand, Operand], Value]

_WHERE = Kernel("where", lambda xp, condition, a, b: xp.where(condition, a, b))


def _comparison(kernel: Kernel) -> Binary:
    def compare(left: Operand, right: Operand) -> Value:
        a, b, out = binary(kernel, left, right, dtypes.unrestricted)
        return record(kernel.name, out, (a, None), (b, None))

    return compare


lt = _comparison(Kernel("lt", lambda xp, a, b: xp.less(a, b)))
le = _comparison(Kernel("le", lambda xp, a, b: xp.less_equal(a, b)))
gt = _comparison(Kernel("gt", lambda xp, a, b: xp.greater(a, b)))
ge = _comparison(Kernel("ge", lambda xp, a, b: xp.greater_equal(a, b)))
eq = _comparison(Kernel("eq", lambda xp, a, b: xp.equal(a, b)))
ne = _comparison(Kernel("ne", lambda xp, a, b: xp.not_equal(a, b)))


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    dtypes.condition("where", condition.dtype)
    if not isinstance(if_true, Value) and not isinstance(if_false, Value):
        dtype = dtypes.of_scalars(scalar_dtype("where", if_true), scalar_dtype("where", if_false))
        if_true = scalar("where", if_true, dtype, condition.backend)
    a, b = pair("where", if_true, if_false)
    devices.same("where", condition.backend.name, a.backend.name)
    a_shape, b_shape = a.shape, b.shape
    shapes.where(condition.shape, a_shape, b_shape)
    return record(
        "where",
        Value(a.backend.run(_WHERE, condition.data, a.data, b.data), a.backend),
        (condition, None),
        (a, lambda g: sum_to(where(condition, g, 0), a_shape)),
        (b, lambda g: sum_to(where(condition, 0, g), b_shape)),
    )


def _extremum(kernel: Kernel, loses: Binary) -> Binary:
    def share(g: Value, own: Value, other: Value) -> Value:
        won = where(eq(own, other), mul(g, 0.5), g)
        return sum_to(where(loses(own, other), 0, won), own.shape)

    def choose(left: Operand, right: Operand) -> Value:
        a, b, out = binary(kernel, left, right, dtypes.unrestricted)
        return record(
            kernel.name, out, (a, lambda g: share(g, a, b)), (b, lambda g: share(g, b, a))
        )

    return choose


maximum = _extremum(Kernel("maximum", lambda xp, a, b: xp.maximum(a, b)), loses=lt)
minimum = _extremum(Kernel("minimum", lambda xp, a, b: xp.minimum(a, b)), loses=gt)
