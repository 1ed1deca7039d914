"""Abstract evaluation: running the library's own code on tensors that have no data.

An abstract tensor has a shape, a dtype, a device and a tape, and its sizes may be symbolic or
unknown. Each operation makes all its checks and is recorded as usual, and no kernel runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from shapegrad._backends.backend import Array
from shapegrad._core.batched import whole_array
from shapegrad._core.bind import EAGER
from shapegrad._core.context import Interpreter, changed, refuse_reading
from shapegrad._core.evaluation import Placeholder
from shapegrad._core.host import HostAction
from shapegrad._core.numbers import check_fits
from shapegrad._core.primitive import Call
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA, RECORDING, Status
from shapegrad._core.value import Value, alias, new_tensor
from shapegrad._rules.cases import Outcomes, Undecided, explore, is_exploring
from shapegrad._rules.shapes import Shape

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor

T = TypeVar("T")


class Abstract(Interpreter):
    """Every result is abstract, and nothing changes: no buffer, and no stream of random numbers."""

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        for x, spec in zip(inputs, call.inputs, strict=True):
            if spec is not None and spec.is_number and not call.primitive.keeps_numbers:
                check_fits(call.name, x, call.number_spec.dtype)
        return [Placeholder() for _ in call.outputs]

    def on_host(self, action: HostAction) -> Any:
        return action()[0]

    def atomically(self, action: HostAction, work: Callable[[Any], None]) -> None:
        work(self.on_host(action))

    def refuse_capture(self, op: str, cause: str) -> None:
        raise Undecided(op)

    def check_readable(self, op: str, x: Value) -> None:
        refuse_reading(op)

    def allows_replay(self) -> bool:
        return False


def abstract_tensor(spec: TensorSpec, status: Status = DATA) -> AnyTensor:
    return new_tensor(Placeholder(), spec, status)


def is_abstract(x: Value) -> bool:
    return type(whole_array(x)) is Placeholder


def evaluate_abstractly(run: Callable[[], T]) -> Outcomes[T]:
    """What `run` returns or raises without data, in each case that its unknowns allow."""
    with changed(interpreter=EAGER, grad_mode=RECORDING), Abstract():
        return explore(run)


def with_known_shape(x: AnyTensor, shape: Shape) -> AnyTensor:
    """`x`, whose shape is known to be this one. It restores sizes that arithmetic on unknown ones
    has lost, so it does nothing at run time."""
    if not is_exploring() or x._spec.shape == shape:
        return x
    twin = alias(x, x._status, x._node)
    twin._spec = x._spec.with_shape(shape)
    return twin
