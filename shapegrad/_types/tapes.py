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
    """The recorded history of a tensor, and the base of `NoneTape` and `OwnedTape`.

    A tape never changes: extending it gives a new one. A type variable that is bound to `Tape` lets
    one function serve both training and inference.

    >>> from typing import TypeVar
    >>> T = TypeVar("T", bound=sg.Tape)
    >>> def double(x: sg.Tensor[tuple[int], sg.f32, sg.Cpu, T]):
    ...     return x * 2
    >>> double(sg.ones((3,))).tape, double(sg.ones((3,)).trace()).tape
    (NoneTape(), OwnedTape(mul))
    """

    __slots__ = ("_builder",)

    def __init__(self) -> None:
        self._builder = TapeBuilder(taped=isinstance(self, OwnedTape))

    def names(self) -> list[str]:
        """Lists the operations that are recorded on this tape.

        Returns:
            Their names, oldest first. The list is empty for a `NoneTape`.

        >>> nn.Linear(3, 2)(sg.ones((4, 3)).trace()).relu().sum().tape.names()
        ['linear', 'relu', 'sum']
        """
        head = self._builder.head if self._builder.taped else None
        return [str(node.name) for node in operations(head)]

    @overload
    def merge(self, other: OwnedTape) -> OwnedTape: ...
    @overload
    def merge(self, other: NoneTape) -> Self: ...
    @overload
    def merge(self, other: Tape) -> Any: ...
    def merge(self, other: Tape) -> Any:
        """Joins two tapes, as an operation that is recorded by hand must do for its inputs.

        Args:
            other: The tape of another input, from `split_tape`.

        Returns:
            A tape with the operations of both, which is an `OwnedTape` if either is one.

        >>> x = sg.ones((2,)).trace()
        >>> x.exp().tape.merge(x.sin().tape)
        OwnedTape(exp, sin)
        """
        if not isinstance(other, Tape):
            raise TypeError(f"merge: expected a tape, got {type(other).__name__}: use split_tape()")
        return _wrap(self._builder.merge(other._builder))

    def add_backward_op(self, name: str, fn: Callable[[Gradients], None]) -> Self:
        """Appends an operation whose derivative is the closure `fn`.

        `put_tape` then makes a tensor the output of that operation. If the backward pass reaches
        the output, it calls `fn(grads)`. Inside `jvp` this raises `TapeError`, since a closure has
        no forward derivative: `sg.custom_op` works there too, and is simpler.

        Args:
            name: The name of the operation, on the tape and in messages.
            fn: A function that reads `grads[output]`, and adds the gradient of each input to
                `grads.try_alloc_for(input)`.

        Returns:
            A new tape of the same type. This one stays as it is.

        >>> x, tape = sg.tensor(3.0).trace().split_tape()
        >>> y = x.detach() ** 2
        >>> def backward(grads):
        ...     if slot := grads.try_alloc_for(x):
        ...         slot.add(grads[y] * 2 * x)
        >>> y.put_tape(tape.add_backward_op("square", backward)).backward()[x].item()
        6.0
        """
        if not isinstance(name, str) or not callable(fn):
            raise TypeError("add_backward_op: expected a name and a function of the gradients")
        longer = self._builder.append(name, lambda store, node: fn(store.for_closure(store, node)))
        tape: Self = _wrap(longer)
        return tape

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.names())})"


class NoneTape(Tape):
    """The tape type of a tensor that is not traced, such as a constant or a parameter.

    It is the default. A model that is given such tensors saves nothing for a backward pass, so
    inference needs no `no_grad`.

    >>> isinstance(nn.Linear(3, 2)(sg.ones((4, 3))).tape, sg.NoneTape)
    True
    """

    __slots__ = ()


class OwnedTape(Tape):
    """The tape type of a traced tensor: each operation on it is recorded with its derivative.

    `trace()` starts such a tape, and the result of an operation has one if any input does.

    >>> y = sg.ones((3,)).trace().exp() + sg.ones((3,))
    >>> isinstance(y.tape, sg.OwnedTape), y.tape.names()
    (True, ['exp', 'add'])
    """

    __slots__ = ()


def tape_of(value: Value) -> Any:
    return _wrap(TapeBuilder(value._status.is_taped, value._node, (value,)))


def _wrap(builder: TapeBuilder) -> Any:
    tape = OwnedTape() if builder.taped else NoneTape()
    tape._builder = builder
    return tape
