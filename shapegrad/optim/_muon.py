"""`Muon`."""

import math
from typing import Literal

from shapegrad._ops import arguments
from shapegrad._ops.create import zeros_like
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import show
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.optim._custom import Step
from shapegrad.optim._optimizer import Optimizer, Rate, Trainable, Unused

__all__ = ["Muon"]


class Muon(Optimizer):
    """Muon, which is momentum for matrices, with each step's singular values brought near to one.

    The Newton-Schulz iteration that does this runs in the parameter's dtype. PyTorch's runs in
    `bf16`, so its steps differ from these by about a hundredth.

    Args:
        params: Matrices, and groups of them. Any other trainable parameter is an error: give
            those to a second optimizer, such as `AdamW`, and step both with the same gradients.
        lr: The learning rate, or a schedule.
        weight_decay: A step shrinks each weight by the fraction `lr * weight_decay`.
        momentum: The decay rate of the running mean of the gradient.
        nesterov: Whether a step mixes the gradient into that mean once more.
        ns_coefficients: The coefficients of the first, third and fifth powers in the iteration.
        eps: The least norm that a step is divided by, before the iteration.
        ns_steps: The number of iterations, below 100.
        adjust_lr_fn: The rate of an `(m, n)` matrix is multiplied by `sqrt(max(1, m / n))`, or
            with `"match_rms_adamw"` by `0.2 * sqrt(max(m, n))`, so that AdamW's rates suit it.
        unused: With `"skip"`, a parameter that has no gradient is left alone.

    >>> layer = nn.Linear(3, 2)
    >>> optimizers = optim.Muon([layer.weight], lr=0.02), optim.AdamW([layer.bias])
    >>> grads = layer(sg.randn((4, 3)).trace()).square().mean().backward()
    >>> for opt in optimizers:
    ...     opt.step(grads)
    """

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: Literal["original", "match_rms_adamw"] | None = None,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, weight_decay, unused)
        op = self._name
        self._momentum, self._eps = self._checked("momentum", momentum), self._checked("eps", eps)
        self._nesterov = arguments.flag(op, "nesterov", nesterov)
        self._coefficients = [arguments.number(op, "a coefficient", x) for x in ns_coefficients]
        if len(self._coefficients) != 3 or not all(map(math.isfinite, self._coefficients)):
            raise ValueError(
                f"{op}: ns_coefficients must be 3 finite numbers, got {ns_coefficients}"
            )
        self._iterations = self._checked_count("ns_steps", ns_steps, least=0, below=100)
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(
                f"{op}: adjust_lr_fn must be 'original' or 'match_rms_adamw', got {adjust_lr_fn!r}"
            )
        self._matches_adamw = adjust_lr_fn == "match_rms_adamw"
        for parameter, (place, _) in self._parameters().items():
            if parameter.requires_grad:
                self._check_matrix(f"parameter {place}", parameter)

    def _check_matrix(self, what: str, weight: AnyTensor) -> None:
        if weight.ndim != 2:
            raise ShapeError(
                f"{self._name}: it trains only matrices, and {what} has shape "
                f"{show(weight.shape)}: pass [p for p in model.parameters() if p.ndim == 2], and "
                "give the others to a second optimizer, such as AdamW"
            )

    def initial_state(self, weight: AnyTensor) -> dict[str, AnyTensor]:
        """Makes the momentum of one matrix, which starts at zero.

        Args:
            weight: The parameter's values, of shape `(m, n)`.

        Returns:
            A dict whose `"momentum_buffer"` is zeros of shape `(m, n)`.

        >>> w = nn.Parameter(sg.ones((1, 2)))
        >>> optim.Muon([w]).initial_state(w)["momentum_buffer"].tolist()
        [[0.0, 0.0]]
        """
        self._check_matrix("a parameter that was added or unfrozen", weight)
        return {"momentum_buffer": zeros_like(weight)}

    def update(
        self, weight: AnyTensor, grad: AnyTensor, state: dict[str, AnyTensor], step: Step
    ) -> AnyTensor:
        """Computes one matrix's new values, from its orthogonalised momentum and the weight decay.

        `step` calls it for each parameter. It does not write the parameter itself.

        Args:
            weight: The parameter's values, of shape `(m, n)`.
            grad: Its gradient, of the same shape.
            state: The dict from `initial_state`, in which `"momentum_buffer"` is replaced.
            step: The learning rate, the weight decay and the number of this step.

        Returns:
            The new values, of shape `(m, n)`.

        >>> w = nn.Parameter(sg.zeros((1, 1)))
        >>> opt = optim.Muon([w])
        >>> step = optim.Step(lr=sg.tensor(1.0), weight_decay=sg.tensor(0.0), number=sg.tensor(1.0))
        >>> new = opt.update(w.detach(), sg.tensor([[500.0]]), opt.initial_state(w), step)
        >>> round(new.item(), 1)  # the size of the gradient does not matter
        -0.7
        """
        fresh = (1 - self._momentum) * grad
        average = state["momentum_buffer"] = self._momentum * state["momentum_buffer"] + fresh
        change = self._momentum * average + fresh if self._nesterov else average
        rows, columns = weight.shape
        change = (
            self._orthogonalised(change.T).T if rows > columns else self._orthogonalised(change)
        )
        if self._matches_adamw:
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / max(columns, 1)))
        return weight * (1 - step.lr * step.weight_decay) - change * (step.lr * scale)

    def _orthogonalised(self, wide: AnyTensor) -> AnyTensor:
        """Each iteration applies an odd polynomial to the singular values, which start below 1."""
        first, third, fifth = self._coefficients
        wide = wide / wide.norm().maximum(self._eps)
        for _ in range(self._iterations):
            gram = wide @ wide.T
            wide = first * wide + (third * gram + fifth * (gram @ gram)) @ wide
        return wide
