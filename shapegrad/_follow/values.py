"""The values that stand for what is known only in part."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from shapegrad._core.value import Value
from shapegrad._follow.findings import AFTER_MISTAKE, Cause
from shapegrad._rules.cases import Undecided
from shapegrad._rules.symbols import Hidden, Name, Polynomial, Symbolic, named


@dataclass(eq=False)
class HiddenSize(Hidden):
    cause: Cause = AFTER_MISTAKE
    is_widened: bool = False  # it stands for every value that a loop gives a variable
    is_single: bool = False  # it is the result of one computation, and stands for no other
    is_stated: bool = False  # the program has written it in the shape of some data


_serial = itertools.count()


def hidden_size(
    cause: Cause,
    free_name: str = "",
    is_widened: bool = False,
    limits: tuple[int, int] | None = None,
    is_single: bool = False,
) -> Any:
    """A new int of unknown value. Labels differ so that a product has one normal form."""
    key = HiddenSize(bool(free_name), limits, cause, is_widened, is_single)
    return named(free_name or f"?{next(_serial)}", key)


def is_widened_size(x: object) -> bool:
    match x:
        case Polynomial(terms=((1, (Name(key=HiddenSize(is_widened=True)),)),)):
            return True
    return False


class Size(int):
    """An int that remembers where it came from: the axis of a tensor, or command-line defaults."""

    is_axis = False
    defaults: tuple[Cause, ...] = ()
    partners: tuple[Size, ...] = ()  # the last few axes that it was multiplied by, as in `h * w`


def note_product(a: Size, b: Size) -> None:
    if a.is_axis and b.is_axis:
        a.partners, b.partners = (*a.partners[-3:], b), (*b.partners[-3:], a)


def sized(value: int, defaults: tuple[Cause, ...] = (), is_axis: bool = False) -> Size:
    size = Size(value)
    size.defaults, size.is_axis = defaults, is_axis
    return size


class Parts(tuple[Any, ...]):
    """A shape, or a tuple that the library gave. To miscount its items is a shape mistake."""


class Opaque:
    """A placeholder. It raises if it is tested or called, so real code cannot mistake it."""

    def __bool__(self) -> bool:
        raise Undecided

    def __call__(self, *args: object, **kwargs: object) -> Any:
        raise Undecided


@dataclass(eq=False)
class Unknown(Opaque):
    """Any value at all. It remembers what it was taken for, so that two uses of it agree."""

    cause: Cause
    name: str = ""  # the dotted name by which it was imported, or the parameter that it is
    is_data: bool = False  # it is no tensor: it came from JSON, say, or from the command line
    is_stable: bool = False  # an attribute or an item that is read twice is the same
    is_free: bool = False  # it is an argument of a class that nothing makes
    is_widened: bool = False
    memo: dict[Hashable, Any] = field(default_factory=dict)

    def cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    @property
    def size(self) -> Any:
        """Its value, if it is an int."""
        label = self.name.rpartition(".")[2] if self.is_free else ""
        return self.cached("size", lambda: hidden_size(self.cause, label))

    def derived(self, name: str = "") -> Unknown:
        is_free = self.is_free and bool(name)
        return Unknown(self.cause, name, self.is_data, self.is_stable, is_free)


class Doubt(Enum):
    """Why there are several possibilities, which decides what it means if only some fail."""

    CONDITION = "each happens in some run"
    LOOSE = "some may never happen"
    RANK = "one is right: the number of axes of some data"


@dataclass(eq=False)
class Fork:
    """A fact that is not known. `live` has the cases that remain on the path being followed."""

    live: frozenset[Hashable]
    doubt: Doubt
    cause: Cause
    assumption: object = None  # what the path had assumed when the fork was first taken
    is_widened: bool = False


@dataclass(eq=False)
class Either(Opaque):
    """A value for each case of a fork. Two of these with one fork go together, case by case."""

    fork: Fork
    options: dict[Hashable, Any]

    def alive(self) -> dict[Hashable, Any]:
        return {case: x for case, x in self.options.items() if case in self.fork.live}


@dataclass(eq=False)
class Several(Opaque):
    """Stands in a list, a tuple or a set for `count` items, each of which is like `item`."""

    item: Any
    count: Any


class IntRange(NamedTuple):
    """What is known of the ints in a tensor or an array. Either `low` and `high` both occur, or
    there are `draws` random ints from `low` to `high`."""

    low: int
    high: int
    draws: int | None = None
    has_each: bool = False  # whether every int between the two occurs too
    elements: Any = None  # all of them in row-major order, as a real array, if they are known
    drawn_at: int = -1  # the count of steps when the random ones were drawn


@dataclass(eq=False)
class Memory:
    """What an array shares with each array that may be a view of it."""

    is_written: bool = False  # whether the program has changed it in place


@dataclass(eq=False)
class Array(Opaque):
    """A NumPy array. Its shape, or its dtype, is `None` where that is not known."""

    shape: tuple[Any, ...] | None
    dtype: Any
    cause: Cause
    length: Any = None  # of the first axis, for one of unknown rank
    int_range: IntRange | None = None  # of the ints that it was made with
    memory: Memory = field(default_factory=Memory)


class Stream(list[Any]):
    """An iterator, as the items that it has left."""


class AttributeDict(dict[Any, Any]):
    """A dict whose items are its attributes too, as settings often are."""


# Where not all the keys of a dict or an object are known, this one stands for the others.
OTHERS = "\0others"
MISSING: Any = object()
CONTAINERS = (tuple, list, set, frozenset, dict)
SCALARS = frozenset({int, float, bool, str, bytes, complex, type(None), Size, type(...)})


def is_size(x: object) -> bool:
    return isinstance(x, int | Polynomial) and not isinstance(x, bool)


def is_whole(items: Iterable[Any]) -> bool:
    """Whether a container spells out each of its items."""
    if isinstance(items, dict):
        return OTHERS not in items
    return isinstance(items, range | str | bytes) or Several not in map(type, items)


def is_concrete(x: Any, depth: int = 0) -> bool:
    """Whether Python's own functions can be trusted with it."""
    if type(x) in SCALARS:
        return True
    if isinstance(x, Opaque | Symbolic | Value) or depth > MAX_NESTING:
        return False
    if isinstance(x, slice):
        return is_concrete((x.start, x.stop, x.step), depth)
    if isinstance(x, dict):
        return OTHERS not in x and is_concrete(list(x.items()), depth)
    return not isinstance(x, CONTAINERS) or all(is_concrete(item, depth + 1) for item in x)


MAX_NESTING = 8  # of containers, which also ends a cycle
MAX_ITEMS = 10_000  # in a container or a string that is spelled out
MAX_BITS = 256


def is_huge(x: object) -> bool:
    if isinstance(x, int):
        return x.bit_length() > MAX_BITS
    return isinstance(x, str | bytes) and len(x) > MAX_ITEMS


def rebuilt(model: Any, items: Iterable[Any]) -> Any:
    """A list or a tuple of the class of `model`."""
    if isinstance(model, tuple):
        return tuple.__new__(type(model), items)
    return Stream(items) if isinstance(model, Stream) else list(items)


def count_of(items: Any) -> Any:
    """The length of a sequence that may hold `Several`."""
    if isinstance(items, range):
        return max(0, math.ceil((items.stop - items.start) / items.step))
    return sum(x.count if type(x) is Several else 1 for x in items)
