"""Rules for the products."""

from collections.abc import Callable
from dataclasses import replace

from shapegrad._rules import dtypes, einsum, shapes
from shapegrad._rules.shapes import Shape
from shapegrad.mypy._call import Call, NotUnderstood, Rule
from shapegrad.mypy._codec import Static
from shapegrad.mypy._operations.operands import alike, with_parts
from shapegrad.mypy._patterns import ANYTHING, infer


def _product(op: str, shape_rule: Callable[..., Shape]) -> Rule:
    def rule(call: Call) -> Static:
        a, b = call.tensor(0), call.tensor(1)
        both = alike(op, a, b)
        dtypes.numeric(op, both.dtype)
        return replace(both, shape=infer(shape_rule, a.shape, b.shape))

    return rule


def _einsum(call: Call) -> Static:
    subscripts, factors = call.text(0), call.tensors(1)
    if not factors:
        raise NotUnderstood
    together = with_parts("einsum", *factors)
    dtypes.numeric("einsum", together.dtype)
    patterns = [factor.shape for factor in factors]
    return replace(together, shape=infer(einsum.einsum, subscripts or ANYTHING, *patterns))


RULES: dict[str, Rule] = {
    "matmul": _product("matmul", shapes.matmul),
    "outer": _product("outer", shapes.outer),
    "einsum": _einsum,
}
