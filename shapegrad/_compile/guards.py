"""Notices when the Python state that a capture read has changed."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from shapegrad._compile.survey import PLAIN, Place, Survey, contents

_WRITES: dict[object, Callable[[Any, Any, Any], None]] = {
    getattr: setattr,
    dict.get: operator.setitem,
    operator.getitem: operator.setitem,
}


def _is_same(a: object, b: object) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return (
        a == b if isinstance(a, bytes | frozenset) else isinstance(a, PLAIN) and repr(a) == repr(b)
    )


def _now(place: Place) -> object:
    try:
        return place.read(place.owner, place.key)
    except (AttributeError, LookupError, ValueError):
        return object()


class Guard:
    """Holds while every place has what it had before the capture.

    What the function itself changed there, a replay changes too. But a count or a log that the code
    only adds to is left out: that is a side effect, which happens only at capture.
    """

    def __init__(self, before: Survey, after: Survey, largest_upload: int) -> None:
        """A large NumPy array is compared only if a tensor was made of something near its size."""
        logs = (before.names.variables | before.names.attributes) - before.names.used
        self.places: list[Place] = []
        self._effects: list[Place] = []
        for place in before.places.values():
            if _is_same(now := _now(place), place.value):
                self.places.append(place)
            elif place.name not in logs:
                self.places.append(place)
                self._effects.append(place._replace(value=now))
        self.is_repeatable = all(
            x.read in _WRITES and isinstance(x.value, PLAIN) for x in self._effects
        )
        self.places += [
            x for key, x in after.places.items() if key not in before.places and x.name not in logs
        ]
        for name, array in after.large_arrays:
            if array.size <= 64 * largest_upload:
                self.places.append(Place(contents, array, None, array.tobytes(), name))

        groups: dict[Callable[[Any, Any], object], list[Place]] = defaultdict(list)
        for place in self.places:
            groups[place.read].append(place)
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
            return self.is_repeatable
        changed = itertools.compress(
            zip(now, self._values, strict=True), map(operator.is_not, now, self._values)
        )
        return self.is_repeatable and all(itertools.starmap(_is_same, changed))

    def repeat_effects(self) -> None:
        for place in self._effects:
            _WRITES[place.read](place.owner, place.key, place.value)

    def changed(self) -> Iterator[str]:
        return (place.name for place in self.places if not _is_same(_now(place), place.value))
