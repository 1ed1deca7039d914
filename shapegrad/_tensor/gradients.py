"""The result of a backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

from shapegrad._autodiff import backward as _backward
from shapegrad._autodiff import gradients as _core
from shapegrad._autodiff.gradients import GradientStore, Stats
from shapegrad._autodiff.mode import is_grad_enabled
from shapegrad._autodiff.value import NEEDS_GRAD, PARAMETER, TAPED, Ghost, Value
from shapegrad._backends.backend import ARRAY_DTYPES, Kernel
from shapegrad._ops import arithmetic, clip
from shapegrad._rules import devices, dtypes, shapes, tapes
from shapegrad._rules.dtypes import Float
from shapegrad._rules.errors import TapeError
from shapegrad._tensor import tensor
from shapegrad._tensor.annotations import D, E, S
from shapegrad._tensor.tapes import NoneTape, OwnedTape

_SEED = Kernel("seed", lambda xp, dtype: xp.asarray(1, dtype))


class HasParameters(Protocol):
    def parameters(self) -> Iterable[tensor.AnyTensor]: ...


Sources: TypeAlias = "tensor.AnyTensor | HasParameters | Iterable[tensor.AnyTensor | HasParameters]"


class Gradients:
    """Gradients, looked up by tensor. It holds one only for what the backward pass reached.

    What `grads[x]` returned never changes: clipping and `into=` make new values.
    """

    __slots__ = ("_inputs", "_store")

    def __init__(self) -> None:
        self._store = GradientStore(arithmetic.add)
        self._inputs: frozenset[int] | None = None  # of the user's closure, while that runs

    @classmethod
    def _of(cls, store: GradientStore, inputs: frozenset[int] | None = None) -> Gradients:
        grads = cls.__new__(cls)
        grads._store, grads._inputs = store, inputs
        return grads

    @property
    def stats(self) -> Stats:
        """What the latest backward pass allocated, ran and skipped."""
        return self._store.stats

    def __getitem__(self, x: tensor.Tensor[S, E, D, Any]) -> tensor.Tensor[S, E, D, NoneTape]:
        grad = self.get(x)
        if grad is None:
            raise KeyError(f"no gradient for this tensor: {self._why_absent(x._value)}")
        return grad

    def get(self, x: tensor.Tensor[S, E, D, Any]) -> tensor.Tensor[S, E, D, NoneTape] | None:
        """The gradient of `x`, or `None` if it was not reached."""
        slot = self._store.slots.get(tensor.unwrap("grads", x).id)
        if slot is None or slot.value is None:
            return None
        slot.is_own = False
        if self._inputs is not None and is_grad_enabled():  # a closure, under create_graph
            return tensor.Tensor(slot.value)
        return tensor.Tensor(slot.value.detach())

    def traced(self, x: tensor.Tensor[S, E, D, Any]) -> tensor.Tensor[S, E, D, OwnedTape]:
        """The gradient of `x` on its tape, to differentiate again. Needs `create_graph=True`."""
        self[x]
        value = self._store.get(x._value.id)
        if value is None or value.node is None:
            raise TapeError(
                "traced: the gradient is a constant: pass create_graph=True to backward"
            )
        return tensor.Tensor(value)

    def __setitem__(
        self, x: tensor.Tensor[S, E, D, Any], grad: tensor.Tensor[S, E, D, NoneTape]
    ) -> None:
        op = "grads[x] = g"
        ghost, value = tensor.unwrap(op, x).ghost(), tensor.unwrap(op, grad)
        dtypes.floating(op, ghost.dtype)
        tapes.untraced(op, bool(value.flags & TAPED))
        self._store.put(ghost, _fitting(op, ghost, value).detach())

    def __contains__(self, x: tensor.AnyTensor) -> bool:
        return self._store.get(tensor.unwrap("grads", x).id) is not None

    def __len__(self) -> int:
        return len(self._store.slots)

    def __repr__(self) -> str:
        return f"Gradients({len(self)} tensors, {self.stats})"

    __iter__ = None  # it keeps no tensors alive, so it has none to list

    def try_alloc_for(self, x: tensor.Tensor[S, E, D, Any]) -> Slot | None:
        """In a closure: the slot for the gradient of the input `x`, or `None` if it needs none."""
        value = tensor.unwrap("try_alloc_for", x)
        if self._inputs is None:
            raise TapeError("try_alloc_for: only a closure may call this: use grads[x] = g")
        if value.id not in self._inputs:
            if not value.flags & NEEDS_GRAD:
                return None
            if value.op is not None:
                raise TapeError(
                    f"try_alloc_for: the gradient would stop at this result of {value.op}, whose "
                    "tape is not the operation's: merge() the tape of every input first"
                )
        slot = self._store.try_alloc_for(value.ghost())
        return None if slot is None else Slot(slot, value.ghost())

    def norm(self) -> tensor.Tensor[tuple[()], Any, Any, NoneTape]:
        """The Euclidean norm of the parameters' gradients, taken together."""
        return tensor.Tensor(clip.norm(self._of_parameters()))

    def clip_norm(self, max: float) -> tensor.Tensor[tuple[()], Any, Any, NoneTape]:
        """Scales the parameters' gradients to a norm of at most `max`. Gives the norm before."""
        _check_limit("clip_norm", max)
        values = self._of_parameters()
        before = clip.norm(values)
        self._replace_parameters(clip.to_norm(values, before, max))
        return tensor.Tensor(before)

    def clip_value(self, max: float) -> None:
        """Limits each element of the parameters' gradients to `[-max, max]`."""
        _check_limit("clip_value", max)
        self._replace_parameters(clip.to_range(self._of_parameters(), max))

    def _parameter_slots(self) -> list[_core.Slot]:
        return [slot for slot in self._store.slots.values() if slot.is_parameter and slot.value]

    def _of_parameters(self) -> list[Value]:
        return [slot.value.detach() for slot in self._parameter_slots() if slot.value]

    def _replace_parameters(self, values: Sequence[Value]) -> None:
        for slot, value in zip(self._parameter_slots(), values, strict=True):
            slot.value = value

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

    __slots__ = ("_ghost", "_slot")

    def __init__(self, slot: _core.Slot, ghost: Ghost) -> None:
        self._slot, self._ghost = slot, ghost

    def add(self, grad: tensor.AnyTensor) -> None:
        """Adds a term, which has the input's shape, dtype and device."""
        value = _fitting("slot.add", self._ghost, tensor.unwrap("slot.add", grad))
        keeps_tape = is_grad_enabled() and value.flags & TAPED
        self._slot.add(value if keeps_tape else value.detach(), is_own=False)


