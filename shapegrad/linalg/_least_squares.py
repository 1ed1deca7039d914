"""The pseudo-inverse, and least squares."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple

from shapegrad._backends.backend import DTYPES, Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.context import changed
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._rules.dtypes import i64
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, OpenShape, P, S, Tensor
from shapegrad.linalg._lapack import finite, lapack_kernel
from shapegrad.linalg._matrices import EPSILON, matrices, transposed
from shapegrad.linalg._spectra import SINGULAR_VALUES
from shapegrad.linalg._systems import solution

__all__ = ["lstsq", "pinv"]


class LstsqResult(NamedTuple, Generic[S, F, D, P]):
    solution: Tensor[S, F, D, P]
    residuals: Tensor[OpenShape, F, D, P]
    rank: Tensor[OpenShape, i64, D, Any]
    singular_values: Tensor[OpenShape, F, D, Any]


@lapack_kernel("pinv")
def _KERNEL(xp: Namespace, a: Array, op: str, cutoff: float | None) -> tuple[Array, Array]:
    if cutoff is None or cutoff < 0:  # a negative one is LAPACK's way to ask for the precision
        cutoff = EPSILON[DTYPES[a.dtype]] * (max(a.shape[-2:]) if cutoff is None else 1)
    u, s, vh = xp.linalg.svd(finite(xp, op, a), False)
    is_kept = s > cutoff * s[..., :1]
    scaled = xp.swapaxes(vh, -2, -1) * xp.where(is_kept, 1 / s, 0)[..., None, :]
    rank = xp.asarray(xp.sum(is_kept, -1, dtype=xp.int64))
    return xp.matmul(scaled, xp.swapaxes(u, -2, -1)), rank


def _infer(op: str, a: TensorSpec, *, cutoff: float | None) -> Inferred:
    *batch, rows, columns = matrices(op, a).shape
    outputs = [a.with_shape((*batch, columns, rows)), a.with_shape(tuple(batch)).with_dtype(i64)]
    return outputs, {"op": op, "cutoff": cutoff}


def _jvp(tangent: AnyTensor, a: AnyTensor, out: AnyTensor) -> AnyTensor:
    """The derivative at a constant rank. It uses no singular vectors, so values may repeat."""
    if a.shape[-2] < a.shape[-1]:  # so that the square products below are the small ones
        return transposed(_jvp(transposed(tangent), transposed(a), transposed(out)))
    beside_columns = out @ transposed(out) @ transposed(tangent)
    beside_rows = transposed(out @ tangent) @ out
    inside = (out @ tangent + beside_columns @ a) @ out + out @ a @ beside_rows
    return beside_columns + beside_rows - inside


_PINV = Primitive(
    "pinv",
    _infer,
    _KERNEL,
    [lambda g, a, out: _jvp(g, transposed(a), transposed(out))],
    jvp=[_jvp],
    batch=leading,
    residuals=1,
)


def pinv(
    a: Tensor[Any, F, D, P],
    /,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    rtol: float | None = None,
) -> Tensor[AnyShape, F, D, P]:
    """Computes the Moore-Penrose pseudo-inverse of each matrix, from its singular values.

    Args:
        a: `Float` matrices of shape `(..., m, n)` and of any rank. The derivatives assume that the
            rank stays as it is.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `max(m, n)` times the machine epsilon of the dtype.
        hermitian: NumPy's hint that `a` is symmetric. All of `a` is read either way.
        rtol: Another name for `rcond`. Pass only one of the two.

    Returns:
        A tensor of shape `(..., n, m)`.

    Raises:
        LinAlgError: If a matrix is not finite.

    >>> sg.linalg.pinv(sg.tensor([[2.0, 0.0]])).tolist()
    [[0.5], [0.0]]
    """
    arguments.flag("pinv", "hermitian", hermitian)
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: rcond and rtol are the same setting: pass only one of them")
    name, given = ("rcond", rcond) if rtol is None else ("rtol", rtol)
    cutoff = None if given is None else arguments.bounded("pinv", name, given)
    return bind_several(_PINV, a, cutoff=cutoff)[0]


_CHECKS = Primitive("lstsq", solution).checks()


def lstsq(
    a: Tensor[Any, F, D, Any], b: Tensor[Any, F, D, Any], /, rcond: float | None = None
) -> LstsqResult[AnyShape, F, D, Any]:
    """Solves least squares: of all `x` that bring `a @ x` nearest to `b`, it finds the shortest.

    Args:
        a: `Float` matrices of shape `(..., m, n)` and of any rank.
        b: A vector `(m,)`, or matrices `(..., m, k)` whose batch broadcasts with that of `a`.
        rcond: Singular values up to this fraction of the largest count as zero. The default is
            `max(m, n)` times the machine epsilon of the dtype, and `-1` means that epsilon itself.

    Returns:
        A named tuple of four. `solution` is `(..., n)` for a vector, and otherwise `(..., n, k)`.
        `residuals` are the sums of squared errors, of shape `(..., 1)` or `(..., k)` if `m > n`,
        and otherwise `(..., 0)`. `rank` is an `i64` for each matrix of `a`, and `singular_values`
        are the `min(m, n)` of each.

    Raises:
        LinAlgError: If a matrix of `a` is not finite.

    >>> x, residuals, rank, _ = sg.linalg.lstsq(sg.ones((4, 1)), sg.tensor([0.0, 2.0, 2.0, 4.0]))
    >>> x.tolist(), residuals.tolist(), rank.item()
    ([2.0], [8.0], 1)
    """
    bind(_CHECKS, a, b)
    cutoff = rcond if rcond is None or rcond == -1 else arguments.bounded("lstsq", "rcond", rcond)
    inverse, rank = bind_several(_PINV, a, name="lstsq", cutoff=cutoff)
    columns = b.unsqueeze(-1) if b.ndim == 1 else b
    with changed(products_in_bf16=False):
        x = inverse @ columns
        columns = columns.broadcast_to((*x.shape[:-2], *columns.shape[-2:]))
        # This removes the large error that an inverse leaves where `a` is ill-conditioned.
        x = x + inverse @ (columns - a @ x)
        residuals = (columns - a @ x).square().sum(-2)
    return LstsqResult(
        x.squeeze(-1) if b.ndim == 1 else x,
        residuals if a.shape[-2] > a.shape[-1] else residuals[..., :0],
        rank,
        bind(SINGULAR_VALUES, a, name="lstsq"),
    )
