"""The arguments and the results of a compiled function: tensors, and the structure around them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, NoReturn, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._backends.devices import Device
from shapegrad._compile.survey import PLAIN
from shapegrad._core.gradients import GradientStore, Slot
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA, Status
from shapegrad._core.tape import Node
from shapegrad._core.value import Variable, new_tensor, variable_of
from shapegrad._rules.errors import CompileError, TapeError
from shapegrad._rules.trees import branches, tree_map
from shapegrad._tensor.gradients import Gradients, new_store
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import State

# Makes a result, from the next arrays of a replay and the call's own tensors.
Builder: TypeAlias = Callable[[Iterator[Array], Sequence[AnyTensor]], Any]


def _opens(record: Any, items: Sequence[object]) -> bool:
    """A dataclass is a container if it is frozen or holds tensors. Any other counts by identity."""
    is_frozen = type(record) is not SimpleNamespace and record.__dataclass_params__.frozen
    return not isinstance(record, Module) and (is_frozen or any(map(_has_tensors, items)))


def _has_tensors(x: object) -> bool:
    if isinstance(x, Tensor | Gradients | Module):
        return not isinstance(x, State | Module)
    found = branches(x, _opens)
    return found is not None and any(map(_has_tensors, found.items))


class Arguments:
    """Two calls with one `key` differ only in the contents of their tensors."""

    __slots__ = ("key", "objects", "values")

    def __init__(self, tree: object) -> None:
        self.values: list[AnyTensor] = []
        self.objects: list[object] = []  # such as modules, which count by identity
        self.key = self._key(tree)

    def _key(self, x: Any) -> Any:
        if isinstance(x, Tensor) and not isinstance(x, State):
            if x._node is not None and x._status.needs_grad:
                raise TapeError(
                    f"compile: an argument is a result of {x.op}, and its gradient would stop "
                    "at the compiled function: compute it inside, or detach() it"
                )
            twin = next((at for at, other in enumerate(self.values) if other._id == x._id), None)
            self.values.append(x)
            return x._spec.shape, x._spec.dtype, x._spec.backend, x._status, twin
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
        if parts := branches(x, _opens):
            self.objects.append(type(x))  # for what its methods read
            return type(x), parts.keys, *map(self._key, parts.items)
        self.objects.append(x)
        return id(x)


def with_tensors(tree: Any, others: Iterator[AnyTensor]) -> Any:
    """The arguments, with these in place of their tensors."""
    return tree_map(lambda x: x if isinstance(x, State) else next(others), tree, Tensor, _opens)


def _refuse_backward(grads: object) -> NoReturn:
    raise TapeError(
        "backward: this value came from a compiled function, which keeps no tape: call backward "
        "inside that function, or detach() the value if a constant was meant"
    )


def builder(tree: Any, inputs: Sequence[AnyTensor], found: list[AnyTensor]) -> Builder:
    """How to make results like these. It adds their tensors to `found`, and keeps none."""
    if isinstance(tree, Tensor) and not isinstance(tree, State):
        found.append(tree)
        return _tensor_builder(tree._spec, tree._status)
    if isinstance(tree, Gradients):
        return _gradients_builder(tree._store, inputs, found)
    if not (parts := branches(tree, _opens)):
        return lambda arrays, given: tree
    make, builders = parts.rebuild, [builder(item, inputs, found) for item in parts.items]
    return lambda arrays, given: make([build(arrays, given) for build in builders])


def _tensor_builder(spec: TensorSpec, status: Status) -> Builder:
    status = status.but(is_data=True, is_parameter=False)

    def build(arrays: Iterator[Array], given: Sequence[AnyTensor]) -> object:
        x = new_tensor(next(arrays), spec, status)
        if status.needs_grad:
            x._node = Node(
                (), "a compiled function", _refuse_backward, (), (x._id,), is_custom=True
            )
        return x

    return build


def _gradients_builder(
    store: GradientStore, inputs: Sequence[AnyTensor], found: list[AnyTensor]
) -> Builder:
    positions = {x._id: position for position, x in enumerate(inputs)}
    # An argument's position, or else a tensor that outlives calls.
    owners: list[int | Variable] = []
    for id, slot in store.slots.items():
        if slot.value is not None and (owner := positions.get(id, slot.variable())) is not None:
            owners.append(owner)
            found.append(slot.value)
    stats = store.stats

    def build(arrays: Iterator[Array], given: Sequence[AnyTensor]) -> Gradients:
        made = new_store(None)
        made.stats = stats
        for owner, array in zip(owners, itertools.islice(arrays, len(owners)), strict=True):
            variable = variable_of(given[owner]) if isinstance(owner, int) else owner
            slot = made.slots[variable.id] = Slot(variable)
            slot.add(new_tensor(array, variable.spec, DATA), is_own=True)
        return Gradients._of(made)

    return build
