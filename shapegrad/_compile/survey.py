"""Finds all the Python state that some functions can read or write, or a reason to doubt that.

Code gets hold of an object only through its arguments, its variables and imports, the attributes
that it names, and the items of containers. The survey follows all of these, and notes each place
on the way. Code that reads attributes without naming them, as `getattr` can, makes them all count.
"""

import importlib.util
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Set
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar, cast

from shapegrad._compile import kinds
from shapegrad._compile.names import (
    ANY,
    CALLED,
    KNOWN_CALLS,
    STORE,
    UPDATE,
    Names,
    codes_in,
    names_in,
)
from shapegrad._compile.objects import visit
from shapegrad._compile.places import MISSING, Item, Keys, Place
from shapegrad._compile.streams import Stream

AnyPlace = TypeVar("AnyPlace", bound=Place)

MAX_ITEMS = 50_000  # variables, attributes and items of containers, in all
MAX_ARRAY_BYTES = 1 << 20  # of all NumPy arrays together

_ESCAPES = frozenset({ANY})
# Nearly every class has these, and they name everything. They count only if they ran.
_LIFECYCLE = {"__init__", "__new__", "__post_init__", "__init_subclass__", "__del__", "__repr__"}
_LIFECYCLE |= {"__eq__", "__hash__", "__getstate__", "__setstate__", "__reduce__"}


class _Owner(NamedTuple):
    names: Set[str]
    place: Callable[[str], Item]
    unlisted: Set[str]


@dataclass
class _Read:
    """The attributes that the code reads, and the special methods, which Python looks up."""

    names: set[str] = field(default_factory=lambda: {"parameters"})  # which `backward` calls

    def __contains__(self, name: object) -> bool:
        return name in self.names or kinds.is_special(name)


