"""The Cholesky factor."""

from __future__ import annotations

import numpy as np

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive
from shapegrad._ops import arguments
from shapegrad._types.annotations import AnyTensor, D, F, P, S, Tensor
from shapegrad.linalg._lapack import attempt, failure, finite, lapack_kernel, refuse
from shapegrad.linalg._matrices import SQUARE, mirrored, square, symmetric_part, transposed
from shapegrad.linalg._triangular import triangular_solve

__all__ = ["cholesky"]

_NOT_POSITIVE = (
    "is not positive definite: if rounding is the cause, add a small multiple of eye(n) to it, "
    "or compute in f64"
)


@lapack_kernel("cholesky")
def _KERNEL(xp: Namespace, a: Array, op: str) -> Array:
    if not a.size:
        return xp.zeros(a.shape, a.dtype)
    a = finite(xp, op, xp.tril(a))
    if (factor := attempt(xp.linalg.cholesky, a)) is None:
        failed = (
            at for at in np.ndindex(a.shape[:-2]) if attempt(xp.linalg.cholesky, a[at]) is None
        )
        raise failure(op, next(failed), _NOT_POSITIVE)
    refuse(xp, op, ~xp.all(xp.diagonal(factor, 0, -2, -1) > 0, -1), _NOT_POSITIVE)
    return factor


def _from_both_sides(op: str, a: AnyTensor, symmetric: AnyTensor, lower: bool) -> AnyTensor:
    """`inv(a) @ symmetric @ inv(a).T`."""
    return triangular_solve(op, a, transposed(triangular_solve(op, a, symmetric, lower)), lower)


def _vjp(g: AnyTensor, out: AnyTensor, op: str) -> AnyTensor:
    upper = transposed(out)
    return _from_both_sides(op, upper, mirrored(upper @ g) * 0.5, lower=False)


def _jvp(tangent: AnyTensor, out: AnyTensor, op: str) -> AnyTensor:
    inner = _from_both_sides(op, out, symmetric_part(tangent), lower=True)
    return out @ ((inner.tril() + inner.tril(-1)) * 0.5)


CHOLESKY = Primitive(
    "cholesky",
    lambda op, a: (square(op, a), {"op": op}),
    _KERNEL,
    [_vjp],
    jvp=[_jvp],
    batch=leading,
)


def cholesky(a: Tensor[S, F, D, P], /, *, upper: bool = False) -> Tensor[S, F, D, P]:
    """Computes the Cholesky factor, which is the lower triangular `L` with `L @ L.T == a`.

    Args:
        a: Symmetric, positive definite `Float` matrices, of shape `(..., n, n)`. Only the triangle
            on the side of the result is read. The gradient is symmetric.
        upper: Whether to return the upper triangular `L.T`.

    Returns:
        A tensor of shape `(..., n, n)`, with a positive diagonal and zeros in the other triangle.

    Raises:
        LinAlgError: If a matrix is not positive definite, or is not finite.

    >>> sg.linalg.cholesky(sg.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    if not arguments.flag("cholesky", "upper", upper):
        return bind(CHOLESKY, a)
    bind(SQUARE, a, name="cholesky")
    return transposed(bind(CHOLESKY, transposed(a)))
