"""The models and data that every contender is given."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]

BATCHES = 32  # steps cycle through these, so that the loss does not collapse


@dataclass(frozen=True)
class Workload:
    """An MLP. One step is forward, cross-entropy, backward and AdamW, in f32."""

    name: str
    widths: tuple[int, ...]
    activation: Literal["Tanh", "ReLU"]
    batch: int

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(itertools.pairwise(self.widths))

    @property
    def flops(self) -> int:
        """Of the products: three for each layer, less the gradient of the input."""
        products = [2 * self.batch * inputs * outputs for inputs, outputs in self.layers]
        return 3 * sum(products) - products[0]

    def weights(self) -> dict[str, Array]:
        rng, state = np.random.default_rng(0), {}
        for index, (inputs, outputs) in enumerate(self.layers):
            for name, shape in (("weight", (outputs, inputs)), ("bias", (outputs,))):
                values = rng.uniform(-1, 1, shape) / np.sqrt(inputs)
                state[f"{2 * index}.{name}"] = values.astype(np.float32)
        return state

    def batches(self) -> list[tuple[Array, Array]]:
        rng = np.random.default_rng(1)
        return [
            (
                rng.standard_normal((self.batch, self.widths[0]), dtype=np.float32),
                rng.integers(0, self.widths[-1], self.batch),
            )
            for _ in range(BATCHES)
        ]


WORKLOADS = [
    Workload("tiny", (16, 32, 32, 4), "Tanh", batch=32),
    Workload("tiny, odd", (17, 33, 29, 5), "Tanh", batch=31),
    Workload("mlp", (784, 512, 128, 32, 10), "ReLU", batch=128),
    Workload("mlp, odd", (781, 509, 131, 35, 11), "ReLU", batch=125),
]
