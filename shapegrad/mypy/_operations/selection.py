"""Rules for comparing, and for choosing between elements."""

from dataclasses import replace

from shapegrad._rules import dtypes, functional, shapes
from shapegrad._rules.dtypes import bool_
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import Number, Static
from shapegrad.mypy._operations.elementwise import binary, comparison
from shapegrad.mypy._operations.operands import alike, beside, pair
from shapegrad.mypy._patterns import infer


def _where(call: Call) -> Static:
    condition, a, b = call.tensor(0), call.operand(1), call.operand(2)
    dtypes.condition("where", condition.dtype)
    if isinstance(a, Number) and isinstance(b, Number):
        return replace(condition, dtype=dtypes.of_scalars(a.dtype, b.dtype))
    both, a_shape, b_shape = pair("where", a, b)
    together = beside("where", condition, both)
    shape = infer(shapes.where, condition.shape, a_shape, b_shape)
    return replace(together, shape=shape, dtype=both.dtype)


def _test(op: str) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        dtypes.computable(op, x.dtype)
        return replace(x, dtype=bool_)

    return rule


def _allclose(call: Call) -> None:
    binary("allclose", dtypes.floating)(call)


def _masked_fill(call: Call) -> Static:
    op, x, mask = "masked_fill", call.tensor(0), call.tensor("mask")
    x = beside(op, x, mask)
    dtypes.mask(op, mask.dtype)
    x, _, fill = pair(op, x, call.operand("value"))
    infer(shapes.covered, op, x.shape, "the mask", mask.shape)
    infer(shapes.covered, op, x.shape, "the value", fill)
    return x


def _clip(call: Call) -> Static:
    x = call.tensor(0)
    dtypes.numeric("clip", x.dtype)
    for bound in filter(None, map(call.optional_operand, ("min", "max"))):
        x, _, shape = pair("clip", x, bound)
        infer(shapes.covered, "clip", x.shape, "a bound", shape)
    return x


def _prelu(call: Call) -> Static:
    x, weight = call.tensor(0), call.tensor("weight")
    both = alike("prelu", x, weight)
    dtypes.floating("prelu", both.dtype)
    infer(functional.prelu_slopes, x.shape, weight.shape)
    return both


RULES: dict[str, Rule] = {
    **{op: binary(op, dtypes.computable) for op in ("maximum", "minimum")},
    **{op: comparison(op) for op in ("eq", "ne")},
    **{op: _test(op) for op in ("isnan", "isinf", "isfinite")},
    "isclose": binary("isclose", dtypes.floating, compares=True),
    "allclose": _allclose,
    "where": _where,
    "masked_fill": _masked_fill,
    "clip": _clip,
    "prelu": _prelu,
}
