"""Recording by hand: the steps of `record`, taken one at a time around a user's closure."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace

from shapegrad._autodiff.anomaly import check_forward
from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import DETECT, NO_GRAD, mode
from shapegrad._autodiff.record import cells_read, check_not_inference, onto_tape
from shapegrad._autodiff.tape import Node, merge
from shapegrad._autodiff.value import (
    CONSTANT,
    INFERENCE,
    NEEDS_GRAD,
    PARAMETER,
    TAPED,
    Ghost,
    Value,
)
from shapegrad._rules.dtypes import Float
from shapegrad._rules.errors import TapeError


def without_tape(x: Value) -> Value:
    """`x` typed `NoneTape`. Like an expression of parameters, it remembers how it was made."""
    if not x.flags & TAPED:
        return x
    return x.alias(x.flags & ~(TAPED | CONSTANT) if x.flags & NEEDS_GRAD else CONSTANT, x.node)


@dataclass(slots=True)
class Splice:
    """A tape between `split_tape` and `put_tape`."""

    taped: bool
    head: Node | None = None
    inputs: tuple[Value, ...] = ()  # the values whose tapes went into this one
    operation: Node | None = None  # the latest one recorded, which awaits its outputs
    output_flags: int | None = None  # set once an operation is appended, recorded or not
    source: Splice | None = None  # the one that this extends
    awaits_extension: bool = False  # it was extended, and no tensor has been put on the result

    def merge(self, other: Splice) -> Splice:
        latest = other if self.output_flags is None else self
        merged = replace(
            latest,
            taped=self.taped or other.taped,
            head=merge([self.head, other.head]),
            inputs=self.inputs + other.inputs,
            awaits_extension=False,
        )
        if merged.taped:
            check_not_inference("merge", merged._seen())
        return merged

    def append(self, name: str, backward: Callable[[GradientStore, Node], None]) -> Splice:
        longer = self._extended(name, backward)
        longer.source, self.awaits_extension = self, True
        return longer

    def _extended(self, name: str, backward: Callable[[GradientStore, Node], None]) -> Splice:
        seen = self._seen()
        if seen & NO_GRAD:
            return Splice(self.taped, output_flags=CONSTANT)
        if not self.taped and seen & (CONSTANT | INFERENCE):
            lost = INFERENCE if seen & (NEEDS_GRAD | INFERENCE) else 0
            return Splice(self.taped, output_flags=CONSTANT | lost)
        node = Node(
            parents=[] if self.head is None else [self.head],
            name=name,
            inputs=[x.id for x in self.inputs if x.flags & NEEDS_GRAD],
            cells=cells_read(self.inputs),
            reusable=not self.taped,
            operands=[x.outline() for x in self.inputs],
            is_custom=True,
        )
        itself = weakref.proxy(node)  # a strong reference would make a cycle
        node.backward = lambda grads: backward(grads, itself)
        return Splice(self.taped, node, self.inputs, node, NEEDS_GRAD)

    def put_on(self, x: Value) -> Value:
        if x.flags & TAPED and not self.taped:
            raise TapeError("put_tape: a NoneTape would drop the tensor's tape: detach() it first")
        if self.awaits_extension:
            raise TapeError(
                "put_tape: this tape lacks the operation that was added to it. A tape never "
                "changes: write tape = tape.add_backward_op(name, fn)"
            )
        if self.source is not None:
            self.source.awaits_extension = False

        if self.output_flags is not None:
            is_float = issubclass(x.dtype, Float)
            taped = TAPED if self.taped else 0
            out = x.view(x.data)
            out.flags, out.node = (self.output_flags if is_float else CONSTANT) | taped, self.head
            if self.operation is not None:
                is_input = bool(x.flags & PARAMETER) or x.id in self.operation.inputs
                passes_on = is_input and bool(x.flags & NEEDS_GRAD)
                _add_output(self.operation, out.id, x.ghost(), passes_on)
                out.op = self.operation.name if is_float else None
                self.operation.results = [*self.operation.results, out.outline()]
                if mode.flags & DETECT:
                    self.operation.site = check_forward(str(out.op), out, self.inputs)
            return out
        if not self.taped:
            return x
        x = onto_tape("put_tape", x, wants_grad=False)
        return x.alias(x.flags, merge([self.head, x.node]))

    def _seen(self) -> int:
        seen = mode.flags
        for value in self.inputs:
            seen |= value.flags
        return seen


def _add_output(node: Node, output: int, known_as: Ghost, passes_on: bool) -> None:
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
    node.outputs += (output,)
    if passes_on:
        node.inputs = [*node.inputs, known_as.id]
