"""Products of batches of matrices, in which a NaN or an infinity behind a mask spoils nothing."""

import math
from dataclasses import replace

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import broadcasting
from shapegrad._core.bind import bind
from shapegrad._core.spec import TensorSpec
from shapegrad._ops.families import sum_to
from shapegrad._ops.products import MATMUL, reference_matmul
from shapegrad._tensor.tensor import AnyTensor


@kernel("weighted_sum")
def _KERNEL(xp: Namespace, weights: Array, rows: Array) -> Array:
    """It sums the finite terms and counts the others. It takes no branch, for which a GPU would
    have to wait."""
    is_finite = xp.isfinite(rows)
    out = reference_matmul(xp, weights, xp.where(is_finite, rows, 0))
    signs = xp.sign(weights)
    count = xp.matmul(xp.abs(signs), (~is_finite).astype(out.dtype))
    balance = xp.matmul(signs, xp.where(xp.isinf(rows), xp.sign(rows), 0))
    # They add up to an infinity if all are that one, and otherwise to a NaN.
    others = xp.where(xp.abs(balance) == count, balance * math.inf, math.nan)
    return xp.where(count > 0, out + others, out)


def _left_vjp(g: AnyTensor, b: AnyTensor, spec: TensorSpec) -> AnyTensor:
    return sum_to(weighted_sum(g, b.transpose(-2, -1)), spec.shape)


def _right_vjp(g: AnyTensor, a: AnyTensor, spec: TensorSpec) -> AnyTensor:
    return sum_to(weighted_sum(g.transpose(-2, -1), a).transpose(-2, -1), spec.shape)


_DOT_PRODUCTS = replace(MATMUL, vjp=[_left_vjp, _right_vjp])
_WEIGHTED_SUM = replace(_DOT_PRODUCTS, kernel=_KERNEL, batch=broadcasting)


def weighted_sum(weights: AnyTensor, rows: AnyTensor) -> AnyTensor:
    """`weights @ rows`, where a row of weight zero adds nothing, whatever it holds."""
    return bind(_WEIGHTED_SUM, weights, rows)


def dot_products(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """Each row of `a` times each of `b`. A product with a gradient of zero passes none on."""
    return bind(_DOT_PRODUCTS, a, b.transpose(-2, -1))
