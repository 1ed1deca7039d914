"""`attention`, and `MultiheadAttention`."""

import math
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from shapegrad._core.abstract import with_known_shape
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.random import Rng
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, check_part, show
from shapegrad._rules.symbols import Dim, differ
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, DeviceT, DTypeT, E, S
from shapegrad.nn._kv_cache import AnyCache, attend_with_cache
from shapegrad.nn._layer import (
    Builtin,
    Count,
    Maker,
    Width,
    check_batch_first,
    check_divides,
    on_one_tape,
)
from shapegrad.nn._linear import Linear, linear
from shapegrad.nn._mask_warning import warn_of_float_mask
from shapegrad.nn._scaled_attention import Causal, attend
from shapegrad.nn._state import Parameter

__all__ = ["MultiheadAttention", "attention"]

# These come after the dtype and the device, so that an annotation may leave them out.
KeyWidth = TypeVar("KeyWidth", bound=int, default=Width)
ValueWidth = TypeVar("ValueWidth", bound=int, default=Width)


def attention(
    q: Tensor[Any, E, D, Any],
    k: Tensor[Any, E, D, Any],
    v: Tensor[Any, E, D, Any],
    mask: Tensor[Any, Any, D, Any] | None = None,
    causal: Causal = False,
    dropout: float = 0.0,
    *,
    scale: float | None = None,
    rng: Rng | None = None,
    grouped: bool = False,
    cache: AnyCache | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """Computes scaled dot-product attention, `softmax(q @ k.T * scale) @ v`.

    The batch axes broadcast. A query that may see no key gives zeros, and a NaN in a key or a value
    does not reach a query that may not see it.

    Args:
        q: The queries, a `Float` tensor of shape `(..., queries, depth)`.
        k: The keys, of shape `(..., keys, depth)`.
        v: The values, of shape `(..., keys, width)`.
        mask: A tensor that broadcasts to the scores, `(..., queries, keys)`. In a `Bool` mask
            `True` means attend, and a `Float` mask is added.
        causal: `True` lets query `i` see keys 0 to `i`. `"end"` aligns the last query with the last
            key instead, for queries that continue a longer sequence.
        dropout: The probability of dropping each attention weight.
        scale: The factor of the scores, `1 / sqrt(depth)` by default.
        rng: The random stream for the dropout, this thread's by default.
        grouped: Whether `k` and `v` may have fewer heads than `q`, along the axis before the
            length. Each then serves a run of neighbouring heads of `q`.
        cache: An `nn.KVCache`. `k` and `v` are added to it, and the queries attend to all that it
            then holds. Each tensor is then `(batch, heads, count, width)`, and `causal=True` means
            `"end"`. The last axis of a mask counts the cache's positions, and may go on up to its
            capacity.

    Returns:
        A tensor of shape `(..., queries, width)`.

    >>> q, kv = sg.zeros((2, 6, 1, 8)), sg.zeros((2, 3, 16, 8))
    >>> nn.attention(q, kv, kv, causal="end", grouped=True).shape
    (2, 6, 1, 8)
    """
    if cache is None:
        out = attend(q, k, v, mask, causal, dropout, scale, rng, grouped)
    else:
        out = attend_with_cache(
            "attention", cache, (q, k, v, mask), causal, dropout, scale, grouped
        )
    warn_of_float_mask("attention", mask)
    return out


def check_sequences(op: str, x: Shape, width: Dim, what: str = "input") -> None:
    if len(x) < 2:
        raise RankError(f"{op}: the {what} must be (batch, length, {width}), got {show(x)}")
    if differ(x[-1], width):
        raise ShapeError(f"{op}: expected {width} {what} features, got {x[-1]}: {show(x)}")


def attention_shape(
    op: str,
    x: Shape,
    width: Dim,
    heads: Dim,
    key: Shape | None = None,
    value: Shape | None = None,
    mask: Shape | None = None,
    key_mask: Shape | None = None,
    source: str = "key",
    widths: tuple[Dim, Dim] | None = None,
) -> Shape:
    """`widths` are those of the key and the value, if they are not the query's."""
    key_width, value_width = widths or (width, width)
    check_sequences(op, x, width)
    key = x if key is None else key
    check_sequences(op, key, key_width, source)
    check_part(op, f"the {source}", key, (*x[:-2], *key[-2:]))
    check_part(op, "the value", key if value is None else value, (*key[:-1], value_width))
    check_part(op, f"the {source} mask", key_mask, key[:-1])
    if mask is not None:
        scores = (*x[:-2], heads, x[-2], key[-2])
        _check_mask_rank(op, mask, len(scores), show(scores))
        shapes.covered(op, scores, "the mask", mask, whose="the scores")
    return x


class MultiheadAttention(Builtin, Generic[Width, Count, DTypeT, DeviceT, KeyWidth, ValueWidth]):
    """Projects queries, keys and values, attends in several heads, and projects the result.

    Unlike PyTorch's, it takes the batch first, reads `True` in a mask as attend, and returns no
    attention weights.

    `in_proj_weight` has the shape `(3 * embed_dim, embed_dim)`, and starts Xavier uniform. If
    `kdim` or `vdim` differs from `embed_dim`, then `q_proj_weight`, `k_proj_weight` and
    `v_proj_weight` take its place. `in_proj_bias` has the shape `(3 * embed_dim,)`, and `out_proj`
    is a `Linear`. Both biases start at zero.

    Args:
        embed_dim: The width of the queries and of the result.
        num_heads: The number of heads. It must divide `embed_dim`.
        dropout: The probability of dropping each attention weight, in training.
        bias: Whether the projections have biases.
        batch_first: It must be `True`, since the batch always comes first.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.
        kdim: The width of the keys, `embed_dim` by default.
        vdim: The width of the values, `embed_dim` by default.

    Inputs:
        query: A tensor of shape `(batch, queries, embed_dim)`. The batch is optional.
        key: A tensor of shape `(batch, keys, kdim)`. It defaults to `query`.
        value: A tensor of shape `(batch, keys, vdim)`. It defaults to `key`.
        mask: A `Bool` mask, or a `Float` one that is added to the scores. It is `(queries, keys)`,
            or has four axes and broadcasts to `(batch, num_heads, queries, keys)`.
        key_mask: A `Bool` tensor of shape `(batch, keys)`, which is `False` at padding.
        causal: `True` lets query `i` see keys 0 to `i`. `"end"` aligns the last query with the last
            key instead.
        cache: An `nn.KVCache`, as in `nn.attention`. The masks then also cover the keys it holds.

    Returns:
        A tensor of the shape of `query`.

    >>> nn.MultiheadAttention(16, 4)(sg.zeros((2, 5, 16)), causal=True).shape
    (2, 5, 16)
    """

    embed_dim: Width
    num_heads: Count
    kdim: KeyWidth
    vdim: ValueWidth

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
        kdim: int | None = None,
        vdim: int | None = None,
    ) -> None:
        self._take(embed_dim, num_heads, *(embed_dim if n is None else n for n in (kdim, vdim)))
        shapes.created(self._op, (self.kdim, self.vdim))
        check_divides(self._op, self.embed_dim, "features", self.num_heads, "heads")
        check_batch_first(self._op, batch_first)
        make, width = Maker(self._op, dtype, device), self.embed_dim
        self.dropout = arguments.bounded(self._op, "dropout", dropout, 1)
        is_packed = {self.kdim, self.vdim} == {width}
        if not is_packed:
            self.q_proj_weight: Parameter[tuple[Width, Width], DTypeT, DeviceT] = make.xavier(
                (width, width)
            )
            self.k_proj_weight: Parameter[tuple[Width, KeyWidth], DTypeT, DeviceT] = make.xavier(
                (width, self.kdim)
            )
            self.v_proj_weight: Parameter[tuple[Width, ValueWidth], DTypeT, DeviceT] = make.xavier(
                (width, self.vdim)
            )
        packed: Any = make.xavier((3 * width, width)) if is_packed else None
        self.in_proj_weight: Parameter[tuple[Any, Width], DTypeT, DeviceT] = packed
        self.in_proj_bias: Parameter[tuple[Any], DTypeT, DeviceT] | Any = make.filled(
            (3 * width,), 0, bias
        )
        self.out_proj: Linear[Width, Width, DTypeT, DeviceT] = Linear(
            width, width, bias, dtype=dtype, device=device
        )
        self.out_proj.bias = make.filled((width,), 0, bias)

    def __call__(
        self,
        query: Tensor[S, DTypeT, DeviceT, Any],
        key: Tensor[Any, DTypeT, DeviceT, Any] | None = None,
        value: Tensor[Any, DTypeT, DeviceT, Any] | None = None,
        *,
        mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        causal: Causal = False,
        cache: AnyCache | None = None,
    ) -> Tensor[S, DTypeT, DeviceT, Any]:
        self._check(
            query, key=key, value=value, **masks_to_check(self._op, query, cache, mask, key_mask)
        )
        key = query if key is None else key
        sources = on_one_tape([query, key, key if value is None else value], mask, key_mask)
        weight: AnyTensor | None = self.in_proj_weight
        bias = self.in_proj_bias
        if weight is not None and sources[0] is sources[1] is sources[2]:
            parts = linear(sources[0], weight, bias).split(3, axis=-1)
        else:
            if cache is None:
                sources[1:] = _without_padding(sources[1], sources[2], key_mask)
            biases = [None] * 3 if bias is None else bias.split(3)
            parts = tuple(map(linear, sources, self._projections(weight), biases))
        heads = (self.num_heads, self.embed_dim // self.num_heads)
        q, k, v = (x.reshape((*x.shape[:-1], *heads)).transpose(-3, -2) for x in parts)
        dropout = self.dropout if self.training else 0
        operands = q, k, v, _combined(mask, key_mask)
        if cache is None:
            mixed = attend(*operands, causal, dropout)
        else:
            mixed = attend_with_cache(self._op, cache, operands, causal, dropout)
        warn_of_float_mask(self._op, mask)
        return with_known_shape(self.out_proj(mixed.transpose(-3, -2).flatten(-2)), query.shape)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        sizes, widths = (self.embed_dim, self.num_heads), (self.kdim, self.vdim)
        return attention_shape(self._op, shape, *sizes, **others, widths=widths)

    def _projections(self, packed: AnyTensor | None) -> tuple[AnyTensor, ...]:
        if packed is None:
            return self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        return packed.split(3)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be older than `kdim` and `vdim`."""
        vars(self).update(dict.fromkeys(("kdim", "vdim"), state["embed_dim"]) | state)


def masks_to_check(
    op: str, x: AnyTensor, cache: object, mask: Any, key_mask: Any
) -> dict[str, AnyTensor | None]:
    """The masks to pass to a layer's `_check`. With a cache they cover more keys than `x` has, so
    their dtypes and other axes are checked here, and none is returned."""
    masks = {"mask": mask, "key_mask": key_mask}
    if cache is None:
        return masks
    for name, given in masks.items():
        if given is not None:
            dtypes.layer_mask(
                op, name, checked_tensor(op, x).dtype, checked_tensor(op, given).dtype
            )
    if key_mask is not None:
        check_part(
            op, "the key mask", key_mask.shape, (*x.shape[:-2], *(key_mask.shape[-1:] or (1,)))
        )
    if mask is not None:
        _check_mask_rank(op, mask.shape, x.ndim + 1, "(batch, heads, queries, keys)")
    return {}


def _check_mask_rank(op: str, mask: Shape, rank: int, scores: str) -> None:
    if 2 < len(mask) < rank:
        raise ShapeError(
            f"{op}: the mask must be (queries, keys), or have every axis of the scores: "
            f"{show(mask)} for {scores}. For one mask an example, unsqueeze(1) it"
        )


def _without_padding(
    key: AnyTensor, value: AnyTensor, key_mask: AnyTensor | None
) -> list[AnyTensor]:
    """Zeros at the hidden positions, where a NaN would reach the projection's gradient."""
    if key_mask is None:
        return [key, value]
    visible = key_mask.unsqueeze(-1)
    cleared = visible.where(key, 0)
    return [cleared, cleared if value is key else visible.where(value, 0)]


def _combined(mask: AnyTensor | None, key_mask: AnyTensor | None) -> AnyTensor | None:
    if key_mask is None:
        return mask
    keys: AnyTensor = key_mask[..., None, None, :]
    if mask is None:
        return keys
    mask = mask.reshape((1,) * (keys.ndim - mask.ndim) + mask.shape)
    return keys & mask if mask.dtype is bool_ else keys.where(mask, -math.inf)
