"""The untyped core of a tensor: an array, and its standing with the tape."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from shapegrad._autodiff.tape import Cell, Node, Outline
from shapegrad._backends.backend import COPY, DTYPES, Array, Backend
from shapegrad._rules.dtypes import DType

# A value's flags. An operation decides what to do from the union of its inputs' flags, so they
# are bits of a plain int. Scalars, buffers and frozen parameters have none of the first four.
TAPED: Final = 1  # its type says OwnedTape
NEEDS_GRAD: Final = 2
CONSTANT: Final = 4  # data: not made of parameters, buffers and scalars alone
INFERENCE: Final = 8  # made off the tape from a trainable parameter and data
PARAMETER: Final = 16
VIEW: Final = 32  # it may share its memory with another value

new_id = itertools.count().__next__


@dataclass(slots=True, weakref_slot=True, eq=False)
class Ghost:
    """What a closure keeps of a value whose contents it does not read."""

    id: int
    shape: tuple[int, ...]
    dtype: type[DType]
    backend: Backend
    nbytes: int
    is_parameter: bool
    is_traced: bool = False  # its gradient is kept, even if it is the result of an operation


class Value:
    __slots__ = (
        "_ghost", "backend", "cell", "data", "dtype", "flags", "id", "node", "op", "recipe", "shape"
    )  # fmt: skip

    def __init__(self, data: Array, backend: Backend, flags: int = CONSTANT) -> None:
        self.data = data
        self.shape: tuple[int, ...] = data.shape
        self.dtype = DTYPES[data.dtype]
        self.backend = backend
        self.flags = flags
        self.id = new_id()
        self.op: str | None = None  # the recorded operation that made it
        self.node: Node | None = None  # the head of its tape
        self.cell: Cell | None = None  # set if its memory is a parameter's or a buffer's
        self.recipe: Callable[[], Array] | None = None  # makes `data` from what the tape holds
        self._ghost: Ghost | None = None

    def ghost(self) -> Ghost:
        """Shared by all aliases, so it lives for as long as anyone could ask for the gradient."""
        if self._ghost is None:
            is_parameter = bool(self.flags & PARAMETER)
            self._ghost = Ghost(
                self.id, self.shape, self.dtype, self.backend, self.data.nbytes, is_parameter
            )
        return self._ghost

    def outline(self) -> Outline:
        return self.id, self.shape, self.data.nbytes, self.flags

    def alias(self, flags: int, node: Node | None) -> Value:
        """The same value, with the same gradient, in another standing."""
        twin = Value(self.data, self.backend, flags)
        twin.id, twin.op, twin.cell, twin._ghost = self.id, self.op, self.cell, self.ghost()
        twin.node = node
        return twin

    def saved(self) -> Value:
        """An output, for its own derivative rule to read.

        It has no link to its node, which would make a cycle. A higher-order pass needs none,
        because every gradient's tape already holds the whole tape of the loss.
        """
        return self.alias(NEEDS_GRAD, None)

    def kept(self) -> Callable[[], Value]:
        """An input, for a rule to read. With a recipe, its memory is let go until then."""
        if self.recipe is None:
            return lambda: self
        recipe, ghost = self.recipe, self.ghost()

        def made_again() -> Value:
            twin = Value(recipe(), ghost.backend, NEEDS_GRAD)  # with no node: see `saved`
            twin.id, twin._ghost = ghost.id, ghost
            return twin

        return made_again

    def view(self, data: Array) -> Value:
        """A new value around `data`, which may share this one's memory."""
        result = Value(data, self.backend, CONSTANT | VIEW)
        if self.cell is not None and self.backend.xp.may_share_memory(data, self.data):
            result.cell = self.cell
        return result

    def snapshot(self) -> Array:
        """The contents, in memory that nothing will write to."""
        return self.data if self.cell is None else self.backend.run(COPY, self.data)

    def detach(self) -> Value:
        return Value(self.snapshot(), self.backend)
