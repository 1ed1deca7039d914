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
    """RMSprop, which divides the gradient by the root of a running mean of its square.

    A step computes `v = alpha * v + (1 - alpha) * g * g`, and then `w -= lr * g / (sqrt(v) + eps)`.
    `v` starts at zero, with no bias correction. The defaults are PyTorch's.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        alpha: The decay rate of `v`, at least 0 and below 1.
        eps: What is added to the denominator.
        weight_decay: `weight_decay * w` is added to the gradient.
        momentum: The decay rate of a running sum of the divided gradients, by which `w` then moves.
            With 0, no sum is kept.
        centered: Whether the square of the gradient's running mean is subtracted from `v`, which
            makes it a variance.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    >>> w = nn.Parameter(sg.tensor([3.0]))
    >>> optim.RMSprop([w], lr=0.1, alpha=0.75).step((w * w).sum().trace().backward())
    >>> round(w.item(), 3)  # 3 - 0.1 / sqrt(1 - 0.75)
    2.8
    """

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
