"""Attention."""

from typing import Any

from shapegrad._ops import attention as ops
from shapegrad._ops.random import Rng
from shapegrad._tensor.annotations import AnyShape, D, E
from shapegrad._tensor.tensor import Tensor, optional, unwrap


def attention(
    q: Tensor[Any, E, D, Any],
    k: Tensor[Any, E, D, Any],
    v: Tensor[Any, E, D, Any],
    mask: Tensor[Any, Any, D, Any] | None = None,
    causal: bool = False,
    dropout: float = 0.0,
    *,
    scale: float | None = None,
    rng: Rng | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """`softmax(q @ k.T * scale) @ v`, each `(..., length, width)`, where the batches broadcast.

    The mask broadcasts to the scores, `(..., queries, keys)`: `True` means attend, and a `Float`
    mask is added. `causal` lets query `i` see keys 0 to `i`. A query that may see no key gives
    zeros. `scale` defaults to `1 / sqrt(width)`.

    >>> x = sg.zeros((2, 4, 16, 8))
    >>> nn.attention(x, x, x, causal=True).shape
    (2, 4, 16, 8)
    """
    op = "attention"
    tensors = unwrap(op, q), unwrap(op, k), unwrap(op, v), optional(op, mask)
    return Tensor(ops.attention(op, *tensors, causal, dropout, scale, rng))
