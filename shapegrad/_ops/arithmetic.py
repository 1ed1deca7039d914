"""`+`, `-`, `*`, `/`, `//` and `%`, with broadcasting."""

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.create import full
from shapegrad._ops.operands import Operand, Scalar, check_fits, number, pair, remembered
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DTypeRule
from shapegrad._rules.shapes import Sizes

ADD = Kernel("add", lambda xp, a, b: xp.add(a, b))
SUB = Kernel("sub", lambda xp, a, b: xp.subtract(a, b))
MUL = Kernel("mul", lambda xp, a, b: xp.multiply(a, b))
DIV = Kernel("div", lambda xp, a, b: xp.divide(a, b))
_NEG = Kernel("neg", lambda xp, x: xp.negative(x))
_broadcast_rule = remembered(shapes.broadcast)


def binary(
    kernel: Kernel, left: Operand, right: Operand, allowed: DTypeRule = dtypes.numeric
) -> tuple[Value, Value, Value]:
    """Checks and runs an elementwise kernel. Gives both operands and the unrecorded result."""
    a, b = pair(kernel.name, left, right)
    allowed(kernel.name, a.dtype)
    if a.shape != b.shape and b.shape:
        _broadcast_rule(kernel.name, a.shape, b.shape)
    return a, b, Value(a.backend.run(kernel, a.data, b.data), a.backend)


# The rules name shapes, not operands, wherever they can: a closure keeps alive what it names.


def add(left: Operand, right: Operand) -> Value:
    a, b, out = binary(ADD, left, right)
    a_shape, b_shape = a.shape, b.shape
    return record("add", out, (a, lambda g: sum_to(g, a_shape)), (b, lambda g: sum_to(g, b_shape)))


def sub(left: Operand, right: Operand) -> Value:
    a, b, out = binary(SUB, left, right)
    a_shape, b_shape = a.shape, b.shape
    return record(
        "sub", out, (a, lambda g: sum_to(g, a_shape)), (b, lambda g: neg(sum_to(g, b_shape)))
    )


def mul(left: Operand, right: Operand) -> Value:
    a, b, out = binary(MUL, left, right)
    a_shape, b_shape = a.shape, b.shape
    return record(
        "mul",
        out,
        (a, lambda g: sum_to(mul(g, b), a_shape)),
        (b, lambda g: sum_to(mul(g, a), b_shape)),
    )


def div(left: Operand, right: Operand) -> Value:
    a, b, out = binary(DIV, left, right, dtypes.floating)
    a_shape, quotient = a.shape, out.saved()
    return record(
        "div",
        out,
        (a, lambda g: sum_to(div(g, b), a_shape)),
        (b, lambda g: neg(div(sum_to(mul(g, quotient), b.shape), b))),
    )


def _check_divisor(xp: Namespace, op: str, divisor: Array) -> None:
    if divisor.dtype.kind != "f" and not xp.all(divisor):
        raise ZeroDivisionError(
            f"{op}: an Int tensor is divided by zero: replace those elements with where()"
        )


@kernel("floordiv")
def _FLOORDIV(xp: Namespace, a: Array, b: Array) -> Array:
    _check_divisor(xp, "floordiv", b)
    return xp.floor_divide(a, b)


@kernel("mod")
def _MOD(xp: Namespace, a: Array, b: Array) -> Array:
    _check_divisor(xp, "mod", b)
    return xp.remainder(a, b)


def floordiv(left: Operand, right: Operand) -> Value:
    a, b, out = binary(_FLOORDIV, left, right)
    a_shape, b_shape = a.shape, b.shape
    return record(
        "floordiv", out, (a, lambda g: zeroed(g, a_shape)), (b, lambda g: zeroed(g, b_shape))
    )


def mod(left: Operand, right: Operand) -> Value:
    a, b, out = binary(_MOD, left, right)
    a_shape = a.shape
    return record(
        "mod",
        out,
        (a, lambda g: sum_to(g, a_shape)),
        (b, lambda g: neg(sum_to(mul(g, floordiv(a, b)), b.shape))),
    )


def zeroed(g: Value, shape: Sizes) -> Value:
    """The gradient through a step function, on the tape of `g`. `0 * g` could be NaN."""
    own, zeros = g.shape, full("zeros", shape, 0, g.dtype, g.backend)
    return record("zeros", zeros, (g, lambda h: zeroed(h, own)))


def affine(x: Value, scale: Scalar, offset: Scalar) -> Value:
    for name, setting in (("mul", scale), ("add", offset)):
        number("affine", name, setting)
        check_fits("affine", setting, dtypes.numeric("affine", x.dtype))
    out = unrecorded(lambda: add(mul(x, scale), offset))
    return record("affine", out, (x, lambda g: mul(g, scale)))


def neg(x: Value) -> Value:
    dtypes.numeric("neg", x.dtype)
    return record("neg", Value(x.backend.run(_NEG, x.data), x.backend), (x, neg))
