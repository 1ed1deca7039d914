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

from shapegrad._core.host import Write
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import Status
from shapegrad._rules.errors import TapeError

tick = itertools.count().__next__  # one clock orders tensors, operations and writes

Operand: TypeAlias = tuple[int, TensorSpec, Status]  # a tensor's id, spec and status, but no data


@dataclass(slots=True, eq=False)
class VersionCounter:
    """When a parameter or a buffer was last written. Its views share this."""

    written: int = -1
    is_orphan: bool = False  # its owner is gone, so nothing can train it


def mark_written(versions: Sequence[VersionCounter]) -> list[Write]:
    """The attribute writes that stamp these counters with the present tick."""
    now = tick()
    return [(version, "written", now) for version in versions]


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class Node:
    """A recorded operation. One with no name is only the point where two tapes merge."""

    parents: Sequence[Node]
    name: str | None = None
    backward: Callable[[Any], None] | None = None  # takes the gradients; `None` once released
    inputs: Sequence[int] = ()  # the ids of the tensors that it gives gradients to
    outputs: Sequence[int] = ()
    versions: Sequence[VersionCounter] = ()  # of the parameters and buffers that it read
    is_reusable: bool = False  # an expression of parameters, which many passes may run
    operands: Sequence[Operand] = ()  # every input tensor, for `explain`
    results: Sequence[TensorSpec] = ()
    recompute: Callable[[], Any] | None = None  # makes its output again, from what it saved
    is_custom: bool = False  # a user's closure, which may also reach leaves outside `inputs`
    hidden: frozenset[int] = frozenset()  # the ids of a checkpoint's intermediate values
    sequence: int = field(default_factory=tick)  # sorting by it gives a topological order

    def check_runnable(self) -> None:
        if self.backward is None:
            raise TapeError(
                f"backward: {self.name} was released by an earlier backward pass: pass "
                "retain=True to that one, or detach() a value that is carried between steps"
            )
        for version in self.versions:
            self.check_unwritten(version)

    def check_unwritten(self, version: VersionCounter) -> None:
        if version.written > self.sequence:
            raise TapeError(
                f"backward: a parameter or buffer of {self.name} was written after its "
                "forward pass: call backward before the step, or compute the value again"
            )


def merge(tapes: Iterable[Node | None]) -> Node | None:
    """One tape with the operations of all these. `None` is the empty tape."""
    heads = [head for head in dict.fromkeys(tapes) if head is not None]
    if len(heads) > 1:
        return Node(heads)
    return heads[0] if heads else None


def ancestors(head: Node | None, since: int = -1) -> list[Node]:
    """The nodes of a tape, oldest first: all of them, or those made after the tick `since`."""
    if head is None or head.sequence < since:
        return []
    seen, found = {head}, [head]
    for node in found:  # which grows as the search goes on
        for parent in node.parents:
            if parent not in seen and parent.sequence > since:
                seen.add(parent)
                found.append(parent)
    found.sort(key=_SEQUENCE)
    return found


def operations(head: Node | None, since: int = -1) -> list[Node]:
    """The `ancestors` that are operations, without the nodes that only merge tapes."""
    return [node for node in ancestors(head, since) if node.name is not None]


_SEQUENCE = attrgetter("sequence")
