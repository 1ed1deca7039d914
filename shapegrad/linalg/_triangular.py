"""Triangular systems."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import Batch, broadcasting
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.families import sum_to
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, Tensor
from shapegrad.linalg._lapack import finite, lapack_kernel, refuse
from shapegrad.linalg._matrices import transposed
from shapegrad.linalg._systems import Solver, residual_tangent, side_by_side, solution, solved

__all__ = ["solve_triangular"]

_BLOCK = 32


def _back_substitute(xp: Namespace, a: Array, b: Array) -> Array:
    """NumPy has no triangular solve. Products do nearly all the work here, and its general solve
    takes the small blocks on the diagonal, in which it finds nothing to eliminate."""
    half = a.shape[-1] // 2
    if a.shape[-1] <= _BLOCK:
        return xp.linalg.solve(xp.broadcast_to(a, b.shape[:-2] + a.shape[-2:]), b)
    last = _back_substitute(xp, a[..., half:, half:], b[..., half:, :])
    rest = b[..., :half, :] - xp.matmul(a[..., :half, half:], last)
    return xp.concatenate([_back_substitute(xp, a[..., :half, :half], rest), last], -2)


@lapack_kernel("solve_triangular")
def _KERNEL(xp: Namespace, a: Array, b: Array, op: str, lower: bool, unit: bool) -> Array:
    b = xp.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    if not b.size:
        return xp.zeros(b.shape, b.dtype)
    if lower:  # with the equations and the unknowns in reverse, it is upper triangular
        a, b = xp.flip(a, (-2, -1)), xp.flip(b, -2)
    a = xp.triu(a, 1) + xp.eye(a.shape[-1], dtype=a.dtype) if unit else xp.triu(a)
    has_zero = xp.any(xp.diagonal(finite(xp, op, a), 0, -2, -1) == 0, -1)
    refuse(
        xp, op, has_zero, "is singular: give it full rank, as by adding a small multiple of eye(n)"
    )
    x = _back_substitute(xp, a, b)
    return xp.flip(x, -2).copy() if lower else x


def _infer(op: str, a: TensorSpec, b: TensorSpec, *, lower: bool, unit: bool) -> Inferred:
    return solution(op, a, b), {"op": op, "lower": lower, "unit": unit}


def triangular_solve(
    op: str, a: AnyTensor, b: AnyTensor, lower: bool, unit: bool = False
) -> AnyTensor:
    """The solution of `a @ x = b`, where `b` has two axes or more."""
    return bind(_SOLVE, a, b, name=op, lower=lower, unit=unit)


def _part_read(a: AnyTensor, lower: bool, unit: bool) -> AnyTensor:
    return a.tril(-int(unit)) if lower else a.triu(int(unit))


def _vjp(g: AnyTensor, a: AnyTensor, op: str, lower: bool, unit: bool) -> AnyTensor:
    return triangular_solve(op, transposed(a), g, not lower, unit)


def _matrix_vjp(
    of_b: AnyTensor, out: AnyTensor, spec: TensorSpec, lower: bool, unit: bool
) -> AnyTensor:
    return _part_read(sum_to(-of_b @ transposed(out), spec.shape), lower, unit)


def _jvp(
    tangents: Sequence[Any], a: AnyTensor, out: AnyTensor, op: str, lower: bool, unit: bool
) -> AnyTensor:
    of_a = None if tangents[0] is None else _part_read(tangents[0], lower, unit)
    return triangular_solve(op, a, residual_tangent(of_a, tangents[1], out), lower, unit)


def _batch(batch: Batch, inputs: Sequence[Any], call: Call) -> Any:
    a, b = inputs
    if batch.has(a) or a.ndim > 2:
        return broadcasting(batch, inputs, call)
    return side_by_side(lambda b: triangular_solve(a=a, b=b, **call.params), b)


_SOLVE: Primitive = Solver(
    "solve_triangular", _infer, _KERNEL, _vjp, jvp=_jvp, batch=_batch, matrix_vjp=_matrix_vjp
)


def solve_triangular(
    a: Tensor[Any, F, D, Any],
    b: Tensor[Any, F, D, Any],
    /,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool | None = None,
    unit_diagonal: bool = False,
    *,
    upper: bool | None = None,
) -> Tensor[AnyShape, F, D, Any]:
    """Solves `a @ x == b` for `x`, where `a` is triangular. The other triangle is not read.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.
        b: A vector `(n,)`, or matrices `(..., n, k)` whose batch broadcasts with that of `a`.
        trans: With `1` or `"T"`, it solves with the transpose of `a`. `2` and `"C"` mean the same.
        lower: Whether the lower triangle is read. As in SciPy, the default is the upper one.
        unit_diagonal: Whether the diagonal is taken to be ones, and not read.
        upper: The opposite of `lower`, as PyTorch spells it.

    Returns:
        A tensor of shape `(..., n)` for a vector, and otherwise `(..., n, k)`.

    Raises:
        LinAlgError: If the diagonal has a zero, or the triangle is not finite.

    >>> a = sg.tensor([[2.0, 0.0], [1.0, 1.0]])
    >>> sg.linalg.solve_triangular(a, sg.tensor([2.0, 4.0]), lower=True).tolist()
    [1.0, 3.0]
    """
    op = "solve_triangular"
    is_lower = lower is not None and arguments.flag(op, "lower", lower)
    if upper is not None:
        if arguments.flag(op, "upper", upper) == lower:
            raise ValueError(f"{op}: lower and upper are both {upper}: pass only one of them")
        is_lower = not upper
    if isinstance(trans, bool) or trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(
            f'{op}: trans must be 0, 1, "N" or "T", got {trans!r}: pass lower= by keyword'
        )
    unit = arguments.flag(op, "unit_diagonal", unit_diagonal)
    if trans in (0, "N"):
        return solved(op, a, b, lambda b: triangular_solve(op, a, b, is_lower, unit))
    return solved(op, a, b, lambda b: triangular_solve(op, transposed(a), b, not is_lower, unit))
