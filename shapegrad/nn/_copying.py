"""A copy of a module in which some of its parameters and buffers are other tensors."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from types import CellType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

from shapegrad._core.tape import operations
from shapegrad._rules.errors import TapeError, warn
from shapegrad._rules.trees import branches, every_record
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn import _hidden
from shapegrad.nn._module import PLAIN_TYPES, Module, Wrapper
from shapegrad.nn._state import Buffer, State

_OP = "with_parameters"


class Copier:
    """Copies modules, and whatever leads to one from them: containers, bound methods and closures.
    Left as they were, those would go on computing with the original's parameters."""

    def __init__(self, replacements: Mapping[AnyTensor, AnyTensor]) -> None:
        """A buffer that has no replacement is copied."""
        self._copies: dict[int, object] = {id(old): new for old, new in replacements.items()}
        self._replaced = [old for old, new in replacements.items() if new is not old]
        self._originals: list[object] = []  # alive, so that no other object gets one's id

    def copy(self, x: Any) -> Any:
        if type(x) in PLAIN_TYPES:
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
        if isinstance(x, type) or (found := branches(x, every_record)) is None:
            return self._opaque(x)
        items = [*map(self.copy, found.items)]
        return x if _are_same(items, found.items) else found.rebuild(items)

    def _tensor(self, x: AnyTensor) -> AnyTensor:
        if isinstance(x, Buffer):
            return Buffer(x, x.persistent)
        if isinstance(x, State) or x._status.is_transient:
            return x
        read = {id for node in operations(x._node) for id in node.inputs}
        if any(old._id in read or (old._version or old) is x._version for old in self._replaced):
            raise TapeError(
                f"{_OP}: the module keeps a tensor that was made from a replaced parameter, and "
                "would go on using the old one: compute that value in __call__"
            )
        return x

    def _opaque(self, x: object) -> object:
        if _hidden.leads_to(x, {*map(id, self._replaced)}):
            warn(
                f"{_OP}: the module holds a {type(x).__name__} that leads to a replaced parameter, "
                "and what is computed through that uses the old one. Make it an nn.Module, a "
                "dataclass, a list or a dict; or keep it outside the module"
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
        held = [*map(cell_value, cells), f.__defaults__, f.__kwdefaults__]
        *contents, defaults, keywords = items = [*map(self.copy, held)]
        if _are_same(items, held):
            return f
        pairs = zip(cells, contents, strict=True)
        closure = tuple(c if x is cell_value(c) and x is not f else CellType(x) for c, x in pairs)
        new = FunctionType(f.__code__, f.__globals__, f.__name__, defaults, closure)
        for cell in closure:
            if cell_value(cell) is f:  # it calls itself
                cell.cell_contents = new
        new.__kwdefaults__ = keywords
        vars(new).update(vars(f))
        return new


def cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


def _are_same(items: Iterable[object], others: Iterable[object]) -> bool:
    return all(x is y for x, y in zip(items, others, strict=True))
