"""The shape rules of indexing."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, TypeAlias

from shapegrad._rules.errors import OutOfRangeError, ShapeError
from shapegrad._rules.shapes import Shape, agree, axis_index, broadcast, resized, show
from shapegrad._rules.symbols import (
    DYN,
    Dim,
    Polynomial,
    Unknown,
    at_least_zero,
    is_below,
    is_exact,
    is_negative,
    larger,
    smaller,
)


@dataclass(frozen=True, slots=True)
class Indices:
    """An `Int` tensor between the brackets."""

    shape: Shape


@dataclass(frozen=True, slots=True)
class Mask:
    """A `Bool` tensor between the brackets."""

    shape: Shape
    count: Dim = DYN  # of its true elements


Item: TypeAlias = Dim | slice | EllipsisType | Indices | Mask | None


def out_of_range(op: str, index: Dim, shape: Shape, axis: int) -> OutOfRangeError:
    size = shape[axis]
    advice = f"use {-size} to {size - 1}" if size else "it is empty"
    return OutOfRangeError(
        f"{op}: {index} is out of range for axis {axis} of {show(shape)}: {advice}"
    )


def first_axes(shape: Shape, key: Sequence[Item]) -> list[int]:
    """The axis at which each item starts, and last of all, where the key ends."""
    widths = [
        0 if item is None or item is ... else len(item.shape) if isinstance(item, Mask) else 1
        for item in key
    ]
    spare = len(shape) - sum(widths)
    if spare < 0:
        raise OutOfRangeError(
            f"index: more indices than axes, {sum(widths)} and {len(shape)}: {show(shape)}"
        )
    if key.count(...) > 1:
        raise OutOfRangeError("index: ... can stand only once: write : for the other axes")
    starts = [0]
    for item, width in zip(key, widths, strict=True):
        starts.append(starts[-1] + (spare if item is ... else width))
    return starts


def index(shape: Shape, key: Sequence[Item]) -> Shape:
    """NumPy's rule: the axes of index tensors broadcast, and stand in their place if they are
    neighbours, or else in front."""
    before, picked, after = index_parts(shape, key)
    return (*before, *picked, *after)


def index_parts(shape: Shape, key: Sequence[Item]) -> tuple[Shape, Shape, Shape]:
    """The result's axes before those of the index tensors, those themselves, and the rest."""
    starts = first_axes(shape, key)
    kept: list[Dim] = []
    picked: Shape = ()
    places: list[tuple[int, int]] = []  # of ints and tensors: in the key, and in `kept`
    for position, (item, axis) in enumerate(zip(key, starts, strict=False)):
        if item is None:
            kept.append(1)
        elif item is ...:
            kept += shape[axis : starts[position + 1]]
        elif isinstance(item, slice):
            kept.append(_sliced(shape[axis], item))
        else:
            picked = broadcast("index", picked, _picked(shape, axis, item), strict=False)
            places.append((position, len(kept)))
    kept += shape[starts[-1] :]
    are_neighbours = places and places[-1][0] - places[0][0] == len(places) - 1
    place = places[0][1] if are_neighbours else 0
    return tuple(kept[:place]), picked, tuple(kept[place:])


def _picked(shape: Shape, axis: int, item: Dim | Indices | Mask) -> Shape:
    if isinstance(item, Indices):
        return item.shape
    if isinstance(item, Mask):
        masked = shape[axis : axis + len(item.shape)]
        if not agree(item.shape, masked):
            raise OutOfRangeError(
                f"index: the mask must be {show(masked)}, from axis {axis} of {show(shape)}, "
                f"got {show(item.shape)}"
            )
        return (item.count,)
    size = shape[axis]
    if is_below(size, item + 1) or is_below(size + item, 0):
        raise out_of_range("index", item, shape, axis)
    return ()


def _sliced(size: Dim, part: slice) -> Dim:
    """Where a name is involved, the checker takes the bounds to lie within the axis."""
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if step == 0:
        raise ShapeError("index: the step of a slice cannot be 0")
    given = (size, start, stop)
    if not isinstance(step, int) or any(isinstance(x, Unknown) for x in given):
        return DYN
    if isinstance(size, int) and not any(isinstance(x, Polynomial) for x in given):
        return len(range(*part.indices(size)))
    if is_exact(*given):
        low, high = covered_range(size, part)
        count: Dim = (at_least_zero(high - low) + (abs(step) - 1)) // abs(step)
        return count

    def place(bound: Dim | None, default: Dim) -> Dim:
        return default if bound is None else size + bound if is_negative(bound) else bound

    if step > 0:
        span = place(stop, size) - place(start, 0)
    else:
        span = place(start, size - 1) - place(stop, -1)
    return 0 if is_below(span, 0) else (span + (abs(step) - 1)) // abs(step)


def covered_range(size: Any, part: slice) -> tuple[Any, Any]:
    """The first place that a slice spans and the one after its last, in either direction. Unlike
    `slice.indices`, it takes exact sizes."""
    is_reversed = part.step is not None and part.step < 0

    def place(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        if bound < 0:
            return larger(size + bound + int(is_reversed), 0)
        return smaller(bound + int(is_reversed), size)

    low, high = (part.stop, part.start) if is_reversed else (part.start, part.stop)
    return place(low, 0), place(high, size)


def narrow(shape: Shape, axis: int, start: Dim, length: Dim) -> Shape:
    position = axis_index("narrow", shape, axis)
    size = shape[position]
    first = size + start if is_negative(start) else start
    if is_below(first, 0) or is_below(length, 0) or is_below(size, first + length):
        raise OutOfRangeError(
            f"narrow: {length} elements from {start} do not fit in axis {axis} of {show(shape)}"
        )
    return resized(shape, position, length)


def index_select(op: str, shape: Shape, axis: int, index: Shape) -> Shape:
    return resized(shape, axis_index(op, shape, axis), *index)


def gather(op: str, shape: Shape, axis: int, index: Shape) -> Shape:
    position = axis_index(op, shape, axis)
    pairs = zip(resized(shape, position), resized(index, position), strict=False)
    if len(index) != len(shape) or any(is_below(size, used) for size, used in pairs):
        raise ShapeError(
            f"{op}: the index must have the tensor's shape, but for axis {axis}, or be smaller: "
            f"index {show(index)} into {show(shape)}"
        )
    return index


def embedding(op: str, index: Shape, weight: Shape) -> Shape:
    if len(weight) != 2:
        raise ShapeError(f"{op}: the weight must be (entries, width), got {show(weight)}")
    return (*index, weight[1])
