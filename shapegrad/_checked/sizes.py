"""The patterns of a size and of a shape.

In an export a size is symbolic, so sizes that are not written alike are compared with `differ`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad._checked.bindings import Bindings, Place
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import show
from shapegrad._rules.symbols import differ, is_below, named, names, solve


class Site(NamedTuple):
    """Where a size was found: on an axis of a shape, or as an int, which has no `axis`."""

    place: Place
    axis: int | None
    expected: object
    found: Any

    def error(self, bound: Bindings, *notes: str) -> ShapeError:
        kind, found = ("size", self.found) if self.axis is None else ("shape", show(self.found))
        return ShapeError(bound.message(self.place, f"{kind} {self.expected}", found, *notes))


class Size:
    """The base class is `Dyn`, which matches any size."""

    label = "?"
    variables: tuple[Any, ...] = ()

    def match(self, size: Any, site: Site, bound: Bindings) -> None: ...

    def __str__(self) -> str:
        return self.label


DYN = Size()


class Fixed(Size):
    def __init__(self, number: int) -> None:
        self.number, self.label = number, str(number)

    def value(self, values: dict[Any, Any]) -> Any:
        return self.number

    def match(self, size: Any, site: Site, bound: Bindings) -> None:
        if differ(self.number, size):
            raise site.error(bound)


class Named(Size):
    """A `NewType` or a `TypeVar`. The `limit` is the latter's bound or constraints."""

    def __init__(self, variable: Any, limit: Size = DYN) -> None:
        self.variable, self.limit = variable, limit
        self.variables, self.label = (variable,), variable.__name__

    def value(self, values: dict[Any, Any]) -> Any:
        return values[self.variable][0]

    def match(self, size: Any, site: Site, bound: Bindings) -> None:
        if differ(bound.values.setdefault(self.variable, (size, site.place, site.axis))[0], size):
            raise site.error(bound, bound.origins(self.variables))
        if self.limit is not DYN and bound.attempt(functools.partial(self.limit.match, size, site)):
            limit = f"{self} must be {self.limit}"
            raise site.error(bound, limit, bound.origins(self.limit.variables))


class Computed(Size):
    """`Add`, `Sub`, `Mul` or `Div`."""

    def __init__(self, symbol: str, compute: Any, left: Operand, right: Operand) -> None:
        self.symbol, self.compute, self.left, self.right = symbol, compute, left, right
        self.variables = tuple(dict.fromkeys(left.variables + right.variables))
        parts = (f"({x})" if isinstance(x, Computed) else str(x) for x in (left, right))
        self.label: str = f" {symbol} ".join(parts)

    def value(self, values: dict[Any, Any]) -> Any:
        return self.compute(self.left.value(values), self.right.value(values))

    def match(self, size: Any, site: Site, bound: Bindings) -> None:
        """It waits for the other arguments, which may bind its operands."""
        bound.equations += (functools.partial(self._settle, size, site),)

    def _settle(self, size: Any, site: Site, bound: Bindings) -> bool:
        unbound = [x for x in self.variables if x not in bound.values]
        if len(unbound) > 1:
            return False
        try:
            if unbound:
                return self._solve(unbound[0], size, site, bound)
            expected = self.value(bound.values)
        except ZeroDivisionError:
            cause = f"{self} divides by zero"
            raise site.error(bound, cause, bound.origins(self.variables)) from None
        if differ(expected, size):
            raise site.error(bound, f"{self} is {expected}", bound.origins(self.variables))
        return True

    def _solve(self, variable: Any, size: Any, site: Site, bound: Bindings) -> bool:
        """Binds the one operand that is left, as a size `2 * C` of 6 binds `C` to 3."""
        unknown = named(variable.__name__, variable)
        (name,) = names(unknown)
        formula = self.value(bound.values | {variable: (unknown,)})
        has_effect = name in names(formula)  # in `0 * C` it has none, and stays unbound
        solution = solve(formula, name, size) if has_effect else 0
        if solution is None:
            return False
        found = {variable: (solution, site.place, site.axis)}
        if differ(self.value(bound.values | found), size) or is_below(solution, 0):
            cause = f"no size {variable.__name__} makes {self} equal to {size}"
            raise site.error(bound, cause, bound.origins(self.variables))
        if has_effect:
            bound.values |= found
        return True


Operand = Fixed | Named | Computed


class OneOf(Size):
    """A union of sizes, or a `Literal` of several."""

    def __init__(self, options: Sequence[Size]) -> None:
        self.options, self.label = options, " | ".join(map(str, options))
        self.variables = tuple({x: None for option in options for x in option.variables})

    def match(self, size: Any, site: Site, bound: Bindings) -> None:
        bound.choices += (functools.partial(self._choose, size, site),)

    def _choose(self, size: Any, site: Site, bound: Bindings) -> bool:
        if all(bound.attempt(functools.partial(x.match, size, site)) for x in self.options):
            raise site.error(bound, bound.origins(self.variables))
        return True


class Run(NamedTuple):
    """Any number of axes. It has a variable, as in `*Batch`, or a size for each of its axes."""

    variable: Any = None
    each: Size = DYN

    def __str__(self) -> str:
        if self.variable is not None:
            return f"*{self.variable.__name__}"
        return "..." if self.each is DYN else f"{self.each}, ..."


class Shape:
    """Sizes, with at most one run among them. `variable` stands for the whole shape."""

    def __init__(self, items: Sequence[Size | Run], variable: Any = None) -> None:
        self._items, self._variable = items, variable
        start = next((at for at, x in enumerate(items) if isinstance(x, Run)), len(items))
        self._start, self._run = start, next((x for x in items if isinstance(x, Run)), None)
        self._rank = len(items) - (self._run is not None)
        # The axes after a run are counted from the end.
        axes = [(at if at < start else at - len(items), x) for at, x in enumerate(items)]
        self._sizes = [(at, x) for at, x in axes if isinstance(x, Size) and x is not DYN]

    def __str__(self) -> str:
        if self._variable is not None and self._items == [Run()]:
            return str(self._variable.__name__)
        text = ", ".join(map(str, self._items))
        return f"({text},)" if len(self._items) == self._rank == 1 else f"({text})"

    def match(self, shape: tuple[Any, ...], place: Place, bound: Bindings) -> None:
        run = self._run
        if len(shape) != self._rank and (run is None or len(shape) < self._rank):
            least = "" if run is None else "at least "
            cause = f"its rank is {len(shape)}, and must be {least}{self._rank}"
            raise Site(place, 0, self, shape).error(bound, cause)
        for axis, size in self._sizes:
            size.match(shape[axis], Site(place, axis, self, shape), bound)
        if run is not None:
            stop = len(shape) - self._rank + self._start
            if run.variable is not None:
                self._bind(run.variable, shape[self._start : stop], shape, place, bound)
            elif run.each is not DYN:
                for axis in range(self._start, stop):
                    run.each.match(shape[axis], Site(place, axis, self, shape), bound)
        if self._variable is not None:
            self._bind(self._variable, shape, shape, place, bound)

    def _bind(self, variable: Any, sizes: Any, shape: Any, place: Place, bound: Bindings) -> None:
        known = bound.values.setdefault(variable, (sizes, place, None))[0]
        if known != sizes and (len(known) != len(sizes) or any(map(differ, known, sizes))):
            raise Site(place, 0, self, shape).error(bound, bound.origins([variable]))
