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
        op, is_stepped = self.kind, self.kind == "step_decay"
        arguments.bounded(op, "lr", self.lr)
        arguments.bounded(op, "factor" if is_stepped else "final", self.setting)
        name = "every" if is_stepped else "steps"
        steps = arguments.integer(op, self.steps, name)
        warmup = arguments.integer(op, self.warmup, "warmup")
        if steps < 1:
            raise ValueError(f"{op}: {name} must be at least 1, got {steps}")
        if warmup < 0:
            raise ValueError(f"{op}: warmup must be at least 0, got {warmup}")
        if warmup >= steps and not is_stepped:
            raise ValueError(
                f"{op}: a warm-up must end before the last step, got steps={steps} and "
                f"warmup={warmup}: steps counts the warm-up too"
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
    """Makes a schedule that follows half a cosine from `lr` down to `final`, and stays there.

    Args:
        lr: The rate at the end of the warm-up.
        steps: The number of steps, with those of the warm-up, after which the rate is `final`.
        warmup: The number of first steps over which the rate rises linearly, to reach `lr` on the
            last of them. It is below `steps`.
        final: The last rate.

    Returns:
        A function from the number of steps taken to the rate. Pass it as an optimizer's `lr`.

    >>> [round(optim.cosine(1.0, 4, warmup=2)(step), 2) for step in range(6)]
    [0.5, 1.0, 1.0, 0.5, 0.0, 0.0]
    """
    return _Schedule("cosine", lr, steps, warmup, final)


def linear(lr: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Callable[[int], float]:
    """Makes a schedule that follows a straight line from `lr` to `final`, and stays there.

    Args:
        lr: The rate at the end of the warm-up.
        steps: The number of steps, with those of the warm-up, after which the rate is `final`.
        warmup: The number of first steps over which the rate rises linearly, to reach `lr` on the
            last of them. It is below `steps`.
        final: The last rate.

    Returns:
        A function from the number of steps taken to the rate. Pass it as an optimizer's `lr`.

    >>> [optim.linear(1.0, 4)(step) for step in range(6)]
    [1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return _Schedule("linear", lr, steps, warmup, final)


def step_decay(
    lr: float, every: int, factor: float = 0.1, *, warmup: int = 0
) -> Callable[[int], float]:
    """Makes a schedule that multiplies the rate by `factor` after each `every` steps.

    Args:
        lr: The rate at the end of the warm-up.
        every: The number of steps at each rate, counted from the end of the warm-up.
        factor: What the rate is multiplied by.
        warmup: The number of first steps over which the rate rises linearly, to reach `lr` on the
            last of them.

    Returns:
        A function from the number of steps taken to the rate. Pass it as an optimizer's `lr`.

    >>> [optim.step_decay(1.0, every=2, factor=0.5)(step) for step in range(5)]
    [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    return _Schedule("step_decay", lr, every, warmup, factor)
