"""What the functions of the `einops` package do, for the checkers to evaluate abstractly.

The package itself does not compute with symbolic sizes, and may not be installed where a program
is checked. At run time it does its own work, through `_tensor/einops_backend.py`.
"""

from __future__ import annotations

from shapegrad._core.bind import bind
from shapegrad._ops.einsum import einsum as einsum_of_letters
from shapegrad._ops.families import reshaping
from shapegrad._rules import dtypes, einops as rules
from shapegrad._rules.cases import Undecided
from shapegrad._rules.einops import PatternError
from shapegrad._rules.symbols import Symbolic
from shapegrad._types.annotations import AnyTensor

_REDUCTIONS = "min", "max", "sum", "mean", "prod", "any", "all"
_REGROUP = reshaping("reshape", lambda op, _, shape: shape)  # the plan has checked the sizes


def transform(
    op: str, x: AnyTensor, pattern: str, reduction: str, names: tuple[str, ...], *lengths: int
) -> AnyTensor:
    """`rearrange`, `reduce` or `repeat`, with a length for each of the names."""
    if not all(isinstance(n, Symbolic) or (isinstance(n, int) and n >= 0) for n in lengths):
        raise Undecided
    if op == "reduce" and reduction in ("rearrange", "repeat"):
        op = reduction
    if op == "reduce" and reduction not in _REDUCTIONS:
        raise PatternError(f"reduce: the reduction must be one of {_REDUCTIONS}, got {reduction!r}")
    plan = rules.plan(op, x.shape, pattern, dict(zip(names, lengths, strict=True)))
    left, right = rules.flat(plan.left), rules.flat(plan.right)
    x = bind(_REGROUP, x, shape=tuple(plan.sizes[axis] for axis in left))
    if lost := tuple(place for place, axis in enumerate(left) if axis not in right):
        if reduction == "mean" and issubclass(x.dtype, dtypes.Int | dtypes.Bool):
            raise PatternError(f"reduce: einops takes no mean of {x.dtype}: use astype(sg.f32)")
        x = getattr(x, reduction)(lost)
    # Only the shape matters from here on, so the order of the elements is not followed.
    return bind(_REGROUP, x, shape=plan.shape)


def einsum(pattern: str, *operands: AnyTensor) -> AnyTensor:
    return einsum_of_letters(rules.subscripts(pattern), *operands)
