"""Following both sides of what is not known, and joining them again.

A `return`, a `break` or an exception is a Python exception here too. Where only one side of a
branch leaves in such a way, the state in which it left waits at the `Target` that it was bound for.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shapegrad._follow import heap
from shapegrad._follow.findings import RAISES, Finding
from shapegrad._follow.heap import Changes, Kind
from shapegrad._follow.joins import join_cases, join_contents, one_of
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    OTHERS,
    Doubt,
    Either,
    Fork,
    Several,
    Unknown,
    hidden_size,
    rebuilt,
)
from shapegrad._rules.errors import RankError, ShapeError

MAX_COMBINATIONS = 64


class Exit(BaseException):
    """The path does not reach the next statement. The library's handlers do not catch this."""

    value: Any = None


class Dead(Exit):
    """The path ends: the program stops, or has left in ways that wait at their targets."""


class Break(Exit): ...


class Continue(Exit): ...


class Return(Exit):
    def __init__(self, value: Any) -> None:
        self.value = value


class Raised(Exit):
    """The program raises `value`. With a finding, that is a mistake unless it is caught."""

    def __init__(self, value: Any, finding: Finding | None = None, is_guard: bool = False) -> None:
        self.value, self.finding, self.is_guard = value, finding, is_guard
        self.place = run.place


class Outcome(NamedTuple):
    cases: Sequence[Hashable]
    value: Any
    changes: Changes


@dataclass
class Target:
    takes: Callable[[Exit], bool]
    start: int = field(default_factory=heap.mark)
    waiting: list[tuple[Exit, Changes]] = field(default_factory=list)


_targets: list[Target] = []


@contextmanager
def target(takes: Callable[[Exit], bool]) -> Iterator[Target]:
    _targets.append(Target(takes))
    try:
        yield _targets[-1]
    finally:
        _targets.pop()


def target_of(exit: Exit) -> Target | None:
    return next((x for x in reversed(_targets) if x.takes(exit)), None)


def set_aside(exit: Exit, is_certain: bool = False) -> None:
    """Ends the present path, while others go on."""
    if found := target_of(exit):
        found.waiting.append((exit, heap.capture(found.start)))
    elif isinstance(exit, Raised) and exit.finding:
        # The summary of a loop also takes a branch such as `if step == 0`, which is long past.
        is_past = run.summaries and not is_certain and exit.place in run.passed
        if not is_past:
            run.add(exit.finding)


def fail(error: Exception, finding: Finding | None = None) -> Unknown:
    """Python raises this. Unless it is a mistake or is caught, the path goes on without the value,
    in case the fault lies in what the follower took something to be."""
    raised = Raised(error, finding)
    run.report.raising |= (finding or Finding(run.site, "")).lines
    if finding or target_of(raised):
        raise raised
    return run.unknown(f"{RAISES} {type(error).__name__}")


def until(kind: type[Exit], act: Callable[[], Any]) -> Any:
    """Runs `act`, and joins all the paths that end it or leave it by this kind of exit."""
    here, assumption = Target(lambda exit: isinstance(exit, kind)), run.assumption
    _targets.append(here)
    try:
        value = act()
    except kind as exit:
        value = exit.value
    except Exit as exit:
        if not here.waiting:
            raise
        set_aside(exit)
        value = MISSING
    finally:
        _targets.pop()
    if not here.waiting:
        return value
    ends = [(exit.value, changes) for exit, changes in here.waiting]
    if value is not MISSING:
        ends.append((value, heap.capture(here.start)))
        run.assumption = assumption
    heap.roll_back(here.start)
    return merge(None, [Outcome([case], *end) for case, end in enumerate(ends)])


def merge(fork: Fork | None, outcomes: Sequence[Outcome]) -> Any:
    """Makes the changes of all these paths, which have been rolled back, and joins their values."""
    born = {key: x for outcome in outcomes for key, x in outcome.changes.born.items()}
    cells = {key: x[0] for outcome in outcomes for key, x in outcome.changes.cells.items()}
    for container in born.values():
        heap.new(container)
    merged = []
    for key, cell in cells.items():
        before, values = cell.read(), list[tuple[Hashable, Any]]()
        for cases, _, changes in outcomes:
            if key in changes.cells or key[0] not in born or key[0] in changes.born:
                value = changes.cells[key][1] if key in changes.cells else before
                values += [(case, value) for case in cases]
        merged.append((cell, _merged(fork, cell, before, values)))
    for cell, value in merged:  # only now, since the live cases of forks are among the cells
        heap.put(*cell, value)
    return join_cases(fork, [(case, x.value) for x in outcomes for case in x.cases])


def _merged(fork: Fork | None, cell: heap.Cell, before: Any, cases: list[Any]) -> Any:
    values = [x for _, x in cases]
    if all(x is values[0] for x in values):
        return values[0]
    if cell.kind is Kind.LIVE:
        return frozenset().union(*values)
    if cell.kind is Kind.FIELD and not isinstance(cell.owner, type):
        return before
    if cell.kind is Kind.CONTENT:
        return join_contents(fork, cases)
    if cell.key == "training":  # the library reads this, and refuses less in evaluation
        return False
    present = [(case, x) for case, x in cases if x is not MISSING]
    value = join_cases(fork, present)
    if cell.kind is Kind.ITEM and len(present) < len(cases) and OTHERS not in cell.owner:
        heap.put(Kind.ITEM, cell.owner, OTHERS, value)
    return value


