"""`with_parameters`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from shapegrad._core.bind import bind
from shapegrad._core.forward import has_tangent
from shapegrad._core.gradients import PARAMETERS
from shapegrad._core.spec import same_type
from shapegrad._core.value import Value, checked_tensor, type_name, variable_of
from shapegrad._ops.move import IDENTITY
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._copying import Copier
from shapegrad.nn._module import Module, check_module
from shapegrad.nn._state import Buffer, Parameter, State

__all__ = ["with_parameters"]

M = TypeVar("M", bound=Module)

_OP = "with_parameters"


def with_parameters(module: M, values: Mapping[str, AnyTensor]) -> M:
    """Makes a copy of a module that computes with the given tensors, and passes gradients to them.

    The original is untouched. The copy shares the parameters that are not given, and has copies of
    the buffers. It is only for computing: an optimizer cannot step it.

    Args:
        module: Any module.
        values: Tensors by the names of `named_parameters()`, each with its parameter's shape, dtype
            and device. A tied parameter is replaced everywhere. Buffers may be given too.

    Returns:
        A module of the same type as `module`.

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
    replacements: dict[AnyTensor, AnyTensor] = {}
    for name, value in values.items():
        old = named_state(state, name)
        what = f"{_OP}: {name}"
        same_type(what, checked_tensor(what, value)._spec, old._spec)
        if values[other := names.setdefault(id(old), name)] is not value:
            raise ValueError(f"{_OP}: {other} and {name} are tied: give only one of them")
        replacements[old] = in_place_of(old, value)
    copied: M = Copier(replacements).copy(module)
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
    """Any tensor, in the place of a parameter. It passes its gradient on to that tensor."""

    __slots__ = ("is_trainable",)

    def __init__(self, x: AnyTensor, is_trainable: bool) -> None:
        # With an id of its own, it is not confused with other uses of `x`.
        x = bind(IDENTITY, x, name=_OP)
        if x._node is not None and x._status.needs_grad:
            x._node.is_reusable = True  # the module may serve any number of backward passes
        variable_of(x)
        for field in Value.__slots__[1:]:
            setattr(self, field, getattr(x, field, None))
        self.is_trainable, self._known_at = is_trainable, None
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
