"""Loops. Turns are followed one by one until they repeat, and the rest are followed all at once,
with whatever changes between them widened until another turn changes nothing."""

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._follow import heap
from shapegrad._follow.calls import forget
from shapegrad._follow.conditions import choose, maybe, nothing
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import one_of, widen, widen_items
from shapegrad._follow.paths import Break, Continue, Dead, Exit, until
from shapegrad._follow.risks import LoopRisks
from shapegrad._follow.sequences import any_item
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, OTHERS, Several, Unknown, count_of, is_whole

# The steps that the remaining turns may cost, beyond which they are not followed one by one:
_MAX_REPEATS = 1500  # if they repeat an earlier turn
_MAX_VARIATIONS = 8000  # if they make the same calls on other shapes
_MAX_NEW = 200_000  # if each does something new, such as making a layer
_ASSUMED_TURNS = 100  # of a `while` loop
_MAX_PASSES = 8


class _Turns:
    """Runs the turns of one loop, and watches them."""

    def __init__(self, body: Callable[[Any], object]) -> None:
        self._body = body
        self._seen_shapes: set[int] = set()
        self._seen_calls: set[int] = set()
        self.taken = self.cost = self.start = 0
        self.limit = _MAX_NEW
        self.has_doubt = False  # whether a turn may have left the loop
        self.growth: dict[int, tuple[list[Any], int]] = {}  # by list, its new items in each turn
        self.risks = LoopRisks()

    def take(self, item: Any, stands_for: int = 1) -> None:
        outer, steps, assumption = (run.shapes_hash, run.calls_hash), run.steps, run.assumption
        run.spend()
        run.shapes_hash = run.calls_hash = 0
        self.start = heap.mark()
        try:
            until(Continue, lambda: self._body(item))
        finally:
            shapes, calls = run.shapes_hash, run.calls_hash
            if shapes not in self._seen_shapes:  # an outer loop ignores how often they repeat
                outer = hash((outer[0], shapes)), outer[1]
            if calls not in self._seen_calls:
                outer = outer[0], hash((outer[1], calls))
            run.shapes_hash, run.calls_hash = outer
        self.limit = _MAX_VARIATIONS if calls in self._seen_calls else _MAX_NEW
        self.limit = _MAX_REPEATS if shapes in self._seen_shapes else self.limit
        self._seen_shapes.add(shapes)
        self._seen_calls.add(calls)
        self.taken, self.cost = self.taken + 1, run.steps - steps
        self.has_doubt |= run.assumption is not assumption
        self.risks.collect(steps)
        self.risks.count(stands_for)

    def are_too_many(self, remaining: int) -> bool:
        return self.taken >= 2 and remaining > 2 and self.cost * remaining > self.limit

    def take_all(self, item: Any, count: Any = None) -> None:
        """Follows any number of further turns, of which the one just taken is an example."""
        self._widen()
        first = dict(self.growth)
        run.summaries += 1
        try:
            for _ in range(_MAX_PASSES):
                found = len(run.report.findings)
                self.take(one_of(item), 0)
                if not self._widen():
                    self.risks.count(count or 0)
                    break
                del run.report.findings[found:]  # they may rest on a state that was too narrow
            else:
                self.take(one_of(item), 0)
                self._give_up()
        finally:
            run.summaries -= 1
        if count is not None and not self.has_doubt:
            for key, (items, added) in self.growth.items():
                if key in first and first[key][1] > 0 and added > 0:
                    total = first[key][1] + added * count
                    heap.put(
                        Kind.CONTENT, items, None, [*items[:-1], Several(items[-1].item, total)]
                    )

    def _widen(self) -> bool:
        """Makes the state cover those before and after the last turn. Returns whether it had to."""
        changes, has_grown = heap.capture(self.start), False
        heap.roll_back(self.start)
        self.growth.clear()
        for container in changes.born.values():
            heap.new(container)
        for (owner, _), (cell, new) in changes.cells.items():
            if owner in changes.born:
                heap.put(*cell, new)
        for (owner, _), (cell, new) in changes.cells.items():
            if owner in changes.born or cell.kind is Kind.LIVE:
                continue
            old = cell.read()
            wide = self._widened(cell, old, new)
            if wide is not old:
                has_grown |= old is not MISSING and cell.kind is not Kind.FIELD
                heap.put(*cell, wide)
        return has_grown

    def _widened(self, cell: heap.Cell, old: Any, new: Any) -> Any:
        if cell.kind is Kind.CONTENT:
            is_longer = len(new) > len(old) and all(a is b for a, b in zip(old, new, strict=False))
            if is_longer and isinstance(cell.owner, list):
                # A run that is already there has absorbed the new items, unless this is the first.
                is_first = not (old and type(old[-1]) is Several and run.summaries)
                added = count_of(new[len(old) :])
                wide = widen_items(old, new)
                if isinstance(added, int) and (wide is old or (is_first and len(wide) > len(old))):
                    self.growth[id(cell.owner)] = cell.owner, added
                return wide
            return widen_items(old, new)
        if old is MISSING and cell.kind is Kind.ITEM and cell.key != OTHERS and run.summaries:
            heap.put(Kind.ITEM, cell.owner, OTHERS, new)
        if old is MISSING or (cell.kind is Kind.FIELD and not isinstance(cell.owner, type)):
            return new
        if cell.key == "training":
            return old and new if type(old) is type(new) is bool else False
        return old if new is MISSING else widen(old, new)

    def _give_up(self) -> None:
        cause = run.cause("this loop could not be followed")
        for cell, _ in heap.capture(self.start).cells.values():
            if cell.kind is Kind.CONTENT:
                forget(cell.owner, cause)
            elif cell.kind in (Kind.NAME, Kind.ITEM):
                heap.put(*cell, Unknown(cause))
        self.growth.clear()


