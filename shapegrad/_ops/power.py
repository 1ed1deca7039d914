"""`**`."""

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops.arithmetic import binary, mul, sub
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.logic import eq
from shapegrad._ops.operands import Operand
from shapegrad._ops.select import where
from shapegrad._ops.unary import log
from shapegrad._rules.errors import DTypeError


@kernel("pow")
def _POW(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype.kind == "i" and xp.any(b < 0):
        raise DTypeError("pow: an Int tensor has no negative powers: convert it with astype(f32)")
    return xp.power(a, b)


def pow(base: Operand, exponent: Operand) -> Value:
    a, b, out = binary(_POW, base, exponent)
    power, b_shape = out.saved(), b.shape
    is_square = not isinstance(exponent, Value) and exponent == 2

    # At a base of zero both formulas would give 0 * inf where the derivative is 0.
    def base_rule(g: Value) -> Value:
        if is_square:
            return mul(g, mul(a, 2))
        safe = where(eq(b, 0), _one_for_zero(a), a)
        return sum_to(mul(g, mul(b, pow(safe, sub(b, 1)))), a.shape)

    def exponent_rule(g: Value) -> Value:
        return sum_to(mul(mul(g, power), log(_one_for_zero(a))), b_shape)

    return record("pow", out, (a, base_rule), (b, exponent_rule))


def _one_for_zero(x: Value) -> Value:
    return where(eq(x, 0), 1, x)
