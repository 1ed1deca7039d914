"""Deep Q-learning with a target network, balancing a pole on a cart.

The target network's output is a constant of the loss. Leave out its `detach()`, and shapegrad
raises rather than guess whether that was meant.
"""

import argparse
import copy
import math
from pathlib import Path
from typing import Final, Literal as L, NewType, TypeAlias

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import shapegrad as sg
from shapegrad import Tensor, bool_, f32, i64, nn, optim

LONGEST: Final = 200  # steps in an episode
DISCOUNT: Final = 0.98

Batch = NewType("Batch", int)
State: TypeAlias = tuple[float, float, float, float]  # position, speed, angle, angular speed
Network: TypeAlias = nn.Layer[tuple[Batch, L[4]], tuple[Batch, L[2]]]

rng = np.random.default_rng(0)


def start() -> State:
    a, b, c, d = rng.uniform(-0.05, 0.05, 4)
    return a, b, c, d


def moved(state: State, action: int) -> tuple[State, bool]:
    """The state 20 ms after a push left or right, and whether the pole has fallen. The equations
    are those of Barto, Sutton and Anderson (1983), without friction."""
    x, speed, angle, spin = state
    push = ((10 if action else -10) + 0.05 * spin**2 * math.sin(angle)) / 1.1
    turn = (9.8 * math.sin(angle) - math.cos(angle) * push) / (2 / 3 - math.cos(angle) ** 2 / 22)
    drive = push - turn * math.cos(angle) / 22
    after = x + 0.02 * speed, speed + 0.02 * drive, angle + 0.02 * spin, spin + 0.02 * turn
    return after, abs(after[0]) > 2.4 or abs(after[2]) > math.radians(12)


class Memory:
    def __init__(self, size: int) -> None:
        self.rows, self.count = np.zeros((size, 10), np.float32), 0

    def add(self, state: State, action: int, after: State, has_fallen: bool) -> None:
        self.rows[self.count] = (*state, action, *after, has_fallen)
        self.count += 1

    def sample(self, n: Batch) -> Tensor[tuple[Batch, L[10]]]:
        return sg.tensor(self.rows[rng.integers(0, self.count, n)], shape=(n, 10), dtype=f32)


def best_action(online: Network, state: State) -> int:
    return int(online(sg.tensor([state], shape=(Batch(1), 4), dtype=f32)).argmax())


def loss_of(
    online: Network, target: Network, rows: Tensor[tuple[Batch, L[10]]]
) -> Tensor[tuple[()], f32, sg.Cpu, sg.OwnedTape]:
    state, action, after, has_fallen = (
        rows[:, :4],
        rows[:, 4:5].astype(i64),
        rows[:, 5:9],
        rows[:, 9:].astype(bool_),
    )
    later = target(after).gather(1, online(after).argmax(axis=1, keepdims=True)).detach()
    wanted = 1 + DISCOUNT * later.masked_fill(has_fallen, 0)
    return nn.huber_loss(online(state.trace(requires_grad=False)).gather(1, action), wanted)


def played(online: Network) -> int:
    state = start()
    for step in range(LONGEST):
        state, has_fallen = moved(state, best_action(online, state))
        if has_fallen:
            return step
    return LONGEST


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--picture", type=Path, default=Path("dqn.png"))
    options = parser.parse_args()

    sg.seed(0)
    online = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 2)
    )
    target = copy.deepcopy(online)
    opt = optim.Adam(online, lr=optim.linear(1e-3, options.steps))

    memory, state, lengths = Memory(options.steps), start(), [0]
    best_score, best = 0, online.state_dict()
    for step in trange(options.steps):
        explores = rng.random() < max(0.05, 1 - 5 * step / options.steps)
        action = int(rng.integers(2)) if explores else best_action(online, state)
        after, has_fallen = moved(state, action)
        memory.add(state, action, after, has_fallen)
        state, lengths[-1] = after, lengths[-1] + 1
        if has_fallen or lengths[-1] == LONGEST:
            state = start()
            lengths.append(0)

        opt.step(loss_of(online, target, memory.sample(Batch(64))).backward())
        if step % 100 == 0:
            target.load_state_dict(online.state_dict())
        if step % 500 == 499 and (score := sum(played(online) for _ in range(10))) >= best_score:
            best_score, best = score, online.state_dict()  # Q-learning also forgets

    online.load_state_dict(best)
    figure = Figure(layout="constrained")
    figure.add_subplot(xlabel="episode", ylabel="steps balanced").plot(lengths[:-1])
    figure.savefig(options.picture)
    mean = np.mean([played(online) for _ in range(20)])
    print(f"steps balanced, of {LONGEST}: {mean:.1f} on average. The curve: {options.picture}")


if __name__ == "__main__":
    main()
