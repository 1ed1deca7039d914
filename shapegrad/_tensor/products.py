"""Products."""

from __future__ import annotations

from typing import Any, overload

from shapegrad._ops import einsum as contraction, products
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import AnyShape, Batch, D, E, K, M, N, P, Stack
from shapegrad._tensor.tapes import NoneTape


@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, P], b: t.Tensor[tuple[K, N], E, D, NoneTape], /
) -> t.Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, NoneTape], b: t.Tensor[tuple[K, N], E, D, P], /
) -> t.Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, P], b: t.Tensor[tuple[K, N], E, D, P], /
) -> t.Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, Any], b: t.Tensor[tuple[K, N], E, D, Any], /
) -> t.Tensor[tuple[*Batch, N], E, D, Any]: ...
@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, Any], b: t.Tensor[tuple[K], E, D, Any], /
) -> t.Tensor[tuple[*Batch], E, D, Any]: ...
@overload
def matmul(
    a: t.Tensor[tuple[*Batch, K], E, D, Any], b: t.Tensor[tuple[*Stack, M, K, N], E, D, Any], /
) -> t.Tensor[AnyShape, E, D, Any]: ...
def matmul(a: t.AnyTensor, b: t.AnyTensor, /) -> t.AnyTensor:
    return t.Tensor(products.matmul(t.unwrap("matmul", a), t.unwrap("matmul", b)))


def outer(
    a: t.Tensor[tuple[M], E, D, Any], b: t.Tensor[tuple[N], E, D, Any], /
) -> t.Tensor[tuple[M, N], E, D, Any]:
    """Each element of one vector times each of another."""
    return t.Tensor(products.outer(t.unwrap("outer", a), t.unwrap("outer", b)))


def einsum(
    subscripts: str, /, *operands: t.Tensor[Any, E, D, Any]
) -> t.Tensor[AnyShape, E, D, Any]:
    """Sums of products in Einstein's notation. A label has one size; axes under `...` broadcast.

    >>> sg.einsum("bij,bjk->bik", sg.ones((5, 2, 3)), sg.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        raise TypeError("einsum: the tensors are separate arguments, as in einsum('ij,j', a, b)")
    return t.Tensor(contraction.einsum(subscripts, [t.unwrap("einsum", x) for x in operands]))
