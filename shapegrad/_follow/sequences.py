"""Reading the items of lists, tuples and whatever else a loop can go over."""

import functools
from collections.abc import Sequence
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import heap, library
from shapegrad._follow.calls import Model, call, is_open, is_users
from shapegrad._follow.joins import join, one_of, options_of, settled, widen, widen_items
from shapegrad._follow.paths import fail, for_each_case, several
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    OTHERS,
    Array,
    Doubt,
    Either,
    Parts,
    Several,
    Unknown,
    count_of,
    hidden_size,
    is_size,
    is_whole,
    rebuilt,
    sized,
)
from shapegrad._rules.symbols import Polynomial
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module

MAX_SPELLED = 1000  # a longer run of like items stays a `Several`


def any_index(text: str = "this index changes from turn to turn") -> Any:
    return hidden_size(run.cause(text), is_widened=True)


def repeated(item: Any, count: Any) -> list[Any]:
    if isinstance(count, int) and count <= MAX_SPELLED:
        return [item] * count
    return [Several(item, count)]


def items(x: Any) -> Sequence[Any]:
    """What a loop over `x` gives, with `Several` for what cannot be spelled out."""
    x = settled(x)
    if isinstance(x, range | str | bytes):
        return x
    if is_users(type(x)) and isinstance(getattr(type(x), "__iter__", None), Model):
        iterator = call(x.__iter__)
        return items(iterator) if iterator is not x else _unknown_items(run.unknown())
    if isinstance(x, dict):
        return [_other_keys() if key == OTHERS else key for key in x]
    if isinstance(x, tuple | list | set | frozenset):
        return list(x) if not isinstance(x, set | frozenset) or len(x) < 2 else _in_any_order(x)
    if type(x) is Unknown:
        return _unknown_items(x)
    if type(x) is Either:
        return _items_of_any(x)
    if type(x) is Array:
        row = Array(None if x.shape is None else x.shape[1:], x.dtype, x.cause)
        return [Several(row, length(x))]
    if isinstance(x, Value):
        count = length(x)
        row = None if count == 0 else library.apply(Tensor.__getitem__, [x, 0])
        return [] if count == 0 else [Several(row, count if is_size(count) else any_index())]
    if hasattr(x, "_layers") and not isinstance(type(x).__iter__, Model):
        return list(x._layers)
    if isinstance(x, type) and hasattr(x, "__members__"):
        return list(x.__members__.values())
    if is_users(type(x)) and hasattr(x, "__getitem__") and not is_open(type(x)):
        count = length(x) if hasattr(x, "__len__") else any_index()
        return [Several(call(x.__getitem__, [any_index()]), count)]
    return _unknown_items(run.unknown() if is_users(type(x)) else fail(TypeError("not iterable")))


def _unknown_items(x: Unknown) -> list[Any]:
    return [several(x.derived(), x)]


def _other_keys() -> Several:
    return Several(run.unknown("the keys of this dict are not known", is_data=True), any_index())


def _in_any_order(members: Any) -> list[Any]:
    if all(isinstance(x, int) for x in members):  # whose order does not change from run to run
        return list(members)
    return [Several(any_item(sorted(members, key=str)), count_of(members))]


def _items_of_any(x: Either) -> Sequence[Any]:
    result = for_each_case(lambda option: tuple(items(option)), x)
    if type(result) is Unknown:
        return _unknown_items(result)
    return list(functools.reduce(widen_items, options_of(result)))


def listed(x: Any) -> list[Any]:
    """`items`, as a new list."""
    found = items(x)
    if isinstance(found, range) and count_of(found) > MAX_SPELLED:
        return [found[0], found[1], Several(any_index(), count_of(found) - 3), found[-1]]
    return list(found)


def spelled(found: Sequence[Any]) -> list[Any]:
    """The same items, with each short run of a known length spelled out."""
    if is_whole(found):
        return list(found)
    runs = ([x] if type(x) is not Several else repeated(x.item, x.count) for x in found)
    return [x if type(x) is Several else one_of(x) for part in runs for x in part]


