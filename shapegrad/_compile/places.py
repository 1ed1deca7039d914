"""The places where Python keeps state, each with what it held when it was first seen."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

from shapegrad._compile.kinds import ITERATORS, SCALARS

MISSING = object()  # what a place holds while its name is not set

Row: TypeAlias = tuple[object, tuple[object, ...], object, bool]  # see `native/python/guard.h`


def is_same(a: Any, b: Any) -> bool:
    """`1` is not `True`, nor `0.0` `-0.0`. Anything but a scalar or a tuple counts by identity."""
    kind = type(a)
    if a is b or kind is not type(b):
        return a is b
    if kind is tuple:
        return len(a) == len(b) and all(map(is_same, a, b))
    if kind in (int, str, bytes):
        return bool(a == b)
    return kind in SCALARS and repr(a) == repr(b)


@dataclass(slots=True, eq=False)
class Item:
    """A variable, an attribute, or a fact about an object: `read(owner, key, MISSING)`."""

    read: Callable[[Any, Any, Any], object]
    owner: Any
    key: Any
    name: str  # by which the code knows it
    value: Any = MISSING

    @property
    def identity(self) -> Hashable:
        return self.read, id(self.owner), self.key

    def now(self) -> object:
        try:
            return self.read(self.owner, self.key, MISSING)
        except ValueError:  # an outer variable that has no value yet
            return MISSING

    def holds(self) -> bool:
        return is_same(self.now(), self.value)

    def row(self) -> Row:
        read = None if self.read is dict.get else self.read
        return read, (self.owner, self.key, MISSING), self.value, False

    @property
    def is_writable(self) -> bool:
        return self.read in _WRITERS

    def write(self, value: object) -> None:
        if self.is_writable:
            store, delete = _WRITERS[self.read]
            delete(self.owner, self.key) if value is MISSING else store(self.owner, self.key, value)

    def restore(self) -> None:
        self.write(self.value)


@dataclass(slots=True, eq=False)
class Contents:
    """The items of a container, in order: those of `read(owner)`."""

    read: Callable[[Any], Iterable[object]]
    owner: Any
    name: str
    value: Any = ()

    @property
    def identity(self) -> Hashable:
        return self.read, id(self.owner)

    def now(self) -> tuple[object, ...]:
        return tuple(self.read(self.owner))

    def holds(self) -> bool:
        return is_same(self.now(), self.value)

    def row(self) -> Row:
        return self.read, (self.owner,), self.value, True


@dataclass(slots=True, eq=False)
class Keys(Contents):
    """The names that an object has. Others than those that matter may come and go."""

    matters: Container[object] | None = None  # `None` if they all do, and their order too
    ignored: str | None = None  # a name that is watched in another way

    def now(self) -> tuple[object, ...]:
        return tuple(name for name in self.read(self.owner) if name != self.ignored)

    def differences(self) -> set[object]:
        return set(self.now()).symmetric_difference(self.value)

    def holds(self) -> bool:
        if self.matters is None:
            return self.now() == self.value  # type: ignore[no-any-return]
        return not any(name in self.matters for name in self.differences())

    def row(self) -> Row:
        names = tuple(self.read(self.owner)) if self.holds() else self.value
        is_dict = self.read is iter and type(self.owner) is dict
        return None if is_dict else self.read, (self.owner,), names, True


Place: TypeAlias = Item | Contents


def class_attribute(cls: type, name: str, default: object) -> object:
    return MappingProxyType.get(vars(cls), name, default)


_WRITERS: dict[object, tuple[Callable[[Any, Any, Any], None], Callable[[Any, Any], None]]] = {
    getattr: (object.__setattr__, object.__delattr__),
    class_attribute: (type.__setattr__, type.__delattr__),
    dict.get: (operator.setitem, operator.delitem),
}


def refiller(container: Any) -> Callable[[], None]:
    """A function that gives a container, or a dataclass, the items that it has now."""
    base: Any = next((x for x in ITERATORS if isinstance(container, x)), None)
    if base is None and hasattr(container, "__dict__"):
        return refiller(vars(container))
    if base is None:
        slots = [Item(getattr, container, x.name, x.name) for x in dataclasses.fields(container)]
        return _restorer([dataclasses.replace(x, value=x.now()) for x in slots])
    items = list(base.items(container) if issubclass(base, dict) else base.__iter__(container))

    def refill() -> None:
        with contextlib.suppress(AttributeError):  # a tuple has not changed
            base.clear(container)
            (getattr(base, "extend", None) or base.update)(container, items)

    return refill


def _restorer(items: list[Item]) -> Callable[[], None]:
    def restore() -> None:
        for item in items:
            item.restore()

    return restore
