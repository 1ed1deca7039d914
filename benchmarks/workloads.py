"""The sizes of the models, and the data that every contender is given."""

import itertools
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, Self, TypeAlias

import numpy as np
from typing_extensions import TypeVar

Array: TypeAlias = np.ndarray[Any, Any]

BATCHES = 16  # steps cycle through these, so that the loss does not collapse


@dataclass(frozen=True)
class Mlp:
    widths: tuple[int, ...]
    activation: Literal["Tanh", "ReLU"]

    @property
    def example(self) -> tuple[int, ...]:
        return self.widths[:1]

    @property
    def classes(self) -> int:
        return self.widths[-1]

    @property
    def flops(self) -> int:
        """Of one example's products: three for each layer, less the gradient of the input."""
        products = [2 * inputs * outputs for inputs, outputs in itertools.pairwise(self.widths)]
        return 3 * sum(products) - products[0]


@dataclass(frozen=True)
class Cnn:
    """Twice a 3x3 convolution, BatchNorm, ReLU and 2x2 max pooling; then a linear layer."""

    side: int
    channels: tuple[int, int]
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return 1, self.side, self.side

    @property
    def features(self) -> int:
        return self.channels[1] * (self.side // 4) ** 2

    @property
    def flops(self) -> int:
        first, second = self.channels
        convolutions = 2 * first * self.side**2 + 3 * first * second * (self.side // 2) ** 2
        return 2 * 9 * convolutions + 6 * self.features * self.classes


@dataclass(frozen=True)
class Gpt:
    """Pre-norm blocks with the exact GELU."""

    blocks: int
    heads: int
    width: int
    context: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return (self.context,)

    @property
    def flops(self) -> int:
        """Attention counts half of its square."""
        block = 12 * self.width**2 + self.context * self.width
        return 6 * self.context * (self.blocks * block + self.width * self.classes)


@dataclass(frozen=True)
class Heads:
    """A trunk, and heads that all run forward. The loss reads the first."""

    layers: int
    heads: int
    classes: int  # the width of every layer

    @property
    def example(self) -> tuple[int, ...]:
        return (self.classes,)

    @property
    def flops(self) -> int:
        return 2 * self.classes**2 * (3 * self.layers + self.heads + 1)


@dataclass(frozen=True)
class Cell:
    """A gated recurrent cell, written by hand. A linear layer reads its last state."""

    steps: int
    classes: int  # the width of the input and the state too

    @property
    def example(self) -> tuple[int, ...]:
        return self.steps, self.classes

    @property
    def flops(self) -> int:
        return 2 * self.classes**2 * (15 * self.steps + 3)


@dataclass(frozen=True)
class Pinn:
    """A tanh MLP `u`, trained to satisfy `u'' = sin(x)`. Its loss reads no labels."""

    width: int
    classes = 1
    example = (1,)

    @property
    def widths(self) -> tuple[int, ...]:
        return 1, self.width, self.width, 1

    @property
    def flops(self) -> int:
        """The value and its two derivatives take four products, and each has two gradients."""
        return 2 * 12 * self.width**2


@dataclass(frozen=True)
class ResNet:
    """Of 18 layers. It is only run forward."""

    side: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return 3, self.side, self.side


Model: TypeAlias = Mlp | Cnn | Gpt | Heads | Cell | Pinn
M = TypeVar("M", bound=Model | ResNet, default=Model, covariant=True)


@dataclass(frozen=True)
class Workload(Generic[M]):
    """One step is forward, the loss, backward and AdamW, in f32."""

    name: str
    model: M
    batch: int

    def batches(self) -> list[tuple[Array, Array]]:
        rng, shape = np.random.default_rng(1), (self.batch, *self.model.example)
        if isinstance(self.model, Gpt):
            return [(x, y) for x, y in rng.integers(0, self.model.classes, (BATCHES, 2, *shape))]
        return [
            (
                rng.standard_normal(shape, np.float32),
                rng.integers(0, self.model.classes, self.batch),
            )
            for _ in range(BATCHES)
        ]

    def with_batch(self, batch: int) -> Self:
        return replace(self, batch=batch)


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
    )
}
