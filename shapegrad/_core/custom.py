"""Recording by hand: the steps of `record`, taken one at a time around a user's closure."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from shapegrad._core.anomaly import check_forward
from shapegrad._core.context import context
from shapegrad._core.forward import has_tangent
from shapegrad._core.gradients import GradientStore
from shapegrad._core.origins import origin_of, result_status
from shapegrad._core.status import DATA, INFERENCE, NEEDS_GRAD, PLAIN, REMEMBERED, TAPED, Status
from shapegrad._core.tape import Node, merge
from shapegrad._core.tracing import onto_tape
from shapegrad._core.value import Value, Variable, alias, variable_of, view
from shapegrad._rules.dtypes import Complex, Float
from shapegrad._rules.errors import TapeError

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


@dataclass(slots=True)
class TapeBuilder:
    """A tape between `split_tape` and `put_tape`."""

    taped: bool
    head: Node | None = None
    inputs: tuple[Value, ...] = ()  # the values whose tapes went into this one
    operation: Node | None = None  # the latest one recorded, which awaits its outputs
    output_status: Status | None = None  # set once an operation is appended, recorded or not
    source: TapeBuilder | None = None  # the one that this extends
    awaits_extension: bool = False  # it was extended, and no tensor has been put on the result

    def merge(self, other: TapeBuilder) -> TapeBuilder:
        latest = other if self.output_status is None else self
        merged = replace(
            latest,
            taped=self.taped or other.taped,
            head=merge([self.head, other.head]),
            inputs=self.inputs + other.inputs,
            awaits_extension=False,
        )
        if merged.taped:
            seen = merged._seen() | TAPED
            result_status(context.grad_mode, "merge", seen, True, merged.inputs)  # which may raise
        return merged

    def append(self, name: str, backward: Callable[[GradientStore, Node], None]) -> TapeBuilder:
        if any(map(has_tangent, self.inputs)):
            raise TapeError(
                f"{name}: inside jvp, a closure gives only a backward derivative: write the "
                "operation with sg.custom_op, whose forward derivative follows from its backward"
            )
        longer = self._extended(name, backward)
        longer.source, self.awaits_extension = self, True
        return longer

    def _extended(self, name: str, backward: Callable[[GradientStore, Node], None]) -> TapeBuilder:
        seen = self._seen()
        if not context.grad_mode.is_enabled:
            return TapeBuilder(self.taped, output_status=DATA)
        outcome = (
            None if self.taped else result_status(context.grad_mode, name, seen, True, self.inputs)
        )
        is_remembered = outcome is REMEMBERED
        if not (self.taped or is_remembered) and (seen.is_data or seen.is_inference):
            is_lost = seen.needs_grad or seen.is_inference
            return TapeBuilder(self.taped, output_status=INFERENCE if is_lost else DATA)
        node = Node(
            parents=[] if self.head is None else [self.head],
            name=name,
            inputs=[x._id for x in self.inputs if x._status.needs_grad],
            versions=[x._version for x in self.inputs if x._version is not None],
            is_reusable=not (self.taped or is_remembered),
            operands=[(x._id, x._spec, x._status) for x in self.inputs],
            is_custom=True,
        )
        itself = weakref.proxy(node)  # a strong reference would make a cycle
        node.backward = lambda grads: backward(grads, itself)
        return TapeBuilder(
            self.taped, node, self.inputs, node, REMEMBERED if is_remembered else NEEDS_GRAD
        )

    def put_on(self, x: Value) -> AnyTensor:
        if x._status.is_taped and not self.taped:
            raise TapeError("put_tape: a NoneTape would drop the tensor's tape: detach() it first")
        if self.awaits_extension:
            raise TapeError(
                "put_tape: this tape lacks the operation that was added to it. A tape never "
                "changes: write tape = tape.add_backward_op(name, fn)"
            )
        if self.source is not None:
            self.source.awaits_extension = False

        if self.output_status is not None:
            status = self.output_status if issubclass(x._spec.dtype, Float | Complex) else DATA
            out = view(x, status | TAPED if self.taped else status)
            out._node = self.head
            if status.has_origin:
                out._origin = origin_of(self.inputs, status)
            if self.operation is not None:
                is_input = x._status.is_parameter or x._id in self.operation.inputs
                passes_on = is_input and x._status.needs_grad
                _add_output(self.operation, out._id, variable_of(x), passes_on)
                self.operation.results = [*self.operation.results, out._spec]
                check_forward(str(self.operation.name), out, self.inputs)
            return out
        x = onto_tape("put_tape", x, wants_grad=False) if self.taped else x
        return alias(x, x._status, merge([self.head, x._node]) if self.taped else x._node)

    def _seen(self) -> Status:
        return functools.reduce(operator.or_, (x._status for x in self.inputs), PLAIN)


def _add_output(node: Node, output: int, known_as: Variable, passes_on: bool) -> None:
    """The closure knows its output as the tensor that was put on the tape, which may have other
    uses. So for the length of the call, that tensor's gradient is this output's alone.

    If that tensor is also an input, what the closure leaves there is passed on to it.
    """
    closure = node.backward
    if closure is None:
        raise TapeError(f"put_tape: {node.name} was released by a backward pass: add it again")

    def backward(grads: GradientStore) -> None:
        grad = grads.get(output)
        if grad is None:
            return closure(grads)
        others = grads.slots.pop(known_as.id, None)
        grads.put(known_as, grad)
        closure(grads)
        left = grads.slots.pop(known_as.id).value
        if others is not None:
            grads.slots[known_as.id] = others
        if passes_on and left is not None and (slot := grads.try_alloc_for(known_as)):
            slot.add(left, is_own=False)

    node.backward = backward
    node.outputs = [*node.outputs, output]
    if passes_on:
        node.inputs = [*node.inputs, known_as.id]
