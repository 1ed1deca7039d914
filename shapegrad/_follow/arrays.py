"""NumPy arrays, as shapes and dtypes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._core.value import Value
from shapegrad._follow import heap
from shapegrad._follow.heap import Kind
from shapegrad._follow.indices import counted, part_of, range_of, rearranged
from shapegrad._follow.joins import join, options_of, settled
from shapegrad._follow.paths import fail
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_NESTING,
    Array,
    Either,
    IntRange,
    Several,
    Unknown,
    count_of,
    hidden_size,
    is_size,
    is_whole,
)
from shapegrad._rules import indexing, shapes
from shapegrad._rules.cases import Outcomes, explore
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import UNKNOWN_FLOAT

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


def array(shape: Sequence[Any] | None, dtype: Any, int_range: IntRange | None = None) -> Array:
    cause = run.cause("the shape of this array is not known")
    if shape is None:
        return Array(None, dtype, cause)
    return Array(tuple(_plain_size(n) for n in shape), dtype, cause, int_range=int_range)


def _plain_size(n: Any) -> Any:
    if type(n) is Unknown:
        return n.size
    return n if is_size(n) else hidden_size(run.cause("this size of an array is not known"))


def as_array(x: Any, depth: int = 0) -> Array:
    """`np.asarray(x)`."""
    x = settled(x)
    if type(x) is Array:
        return x
    if type(x) is Unknown:
        found: Array = x.cached("array", lambda: Array(None, None, x.cause))
        return replace(found, length=x.memo.get("length")) if found.length is None else found
    if isinstance(x, Value):
        return array(x._spec.shape, ARRAY_DTYPES.get(x._spec.dtype))
    if isinstance(x, bool):
        return array((), BOOL)
    if is_size(x):
        return array((), INT, IntRange(x, x) if isinstance(x, int) else None)
    if isinstance(x, float) or x is UNKNOWN_FLOAT:
        return array((), FLOAT)
    if isinstance(x, complex):
        return array((), np.dtype(complex))
    if isinstance(x, range):
        return array((count_of(x),), INT, counted(x.start, x.stop, x.step))
    if type(x) is Either and depth < MAX_NESTING:
        return _alike([as_array(option, depth + 1) for option in options_of(x)], exactly=False)
    if isinstance(x, tuple | list) and depth < MAX_NESTING:
        return _from_items(x, depth)
    return array(None, None)


def _from_items(items: Sequence[Any], depth: int) -> Array:
    if not items:
        return array(None, None)  # as a rule, code that is not followed has filled it
    run.spend(len(items) // 20)
    if all(type(x) is int for x in items):
        return array((len(items),), INT, IntRange(min(items), max(items)))
    distinct = {id(x): x.item if type(x) is Several else x for x in items}
    row = _alike([as_array(x, depth + 1) for x in distinct.values()], exactly=True)
    if row.shape is None:
        return Array(None, row.dtype, row.cause, count_of(items))
    return array(
        (count_of(items), *row.shape), row.dtype, row.int_range if is_whole(items) else None
    )


def _alike(found: Sequence[Array], exactly: bool) -> Array:
    """An array that stands for each of these. `exactly` says that their shapes must be the same."""
    dtypes = {x.dtype for x in found}
    dtype = result_type(*dtypes) if exactly or len(dtypes) == 1 else None
    known = [x.shape for x in found if x.shape is not None]
    if len({len(shape) for shape in known}) != 1 or len(known) < len(found):
        return Array(None, dtype, next((x for x in found if x.shape is None), found[0]).cause)
    int_ranges = [x for x in map(range_of, found) if x and x.draws is None]
    int_range = None
    if exactly and len(int_ranges) == len(found):
        int_range = IntRange(min(x.low for x in int_ranges), max(x.high for x in int_ranges))
    return array([join(sizes) for sizes in zip(*known, strict=True)], dtype, int_range)


def result_type(*dtypes: Any) -> Any:
    return None if any(x is None for x in dtypes) else np.result_type(*dtypes)


def shaped(rule: Callable[[], Any], like: Array, dtype: Any, keeps_values: bool = False) -> Array:
    """An array of the shape that the rule gives. It may be a view of `like`, in any order."""
    outcomes = explore(rule) if like.shape is not None else Outcomes()
    if isinstance(mistake := outcomes.mistake(), ShapeError) and not outcomes.assumed:
        message = str(mistake).removeprefix(": ")
        fail(mistake, run.finding(f"NumPy: {message}"))
    found = set(outcomes.results)
    if len(found) != 1:
        return Array(None, dtype, like.cause if like.shape is None else array(None, None).cause)
    result = array(found.pop(), dtype)
    if keeps_values:
        result.int_range, result.memory = rearranged(like.int_range), like.memory
    return result


def elementwise(function: Callable[..., Any], *operands: Any) -> Array:
    """The result of one of NumPy's own functions, whose dtype is found on single elements."""
    found = [as_array(x) for x in operands]
    dtype = None
    if all(x.dtype is not None for x in found):
        samples = [
            np.ones(1, x.dtype)
            if isinstance(given, Array | Value | list | tuple)
            else x.dtype.type(1).item()
            for given, x in zip(operands, found, strict=True)
        ]
        with np.errstate(all="ignore"):
            dtype = next(
                (np.asarray(x).dtype for x in explore(lambda: function(*samples)).results), None
            )
    if unknown := [x for x in found if x.shape is None]:
        is_alone = len(unknown) == 1 and not any(x.shape for x in found)
        return Array(None, dtype, unknown[0].cause, unknown[0].length if is_alone else None)

    def broadcast() -> Any:
        shape: Any = ()
        for x in found:
            shape = shapes.broadcast("", shape, x.shape or (), strict=False)
        return shape

    return shaped(broadcast, found[0], dtype)


