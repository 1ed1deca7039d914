"""The arguments and the results of a compiled function: tensors, and the structure around them."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from shapegrad._autodiff.gradients import GradientStore, Slot
from shapegrad._autodiff.tape import Node
from shapegrad._autodiff.value import CONSTANT, INFERENCE, NEEDS_GRAD, TAPED, VIEW, Ghost, Value
from shapegrad._backends.backend import Array
from shapegrad._backends.devices import Device
from shapegrad._compile.survey import PLAIN
from shapegrad._ops import arithmetic
from shapegrad._rules.errors import CompileError, TapeError
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import State

# Makes a result, from the next arrays of a replay and the call's own tensors.
Builder: TypeAlias = Callable[[Iterator[Array], Sequence[Value]], Any]


def _parts(tree: Any) -> tuple[Sequence[Any], Sequence[Any], Callable[[list[Any]], Any]] | None:
    """A container's keys and items, and how to make its like from other items."""
    kind: Any = type(tree)
    if kind in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return (), tree, getattr(kind, "_make", kind)
    if isinstance(tree, dict):
        keys, blank = tuple(tree), copy.copy(tree)
        blank.clear()
        return (
            keys,
            list(tree.values()),
            lambda items: _filled(blank, kind.__setitem__, keys, items),
        )
    if (hasattr(kind, "__dataclass_fields__") or kind is SimpleNamespace) and not isinstance(
        tree, Module
    ):
        keys = (
            tuple(vars(tree))
            if hasattr(tree, "__dict__")
            else tuple(x.name for x in dataclasses.fields(tree))
        )
        items = [getattr(tree, key, None) for key in keys]
        if _has_tensors(items) or (
            kind is not SimpleNamespace and kind.__dataclass_params__.frozen
        ):
            return (
                keys,
                items,
                lambda items: _filled(kind.__new__(kind), object.__setattr__, keys, items),
            )
    return None


def _has_tensors(items: Sequence[object]) -> bool:
    return any(
        (isinstance(x, Tensor | Gradients) and not isinstance(x, State))
        or _has_tensors((_parts(x) or ((), ()))[1])
        for x in items
    )


def _filled(blank: Any, put: Callable[..., None], keys: Sequence[Any], items: list[Any]) -> Any:
    made = copy.copy(blank) if isinstance(blank, dict) else blank
    for key, item in zip(keys, items, strict=True):
        put(made, key, item)
    return made


class Arguments:
    """Two calls with one `key` differ only in the contents of their tensors."""

    __slots__ = ("key", "objects", "values")

    def __init__(self, tree: object) -> None:
        self.values: list[Value] = []
        self.objects: list[object] = []  # such as modules, which count by identity
        self.key = self._key(tree)

    def _key(self, x: Any) -> Any:
        if isinstance(x, Tensor) and not isinstance(x, State):
            value = x._value
            if value.node is not None and value.flags & NEEDS_GRAD:
                raise TapeError(
                    f"compile: an argument is a result of {value.op}, and its gradient would stop "
                    "at the compiled function: compute it inside, or detach() it"
                )
            twin = next((at for at, other in enumerate(self.values) if other.id == value.id), None)
            self.values.append(value)
            return value.shape, value.dtype, value.backend, value.flags & ~VIEW, twin
        if type(x) is tuple:
            return tuple(map(self._key, x))
        if isinstance(x, (*PLAIN, slice, Device)):
            return type(x), repr(x)
        if isinstance(x, MethodType):
            return self._key(x.__self__), self._key(x.__func__)
        if isinstance(x, np.ndarray):
            raise CompileError(
                "compile: an argument is a NumPy array, whose values would be fixed at capture: "
                "make it a tensor outside, with sg.tensor()"
            )
        if parts := _parts(x):
            self.objects.append(type(x))  # for what its methods read
            return type(x), parts[0], *map(self._key, parts[1])
        self.objects.append(x)
        return id(x)


def with_values(tree: Any, values: Iterator[Value]) -> Any:
    """Arguments with other tensors."""
    if isinstance(tree, Tensor) and not isinstance(tree, State):
        return Tensor(next(values))
    if not (parts := _parts(tree)):
        return tree
    items = [with_values(item, values) for item in parts[1]]
    is_kept = dataclasses.is_dataclass(tree) and all(
        a is b for a, b in zip(items, parts[1], strict=True)
    )
    return tree if is_kept else parts[2](items)


def _refuse_backward(grads: object) -> NoReturn:
    raise TapeError(
        "backward: this value came from a compiled function, which keeps no tape: call backward "
        "inside that function, or detach() the value if a constant was meant"
    )


def builder(tree: Any, inputs: Sequence[Value], found: list[Value]) -> Builder:
    """How to make results like these. It adds their tensors to `found`, and keeps none."""
    if isinstance(tree, Tensor) and not isinstance(tree, State):
        found.append(tree._value)
        return _tensor_builder(tree._value.backend, tree._value.flags)
    if isinstance(tree, Gradients):
        return _gradients_builder(tree._store, inputs, found)
    if not (parts := _parts(tree)):
        return lambda arrays, given: tree
    make, builders = parts[2], [builder(item, inputs, found) for item in parts[1]]
    return lambda arrays, given: make([build(arrays, given) for build in builders])


def _tensor_builder(backend: Any, flags: int) -> Builder:
    flags = flags & (TAPED | NEEDS_GRAD | INFERENCE) | CONSTANT

    def build(arrays: Iterator[Array], given: Sequence[Value]) -> object:
        value = Value(next(arrays), backend, flags)
        if flags & NEEDS_GRAD:
            value.op = "a compiled function"
            value.node = Node((), value.op, _refuse_backward, (), (value.id,), is_custom=True)
        return Tensor(value)

    return build


def _gradients_builder(
    store: GradientStore, inputs: Sequence[Value], found: list[Value]
) -> Builder:
    positions = {value.id: position for position, value in enumerate(inputs)}
    owners: list[int | Ghost] = []  # an argument's position, or else a tensor that outlives calls
    for id, slot in store.slots.items():
        if slot.value is not None and (owner := positions.get(id, slot.ghost())) is not None:
            owners.append(owner)
            found.append(slot.value)
    stats = store.stats

    def build(arrays: Iterator[Array], given: Sequence[Value]) -> Gradients:
        made = GradientStore(arithmetic.add)
        made.stats = stats
        for owner, array in zip(owners, itertools.islice(arrays, len(owners)), strict=True):
            ghost = given[owner].ghost() if isinstance(owner, int) else owner
            slot = made.slots[ghost.id] = Slot(ghost, arithmetic.add, counted=True)
            slot.add(Value(array, ghost.backend), is_own=True)
        return Gradients._of(made)

    return build