def branch(fork: Fork, sides: Sequence[tuple[frozenset[Hashable], Callable[[], Any]]]) -> Any:
    """Follows each side in its cases of the fork, and gives the joined result."""
    start, assumption, outcomes = heap.mark(), run.assumption, list[Outcome]()
    fork.assumption = fork.assumption or assumption
    is_guess = fork.doubt is Doubt.RANK  # the data may well not have the rank of a side
    for cases, act in sides:
        run.quiet += is_guess
        heap.put(Kind.LIVE, fork, "live", cases)
        run.assumption = object()
        try:
            outcomes.append(Outcome(list(cases), act(), heap.capture(start)))
        except Exit as exit:
            if isinstance(exit, Raised) and is_guess:
                exit.finding = None
            set_aside(exit)
        finally:
            run.quiet -= is_guess
        heap.roll_back(start)
    if not outcomes:
        raise Dead
    run.assumption = assumption if len(outcomes) == len(sides) else object()
    return merge(fork, outcomes)


def loose_fork(text: str, *cases: Hashable) -> Fork:
    return Fork(frozenset(cases), Doubt.LOOSE, run.cause(text))


def forks_in(x: Any, found: dict[Fork, list[Hashable]], depth: int) -> dict[Fork, list[Hashable]]:
    """The fork of each `Either` in `x`, down to this depth, with the cases that it has."""
    if type(x) is Either:
        known = found.setdefault(x.fork, [])
        known += [case for case in x.alive() if case not in known]
    elif depth and isinstance(x, tuple | list):
        for item in x:
            forks_in(item, found, depth - 1)
    elif depth and type(x) is slice:
        forks_in((x.start, x.stop, x.step), found, depth)
    elif depth and type(x) is Several:
        forks_in(x.item, found, depth)
    return found


def _picked(x: Any, choice: dict[Fork, Hashable], depth: int) -> Any:
    if type(x) is Either:
        return x.options[choice[x.fork]] if choice[x.fork] in x.options else Unknown(x.fork.cause)
    if not forks_in(x, {}, depth):
        return x
    if type(x) is slice:
        return slice(*_picked((x.start, x.stop, x.step), choice, depth))
    if type(x) is Several:
        return Several(_picked(x.item, choice, depth), x.count)
    return rebuilt(x, [_picked(item, choice, depth - 1) for item in x])


def for_each_case(act: Callable[..., Any], *args: Any, depth: int = 0) -> Any:
    """`act(*args)`, with no `Either` among the arguments, or in them down to this depth.

    A case that raises is taken not to happen. It is a mistake if all do, or if the case is one side
    of a condition on which nothing else here depends.
    """
    forks = forks_in(args, {}, depth + 1)
    if not forks:
        return act(*args)
    choices = list(itertools.islice(itertools.product(*forks.values()), MAX_COMBINATIONS + 1))
    if not 0 < len(choices) <= MAX_COMBINATIONS:
        return Unknown(next(iter(forks)).cause)
    main = max(forks, key=lambda fork: len(forks[fork]))
    start, assumption, node = heap.mark(), run.assumption, run.node
    outcomes, errors = list[Outcome](), list[Raised]()
    failed = {fork: set(cases) for fork, cases in forks.items()}
    for cases in choices:
        choice, run.node = dict(zip(forks, cases, strict=True)), node
        for fork, case in choice.items():
            heap.put(Kind.LIVE, fork, "live", frozenset([case]))
        inner = heap.mark()
        with target(lambda exit: isinstance(exit, Raised) and not exit.is_guard):
            try:
                value = act(*_picked(args, choice, depth + 1))
                if len(choices) > 1 and type(value) is Either and value.fork not in forks:
                    value = one_of(value)  # with the cases that are alive now
                outcomes.append(Outcome([choice[main]], value, heap.capture(inner)))
                for fork, case in choice.items():
                    failed[fork].discard(case)
            except Raised as raised:
                errors.append(raised)
            except Exit as exit:
                set_aside(exit)
        heap.roll_back(start)
    run.assumption, run.node = assumption, node
    if not outcomes:
        return _all_failed(errors)
    if main.doubt is Doubt.CONDITION and main.assumption is assumption and len(choices) == 2:
        for raised in errors:
            if isinstance(raised.value, ShapeError):
                set_aside(raised)
    for fork, cases_failed in failed.items():
        if cases_failed:
            heap.put(Kind.LIVE, fork, "live", fork.live - cases_failed)
    is_single = len(choices) == len(forks[main])
    return merge(main if is_single or main.doubt is Doubt.RANK else None, outcomes)


def _all_failed(errors: list[Raised]) -> Any:
    if not errors:
        raise Dead
    plain = next((x for x in errors if x.finding is None), None)
    mistakes = [x for x in errors if x.finding]
    if plain and not (mistakes and isinstance(plain.value, AttributeError | TypeError)):
        if plain.is_guard:
            raise plain
        return fail(plain.value)

    def is_about_rank(raised: Raised) -> bool:
        return isinstance(raised.value, RankError) or not isinstance(raised.value, ShapeError)

    raise min(mistakes, key=is_about_rank)


def several(item: Any, unknown: Unknown) -> Several:
    """The items of an unknown collection."""
    return Several(item, unknown.cached("length", lambda: hidden_size(unknown.cause)))
