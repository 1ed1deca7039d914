"""Running code on values that are not known, once for each thing that they could be.

Where code needs a fact that it does not have, such as an axis that is only known to be an int, it
calls `choose`. `explore` then runs it again and again, until every choice has been made.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from shapegrad._rules.errors import RankError, ShapeError, ShapegradError

T = TypeVar("T")

MAX_CASES = 1000
_REFUSALS = ShapegradError, ValueError  # anything else means that the code could not be followed


class Undecided(Exception):
    """The code needs a value that is not known, and whose possibilities cannot be listed."""


@dataclass
class Outcomes(Generic[T]):
    results: list[T] = field(default_factory=list)
    errors: list[Exception] = field(default_factory=list)
    is_complete: bool = True  # every case was run to its end
    assumed: list[object] = field(default_factory=list)  # what was taken to be true

    def mistake(self) -> ShapegradError | None:
        """The most telling error, if the code is wrong in every case."""
        ours = [error for error in self.errors if isinstance(error, ShapegradError)]
        # A plain `ValueError` is a case in which an unknown setting was taken to be out of range.
        if self.results or not ours or not all(isinstance(x, _REFUSALS) for x in self.errors):
            return None
        shapes = [error for error in ours if isinstance(error, ShapeError)]
        if shapes and not self.is_complete:  # another rank or axis might have fitted
            return None
        return next((x for x in reversed(shapes or ours) if not isinstance(x, RankError)), ours[-1])


class _Search(threading.local):
    path: list[list[int]] | None = None  # for each choice, the option taken and how many there are
    depth = 0
    assumed: list[object] | None = None


_search = _Search()


def is_exploring() -> bool:
    return _search.path is not None


def choose(options: Sequence[T]) -> T:
    """One of the options: in some run of `explore`, each of them."""
    path = _search.path
    if path is None:
        raise Undecided
    if _search.depth == len(path):
        path.append([0, len(options)])
    _search.depth += 1
    return options[path[_search.depth - 1][0]]


def assume(fact: object) -> None:
    """Notes that a check passed only because this was taken to be true."""
    if _search.assumed is not None:
        _search.assumed.append(fact)


def explore(run: Callable[[], T]) -> Outcomes[T]:
    """What `run` returns or raises, for every combination of its choices, up to `MAX_CASES`."""
    outer, path = (_search.path, _search.depth, _search.assumed), list[list[int]]()
    outcomes = Outcomes[T]()
    _search.assumed = outcomes.assumed
    try:
        for _ in range(MAX_CASES):
            _search.path, _search.depth = path, 0
            try:
                outcomes.results.append(run())
            except Exception as error:
                outcomes.errors.append(error)
                outcomes.is_complete &= isinstance(error, _REFUSALS)
            while path and path[-1][0] + 1 == path[-1][1]:
                path.pop()
            if not path:
                return outcomes
            path[-1][0] += 1
    finally:
        _search.path, _search.depth, _search.assumed = outer
    outcomes.is_complete = False
    return outcomes
