"""The exponential of a matrix, which NumPy does not have."""

from __future__ import annotations

import math

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive
from shapegrad._ops.families import no_slope
from shapegrad._ops.join import concat
from shapegrad._ops.select import where
from shapegrad._types.annotations import AnyTensor, D, F, P, S, Tensor
from shapegrad.linalg._lapack import lapack_kernel, or_identity, or_nan
from shapegrad.linalg._matrices import square, transposed

__all__ = ["matrix_exp"]

# The numerator of the Pade approximant of degree 13, which is exact in f64 up to this norm.
_COEFFICIENTS = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_MAX_NORM = 5.0


def _approximant(xp: Namespace, a: Array) -> Array:
    squared = xp.matmul(a, a)
    fourth = xp.matmul(squared, squared)
    powers = [xp.eye(a.shape[-1]), squared, fourth, xp.matmul(squared, fourth)]

    def even_polynomial(coefficients: list[float]) -> Array:
        low = sum(c * x for c, x in zip(coefficients[:4], powers, strict=True))
        high = sum(c * x for c, x in zip(coefficients[4:], powers[1:], strict=True))
        return low + xp.matmul(powers[3], high)

    even = even_polynomial(_COEFFICIENTS[::2])
    odd = xp.matmul(a, even_polynomial(_COEFFICIENTS[1::2]))
    return xp.linalg.solve(even - odd, even + odd)


@lapack_kernel("matrix_exp", is_check=False)
def _KERNEL(xp: Namespace, a: Array) -> Array:
    """Each matrix is halved until it is small, and its exponential is squared as many times."""
    if not a.size:
        return xp.zeros(a.shape, a.dtype)
    wide = a.astype(xp.float64, copy=False)
    norm = xp.max(xp.sum(xp.abs(wide), -2), -1)
    is_good = xp.isfinite(norm)
    halvings = xp.ceil(xp.log2(xp.maximum(xp.where(is_good, norm, 0) / _MAX_NORM, 1)))
    halvings = halvings[..., None, None]
    result = _approximant(xp, or_identity(xp, is_good, wide) * xp.exp2(-halvings))
    for done in range(int(halvings.max())):
        result = xp.where(halvings > done, xp.matmul(result, result), result)
    return or_nan(xp, is_good, result).astype(a.dtype, copy=False)


def _jvp(tangent: AnyTensor, a: AnyTensor) -> AnyTensor:
    """It is the upper right block of the exponential of `[[a, tangent], [0, a]]`. The tangent is
    scaled for that, since a large one would cost halvings, and each of those costs accuracy."""
    largest = tangent.detach().norm((-2, -1), keepdims=True, ord=math.inf)
    scale, size = where(largest > 0, largest, 1), a.shape[-1]
    rows = concat([a, tangent / scale], -1), concat([no_slope(tangent, a._spec), a], -1)
    return matrix_exp(concat(rows, -2))[..., :size, size:] * scale


_EXP = Primitive(
    "matrix_exp", square, _KERNEL, [lambda g, a: _jvp(g, transposed(a))], jvp=[_jvp], batch=leading
)


def matrix_exp(a: Tensor[S, F, D, P], /) -> Tensor[S, F, D, P]:
    """Computes the exponential of each matrix, which is `eye(n) + a + a @ a / 2 + ...`.

    It computes in `f64` for any dtype. A matrix that is not finite gives NaN.

    Args:
        a: `Float` matrices, of shape `(..., n, n)`.

    Returns:
        A tensor of the shape and dtype of `a`.

    >>> sg.linalg.matrix_exp(sg.tensor([[0.0, 2.0], [0.0, 0.0]])).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return bind(_EXP, a)
