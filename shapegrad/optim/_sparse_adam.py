"""`SparseAdam`."""

import math

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad.optim._adam import checked_betas, update_moments
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["SparseAdam"]


@kernel("sparse_adam", writes=(0, 2))
def _SPARSE_ADAM(
    xp: Namespace,
    weights: list[Array],
    grads: list[Array],
    states: list[list[Array]],
    numbers: Array,
    beta1: float,
    beta2: float,
    eps: float,
) -> None:
    lr, weight_decay, *steps = numbers.tolist()
    for weight, grad, (first, second), step in zip(weights, grads, states, steps, strict=True):
        if weight_decay:
            grad = grad + weight_decay * weight
        update_moments(first, second, grad, beta1, beta2)
        rate = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        weight -= rate * first / (xp.sqrt(second) + eps)


class SparseAdam(Optimizer):
    """Adam on only those rows of an embedding table that a gradient reached, as in PyTorch.

    The other rows keep their weights and their moments. A dense gradient reaches every row, so one
    optimizer serves a whole model. The weight decay of a `Group` is added to the gradient of the
    rows that were reached.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        betas: The decay rates of the running means of the gradient and of its square, each at least
            0 and below 1.
        eps: What is added to the root of the mean square, before its bias is corrected.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone.

    >>> table = nn.Parameter(sg.zeros((4, 1)))
    >>> opt = optim.SparseAdam([table], lr=0.5)
    >>> for row in (0, 2):
    ...     opt.step(table[sg.tensor([row]).trace()].sum().backward())
    >>> [round(x, 2) for x in table.flatten().tolist()]
    [-0.5, 0.0, -0.37, 0.0]
    """

    _kernel = _SPARSE_ADAM
    _needs_rows = True

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, 0.0, unused)
        self._settings = *checked_betas(self, betas), self._checked("eps", eps)
        self._state_names = ["exp_avg", "exp_avg_sq"]

    @staticmethod
    def _skips_other_rows(weight_decay: float, *settings: float) -> bool:
        return True
