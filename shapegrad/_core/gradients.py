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
    from shapegrad._ops.rows import RowGradient
    from shapegrad._tensor.tensor import AnyTensor

# Each living parameter, by its id. Gradients keep no tensor alive, and find their parameters here.
PARAMETERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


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
    has_rows: bool  # it is a `RowGradient`, which a leaf keeps as it is

    def dense(self) -> AnyTensor: ...
    def add_into(self, total: AnyTensor) -> None: ...


@dataclass(slots=True)
class Meter:
    """Counts the bytes of one pass's gradients."""

    live: int = 0
    peak: int = 0


class Slot:
    """One tensor's gradient. It has no memory until the first term arrives.

    While all the terms of a leaf come from indexing, as for an embedding, the gradient is sparse:
    it is in `rows`, and `value` is `None`.
    """

    __slots__ = (
        "is_own", "is_parameter", "is_traced", "meter", "nbytes", "rows", "value", "variable",
    )  # fmt: skip

    def __init__(self, variable: Variable, meter: Meter | None = None) -> None:
        self.variable = weakref.ref(variable)
        self.is_parameter = variable.is_parameter
        self.is_traced = variable.is_traced and meter is not None
        self.meter, self.nbytes = meter, 0
        self.value: AnyTensor | None = None
        self.rows: RowGradient | None = None
        self.is_own = False  # nothing else can see the memory, so terms are added in place

    def held(self) -> AnyTensor | RowGradient | None:
        return self.value if self.rows is None else self.rows

    def hold(self, gradient: AnyTensor | RowGradient) -> None:
        """Replaces the gradient with one that others may see too."""
        if isinstance(gradient, Value):
            self.value, self.rows, self.is_own = gradient, None, False
        else:
            self.value, self.rows = None, gradient

    def add(self, term: AnyTensor | SliceGradient, is_own: bool) -> None:
        """Accumulates a term. With `is_own`, nothing else refers to the term's memory."""
        total = self.value
        if total is None:
            self._start(term, is_own)
        elif not self.is_own or total._node is not None or not memory.is_plain(total):
            self.value = total + (term if isinstance(term, Value) else term.dense())
            self.is_own = True
        elif not isinstance(term, Value):
            term.add_into(total)
        elif term._node is None and not is_batched(term):
            bind(memory.ADD_INTO, total, term)
        else:
            self.value = total + term

    def make_dense(self) -> None:
        if self.rows is not None:
            self.hold(dense := self.rows.dense())
            self._count(dense._spec.nbytes)

    def _start(self, term: Any, is_own: bool) -> None:
        """Takes a term while there is no dense gradient."""
        is_tensor = isinstance(term, Value)
        if not is_tensor and term.has_rows and (self.is_parameter or self.is_traced):
            rows = self.rows = term if self.rows is None else self.rows.plus(term)
            self._count(rows.nbytes)
            return
        value = self.value = term if is_tensor else term.dense()
        self.is_own = is_own
        self._count(value._spec.nbytes)
        if self.rows is not None:
            earlier, self.rows = self.rows, None
            self.add(earlier, is_own=False)

    def _count(self, nbytes: int) -> None:
        if (meter := self.meter) is not None:
            meter.live += nbytes - self.nbytes
            self.nbytes = nbytes
            if meter.live > meter.peak:
                meter.peak = meter.live


class GradientStore:
    """Gradients by the id of their tensor."""

    for_closure: Callable[[GradientStore, Node], Any]  # makes what a user's closure is given

    def __init__(self, wrt: set[int] | None = None) -> None:
        self.slots: dict[int, Slot] = {}
        self.wrt = wrt  # the ids to keep, or `None` for every leaf
        self.wanted: set[int] | None = None  # those, and the ids that lead to them: see `plan`
        self.allocations, self.meter = 0, Meter()
        self.stats = _NO_STATS
        self.origin: Node | None = None  # the loss's tape, in a pass with `create_graph`

    def try_alloc_for(self, variable: Variable) -> Slot | None:
        """The slot to add this tensor's gradient to, or `None` if the pass does not need it."""
        slot = self.slots.get(variable.id)
        if slot is None and (self.wanted is None or variable.id in self.wanted):
            slot = self.slots[variable.id] = Slot(variable, self.meter)
            self.allocations += 1
        return slot

    def get(self, id: int) -> AnyTensor | None:
        """The gradient as a tensor, for a closure. One that was held as rows becomes dense."""
        slot = self.slots.get(id)
        if slot is None:
            return None
        if slot.rows is not None:
            slot.make_dense()
        return slot.value

    def held(self, id: int) -> AnyTensor | RowGradient | None:
        """The gradient as it is stored, which may be sparse."""
        slot = self.slots.get(id)
        return None if slot is None else slot.held()

    def put(self, variable: Variable, gradient: AnyTensor | RowGradient) -> None:
        self.slots.setdefault(variable.id, Slot(variable)).hold(gradient)

    def free(self, id: int) -> None:
        """Drops an intermediate's gradient once it is consumed, unless it was asked for."""
        slot = self.slots.get(id)
        if slot is not None and not (slot.is_traced if self.wrt is None else id in self.wrt):
            del self.slots[id]
            self.meter.live -= slot.nbytes

    def joined(self, term: AnyTensor) -> AnyTensor:
        """A seed or a user's gradient, with the loss's tape merged into its own if the pass has
        `create_graph`. Saved outputs have no node, so their history comes through the gradient."""
        if self.origin is None:
            return term
        return alias(term, term._status | TAPED, merge([term._node, self.origin]))

    def finish(self) -> None:
        """Ends a pass: drops what was not asked for, and gives each gradient its own memory."""
        for id, slot in list(self.slots.items()):
            value = slot.value
            if self.wrt is not None and id not in self.wrt:
                del self.slots[id]
            elif slot.rows is not None:
                slot.rows = slot.rows.coalesced()
            elif value is None:
                del self.slots[id]
            elif value._node is None and not (slot.is_own and memory.is_contiguous(value)):
                own = bind(memory.CONTIGUOUS if slot.is_own else memory.SNAPSHOT, value)
                slot.value, slot.is_own = keep_tangents(value, own), True

    def absorb(self, newer: GradientStore) -> None:
        """Adds a later pass to this one. The sums go in the later one's memory, because the user
        may hold the earlier gradients."""
        # Every round traces a new input. Forgetting those that are gone keeps memory flat.
        merged = {id: slot for id, slot in self.slots.items() if slot.variable() is not None}
        for id, slot in newer.slots.items():
            earlier = self.held(id)
            if earlier is not None:
                slot.add(earlier, is_own=False)
        self.slots, self.wrt, self.stats = merged | newer.slots, newer.wrt, newer.stats


_NO_STATS = Stats()
