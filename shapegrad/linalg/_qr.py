"""The QR decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, OpenShape, P, S, Tensor
from shapegrad.linalg._lapack import finite, lapack_kernel
from shapegrad.linalg._matrices import (
    completed_tangent,
    gradients_or_zeros,
    matrices,
    reduced_gradient,
    shorter_side,
    transposed,
)
from shapegrad.linalg._triangular import triangular_solve

__all__ = ["qr"]


class QRResult(NamedTuple, Generic[S, F, D, P]):
    Q: Tensor[S, F, D, P]
    R: Tensor[OpenShape, F, D, P]


@lapack_kernel("qr")
def _KERNEL(xp: Namespace, a: Array, op: str, is_complete: bool) -> tuple[Array, ...]:
    return tuple(xp.linalg.qr(finite(xp, op, a), "complete" if is_complete else "reduced"))


def _infer(op: str, a: TensorSpec, *, is_complete: bool) -> Inferred:
    *batch, rows, columns = matrices(op, a).shape
    inner = rows if is_complete else shorter_side(a)
    factors = [a.with_shape((*batch, rows, inner)), a.with_shape((*batch, inner, columns))]
    return factors, {"op": op, "is_complete": is_complete}


def _divided(op: str, x: AnyTensor, r: AnyTensor, lower: bool) -> AnyTensor:
    """`x @ inv(r).T`."""
    return transposed(triangular_solve(f"the derivative of {op}", r, transposed(x), lower))


def _rotation(x: AnyTensor) -> AnyTensor:
    """The antisymmetric matrix that agrees with `x` below the diagonal."""
    return x.tril(-1) - transposed(x.tril(-1))


def _jvp(tangents: Sequence[Any], outputs: Sequence[AnyTensor], op: str) -> list[AnyTensor]:
    """The first `count` columns of the matrix decide `q`. Any others are only projected on it."""
    (basis, r), (tangent,) = outputs, tangents
    count = min(r.shape[-2:])
    q = basis[..., :count]
    moved = _divided(op, tangent[..., :count], transposed(r[..., :count, :count]), lower=True)
    inside = transposed(q) @ moved
    rotation = _rotation(inside)
    of_r = (transposed(q) @ tangent - rotation @ r[..., :count, :]).triu()
    of_r = of_r.pad([(0, 0)] * (r.ndim - 2) + [(0, r.shape[-2] - count), (0, 0)])
    return [completed_tangent(moved + q @ (rotation - inside), basis), of_r]


def _vjp(grads: list[Any], outputs: Sequence[AnyTensor], op: str) -> list[AnyTensor]:
    """The transpose of `_jvp`."""
    (basis, r), (of_q, of_r) = outputs, gradients_or_zeros(grads, outputs)
    count = min(r.shape[-2:])
    q, r, of_r = basis[..., :count], r[..., :count, :], of_r[..., :count, :].triu()
    of_q = reduced_gradient(of_q, basis, count)
    inside = transposed(q) @ of_q
    of_rotation = inside - of_r @ transposed(r)
    of_moved = of_q + q @ ((of_rotation - transposed(of_rotation)).tril(-1) - inside)
    first = _divided(op, of_moved, r[..., :count], lower=False)
    return [q @ of_r + first.pad([(0, 0)] * (r.ndim - 1) + [(0, r.shape[-1] - count)])]


_QR = Primitive("qr", _infer, _KERNEL, _vjp, jvp=_jvp, batch=leading)


@overload
def qr(
    a: Tensor[Any, F, D, P], /, mode: Literal["reduced", "complete"] = "reduced"
) -> QRResult[AnyShape, F, D, P]: ...
@overload
def qr(a: Tensor[Any, F, D, P], /, mode: Literal["r"]) -> Tensor[AnyShape, F, D, P]: ...
def qr(a: AnyTensor, /, mode: str = "reduced") -> Any:
    """Factors each matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is upper
    triangular.

    Args:
        a: `Float` matrices, of shape `(..., m, n)`. For derivatives, the first `k = min(m, n)`
            columns must be independent.
        mode: `"reduced"`, `"complete"` for a square `Q`, or `"r"` for the reduced `R` alone.

    Returns:
        A named tuple of `Q` and `R`, of shapes `(..., m, k)` and `(..., k, n)`, or with
        `"complete"` of `(..., m, m)` and `(..., m, n)`. With `"r"`, it is only the tensor `R`.

    Raises:
        LinAlgError: If a matrix is not finite.

    >>> q, r = sg.linalg.qr(sg.randn((5, 3)))
    >>> q.shape, r.shape
    ((5, 3), (3, 3))
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f'qr: mode must be "reduced", "complete" or "r", got {mode!r}')
    q, r = bind_several(_QR, a, is_complete=mode == "complete")
    return r if mode == "r" else QRResult(q, r)
