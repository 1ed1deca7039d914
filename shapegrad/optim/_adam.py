"""`Adam` and `AdamW`."""

import math
from typing import ClassVar

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import arguments
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["Adam", "AdamW"]


def update_moments(first: Array, second: Array, grad: Array, beta1: float, beta2: float) -> None:
    first *= beta1
    first += (1 - beta1) * grad
    second *= beta2
    second += (1 - beta2) * grad * grad


def checked_betas(optimizer: Optimizer, betas: tuple[float, float]) -> tuple[float, float]:
    beta1, beta2 = betas
    check = optimizer._checked
    return check("betas[0]", beta1, below=1), check("betas[1]", beta2, below=1)


@kernel("adam", writes=(0, 2))
def _ADAM(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    beta1: float,
    beta2: float,
    eps: float,
    is_decoupled: bool,
) -> None:
    lr, weight_decay, *steps = numbers.tolist()
    for weight, grad, (first, second, *amsgrad), step in zip(
        weights, grads, states, steps, strict=True
    ):
        if is_decoupled:
            weight *= 1 - lr * weight_decay
        elif weight_decay:
            grad = grad + weight_decay * weight
        update_moments(first, second, grad, beta1, beta2)
        if amsgrad:
            second = xp.maximum(amsgrad[0], second, out=amsgrad[0])
        deviation = xp.sqrt(second) / math.sqrt(1 - beta2**step) + eps
        weight -= lr / (1 - beta1**step) * first / deviation


class Adam(Optimizer):
    """Adam, which scales each step by running means of the gradient and of its square.

    Step `t` computes `m = beta1 * m + (1 - beta1) * g` and `v = beta2 * v + (1 - beta2) * g * g`,
    and then `w -= lr * m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + eps)`. Both means start at
    zero. The defaults are PyTorch's.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        betas: The decay rates of the running means of the gradient and of its square, each at least
            0 and below 1.
        eps: What is added to the denominator.
        weight_decay: `weight_decay * w` is added to the gradient. `AdamW` decouples it.
        amsgrad: Whether the denominator uses the largest mean square so far.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    The first step moves each weight by `lr`, whatever the size of its gradient:

    >>> w = nn.Parameter(sg.tensor([100.0, -1.0]))
    >>> optim.Adam([w], lr=0.1).step((w * w).sum().trace().backward())
    >>> [round(x, 3) for x in w.tolist()]
    [99.9, -0.9]
    """

    _kernel = _ADAM
    _is_decoupled: ClassVar[bool] = False

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, weight_decay, unused)
        self._settings = *checked_betas(self, betas), self._checked("eps", eps), self._is_decoupled
        self._state_names = ["exp_avg", "exp_avg_sq"]
        self._state_names += ["max_exp_avg_sq"] * arguments.flag(self._name, "amsgrad", amsgrad)


class AdamW(Adam):
    """Adam with decoupled weight decay, which shrinks the weights and leaves the gradient alone.

    A step computes `w *= 1 - lr * weight_decay`, and then moves `w` as `Adam` does. The defaults
    are PyTorch's. Biases decay too, unless a `Group` exempts them.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        betas: The decay rates of the running means of the gradient and of its square, each at least
            0 and below 1.
        eps: What is added to the denominator.
        weight_decay: A step shrinks each weight by the fraction `lr * weight_decay`.
        amsgrad: Whether the denominator uses the largest mean square so far.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    >>> w = nn.Parameter(sg.tensor([10.0]))
    >>> optim.AdamW([w], lr=0.1, weight_decay=0.5).step(w.sum().trace().backward())
    >>> round(w.item(), 3)  # 10 * (1 - 0.1 * 0.5) - 0.1
    9.4
    """

    _is_decoupled = True

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, unused=unused)
