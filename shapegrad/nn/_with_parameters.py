"""`with_parameters`."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MemberDescriptorType, MethodType
from typing import Any, NoReturn, TypeVar

from shapegrad._core.forward import has_tangent, keep_tangents
from shapegrad._core.gradients import PARAMETERS
from shapegrad._core.spec import alike
from shapegrad._core.status import NEEDS_GRAD, Status
from shapegrad._core.tape import operations
from shapegrad._core.value import Value, checked_tensor, type_name, variable_of, view
from shapegrad._rules import shapes
from shapegrad._rules.errors import TapeError
from shapegrad._rules.trees import branches
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import AnyParameter, Module, Wrapper, check_module
from shapegrad.nn._state import Buffer, Parameter, State

__all__ = ["with_parameters"]

M = TypeVar("M", bound=Module)

_OP = "with_parameters"


def with_parameters(module: M, values: Mapping[str, AnyTensor]) -> M:
    """A module of the same type that computes with the given tensors, tapes and all.

    The original is untouched. The new module shares the parameters that are not given, and has
    copies of the buffers. It is for computing with: an optimizer cannot step it.

    Args:
        module: Any module.
        values: Tensors by the names of `named_parameters()`, each with its parameter's shape, dtype
            and device. A tied parameter is replaced everywhere. Buffers may be given too.

    >>> layer, w = nn.Linear(2, 1, bias=False), sg.ones((1, 2))
    >>> out = nn.with_parameters(layer, {"weight": w.trace()})(sg.tensor([3.0, 4.0]))
    >>> out.sum().backward()[w].tolist()
    [[3.0, 4.0]]
    """
    check_module(_OP, module)
    if not isinstance(values, Mapping):
        raise TypeError(f"{_OP}: expected a dict from names to tensors, got {type_name(values)}")
    state = {name: x for name, x in module._find(ties=True) if isinstance(x, State)}
    names: dict[int, str] = {}
    copies: dict[int, object] = {}
    for name, value in values.items():
        old = named_state(state, name)
        what = f"{_OP}: {name}"
        alike(what, old._spec, checked_tensor(what, value)._spec)
        shapes.expected(what, value.shape, old.shape)
        if values[other := names.setdefault(id(old), name)] is not value:
            raise ValueError(f"{_OP}: {other} and {name} are tied: give only one of them")
        copies[id(old)] = in_place_of(old, value)
    changed = {x._id for x in state.values() if copies.get(id(x), x) is not x}
    copied: M = _Copier(copies, changed).copy(module)
    return copied


def named_state(state: Mapping[str, State[Any, Any, Any]], name: str) -> State[Any, Any, Any]:
    if name not in state:
        near = difflib.get_close_matches(str(name), state, 1)
        advice = f"did you mean {near[0]!r}?" if near else "use the names of named_parameters()"
        raise KeyError(f"{_OP}: the module has no parameter {name!r}: {advice}")
    return state[name]


def in_place_of(old: State[Any, Any, Any], value: AnyTensor) -> AnyTensor:
    if isinstance(old, Buffer):
        if value._status.needs_grad or has_tangent(value):
            return StandIn(value, is_trainable=False)
        return Buffer(value, old.persistent)
    if isinstance(value, Parameter):
        return value
    return StandIn(value, old.is_trainable if isinstance(old, StandIn) else old.requires_grad)


class StandIn(Parameter[Any, Any, Any]):
    """Any tensor, in the place of a parameter. It has that tensor's data, tape and gradient."""

    __slots__ = ("is_trainable",)

    def __init__(self, x: AnyTensor, is_trainable: bool) -> None:
        if not x._status.needs_grad:  # `grad` may make it a variable, which `x` must not become
            origin, x = getattr(x, "_origin", None), keep_tangents(x, view(x, x._status))
            x._origin = origin
        variable_of(x)
        for field in Value.__slots__[1:]:
            setattr(self, field, getattr(x, field, None))
        self.is_trainable = is_trainable
        PARAMETERS[self._id] = self

    @property
    def requires_grad(self) -> bool:
        return self._status.needs_grad

    @requires_grad.setter
    def requires_grad(self, trainable: bool) -> None:
        self._check_writable("requires_grad")

    def _check_writable(self, op: str) -> NoReturn:
        raise TypeError(
            f"{op}: this tensor was given to with_parameters, and never changes: call "
            "with_parameters again, or change the original module"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, (self.detach(), self.is_trainable)

    def __del__(self) -> None:
        """Its version counter, if it has one, is another parameter's."""


class trainable:
    """The parameters that `grad` differentiates for, in one group for each module. Inside its
    `with` block, a constant that stands for a trainable parameter needs a gradient too."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self.groups = [[*filter(_is_trainable, module.parameters())] for module in modules]
        self._constants: list[tuple[AnyParameter, Status]] = [
            (x, x._status) for group in self.groups for x in group if not x._status.needs_grad
        ]

    def __enter__(self) -> None:
        for x, status in self._constants:
            x._status = NEEDS_GRAD.but(is_taped=status.is_taped)

    def __exit__(self, *exception: object) -> None:
        for x, status in self._constants:
            x._status = status


def _is_trainable(x: AnyParameter) -> bool:
    return x.is_trainable if isinstance(x, StandIn) else x._status.needs_grad


class _Copier:
    """Copies modules, and whatever leads to one from them: containers, bound methods and closures.
    Left as they were, those would go on computing with the original's parameters."""

    def __init__(self, copies: dict[int, object], changed: set[int]) -> None:
        self._copies, self._changed = copies, changed
        self._originals: list[object] = []  # alive, so that no other object gets one's id

    def copy(self, x: Any) -> Any:
        if type(x) in _PLAIN:
            return x
        if id(x) not in self._copies:
            self._originals.append(x)
            self._copies[id(x)] = x  # which ends a cycle
            self._copies[id(x)] = self._copied(x)
        return self._copies[id(x)]

    def _copied(self, x: Any) -> Any:
        if isinstance(x, Tensor):
            return self._tensor(x)
        if isinstance(x, Wrapper):
            return x._around(self.copy(x.module))
        if isinstance(x, Module):
            return self._module(x)
        if isinstance(x, MethodType):
            return MethodType(x.__func__, self.copy(x.__self__))
        if type(x) is functools.partial:
            return functools.partial(self.copy(x.func), *self.copy(x.args), **self.copy(x.keywords))
        if isinstance(x, FunctionType):
            return self._function(x)
        if callable(x) and hasattr(x, "_uncompiled"):
            return self.copy(x._uncompiled)
        if isinstance(x, type) or (found := branches(x, lambda record, items: True)) is None:
            return x
        items = [*map(self.copy, found.items)]
        return x if _are_same(items, found.items) else found.rebuild(items)

    def _tensor(self, x: AnyTensor) -> AnyTensor:
        if isinstance(x, Buffer):
            return Buffer(x, x.persistent)
        if not isinstance(x, State) and not x._status.is_transient:
            for node in operations(x._node):
                if not self._changed.isdisjoint(node.inputs):
                    raise TapeError(
                        f"{_OP}: the module keeps a result of {node.name} that was made from a "
                        "replaced parameter, and would go on using the old one: compute that "
                        "value in __call__"
                    )
        return x

    def _module(self, module: Module) -> Module:
        self._copies[id(module)] = new = object.__new__(type(module))
        vars(new).update({name: self.copy(x) for name, x in vars(module).items()})
        for cls in type(module).__mro__ if getattr(module, "__slots__", None) else ():
            for name, slot in vars(cls).items():
                if type(slot) is MemberDescriptorType and hasattr(module, name):
                    slot.__set__(new, self.copy(getattr(module, name)))
        return new

    def _function(self, f: FunctionType) -> FunctionType:
        cells = f.__closure__ or ()
        held = [*map(_contents, cells), f.__defaults__, f.__kwdefaults__]
        *contents, defaults, keywords = items = [*map(self.copy, held)]
        if _are_same(items, held):
            return f
        pairs = zip(cells, contents, strict=True)
        closure = tuple(cell if x is _contents(cell) else CellType(x) for cell, x in pairs)
        new = FunctionType(f.__code__, f.__globals__, f.__name__, defaults, closure)
        new.__kwdefaults__ = keywords
        vars(new).update(vars(f))
        return new


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


def _are_same(items: Iterable[object], others: Iterable[object]) -> bool:
    return all(x is y for x, y in zip(items, others, strict=True))


_PLAIN = frozenset({int, float, bool, str, type(None)})
