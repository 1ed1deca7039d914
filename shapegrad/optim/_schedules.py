"""Learning rates that change. A schedule is any function of the number of steps taken so far.

Each rises linearly over its first `warmup` steps, to reach `lr` on the last of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shapegrad._ops import arguments

__all__ = ["cosine", "linear", "step_decay"]


@dataclass(frozen=True)
class _Schedule:
    kind: Literal["cosine", "linear", "step_decay"]
    lr: float
    steps: int
    warmup: int
    setting: float  # the final rate, or the factor

    def __post_init__(self) -> None:
        for name, value in (("lr", self.lr), ("the final rate or the factor", self.setting)):
            arguments.bounded(self.kind, name, value)
        counts = [
            arguments.integer(self.kind, x, "a number of steps") for x in (self.steps, self.warmup)
        ]
        if counts[0] < 1 or counts[1] < 0 or (self.kind != "step_decay" and counts[1] >= counts[0]):
            raise ValueError(
                f"{self.kind}: the steps must be positive, and a warm-up must end before the last: "
                f"got {self.steps} and warmup={self.warmup}"
            )

    def __call__(self, step: int) -> float:
        if step < self.warmup:
            return self.lr * (step + 1) / self.warmup
        if self.kind == "step_decay":
            return self.lr * self.setting ** ((step - self.warmup) // self.steps)
        done = min((step - self.warmup) / (self.steps - self.warmup), 1)
        left = 1 - done if self.kind == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.setting + (self.lr - self.setting) * left


def cosine(lr: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Callable[[int], float]:
    """Half a cosine from `lr` down to `final`, which it reaches after `steps` in all, and keeps.

    >>> [round(optim.cosine(1.0, 4, warmup=2)(step), 2) for step in range(6)]
    [0.5, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    return _Schedule("cosine", lr, steps, warmup, final)


def linear(lr: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Callable[[int], float]:
    """A straight line from `lr` to `final`, which it reaches after `steps` in all, and keeps."""
    return _Schedule("linear", lr, steps, warmup, final)


def step_decay(
    lr: float, every: int, factor: float = 0.1, *, warmup: int = 0
) -> Callable[[int], float]:
    """`lr`, multiplied by `factor` after each `every` steps that follow the warm-up."""
    return _Schedule("step_decay", lr, every, warmup, factor)
