"""General square systems, and inverses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import Batch, broadcasting, leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops.families import sum_to
from shapegrad._rules.dtypes import i32
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, P, S, Tensor
from shapegrad.linalg._lapack import (
    attempt,
    finite,
    is_finite,
    lapack_kernel,
    or_identity,
    or_nan,
    refuse,
)
from shapegrad.linalg._matrices import square, transposed
from shapegrad.linalg._systems import Solver, residual_tangent, side_by_side, solution, solved

__all__ = ["inv", "solve"]


@kernel("lu")
def _LU_KERNEL(xp: Namespace, a: Array) -> tuple[Array, Array]:
    """NumPy does not give out its LU factors. Negative pivots say that there are none, and the
    kernels that take them then start from the matrix."""
    return xp.zeros(a.shape, a.dtype), xp.full((*a.shape[:-2], 1, a.shape[-1]), -1, xp.int32)


def _infer_lu(op: str, a: TensorSpec) -> Inferred:
    a = square(op, a)
    return [a, a.with_shape((*a.shape[:-2], 1, a.shape[-1])).with_dtype(i32)]


# The factors and the pivots, kept so that a backward pass need not factorise again. They only save
# work: an operation that takes them takes the matrix too, which is what its derivatives concern.
_LU = Primitive("lu", _infer_lu, _LU_KERNEL, batch=leading, residuals=2)


def factorised(op: str, a: AnyTensor) -> tuple[AnyTensor, ...]:
    """`a`, its factors and its pivots."""
    return a, *bind_several(_LU, a, name=op)


def _checked_solve(xp: Namespace, op: str, a: Array, b: Array) -> Array:
    b = xp.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    if not b.size:
        return xp.zeros(b.shape, b.dtype)
    x = attempt(xp.linalg.solve, xp.broadcast_to(finite(xp, op, a), b.shape[:-2] + a.shape[-2:]), b)
    if x is None or not xp.all(xp.isfinite(x)):
        cause = "is singular: add a small multiple of eye(n) to it, or use lstsq or pinv"
        refuse(xp, op, xp.linalg.slogdet(a)[0] == 0, cause)
    return x


@lapack_kernel("solve")
def _SOLVE_KERNEL(
    xp: Namespace, a: Array, b: Array, lu: Array, pivots: Array, op: str, transposes: bool
) -> Array:
    return _checked_solve(xp, op, xp.swapaxes(a, -2, -1) if transposes else a, b)


def _infer_solve(
    op: str, a: TensorSpec, b: TensorSpec, lu: TensorSpec, pivots: TensorSpec, *, transposes: bool
) -> Inferred:
    return solution(op, a, b), {"op": op, "transposes": transposes}


def _solve(inputs: Sequence[Any], b: AnyTensor, op: str, transposes: bool) -> AnyTensor:
    return bind(_SOLVE, inputs[0], b, *inputs[-2:], name=op, transposes=transposes)


def _solve_vjp(
    g: AnyTensor, a: AnyTensor, lu: AnyTensor, pivots: AnyTensor, op: str, transposes: bool
) -> AnyTensor:
    return _solve((a, lu, pivots), g, op, not transposes)


def _matrix_vjp(of_b: AnyTensor, out: AnyTensor, spec: TensorSpec, transposes: bool) -> AnyTensor:
    return sum_to(out @ transposed(-of_b) if transposes else -of_b @ transposed(out), spec.shape)


def _solve_jvp(
    tangents: Sequence[Any], inputs: Sequence[Any], out: AnyTensor, op: str, transposes: bool
) -> AnyTensor:
    of_a = transposed(tangents[0]) if transposes and tangents[0] is not None else tangents[0]
    return _solve(inputs, residual_tangent(of_a, tangents[1], out), op, transposes)


def _batch_solve(batch: Batch, inputs: Sequence[Any], call: Call) -> Any:
    a, b, *_ = inputs
    if batch.has(a) or a.ndim > 2:
        return broadcasting(batch, inputs, call)
    return side_by_side(lambda b: _solve(inputs, b, **call.params), b)


_SOLVE: Primitive = Solver(
    "solve",
    _infer_solve,
    _SOLVE_KERNEL,
    _solve_vjp,
    jvp=_solve_jvp,
    batch=_batch_solve,
    matrix_vjp=_matrix_vjp,
)


def solve(a: Tensor[Any, F, D, Any], b: Tensor[Any, F, D, Any], /) -> Tensor[AnyShape, F, D, Any]:
    """Solves the linear system `a @ x == b` for `x`.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.
        b: A vector `(n,)`, or matrices `(..., n, k)` whose batch broadcasts with that of `a`. For a
            batch of vectors, pass `b.unsqueeze(-1)`.

    Returns:
        A tensor of shape `(..., n)` for a vector, and otherwise `(..., n, k)`.

    Raises:
        LinAlgError: If a matrix of `a` is singular, or is not finite.

    >>> sg.linalg.solve(sg.tensor([[2.0, 1.0], [1.0, 1.0]]), sg.tensor([5.0, 3.0])).tolist()
    [2.0, 1.0]
    """
    return solved("solve", a, b, lambda b: _solve(factorised("solve", a), b, "solve", False))


@lapack_kernel("inv")
def _INV_KERNEL(xp: Namespace, a: Array, lu: Array, pivots: Array, op: str, raises: bool) -> Array:
    if not a.size:
        return xp.zeros(a.shape, a.dtype)
    identity = xp.eye(a.shape[-1], dtype=a.dtype)
    if raises:
        return _checked_solve(xp, op, a, identity)
    is_good = is_finite(xp, a)
    is_good &= xp.linalg.slogdet(or_identity(xp, is_good, a))[0] != 0
    return or_nan(xp, is_good, _checked_solve(xp, op, or_identity(xp, is_good, a), identity))


def _infer_inv(
    op: str, a: TensorSpec, lu: TensorSpec, pivots: TensorSpec, *, raises: bool
) -> Inferred:
    return square(op, a), {"op": op, "raises": raises}


# Unless it `raises`, a matrix that has no inverse gives NaN.
INVERSE = Primitive(
    "inv",
    _infer_inv,
    _INV_KERNEL,
    [lambda g, out: -(transposed(out) @ g @ transposed(out)), None],
    jvp=[lambda tangent, out: -(out @ tangent @ out), None],
    batch=leading,
)


def inv(a: Tensor[S, F, D, P], /) -> Tensor[S, F, D, P]:
    """Computes the inverse of each matrix. To multiply by an inverse, `solve` is more accurate.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.

    Returns:
        A tensor of shape `(..., n, n)`.

    Raises:
        LinAlgError: If a matrix is singular, or is not finite.

    >>> sg.linalg.inv(sg.tensor([[2.0, 1.0], [1.0, 1.0]])).tolist()
    [[1.0, -1.0], [-1.0, 2.0]]
    """
    return bind(INVERSE, *factorised("inv", a), raises=True)