def any_item(found: Sequence[Any]) -> Any:
    """A value that stands for each of these items."""
    if isinstance(found, range):
        return any_index()
    values = [x.item if type(x) is Several else x for x in found]
    if not values:
        return run.unknown()
    return one_of(join(values) if len(values) < 8 else functools.reduce(widen, values))


def length(x: Any) -> Any:
    x = settled(x)
    if type(x) is Either:
        return for_each_case(length, x)
    if isinstance(x, Value):
        run.shape_reads += 1
        if not x._spec.shape:
            return library.apply(Tensor.__len__, [x])
        return axis(x._spec.shape[0])
    if type(x) is Array:
        if x.shape is None and x.length is None:
            x.length = hidden_size(x.cause)
        return x.length if x.shape is None else x.shape[0] if x.shape else fail(TypeError("len"))
    if type(x) is Unknown:
        return several(None, x).count
    if is_users(type(x)) and isinstance(getattr(type(x), "__len__", None), Model):
        return call(x.__len__)
    if isinstance(x, dict) and not is_whole(x):
        return any_index("the size of this dict is not known")
    if isinstance(x, tuple | list | set | frozenset | range):
        return count_of(x)
    if isinstance(x, str | bytes | dict):
        return len(x)
    if x is None or is_size(x):
        return fail(TypeError("this has no length"))
    return count_of(items(x))


def axis(size: Any) -> Any:
    return sized(size, is_axis=True) if type(size) is int else size


def item_at(sequence: Any, index: Any) -> Any:
    """`sequence[index]`, for an int, known or not, or a slice."""
    if type(index) is slice:
        return _sliced(sequence, index)
    if not isinstance(index, int):
        return any_item(sequence)
    if is_whole(sequence):
        if -count_of(sequence) <= index < count_of(sequence):
            return sequence[index]
        return miscounted(sequence, IndexError(f"{_kind(sequence)} index out of range"))
    ahead, passed = list(sequence[:: 1 if index >= 0 else -1]), max(index, ~index)
    for position, x in enumerate(ahead):
        count = x.count if type(x) is Several else 1
        if not isinstance(count, int):
            return any_item(ahead[position:])
        if passed < count:
            return one_of(x.item) if type(x) is Several else x
        passed -= count
    return fail(IndexError("index out of range"))


def _sliced(sequence: Any, part: slice) -> Any:
    bounds = part.start, part.stop, part.step
    is_known = all(isinstance(x, int | None) for x in bounds)
    if is_known and not is_whole(sequence) and bounds[:2] != (None, None):
        sequence = rebuilt(sequence, spelled(sequence))
    if is_known and (is_whole(sequence) or bounds in ((None,) * 3, (None, None, -1))):
        found = sequence[part]
        return Parts(found) if type(sequence) is Parts else heap.new(found)
    if isinstance(sequence, str | bytes):
        return run.unknown("this part of a string is not known", is_data=True)
    count = span(count_of(sequence), part)
    found = [Several(any_item(sequence), count)] if sequence else []
    return tuple(found) if isinstance(sequence, tuple) else heap.new(found)


def span(size: Any, part: slice) -> Any:
    """How many items a slice takes. Where that is unknown, its bounds are taken to lie inside."""
    bounds = part.start, part.stop, part.step
    if isinstance(size, int) and all(isinstance(x, int | None) for x in bounds):
        return count_of(range(size)[part])
    if part.step is None and is_size(part.start) and isinstance(part.stop, Polynomial):
        return part.stop - part.start
    return hidden_size(run.cause("the length of this slice is not known"))


def _kind(sequence: Any) -> str:
    return "tuple" if isinstance(sequence, tuple) else "list"


