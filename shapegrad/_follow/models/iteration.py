"""Functions that make or consume iterators. Each iterator is a `Stream` of all its items."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._follow import comparisons, heap, operators, sequences
from shapegrad._follow.calls import Model, call, models
from shapegrad._follow.conditions import choose, maybe, nothing
from shapegrad._follow.expressions import as_set
from shapegrad._follow.foreign import KNOWN, stands_for
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import one_of, settled
from shapegrad._follow.loops import for_each, map_items
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.sequences import any_index, any_item, listed, spelled
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_ITEMS,
    MISSING,
    Either,
    Parts,
    Several,
    Stream,
    Unknown,
    count_of,
    is_concrete,
    is_size,
    is_whole,
)


def stream(items: Any) -> Stream:
    return heap.new(Stream(items))


def fold(step: Callable[[Any, Any], Any], found: Sequence[Any], start: Any) -> Any:
    state, node = heap.new({"total": start}), run.node

    def turn(item: Any) -> None:
        run.node = node
        heap.assign(state, "total", step(state["total"], item))

    if is_size(start) and found and type(found[0]) is Several and not is_size(found[0].item):
        turn(one_of(found[0].item))  # a sum of tensors is taken to have at least one term
    for_each(found, turn)
    return state["total"]


stands_for("builtins.len")(sequences.length)
models(set, frozenset)(lambda x=(): as_set(listed(x)))


@models(list)
def _list(x: Any = ()) -> Any:
    return for_each_case(lambda option: heap.new(spelled(listed(option))), settled(x))


@models(tuple)
def _tuple(x: Any = ()) -> Any:
    return for_each_case(lambda y: y if type(y) is Parts else tuple(spelled(listed(y))), settled(x))


@models(range)
def _range(*args: Any) -> Any:
    if Either in map(type, args):
        return for_each_case(_range, *args)
    if all(isinstance(x, int) and abs(x) < 2**53 for x in args):
        return range(*args)
    sizes = [x.size if type(x) is Unknown else x for x in args]
    count = any_index("the length of this range is not known")
    if len(sizes) < 3 and all(map(is_size, sizes)):
        count = sizes[-1] - (sizes[0] if sizes[1:] else 0)
    return (Several(any_index(), count),) if count != 0 else ()


@stands_for("builtins.enumerate")
def _enumerate(iterable: Any, start: Any = 0) -> Stream:
    rows = []
    for x in spelled(listed(iterable)):
        rows.append(Several((any_index(), x.item), x.count) if type(x) is Several else (start, x))
        start = operators.binary("add", start, x.count if type(x) is Several else 1)
    return stream(rows)


@stands_for("builtins.zip")
def _zip(*iterables: Any, strict: Any = False) -> Stream:
    if iterables and type(iterables[0]) is Several:  # as in `zip(*pairs)`
        columns = sequences.items(iterables[0].item)
        if len(iterables) == 1 and is_whole(columns) and len(columns) <= MAX_ITEMS:
            return stream((Several(x, iterables[0].count),) for x in columns)
    if Several in map(type, iterables):
        row = any_item(iterables)
        if isinstance(row, tuple) and is_whole(row):
            return stream((Several(x, count_of(iterables)),) for x in row)
        return stream([Several(run.unknown(), any_index())])
    return stream(sequences.zipped([listed(x) for x in iterables]) if iterables else ())


@stands_for("builtins.map")
def _map(function: Any, *iterables: Any) -> Any:
    return _starmap(function, _zip(*iterables))


@stands_for("itertools.starmap")
def _starmap(function: Any, rows: Any) -> Any:
    node = run.node

    def apply(row: Any) -> Any:
        run.node = node
        return call(function, listed(row))

    return map_items(apply, listed(rows), stream(()))


@stands_for("builtins.filter")
def _filter(test: Any, iterable: Any) -> Stream:
    kept = stream(())

    def turn(x: Any) -> None:
        choose(x if test is None else call(test, [x]), lambda: heap.append(kept, x), nothing)

    for_each(listed(iterable), turn)
    return kept


stands_for("builtins.reversed")(lambda x: stream(listed(x)[::-1]))


def shuffled(found: Sequence[Any]) -> list[Any]:
    return list(found) if count_of(found) in (0, 1) else [Several(any_item(found), count_of(found))]


@stands_for("builtins.sorted")
def in_order(iterable: Any, key: Any = None, reverse: Any = False) -> Any:
    found = list(iterable) if isinstance(iterable, set) else listed(iterable)
    keys = found if key is None or not is_whole(found) else [call(key, [x]) for x in found]
    if not is_concrete([keys, reverse]):
        return heap.new(shuffled(found))
    return heap.new(
        [found[at] for at in sorted(range(len(found)), key=keys.__getitem__, reverse=reverse)]
    )


@stands_for("builtins.iter")
def _iter(x: Any) -> Any:
    return x if type(x) is Stream else stream(listed(x))


@stands_for("builtins.next")
def take_next(iterator: Any, default: Any = MISSING) -> Any:
    if type(iterator) is Either:
        return for_each_case(take_next, iterator, default)
    if isinstance(getattr(type(iterator), "__next__", None), Model):
        return call(iterator.__next__)
    if type(iterator) is not Stream:
        return any_item(listed(iterator))
    if not iterator:
        return fail(StopIteration()) if default is MISSING else default
    first = iterator[0]
    if type(first) is Several and not isinstance(first.count, int):
        return any_item([*iterator, *[default] * (default is not MISSING)])
    rest = (
        [Several(first.item, first.count - 1)] if type(first) is Several and first.count > 1 else []
    )
    run.spend(len(iterator) // 50)
    heap.put(Kind.CONTENT, iterator, None, [*rest, *iterator[1:]])
    return one_of(first.item) if type(first) is Several else first


def _conditions(x: Any) -> list[Any]:
    return [maybe() if type(item) is Several else item for item in listed(x)]


stands_for("builtins.all")(lambda x: comparisons.every(_conditions(x)))
stands_for("builtins.any")(lambda x: comparisons.some(_conditions(x)))


@stands_for("functools.reduce")
def _reduce(function: Any, iterable: Any, initial: Any = MISSING) -> Any:
    rest = stream(listed(iterable))
    start = take_next(rest) if initial is MISSING else initial
    return fold(lambda total, x: call(function, [total, x]), list(rest), start)


@stands_for("itertools.chain")
def _chain(*iterables: Any) -> Stream:
    return stream(
        item
        for x in iterables
        for item in (
            [Several(any_item(listed(x.item)), any_index())] if type(x) is Several else listed(x)
        )
    )


KNOWN["itertools.chain"].attributes["from_iterable"] = Model(lambda x: _chain(*listed(x)))


@stands_for("itertools.pairwise")
def _pairwise(iterable: Any) -> Stream:
    found = spelled(listed(iterable))
    if is_whole(found):
        return stream(itertools.pairwise(found))
    return stream([Several((any_item(found), any_item(found)), count_of(found) - 1)])


@stands_for("itertools.islice")
def _islice(iterable: Any, *bounds: Any) -> Stream:
    part = slice(*(x.size if type(x) is Unknown else x for x in bounds))
    if type(iterable) is Stream:  # of which an unknown part may have been used up
        return stream([Several(any_item(iterable), any_index())])
    return stream(sequences.item_at(listed(iterable), part))


@stands_for("itertools.product")
def _product(*iterables: Any, repeat: int = 1) -> Stream:
    columns = [spelled(listed(x)) for x in iterables] * min(repeat, MAX_ITEMS)
    count = functools.reduce(lambda a, b: operators.binary("mul", a, b), map(count_of, columns), 1)
    if all(map(is_whole, columns)) and isinstance(count, int) and count <= sequences.MAX_SPELLED:
        return stream(itertools.product(*columns))
    return stream([Several(tuple(map(any_item, columns)), count)])


@stands_for("itertools.repeat")
def _repeat(x: Any, times: Any = None) -> Stream:
    return stream(sequences.repeated(x, times if is_size(times) else any_index()))


stands_for("itertools.count")(lambda *args, **kwargs: stream([Several(any_index(), any_index())]))
stands_for("itertools.cycle")(lambda x: stream([Several(any_item(listed(x)), any_index())]))
stands_for("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "rich.progress.track")(
    lambda iterable, *args, **kwargs: stream(listed(iterable))
)
stands_for("tqdm.trange", "tqdm.auto.trange")(lambda *args, **kwargs: stream(listed(_range(*args))))
stands_for("random.choice")(lambda x: any_item(sequences.items(x)))


@stands_for("random.sample", "random.choices")
def _sample(population: Any, k: Any = 1, **settings: Any) -> Any:
    count = k.size if type(k) is Unknown else k if is_size(k) else any_index()
    return heap.new([Several(any_item(sequences.items(population)), count)])


@stands_for("random.shuffle", "numpy.random.shuffle", "numpy.random.default_rng().shuffle")
def _shuffle(x: Any) -> None:
    if isinstance(x, list):
        heap.put(Kind.CONTENT, x, None, shuffled(x))


for _name in ("choice", "sample", "choices", "shuffle"):
    KNOWN[f"random.Random().{_name}"] = KNOWN[f"random.{_name}"]
