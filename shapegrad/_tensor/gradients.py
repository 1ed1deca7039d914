"""The result of a backward pass."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from shapegrad._autodiff import backward as _backward, gradients as _core
from shapegrad._autodiff.gradients import GradientStore, Stats
from shapegrad._autodiff.tape import Node
from shapegrad._autodiff.value import NEEDS_GRAD, PARAMETER, TAPED, Ghost, Value
from shapegrad._backends.backend import ARRAY_DTYPES, Kernel
from shapegrad._ops import arithmetic, clipping, move, operands
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.dtypes import Float
from shapegrad._rules.errors import TapeError
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import D, E, S
from shapegrad._tensor.tapes import NoneTape, OwnedTape

_SEED = Kernel("seed", lambda xp, dtype: xp.asarray(1, dtype), is_quiet=True)


class HasParameters(Protocol):
    def parameters(self) -> Iterable[t.AnyTensor]: ...


class Gradients:
    """Gradients, looked up by tensor. It holds one only for what the backward pass reached.

    What `grads[x]` returned never changes: clipping and `into=` make new values.
    """

    __slots__ = ("_running", "_store")

    def __init__(self) -> None:
        self._store = GradientStore(arithmetic.add)
        self._running: Node | None = None  # the user's closure that was handed this object

    @classmethod
    def _of(cls, store: GradientStore, running: Node | None = None) -> Gradients:
        grads = cls.__new__(cls)
        grads._store, grads._running = store, running
        return grads

    @property
    def stats(self) -> Stats:
        """What the latest backward pass allocated, ran and skipped."""
        return self._store.stats

    def __getitem__(self, x: t.Tensor[S, E, D, Any]) -> t.Tensor[S, E, D, NoneTape]:
        grad = self.get(x)
        if grad is None:
            raise KeyError(f"no gradient for this tensor: {self._why_absent(x._value)}")
        return grad

    def get(self, x: t.Tensor[S, E, D, Any]) -> t.Tensor[S, E, D, NoneTape] | None:
        """The gradient of `x`, or `None` if it was not reached."""
        slot = self._store.slots.get(t.unwrap("grads", x).id)
        if slot is None or slot.value is None:
            return None
        slot.is_own = False
        if self._is_recording():  # so that the closure's own arithmetic is recorded too
            return t.Tensor(slot.value)
        return t.Tensor(slot.value.detach())

    def traced(self, x: t.Tensor[S, E, D, Any]) -> t.Tensor[S, E, D, OwnedTape]:
        """The gradient of `x` on its tape, to differentiate again. Needs `create_graph=True`."""
        self[x]
        value = self._store.get(x._value.id)
        if value is None or value.node is None:
            raise TapeError(
                "traced: the gradient is a constant: pass create_graph=True to backward, and "
                "read it before clipping or into="
            )
        return t.Tensor(value)

    def __setitem__(self, x: t.Tensor[S, E, D, Any], grad: t.Tensor[S, E, D, NoneTape]) -> None:
        op = "grads[x] = g"
        ghost, value = t.unwrap(op, x).ghost(), t.unwrap(op, grad)
        dtypes.floating(op, ghost.dtype)
        if self._running is None:
            tapes.untraced(op, bool(value.flags & TAPED))
        self._store.put(ghost, self._term(op, ghost, value))

    def __contains__(self, x: t.AnyTensor) -> bool:
        return self._store.get(t.unwrap("grads", x).id) is not None

    def __len__(self) -> int:
        return len(self._store.slots)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} tensors, {self.stats})"

    __iter__ = None  # it keeps no tensors alive, so it has none to list

    def try_alloc_for(self, x: t.Tensor[S, E, D, Any]) -> Slot | None:
        """In a closure: the slot for the gradient of the input `x`, or `None` if it needs none."""
        value = t.unwrap("try_alloc_for", x)
        if self._running is None:
            raise TapeError("try_alloc_for: only a closure may call this: use grads[x] = g")
        if value.id not in self._running.inputs:
            if not value.flags & NEEDS_GRAD:
                return None
            if value.op is not None:
                raise TapeError(
                    f"try_alloc_for: the gradient would stop at this result of {value.op}, whose "
                    "tape is not the operation's: merge() the tape of every input first"
                )
            if value.cell is not None:
                self._running.check_unwritten(value.cell)
        slot = self._store.try_alloc_for(value.ghost())
        return None if slot is None else Slot(self, slot, value.ghost())

    def norm(self) -> t.Tensor[tuple[()], Any, Any, NoneTape]:
        """The Euclidean norm of the parameters' gradients, taken together."""
        return t.Tensor(clipping.norm([*self._of_parameters().values()]))

    def clip_norm(self, max: float) -> t.Tensor[tuple[()], Any, Any, NoneTape]:
        """Scales the parameters' gradients to a norm of at most `max`. Gives the norm before."""
        limit, grads = _limit("clip_norm", max), self._of_parameters()
        before = clipping.norm([*grads.values()])
        for slot, value in zip(
            grads, clipping.to_norm([*grads.values()], before, limit), strict=True
        ):
            slot.value = value
        return t.Tensor(before)

    def clip_value(self, max: float) -> None:
        """Limits each element of the parameters' gradients to `[-max, max]`."""
        limit, grads = _limit("clip_value", max), self._of_parameters()
        for slot, value in zip(grads, clipping.to_range([*grads.values()], limit), strict=True):
            slot.value = value

    def _of_parameters(self) -> dict[_core.Slot, Value]:
        slots = self._store.slots.values()
        return {slot: slot.value.detach() for slot in slots if slot.is_parameter and slot.value}

    def _is_recording(self) -> bool:
        return self._running is not None and self._store.origin is not None

    def _term(self, op: str, ghost: Ghost, grad: Value) -> Value:
        """A user's tensor, made fit to be a gradient of `ghost`."""
        operands.check_alike(op, ghost, grad)
        shapes.expected(op, grad.shape, ghost.shape)
        return self._store.joined(move.copy(grad)) if self._is_recording() else grad.detach()

    def _why_absent(self, x: Value) -> str:
        if not issubclass(x.dtype, Float):
            return f"it is {x.dtype}, and only Float tensors have one"
        if x.flags & PARAMETER and not x.flags & NEEDS_GRAD:
            return "the parameter is frozen: set requires_grad = True"
        if self._store.wrt is not None and x.id not in self._store.wrt:
            return "it was not among backward's wrt: add it there"
        if x.op is not None and self._store.wrt is None:
            return f"it is a result of {x.op}, freed during the pass: name it in backward(wrt=...)"
        if x.flags & NEEDS_GRAD:
            return "the loss does not depend on it: use grads.get(x) where that is expected"
        return "it was not traced, or the loss does not depend on it: compute from x.trace()"


