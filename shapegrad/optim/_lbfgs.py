"""`LBFGS`."""

import contextlib
import math
from dataclasses import dataclass
from typing import Literal, Self

from shapegrad._backends.backend import Backend
from shapegrad._core.context import context
from shapegrad._core.host import apply, uninterrupted
from shapegrad._core.memory import from_array
from shapegrad._core.spec import alike
from shapegrad._core.value import type_name
from shapegrad._ops.create import zeros
from shapegrad._rules.errors import AnomalyError, LinAlgError
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._module import AnyParameter
from shapegrad.optim._line_search import Point, strong_wolfe
from shapegrad.optim._objective import Closure, Objective, largest
from shapegrad.optim._optimizer import Optimizer, ParameterState, Rate, Trainable, Unused

__all__ = ["LBFGS"]

_MIN_CURVATURE = 1e-10  # a step with less curvature is left out of the history
_MIN_INTERVAL = 1e-9  # a line search stops once its interval, in the weights, is this short
_MAX_BACKTRACKS = 30  # how often a trial step is halved, while it finds no finite loss


def _state_names(count: int) -> list[str]:
    return ["step", "grad", *(f"{part}.{i}" for i in range(count) for part in ("steps", "changes"))]


@dataclass
class _History:
    """Some earlier steps, each with the change of the gradient over it and the product of those
    two; and the latest step, with the gradient before it."""

    pairs: list[tuple[AnyTensor, AnyTensor, AnyTensor]]
    step: AnyTensor
    grad: AnyTensor

    def direction(self, grad: AnyTensor, history_size: int) -> AnyTensor:
        """Runs the two-loop recursion. It records the gradient after the latest step, and returns
        minus that gradient times the estimate of the inverse Hessian."""
        change = grad - self.grad
        if (curvature := self.step @ change).item() > _MIN_CURVATURE:
            self.pairs = [*self.pairs, (self.step, change, curvature)][-history_size:]
        direction, alphas = -grad, []
        for step, change, curvature in reversed(self.pairs):
            alphas.append(step @ direction / curvature)
            direction = direction - alphas[-1] * change
        for _, change, curvature in self.pairs[-1:]:
            direction = direction * (curvature / (change @ change))
        for step, change, curvature in self.pairs:
            direction = direction + (alphas.pop() - change @ direction / curvature) * step
        return direction

    def stored(self) -> ParameterState:
        """The history as a checkpoint stores it. The number of pairs takes the place of the
        steps."""
        vectors = [self.step, self.grad, *(x for pair in self.pairs for x in pair[:2])]
        count = len(self.pairs)
        return ParameterState(_state_names(count), [x._array for x in vectors], count)

    @classmethod
    def of(cls, state: ParameterState, backend: Backend) -> Self:
        step, grad, *rest = (from_array(x, backend) for x in state.arrays)
        return cls([(a, b, a @ b) for a, b in zip(rest[::2], rest[1::2], strict=True)], step, grad)


