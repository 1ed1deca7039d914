"""`RMSprop`."""

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import arguments
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["RMSprop"]


@kernel("rmsprop", writes=(0, 2))
def _RMSPROP(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    alpha: float,
    eps: float,
    momentum: float,
    centered: bool,
) -> None:
    lr, weight_decay, *_ = numbers.tolist()
    for weight, grad, state in zip(weights, grads, states, strict=True):
        if weight_decay:
            grad = grad + weight_decay * weight
        variance = state[0]
        variance *= alpha
        variance += (1 - alpha) * grad * grad
        if centered:
            state[1] += (1 - alpha) * (grad - state[1])
            # The difference may round to below zero. If both terms overflow, it is infinite.
            difference = xp.maximum(variance - state[1] * state[1], 0)
            variance = xp.where(xp.isinf(variance), variance, difference)
        change = grad / (xp.sqrt(variance) + eps)
        if momentum:
            state[-1] *= momentum
            change = xp.add(state[-1], change, out=state[-1])
        weight -= lr * change


class RMSprop(Optimizer):
    """RMSprop, with PyTorch's defaults."""

    _kernel = _RMSPROP

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, weight_decay, unused)
        momentum = self._checked("momentum", momentum)
        centered = arguments.flag(self._name, "centered", centered)
        alpha, eps = self._checked("alpha", alpha, below=1), self._checked("eps", eps)
        self._settings = alpha, eps, momentum, centered
        self._state_names = (
            ["square_avg"] + ["grad_avg"] * centered + ["momentum_buffer"] * bool(momentum)
        )
