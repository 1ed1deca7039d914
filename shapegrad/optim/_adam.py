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
    for weight, grad, (first, second, *most), step in zip(
        weights, grads, states, steps, strict=True
    ):
        if is_decoupled:
            weight *= 1 - lr * weight_decay
        elif weight_decay:
            grad = grad + weight_decay * weight
        update_moments(first, second, grad, beta1, beta2)
        if most:
            second = xp.maximum(most[0], second, out=most[0])
        deviation = xp.sqrt(second) / math.sqrt(1 - beta2**step) + eps
        weight -= lr / (1 - beta1**step) * first / deviation


class Adam(Optimizer):
    """Adam, with PyTorch's defaults. Its weight decay is added to the gradient."""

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
    """Adam with decoupled weight decay."""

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
