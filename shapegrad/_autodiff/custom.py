"""Recording by hand: the steps of `record`, taken one at a time around a user's closure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import NO_GRAD, mode
from shapegrad._autodiff.record import check_not_inference, versions_read
from shapegrad._autodiff.tape import Node, merge
from shapegrad._autodiff.value import CONSTANT, INFERENCE, NEEDS_GRAD, PARAMETER, TAPED, Value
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
    was_extended: bool = False

    def needing_gradients(self) -> frozenset[int]:
        return frozenset(x.id for x in self.inputs if x.flags & NEEDS_GRAD)

    def merge(self, other: Splice) -> Splice:
        latest = other if self.output_flags is None else self
        merged = replace(
            latest,
            taped=self.taped or other.taped,
            head=merge([self.head, other.head]),
            inputs=self.inputs + other.inputs,
            was_extended=False,
        )
        if merged.taped:
            check_not_inference("merge", merged._seen())
        return merged

    def append(self, name: str, backward: Callable[[GradientStore], None]) -> Splice:
        self.was_extended = True
        seen = self._seen()
        if seen & NO_GRAD:
            return Splice(self.taped, output_flags=CONSTANT)
        if not self.taped and seen & (CONSTANT | INFERENCE):
            lost = INFERENCE if seen & (NEEDS_GRAD | INFERENCE) else 0
            return Splice(self.taped, output_flags=CONSTANT | lost)
        node = Node(
            parents=[] if self.head is None else [self.head],
            name=name,
            backward=backward,
            inputs=list(self.needing_gradients()),
            versions=versions_read(self.inputs),
            reusable=not self.taped,
            is_custom=True,
        )
        return Splice(self.taped, node, self.inputs, node, NEEDS_GRAD)

    def put_on(self, x: Value) -> Value:
        if x.flags & TAPED and not self.taped:
            raise TapeError("put_tape: a NoneTape would drop the tensor's tape: detach() it first")
        taped = TAPED if self.taped else 0
        is_new = not x.flags & PARAMETER and all(x.id != value.id for value in self.inputs)

        if is_new and self.output_flags is not None:
            is_float = issubclass(x.dtype, Float)
            out = x.alias((self.output_flags if is_float else CONSTANT) | taped, self.head)
            if self.operation is not None:
                self.operation.outputs += (x.id,)
                out.op = self.operation.name if is_float else None
            return out
        if is_new and self.was_extended:
            raise TapeError(
                "put_tape: this tape lacks the operation that was added to it. A tape never "
                "changes: write tape = tape.add_backward_op(name, fn)"
            )
        if self.taped:
            check_not_inference("put_tape", x.flags | mode.flags)
        return x.alias(x.flags | taped, merge([self.head, x.node]))

    def _seen(self) -> int:
        seen = mode.flags
        for value in self.inputs:
            seen |= value.flags
        return seen
