"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017) on sine waves.

It learns weights from which one gradient step, on ten points of a new wave, fits that wave. The
loss is taken after that step, so its gradient is of second order.
"""

import math
from typing import Final, Literal as L, TypeAlias

from tqdm import trange

import shapegrad as sg
from shapegrad import Tensor, nn, optim

STEPS, INNER_RATE = 250, 0.01
TASKS: Final = 16

Points: TypeAlias = Tensor[tuple[L[10], L[1]]]  # of one task
Tasks: TypeAlias = Tensor[tuple[L[16], L[10], L[1]]]
Scalar: TypeAlias = Tensor[tuple[()]]


class Regressor(nn.Module):
    def __init__(self) -> None:
        self.net = nn.Sequential(
            nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1)
        )

    def __call__(self, x: Points) -> Points:
        return self.net(x)


def loss(model: Regressor, x: Points, y: Points) -> Scalar:
    return nn.mse_loss(model(x), y)


def adapted(model: Regressor, x: Points, y: Points) -> Regressor:
    """The model after one step. Its weights remember how they came from those of `model`."""
    grads = sg.grad(loss)(model, x, y)
    stepped = {name: w - INNER_RATE * grads[w] for name, w in model.named_parameters()}
    return nn.with_parameters(model, stepped)


def task_loss(model: Regressor, x: Points, y: Points, new_x: Points, new_y: Points) -> Scalar:
    return loss(adapted(model, x, y), new_x, new_y)


def meta_loss(model: Regressor, x: Tasks, y: Tasks, new_x: Tasks, new_y: Tasks) -> Scalar:
    return sg.vmap(task_loss, in_axes=(None, 0, 0, 0, 0))(model, x, y, new_x, new_y).mean()


def waves() -> tuple[Tasks, Tasks, Tasks, Tasks]:
    """For each task, points of one wave to learn from, and others of it to be tested on."""
    amplitude, phase = 0.1 + 4.9 * sg.rand((TASKS, 1, 1)), math.pi * sg.rand((TASKS, 1, 1))
    x: Tasks = 10 * sg.rand((TASKS, 10, 1)) - 5
    new_x: Tasks = 10 * sg.rand((TASKS, 10, 1)) - 5
    return x, (x + phase).sin() * amplitude, new_x, (new_x + phase).sin() * amplitude


def main() -> None:
    sg.seed(0)
    model = Regressor()
    opt = optim.Adam(model, lr=0.01)
    for _ in trange(STEPS):
        x, y, new_x, new_y = waves()
        opt.step(sg.grad(meta_loss)(model, x, y, new_x, new_y))

    before, after, rounds = 0.0, 0.0, 10
    for _ in range(rounds):
        x, y, new_x, new_y = waves()
        before += sg.vmap(loss, in_axes=(None, 0, 0))(model, new_x, new_y).mean().item() / rounds
        after += meta_loss(model, x, y, new_x, new_y).item() / rounds
    print(f"squared error on new waves: {before:.2f} before the step, and {after:.2f} after it")
    assert after < 0.7 * before


if __name__ == "__main__":
    main()
