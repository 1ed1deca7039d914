"""Determinants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops.families import times_slope
from shapegrad._types.annotations import AnyShape, AnyTensor, D, F, P, S, Tensor
from shapegrad.linalg._lapack import is_finite, lapack_kernel, or_identity, or_nan
from shapegrad.linalg._matrices import square, transposed
from shapegrad.linalg._solving import INVERSE, factorised

__all__ = ["det", "slogdet"]


class SlogdetResult(NamedTuple, Generic[S, F, D, P]):
    sign: Tensor[S, F, D, P]
    logabsdet: Tensor[S, F, D, P]


def _one_for_each(op: str, a: TensorSpec) -> TensorSpec:
    return a.with_shape(square(op, a).shape[:-2])


def _with_slopes(g: AnyTensor, slopes: AnyTensor) -> AnyTensor:
    """A matrix whose result is masked out gets zeros, even if its slopes are NaN."""
    return times_slope(g.reshape((*g.shape, 1, 1)), slopes)


def _along(tangent: AnyTensor, slopes: AnyTensor) -> AnyTensor:
    return times_slope(tangent, slopes).sum((-2, -1))


def _log_slopes(inputs: Sequence[AnyTensor]) -> AnyTensor:
    """The gradient of the logarithm of the determinant, from a matrix and its factors."""
    return transposed(bind(INVERSE, *inputs, raises=False))


@lapack_kernel("slogdet", is_check=False)
def _SLOGDET_KERNEL(xp: Namespace, a: Array, lu: Array, pivots: Array) -> tuple[Array, Array]:
    is_good = is_finite(xp, a)
    sign, logarithm = xp.linalg.slogdet(or_identity(xp, is_good, a))
    return or_nan(xp, is_good, logarithm), or_nan(xp, is_good, sign)


def _infer_slogdet(op: str, a: TensorSpec, lu: TensorSpec, pivots: TensorSpec) -> Inferred:
    return [_one_for_each(op, a)] * 2


_SLOGDET = Primitive(
    "slogdet",
    _infer_slogdet,
    _SLOGDET_KERNEL,
    [lambda g, inputs: _with_slopes(g, _log_slopes(inputs)), None],
    jvp=[lambda tangent, inputs: _along(tangent, _log_slopes(inputs)), None],
    batch=leading,
    residuals=1,
)


def slogdet(a: Tensor[Any, F, D, P], /) -> SlogdetResult[AnyShape, F, D, P]:
    """Computes the sign of each matrix's determinant, and the logarithm of its absolute value.

    A singular matrix gives 0 and `-inf`, with a gradient of NaN. One that is not finite gives NaN.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.

    Returns:
        A named tuple of `sign` and `logabsdet`, each of shape `(...)`.

    >>> sign, logabsdet = sg.linalg.slogdet(sg.tensor([[0.0, 1.0], [1.0, 0.0]]))
    >>> sign.item(), logabsdet.item()
    (-1.0, 0.0)
    """
    logarithm, sign = bind_several(_SLOGDET, *factorised("slogdet", a))
    return SlogdetResult(sign, logarithm)


def _cofactors_by_svd(xp: Namespace, a: Array) -> Array:
    """Computes the cofactors without a division, so that it works for a singular matrix."""
    u, s, vh = xp.linalg.svd(a)
    others = xp.prod(xp.where(xp.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]), -1)
    sign = xp.sign(xp.linalg.det(xp.matmul(u, vh)))
    return xp.matmul(u * (sign[..., None] * others)[..., None, :], vh)


@lapack_kernel("cofactors", is_check=False)
def _COFACTORS_KERNEL(xp: Namespace, a: Array) -> Array:
    is_good = is_finite(xp, a)
    wide = or_identity(xp, is_good, a).astype(xp.float64, copy=False)
    determinant = xp.asarray(xp.linalg.det(wide))
    inverse = xp.linalg.inv(or_identity(xp, determinant != 0, wide))
    cofactors = determinant[..., None, None] * xp.swapaxes(inverse, -2, -1)
    if (is_lost := (determinant == 0) | ~is_finite(xp, cofactors)).any():
        cofactors[is_lost] = _cofactors_by_svd(xp, wide[is_lost])
    return or_nan(xp, is_good, cofactors).astype(a.dtype, order="C")


def _cofactors_derivative(change: AnyTensor, a: AnyTensor, out: AnyTensor) -> AnyTensor:
    """The Hessian is symmetric, so this is both the `vjp` and the `jvp`."""
    slopes = _log_slopes(factorised("det", a))
    return (change * slopes).sum((-2, -1), keepdims=True) * out - out @ transposed(change) @ slopes


_COFACTORS = Primitive(
    "cofactors",
    square,
    _COFACTORS_KERNEL,
    [_cofactors_derivative],
    jvp=[_cofactors_derivative],
    batch=leading,
)


@lapack_kernel("det", is_check=False)
def _DET_KERNEL(xp: Namespace, a: Array) -> Array:
    is_good = is_finite(xp, a)
    return or_nan(xp, is_good, xp.linalg.det(or_identity(xp, is_good, a)))


_DET = Primitive(
    "det",
    _one_for_each,
    _DET_KERNEL,
    [lambda g, a: _with_slopes(g, bind(_COFACTORS, a))],
    jvp=[lambda tangent, a: _along(tangent, bind(_COFACTORS, a))],
    batch=leading,
)


def det(a: Tensor[Any, F, D, P], /) -> Tensor[AnyShape, F, D, P]:
    """Computes the determinant of each matrix. It overflows easily, and `slogdet` does not.

    The gradient is right at a singular matrix too, where higher derivatives are NaN. A matrix that
    is not finite gives NaN.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.

    Returns:
        A tensor of shape `(...)`.

    >>> sg.linalg.det(sg.tensor([[1.0, 2.0], [3.0, 4.0]])).item()
    -2.0
    """
    return bind(_DET, a)
