"""The tape: a persistent graph of recorded operations.

A tape is its newest node. Appending and merging each make one node and copy nothing, so a tape
holds exactly the ancestors of its value, and a traced value can be used any number of times.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeAlias

from shapegrad._rules.errors import TapeError

tick = itertools.count().__next__  # orders operations, and writes among them

# A value's id, shape, bytes and flags: enough to describe it, and nothing that keeps it alive.
Outline: TypeAlias = tuple[int, tuple[int, ...], int, int]


@dataclass(slots=True, eq=False)
class Cell:
    """The memory of a parameter or a buffer, which its views share."""

    written: int = -1
    is_orphan: bool = False  # its owner is gone, so nothing can train it


def touch(cells: Sequence[Cell]) -> Callable[[], None]:
    """Marks them as written now. Gives a function that takes that back."""
    before, now = [cell.written for cell in cells], tick()
    for cell in cells:
        cell.written = now

    def undo() -> None:
        for cell, written in zip(cells, before, strict=True):
            cell.written = written

    return undo


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Node:
    """An operation, or with no name, just the meeting of two tapes."""

    parents: Sequence[Node]
    name: str | None = None
    backward: Callable[[Any], None] | None = None  # takes the gradients; None once released
    inputs: Sequence[int] = ()  # the ids that it gives gradients to
    outputs: tuple[int, ...] = ()
    cells: Sequence[Cell] = ()  # the mutable memory that it read
    reusable: bool = False  # never released: it was made from parameters alone, off any tape
    operands: Sequence[Outline] = ()  # every input, for `explain`
    results: Sequence[Outline] = ()
    is_custom: bool = False  # a user's closure, which may also reach leaves that are not `inputs`
    hidden: frozenset[int] = frozenset()  # values used inside it, whose gradients it cannot give
    site: str = ""  # the user's line, under `detect_anomaly`
    sequence: int = field(default_factory=tick)

    def check_runnable(self) -> None:
        if self.backward is None:
            raise TapeError(
                f"backward: {self.name} was released by an earlier backward pass: pass "
                "retain=True to that one, or detach() a value that is carried between steps"
            )
        for cell in self.cells:
            self.check_unwritten(cell)

    def check_unwritten(self, cell: Cell) -> None:
        if cell.written > self.sequence:
            raise TapeError(
                f"backward: a parameter or buffer of {self.name} was written after its "
                "forward pass: call backward before the step, or compute the value again"
            )

    def release(self) -> None:
        """Drops the closure, and with it everything saved for the derivative."""
        self.backward = None


def merge(tapes: Iterable[Node | None]) -> Node | None:
    heads = [head for head in dict.fromkeys(tapes) if head is not None]
    if len(heads) > 1:
        return Node(heads)
    return heads[0] if heads else None


def ancestors(head: Node | None, since: int = -1) -> list[Node]:
    """The nodes of a tape, oldest first: all, or those after the tick `since`."""
    if head is None or head.sequence < since:
        return []
    seen, pending = {head}, [head]
    while pending:
        for parent in pending.pop().parents:
            if parent not in seen and parent.sequence > since:
                seen.add(parent)
                pending.append(parent)
    return sorted(seen, key=attrgetter("sequence"))


def operations(head: Node | None, since: int = -1) -> list[Node]:
    return [node for node in ancestors(head, since) if node.name is not None]
