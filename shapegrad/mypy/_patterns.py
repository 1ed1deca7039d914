"""Shapes as the checker knows them, and how to run a shape rule on what is only partly known.

The library takes shapes of known rank. Where the rank is not known, it is run on every possibility:
the call is wrong only if all of them fail, and its result is whatever the others agree on.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from shapegrad._rules import shapes, symbols
from shapegrad._rules.cases import choose, explore
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, ELIDED, Dim, Unknown

MAX_AXES = 8  # how far an unknown rank is followed


@dataclass(frozen=True)
class Run:
    """Any number of axes: unknown, or with a `key`, those of a type variable."""

    label: str = "..."
    key: Hashable = None

    def stand_ins(self) -> Shape:
        """Generic code must hold for every shape, so a variable stands for many distinct sizes."""
        return tuple(symbols.named(self.label, (self.key, axis)) for axis in range(MAX_AXES))


@dataclass(frozen=True)
class Pattern:
    items: tuple[Dim | Run, ...]

    def cases(self, longest: int = MAX_AXES) -> list[Shape]:
        choices = [_spellings(item, longest) for item in self.items]
        return [sum(parts, ()) for parts in itertools.product(*choices)]

    @property
    def has_unknown_rank(self) -> bool:
        return any(isinstance(item, Run) and item.key is None for item in self.items)

    def __str__(self) -> str:
        return shapes.show(self.cases()[-1]).replace("...,)", "...)")


ANY_SHAPE = Pattern((Run(),))


def opened(shape: Pattern) -> Pattern:
    """The shape, with any number of axes in place of each variable for them."""
    return Pattern(tuple(Run() if isinstance(item, Run) else item for item in shape.items))


def joined(first: Pattern, second: Pattern) -> Pattern:
    """The axes of one shape, and then those of another."""
    items = (*first.items, *second.items)
    return Pattern(items) if sum(isinstance(item, Run) for item in items) < 2 else ANY_SHAPE


def variable_runs(patterns: Iterable[Pattern]) -> list[Run]:
    items = (item for pattern in patterns for item in pattern.items)
    return [item for item in items if isinstance(item, Run) and item.key is not None]


def longest_run(patterns: Iterable[Pattern]) -> int:
    """How far to follow an unknown rank, which may hold a variable's stand-ins."""
    return 2 * MAX_AXES if variable_runs(patterns) else MAX_AXES


def infer(rule: Callable[..., Shape], *arguments: object) -> Pattern:
    """What a shape rule gives, or raises, in every case of the patterns among its arguments."""
    patterns = [x for x in arguments if isinstance(x, Pattern)]
    cases = [x.cases(longest_run(patterns)) if isinstance(x, Pattern) else [x] for x in arguments]
    outcomes = explore(lambda: rule(*map(choose, cases)))
    if mistake := outcomes.mistake():
        raise mistake
    return agreed(outcomes.results, patterns) if outcomes.is_complete else ANY_SHAPE


def agreed(results: Sequence[Shape], sources: Iterable[Pattern]) -> Pattern:
    """The pattern that covers all these shapes, which were computed from cases of `sources`."""
    return _with_runs(_agreement(results), variable_runs(sources))


def _spellings(item: Dim | Run, longest: int) -> list[Shape]:
    if not isinstance(item, Run):
        return [(item,)]
    if item.key is not None:
        return [item.stand_ins()]
    return [(ELIDED,) * count for count in range(longest + 1)]


def _agreement(results: Sequence[Shape]) -> tuple[Dim | Run, ...]:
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
            if items[start : start + MAX_AXES] == stand_ins:
                items = (*items[:start], run, *items[start + MAX_AXES :])
                break
        if any(item in stand_ins for item in items):
            return ANY_SHAPE
    return Pattern(items) if sum(isinstance(item, Run) for item in items) < 2 else ANY_SHAPE
