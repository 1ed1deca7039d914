"""The shape rules of joining, cutting and padding."""

import functools
from typing import Any, TypeAlias

from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import (
    Shape,
    agree,
    axis_index,
    better_known,
    created,
    equal,
    resized,
    show,
)
from shapegrad._rules.symbols import (
    DYN,
    Dim,
    cancelled,
    differ,
    has_remainder,
    is_below,
    product,
    repetitions,
)

# NumPy's: one width, one (before, after), or one of those for each axis.
Widths: TypeAlias = Dim | tuple[Dim, ...] | tuple[tuple[Dim, ...], ...]


def check_any(op: str, count: int) -> None:
    if not count:
        raise ShapeError(f"{op}: there is nothing to join: give at least one tensor")


def concat(axis: int, *parts: Shape) -> Shape:
    check_any("concat", len(parts))
    position = axis_index("concat", parts[0], axis)
    others, total = resized(parts[0], position, DYN), parts[0][position]
    for part in parts[1:]:
        if not agree(others, part):
            raise ShapeError(
                f"concat: shapes may differ only in axis {axis}: {show(parts[0])} and {show(part)}"
            )
        others = resized(tuple(map(better_known, others, part)), position, DYN)
        total += part[position]
    return resized(others, position, cancelled(total))  # so that it undoes a `split`


def stack(axis: int, *parts: Shape) -> Shape:
    check_any("stack", len(parts))
    shape = functools.reduce(functools.partial(equal, "stack"), parts)
    position = axis_index("stack", shape, axis, added=1)
    return (*shape[:position], len(parts), *shape[position:])


def split(shape: Shape, n: Dim | Shape, axis: int) -> Shape:
    """The size of each part along the axis. A symbolic size is taken to divide."""
    size, where = shape[axis_index("split", shape, axis)], f"axis {axis} of {show(shape)}"
    if isinstance(n, tuple):
        total: Dim = sum(created("split", n))
        if differ(total, size) and differ(cancelled(total), size):
            raise ShapeError(
                f"split: the sizes {show(n)} add up to {total}, not {size}: {where}. "
                "Give the size of every part, not the places of the cuts"
            )
        return n
    if is_below(n, 1) or has_remainder(size, n):
        raise ShapeError(
            f"split: size {size} does not divide into {n} equal parts: {where}. "
            "For unequal parts, give a tuple of their sizes"
        )
    return (size // n,) * repetitions(n)


def repeat(shape: Shape, repeats: Dim, axis: int | None) -> Shape:
    if axis is None:
        return (product(shape) * repeats,)
    position = axis_index("repeat", shape, axis)
    return resized(shape, position, cancelled(shape[position] * repeats))


def tile(shape: Shape, reps: Shape) -> Shape:
    rank = max(len(shape), len(created("tile", reps)))
    aligned = (((1,) * rank + sizes)[len(sizes) :] for sizes in (shape, reps))
    return tuple(a if b == 1 else cancelled(a * b) for a, b in zip(*aligned, strict=True))


def pad_widths(shape: Shape, widths: Widths) -> list[tuple[Dim, Dim]]:
    rows: tuple[Any, ...] = widths if isinstance(widths, tuple) else (widths, widths)
    if rows and not any(isinstance(row, tuple) for row in rows):
        rows = (rows,) * len(shape)
    pairs = [(row[0], row[1]) for row in rows if isinstance(row, tuple) and len(row) == 2]
    if not len(pairs) == len(rows) == len(shape):
        example = ((0, 0),) * (len(shape) - 1) + ((1, 2),)
        raise ShapeError(
            f"pad: expected one (before, after) for all axes of {show(shape)}, or one for each, "
            f"as in {example}"
        )
    for axis, (size, pair) in enumerate(zip(shape, pairs, strict=True)):
        if is_below(size, lost := sum(map(cropped, pair))):
            raise ShapeError(
                f"pad: cannot crop {lost} of the {size} along axis {axis} of {show(shape)}"
            )
    return pairs


def cropped(width: Dim) -> int:
    """How much a width is known to take away."""
    return max(-width, 0) if isinstance(width, int) else 0


def pad(shape: Shape, widths: Widths) -> Shape:
    pairs = pad_widths(shape, widths)
    return tuple(size + sum(pair) for size, pair in zip(shape, pairs, strict=True))
