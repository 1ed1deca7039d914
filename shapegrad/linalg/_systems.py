"""What the solvers of `a @ x = b` share."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shapegrad._core.bind import bind
from shapegrad._core.primitive import BoundRule, Call, Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops.families import sum_to
from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import differ
from shapegrad._types.annotations import AnyTensor
from shapegrad.linalg._matrices import matrices, square, transposed


@dataclass(eq=False)
class Solver(Primitive):
    """An operation whose first inputs are `a` and `b`. Its `vjp` solves the transposed system,
    which gives the gradient of `b`. That of `a` follows from it, by `matrix_vjp`, and is computed
    only if it is needed."""

    matrix_vjp: Rule = field(kw_only=True)

    def input_vjp(self, call: Call, position: int) -> BoundRule | None:
        rules = self.matrix_vjp, lambda of_b, spec: sum_to(of_b, spec.shape)
        return BoundRule.of(call, rules[position], position) if position < len(rules) else None


def residual_tangent(of_a: AnyTensor | None, of_b: Any, x: AnyTensor) -> Any:
    """The tangent of `b - a @ x` for a fixed `x`. Solving for it gives the tangent of `x`."""
    if of_a is None:
        return of_b
    return -(of_a @ x) if of_b is None else of_b.broadcast_to(x.shape) - of_a @ x


def solution(op: str, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """The spec of `x` in `a @ x = b`. As in NumPy, `b` is a vector only if it has one axis."""
    both = floats(op, matrices(op, a), b)
    pair = f"{shapes.show(a.shape)} and {shapes.show(b.shape)}"
    if not b.shape:
        raise ShapeError(f"{op}: b must be a vector or a matrix, and not a scalar: {pair}")
    rows = b.shape[-2:][0]
    if differ(a.shape[-2], rows):
        could_be_vectors = len(b.shape) > 1 and not differ(a.shape[-2], b.shape[-1])
        raise ShapeError(
            f"{op}: a has {a.shape[-2]} rows and b has {rows}: {pair}"
            + (". For a batch of vectors, pass b.unsqueeze(-1)" if could_be_vectors else "")
        )
    batch = shapes.broadcast(op, a.shape, b.shape, kept=2)
    return both.with_shape((*batch, a.shape[-1], *b.shape[1:][-1:]))


def _infer_system(op: str, a: TensorSpec, b: TensorSpec) -> Inferred:
    return solution(op, square(op, a), b)


_SYSTEM = Primitive("solve", _infer_system).checks()


def solved(
    op: str, a: AnyTensor, b: AnyTensor, solve: Callable[[AnyTensor], AnyTensor]
) -> AnyTensor:
    """The solution for any right-hand side `b`, from a function that takes only matrices."""
    bind(_SYSTEM, a, b, name=op)
    if b.ndim == 1:
        return solve(b.unsqueeze(-1)).squeeze(-1)
    return side_by_side(solve, b) if a.ndim == 2 < b.ndim else solve(b)


def side_by_side(solve: Callable[[AnyTensor], AnyTensor], b: AnyTensor) -> AnyTensor:
    """Solves a batch of systems that share their matrix as one system with many columns."""
    rows = transposed(b)
    x = solve(rows.reshape((math.prod(rows.shape[:-1]), rows.shape[-1])).T)
    return transposed(x.T.reshape(rows.shape))
