"""DP-SGD (Abadi et al., 2016): no one image can move the weights much, and noise hides what it did.

Each example's gradient is clipped by itself, so `vmap(grad)` computes them all in one pass. This
shows the training step. A guarantee of privacy also needs Poisson sampling, an accountant, and
secure random numbers. The data is the 8x8 digits of Alpaydin and Kaynak (UCI), in scikit-learn.
"""

from typing import Literal as L, NewType, TypeAlias, TypeVarTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from tqdm import trange

import shapegrad as sg
from shapegrad import Tensor, f32, i64, nn, optim

STEPS, BATCH_SIZE = 100, 128
MAX_NORM = 1.0  # of one example's gradient
NOISE = 1.0  # its standard deviation, as a multiple of `MAX_NORM`

Batch = NewType("Batch", int)
Leading = TypeVarTuple("Leading")

Images: TypeAlias = Tensor[tuple[Batch, L[64]]]
Labels: TypeAlias = Tensor[tuple[Batch], i64]


class Mlp(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 32)
        self.out = nn.Linear(32, 10)

    def __call__(self, x: Tensor[tuple[*Leading, L[64]]]) -> Tensor[tuple[*Leading, L[10]]]:
        return self.out(self.hidden(x).tanh())


def loss(
    model: Mlp, image: Tensor[tuple[L[64]]], digit: Tensor[tuple[()], i64]
) -> Tensor[tuple[()]]:
    return nn.cross_entropy(model(image)[None], digit[None])


def clipped_gradient(
    model: Mlp, image: Tensor[tuple[L[64]]], digit: Tensor[tuple[()], i64]
) -> sg.Gradients:
    grads = sg.grad(loss)(model, image, digit)
    grads.clip_norm(MAX_NORM)
    return grads


def private_gradient(model: Mlp, x: Images, y: Labels) -> sg.Gradients:
    each = sg.vmap(clipped_gradient, in_axes=(None, 0, 0))(model, x, y)
    assert sg.vmap(sg.Gradients.norm)(each).max().item() < 1.001 * MAX_NORM
    grads = sg.Gradients()
    for w in model.parameters():
        total = each[w].sum(axis=0)  # `each[w]` is `(Batch, *w.shape)`
        grads[w] = (total + NOISE * MAX_NORM * sg.randn(w.shape)) / len(x)
    return grads


def as_tensors(pixels: NDArray[np.float64], digits: NDArray[np.int64]) -> tuple[Images, Labels]:
    n = Batch(len(pixels))
    return sg.tensor(pixels, shape=(n, 64), dtype=f32) / 8 - 1, sg.tensor(digits, (n,), i64)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(pixels))
    held_out, training = order[: len(order) // 5], order[len(order) // 5 :]

    sg.seed(0)
    model = Mlp()
    opt = optim.SGD(model, lr=optim.linear(2.0, STEPS))
    for _ in trange(STEPS):
        rows = rng.choice(training, BATCH_SIZE, replace=False)
        x, y = as_tensors(pixels[rows], digits[rows])
        opt.step(private_gradient(model, x, y))

    x, y = as_tensors(pixels[held_out], digits[held_out])
    accuracy = model(x).argmax(axis=1).eq(y).mean().item()
    print(f"accuracy on {len(held_out)} held-out images: {accuracy:.3f}")
    assert accuracy > 0.88


if __name__ == "__main__":
    main()
