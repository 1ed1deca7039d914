"""The store of gradients. `try_alloc_for` is the only place where a backward pass makes one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from shapegrad._core import memory
from shapegrad._core.batched import is_batched
from shapegrad._core.bind import bind
from shapegrad._core.forward import keep_tangents
from shapegrad._core.status import TAPED
from shapegrad._core.tape import Node, merge
from shapegrad._core.value import Value, Variable, alias

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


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


class SliceGradient(Protocol):
    """A gradient that is zero outside one slice. Many are summed without making each dense."""

    _is_view: bool

    def dense(self) -> AnyTensor: ...
    def add_into(self, total: AnyTensor) -> None: ...


class Slot:
    """One tensor's gradient. It has no memory until the first term arrives."""

    __slots__ = ("is_own", "is_parameter", "is_traced", "nbytes", "value", "variable")

    def __init__(self, variable: Variable, is_counted: bool = True) -> None:
        self.variable = weakref.ref(variable)
        self.is_parameter = variable.is_parameter
        self.is_traced = variable.is_traced and is_counted
        self.nbytes = variable.spec.nbytes if is_counted else 0
        self.value: AnyTensor | None = None
        self.is_own = False  # nothing else can see the memory, so terms are added in place

    def add(self, term: AnyTensor | SliceGradient, is_own: bool) -> None:
        total = self.value
        if total is None:
            self.value, self.is_own = term if isinstance(term, Value) else term.dense(), is_own
        elif not self.is_own or total._node is not None or not memory.is_plain(total):
            self.value = total + (term if isinstance(term, Value) else term.dense())
            self.is_own = True
        elif not isinstance(term, Value):
            term.add_into(total)
        elif term._node is None and not is_batched(term):
            bind(memory.ADD_INTO, total, term)
        else:
            self.value = total + term


class GradientStore:
    """Gradients by the id of their tensor."""

    for_closure: Callable[[GradientStore, Node], Any]  # makes what a user's closure is given

    def __init__(self, wrt: set[int] | None = None, wanted: set[int] | None = None) -> None:
        self.slots: dict[int, Slot] = {}
        self.wrt = wrt  # the ids to keep, or `None` for every leaf
        self.wanted = wanted  # those, and the ids that lead to them
        self.allocations = self.live_bytes = self.peak_bytes = 0
        self.stats = _NO_STATS
        self.origin: Node | None = None  # the loss's tape, in a pass that records itself

    def try_alloc_for(self, variable: Variable) -> Slot | None:
        slot = self.slots.get(variable.id)
        if slot is None and (self.wanted is None or variable.id in self.wanted):
            slot = self.slots[variable.id] = Slot(variable)
            self.allocations += 1
            self.live_bytes += slot.nbytes
            if self.live_bytes > self.peak_bytes:
                self.peak_bytes = self.live_bytes
        return slot

    def get(self, id: int) -> AnyTensor | None:
        slot = self.slots.get(id)
        return None if slot is None else slot.value

    def put(self, variable: Variable, value: AnyTensor) -> None:
        slot = self.slots.setdefault(variable.id, Slot(variable, is_counted=False))
        slot.value, slot.is_own = value, False

    def free(self, id: int) -> None:
        """Drops an intermediate's gradient once it is consumed, unless it was asked for."""
        slot = self.slots.get(id)
        if slot is not None and not (slot.is_traced if self.wrt is None else id in self.wrt):
            del self.slots[id]
            self.live_bytes -= slot.nbytes

    def joined(self, term: AnyTensor) -> AnyTensor:
        """A term that no built-in rule made, ready to be added. In a pass that records itself,
        each gradient's tape must hold the whole tape of the loss: saved outputs rely on that."""
        if self.origin is None:
            return term
        return alias(term, term._status | TAPED, merge([term._node, self.origin]))

    def finish(self) -> None:
        """Ends a pass: drops what was not asked for, and gives each gradient its own memory."""
        for id, slot in list(self.slots.items()):
            value = slot.value
            if value is None or (self.wrt is not None and id not in self.wrt):
                del self.slots[id]
            elif value._node is None and not (slot.is_own and memory.is_contiguous(value)):
                own = bind(memory.CONTIGUOUS if slot.is_own else memory.SNAPSHOT, value)
                slot.value, slot.is_own = keep_tangents(value, own), True

    def absorb(self, newer: GradientStore) -> None:
        """Adds a later pass to this one, in the later one's memory: ours may have been read."""
        # Every round traces a new input. Forgetting those that are gone keeps memory flat.
        merged = {id: slot for id, slot in self.slots.items() if slot.variable() is not None}
        for id, slot in newer.slots.items():
            earlier = self.get(id)
            if earlier is not None:
                slot.add(earlier, is_own=False)
        self.slots, self.wrt, self.stats = merged | newer.slots, newer.wrt, newer.stats


_NO_STATS = Stats()
