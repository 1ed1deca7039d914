"""Finds the Python state that a function may read.

It follows the function's closure and the globals that its code names, into containers, other
functions, modules and objects. Of an object it takes the attributes that any of that code names.
"""

import functools
import inspect
import io
import itertools
import operator
import random
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shapegrad._compile.names import Names, is_users, names_in, package_of
from shapegrad._core.status import Status
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter, State

PLAIN = (bool, int, float, complex, str, bytes, range, np.generic, type(None), type(...))
MAX_ITEMS = 4096  # of a longer container, only the length is watched
_MAX_PLACES = 20_000  # and likewise of every container, once there are this many
_CONTAINERS = (list, tuple, deque, dict, set)


def length(owner: Any, key: None) -> int:
    return len(owner)


def members(owner: set[object], key: None) -> frozenset[object]:
    return frozenset(owner)


def contents(owner: np.ndarray[Any, Any], key: None) -> bytes:
    return owner.tobytes()


class Place(NamedTuple):
    """`read(owner, key)` gave `value`. The code knows it, or its container, by `name`."""

    read: Callable[[Any, Any], object]
    owner: Any
    key: Any
    value: Any
    name: str


def _progress(source: Any) -> object:
    """Of an iterator or a generator of random numbers. What cannot tell is never the same."""
    if isinstance(source, np.random.Generator):
        return repr(source.bit_generator.state)
    if not isinstance(source, Iterator):
        return repr(source.getstate() if hasattr(source, "getstate") else source.get_state(False))
    if isinstance(source, itertools.count):
        return repr(source)
    return operator.length_hint(source) if hasattr(source, "__length_hint__") else object()


