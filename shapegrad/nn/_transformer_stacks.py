"""Stacks of copies of one transformer layer."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Generic

from typing_extensions import TypeVar

from shapegrad._ops import arguments
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, S
from shapegrad.nn._kv_cache import AnyCache, per_layer_caches
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter

__all__ = ["TransformerDecoder", "TransformerEncoder"]

Inner = TypeVar("Inner", default=Any)
FinalNorm = Callable[[AnyTensor], AnyTensor]


def checked_depth(op: str, num_layers: int) -> int:
    depth: int = arguments.integer(op, num_layers, "num_layers")
    if is_below(depth, 1):
        raise ShapeError(f"{op}: num_layers must be positive, got {depth}")
    return depth


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set. Only these are passed, so a custom layer need not take the rest."""
    return {name: x for name, x in options.items() if x is not None and x is not False}


def _copied(layer: Any) -> Any:
    """`deepcopy` alone would take each parameter through the host, and so need its data."""
    own = {id(x): Parameter(x, x.requires_grad) for x in layer.parameters() if type(x) is Parameter}
    return copy.deepcopy(layer, own)


class _Copies(Module, Generic[Inner]):
    def _fill(self, op: str, layer: Inner, num_layers: int, norm: FinalNorm | None) -> None:
        if not isinstance(layer, Module):
            raise TypeError(f"{op}: expected a layer, such as nn.{op}Layer(64, 4), got {layer!r}")
        if not (norm is None or callable(norm)) or isinstance(norm, type):
            raise TypeError(f"{op}: norm must be a layer, such as nn.LayerNorm(64), got {norm!r}")
        self.num_layers = checked_depth(op, num_layers)
        self.layers: list[Inner] = [_copied(layer) for _ in range(self.num_layers)]
        self.norm = norm

    def _in_turn(
        self, x: AnyTensor, *memory: AnyTensor, cache: object, **options: Any
    ) -> AnyTensor:
        layers: list[Any] = self.layers
        caches = per_layer_caches(type(self).__name__, cache, len(layers))
        for layer, own in zip(layers, caches, strict=True):
            x = layer(x, *memory, **given(options | {"cache": own}))
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Copies[Inner]):
    """Applies copies of an encoder layer in turn, and then `norm` if there is one.

    Every layer gets the same masks, in which `True` means attend.

    Args:
        encoder_layer: A `TransformerEncoderLayer`, or a module that is called like one. Each copy
            in `layers` starts with its weights, and is then trained on its own.
        num_layers: The number of copies.
        norm: A last layer, usually a `LayerNorm` for layers that have `norm_first`.

    Inputs:
        x: A tensor of shape `(batch, length, d_model)`.
        mask: The mask of the self-attention, `(length, length)` or as in `MultiheadAttention`.
        key_mask: A `Bool` tensor of shape `(batch, length)`, which is `False` at padding.
        causal: Whether each position of `x` sees only itself and earlier ones.
        cache: A list with an `nn.KVCache` for the self-attention of each layer.

    Returns:
        A tensor of the shape of `x`.

    >>> encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 32), num_layers=2)
    >>> encoder(sg.zeros((2, 5, 16)), causal=True).shape
    (2, 5, 16)
    """

    def __init__(
        self, encoder_layer: Inner, num_layers: int, norm: FinalNorm | None = None
    ) -> None:
        self._fill("TransformerEncoder", encoder_layer, num_layers, norm)

    def __call__(
        self,
        x: Tensor[S, E, D, Any],
        mask: Tensor[Any, Any, D, Any] | None = None,
        key_mask: Tensor[Any, Any, D, Any] | None = None,
        causal: bool = False,
        cache: Sequence[AnyCache] | None = None,
    ) -> Tensor[S, E, D, Any]:
        return self._in_turn(x, mask=mask, key_mask=key_mask, causal=causal, cache=cache)


class TransformerDecoder(_Copies[Inner]):
    """Applies copies of a decoder layer in turn, and then `norm` if there is one.

    Every layer gets the same `memory` and masks, in which `True` means attend.

    Args:
        decoder_layer: A `TransformerDecoderLayer`, or a module that is called like one. Each copy
            in `layers` starts with its weights, and is then trained on its own.
        num_layers: The number of copies.
        norm: A last layer, usually a `LayerNorm` for layers that have `norm_first`.

    Inputs:
        x: A tensor of shape `(batch, length, d_model)`.
        memory: The encoder's result, of shape `(batch, memory_length, d_model)`.
        mask: The mask of the self-attention, `(length, length)` or as in `MultiheadAttention`.
        memory_mask: The mask of the attention to `memory`, such as `(length, memory_length)`.
        key_mask: A `Bool` tensor of shape `(batch, length)`, which is `False` at padding.
        memory_key_mask: The same for `memory`, of shape `(batch, memory_length)`.
        causal: Whether each position of `x` sees only itself and earlier ones.
        cache: A list with an `nn.KVCache` for the self-attention of each layer.

    Returns:
        A tensor of the shape of `x`.

    >>> decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(16, 4, 32), num_layers=2)
    >>> decoder(sg.zeros((2, 5, 16)), sg.zeros((2, 7, 16)), causal=True).shape
    (2, 5, 16)
    """

    def __init__(
        self, decoder_layer: Inner, num_layers: int, norm: FinalNorm | None = None
    ) -> None:
        self._fill("TransformerDecoder", decoder_layer, num_layers, norm)

    def __call__(
        self,
        x: Tensor[S, E, D, Any],
        memory: Tensor[Any, E, D, Any],
        mask: Tensor[Any, Any, D, Any] | None = None,
        memory_mask: Tensor[Any, Any, D, Any] | None = None,
        key_mask: Tensor[Any, Any, D, Any] | None = None,
        memory_key_mask: Tensor[Any, Any, D, Any] | None = None,
        causal: bool = False,
        cache: Sequence[AnyCache] | None = None,
    ) -> Tensor[S, E, D, Any]:
        masks = {"mask": mask, "memory_mask": memory_mask, "key_mask": key_mask}
        return self._in_turn(
            x, memory, **masks, memory_key_mask=memory_key_mask, causal=causal, cache=cache
        )
