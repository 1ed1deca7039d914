"""The result of a backward pass."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, Protocol

from shapegrad._core import backward as _backward, gradients as _core
from shapegrad._core.batched import Level, levels_of, sum_examples
from shapegrad._core.context import changed
from shapegrad._core.gradients import GradientStore, Stats
from shapegrad._core.memory import detach, detach_tape
from shapegrad._core.spec import alike
from shapegrad._core.status import HIGHER_ORDER, UNRECORDED
from shapegrad._core.tape import Node
from shapegrad._core.value import Variable, checked_tensor, producer_name, variable_of
from shapegrad._ops import arguments
from shapegrad._ops.create import filled_like
from shapegrad._rules import dtypes, shapes, tapes
from shapegrad._rules.dtypes import Float
from shapegrad._rules.errors import TapeError
from shapegrad._rules.trees import Branches
from shapegrad._tensor import clipping
from shapegrad._types.annotations import AnyTensor, D, E, S, Tensor
from shapegrad._types.tapes import NoneTape, OwnedTape

__all__ = ["Gradients"]


class HasParameters(Protocol):
    def parameters(self) -> Iterable[AnyTensor]: ...


class Gradients:
    """Gradients, looked up by tensor. It holds one only for what the backward pass reached.

    What `grads[x]` returned never changes: clipping and `into=` make new values.
    """

    __slots__ = ("_running", "_store")

    def __init__(self) -> None:
        self._store = GradientStore()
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

    def __getitem__(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, NoneTape]:
        grad = self.get(x)
        if grad is None:
            raise KeyError(f"no gradient for this tensor: {self._why_absent(x)}")
        return grad

    def get(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, NoneTape] | None:
        """The gradient of `x`, or `None` if it was not reached."""
        slot = self._store.slots.get(checked_tensor("grads", x)._id)
        if slot is None or slot.value is None:
            return None
        slot.is_own = False
        # A closure's own arithmetic is recorded too, and so is a gradient inside another `grad`.
        if self._is_recording() or slot.value._status.is_remembered:
            return slot.value
        return detach_tape(slot.value)

    def traced(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, OwnedTape]:
        """The gradient of `x` on its tape, to differentiate again. Needs `create_graph=True`."""
        self[x]
        value = self._store.get(x._id)
        if value is None or value._node is None:
            raise TapeError(
                "traced: the gradient is a constant: pass create_graph=True to backward, and "
                "read it before clipping or into="
            )
        return value

    def __setitem__(self, x: Tensor[S, E, D, Any], grad: Tensor[S, E, D, NoneTape]) -> None:
        op = "grads[x] = g"
        variable, value = variable_of(checked_tensor(op, x)), checked_tensor(op, grad)
        dtypes.floating(op, variable.spec.dtype)
        if self._running is None:
            tapes.untraced(op, value._status.is_taped)
        self._store.put(variable, self._term(op, variable, value))

    def __contains__(self, x: AnyTensor) -> bool:
        return self._store.get(checked_tensor("grads", x)._id) is not None

    def __len__(self) -> int:
        return len(self._store.slots)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} tensors, {self.stats})"

    __iter__ = None  # it keeps no tensors alive, so it has none to list

    def try_alloc_for(self, x: Tensor[S, E, D, Any]) -> Slot | None:
        """In a closure: the slot for the gradient of the input `x`, or `None` if it needs none."""
        value = checked_tensor("try_alloc_for", x)
        if self._running is None:
            raise TapeError("try_alloc_for: only a closure may call this: use grads[x] = g")
        if value._id not in self._running.inputs:
            if not value._status.needs_grad:
                return None
            if (op := producer_name(value)) is not None:
                raise TapeError(
                    f"try_alloc_for: the gradient would stop at this result of {op}, whose "
                    "tape is not the operation's: merge() the tape of every input first"
                )
            if value._version is not None:
                self._running.check_unwritten(value._version)
        slot = self._store.try_alloc_for(variable_of(value))
        return None if slot is None else Slot(self, slot, variable_of(value), levels_of([value]))

    def norm(self) -> Tensor[tuple[()], Any, Any, NoneTape]:
        """The Euclidean norm of the parameters' gradients, taken together."""
        return clipping.norm([*self._of_parameters().values()])

    def clip_norm(self, max: float) -> Tensor[tuple[()], Any, Any, NoneTape]:
        """Scales the parameters' gradients to a norm of at most `max`. Gives the norm before."""
        limit, grads = _limit("clip_norm", max), self._of_parameters()
        clipped, before = clipping.to_norm([*grads.values()], limit)
        for slot, value in zip(grads, clipped, strict=True):
            slot.value = value
        return before

    def clip_value(self, max: float) -> None:
        """Limits each element of the parameters' gradients to `[-max, max]`."""
        limit, grads = _limit("clip_value", max), self._of_parameters()
        clipped = [value.clip(-limit, limit) for value in grads.values()]
        for slot, value in zip(grads, clipped, strict=True):
            slot.value = value

    def _branches(self) -> Branches:
        """For the transforms, to which this is a container of tensors."""
        slots = {id: slot for id, slot in self._store.slots.items() if slot.value is not None}
        stats = self.stats

        def rebuild(values: list[AnyTensor]) -> Gradients:
            store = new_store(None)
            store.stats = stats
            for (id, slot), value in zip(slots.items(), values, strict=True):
                store.slots[id] = twin = copy.copy(slot)
                twin.value, twin.is_own = value, False
            return Gradients._of(store)

        return Branches(list(slots), [slot.value for slot in slots.values()], rebuild)

    def _of_parameters(self) -> dict[_core.Slot, AnyTensor]:
        slots = self._store.slots.values()
        return {x: detach(x.value) for x in slots if x.is_parameter and x.value is not None}

    def _is_recording(self) -> bool:
        return self._running is not None and self._store.origin is not None

    def _term(self, op: str, variable: Variable, grad: AnyTensor) -> AnyTensor:
        """A user's tensor, made fit to be a gradient of `variable`."""
        alike(op, variable.spec, grad._spec)
        shapes.expected(op, grad.shape, variable.spec.shape)
        return self._store.joined(grad.copy()) if self._is_recording() else detach_tape(grad)

    def _why_absent(self, x: AnyTensor) -> str:
        if not issubclass(x.dtype, Float):
            return f"it is {x.dtype}, and only Float tensors have one"
        if x._status.is_parameter and not x._status.needs_grad:
            return "the parameter is frozen: set requires_grad = True"
        if self._store.wrt is not None and x._id not in self._store.wrt:
            return "it was not among backward's wrt: add it there"
        if x.op is not None and self._store.wrt is None:
            return f"it is a result of {x.op}, freed during the pass: name it in backward(wrt=...)"
        if x._status.needs_grad:
            return "the loss does not depend on it: use grads.get(x) where that is expected"
        return "it was not traced, or the loss does not depend on it: compute from x.trace()"


