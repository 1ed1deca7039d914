"""`SGD`."""

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops import arguments
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["SGD"]


@kernel("sgd", writes=(0, 2))
def _SGD(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    momentum: float,
    dampening: float,
    nesterov: bool,
) -> None:
    lr, weight_decay, *steps = numbers.tolist()
    for weight, grad, state, step in zip(weights, grads, states, steps, strict=True):
        if weight_decay:
            grad = grad + weight_decay * weight
        if momentum:
            (velocity,) = state
            velocity *= momentum
            velocity += grad if step == 1 else (1 - dampening) * grad
            grad = grad + momentum * velocity if nesterov else velocity
        weight -= lr * grad


class SGD(Optimizer):
    """Stochastic gradient descent, which computes `w -= lr * g`.

    With momentum, it computes `v = momentum * v + (1 - dampening) * g`, and then `w -= lr * v`. As
    in PyTorch, whose defaults these are, the first step sets `v = g`. With neither momentum nor
    weight decay, a step writes only the rows of an embedding table that the gradient reached.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        momentum: The decay rate of the velocity `v`. With 0, no velocity is kept.
        dampening: The fraction of each gradient that is left out of `v`.
        weight_decay: `weight_decay * w` is added to the gradient.
        nesterov: Whether a step is `lr * (g + momentum * v)`. It needs momentum, and no dampening.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    >>> w = nn.Parameter(sg.tensor([1.0]))
    >>> optim.SGD([w], lr=0.25).step((w * w).sum().trace().backward())
    >>> w.tolist()
    [0.5]
    """

    _kernel = _SGD

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, weight_decay, unused)
        momentum = self._checked("momentum", momentum)
        dampening = self._checked("dampening", dampening)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a momentum, and no dampening")
        self._settings = momentum, dampening, arguments.flag("SGD", "nesterov", nesterov)
        self._state_names = ["momentum_buffer"] * bool(momentum)

    @staticmethod
    def _skips_other_rows(weight_decay: float, *settings: float) -> bool:
        return not weight_decay and not settings[0]  # the first setting is the momentum
