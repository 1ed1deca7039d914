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
from shapegrad._rules.symbols import DYN, Dim, cancelled, is_below, product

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


def split(shape: Shape, n: Dim, axis: int) -> Shape:
    """The shape of each part. A symbolic size is taken to divide."""
    position = axis_index("split", shape, axis)
    size = shape[position]
    if is_below(n, 1) or (isinstance(size, int) and isinstance(n, int) and size % n):
        raise ShapeError(
            f"split: size {size} does not divide into {n} equal parts: axis {axis} of "
            f"{show(shape)}. For parts of other sizes, use narrow()"
        )
    return resized(shape, position, size // n)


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
    if any(is_below(width, 0) for pair in pairs for width in pair):
        raise ShapeError("pad: a width cannot be negative: to crop, use a slice")
    return pairs


def pad(shape: Shape, widths: Widths) -> Shape:
    pairs = pad_widths(shape, widths)
    return tuple(size + sum(pair) for size, pair in zip(shape, pairs, strict=True))
