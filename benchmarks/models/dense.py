"""The models that are made of linear layers: MLPs, the trunk with heads, and the graph network."""

import itertools
from typing import Any

from architectures import Gnn, Heads
from workloads import graph

from models.library import Library


def _stack(nn: Any, widths: tuple[int, ...], activation: str) -> list[Any]:
    pairs = itertools.pairwise(widths)
    return [layer for sizes in pairs for layer in (nn.Linear(*sizes), getattr(nn, activation)())]


def mlp(library: Library, widths: tuple[int, ...], activation: str) -> Any:
    return library.nn.Sequential(*_stack(library.nn, widths, activation)[:-1])


def heads(library: Library, sizes: Heads) -> Any:
    nn, width = library.nn, sizes.classes
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.trunk = nn.Sequential(*_stack(nn, (width,) * (sizes.layers + 1), "ReLU"))
            self.heads = library.listed([nn.Linear(width, width) for _ in range(sizes.heads)])

        def __call__(self, x: Any) -> list[Any]:
            features = self.trunk(x)
            return [head(features) for head in self.heads]

    return Network()


def gnn(library: Library, sizes: Gnn) -> Any:
    nn, width = library.nn, sizes.width
    module: Any = nn.Module
    sources, targets, weights = map(library.functions.tensor, graph(sizes))

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.rounds = library.listed([nn.Linear(width, width) for _ in range(sizes.rounds)])
            self.head = nn.Linear(width, sizes.classes)

        def __call__(self, x: Any) -> Any:
            for linear in self.rounds:
                x = linear(x)
                x = x.index_add(0, targets, x.index_select(0, sources) * weights).relu()
            return self.head(x)

    return Network()
