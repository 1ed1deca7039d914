"""The `Interpreter` under which followed code calls the library."""

from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import Array
from shapegrad._core.abstract import Abstract, abstract_tensor
from shapegrad._core.gradients import GradientStore
from shapegrad._core.primitive import Call
from shapegrad._core.record import variables_of
from shapegrad._core.status import DATA, NEEDS_GRAD, TAPED
from shapegrad._core.tape import Node
from shapegrad._core.value import Value
from shapegrad._follow import heap, hidden_sizes, indices, risks
from shapegrad._follow.heap import Kind
from shapegrad._follow.state import run
from shapegrad._rules.cases import is_exploring


class Following(Abstract):
    """Abstract evaluation that also knows the range of some indices, and runs no derivative."""

    # How many gradients were put on a tape. Such a tape lacks the operations that compute them.
    recorded_gradients = 0

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        run.spend(2)
        outputs = super().evaluate(call, inputs)
        for overrun in indices.follow(call, inputs, outputs):
            risks.note(overrun)
        return outputs

    def size_from_values(self, op: str, x: Value) -> Any:
        return hidden_sizes.count_trues(x) if is_exploring() else None

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        """A gradient has the type of its tensor, so there is nothing to work out."""
        heap.will_change(Kind.FIELD, node, "backward")  # the pass is about to release it
        variables = variables_of(node)
        if variables is None:
            return super().differentiate(node, grads)
        for variable in variables:
            slot = grads.try_alloc_for(variable)
            if slot is not None and slot.value is None:
                status = DATA if grads.origin is None else TAPED | NEEDS_GRAD
                slot.value, slot.is_own = abstract_tensor(variable.spec, status), True
                slot.value._node = grads.origin
                Following.recorded_gradients += grads.origin is not None
        return None
