"""Low-rank adapters for `Linear` layers (Hu et al., 2021)."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from shapegrad._core.context import changed, context, no_grad
from shapegrad._core.host import uninterrupted
from shapegrad._core.precision import matmul_precision
from shapegrad._ops import arguments, create
from shapegrad._rules.dtypes import f32
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._linear import Linear
from shapegrad.nn._loading import listed
from shapegrad.nn._module import Module, check_module
from shapegrad.nn._state import Parameter

__all__ = ["add_lora", "merge_lora"]

M = TypeVar("M", bound=Module)
AnyLinear: TypeAlias = Linear[Any, Any, Any, Any]


def add_lora(model: M, names: str | Iterable[str], rank: int, alpha: float | None = None) -> M:
    """Gives some of the model's `Linear` layers a trainable low-rank update, in place.

    Such a layer then computes `x @ (weight + alpha / rank * B @ A).T + bias`, without forming that
    matrix. In the layer's state, `A` is `lora_A.weight`, of shape `(rank, in_features)`, and `B` is
    `lora_B.weight`, of shape `(out_features, rank)`. `B` starts at zero, so the model gives what it
    gave before. The layer's own weight and bias are frozen, and no other parameter is.

    Args:
        model: Any module.
        names: The attribute names of the layers, such as `["q_proj", "v_proj"]`. A name with dots
            is the end of a path, as in `"attention.output"`.
        rank: The rank of the update.
        alpha: The update is scaled by `alpha / rank`. It defaults to `rank`.

    Returns:
        `model` itself.

    >>> model = nn.add_lora(nn.TransformerEncoderLayer(16, 4, 32).freeze(), ["linear1"], rank=2)
    >>> [(name, x.shape) for name, x in model.named_parameters() if x.requires_grad]
    [('linear1.lora_A.weight', (2, 16)), ('linear1.lora_B.weight', (32, 2))]
    """
    op = "add_lora"
    check_module(op, model)
    context.interpreter.refuse_capture(op, "a replay cannot change the model. Do it outside")
    changes = {layer: new_adapter(layer, rank, alpha) for layer in chosen_layers(model, names)}

    def attach() -> None:
        for layer, adapter in changes.items():
            for parameter in own_parameters(layer):
                parameter.requires_grad = False
            vars(layer).update(adapter)

    uninterrupted(attach)
    return model


def merge_lora(model: M) -> M:
    """Adds each update of `add_lora` to its layer's weight, and removes the adapters, in place.

    The model then has the state names and the speed that it had without them, and gives the same
    results up to rounding. A merged weight is a new parameter, still frozen, in the model's own
    dtype. So a layer that was tied to the old one keeps that.

    Args:
        model: A module that has adapters.

    Returns:
        `model` itself.

    >>> model = nn.add_lora(nn.Sequential(nn.Linear(4, 2)), "0", rank=1)
    >>> list(nn.merge_lora(model).state_dict())
    ['0.weight', '0.bias']
    """
    op = "merge_lora"
    check_module(op, model)
    context.interpreter.refuse_capture(op, "a replay cannot change the model. Do it outside")
    layers = [x for x in model.modules() if isinstance(x, Linear) and x._lora_scale]
    if not layers:
        raise ValueError(f"{op}: the model has no adapters: call nn.add_lora first")
    # Whatever can fail comes before the first change. Other layers may share the old weights.
    merged = {layer: Parameter(_merged(layer), layer.weight.requires_grad) for layer in layers}
    for weight in merged.values():
        weight._mark_changed()

    def detach() -> None:
        for layer, weight in merged.items():
            layer.weight = weight
            for name in ("lora_A", "lora_B", "_lora_scale"):
                vars(layer).pop(name, None)

    uninterrupted(detach)
    return model


def _merged(layer: Any) -> AnyTensor:
    with no_grad(), matmul_precision(f32):
        update = (layer.lora_B.weight * layer._lora_scale) @ layer.lora_A.weight
        merged: AnyTensor = layer.weight + update
    return merged


def own_parameters(layer: AnyLinear) -> list[Parameter[Any, Any, Any]]:
    return [x for x in (layer.weight, layer.bias) if x is not None]


def is_named(path: str, name: str) -> bool:
    return f".{path}".endswith(f".{name}")


def chosen_layers(model: Module, names: str | Iterable[str]) -> list[AnyLinear]:
    wanted = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not wanted or not all(isinstance(name, str) for name in wanted):
        raise TypeError(
            f"add_lora: names must be attribute names, such as ['q_proj', 'v_proj'], got {names!r}"
        )
    layers = {path: x for path, x in model._find(ties=True) if isinstance(x, Linear)}
    for name in wanted:
        if not any(is_named(path, name) for path in layers):
            known = dict.fromkeys(path.rpartition(".")[2] for path in layers)
            advice = f"choose from {listed(known, 12)}" if known else "pass a model that has some"
            raise ValueError(f"add_lora: the model has no Linear named {name!r}: {advice}")
    chosen = {x: path for path, x in layers.items() if any(is_named(path, y) for y in wanted)}
    for layer, path in chosen.items():
        layer.weight._check_writable("add_lora")
        if hasattr(layer, "lora_A") or hasattr(layer, "lora_B"):
            raise ValueError(f"add_lora: {path} has an adapter already: call nn.merge_lora first")
    return list(chosen)


def new_adapter(layer: AnyLinear, rank: int, alpha: float | None) -> dict[str, Any]:
    """The attributes that the layer gains."""
    rank = arguments.integer("add_lora", rank, "rank")
    alpha = rank if alpha is None else arguments.number("add_lora", "alpha", alpha)
    if is_below(rank, 1):
        raise ValueError(f"add_lora: rank must be positive, got {rank}")
    if isinstance(alpha, float) and not 0 < alpha < math.inf:
        raise ValueError(f"add_lora: alpha must be positive and finite, got {alpha}")
    weight = layer.weight
    outputs, inputs = weight.shape
    with changed(skips_init=False):  # a published checkpoint has no values for these
        down: AnyLinear = Linear(inputs, rank, False, dtype=weight.dtype, device=weight.device)
        up: AnyLinear = Linear(rank, outputs, False, dtype=weight.dtype, device=weight.device)
    up.weight.assign(create.zeros_like(up.weight))
    up.weight._mark_known()
    return {"lora_A": down, "lora_B": up, "_lora_scale": alpha / rank}
