"""A recurrent cell that is written by hand, and the library's own LSTM."""

from typing import Any

from architectures import Cell, Lstm

from models.library import Library


def cell(library: Library, sizes: Cell) -> Any:
    nn, width = library.nn, sizes.classes
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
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

    return Network()


def lstm(library: Library, sizes: Lstm) -> Any:
    nn, width = library.nn, sizes.width
    module: Any = nn.Module

    class Network(module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(sizes.classes, width)
            self.lstm = nn.LSTM(width, width, sizes.layers, batch_first=True)
            self.head = nn.Linear(width, sizes.classes)

        def __call__(self, ids: Any) -> Any:
            return self.head(self.lstm(self.tokens(ids))[0])

    return Network()
