"""The training workloads, and the data that every contender is given."""

from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeAlias

import numpy as np
from architectures import (
    Cell,
    Cnn,
    Encoder,
    Gnn,
    Gpt,
    Heads,
    Llama,
    Lstm,
    Mlp,
    MobileNet,
    Model,
    Pinn,
    ResNet,
    Trained,
    UNet,
)
from typing_extensions import TypeVar

Array: TypeAlias = np.ndarray[Any, Any]
M = TypeVar("M", bound=Model, default=Trained, covariant=True)

BATCHES = 16  # steps cycle through these, so that the loss does not collapse


@dataclass(frozen=True)
class Workload(Generic[M]):
    """One step is forward, the loss, backward and AdamW, in f32."""

    name: str
    model: M
    batch: int

    def batches(self, count: int = BATCHES) -> list[tuple[Array, Array]]:
        """Pairs of inputs and targets."""
        rng = np.random.default_rng(1)
        return [_draw_batch(rng, self.model, self.batch) for _ in range(count)]

    def with_batch(self, batch: int) -> Self:
        return replace(self, batch=batch)


def _draw_batch(rng: np.random.Generator, model: Model, batch: int) -> tuple[Array, Array]:
    shape = batch, *model.example
    match model:
        case Gpt() | Llama() | Lstm():
            return rng.integers(0, model.classes, shape), rng.integers(0, model.classes, shape)
        case Encoder():
            return rng.integers(0, model.vocabulary, shape), rng.integers(0, model.classes, batch)
        case UNet():
            return rng.standard_normal(shape, np.float32), rng.standard_normal(shape, np.float32)
        case Gnn():
            features = rng.standard_normal(model.example, np.float32)
            return features, rng.integers(0, model.classes, model.nodes)
        case _:
            return rng.standard_normal(shape, np.float32), rng.integers(0, model.classes, batch)


def learning_rate(model: Model) -> float:
    """At the usual rate, the ReLUs of a ResNet magnify rounding errors so quickly that no two
    libraries agree on ten losses. The rate does not change the work of a step."""
    return 1e-5 if isinstance(model, ResNet) else 1e-3


def graph(model: Gnn) -> tuple[Array, Array, Array]:
    """The source and the target of each edge, in no order, and its weight as a column."""
    sources, targets = np.random.default_rng(2).integers(0, model.nodes, (2, model.edges))
    weights = 1 / np.bincount(targets)[targets, None]
    return sources, targets, weights.astype(np.float32)


def rotary_tables(model: Llama) -> tuple[Array, Array]:
    """The cosines and the sines of rotary positions, each `(context, half a head's width)`."""
    half = model.width // model.heads // 2
    angles = np.outer(np.arange(model.context), 10_000.0 ** (-np.arange(half) / half))
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


WORKLOADS: dict[str, Workload] = {
    workload.name: workload
    for workload in (
        Workload("tiny", Mlp((16, 32, 32, 4), "Tanh"), batch=32),
        Workload("tiny-odd", Mlp((17, 33, 29, 5), "Tanh"), batch=31),
        Workload("cell", Cell(50, 32), batch=16),
        Workload("cell-odd", Cell(47, 33), batch=15),
        Workload("pinn", Pinn(32), batch=512),
        Workload("pinn-odd", Pinn(33), batch=509),
        Workload("mlp", Mlp((784, 512, 128, 32, 10), "ReLU"), batch=128),
        Workload("mlp-odd", Mlp((781, 509, 131, 35, 11), "ReLU"), batch=125),
        Workload("cnn", Cnn(28, (32, 64), 10), batch=64),
        Workload("cnn-odd", Cnn(29, (31, 61), 11), batch=61),
        Workload("gpt", Gpt(4, 4, 128, 64, 65), batch=12),
        Workload("gpt-odd", Gpt(4, 5, 135, 61, 67), batch=11),
        Workload("heads", Heads(4, 16, 1024), batch=256),
        Workload("heads-odd", Heads(4, 16, 1021), batch=251),
        Workload("large", Gpt(4, 6, 384, 256, 65), batch=8),
        Workload("large-odd", Gpt(4, 7, 371, 251, 67), batch=7),
        Workload("resnet", ResNet(32, (32, 64, 128), 10), batch=32),
        Workload("resnet-odd", ResNet(33, (31, 61, 125), 11), batch=29),
        Workload("mobilenet", MobileNet(64, 4, 32, 4, 10), batch=16),
        Workload("mobilenet-odd", MobileNet(61, 4, 31, 4, 11), batch=15),
        Workload("unet", UNet(48, 32, 8), batch=8),
        Workload("unet-odd", UNet(46, 35, 7), batch=7),
        Workload("llama", Llama(4, 4, 256, 704, 128, 4096), batch=4),
        Workload("llama-odd", Llama(4, 5, 270, 701, 125, 4093), batch=3),
        Workload("lstm", Lstm(2, 256, 64, 65), batch=32),
        Workload("lstm-odd", Lstm(2, 251, 61, 67), batch=31),
        Workload("gnn", Gnn(2, 4000, 32_000, 64, 16), batch=1),
        Workload("gnn-odd", Gnn(2, 3989, 31_991, 61, 17), batch=1),
    )
}
