"""The tape types, and the low-level door through which a closure of one's own goes on a tape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, overload

from shapegrad import _tensor
from shapegrad._autodiff.custom import Splice
from shapegrad._autodiff.tape import operations
from shapegrad._autodiff.value import TAPED, Value

if TYPE_CHECKING:  # that module is built on this one, so it is named in full
    import shapegrad._tensor.gradients  # noqa: F401


class Tape:
    """The recorded history of a tensor. A tape never changes: extending it gives a new one."""

    __slots__ = ("_splice",)

    def __init__(self) -> None:
        self._splice = Splice(taped=isinstance(self, OwnedTape))

    def names(self) -> list[str]:
        """The recorded operations, oldest first."""
        head = self._splice.head if self._splice.taped else None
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
        return _wrap(self._splice.merge(other._splice))

    def add_backward_op(self, name: str, fn: Callable[[_tensor.gradients.Gradients], None]) -> Self:
        """This tape with `fn` appended. `put_tape` makes a tensor that operation's output.

        If the backward pass reaches the output it calls `fn(grads)`, which reads `grads[output]`
        and adds to `grads.try_alloc_for(input)`.
        """
        if not isinstance(name, str) or not callable(fn):
            raise TypeError("add_backward_op: expected a name and a function of the gradients")
        public = _tensor.gradients.Gradients._of
        longer = self._splice.append(name, lambda store, node: fn(public(store, node)))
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
    return _wrap(Splice(bool(value.flags & TAPED), value.node, (value,)))


def _wrap(splice: Splice) -> Any:
    tape = OwnedTape() if splice.taped else NoneTape()
    tape._splice = splice
    return tape
