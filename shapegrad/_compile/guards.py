"""Finds the Python state that a function may have read, and notices when it changes.

It follows the function's closure and the globals that its code names, into containers, other
functions, modules and objects. Of an object it takes the attributes that any of that code names.
"""

import dis
import functools
import inspect
import io
import itertools
import operator
import random
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter, State

PLAIN = (bool, int, float, complex, str, bytes, range, Enum, np.generic, type(None), type(...))
_MOST_ITEMS = 4096  # of a longer container, only the length is watched
_ALWAYS = {
    "training",
    "__call__",
    "__init__",
    "__post_init__",
    "__getitem__",
    "__iter__",
    "__wrapped__",
}
_CONTAINERS = (list, tuple, deque, dict)


def _length(owner: Any, key: None) -> int:
    return len(owner)


class _Place(NamedTuple):
    read: Callable[[Any, Any], object]
    owner: object
    key: Any
    value: object


def _is_same(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return a == b if isinstance(a, bytes) else isinstance(a, PLAIN) and repr(a) == repr(b)


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that it loads; and the attributes, or strings that may name one."""
    loaded: set[str] = set()
    attributes = {x for x in code.co_consts if isinstance(x, str) and x.isidentifier()}
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            loaded.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attributes.add(instruction.argval)
    for inner in (_names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        loaded, attributes = loaded | inner[0], attributes | inner[1]
    return loaded, attributes


def _package(x: object) -> str:
    name = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", "")
    return str(name).partition(".")[0]


def _is_users(x: object) -> bool:
    """Whether its code is followed: it is, but for installed libraries that know no shapegrad."""
    return _is_users_module(
        x.__name__ if isinstance(x, ModuleType) else str(getattr(x, "__module__", ""))
    )


@functools.cache
def _is_users_module(name: str) -> bool:
    if name.partition(".")[0] in ("shapegrad", *sys.stdlib_module_names - {"__main__"}):
        return False
    names = getattr(sys.modules.get(name), "__dict__", {})
    is_installed = re.search(r"(site|dist)-packages", names.get("__file__") or "")
    kinds = (ModuleType, type, FunctionType)
    return not is_installed or any(
        isinstance(x, kinds) and _package(x) == "shapegrad" for x in list(names.values())
    )


def _contents(array: np.ndarray[Any, Any], key: None) -> bytes:
    return array.tobytes()


def _random_state(source: Any) -> str:
    if isinstance(source, np.random.Generator):
        return repr(source.bit_generator.state)
    return repr(
        source.getstate() if hasattr(source, "getstate") else source.get_state(legacy=False)
    )


class Survey:
    """The places that can be reached from `roots`, with what each holds now."""

    def __init__(
        self, roots: Iterable[object], attributes: Iterable[tuple[object, str]] = ()
    ) -> None:
        self.places: dict[Hashable, _Place] = {}
        self.iterators: list[Iterator[object]] = []
        self.calls_next = False
        self.arrays: list[np.ndarray[Any, Any]] = []
        self._randoms = [(x, _random_state(x)) for x in (random, np.random)]
        self._names = set(_ALWAYS)
        self._seen: dict[int, object] = {}
        self._pending = list(roots)
        self._owners: list[tuple[object, set[str]]] = []  # with their attributes not yet taken
        for owner, name in attributes:
            self._note(getattr, owner, name)
        while self._pending:
            while self._pending:
                x = self._pending.pop()
                if not isinstance(x, PLAIN) and id(x) not in self._seen:
                    self._seen[id(x)] = x
                    self._visit(x)
            for owner, left in self._owners:
                for name in left & self._names:
                    left.remove(name)
                    self._attribute(owner, name)

    def has_drawn(self) -> bool:
        """Whether random numbers that are not shapegrad's were drawn since."""
        return any(_random_state(source) != state for source, state in self._randoms)

    def _note(self, read: Callable[[Any, Any], object], owner: object, key: object) -> None:
        value = read(owner, key)
        self.places[read, id(owner), key] = _Place(read, owner, key, value)
        self._pending.append(value)

    def _visit(self, x: Any) -> None:
        if isinstance(x, Tensor):
            if isinstance(x, Parameter):
                self._note(getattr, x._value, "flags")
        elif isinstance(x, Gradients):
            self._note(getattr, x._store, "slots")
            for slot in x._store.slots.values():
                self._note(getattr, slot, "value")
        elif isinstance(x, np.ndarray):
            self.arrays.append(x)
        elif isinstance(x, np.random.Generator | np.random.RandomState) or type(x) is random.Random:
            self._randoms.append((x, _random_state(x)))
        elif isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, MethodType | functools.partial):
            self._pending += (
                [x.__self__, x.__func__]
                if isinstance(x, MethodType)
                else [x.func, x.args, x.keywords]
            )
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase | itertools.count):
            self.iterators.append(x)
        elif isinstance(x, _CONTAINERS):
            self._container(x)
        elif _is_users(x) or not isinstance(x, type | ModuleType):
            self._object(x)

    def _container(self, x: Any) -> None:
        if isinstance(x, tuple):
            self._pending += x[:_MOST_ITEMS]
            return
        self._note(_length, x, None)
        if len(x) <= _MOST_ITEMS:
            for key in x if isinstance(x, dict) else range(len(x)):
                self._note(dict.get if isinstance(x, dict) else operator.getitem, x, key)

    def _function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            try:
                self._note(getattr, cell, "cell_contents")
            except ValueError:  # it has no value yet
                continue
        if _is_users(function):
            loaded, attributes = _names_in(function.__code__)
            self._names |= attributes
            self.calls_next |= "next" in loaded
            self._pending += [function.__defaults__, function.__kwdefaults__]
            for name in loaded & function.__globals__.keys():
                self._note(dict.get, function.__globals__, name)

    def _object(self, x: object) -> None:
        own = dict(getattr(x, "__dict__", {}))
        classes = x.__mro__ if isinstance(x, type) else type(x).__mro__
        names = {*own, *(name for cls in classes if _is_users(cls) for name in vars(cls))}
        if isinstance(x, Module):  # the library's own code reads these, by no name of the user's
            is_ours = any(_package(cls) == "shapegrad" and cls is not Module for cls in classes)
            for name in (*own, "training"):
                if (
                    is_ours
                    or name == "training"
                    or isinstance(own[name], (State, Module, *_CONTAINERS))
                ):
                    self._attribute(x, name)
        elif _package(type(x)) == "shapegrad":  # an optimizer says itself what it depends on
            names &= {"__wrapped__", "_sources"}
            self._names.add("_sources")
        self._owners.append((x, {name for name in names if isinstance(name, str)}))

    def _attribute(self, owner: object, name: str) -> None:
        """Runs none of the owner's code."""
        found = inspect.getattr_static(owner, name, None)
        if isinstance(found, MemberDescriptorType):
            if hasattr(owner, name):
                self._note(getattr, owner, name)
        elif (
            name in getattr(owner, "__dict__", ()) and not isinstance(owner, type)
        ) or not hasattr(type(found), "__get__"):
            self._note(getattr, owner, name)
        else:  # a method or a property, with those that `super()` may reach
            classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
            for member in (vars(cls).get(name) for cls in classes):
                self._pending += [
                    member,
                    *(getattr(member, x, None) for x in ("fget", "__func__", "func")),
                ]


