"""The sizes of each model, and the FLOPs of a training step on one example.

FLOPs are those of the direct algorithm, for the products and convolutions alone.
"""

import itertools
from dataclasses import dataclass
from typing import Literal, TypeAlias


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
        return _step_flops([2 * m * n for m, n in itertools.pairwise(self.widths)])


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


def _convolution_flops(inputs: int, outputs: int, size: int, side: int) -> int:
    """Of the forward pass, where `side` is the output's."""
    return 2 * inputs * outputs * (size * side) ** 2


def _step_flops(layers: list[int]) -> int:
    """Each layer has two gradients as costly as its forward pass, but the first has only one."""
    return 3 * sum(layers) - layers[0]


def _halved(side: int) -> int:
    return (side + 1) // 2


@dataclass(frozen=True)
class ColorImages:
    """The base of the models whose input is a square image with three channels."""

    side: int

    @property
    def example(self) -> tuple[int, ...]:
        return 3, self.side, self.side


@dataclass(frozen=True)
class ResNet(ColorImages):
    """Each stage is a 3x3 convolution of stride 2 and a residual block, with BatchNorm and ReLU."""

    channels: tuple[int, ...]
    classes: int

    @property
    def flops(self) -> int:
        side, layers = self.side, []
        for inputs, outputs in itertools.pairwise((3, *self.channels)):
            side = _halved(side)
            layers += [_convolution_flops(x, outputs, 3, side) for x in (inputs, outputs, outputs)]
        return _step_flops([*layers, 2 * self.channels[-1] * self.classes])


@dataclass(frozen=True)
class MobileNet(ColorImages):
    """A 3x3 convolution of stride 2, then inverted residual blocks with BatchNorm and SiLU."""

    blocks: int
    channels: int
    expansion: int
    classes: int

    @property
    def flops(self) -> int:
        side, wide = _halved(self.side), self.expansion * self.channels
        pointwise = _convolution_flops(self.channels, wide, 1, side)
        block = 2 * pointwise + _convolution_flops(1, wide, 3, side)
        stem = _convolution_flops(3, self.channels, 3, side)
        return _step_flops([stem, self.blocks * block, 2 * self.channels * self.classes])


@dataclass(frozen=True)
class UNet(ColorImages):
    """Two levels with GroupNorm and SiLU. Its loss is the mean squared error of an image.

    A strided convolution leads down to twice the channels, and a transposed one leads back up.
    The side must be even.
    """

    channels: int
    groups: int

    @property
    def flops(self) -> int:
        narrow, wide, side, half = self.channels, 2 * self.channels, self.side, self.side // 2
        layers = [
            *((3, narrow, 3, side), (narrow, narrow, 3, side)),
            *((narrow, wide, 3, half), (wide, wide, 3, half)),
            (wide, narrow, 4, half),  # A transposed convolution is counted on its input.
            *((wide, narrow, 3, side), (narrow, narrow, 3, side)),
            (narrow, 3, 1, side),
        ]
        return _step_flops(list(itertools.starmap(_convolution_flops, layers)))


@dataclass(frozen=True)
class Llama:
    """Pre-norm blocks with RMSNorm, rotary positions and SwiGLU, and no biases."""

    blocks: int
    heads: int
    width: int
    hidden: int
    context: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return (self.context,)

    @property
    def flops(self) -> int:
        """Attention counts half of its square."""
        block = self.width * (4 * self.width + 3 * self.hidden + self.context)
        return 6 * self.context * (self.blocks * block + self.width * self.classes)


@dataclass(frozen=True)
class Lstm:
    """An embedding, the library's own LSTM, and a linear layer that reads every step."""

    layers: int
    width: int
    steps: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return (self.steps,)

    @property
    def flops(self) -> int:
        return 6 * self.steps * self.width * (8 * self.layers * self.width + self.classes)


@dataclass(frozen=True)
class Gnn:
    """Rounds of a linear layer, gather, scale, `index_add` and ReLU, to classify each node.

    An example is the whole graph, and it has no batch axis.
    """

    rounds: int
    nodes: int
    edges: int
    width: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return self.nodes, self.width

    @property
    def flops(self) -> int:
        """The messages count as a sparse product, which has one gradient."""
        layers = [2 * self.nodes * self.width**2] * self.rounds
        head = 2 * self.nodes * self.width * self.classes
        return _step_flops([*layers, head]) + 4 * self.rounds * self.edges * self.width


@dataclass(frozen=True)
class ResNet18(ColorImages):
    """It is only run forward."""

    classes: int


@dataclass(frozen=True)
class MobileNetV2(ColorImages):
    """It is only run forward."""

    classes: int


@dataclass(frozen=True)
class Encoder:
    """Post-norm blocks with the exact GELU, as in BERT. A linear layer reads the mean token.

    It takes any length up to `context`.
    """

    blocks: int
    heads: int
    width: int
    context: int
    vocabulary: int
    classes: int

    @property
    def example(self) -> tuple[int, ...]:
        return (self.context,)


Trained: TypeAlias = (
    Mlp | Cnn | Gpt | Heads | Cell | Pinn | ResNet | MobileNet | UNet | Llama | Lstm | Gnn
)
Model: TypeAlias = Trained | ResNet18 | MobileNetV2 | Encoder


def is_convolutional(model: Model) -> bool:
    return isinstance(model, Cnn | ColorImages)