class LBFGS(Optimizer):
    """Limited-memory BFGS, for a smooth loss that is the same each time it is computed.

    It takes all the parameters as one vector, so they need one dtype and one device, and cannot be
    in groups. Its history starts afresh when freezing or adding parameters changes the length of
    that vector.

    Args:
        params: A module, or a list of modules and parameters.
        lr: The length of each iteration's step, or the first to try; or a schedule over `step`s.
        max_iter: The most iterations in one `step`.
        max_eval: After this many calls of the closure, a `step` ends. The default is a quarter
            more than `max_iter`.
        tolerance_grad: A `step` ends when no element of the gradient is larger than this.
        tolerance_change: It also ends when the loss, or every weight, changes by less than this.
        history_size: How many iterations are remembered. Each takes two copies of the weights.
        line_search_fn: With `"strong_wolfe"`, each iteration searches for a good length.
        unused: With `"skip"`, a parameter that has no gradient is taken to have zeros.

    >>> w = nn.Parameter(sg.tensor([0.0, 0.0]))
    >>> opt = optim.LBFGS([w], line_search_fn="strong_wolfe")
    >>> opt.step(lambda: (w - sg.tensor([1.0, 2.0]).trace()).square().sum()).item()
    5.0
    >>> [round(x, 4) for x in w.tolist()]
    [1.0, 2.0]
    """

    def __init__(
        self,
        params: Trainable,
        lr: Rate = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
        *,
        unused: Unused = "error",
    ) -> None:
        super().__init__(params, lr, 0.0, unused)
        if self._groups:
            raise ValueError(
                f"{self._name}: all the parameters move along one line, so it takes no groups: "
                "pass the parameters themselves, and add any weight decay to the loss"
            )
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(
                f"{self._name}: line_search_fn must be None or 'strong_wolfe', "
                f"got {line_search_fn!r}"
            )
        self._searches = line_search_fn is not None
        self._max_iter = self._checked_count("max_iter", max_iter)
        max_eval = self._max_iter * 5 // 4 if max_eval is None else max_eval
        self._max_eval = self._checked_count("max_eval", max_eval)
        self._history_size = self._checked_count("history_size", history_size)
        self._tolerance_grad = self._checked("tolerance_grad", tolerance_grad)
        self._tolerance_change = self._checked("tolerance_change", tolerance_change)

    def step(self, closure: Closure) -> AnyTensor:  # type: ignore[override]
        """Runs up to `max_iter` iterations, each of which calls the closure at least once.

        If anything fails or interrupts it, the parameters and the history are put back as they
        were.

        Args:
            closure: A function that computes the scalar loss from the current parameters. It
                returns the traced loss, and unlike PyTorch's does not call `backward`. Or it
                returns the loss and its `Gradients`, as a compiled closure must.

        Returns:
            The loss before this step, of shape `()`, with no tape.

        Raises:
            AnomalyError: If a loss or a gradient is not finite. A line search first tries shorter
                steps, as it does when the closure raises `LinAlgError`.

        >>> w = nn.Parameter(sg.tensor([3.0]))
        >>> optim.LBFGS([w]).step(lambda: (w - 1).square().sum()).item()
        4.0
        >>> round(w.item(), 3)
        1.0
        """
        op = f"{self._name}.step"
        context.interpreter.refuse_capture(
            op,
            "it decides by values how often to call its closure. Compile only the closure, and "
            "return `loss, loss.backward()` from that",
        )
        if not callable(closure):
            raise TypeError(
                f"{op}: pass a function that computes the loss, got {type_name(closure)}: "
                "write step(lambda: loss_of(model))"
            )
        if not (parameters := self._trainable()):
            raise ValueError(f"{op}: all the parameters are frozen: unfreeze some")
        alike(op, *(x._spec for x in parameters))
        objective = Objective(op, closure, parameters, self._matched)
        weights, states, steps = objective.weights(), self._states, self._steps
        state, history = states.get(parameters[0]), None
        if state is not None and state.arrays[0].shape == weights.shape:
            history = _History.of(state, weights._spec.backend)
        loss, grad = objective.evaluate()
        try:
            history = self._iterate(objective, weights, loss.item(), grad, history)
            stored = {} if history is None else {parameters[0]: history.stored()}
            apply([(self, "_states", stored), (self, "_steps", steps + 1)])
        except BaseException:
            uninterrupted(lambda: objective.move_to(weights))
            apply([(self, "_states", states), (self, "_steps", steps)])
            raise
        return loss

    def _iterate(
        self,
        objective: Objective,
        weights: AnyTensor,
        loss: float,
        grad: AnyTensor,
        history: _History | None,
    ) -> _History | None:
        lr, tolerance = self.lr, self._tolerance_change
        for iteration in range(1, self._max_iter + 1):
            if largest(grad) <= self._tolerance_grad:
                break
            if history is None:
                direction, length = -grad, lr / max(1, grad.abs().sum().item())
                history = _History([], direction, grad)
            else:
                direction, length = history.direction(grad, self._history_size), lr
            start = Point(0, loss, (grad @ direction).item(), grad)
            objective.check_finite("the direction", start.slope)
            history.step, history.grad = length * direction, grad
            if start.slope > -tolerance:
                break
            if self._searches:
                length, loss, _, grad = self._search(objective, weights, direction, start, length)
                history.step = length * direction
            objective.move_to(weights := weights + history.step)
            if iteration == self._max_iter:
                break
            if not self._searches:
                value, grad = objective.evaluate()
                loss = value.item()
            has_stalled = largest(history.step) <= tolerance or abs(loss - start.loss) < tolerance
            if has_stalled or objective.calls >= self._max_eval:
                break
        return history

    def _search(
        self,
        objective: Objective,
        weights: AnyTensor,
        direction: AnyTensor,
        start: Point,
        length: float,
    ) -> Point:
        def point_at(length: float) -> Point:
            objective.move_to(weights + length * direction)
            loss, grad = objective.evaluate()
            return Point(length, loss.item(), (grad @ direction).item(), grad)

        def probe(length: float, sound: Point) -> Point:
            for _ in range(_MAX_BACKTRACKS):
                with contextlib.suppress(AnomalyError, LinAlgError):
                    return point_at(length)
                length = (length + sound.length) / 2
            return point_at(length)

        resolution = _MIN_INTERVAL / (largest(direction) or math.inf)
        return strong_wolfe(
            start, length, probe, lambda: objective.calls <= self._max_eval, resolution
        )

    def _trainable(self) -> list[AnyParameter]:
        return [x for x in self._parameters() if x.requires_grad]

    def _saved_like(self, parameter: AnyParameter, count: int) -> dict[str, AnyTensor]:
        """The whole history is kept under the first parameter."""
        size = sum(x.size for x in self._trainable())
        vector = zeros((size,), parameter.dtype, parameter.device)
        return dict.fromkeys(_state_names(min(count, self._history_size)), vector)