class Slot:
    """Where a closure puts the gradient of one input."""

    __slots__ = ("_grads", "_levels", "_slot", "_variable")

    def __init__(
        self, grads: Gradients, slot: _core.Slot, variable: Variable, levels: frozenset[Level]
    ) -> None:
        self._grads, self._slot, self._variable, self._levels = grads, slot, variable, levels

    def add(self, grad: AnyTensor) -> None:
        """Adds a term, which has the input's shape, dtype and device."""
        term = self._grads._term("slot.add", self._variable, checked_tensor("slot.add", grad))
        self._slot.add(sum_examples(term, levels_of([term]) - self._levels), is_own=False)


def new_store(wrt: set[int] | None) -> GradientStore:
    store = GradientStore(wrt)
    store.for_closure = Gradients._of
    return store


def backward(
    loss: AnyTensor, wrt: object, into: Gradients | None, retain: bool, create_graph: bool
) -> Gradients:
    tapes.traced("backward", loss._status.is_taped)
    shapes.scalar("backward", loss._spec.shape)
    dtypes.differentiable("backward", loss._spec.dtype)
    if into is not None and not isinstance(into, Gradients):
        raise TypeError(f"backward: into must be a Gradients, got {type(into).__name__}")
    store = new_store(None if wrt is None else ids_of(wrt))
    _backward.backward(loss, filled_like("backward", loss, 1), store, retain, create_graph)
    if into is None:
        return Gradients._of(store)
    with changed(grad_mode=HIGHER_ORDER if create_graph else UNRECORDED):
        into._store.absorb(store)
    return into


def ids_of(wrt: object) -> set[int]:
    if isinstance(wrt, Tensor):
        return {wrt._id}
    if hasattr(wrt, "parameters"):
        return {parameter._id for parameter in wrt.parameters()}
    if not isinstance(wrt, Iterable) or isinstance(wrt, str):
        raise TypeError(
            f"backward: wrt takes modules and tensors, or lists of them, got {type(wrt).__name__}"
        )
    return {id for item in wrt for id in ids_of(item)}


def _limit(op: str, given: float) -> float:
    limit = arguments.number(op, "the limit", given)
    if not limit > 0:
        raise ValueError(f"{op}: the limit must be positive, got {limit}")
    return limit
