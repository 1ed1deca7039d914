"""What the names and variables of a signature stand for in one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from shapegrad._core.value import Value
from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.shapes import show

# Where a value is: `"argument x"`, or an outer place with a format and a key, such as
# `("argument xs", "[{!r}]", 0)`. It becomes text only for a message.
Place: TypeAlias = "str | tuple[Place, str, object]"
# A check that had to wait. It returns whether it is done, and raises if it fails.
Pending: TypeAlias = Callable[["Bindings"], bool]


def place_name(place: Place) -> str:
    return place if isinstance(place, str) else place_name(place[0]) + place[1].format(place[2])


def value_name(value: Any) -> str:
    """Of a size, a shape, or the class of a dtype, a device or a tape."""
    if isinstance(value, tuple):
        return show(value)
    return value.__name__ if isinstance(value, type) else str(value)


class Bindings:
    """Each call has its own, so threads and recursive calls share nothing."""

    __slots__ = ("choices", "equations", "function", "traced", "values")

    def __init__(self, function: str) -> None:
        self.function = function
        # For each variable, its value, with the place and the axis that first gave it.
        self.values: dict[Any, tuple[Any, Place, int | None]] = {}
        self.equations: tuple[Pending, ...] = ()  # computed sizes whose operands are not all bound
        self.choices: tuple[Pending, ...] = ()  # unions, which the other arguments may decide
        self.traced: Value | None = None  # the latest traced tensor whose tape was checked

    def settle(self) -> None:
        """Runs the checks that had to wait. An equation may stay open for the result to decide."""
        while self.equations or self.choices:
            waiting = self.equations
            self.equations = tuple([equation for equation in waiting if not equation(self)])
            if 0 < len(self.equations) < len(waiting):
                continue
            if not self.choices:
                return
            choice, self.choices = self.choices[0], self.choices[1:]
            choice(self)

    def attempt(self, check: Callable[[Bindings], object]) -> ShapegradError | None:
        """Runs a check, and keeps what it binds only if it passes. Returns its error."""
        trial = Bindings(self.function)
        trial.values, trial.equations = dict(self.values), self.equations
        trial.traced = self.traced
        try:
            check(trial)
            trial.settle()
        except ShapegradError as error:
            return error
        self.values.update(trial.values)
        self.equations, self.traced = trial.equations, trial.traced
        return None

    def origins(self, variables: Iterable[Any]) -> str:
        """For a message: the value of each of these that is bound, and where it came from."""
        notes = []
        for variable in variables:
            if variable in self.values:
                value, place, axis = self.values[variable]
                source = ("" if axis is None else f"axis {axis} of ") + place_name(place)
                notes.append(f"{variable.__name__} is {value_name(value)}, from {source}")
        return "; ".join(notes)

    def message(self, place: Place, expected: str, found: str, *notes: str) -> str:
        start = f"{self.function}: {place_name(place)}: expected {expected}, got {found}"
        return ": ".join([start, *filter(None, notes)])