class Survey:
    """It looks into a line of a function once `enter` has said that it is about to run.

    With `ran`, it looks ahead instead: into every function of the user's that it reaches, and into
    those other ones whose code has an id in `ran`. It then notes only what they can read, and
    passes over a place that they only count up, add to or overwrite.
    """

    def __init__(self, roots: Iterable[object], ran: Iterable[int] | None = None) -> None:
        self.looks_ahead = ran is not None
        self.places: dict[Hashable, Place] = {}
        self.doubt: str | None = None  # the first reason why `places` may not be everything
        self.objects: dict[int, object] = {}  # all that was reached, and the data of tensors
        self.refills: dict[int, Callable[[], None]] = {}  # for each container, by its id
        self.streams: list[Stream] = []
        self.optimizers: list[Any] = []  # and their groups
        self.running: dict[int, set[int | None]] = {code: set() for code in ran or ()}  # its lines
        # By the id of each code that was looked into, the functions that it belongs to.
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)
        self.stored: set[str] = set()  # the variables and attributes that the code sets
        self.read = _Read()
        self.attributes = {name: {ANY} for name in self.read.names}  # the uses of each
        self.takes_all = self.has_entered_foreign_code = False
        self._waiting: dict[int, list[FunctionType]] = defaultdict(list)  # by the id of their code
        self._owners: list[_Owner] = []
        self._taken: dict[str, list[Item]] = defaultdict(list)  # the attributes of each name
        self._uses: dict[int, set[str]] = defaultdict(set)  # of each object, so far
        self._pending: deque[tuple[object, Set[str], str]] = deque()
        self._items = self._bytes = 0
        self.follow("an argument", roots)
        self._drain()

    def enter(self, code: CodeType, lines: Iterable[int | None]) -> None:
        """Notes the places that these lines name, before they can have changed them."""
        known = self.running.setdefault(id(code), set())
        for function in self._waiting.pop(id(code), ()):
            self._look_into(function)
        new = set(lines) - known
        known |= new
        for function in list(self.functions.get(id(code), ())):
            self._add_lines(function, code, new)
        self._drain()

    def take_back(self, places: Iterable[Place]) -> None:
        """Gives these places the values that they had when they were noted."""
        for place in (place for place in places if not place.holds()):
            if isinstance(place, Keys):
                for name in place.differences().difference(place.value):
                    if isinstance(place.owner, dict):
                        del place.owner[name]
            elif isinstance(place, Item) and place.is_writable:
                place.restore()
            elif refill := self.refills.get(id(place.owner)):
                refill()

    def schedules(self) -> list[object]:
        """The user's own functions that the optimizers have for their learning rates."""
        rates = (x._lr for x in self.optimizers)
        return [x for x in rates if callable(x) and not kinds.is_ours(type(x))]

    def add_doubt(self, reason: str) -> None:
        self.doubt = self.doubt or reason

    # What `visit` calls, to say where an object leads

    def follow(self, name: str, others: Iterable[object]) -> None:
        self._pending += ((x, _ESCAPES, name) for x in others if type(x) not in kinds.SCALARS)

    def note(self, place: AnyPlace) -> AnyPlace:
        """The place, with the value that it had when it was first noted."""
        if place.identity not in self.places:
            self.places[place.identity], place.value = place, place.now()
            self.afford(place.name, items=1)
        return cast(AnyPlace, self.places[place.identity])

    def note_keys(self, keys: Keys, is_whole: bool = False) -> Keys:
        keys = self.note(keys)
        keys.matters = None if is_whole or self.takes_all else self.read
        return keys

    def afford(self, name: str, items: int = 0, nbytes: int = 0) -> bool:
        if self._items + items > MAX_ITEMS:
            self.add_doubt(f"with {name}, it can reach more than {MAX_ITEMS:,} Python values")
        elif self._bytes + nbytes > MAX_ARRAY_BYTES:
            self.add_doubt(f"with {name}, it reads more than {MAX_ARRAY_BYTES:,} bytes of arrays")
        else:
            self._items, self._bytes = self._items + items, self._bytes + nbytes
            return True
        return False

    def use(self, item: Item, uses: Set[str] = _ESCAPES) -> None:
        """Notes a variable or an attribute, and goes on to its value."""
        now = item.now()
        if CALLED in uses and not kinds.is_code(now):
            uses = uses - {CALLED}  # `opt.step()` does not read a count that is named `step`
        is_written = uses <= {STORE} or (uses <= {STORE, UPDATE} and kinds.is_constant(now))
        if not uses or (is_written and self.looks_ahead):
            return
        value = self.note(item).value
        if self._items < MAX_ITEMS:
            self._pending.append((value, frozenset(uses - {STORE}), item.name))

    def add_owner(
        self,
        names: Set[str],
        place: Callable[[str], Item],
        always: Set[str] = frozenset(),
        unlisted: Set[str] = frozenset(),
    ) -> None:
        """An object that has these attributes. Each is taken once code names it, or `always`.
        `take_all` passes over the `unlisted`, which are Python's own or the library's."""
        self._owners.append(_Owner(names, place, unlisted))
        for name in names - unlisted if self.takes_all else ():
            self.use(place(name))
        for name in names & always:
            self.use(place(name))
        for name in self.attributes.keys() & names:
            self.take(place(name))

    def take(self, attribute: Item) -> None:
        """An attribute that the code names. Code that starts later may use it in more ways."""
        self._taken[attribute.key].append(attribute)
        self.use(attribute, self.attributes[attribute.key])

    def take_all(self) -> None:
        if not self.takes_all:
            self.takes_all = True
            for keys in self.places.values():
                if isinstance(keys, Keys):
                    keys.matters = None
            for names, place, unlisted in self._owners:
                for name in names - unlisted:
                    self.use(place(name))

    def add_function(self, function: FunctionType) -> None:
        is_expected = self.looks_ahead and function.__name__ not in _LIFECYCLE
        is_running = id(function.__code__) in self.running
        if is_running or (is_expected and not kinds.is_foreign(function.__globals__)):
            self._look_into(function)
        else:
            self._waiting[id(function.__code__)].append(function)

    def _drain(self) -> None:
        while self._pending:
            x, uses, name = self._pending.popleft()
            try:
                if not kinds.is_inert(x) and not uses <= (known := self._uses[id(x)]):
                    is_first, self.objects[id(x)] = not known, x
                    known |= uses
                    visit(self, x, known, name, is_first)
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
                self.add_doubt(f"looking at {name} raised {error!r}")  # as a lazy proxy may

    def _look_into(self, function: FunctionType) -> None:
        code = function.__code__
        self.has_entered_foreign_code |= kinds.is_foreign(function.__globals__)
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            self.use(Item(getattr, function, part, f"a default of {code.co_name}"))
        for inner in codes_in(code):
            self.functions[id(inner)].append(function)
            self._add_lines(function, inner, self.running.get(id(inner), set()))

    def _add_lines(self, function: FunctionType, code: CodeType, lines: Set[int | None]) -> None:
        if lines or self.looks_ahead:
            own = (self.note(Item(dict.get, function.__globals__, x, x)) for x in KNOWN_CALLS)
            for line, names in names_in(code, all(x.value is MISSING for x in own)).items():
                if line in lines or self.looks_ahead:
                    self._add_names(function, names)

    def _add_names(self, function: FunctionType, names: Names) -> None:
        code, namespace = function.__code__, function.__globals__
        every = *names.variables.items(), *names.attributes.items()
        self.stored.update(name for name, uses in every if STORE in uses)
        self._add_attributes(names.attributes)
        if names.is_reflective:
            self.take_all()
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, uses in names.variables.items():
            if name in cells:
                self.use(Item(getattr, cells[name], "cell_contents", name), uses)
            if name in names.globals:
                self.use(Item(dict.get, namespace, name, name), uses)
                if name not in namespace:
                    builtins = cast(Any, function).__builtins__  # which some stubs lack
                    self.use(Item(dict.get, builtins, name, name), uses)
        for name in names.imports:
            package = namespace.get("__package__")
            full = importlib.util.resolve_name(name, package) if package else name
            for module in {full, full.partition(".")[0]}:
                self.use(Item(dict.get, sys.modules, module, module))

    def _add_attributes(self, attributes: dict[str, set[str]]) -> None:
        added = attributes.keys() - self.attributes.keys()
        for name, uses in attributes.items():
            if not uses <= self.attributes.setdefault(name, set()):
                self.attributes[name] |= uses
                for attribute in self._taken[name]:
                    self.use(attribute, uses)
            if not uses <= {STORE, UPDATE}:
                self.read.names.add(name)
        for names, place, _ in self._owners if added else ():
            for name in added & names:
                self.take(place(name))
        if added & kinds.REFLECTIVE_ATTRIBUTES:
            self.take_all()
        for name in added & kinds.INTROSPECTIVE_ATTRIBUTES:
            self.add_doubt(f"it reads {name}")
