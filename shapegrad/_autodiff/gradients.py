"""The store of gradients. `try_alloc_for` is the only place where a backward pass makes one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass

from shapegrad._autodiff.tape import Node, merge
from shapegrad._autodiff.value import TAPED, Ghost, Value
from shapegrad._backends.backend import ADD_INTO, COPY, TAKE

Add = Callable[[Value, Value], Value]


@dataclass(frozen=True, slots=True)
class Stats:
    """What the latest backward pass cost. The loss's own gradient is not counted."""

    allocations: int = 0
    """Gradients created, those of intermediate values included."""
    peak_bytes: int = 0
    """The most gradient bytes alive at once."""
    ops_run: int = 0
    ops_skipped: int = 0
    """Operations on the loss's tape that nothing reached, or that `wrt` pruned."""


@dataclass(frozen=True, slots=True)
class Patch:
    """A term that is zero but for one region. Many can be added without making each one whole."""

    key: object
    values: Value
    whole: Callable[[], Value]


class Slot:
    """One value's gradient. It has no memory until the first term arrives."""

    __slots__ = ("_add", "ghost", "is_own", "is_parameter", "is_traced", "nbytes", "value")

    def __init__(self, ghost: Ghost, add: Add, counted: bool) -> None:
        self.ghost = weakref.ref(ghost)
        self.is_parameter = ghost.is_parameter
        self.is_traced = ghost.is_traced and counted
        self.nbytes = ghost.nbytes if counted else 0
        self.value: Value | None = None
        self.is_own = False  # nobody else can see the memory, so it may be written
        self._add = add

    def patch(self, term: Patch) -> None:
        total = self.value
        if total is not None and self.is_own and total.node is None:
            total.backend.run(
                ADD_INTO, total.backend.run(TAKE, total.data, term.key), term.values.data
            )
        else:
            self.add(term.whole(), is_own=True)

    def add(self, term: Value, is_own: bool) -> None:
        total = self.value
        if total is None:
            self.value, self.is_own = term, is_own
        elif self.is_own and total.node is None and term.node is None:
            total.backend.run(ADD_INTO, total.data, term.data)
        else:
            self.value, self.is_own = self._add(total, term), True


class GradientStore:
    """Gradients by id. `add` is the addition of values, which this layer does not know."""

    def __init__(
        self, add: Add, wrt: set[int] | None = None, wanted: set[int] | None = None
    ) -> None:
        self.slots: dict[int, Slot] = {}
        self.wrt = wrt  # the ids to keep; None for every leaf
        self.wanted = wanted  # those, and the ids that lead to them
        self.allocations = self.live_bytes = self.peak_bytes = 0
        self.stats = Stats()
        self.origin: Node | None = None  # the loss's tape, in a pass that records itself
        self.is_watched = False  # by `detect_anomaly`
        self._add = add

    def try_alloc_for(self, ghost: Ghost) -> Slot | None:
        slot = self.slots.get(ghost.id)
        if slot is None and (self.wanted is None or ghost.id in self.wanted):
            slot = self.slots[ghost.id] = Slot(ghost, self._add, counted=True)
            self.allocations += 1
            self.live_bytes += ghost.nbytes
            if self.live_bytes > self.peak_bytes:
                self.peak_bytes = self.live_bytes
        return slot

    def get(self, id: int) -> Value | None:
        slot = self.slots.get(id)
        return None if slot is None else slot.value

    def joined(self, term: Value) -> Value:
        """A term that no built-in rule made, fit to be added. In a pass that records itself, each
        gradient's tape must hold the whole tape of the loss: `Value.saved` relies on that."""
        if self.origin is None:
            return term
        return term.alias(term.flags | TAPED, merge([term.node, self.origin]))

    def put(self, ghost: Ghost, value: Value) -> None:
        slot = self.slots.setdefault(ghost.id, Slot(ghost, self._add, counted=False))
        slot.value, slot.is_own = value, False

    def free(self, id: int) -> None:
        """Drops an intermediate's gradient once it is consumed, unless it was asked for."""
        slot = self.slots.get(id)
        if slot is not None and not (slot.is_traced if self.wrt is None else id in self.wrt):
            del self.slots[id]
            self.live_bytes -= slot.nbytes

    def finish(self) -> None:
        """Ends a pass: drops what was not asked for, and gives each gradient its own memory."""
        for id, slot in list(self.slots.items()):
            value = slot.value
            if value is None or (self.wrt is not None and id not in self.wrt):
                del self.slots[id]
            elif value.node is None and not (slot.is_own and value.data.flags.c_contiguous):
                slot.value = Value(value.backend.run(COPY, value.data), value.backend)
                slot.is_own = True

    def absorb(self, newer: GradientStore) -> None:
        """Adds a later pass, in that pass's memory: ours may have been handed out."""
        # Every round traces a new input. Forgetting those that are gone keeps memory flat.
        merged = {id: slot for id, slot in self.slots.items() if slot.ghost() is not None}
        for id, slot in newer.slots.items():
            earlier = self.get(id)
            if earlier is not None:
                slot.add(earlier, is_own=False)
        self.slots, self.wrt, self.stats = merged | newer.slots, newer.wrt, newer.stats
