"""`AdamW`."""

import math

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad.optim._optimizer import Optimizer, Trainable, Unused


@kernel("adamw")
def _ADAMW(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    steps: list[int],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    for weight, grad, (first, second), step in zip(weights, grads, states, steps, strict=True):
        first *= beta1
        first += (1 - beta1) * grad
        second *= beta2
        second += (1 - beta2) * grad * grad
        deviation = xp.sqrt(second) / math.sqrt(1 - beta2**step) + eps
        weight *= 1 - lr * weight_decay
        weight -= lr / (1 - beta1**step) * first / deviation


class AdamW(Optimizer):
    """Adam with decoupled weight decay, and PyTorch's defaults.

    `unused="skip"` leaves alone a trainable parameter that has no gradient, and keeps no state
    for it, where the default is to raise.
    """

    _kernel = _ADAMW

    def __init__(
        self,
        params: Trainable,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, unused)
        beta1, beta2 = betas
        self._beta1 = self._checked("betas[0]", beta1, below=1)
        self._beta2 = self._checked("betas[1]", beta2, below=1)
        self._eps = self._checked("eps", eps)
        self._weight_decay = self._checked("weight_decay", weight_decay)

    def _settings(self) -> tuple[float | bool, ...]:
        return self._beta1, self._beta2, self._eps, self._weight_decay

    def _state_count(self) -> int:
        return 2
