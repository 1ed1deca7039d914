"""Eigenvalues and singular values, with their vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, OpenShape, P, S, Tensor
from shapegrad.linalg._gaps import over_differences, over_gaps, over_sums, warn_of_repeats
from shapegrad.linalg._lapack import finite, lapack_kernel
from shapegrad.linalg._matrices import (
    SQUARE,
    antisymmetric_part,
    completed_tangent,
    gradients_or_zeros,
    matrices,
    reduced_gradient,
    shorter_side,
    square,
    symmetric_part,
    transposed,
)

__all__ = ["eigh", "svd"]


class EighResult(NamedTuple, Generic[S, F, D, P]):
    eigenvalues: Tensor[S, F, D, P]
    eigenvectors: Tensor[OpenShape, F, D, P]


class SVDResult(NamedTuple, Generic[S, F, D, P]):
    U: Tensor[S, F, D, P]
    S: Tensor[OpenShape, F, D, P]
    Vh: Tensor[OpenShape, F, D, P]


@lapack_kernel("eigh")
def _EIGH_KERNEL(xp: Namespace, a: Array) -> tuple[Array, ...]:
    return tuple(xp.linalg.eigh(finite(xp, "eigh", xp.tril(a))))


def _infer_eigh(op: str, a: TensorSpec) -> Inferred:
    a = square(op, a)
    return [a.with_shape(a.shape[:-1]), a]


def _eigh_jvp(tangents: Sequence[Any], outputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    values, vectors = outputs
    moved = symmetric_part(tangents[0]) @ vectors
    rotation = over_differences(transposed(vectors) @ moved, values.unsqueeze(-2))
    return [(vectors * moved).sum(-2), vectors @ rotation]


def _eigh_vjp(grads: list[Any], outputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    (values, vectors), (of_values, of_vectors) = outputs, gradients_or_zeros(grads, outputs)
    left = vectors * of_values.unsqueeze(-2)
    if grads[1] is not None:
        inner = transposed(vectors) @ of_vectors
        warn_of_repeats("eigh", values, of_values, inner)
        left = left + vectors @ over_differences(antisymmetric_part(inner), values.unsqueeze(-2))
    return [left @ transposed(vectors)]


_EIGH = Primitive("eigh", _infer_eigh, _EIGH_KERNEL, _eigh_vjp, jvp=_eigh_jvp, batch=leading)


def eigh(
    a: Tensor[Any, F, D, P], /, UPLO: Literal["L", "U"] = "L"
) -> EighResult[AnyShape, F, D, P]:
    """Computes the eigenvalues and the eigenvectors of each symmetric matrix.

    The derivatives assume that the vectors of a repeated eigenvalue do not rotate among themselves.
    The backward pass warns if the loss depends on that.

    Args:
        a: Symmetric `Float` matrices, of shape `(..., n, n)`. The gradient is symmetric.
        UPLO: `"L"` reads only the lower triangle, and `"U"` only the upper one.

    Returns:
        A named tuple of `eigenvalues`, of shape `(..., n)` in ascending order, and `eigenvectors`,
        of shape `(..., n, n)` with a unit vector in each column.

    Raises:
        LinAlgError: If a matrix is not finite.

    >>> sg.linalg.eigh(sg.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    if UPLO not in ("L", "U", "l", "u"):
        raise ValueError(f'eigh: UPLO must be "L" or "U", got {UPLO!r}')
    bind(SQUARE, a, name="eigh")
    values, vectors = bind_several(_EIGH, a if UPLO in "Ll" else transposed(a))
    return EighResult(values, vectors)


@lapack_kernel("svd")
def _SVD_KERNEL(xp: Namespace, a: Array, op: str, is_full: bool) -> tuple[Array, ...]:
    return tuple(xp.linalg.svd(finite(xp, op, a), is_full))


def _infer_svd(op: str, a: TensorSpec, *, is_full: bool) -> Inferred:
    *batch, rows, columns = matrices(op, a).shape
    count = shorter_side(a)
    left, right = (rows, columns) if is_full else (count, count)
    parts = [(rows, left), (count,), (right, columns)]
    return [a.with_shape((*batch, *x)) for x in parts], {"op": op, "is_full": is_full}


def _reduced(outputs: Sequence[AnyTensor]) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """The left vectors, the values as a row, and the right vectors, which are columns too."""
    u, s, vh = outputs
    return u[..., : s.shape[-1]], s.unsqueeze(-2), transposed(vh)[..., : s.shape[-1]]


def _outside(x: AnyTensor, vectors: AnyTensor, inside: AnyTensor, s: AnyTensor) -> Any:
    """The part of `x` that the vectors do not span, over the singular values."""
    return 0 if x.shape[-2] == x.shape[-1] else over_gaps(x - vectors @ inside, s, s)


def _svd_jvp(tangents: Sequence[Any], outputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    u, s, v = _reduced(outputs)
    left, right = tangents[0] @ v, transposed(tangents[0]) @ u
    inner = transposed(u) @ left
    # The two sets of vectors turn together, and against each other. Only the first of these is
    # undecided at a repeated value, so `u @ vh` has its true derivative there.
    together = over_differences(symmetric_part(inner), s)
    against = over_sums(antisymmetric_part(inner), s)
    of_u = u @ (together + against) + _outside(left, u, inner, s)
    of_v = v @ (together - against) + _outside(right, v, transposed(inner), s)
    of_vh = transposed(completed_tangent(of_v, transposed(outputs[2])))
    return [completed_tangent(of_u, outputs[0]), (u * left).sum(-2), of_vh]


def _svd_vjp(grads: list[Any], outputs: Sequence[AnyTensor]) -> list[AnyTensor]:
    """The transpose of `_svd_jvp`."""
    (u, s, v), (of_u, of_s, of_vh) = _reduced(outputs), gradients_or_zeros(grads, outputs)
    left = u * of_s.unsqueeze(-2)
    if grads[0] is None and grads[2] is None:
        return [left @ transposed(v)]
    of_u = reduced_gradient(of_u, outputs[0], s.shape[-1])
    of_v = reduced_gradient(transposed(of_vh), transposed(outputs[2]), s.shape[-1])
    in_u, in_v = transposed(u) @ of_u, transposed(v) @ of_v
    warn_of_repeats("svd", outputs[1], of_s, inner := in_u + in_v)
    together = over_differences(antisymmetric_part(inner), s)
    against = over_sums(antisymmetric_part(in_u - in_v), s)
    grad = (left + u @ (together + against) + _outside(of_u, u, in_u, s)) @ transposed(v)
    is_wide = v.shape[-2] > v.shape[-1]
    return [grad + u @ transposed(_outside(of_v, v, in_v, s)) if is_wide else grad]


_SVD = Primitive("svd", _infer_svd, _SVD_KERNEL, _svd_vjp, jvp=_svd_jvp, batch=leading)


@lapack_kernel("singular_values")
def _VALUES_KERNEL(xp: Namespace, a: Array, op: str) -> Array:
    return xp.linalg.svd(finite(xp, op, a), False, False)


# The vectors are computed only where a derivative needs them.
SINGULAR_VALUES = Primitive(
    "svd",
    lambda op, a: (a.with_shape((*matrices(op, a).shape[:-2], shorter_side(a))), {"op": op}),
    _VALUES_KERNEL,
    batch=leading,
    decompose=lambda a, op: bind_several(_SVD, a, name=op, is_full=False)[1],
)


@overload
def svd(
    a: Tensor[Any, F, D, P],
    /,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult[AnyShape, F, D, P]: ...
@overload
def svd(
    a: Tensor[Any, F, D, P],
    /,
    full_matrices: bool = True,
    *,
    compute_uv: Literal[False],
    hermitian: bool = False,
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def svd(
    a: Tensor[Any, F, D, P],
    /,
    full_matrices: bool,
    compute_uv: Literal[False],
    hermitian: bool = False,
) -> Tensor[AnyShape, F, D, P]: ...
def svd(
    a: AnyTensor, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """Computes the singular value decomposition of each matrix.

    With `full_matrices=False`, `(U * S.unsqueeze(-2)) @ Vh == a`. The derivatives assume that the
    vectors of a repeated value, and those that only complete a basis, do not rotate among
    themselves.

    Args:
        a: `Float` matrices, of shape `(..., m, n)`.
        full_matrices: Whether `U` and `Vh` are square. If not, they are `(..., m, k)` and
            `(..., k, n)`, where `k = min(m, n)`.
        compute_uv: Whether to compute the vectors. If not, the result is only the tensor `S`.
        hermitian: NumPy's hint that `a` is symmetric. All of `a` is read either way.

    Returns:
        A named tuple of `U`, `S` and `Vh`, by default of shapes `(..., m, m)`, `(..., k)` and
        `(..., n, n)`. `S` has the singular values in descending order. The columns of `U` and the
        rows of `Vh` are orthonormal.

    Raises:
        LinAlgError: If a matrix is not finite.

    >>> u, s, vh = sg.linalg.svd(sg.tensor([[0.0, 2.0, 0.0], [3.0, 0.0, 0.0]]))
    >>> u.shape, s.tolist(), vh.shape
    ((2, 2), [3.0, 2.0], (3, 3))
    """
    is_full = arguments.flag("svd", "full_matrices", full_matrices)
    arguments.flag("svd", "hermitian", hermitian)
    if not arguments.flag("svd", "compute_uv", compute_uv):
        return bind(SINGULAR_VALUES, a)
    u, s, vh = bind_several(_SVD, a, is_full=is_full)
    return SVDResult(u, s, vh)
