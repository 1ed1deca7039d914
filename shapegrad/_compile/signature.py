"""The arguments of a compiled function: tensors, and the structure around them."""

from collections import defaultdict
from collections.abc import Sequence
from types import MethodType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.devices import Device
from shapegrad._compile.kinds import SCALARS
from shapegrad._core.context import context
from shapegrad._rules.errors import CompileError, TapeError
from shapegrad._rules.trees import branches, every_record
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import State

# The grad mode, a part for each positional argument, and a name and a part for each other one.
Key: TypeAlias = tuple[Any, ...]


def _opens(record: Any, items: Sequence[object]) -> bool:
    """A dataclass is a container if it is frozen or holds tensors. Any other counts by identity."""
    is_frozen = type(record) is not SimpleNamespace and record.__dataclass_params__.frozen
    return not isinstance(record, Module) and (is_frozen or _has_tensors(items, set()))


def _has_tensors(x: object, seen: set[int]) -> bool:
    if isinstance(x, Tensor | Gradients | Module):
        return not isinstance(x, State | Module)
    found = None if id(x) in seen else branches(x, every_record)
    seen.add(id(x))
    if found is None or SCALARS.issuperset(map(type, found.items)):  # a long log, quickly
        return False
    return any(_has_tensors(item, seen) for item in found.items)


def other_attributes(x: dict[Any, Any] | tuple[Any, ...]) -> list[tuple[str, object]]:
    """What an instance of a subclass holds apart from its items."""
    state = object.__getstate__(x)
    parts = state if isinstance(state, tuple) else (state,)  # with slots, there are two
    is_its_own_dict = getattr(x, "__dict__", None) is x
    found = [item for part in parts if part and not is_its_own_dict for item in part.items()]
    return [*found, ("default", x.default_factory)] if isinstance(x, defaultdict) else found


class Arguments:
    """Two calls with one `key` differ only in the contents of their tensors, and are alike in
    `no_grad` and `matmul_precision`."""

    __slots__ = ("args", "containers", "key", "kwargs", "objects", "positions", "values")

    def __init__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.args, self.kwargs = args, kwargs
        self.values: list[AnyTensor] = []
        self.objects: list[object] = []  # such as modules, which count by identity
        self.containers: list[object] = []  # those that could be changed
        # Where each tensor, its data and each container came first, by id. The function can tell
        # whether two of them are one.
        self.positions: dict[int, int] = {}
        named = [(name, self._key(x)) for name, x in kwargs.items()] if kwargs else ()
        settings = context.grad_mode.is_enabled, context.products_in_bf16
        self.key: Key = settings, *map(self._key, args), *named

    def _key(self, x: Any) -> Any:
        kind = type(x)
        if kind is Tensor or (isinstance(x, Tensor) and not isinstance(x, State)):
            if x._node is not None and x._status.needs_grad:
                raise TapeError(
                    f"compile: an argument is a result of {x.op}, and its gradient would stop "
                    "at the compiled function: compute it inside, or detach() it"
                )
            first, at, spec = self.positions.setdefault, len(self.values), x._spec
            self.values.append(x)
            twins = first(id(x), at), first(id(x._array), at), first(~x._id, at)
            return spec.shape, spec.dtype, spec.backend, x._status, x._version, twins
        if kind is tuple:
            return kind, *map(self._key, x)
        if kind in SCALARS or isinstance(x, Device):
            return kind, repr(x)
        if kind is slice:
            return kind, *map(self._key, (x.start, x.stop, x.step))
        if kind is MethodType:
            return self._key(x.__self__), self._key(x.__func__)
        if isinstance(x, np.ndarray):
            raise CompileError(
                "compile: an argument is a NumPy array, whose values would be fixed at capture: "
                "make it a tensor outside, with sg.tensor()"
            )
        if parts := branches(x, _opens):
            twin = self.positions.setdefault(id(x), len(self.containers))
            if twin < len(self.containers):
                return twin
            self.containers.append(x)
            keys = [key if type(key) is str else self._key(key) for key in parts.keys]
            if kind is not list and kind is not dict:
                self.objects.append(kind)  # for what its methods read
                if isinstance(x, dict | tuple):
                    keys += map(self._key, other_attributes(x))
            return kind, twin, tuple(keys), *map(self._key, parts.items)
        self.objects.append(x)
        return id(x)
