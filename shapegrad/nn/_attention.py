"""Attention."""

import math
from typing import Any, Generic, Literal, cast

from shapegrad._ops import attention as ops, operands
from shapegrad._ops.random import Rng
from shapegrad._rules.dtypes import bool_
from shapegrad._tensor import create
from shapegrad._tensor.annotations import (
    AnyShape,
    D,
    DeviceT,
    DTypeT,
    E,
    S,
)
from shapegrad._tensor.tensor import AnyTensor, Tensor, optional, unwrap
from shapegrad.nn._layer import (
    Builtin,
    Count,
    Maker,
    Width,
    check_batch_first,
    on_one_tape,
)
from shapegrad.nn._linear import Linear, linear
from shapegrad.nn._state import Parameter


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


class MultiheadAttention(Builtin, Generic[Width, Count, DTypeT, DeviceT]):
    """Attention in `num_heads` heads, over `(batch, length, embed_dim)`. It gives one tensor.

    >>> nn.MultiheadAttention(16, 4)(sg.zeros((2, 5, 16)), causal=True).shape
    (2, 5, 16)
    """

    embed_dim: Width
    num_heads: Count

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: Literal[True] = True,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(embed_dim, num_heads)
        check_batch_first(self._op, batch_first)
        make, width = Maker(self._op, dtype, device), self.embed_dim
        self.dropout = operands.bounded(self._op, "dropout", dropout, 1)
        self.in_proj_weight: Parameter[tuple[Any, Width], DTypeT, DeviceT] = make.xavier(
            (3 * width, width)
        )
        self.in_proj_bias: Parameter[tuple[Any], DTypeT, DeviceT] | Any = make.filled(
            (3 * width,), 0, bias
        )
        self.out_proj: Linear[Width, Width, DTypeT, DeviceT] = Linear(
            width, width, bias, dtype=dtype, device=device
        )
        if bias:
            self.out_proj.bias.assign(create.zeros_like(self.out_proj.bias))

    def __call__(
        self,
        query: Tensor[S, DTypeT, DeviceT, Any],
        key: Tensor[Any, DTypeT, DeviceT, Any] | None = None,
        value: Tensor[Any, DTypeT, DeviceT, Any] | None = None,
        *,
        mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        causal: bool = False,
    ) -> Tensor[S, DTypeT, DeviceT, Any]:
        """The key defaults to the query, and the value to the key. `mask` is `(queries, keys)` or
        broadcasts to `(batch, heads, queries, keys)`; `key_mask` is `(batch, keys)`. In both,
        `True` means attend."""
        self._check(query, key, value, mask, key_mask)
        key = query if key is None else key
        sources = on_one_tape([query, key, key if value is None else value], mask, key_mask)
        weight, bias = cast(AnyTensor, self.in_proj_weight), self.in_proj_bias
        if sources[0] is sources[1] is sources[2]:
            parts = linear(sources[0], weight, bias).split(3, axis=-1)
        else:
            biases = [None] * 3 if bias is None else bias.split(3)
            parts = tuple(map(linear, sources, weight.split(3), biases))
        heads = (self.num_heads, self.embed_dim // self.num_heads)
        q, k, v = (x.reshape((*x.shape[:-1], *heads)).transpose(-3, -2) for x in parts)
        dropout = self.dropout if self.training else 0
        mixed = attention(q, k, v, _combined(mask, key_mask), causal, dropout)
        out: AnyTensor = self.out_proj(mixed.transpose(-3, -2).flatten(-2))
        return out


def _combined(mask: AnyTensor | None, key_mask: AnyTensor | None) -> AnyTensor | None:
    if key_mask is None:
        return mask
    keys: AnyTensor = key_mask[..., None, None, :]
    if mask is None:
        return keys
    mask = mask.reshape((1,) * (keys.ndim - mask.ndim) + mask.shape)
    return keys & mask if mask.dtype is bool_ else keys.where(mask, -math.inf)