def miscounted(sequence: Any, error: Exception) -> Any:
    """It is a shape mistake if the items are sizes, tensors or layers."""
    if isinstance(sequence, Tensor | Array):
        about = f"the shape is {_shown(sequence.shape or ())}"
    elif type(sequence) is Parts and all(map(is_size, sequence)):
        about = f"the shape is {_shown(sequence)}"
    elif isinstance(sequence, tuple | list) and sequence and all(map(_has_shape, sequence)):
        about = f"there are {count_of(sequence)} items"
    elif _is_surely_emptied(sequence):
        about = "all its items have been popped. Pop no more than were appended"
    else:
        return fail(error)
    return fail(error, run.finding(f"{error}: {about}"))


def note_emptied(sequence: list[Any], last: Any) -> None:
    """An empty list no longer shows that it held tensors, as one of skip connections does."""
    if _has_shape(last) and not is_size(last):
        run.emptied[id(sequence)] = sequence, run.assumption


def _is_surely_emptied(sequence: Any) -> bool:
    """An unknown condition since the last pop may be what keeps the program from another."""
    _, assumption = run.emptied.get(id(sequence), (None, None))
    return assumption is run.assumption and not sequence and not run.summaries


def _has_shape(x: Any) -> bool:
    options = options_of(x.item if type(x) is Several else x)
    return all(is_size(y) or isinstance(y, Value | Module | Array | Parts) for y in options)


def _shown(shape: Sequence[Any]) -> str:
    sizes = [str(x) if isinstance(x, int) else "?" for x in shape]
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


def unpack(x: Any, before: int, after: int | None) -> Sequence[Any]:
    """Values for this many targets. With `after`, a starred target and that many more follow."""
    x = settled(x)
    wanted = before if after is None else before + after
    if type(x) is Either and not (
        x.fork.doubt is Doubt.RANK and isinstance(options_of(x)[0], Value)
    ):
        result = for_each_case(lambda option: tuple(unpack(option, before, after)), x)
        return result if isinstance(result, tuple) else unpack(result, before, after)
    found = spelled(listed(x))
    if not is_whole(found):
        head = [item_at(found, index) for index in range(before)]
        rest = [] if after is None else [heap.new([Several(any_item(found), any_index())])]
        return [*head, *rest, *(item_at(found, index) for index in range(-(after or 0), 0))]
    if len(found) < wanted or (after is None and len(found) > wanted):
        problem = "not enough values" if len(found) < wanted else "too many values"
        counts = f"expected {wanted}" + f", got {len(found)}" * (len(found) < wanted)
        return unpack(miscounted(x, ValueError(f"{problem} to unpack ({counts})")), before, after)
    if after is None:
        return found
    end = len(found) - after
    return [*found[:before], heap.new(found[before:end]), *found[end:]]


def zipped(columns: list[list[Any]]) -> list[Any]:
    """A short list that is spelled out is taken to be no longer than one of unknown length."""
    if all(map(is_whole, columns)):
        return list(zip(*columns, strict=False))
    rows: list[Any] = []
    columns = [list(reversed(column)) for column in columns]
    while all(columns):
        counts = [x[-1].count if type(x[-1]) is Several else 1 for x in columns]
        if not all(isinstance(count, int) for count in counts):
            short = [len(x) for x in columns if is_whole(x) and len(x) <= 64]
            if not short:
                count = next(count_of(x) for x in columns if not isinstance(count_of(x), int))
                return [*rows, Several(tuple(map(any_item, columns)), count)]
            rest = [
                x[::-1] if is_whole(x) else [any_item(x) for _ in range(min(short))]
                for x in columns
            ]
            return rows + list(zip(*rest, strict=False))
        count, firsts = min(counts), [column.pop() for column in columns]
        row = tuple(x.item if type(x) is Several else x for x in firsts)
        rows += [tuple(map(one_of, row))] if count == 1 else [Several(row, count)] * (count > 0)
        for column, x, had in zip(columns, firsts, counts, strict=True):
            column += [Several(x.item, had - count)] if had > count else []
    return rows
