"""Decides whether a run may be replayed, and notices when the state that it read has changed."""

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from typing import cast

from shapegrad._backends import cpu
from shapegrad._compile.kinds import is_constant
from shapegrad._compile.places import MISSING, Contents, Item, Keys, Place
from shapegrad._compile.survey import Survey
from shapegrad._compile.watching import Watch
from shapegrad._tensor.tensor import Tensor


class Guard:
    """Holds while every place has what it had before the capture."""

    def __init__(self, places: Sequence[Place], effects: Sequence[tuple[Item, object]]) -> None:
        """`effects` are the values that the function gave to some of the places."""
        self.places, self._effects = places, effects
        self._rows = tuple(place.row() for place in places)

    def holds(self) -> bool:
        """The extension passes over the places that hold the very same objects."""
        places = self.places
        for at in cpu.native.changed_rows(self._rows) if cpu.IS_NATIVE else range(len(places)):
            if not places[at].holds():
                return False
        return True

    def repeat_effects(self) -> None:
        for place, value in self._effects:
            place.write(value)

    def undo_effects(self) -> None:
        for place, _ in self._effects:
            place.restore()

    def changed(self) -> Iterator[Place]:
        return (place for place in self.places if not place.holds())

    def writes(self, place: Place) -> bool:
        return any(place is written for written, _ in self._effects)


class Verdict:
    """What a watched run did to Python state, and so whether a guard can stand in for its code.

    A replay repeats a number that the run wrote. It skips a change that nothing in the function
    can read, such as a count of its calls. After any other change, the function must run again.
    """

    def __init__(self, watch: Watch, arguments: Collection[int]) -> None:
        """`arguments` has the ids of the data of the call's tensors."""
        survey = self._survey = watch.survey
        self.doubt = survey.doubt
        self.skipped: dict[Hashable, Place] = {}
        self._effects: list[tuple[Item, object]] = []
        self._changed = [x for x in survey.places.values() if _has_changed(x)]
        set_later = {name for live in watch.live for name in live.stored}
        if self._changed or set_later:
            ahead = Survey(watch.roots, ran=survey.running)
            self._sort_changes(ahead, arguments)
            for name in set_later & {x.name for x in ahead.places.values()}:
                self._add_doubt(f"a schedule or a custom_op sets {name}, which is also read")
        self.read = {x.identity for x in self._changed} - self.skipped.keys()
        self.writes = bool(self._changed or survey.stored)
        for live in watch.live:
            self._check_live(live, arguments)

    def reached(self) -> dict[int, object]:
        """By id, what the function could recognise if it were given as an argument."""
        survey = self._survey
        if id(id) not in survey.objects:
            return survey.objects
        values = (x for place in survey.places.values() for x in _items(place.value))
        return dict.fromkeys(x for x in values if type(x) is int) | survey.objects

    def guard(self, others: Iterable[Place] = ()) -> Guard:
        places = (x for key, x in self._survey.places.items() if key not in self.skipped)
        return Guard([*places, *others], self._effects)

    def undo(self, everything: bool) -> None:
        """Takes back the changes, or only those that the function can read."""
        kept = () if everything else self.skipped
        self._survey.take_back(x for x in self._changed if x.identity not in kept)

    def _sort_changes(self, ahead: Survey, arguments: Container[int]) -> None:
        # One dict may be both an object's attributes and a container.
        owners = {id(x.owner) for x in ahead.places.values()}
        wholes = {id(x.owner) for x in ahead.places.values() if type(x) is Contents}
        for place in self._changed:
            now, name = place.now(), place.name
            shared = wholes if isinstance(place, Item) else owners
            is_read = place.identity in ahead.places or id(place.owner) in shared or ahead.doubt
            if isinstance(place, Keys):
                read = [x for x in place.differences() if x in ahead.read]
                if place.holds() and not (read or ahead.doubt or id(place.owner) in wholes):
                    continue
                name = str(next(iter(read or place.differences()), name))
            elif not is_read:
                if not any(
                    isinstance(x, Tensor) and id(x._array) in arguments for x in _items(now)
                ):
                    self.skipped[place.identity] = place
                    continue
            elif isinstance(place, Item) and self._can_repeat(place, now):
                self._effects.append((place, now))
                continue
            self._add_doubt(f"it changes {name}, and may read it")

    def _can_repeat(self, place: Item, now: object) -> bool:
        """The run itself must have written it, and not another thread."""
        is_own = place.name in self._survey.stored or place.key in ("training", "_status")
        are_constant = all(x is MISSING or is_constant(x) for x in (place.value, now))
        return is_own and are_constant and place.is_writable

    def _check_live(self, live: Survey, arguments: Iterable[int]) -> None:
        """A replay calls such code after the function's writes, and not in its turn among them."""
        changed = {x.identity for x in self._changed if not isinstance(x, Keys)}
        for key, place in live.places.items():
            if key in changed or not place.holds():
                self._add_doubt(f"it changes {place.name}, which a schedule or a custom_op reads")
        if live.doubt and self._changed:
            self._add_doubt(f"of a schedule or a custom_op: {live.doubt}")
        if live.optimizers or not live.objects.keys().isdisjoint(arguments):
            self._add_doubt("a schedule or a custom_op reads an optimizer, or an outer argument")

    def _add_doubt(self, reason: str) -> None:
        self.doubt = self.doubt or reason


def _items(value: object, depth: int = 3) -> Iterator[object]:
    """The value, or what it holds if it is a small tree of containers."""
    if type(value) in (tuple, list, dict) and depth:
        for item in value.values() if isinstance(value, dict) else cast(Iterable[object], value):
            yield from _items(item, depth - 1)
    else:
        yield value


def _has_changed(place: Place) -> bool:
    return place.now() != place.value if isinstance(place, Keys) else not place.holds()
