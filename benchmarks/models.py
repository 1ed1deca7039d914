"""The models, written once: shapegrad and PyTorch spell nearly all of them alike."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from workloads import Cell, Cnn, Gpt, Heads, Mlp, Model, Pinn, ResNet


class Library(NamedTuple):
    nn: Any
    listed: Callable[[list[Any]], Any]  # modules, so that their parameters are found
    positions: Callable[[Any], Any]  # of a batch of ids
    thirds: Callable[[Any], Any]  # along the last axis
    causal_attention: Callable[[Any, Any, Any], Any]


def build(library: Library, model: Model | ResNet) -> Any:
    """A module that gives the logits, or a list that starts with them."""
    nn = library.nn
    match model:
        case Mlp(widths, activation):
            return nn.Sequential(*_stack(nn, widths, activation)[:-1])
        case Cnn(_, (first, second), classes):
            layers = []
            for inputs, outputs in ((1, first), (first, second)):
                layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
                layers += [nn.ReLU(), nn.MaxPool2d(2)]
            return nn.Sequential(*layers, nn.Flatten(), nn.Linear(model.features, classes))
        case Gpt():
            return _gpt(library, model)
        case Heads():
            return _heads(library, model)
        case Cell():
            return _cell(library, model)
        case Pinn():
            return nn.Sequential(*_stack(nn, model.widths, "Tanh")[:-1])
        case ResNet(_, classes):
            return _resnet(nn, classes)


def _stack(nn: Any, widths: tuple[int, ...], activation: str) -> list[Any]:
    pairs = itertools.pairwise(widths)
    return [layer for sizes in pairs for layer in (nn.Linear(*sizes), getattr(nn, activation)())]


def _gpt(library: Library, sizes: Gpt) -> Any:
    nn, width = library.nn, sizes.width
    module: Any = nn.Module

    class Block(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
            )

        def __call__(self, x: Any) -> Any:
            split = (*x.shape[:2], sizes.heads, width // sizes.heads)
            parts = library.thirds(self.qkv(self.norm1(x)))
            mixed = library.causal_attention(
                *(part.reshape(split).transpose(1, 2) for part in parts)
            )
            x = x + self.out(mixed.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class Whole(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(sizes.classes, width)
            self.positions = nn.Embedding(sizes.context, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(sizes.blocks)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, sizes.classes)

        def __call__(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(library.positions(ids))
            return self.head(self.norm(self.blocks(x)))

    return Whole()


def _heads(library: Library, sizes: Heads) -> Any:
    nn, width = library.nn, sizes.classes
    module: Any = nn.Module

    class Whole(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.trunk = nn.Sequential(*_stack(nn, (width,) * (sizes.layers + 1), "ReLU"))
            self.heads = library.listed([nn.Linear(width, width) for _ in range(sizes.heads)])

        def __call__(self, x: Any) -> list[Any]:
            features = self.trunk(x)
            return [head(features) for head in self.heads]

    return Whole()


def _cell(library: Library, sizes: Cell) -> Any:
    nn, width = library.nn, sizes.classes
    module: Any = nn.Module

    class Whole(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.inputs, self.states = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)
            self.head = nn.Linear(width, width)

        def __call__(self, x: Any) -> Any:
            h = x[:, 0] * 0
            for t in range(sizes.steps):
                seen, held = self.inputs(x[:, t]), self.states(h)
                reset = (seen[:, :width] + held[:, :width]).sigmoid()
                keep = (seen[:, width:-width] + held[:, width:-width]).sigmoid()
                new = (seen[:, -width:] + reset * held[:, -width:]).tanh()
                h = (1 - keep) * new + keep * h
            return self.head(h)

    return Whole()


def _resnet(nn: Any, classes: int) -> Any:
    module: Any = nn.Module

    def normed(inputs: int, outputs: int, size: int, stride: int) -> Any:
        convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs))

    class Block(module):  # type: ignore[misc]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.first = normed(inputs, outputs, 3, outputs // inputs)
            self.second = normed(outputs, outputs, 3, 1)
            self.skip = nn.Identity() if inputs == outputs else normed(inputs, outputs, 1, 2)

        def __call__(self, x: Any) -> Any:
            return (self.second(self.first(x).relu()) + self.skip(x)).relu()

    class Whole(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
            self.stem = nn.Sequential(normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
            self.blocks = nn.Sequential(*itertools.starmap(Block, itertools.pairwise(widths)))
            self.head = nn.Linear(512, classes)

        def __call__(self, x: Any) -> Any:
            return self.head(self.blocks(self.stem(x)).mean((2, 3)))

    return Whole()
