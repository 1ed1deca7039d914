"""The range of the ints in a tensor or an array, where it is known: labels, tokens, positions."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapegrad._core.abstract import is_abstract
from shapegrad._core.primitive import Call
from shapegrad._core.value import Value
from shapegrad._follow.stand_ins import tensor_like
from shapegrad._follow.state import run
from shapegrad._follow.values import Array, IntRange
from shapegrad._ops.families import FULL
from shapegrad._ops.keys import Bounds
from shapegrad._rules import dtypes, symbols
from shapegrad._rules.errors import OutOfRangeError

_ranges: weakref.WeakKeyDictionary[Any, IntRange] = weakref.WeakKeyDictionary()
_KEEP_ORDER = {"reshape", "unsqueeze", "squeeze", "flatten", "contiguous", "copy", "to"}
_KEEP_ORDER |= {"trace", "retaped"}
_REARRANGE = {"transpose", "permute", "broadcast_to", "flip", "roll", "tile", "repeat"}
_SORTS = {"sort", "argsort"}  # whose last result holds each place along the axis
NEGLIGIBLE = 1e-3  # the chance that a reported index is never drawn
_MAX_ELEMENTS = 100_000  # that a `IntRange` lists one by one


class Overrun(NamedTuple):
    """Random indices of which some may be out of range."""

    error: Exception
    chance_to_fit: float
    time: int  # the count of steps when they were drawn


def tensor_of(x: Array, dtype: Any, backend: Any) -> Any:
    tensor = tensor_like(x, dtype, backend)
    are_ints = isinstance(tensor, Value) and tensor._spec.dtype in (dtypes.i32, dtypes.i64)
    if are_ints and (known := range_of(x)):
        _ranges[tensor._array] = known
    return tensor


def range_of(x: object) -> IntRange | None:
    if isinstance(x, Value) and is_abstract(x):
        known = _ranges.get(x._array)
        # A buffer that is filled with one int is a placeholder, which a load may have replaced.
        is_placeholder = known and known.low == known.high and x._version is not None
        return None if is_placeholder else known
    return x.int_range if type(x) is Array and not x.memory.is_written else None


def keep_if_shared(a: Any, b: Any) -> None:
    """`a` now stands for `b` too, so it keeps only what is true of both."""
    if (own := range_of(a)) is None or (other := range_of(b)) is own:
        return
    shared = None
    if other and (own.low, own.high) == (other.low, other.high):
        draws = min((x.draws for x in (own, other) if x.draws is not None), default=None)
        shared = IntRange(own.low, own.high, draws, own.has_each and other.has_each)
    if type(a) is Array:
        a.int_range = shared
    elif shared:
        _ranges[a._array] = shared
    else:
        del _ranges[a._array]


def counted(start: Any, stop: Any, step: Any) -> IntRange | None:
    """The range of `arange(start, stop, step)`."""
    if not all(isinstance(x, int) and abs(x) < 2**62 for x in (start, stop, step)) or not step:
        return None
    if not (numbers := range(start, stop, step)):
        return None
    low, high = sorted((numbers[0], numbers[-1]))
    elements = None if numbers[_MAX_ELEMENTS:] else np.arange(start, stop, step)
    return IntRange(low, high, None, abs(step) == 1, elements)


def _listed(elements: Any) -> IntRange | None:
    if not elements.size:
        return None
    return IntRange(int(elements.min()), int(elements.max()), elements=elements.ravel())


def rearranged(known: IntRange | None) -> IntRange | None:
    """The range of the same ints in another order."""
    return known and known._replace(elements=None)


def remainders(known: IntRange | None, divisor: object) -> IntRange | None:
    """The range of `x % divisor`."""
    if known is None or not isinstance(divisor, int) or not 0 < divisor < 2**31:
        return None
    has_each = known.has_each and divisor <= known.high - known.low + 1
    if known.elements is not None and (found := _listed(known.elements % int(divisor))):
        return found._replace(has_each=has_each)
    return IntRange(0, divisor - 1, has_each=True) if has_each else None


def part_of(known: IntRange | None, whole: Any, part: Any, key: Sequence[Any]) -> IntRange | None:
    """The range of `x[key]`, where `whole` and `part` are the shapes before and after."""
    if known is None or whole is None or part is None:
        return None
    size, total = symbols.product(part), symbols.product(whole)
    if known.draws is not None and isinstance(size, int):
        return known._replace(draws=min(size, known.draws))
    if known.elements is not None and total == known.elements.size and all(map(_is_basic, key)):
        return _listed(np.asarray(known.elements.reshape(whole)[tuple(key)]))
    return rearranged(known) if size == total else None


def _is_basic(item: object) -> bool:
    """Whether this part of a key is an int, a slice of ints, `None` or `...`."""
    if type(item) is slice:
        return all(isinstance(x, int | None) for x in (item.start, item.stop, item.step))
    return item is ... or isinstance(item, int | None)


def follow(call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Overrun]:
    """Checks the indices that this call takes, and notes the range of its result."""
    ranges = [range_of(x) for x in inputs]
    overruns = list(_check_call(call, ranges)) if any(ranges) else []
    if call.name == "assign" and ranges[0]:
        del _ranges[inputs[0]._array]
    elif (len(outputs) == 1 or call.name in _SORTS) and (made := _result(call, inputs, ranges)):
        out = call.outputs[-1]
        has_ints = issubclass(out.dtype, dtypes.Int) and symbols.product(out.shape) != 0
        if has_ints and type(made.low) is type(made.high) is int and made.low <= made.high:
            _ranges[outputs[-1]] = made
    return overruns


def _result(
    call: Call, inputs: Sequence[Any], ranges: Sequence[IntRange | None]
) -> IntRange | None:
    name, params, first = call.name, call.params, ranges[0] if ranges else None
    if name == "arange":
        return counted(params["start"], params["stop"], params["step"])
    if name == "randint" and isinstance(size := symbols.product(params["shape"]), int):
        return IntRange(params["bounds"][0], params["bounds"][1] - 1, size, drawn_at=run.steps)
    if call.primitive is FULL and isinstance(inputs[0], int):
        return IntRange(int(inputs[0]), int(inputs[0]))
    if name in _SORTS and isinstance(size := call.inputs[0].shape[params["axis"]], int):
        return IntRange(0, size - 1, has_each=True)
    if name in ("where", "masked_fill"):
        # A number that the program fills in is taken to occur. The mask may hide any of the rest.
        numbers = [x for x in inputs[1:] if type(x) is int]
        return IntRange(min(numbers), max(numbers)) if numbers else None
    if first is None:
        return None
    if name == "mod":
        return remainders(first, inputs[1])
    if name == "index" and (first.draws or len(inputs) == 1):
        key = params.get("key", inputs[1:])
        return part_of(first, call.inputs[0].shape, call.outputs[0].shape, key)
    if name in _KEEP_ORDER:
        return first
    return rearranged(first) if name in _REARRANGE else None


def _check_call(call: Call, ranges: Sequence[IntRange | None]) -> Iterator[Overrun]:
    params = call.params
    if call.name == "check_labels":
        yield from _check_labels(params["loss"], ranges[0], params["classes"], params["ignored"])
    elif call.name in ("cross_entropy", "nll_loss") and "ignored" in params:
        yield from _check_labels(call.name, ranges[1], call.inputs[0].shape[-1], params["ignored"])
    elif isinstance(bounds := params.get("bounds"), Bounds):
        yield from _check(ranges[0], *bounds)
    elif bounds:  # which are those of the last inputs
        for known, limits in zip(ranges[-len(bounds) :], bounds, strict=False):
            if isinstance(limits, Bounds):
                yield from _check(known, *limits)


def _check_labels(
    loss: str, known: IntRange | None, classes: Any, ignored: object
) -> Iterator[Overrun]:
    def error(label: int) -> Exception:
        return OutOfRangeError(
            f"{loss}: label {label} is out of range for {classes} classes: "
            f"use 0 to {classes - 1}, or the ignore_index, {ignored}"
        )

    if isinstance(ignored, int):
        yield from _check(known, 0, classes, error, ignored)


def _check(
    known: IntRange | None,
    low: Any,
    end: Any,
    error: Callable[[int], Exception],
    ignored: int | None = None,
) -> Iterator[Overrun]:
    """Raises if an index other than `ignored` is sure, or all but sure, to be outside its range."""
    if known is None or not isinstance(end, int):
        return
    first_past = max(end + (end == ignored), known.low)
    if known.draws is not None:
        inside = (first_past - known.low) / (known.high - known.low + 1)
        is_ignored = ignored is not None and first_past <= ignored <= known.high
        if first_past <= known.high and not is_ignored:
            if inside**known.draws < NEGLIGIBLE:
                raise error(first_past)
            yield Overrun(error(first_past), inside**known.draws, known.drawn_at)
        return
    between = [first_past] if known.has_each and first_past <= known.high else []
    for index in (known.low, *between, known.high):
        if not low <= index < end and index != ignored:
            raise error(index)