class Slot:
    """Where a closure puts the gradient of one input."""

    __slots__ = ("_ghost", "_grads", "_slot")

    def __init__(self, grads: Gradients, slot: _core.Slot, ghost: Ghost) -> None:
        self._grads, self._slot, self._ghost = grads, slot, ghost

    def add(self, grad: t.AnyTensor) -> None:
        """Adds a term, which has the input's shape, dtype and device."""
        term = self._grads._term("slot.add", self._ghost, t.unwrap("slot.add", grad))
        self._slot.add(term, is_own=False)


def backward(
    loss: Value, wrt: object, into: Gradients | None, retain: bool, create_graph: bool
) -> Gradients:
    tapes.traced("backward", bool(loss.flags & TAPED))
    shapes.scalar("backward", loss.shape)
    dtypes.differentiable("backward", loss.dtype)
    if into is not None and not isinstance(into, Gradients):
        raise TypeError(f"backward: into must be a Gradients, got {type(into).__name__}")
    store = _backward.backward(
        loss,
        Value(loss.backend.run(_SEED, ARRAY_DTYPES[loss.dtype]), loss.backend),
        arithmetic.add,
        wrt=None if wrt is None else ids_of(wrt),
        into=None if into is None else into._store,
        retain=retain,
        create_graph=create_graph,
    )
    return Gradients._of(store) if into is None else into


def ids_of(wrt: object) -> set[int]:
    if isinstance(wrt, t.Tensor):
        return {wrt._value.id}
    if hasattr(wrt, "parameters"):
        return {parameter._value.id for parameter in wrt.parameters()}
    if not isinstance(wrt, Iterable) or isinstance(wrt, str):
        raise TypeError(
            f"backward: wrt takes modules and tensors, or lists of them, got {type(wrt).__name__}"
        )
    return {id for item in wrt for id in ids_of(item)}


def _limit(op: str, given: float) -> float:
    limit = operands.number(op, "the limit", given)
    if not limit > 0:
        raise ValueError(f"{op}: the limit must be positive, got {limit}")
    return limit
