"""`Adagrad`."""

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["Adagrad"]


@kernel("adagrad", writes=(0, 2))
def _ADAGRAD(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    lr_decay: float,
    eps: float,
) -> None:
    lr, weight_decay, *steps = numbers.tolist()
    for weight, grad, (squares,), step in zip(weights, grads, states, steps, strict=True):
        if weight_decay:
            grad = grad + weight_decay * weight
        squares += grad * grad
        weight -= lr / (1 + (step - 1) * lr_decay) * grad / (xp.sqrt(squares) + eps)


class Adagrad(Optimizer):
    """Adagrad, which divides each gradient element by the root of the sum of its squares so far.

    A step computes `sum += g * g`, and then `w -= lr * g / (sqrt(sum) + eps)`. With no weight
    decay, it writes only the rows of an embedding table that the gradient reached.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        lr_decay: After `n` steps, the rate is divided by `1 + n * lr_decay`.
        weight_decay: `weight_decay * w` is added to the gradient.
        initial_accumulator_value: The value that `sum` starts from.
        eps: What is added to the denominator.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    >>> w = nn.Parameter(sg.tensor([3.0, -1.0]))
    >>> optim.Adagrad([w], lr=0.5).step((w * w).sum().trace().backward())
    >>> w.tolist()
    [2.5, -0.5]
    """

    _kernel = _ADAGRAD

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, weight_decay, unused)
        self._settings = self._checked("lr_decay", lr_decay), self._checked("eps", eps)
        self._state_names = ["sum"]
        self._state_start = self._checked("initial_accumulator_value", initial_accumulator_value)

    @staticmethod
    def _skips_other_rows(weight_decay: float, *settings: float) -> bool:
        return not weight_decay
