"""Rules for the products."""

from dataclasses import replace

from shapegrad._rules import dtypes, einsum, shapes
from shapegrad.mypy._call import Call, NotUnderstood, Rule
from shapegrad.mypy._codec import Static
from shapegrad.mypy._operations.operands import alike, with_parts
from shapegrad.mypy._patterns import ANYTHING, infer


def _matmul(call: Call) -> Static:
    a, b = call.tensor(0), call.tensor(1)
    both = alike("matmul", a, b)
    dtypes.numeric("matmul", both.dtype)
    return replace(both, shape=infer(shapes.matmul, a.shape, b.shape))


def _einsum(call: Call) -> Static:
    subscripts, factors = call.text(0), call.tensors(1)
    if not factors:
        raise NotUnderstood
    together = with_parts("einsum", *factors)
    dtypes.numeric("einsum", together.dtype)
    patterns = [factor.shape for factor in factors]
    return replace(together, shape=infer(einsum.einsum, subscripts or ANYTHING, *patterns))


RULES: dict[str, Rule] = {"matmul": _matmul, "einsum": _einsum}
