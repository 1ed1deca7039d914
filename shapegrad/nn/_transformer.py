"""The transformer and its layers, over `(batch, length, d_model)`. `True` in a mask attends."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from shapegrad._ops import activations, arguments
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import DeviceT, DTypeT, S
from shapegrad.nn._attention import MultiheadAttention, attention_shape, masks_to_check
from shapegrad.nn._dropout import Dropout
from shapegrad.nn._kv_cache import AnyCache, per_layer_caches
from shapegrad.nn._layer import (
    Builtin,
    Count,
    Maker,
    Width,
    check_batch_first,
    check_divides,
    on_one_tape,
)
from shapegrad.nn._linear import Linear
from shapegrad.nn._module import Module
from shapegrad.nn._norm_layers import LayerNorm
from shapegrad.nn._transformer_stacks import given

__all__ = ["Transformer", "TransformerDecoderLayer", "TransformerEncoderLayer"]


Activation: TypeAlias = Literal["relu", "gelu"] | Callable[[AnyTensor], AnyTensor]
Attention: TypeAlias = MultiheadAttention[Any, Any, Any, Any]
Norm: TypeAlias = LayerNorm[Any, Any, Any]


def _checked_shape(
    layer: Any,
    x: Shape,
    mask: Shape | None = None,
    key_mask: Shape | None = None,
    memory: Shape | None = None,
    memory_mask: Shape | None = None,
    memory_key_mask: Shape | None = None,
) -> Shape:
    """The rule of an encoder layer, or with `memory` that of a decoder layer."""
    attend = functools.partial(attention_shape, layer._op, x, layer.d_model, layer.nhead)
    attend(None, None, mask, key_mask)
    return x if memory is None else attend(memory, None, memory_mask, memory_key_mask, "memory")


class _TransformerLayer(Builtin, Generic[Width, Count, DTypeT, DeviceT]):
    _has_memory: ClassVar[bool]
    d_model: Width
    nhead: Count

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(d_model, nhead)
        check_divides(self._op, self.d_model, "features", self.nhead, "heads")
        check_batch_first(self._op, batch_first)
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(
                f"{self._op}: activation must be 'relu', 'gelu' or a function, got {activation!r}"
            )
        where: dict[str, Any] = {"dtype": dtype, "device": device}
        self.self_attn: Attention = MultiheadAttention(d_model, nhead, dropout, bias, **where)
        if self._has_memory:
            self.multihead_attn: Attention = MultiheadAttention(
                d_model, nhead, dropout, bias, **where
            )
        self.linear1: Linear[Any, Any, Any, Any] = Linear(d_model, dim_feedforward, bias, **where)
        self.linear2: Linear[Any, Any, Any, Any] = Linear(dim_feedforward, d_model, bias, **where)
        self.norm1: Norm = LayerNorm(d_model, layer_norm_eps, bias=bias, **where)
        self.norm2: Norm = LayerNorm(d_model, layer_norm_eps, bias=bias, **where)
        if self._has_memory:
            self.norm3: Norm = LayerNorm(d_model, layer_norm_eps, bias=bias, **where)
        self.dropout = Dropout(dropout)
        self.norm_first = arguments.flag(self._op, "norm_first", norm_first)
        self.activation = activation if callable(activation) else getattr(activations, activation)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return _checked_shape(self, shape, **others)

    def _added(
        self, x: AnyTensor, norm: Norm, branch: Callable[[AnyTensor], AnyTensor]
    ) -> AnyTensor:
        if self.norm_first:
            return x + self.dropout(branch(norm(x)))
        return norm(x + self.dropout(branch(x)))

    def _feed_forward(self, x: AnyTensor) -> AnyTensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_TransformerLayer[Width, Count, DTypeT, DeviceT]):
    """Applies self-attention and then a feed-forward network, each with a residual and a norm.

    Its layers are `self_attn`, `linear1`, `linear2`, `norm1` and `norm2`. Unlike in PyTorch, the
    batch comes first, and `True` in a mask means attend.

    Args:
        d_model: The width of the inputs and of the result.
        nhead: The number of attention heads. It must divide `d_model`.
        dim_feedforward: The hidden width of the feed-forward network.
        dropout: The probability of dropout in training: of the attention weights, of the hidden
            features and of each branch's result.
        activation: `"relu"`, `"gelu"` or a function, for the feed-forward network.
        layer_norm_eps: The `eps` of the layer norms.
        batch_first: It must be `True`, since the batch always comes first.
        norm_first: Whether each norm comes before its branch, and not after the residual sum.
        bias: Whether the linear layers and the norms have biases.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, length, d_model)`.
        mask: The mask of the self-attention, `(length, length)` or as in `MultiheadAttention`.
        key_mask: A `Bool` tensor of shape `(batch, length)`, which is `False` at padding.
        causal: Whether each position of `x` sees only itself and earlier ones.
        cache: An `nn.KVCache` for the self-attention, whose masks then also cover the keys it
            holds.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.TransformerEncoderLayer(16, 4, 32)(sg.zeros((2, 5, 16)), causal=True).shape
    (2, 5, 16)
    """

    _has_memory = False

    def __call__(
        self,
        x: Tensor[S, DTypeT, DeviceT, Any],
        mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        causal: bool = False,
        cache: AnyCache | None = None,
    ) -> Tensor[S, DTypeT, DeviceT, Any]:
        self._check(x, **masks_to_check(self._op, x, cache, mask, key_mask))
        (h,) = on_one_tape([x], mask, key_mask)
        h = self._added(
            h,
            self.norm1,
            lambda y: self.self_attn(
                y, mask=mask, key_mask=key_mask, causal=causal, **given({"cache": cache})
            ),
        )
        return self._added(h, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_TransformerLayer[Width, Count, DTypeT, DeviceT]):
    """Applies self-attention, attention to `memory`, and then a feed-forward network.

    Each has a residual and a norm. The layers are `self_attn`, `multihead_attn`, `linear1`,
    `linear2`, and `norm1` to `norm3`. Unlike in PyTorch, the batch comes first, and `True` in a
    mask means attend.

    Args:
        d_model: The width of the inputs and of the result.
        nhead: The number of attention heads. It must divide `d_model`.
        dim_feedforward: The hidden width of the feed-forward network.
        dropout: The probability of dropout in training: of the attention weights, of the hidden
            features and of each branch's result.
        activation: `"relu"`, `"gelu"` or a function, for the feed-forward network.
        layer_norm_eps: The `eps` of the layer norms.
        batch_first: It must be `True`, since the batch always comes first.
        norm_first: Whether each norm comes before its branch, and not after the residual sum.
        bias: Whether the linear layers and the norms have biases.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A tensor of shape `(batch, length, d_model)`.
        memory: The encoder's result, of shape `(batch, memory_length, d_model)`.
        mask: The mask of the self-attention, `(length, length)` or as in `MultiheadAttention`.
        memory_mask: The mask of the attention to `memory`, such as `(length, memory_length)`.
        key_mask: A `Bool` tensor of shape `(batch, length)`, which is `False` at padding.
        memory_key_mask: The same for `memory`, of shape `(batch, memory_length)`.
        causal: Whether each position of `x` sees only itself and earlier ones.
        cache: An `nn.KVCache` for the self-attention, whose masks then also cover the keys it
            holds.

    Returns:
        A tensor of the shape of `x`.

    >>> layer = nn.TransformerDecoderLayer(16, 4, 32)
    >>> layer(sg.zeros((2, 5, 16)), sg.zeros((2, 7, 16)), causal=True).shape
    (2, 5, 16)
    """

    _has_memory = True

    def __call__(
        self,
        x: Tensor[S, DTypeT, DeviceT, Any],
        memory: Tensor[Any, DTypeT, DeviceT, Any],
        mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        memory_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        memory_key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        causal: bool = False,
        cache: AnyCache | None = None,
    ) -> Tensor[S, DTypeT, DeviceT, Any]:
        masks = {"memory_mask": memory_mask, "memory_key_mask": memory_key_mask}
        self._check(x, memory=memory, **masks_to_check(self._op, x, cache, mask, key_mask), **masks)
        (h,) = on_one_tape([x], memory, mask, key_mask, *masks.values())
        h = self._added(
            h,
            self.norm1,
            lambda y: self.self_attn(
                y, mask=mask, key_mask=key_mask, causal=causal, **given({"cache": cache})
            ),
        )
        h = self._added(
            h,
            self.norm2,
            lambda y: self.multihead_attn(y, memory, mask=memory_mask, key_mask=memory_key_mask),
        )
        return self._added(h, self.norm3, self._feed_forward)


class _Stack(Module):
    """Layers in turn, each with the same further arguments, and then a norm."""

    def __init__(self, layers: list[Callable[..., AnyTensor]], norm: Norm) -> None:
        self.layers, self.norm = layers, norm

    def __call__(
        self, x: AnyTensor, *args: object, cache: Sequence[AnyCache] | None = None, **kwargs: object
    ) -> AnyTensor:
        caches = per_layer_caches("Transformer", cache, len(self.layers))
        for layer, own in zip(self.layers, caches, strict=True):
            x = layer(x, *args, **kwargs, **given({"cache": own}))
        return self.norm(x)


class Transformer(Builtin, Generic[Width, Count, DTypeT, DeviceT]):
    """An encoder-decoder transformer, which encodes `src` and decodes `tgt` against the result.

    `encoder` and `decoder` are stacks of layers that each end in a `LayerNorm`. Either can be
    called alone, with the arguments of its layers. Every matrix starts Xavier uniform. Unlike in
    PyTorch, the batch comes first, and `True` in a mask means attend.

    Args:
        d_model: The width of the inputs and of the result.
        nhead: The number of attention heads. It must divide `d_model`.
        num_encoder_layers: The number of encoder layers.
        num_decoder_layers: The number of decoder layers.
        dim_feedforward: The hidden width of the feed-forward network.
        dropout: The probability of dropout in training: of the attention weights, of the hidden
            features and of each branch's result.
        activation: `"relu"`, `"gelu"` or a function, for the feed-forward network.
        layer_norm_eps: The `eps` of the layer norms.
        batch_first: It must be `True`, since the batch always comes first.
        norm_first: Whether each norm comes before its branch, and not after the residual sum.
        bias: Whether the linear layers and the norms have biases.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        src: The source, of shape `(batch, src_length, d_model)`.
        tgt: The target, of shape `(batch, tgt_length, d_model)`.
        src_mask: The encoder's mask, `(src_length, src_length)` or as in `MultiheadAttention`.
        tgt_mask: The mask of the decoder's self-attention, such as `(tgt_length, tgt_length)`.
        memory_mask: The mask of its attention to the source, such as `(tgt_length, src_length)`.
        src_key_mask: A `Bool` tensor of shape `(batch, src_length)`, which is `False` at padding.
            It hides those positions from the decoder too.
        tgt_key_mask: The same for the target, of shape `(batch, tgt_length)`.
        causal: Whether each position of `tgt` sees only itself and earlier ones.

    Returns:
        A tensor of the shape of `tgt`.

    >>> model = nn.Transformer(16, 4, 1, 1, dim_feedforward=32)
    >>> model(sg.zeros((2, 7, 16)), sg.zeros((2, 5, 16)), causal=True).shape
    (2, 5, 16)
    """

    d_model: Width
    nhead: Count

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        batch_first: Literal[True] = True,
        norm_first: bool = False,
        bias: bool = True,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(d_model, nhead)
        check_divides(self._op, self.d_model, "features", self.nhead, "heads")
        make, where = Maker(self._op, dtype, device), {"dtype": dtype, "device": device}
        sizes = d_model, nhead, dim_feedforward
        settings = *sizes, dropout, activation, layer_norm_eps, batch_first, norm_first, bias

        def stack(kind: Any, count: int) -> _Stack:
            (count,) = arguments.checked_shape(self._op, (count,))
            norm = LayerNorm(
                d_model, layer_norm_eps, bias=bias, dtype=make.dtype, device=make.device
            )
            return _Stack([kind(*settings, **where) for _ in range(count)], norm)

        self.encoder = stack(TransformerEncoderLayer, num_encoder_layers)
        self.decoder = stack(TransformerDecoderLayer, num_decoder_layers)
        for parameter in self.parameters():
            if parameter.ndim > 1:
                parameter.assign(make.xavier(parameter.shape))

    def __call__(
        self,
        src: Tensor[Any, DTypeT, DeviceT, Any],
        tgt: Tensor[S, DTypeT, DeviceT, Any],
        src_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        tgt_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        memory_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        src_key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        tgt_key_mask: Tensor[Any, Any, DeviceT, Any] | None = None,
        causal: bool = False,
    ) -> Tensor[S, DTypeT, DeviceT, Any]:
        masks = {"src_mask": src_mask, "mask": tgt_mask, "memory_mask": memory_mask}
        masks |= {"memory_key_mask": src_key_mask, "key_mask": tgt_key_mask}
        self._check(src, tgt=tgt, **masks)
        source, target = on_one_tape([src, tgt], *masks.values())
        memory = self.encoder(source, src_mask, src_key_mask)
        return self.decoder(
            target, memory, tgt_mask, memory_mask, tgt_key_mask, src_key_mask, causal
        )

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        _checked_shape(self, shape, others.pop("src_mask", None), others.get("memory_key_mask"))
        target = others.pop("tgt", None)
        return _checked_shape(self, shape if target is None else target, memory=shape, **others)
