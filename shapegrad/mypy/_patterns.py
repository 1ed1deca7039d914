"""Shapes as the checker knows them, and how to run a shape rule on what is only partly known.

A rule takes shapes of known rank, and axes that are numbers. Where the rank or an axis is not
known, the rule is run on every possibility: the call is wrong only if all of them fail, and its
result is whatever the others agree on.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from shapegrad._rules import shapes, symbols
from shapegrad._rules.errors import ShapeError, most_telling
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, ELIDED, Dim, Unknown

MOST_AXES = 8  # how far an unknown rank or axis is followed
_MOST_CASES = 1000


@dataclass(frozen=True)
class Run:
    """Any number of axes: unknown, or with a `key`, those of a type variable."""

    label: str = "..."
    key: Hashable = None

    def stand_ins(self) -> Shape:
        """Generic code must hold for every shape, so a variable stands for many distinct sizes."""
        return tuple(symbols.named(self.label, (self.key, axis)) for axis in range(MOST_AXES))


@dataclass(frozen=True)
class Pattern:
    items: tuple[Dim | Run, ...]

    def cases(self, longest: int = MOST_AXES) -> list[Shape]:
        choices = [_spellings(item, longest) for item in self.items]
        return [sum(parts, ()) for parts in itertools.product(*choices)]

    def __str__(self) -> str:
        return shapes.show(self.cases()[-1]).replace("...,)", "...)")


@dataclass(frozen=True)
class OneOf:
    """An argument whose value is not known."""

    values: Sequence[object]


ANY_SHAPE = Pattern((Run(),))
ANYTHING = OneOf(())


def infer(
    rule: Callable[..., Shape], *arguments: object, runs_of: Sequence[Pattern] = ()
) -> Pattern:
    """`runs_of` are shapes whose cases are inside other arguments."""
    items = (item for x in (*arguments, *runs_of) if isinstance(x, Pattern) for item in x.items)
    runs = [item for item in items if isinstance(item, Run) and item.key is not None]
    longest = 2 * MOST_AXES if runs else MOST_AXES  # an unknown shape may hold the stand-ins
    options = [
        x.cases(longest) if isinstance(x, Pattern) else x.values if isinstance(x, OneOf) else [x]
        for x in arguments
    ]
    if not 0 < math.prod(map(len, options)) <= _MOST_CASES:
        return ANY_SHAPE
    results, failures = [], []
    for case in itertools.product(*options):
        try:
            results.append(rule(*case))
        except ShapeError as error:
            failures.append(error)
    if not results:
        raise most_telling(failures)
    return _with_runs(_agreement(results), runs)


def _spellings(item: Dim | Run, longest: int) -> list[Shape]:
    if not isinstance(item, Run):
        return [(item,)]
    if item.key is not None:
        return [item.stand_ins()]
    return [(ELIDED,) * count for count in range(longest + 1)]


def _agreement(results: list[Shape]) -> tuple[Dim | Run, ...]:
    rank = min(map(len, results))
    columns = zip(*(shape[len(shape) - rank :] for shape in results), strict=True)
    sizes = [
        column[0] if len(set(column)) == 1 and not isinstance(column[0], Unknown) else DYN
        for column in columns
    ]
    if all(len(shape) == rank for shape in results):
        return tuple(sizes)
    return (Run(), *itertools.dropwhile(lambda size: size == DYN, sizes))


def _with_runs(items: tuple[Dim | Run, ...], runs: list[Run]) -> Pattern:
    """Puts each variable back where its stand-ins came through whole."""
    for run in runs:
        stand_ins = run.stand_ins()
        for start in range(len(items)):
            if items[start : start + MOST_AXES] == stand_ins:
                items = (*items[:start], run, *items[start + MOST_AXES :])
                break
        if any(item in stand_ins for item in items):
            return ANY_SHAPE
    return Pattern(items) if sum(isinstance(item, Run) for item in items) < 2 else ANY_SHAPE