def backward(
    loss: Value, wrt: Sources | None, into: Gradients | None, retain: bool, create_graph: bool
) -> Gradients:
    tapes.traced("backward", bool(loss.flags & TAPED))
    shapes.scalar("backward", loss.shape)
    dtypes.floating("backward", loss.dtype)
    if into is not None and not isinstance(into, Gradients):
        raise TypeError(f"backward: into must be a Gradients, got {type(into).__name__}")
    store = _backward.backward(
        loss,
        Value(loss.backend.run(_SEED, ARRAY_DTYPES[loss.dtype]), loss.backend),
        arithmetic.add,
        wrt=None if wrt is None else _ids(wrt),
        into=None if into is None else into._store,
        retain=retain,
        create_graph=create_graph,
    )
    return Gradients._of(store) if into is None else into


def _ids(wrt: object) -> set[int]:
    if isinstance(wrt, tensor.Tensor):
        return {wrt._value.id}
    if hasattr(wrt, "parameters"):
        return {parameter._value.id for parameter in wrt.parameters()}
    if not isinstance(wrt, Iterable) or isinstance(wrt, str):
        raise TypeError(
            f"backward: wrt takes modules and tensors, or lists of them, got {type(wrt).__name__}"
        )
    return {id for item in wrt for id in _ids(item)}


def _fitting(op: str, ghost: Ghost, grad: Value) -> Value:
    devices.same(op, ghost.backend.name, grad.backend.name)
    dtypes.same(op, ghost.dtype, grad.dtype)
    shapes.expected(op, grad.shape, ghost.shape)
    return grad


def _check_limit(op: str, limit: float) -> None:
    if not limit > 0:
        raise ValueError(f"{op}: the limit must be positive, got {limit}")
