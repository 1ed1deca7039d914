"""A physics-informed network. It learns u'' = -u, u(0) = 0, u'(0) = 1 from no data at all.

The loss holds the network's second derivative, so each step takes a third.
"""

import math
from typing import Literal as L, NewType, TypeAlias

from tqdm import trange

import shapegrad as sg
from shapegrad import Cpu, OwnedTape, Tensor, f32, nn, optim

Points = NewType("Points", int)
Column: TypeAlias = Tensor[tuple[Points, L[1]], f32, Cpu, OwnedTape]

END, STEPS = 2 * math.pi, 2000


class Solution(nn.Module):
    def __init__(self) -> None:
        self.net = nn.Sequential(
            nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
        )

    def __call__(self, t: Column) -> Column:
        return self.net(t - END / 2)


def times(count: int) -> Column:
    column: Tensor[tuple[Points, L[1]]] = sg.linspace(0, END, count).reshape((Points(count), 1))
    return column.trace()


def main() -> None:
    sg.seed(0)
    model = Solution()
    opt = optim.AdamW(model, weight_decay=0)

    for step in trange(STEPS):
        t = times(64)
        u = model(t)
        velocity = sg.gradient(u, t, create_graph=True)  # each u depends on its own t alone
        acceleration = sg.gradient(velocity, t, create_graph=True)
        loss = (acceleration + u).square().mean() + u[0, 0] ** 2 + (velocity[0, 0] - 1) ** 2

        opt.lr = 0.01 * (1 - step / STEPS)
        opt.step(loss.backward(wrt=model))

    t = times(1000)
    error = (model(t) - t.sin()).abs().max().item()
    print(f"largest difference from sin(t), from 0 to 2 pi: {error:.5f}")
    assert error < 0.01


if __name__ == "__main__":
    main()
