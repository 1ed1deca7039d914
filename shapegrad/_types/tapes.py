"""The tape types, and the low-level door through which a closure of one's own goes on a tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, overload

from shapegrad._core.custom import TapeBuilder
from shapegrad._core.tape import operations
from shapegrad._core.value import Value

if TYPE_CHECKING:  # that class is built on these
    from shapegrad._tensor.gradients import Gradients
else:
    Gradients = Any

__all__ = ["NoneTape", "OwnedTape", "Tape"]


class Tape:
    """The recorded history of a tensor. A tape never changes: extending it gives a new one."""

    __slots__ = ("_builder",)

    def __init__(self) -> None:
        self._builder = TapeBuilder(taped=isinstance(self, OwnedTape))

    def names(self) -> list[str]:
        """The recorded operations, oldest first."""
        head = self._builder.head if self._builder.taped else None
        return [str(node.name) for node in operations(head)]

    @overload
    def merge(self, other: OwnedTape) -> OwnedTape: ...
    @overload
    def merge(self, other: NoneTape) -> Self: ...
    @overload
    def merge(self, other: Tape) -> Any: ...
    def merge(self, other: Tape) -> Any:
        """Both histories together: an `OwnedTape` if either is one."""
        if not isinstance(other, Tape):
            raise TypeError(f"merge: expected a tape, got {type(other).__name__}: use split_tape()")
        return _wrap(self._builder.merge(other._builder))

    def add_backward_op(self, name: str, fn: Callable[[Gradients], None]) -> Self:
        """This tape with `fn` appended. `put_tape` makes a tensor that operation's output.

        If the backward pass reaches the output it calls `fn(grads)`, which reads `grads[output]`
        and adds to `grads.try_alloc_for(input)`.
        """
        if not isinstance(name, str) or not callable(fn):
            raise TypeError("add_backward_op: expected a name and a function of the gradients")
        longer = self._builder.append(name, lambda store, node: fn(store.for_closure(store, node)))
        tape: Self = _wrap(longer)
        return tape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.names())})"


class NoneTape(Tape):
    """Not recording: for inference, constants and parameters."""

    __slots__ = ()


class OwnedTape(Tape):
    """Recording: every operation on the tensor appends its derivative."""

    __slots__ = ()


def tape_of(value: Value) -> Any:
    return _wrap(TapeBuilder(value._status.is_taped, value._node, (value,)))


def _wrap(builder: TapeBuilder) -> Any:
    tape = OwnedTape() if builder.taped else NoneTape()
    tape._builder = builder
    return tape