def for_each(found: Sequence[Any], body: Callable[[Any], object], after: Any = nothing) -> None:
    """A `for` loop over these items. `after` is its `else`."""

    def loop() -> None:
        turns = _Turns(body)
        if is_whole(found):
            _known(turns, found)
        else:
            for item in found:
                if type(item) is not Several:
                    turns.take(item)
                elif isinstance(item.count, int):
                    _alike(turns, item.item, item.count)
                else:
                    _uncounted(turns, item)
        if not turns.has_doubt:
            turns.risks.report()
        after()

    until(Break, loop)


def _known(turns: _Turns, found: Sequence[Any]) -> None:
    total = count_of(found)
    for position, item in enumerate(found):
        if turns.are_too_many(total - position):
            turns.take_all(_widest(found[position:]), total - position - 1)
            turns.take(found[-1])  # where an index runs off the end, or a batch is short
            return
        turns.take(item)


def _widest(found: Sequence[Any]) -> Any:
    return any_item(found if isinstance(found, range) else found[:-1])


def _alike(turns: _Turns, item: Any, count: int) -> None:
    for position in range(count):
        if position and turns.are_too_many(count - position):
            turns.take_all(item, count - position)
            return
        turns.take(one_of(item))


class _Skip(Exit):
    """Leaves a run of items whose number is not known."""


def _uncounted(turns: _Turns, run_of: Several) -> None:
    """A list that each turn adds as much to ends with a length that goes with that number."""
    appended: list[dict[int, tuple[int, int]]] = []

    def skip() -> None:
        raise _Skip

    def take_any_number() -> None:
        for _ in range(2):
            choose(maybe(), skip, nothing)
            turns.take(one_of(run_of.item))
            appended.append(heap.appended(turns.start))
        turns.take_all(run_of.item)

    until(_Skip, take_any_number)
    for key, (items, added) in ({} if turns.has_doubt else turns.growth).items():
        counts = [turn[key] for turn in appended if key in turn]
        if len(counts) == 2 and counts[0][1] == counts[1][1] == added and not run.summaries:
            before, last = items[: counts[0][0]], items[-1]
            if type(last) is Several and len(items) == len(before) + 1:
                heap.put(
                    Kind.CONTENT, items, None, [*before, Several(last.item, added * run_of.count)]
                )


def repeat(body: Callable[[], object]) -> None:
    """A `while` loop, whose body starts with its test."""

    def loop() -> None:
        turns = _Turns(lambda _: body())
        while not (turns.taken >= 2 and (turns.has_doubt or _is_long(turns))):
            turns.take(None)
        turns.take_all(None)
        raise Dead  # only what has left it goes on

    until(Break, loop)


def _is_long(turns: _Turns) -> bool:
    return turns.are_too_many(max(_ASSUMED_TURNS if turns.cost > 100 else 0, turns.taken))


def map_items(act: Callable[[Any], Any], found: Sequence[Any], results: list[Any]) -> Any:
    """Appends what `act` gives for each item to the empty list `results`, and returns that."""
    for_each(found, lambda item: heap.append(results, act(item)))
    keep_count(results, found)
    return results


def keep_count(results: list[Any], found: Sequence[Any]) -> None:
    """There is one result for each item, though a loop may have lost count."""
    if not is_whole(results) and count_of(results) != count_of(found):
        heap.put(Kind.CONTENT, results, None, [Several(any_item(results), count_of(found))])
