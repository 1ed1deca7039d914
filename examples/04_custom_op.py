"""An operation of one's own: Lambert's W, the w for which w * exp(w) = x.

It is found by iteration, in NumPy. Its derivative comes from the equation, and not from the
iterations, so none of those is saved.
"""

from typing import Any, TypeVar

import numpy as np

import shapegrad as sg
from shapegrad import Cpu, Tensor, f64

S = TypeVar("S", bound=tuple[Any, ...])
T = TypeVar("T", bound=sg.Tape)


def solve(x: Tensor[S, f64, Cpu, T]) -> Tensor[S, f64, Cpu, T]:
    target = x.detach().numpy()
    w = np.log1p(target)
    for _ in range(20):  # Newton's method
        w = w - (w - target * np.exp(-w)) / (1 + w)
    result: Tensor[S, f64] = sg.tensor(w, shape=x.shape, dtype=f64)
    return result.retaped(x)


def slope(grad: Tensor[S, f64, Cpu, T], w: Tensor[S, f64, Cpu, T]) -> Tensor[S, f64, Cpu, T]:
    return grad / (w.exp() * (1 + w))  # in tensor operations, so it has derivatives too


lambert_w = sg.custom_op(solve, slope, name="lambert_w", reads="output")


def main() -> None:
    x = sg.linspace(0, 5, 6, dtype=f64).trace()
    identity = lambert_w(x) * lambert_w(x).exp()
    print(sg.explain(identity.sum()))

    assert (identity - x).abs().max().item() < 1e-12
    assert (sg.gradient(identity, x) - 1).abs().max().item() < 1e-12
    sg.gradcheck(lambert_w, x, order=3)
    print("\nthe first three derivatives agree with finite differences")


if __name__ == "__main__":
    main()
