"""Choosing between elements."""

from shapegrad._autodiff.record import Edge, fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops.arithmetic import binary, div, mul
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.logic import Binary, eq, gt, lt
from shapegrad._ops.operands import SCALAR_TYPES, Operand, check_beside, pair, scalar, scalar_dtype
from shapegrad._rules import dtypes, shapes

_WHERE = Kernel("where", lambda xp, condition, a, b: xp.where(condition, a, b))


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    dtypes.condition("where", condition.dtype)
    if not isinstance(if_true, Value) and not isinstance(if_false, Value):
        dtype = dtypes.of_scalars(scalar_dtype("where", if_true), scalar_dtype("where", if_false))
        if_true = scalar("where", if_true, dtype, condition.backend)
    a, b = pair("where", if_true, if_false)
    check_beside("where", condition, a)
    shapes.where(condition.shape, a.shape, b.shape)
    return _chosen("where", condition, a, b)


def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    op = "masked_fill"
    check_beside(op, x, mask)
    dtypes.mask(op, mask.dtype)
    x, fill = pair(op, x, value)
    shapes.covered(op, x.shape, "the mask", mask.shape)
    shapes.covered(op, x.shape, "the value", fill.shape)
    return _chosen(op, mask, fill, x)


def _chosen(op: str, condition: Value, a: Value, b: Value) -> Value:
    a_shape, b_shape = a.shape, b.shape
    return record(
        op,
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
        a, b, out = binary(kernel, left, right, dtypes.computable)
        return record(
            kernel.name, out, (a, lambda g: share(g, a, b)), (b, lambda g: share(g, b, a))
        )

    return choose


maximum = _extremum(Kernel("maximum", lambda xp, a, b: xp.maximum(a, b)), loses=lt)
minimum = _extremum(Kernel("minimum", lambda xp, a, b: xp.minimum(a, b)), loses=gt)


_CLIP = Kernel("clip")


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    """At a bound, `x` has the whole gradient."""
    dtypes.numeric("clip", x.dtype)
    if low is None and high is None:
        raise ValueError("clip: give min, max or both")
    if isinstance(low, SCALAR_TYPES) and isinstance(high, SCALAR_TYPES) and low > high:
        raise ValueError(f"clip: min is above max, {low} and {high}: swap them")
    lower, upper = (None if bound is None else pair("clip", x, bound)[1] for bound in (low, high))
    bounds = [bound for bound in (lower, upper) if bound is not None]
    for bound in bounds:
        shapes.covered("clip", x.shape, "a bound", bound.shape)

    def raised() -> Value:
        return x if lower is None else maximum(x, lower)

    def below_upper(g: Value) -> Value:
        return g if upper is None else where(gt(raised(), upper), 0, g)

    edges: list[Edge] = [
        (x, lambda g: below_upper(g if lower is None else where(lt(x, lower), 0, g)))
    ]
    if lower is not None:
        edges.append((lower, lambda g: sum_to(where(lt(x, lower), below_upper(g), 0), lower.shape)))
    if upper is not None:
        edges.append((upper, lambda g: sum_to(where(gt(raised(), upper), g, 0), upper.shape)))

    def clipped() -> Value:
        both = lower and upper and fused(_CLIP, x, lower.data, upper.data)
        return both or (raised() if upper is None else minimum(raised(), upper))

    return record("clip", unrecorded(clipped), *edges)


def divided_or_zero(a: Value, b: Value) -> Value:
    """`a / b`, but 0 where `b` is: the derivative of a root, at its kink."""
    is_zero = eq(b, 0)
    return where(is_zero, 0, div(a, where(is_zero, 1, b)))