class Survey:
    """The places that can be reached from `roots`, with what each holds now."""

    def __init__(
        self, roots: Iterable[object], attributes: Iterable[tuple[object, str]] = ()
    ) -> None:
        self.places: dict[Hashable, Place] = {}
        self.names = Names(attributes={"__wrapped__", "_sources"})
        self.large_arrays: list[tuple[str, np.ndarray[Any, Any]]] = []
        self._streams: list[tuple[str, object, object]] = []
        self._seen: dict[int, object] = {}
        self._pending = deque((x, "an argument") for x in roots)
        self._owners: list[tuple[object, set[str]]] = []  # with their attributes not yet taken
        for name, source in (("random", random), ("numpy.random", np.random)):
            self._streams.append((name, source, _progress(source)))
        for owner, name in attributes:
            self._note(getattr, owner, name)
        while self._pending:
            while self._pending:
                x, name = self._pending.popleft()
                if not isinstance(x, (*PLAIN, Status)) and id(x) not in self._seen:
                    self._seen[id(x)] = x
                    self._visit(x, name)
            for owner, left in self._owners:
                self._take_named(owner, left)

    def consumed(self) -> str | None:
        """The name of an iterator, or of random numbers that are not ours, that has moved since."""
        return next(
            (name for name, source, then in self._streams if _progress(source) != then), None
        )

    def _note(
        self, read: Callable[[Any, Any], object], owner: object, key: Any, name: str = ""
    ) -> None:
        place = Place(read, owner, key, read(owner, key), name or key)
        self.places[read, id(owner), key] = place
        self._pending.append((place.value, place.name))

    def _follow(self, name: str, *others: object) -> None:
        self._pending += ((x, name) for x in others)

    def _visit(self, x: Any, name: str) -> None:
        if isinstance(x, Tensor):
            if isinstance(x, Parameter):
                self._note(getattr, x, "_status", name)
        elif isinstance(x, Gradients):
            self._note(getattr, x._store, "slots", name)
            for slot in x._store.slots.values():
                self._note(getattr, slot, "value", name)
        elif isinstance(x, np.ndarray):
            if x.size <= MAX_ITEMS and not x.dtype.hasobject:
                self._note(contents, x, None, name)
            elif not x.dtype.hasobject:
                self.large_arrays.append((name, x))
        elif isinstance(x, FunctionType):
            self._function(x)
        elif isinstance(x, MethodType):
            self._follow(name, x.__self__, x.__func__)
        elif isinstance(x, functools.partial):
            self._follow(name, x.func, x.args, x.keywords)
        elif (
            isinstance(x, np.random.Generator | np.random.RandomState)
            or type(x) is random.Random
            or (isinstance(x, Iterator) and not isinstance(x, io.IOBase) and not is_users(type(x)))
        ):
            self._streams.append((name, x, _progress(x)))
        else:
            if isinstance(x, _CONTAINERS):
                self._container(x, name)
            if is_users(x) or not isinstance(x, (type, ModuleType, *_CONTAINERS)):
                self._object(x)

    def _container(self, x: Any, name: str) -> None:
        is_small = len(x) <= MAX_ITEMS and len(self.places) < _MAX_PLACES
        if isinstance(x, tuple):
            return self._follow(name, *x[: MAX_ITEMS * is_small])
        self._note(members if is_small and isinstance(x, set) else length, x, None, name)
        if is_small and not isinstance(x, set):
            for key in x if isinstance(x, dict) else range(len(x)):
                self._note(dict.get if isinstance(x, dict) else operator.getitem, x, key, name)

    def _function(self, function: FunctionType) -> None:
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                self._note(getattr, cell, "cell_contents", name)
            except ValueError:  # it has no value yet
                continue
        if is_users(function):
            names = names_in(function.__code__)
            self.names.add(names)
            self._follow("a default", function.__defaults__, function.__kwdefaults__)
            self._follow("a module", *map(sys.modules.get, names.modules))
            for name in names.variables & function.__globals__.keys():
                self._note(dict.get, function.__globals__, name)

    def _object(self, x: object) -> None:
        own = {k: v for k, v in getattr(x, "__dict__", {}).items() if isinstance(k, str)}
        classes = x.__mro__ if isinstance(x, type) else type(x).__mro__
        inherited = {name for cls in classes if is_users(cls) for name in vars(cls)}
        # Python calls these itself, and the library reads its own modules by no name of the user's.
        wanted = {
            name
            for name in inherited
            if name[:2] == "__" and callable(inspect.getattr_static(x, name))
        }
        if isinstance(x, Module):
            is_ours = any(package_of(cls) == "shapegrad" and cls is not Module for cls in classes)
            wanted |= {"training", *(name for name in own if is_ours or _holds_state(own[name]))}
        elif isinstance(x, Mapping) or "__getattr__" in inherited:
            wanted |= own.keys()
        if package_of(type(x)) == "shapegrad" and (
            not isinstance(x, Module) or "__wrapped__" in own
        ):
            wanted &= {"training"}  # an optimizer says itself what it depends on
            own = {name: own[name] for name in own.keys() & {"__wrapped__", "_sources"}}
        for name in wanted:
            self._attribute(x, name)
        self._owners.append((x, (own.keys() | inherited) - wanted))

    def _take_named(self, owner: object, left: set[str]) -> None:
        names = self.names
        own: Any = getattr(owner, "__dict__", None)
        is_instance = type(own) is dict and not isinstance(owner, ModuleType)
        called = (
            x for x in left & names.methods if _is_code(inspect.getattr_static(owner, x, None))
        )
        for name in {
            *left & names.attributes,
            *called,
            *(left & own.keys() if is_instance and names.takes_all else ()),
        }:
            left.remove(name)
            self._attribute(owner, name)
        for name in names.optional - own.keys() if is_instance else ():
            self.places[dict.get, id(own), name] = Place(dict.get, own, name, None, name)

    def _attribute(self, owner: object, name: str) -> None:
        """Runs none of the owner's code."""
        found, own = inspect.getattr_static(owner, name, None), getattr(owner, "__dict__", {})
        is_own = name in own and not isinstance(owner, type)
        if is_own or isinstance(found, MemberDescriptorType) or not hasattr(type(found), "__get__"):
            if hasattr(owner, name):
                self._note(getattr, owner, name)
            return
        # A method or a property: each that `super()` may reach, and the lack of one put over it.
        for cls in owner.__mro__ if isinstance(owner, type) else type(owner).__mro__:
            if name in vars(cls):
                self._note(operator.getitem, _members_of(cls), name)
                self._follow(
                    name, *(getattr(vars(cls)[name], x, None) for x in ("fget", "__func__", "func"))
                )
        if type(own) is dict and name[:2] != "__":
            self._note(dict.get, own, name)


_members_of = functools.lru_cache(maxsize=1024)(vars)  # a live view, and the same one each time


def _is_code(x: object) -> bool:
    return callable(x) or hasattr(type(x), "__get__")


def _holds_state(x: object, depth: int = 4) -> bool:
    if isinstance(x, list | tuple | dict) and depth:
        items = itertools.islice(x.values() if isinstance(x, dict) else x, MAX_ITEMS)
        return any(_holds_state(item, depth - 1) for item in items)
    return isinstance(x, State | Module)
