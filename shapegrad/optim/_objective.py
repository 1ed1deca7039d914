"""A user's closure, as a function of one vector that holds all the trainable parameters."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad._core.value import type_name
from shapegrad._ops.create import zeros_like
from shapegrad._ops.join import concat
from shapegrad._rules import shapes
from shapegrad._rules.errors import AnomalyError, TapeError
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import AnyParameter

Closure: TypeAlias = Callable[[], AnyTensor | tuple[AnyTensor, Gradients]]

_RESULTS = (
    "The closure must return the traced loss, without calling backward; or, as a compiled one "
    "must, `loss, loss.backward()`"
)


class Objective:
    def __init__(
        self,
        op: str,
        closure: Closure,
        parameters: Sequence[AnyParameter],
        check: Callable[[Gradients], object],
    ) -> None:
        self._op, self._closure, self._parameters, self._check = op, closure, parameters, check
        self.calls = 0

    def weights(self) -> AnyTensor:
        return concat([x.detach().flatten() for x in self._parameters])

    def move_to(self, weights: AnyTensor) -> None:
        start = 0
        for parameter in self._parameters:
            parameter.assign(weights[start : start + parameter.size].reshape(parameter.shape))
            start += parameter.size

    def evaluate(self) -> tuple[AnyTensor, AnyTensor]:
        """The loss and its gradient, where the parameters now are. Both are finite."""
        self.calls += 1
        loss, grads = self._with_gradients(self._closure())
        self._check(grads)
        parts = (grads[x] if x in grads else zeros_like(x) for x in self._parameters)
        grad = concat([x.detach().flatten() for x in parts])
        self.check_finite("the loss", loss.item())
        self.check_finite("the gradient", largest(grad))
        return loss.detach(), grad

    def check_finite(self, what: str, number: float) -> None:
        if not math.isfinite(number):
            raise AnomalyError(
                f"{self._op}: {what} is not finite, and nothing was changed: if a step went too "
                "far, lower lr or pass line_search_fn='strong_wolfe'; or find the cause with "
                "sg.detect_anomaly()"
            )

    def _with_gradients(self, result: object) -> tuple[AnyTensor, Gradients]:
        match result:
            case (Tensor() as loss, Gradients() as grads):
                shapes.scalar(self._op, loss.shape)
                return loss, grads
            case Tensor():
                shapes.scalar(self._op, result.shape)
                try:
                    traced = result if result._status.is_taped else result.trace()
                    return result, traced.backward(wrt=self._parameters)
                except TapeError as error:
                    raise TapeError(f"{self._op}: {error}. {_RESULTS}") from None
        raise TypeError(f"{self._op}: the closure gave {type_name(result)}. {_RESULTS}")


def largest(vector: AnyTensor) -> float:
    """The greatest magnitude of an element."""
    return float(vector.norm(ord=math.inf).item())
