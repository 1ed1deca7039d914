"""`**`."""

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops.arithmetic import MUL, binary, mul, sub
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.logic import eq
from shapegrad._ops.operands import Operand, pair
from shapegrad._ops.select import where
from shapegrad._ops.unary import log
from shapegrad._rules import dtypes
from shapegrad._rules.errors import DTypeError


@kernel("pow")
def _POW(xp: Namespace, a: Array, b: Array) -> Array:
    if a.dtype.kind == "i" and xp.any(b < 0):
        raise DTypeError("pow: an Int tensor has no negative powers: convert it with astype(f32)")
    return xp.power(a, b)


def pow(base: Operand, exponent: Operand) -> Value:
    a, b = pair("pow", base, exponent)
    number = None if isinstance(exponent, Value) else exponent
    dtypes.numeric("pow", a.dtype)
    out = (binary(MUL, a, a) if number == 2 else binary(_POW, a, b))[2]
    power, b_shape = out.saved(), b.shape

    # At a base of zero both formulas would give 0 * inf where the derivative is 0.
    def base_rule(g: Value) -> Value:
        if number is not None and number >= 2:
            return mul(g, mul(a if number == 2 else pow(a, number - 1), number))
        safe = where(eq(b, 0), _one_for_zero(a), a)
        return sum_to(mul(g, mul(b, pow(safe, sub(b, 1)))), a.shape)

    def exponent_rule(g: Value) -> Value:
        return sum_to(mul(mul(g, power), log(_one_for_zero(a))), b_shape)

    return record("pow", out, (a, base_rule), (b, exponent_rule))


def _one_for_zero(x: Value) -> Value:
    return where(eq(x, 0), 1, x)