def product(a: Any, b: Any) -> Array:
    left, right = as_array(a), as_array(b)
    like = right if right.shape is None else left
    dtype = result_type(left.dtype, right.dtype)
    return shaped(lambda: shapes.matmul(left.shape or (), right.shape or ()), like, dtype)


def indexed(x: Array, key: Any) -> Array:
    given = key if isinstance(key, tuple) else (key,)
    parts = [_index(part) for part in given]
    if any(type(part) is Unknown for part in parts):
        return Array(None, x.dtype, next(p for p in parts if type(p) is Unknown).cause)
    if x.shape is None:
        rows = (hidden_size(x.cause) if x.length is None else x.length,)
        is_rows = len(parts) == 1 and isinstance(parts[0], slice | indexing.Indices)
        first = explore(lambda: indexing.index(rows, parts)).results if is_rows else []
        return Array(
            None, x.dtype, x.cause, _plain_size(first[0][0]) if first and first[0] else None
        )
    result = shaped(lambda: indexing.index(x.shape or (), parts), x, x.dtype)
    result.memory = x.memory
    # An array of indices may leave elements out, unless it is known to hold each place.
    pickers = [
        as_array(y) for y, part in zip(given, parts, strict=True) if type(part) is indexing.Indices
    ]
    if x.int_range and x.int_range.draws is None and not all(map(_is_permutation, pickers)):
        return result
    return replace(result, int_range=part_of(x.int_range, x.shape, result.shape, parts))


def _is_permutation(x: Array) -> bool:
    int_range = range_of(x)
    return bool(
        int_range and int_range.has_each and x.shape == (int_range.high - int_range.low + 1,)
    )


def learn_rank(x: Array, rank: int) -> None:
    """The program has shown it, as `rows, columns = x.shape` does."""
    if x.shape is None and rank:
        first = hidden_size(x.cause) if x.length is None else x.length
        heap.put(Kind.FIELD, x, "shape", (first, *(hidden_size(x.cause) for _ in range(rank - 1))))


def mark_written(x: Array) -> None:
    """From here on, nothing is known of its values, or of those of its views."""
    heap.put(Kind.FIELD, x.memory, "is_written", True)


def store(x: Array, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    mark_written(x)
    part, given = indexed(x, key), as_array(value)
    if part.shape is not None and given.shape and len(given.shape) <= len(part.shape):
        shaped(
            lambda: shapes.broadcast(
                "assignment", part.shape or (), given.shape or (), strict=False
            ),
            part,
            None,
        )


def _index(part: Any) -> Any:
    if part is None or part is ... or is_size(part):
        return part
    if type(part) is slice:
        bounds = part.start, part.stop, part.step
        return slice(*(x if x is None else _plain_size(x) for x in bounds))
    found = as_array(part)
    if found.shape is None or found.dtype is None:
        return Unknown(found.cause)
    return indexing.Mask(found.shape) if found.dtype == BOOL else indexing.Indices(found.shape)
