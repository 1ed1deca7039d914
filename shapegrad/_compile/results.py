"""The results of a compiled function: tensors, and how to build the structure around them anew."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._backends.devices import Device
from shapegrad._compile import kinds
from shapegrad._compile.signature import other_attributes
from shapegrad._compile.survey import Survey
from shapegrad._core.gradients import GradientStore
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA, Status
from shapegrad._core.tape import Node
from shapegrad._core.value import Variable, new_tensor, variable_of
from shapegrad._ops.rows import RowGradient, SparseRows
from shapegrad._rules.errors import TapeError
from shapegrad._rules.trees import branches
from shapegrad._tensor.gradients import Gradient, Gradients, new_gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import State

# Makes a result, from the next arrays of a replay and the call's own tensors.
Builder: TypeAlias = Callable[[Iterator[Array], Sequence[AnyTensor]], Any]


def builder(
    tree: Any, inputs: Sequence[AnyTensor], found: list[AnyTensor], survey: Survey
) -> Builder:
    """How to make results like these. It adds their tensors to `found`, and keeps none."""
    if isinstance(tree, Tensor) and not isinstance(tree, State):
        found.append(tree)
        return _tensor_builder(tree._spec, tree._status, getattr(tree, "_origin", None))
    if isinstance(tree, Gradients):
        return _gradients_builder(tree._store, inputs, found)
    is_older = id(tree) in survey.objects and not isinstance(tree, tuple)
    if is_older or kinds.is_inert(tree) or isinstance(tree, Device) or _is_library_class(tree):
        return lambda arrays, given: tree
    if parts := branches(tree, _opens):
        if isinstance(tree, dict | tuple) and not all(
            map(_is_code_or_constant, other_attributes(tree))
        ):
            survey.add_doubt(f"it returns a {type(tree).__name__} that has attributes")
        make, builders = parts.rebuild, [builder(x, inputs, found, survey) for x in parts.items]
        return lambda arrays, given: make([build(arrays, given) for build in builders])
    if _is_flat(tree):
        original = copy.copy(tree)
        return lambda arrays, given: copy.copy(original)
    survey.add_doubt(f"it returns a new {type(tree).__name__}, which a replay cannot make")
    return lambda arrays, given: tree


def has_views(result: Any) -> bool:
    """Whether a result of eager code holds a view that later writes would change."""
    if type(result) is Tensor:
        return result._version is not None
    pending, seen = [result], set()  # This follows every eager call, and a loop beats recursion.
    for x in pending:
        kind = type(x)
        if kind is tuple:
            pending += x
        elif kind is Tensor or isinstance(x, Tensor):
            if x._version is not None and not isinstance(x, State):
                return True
        elif kind not in kinds.SCALARS and id(x) not in seen:
            seen.add(id(x))
            pending += x if kind is list else parts.items if (parts := branches(x, _opens)) else ()
    return False


def without_views(result: Any, within: tuple[int, ...] = ()) -> Any:
    """A result of eager code, with a copy of each such view, as a replay would give it. `within`
    has the ids of the containers around it, since one may hold itself."""
    if id(result) in within or not has_views(result):
        return result
    if (parts := branches(result, _opens)) is None:
        return result.copy()
    return parts.rebuild([without_views(x, (*within, id(result))) for x in parts.items])


def _opens(record: Any, items: Sequence[object]) -> bool:
    return not isinstance(record, Module)


def _is_code_or_constant(attribute: tuple[str, object]) -> bool:
    return callable(attribute[1]) or kinds.is_constant(attribute[1])


def _is_library_class(x: object) -> bool:
    return isinstance(x, type) and (kinds.is_ours(x) or kinds.is_native(x))


def _is_flat(x: Any) -> bool:
    """Whether a shallow copy of it shares nothing that can change."""
    if type(x) is np.ndarray:
        return x.base is None and not x.dtype.hasobject
    return type(x) in (set, frozenset, bytearray) and all(map(kinds.is_constant, x))


def _refuse_backward(grads: object) -> NoReturn:
    raise TapeError(
        "backward: this value came from a compiled function, which keeps no tape: call backward "
        "inside that function, or detach() the value if a constant was meant"
    )


def _tensor_builder(spec: TensorSpec, status: Status, origin: object) -> Builder:
    status = status.but(is_data=True, is_parameter=False)

    def build(arrays: Iterator[Array], given: Sequence[AnyTensor]) -> object:
        x = new_tensor(next(arrays), spec, status)
        if status.has_origin:
            x._origin = origin
        elif status.needs_grad:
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
    builders: list[list[Builder]] = []  # of each dense gradient, or of its indices and its rows
    for id, slot in store.slots.items():
        held = slot.held()
        if held is not None and (owner := positions.get(id, slot.variable())) is not None:
            tensors = held.tensors() if isinstance(held, RowGradient) else (held,)
            owners.append(owner)
            statuses = [DATA if x._status.is_taped else x._status for x in tensors]
            builders.append(
                [_tensor_builder(x._spec, y, None) for x, y in zip(tensors, statuses, strict=True)]
            )
            found += tensors
    stats = store.stats

    def build(arrays: Iterator[Array], given: Sequence[AnyTensor]) -> Gradients:
        held: dict[Variable, Gradient] = {}
        for owner, own in zip(owners, builders, strict=True):
            variable = variable_of(given[owner]) if isinstance(owner, int) else owner
            parts = [build(arrays, given) for build in own]
            held[variable] = SparseRows.of(variable.spec, *parts) if parts[1:] else parts[0]
        return new_gradients(held, stats)

    return build