class Guard:
    """Holds while every place has what it had after the capture.

    A number or a container that the function itself changed is left out: that is a side effect,
    such as a count of its calls, and happens only when it is captured.
    """

    def __init__(self, before: Survey, after: Survey, has_uploads: bool) -> None:
        """A large NumPy array is compared only if the function made a tensor from some array."""
        groups: dict[Callable[[Any, Any], object], list[_Place]] = defaultdict(list)
        for key, place in after.places.items():
            earlier = before.places.get(key, place).value
            if _is_same(earlier, place.value) or isinstance(place.value, bool | Module | Tensor):
                groups[place.read].append(place)
        for array in after.arrays:
            if not array.dtype.hasobject and (has_uploads or array.size <= _MOST_ITEMS):
                groups[_contents].append(_Place(_contents, array, None, array.tobytes()))
        self._columns = [
            (read, [x.owner for x in group], [x.key for x in group])
            for read, group in groups.items()
        ]
        self._values = [place.value for group in groups.values() for place in group]

    def holds(self) -> bool:
        now: list[object] = []
        try:
            for read, owners, keys in self._columns:
                now += map(read, owners, keys)
        except (AttributeError, LookupError, ValueError):
            return False
        if all(map(operator.is_, now, self._values)):
            return True
        changed = itertools.compress(
            zip(now, self._values, strict=True), map(operator.is_not, now, self._values)
        )
        return all(itertools.starmap(_is_same, changed))
