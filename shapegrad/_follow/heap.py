"""Every change to the program's state, in a log that can be undone.

So both sides of an unknown condition run on the same real lists, dicts and objects: each is run,
its changes are captured and rolled back, and then the two sets of changes are joined.
"""

from collections.abc import Hashable
from enum import Enum
from typing import Any, NamedTuple, TypeVar

from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING

T = TypeVar("T")


class Kind(Enum):
    NAME = "a variable or an attribute, in its dict"
    ITEM = "an item of a dict of the user's"
    CONTENT = "all of a list or a set"
    FIELD = "a field of one of the library's objects, or of a class"
    LIVE = "the live cases of a fork"
    BIRTH = "the making of a container, which is no change"


class Cell(NamedTuple):
    kind: Kind
    owner: Any
    key: Any

    def read(self) -> Any:
        kind, owner, key = self
        if kind is Kind.CONTENT:
            return list(owner)
        return owner.get(key, MISSING) if isinstance(owner, dict) else getattr(owner, key, MISSING)

    def write(self, value: Any) -> None:
        kind, owner, key = self
        if kind is Kind.CONTENT:
            owner.clear()
            (owner.update if isinstance(owner, set) else owner.extend)(value)
        elif not isinstance(owner, dict):
            delattr(owner, key) if value is MISSING else setattr(owner, key, value)
        elif value is MISSING:
            owner.pop(key, None)
        else:
            owner[key] = value


class Changes(NamedTuple):
    """What has happened since a mark."""

    cells: dict[tuple[int, Hashable], tuple[Cell, Any]]
    born: dict[int, Any]


_log: list[tuple[Kind, Any, Any, Any]] = []  # a cell, and its value before


def clear() -> None:
    _log.clear()


def mark() -> int:
    return len(_log)


def new(container: T) -> T:
    _log.append((Kind.BIRTH, container, None, None))
    return container


def assign(names: dict[str, Any], name: str, value: Any) -> None:
    _log.append((Kind.NAME, names, name, names.get(name, MISSING)))
    names[name] = value


def will_change(kind: Kind, owner: Any, key: Any = None) -> None:
    _log.append((kind, owner, key, Cell(kind, owner, key).read()))


def put(kind: Kind, owner: Any, key: Any, value: Any) -> None:
    will_change(kind, owner, key)
    Cell(kind, owner, key).write(value)


def append(items: list[Any], item: Any) -> None:
    _log.append((Kind.CONTENT, items, None, len(items)))  # which spares a copy
    items.append(item)


def capture(start: int) -> Changes:
    run.spend((len(_log) - start) // 2)
    changes = Changes({}, {})
    for kind, owner, key, _ in _log[start:]:
        if kind is Kind.BIRTH:
            changes.born[id(owner)] = owner
        elif (id(owner), key) not in changes.cells:
            cell = Cell(kind, owner, key)
            changes.cells[id(owner), key] = cell, cell.read()
    return changes


def appended(start: int) -> dict[int, tuple[int, int]]:
    """By the id of each list that has only been appended to: its length then, and the gain."""
    found: dict[int, Any] = {}
    for kind, owner, _, before in _log[start:]:
        if kind is Kind.CONTENT:
            is_append = isinstance(before, int) and found.get(id(owner), ()) is not None
            first = found.get(id(owner)) or (before, is_append and len(owner) - before)
            found[id(owner)] = first if is_append else None
    return {key: x for key, x in found.items() if x}


def roll_back(start: int) -> None:
    while len(_log) > start:
        kind, owner, key, before = _log.pop()
        if kind is Kind.CONTENT and isinstance(before, int):
            del owner[before:]
        elif kind is not Kind.BIRTH:
            Cell(kind, owner, key).write(before)
