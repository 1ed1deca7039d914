"""Trains a small MLP to read handwritten digits.

The data is the 8x8 digits of Alpaydin and Kaynak (UCI), which ship with scikit-learn.
"""

from typing import Literal as L, NewType, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from tqdm import trange

import shapegrad as sg
from shapegrad import Cpu, Tensor, f32, i64, nn, optim

EPOCHS = 60
BATCH_SIZE = 32
WANTED_ACCURACY = 0.96

Batch = NewType("Batch", int)  # a named size, known only at run time
B = TypeVar("B", bound=int)
T = TypeVar("T", bound=sg.Tape)  # one model serves training and inference

Images: TypeAlias = Tensor[tuple[Batch, L[64]]]
Labels: TypeAlias = Tensor[tuple[Batch], i64]


class Mlp(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 128)
        self.out = nn.Linear(128, 10)

    def __call__(
        self, x: Tensor[tuple[B, L[64]], f32, Cpu, T]
    ) -> Tensor[tuple[B, L[10]], f32, Cpu, T]:
        return self.out(self.hidden(x).relu())


def as_tensors(pixels: NDArray[np.float64], digits: NDArray[np.int64]) -> tuple[Images, Labels]:
    """Sizes are checked here, once. From here on they are types."""
    n = Batch(len(pixels))
    return sg.tensor(pixels, shape=(n, 64), dtype=f32) / 16, sg.tensor(digits, (n,), i64)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(pixels))
    held_out, training = order[: len(order) // 5], order[len(order) // 5 :]

    sg.seed(0)
    model = Mlp()
    opt = optim.AdamW(model, lr=3e-3)
    progress = trange(EPOCHS, desc="training", unit="epoch")
    for _ in progress:
        for rows in np.array_split(rng.permutation(training), len(training) // BATCH_SIZE):
            x, y = as_tensors(pixels[rows], digits[rows])
            loss = nn.cross_entropy(model(x.trace()), y)
            opt.step(loss.backward(wrt=model))
            progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)

    x, y = as_tensors(pixels[held_out], digits[held_out])
    accuracy = model(x).argmax(axis=1).eq(y).mean().item()
    print(f"accuracy on {len(held_out)} held-out images: {accuracy:.3f}")
    if accuracy < WANTED_ACCURACY:
        raise SystemExit(f"expected an accuracy of at least {WANTED_ACCURACY}")


if __name__ == "__main__":
    main()
