"""A reshape in plain code that can be right only by reordering axes."""

import ast
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from shapegrad._follow.state import run
from shapegrad._follow.values import Size
from shapegrad._rules import axis_order
from shapegrad._rules.symbols import names


def check(source: tuple[Any, ...], written: Any, target: tuple[Any, ...]) -> None:
    """A number counts as a named axis if it was read from a shape, as in `b, t, c = x.shape`."""
    if not isinstance(written, tuple | list) or len(written) != len(target):
        return
    if all(type(size) is int for size in (*source, *target)):
        place = None if _is_of_a_slice() else _straddling(source, written, target)
        moved: Any = None if place is None else f"{place}, of size {source[place]},"
    elif _may_have_two_names(source, written):
        return
    else:
        moved = axis_order.moved_axis(source, target)
    if moved is not None:
        run.add(run.finding(axis_order.message(moved, source, target), "axis-order"))


def _is_of_a_slice() -> bool:
    """As in the shift of relative positions, which moves elements between rows on purpose."""
    match run.node:
        case ast.Call(func=ast.Attribute(value=ast.Subscript(slice=ast.Tuple(elts=parts)))):
            return any(isinstance(x, ast.Slice) and x.lower is not None for x in parts)
    return False


def _may_have_two_names(source: Sequence[Any], written: Sequence[Any]) -> bool:
    """An unknown size that stands on one side only may stand on the other in another form."""
    here, there = (
        {x for size in shape for x in names(size) if not getattr(x.key, "is_free", False)}
        for shape in (source, written)
    )
    has_numbers = any(isinstance(size, int) and size > 1 for size in written)
    return bool(there - here or (here - there and has_numbers))


def _straddling(source: Sequence[int], written: Sequence[Any], target: Sequence[int]) -> int | None:
    """The place of a source axis that would have to move.

    Two sizes may be equal by chance, so this asks for more than the rule for names does: the
    written sizes that make up the axis must take their elements from a part of one axis and from
    a neighbour of that.
    """
    here, there = ([1, *itertools.accumulate(x, operator.mul)] for x in (source, target))
    displaced = [at for at in range(len(source)) if not {here[at], here[at + 1]} <= {*there}]
    spans = itertools.combinations(range(len(there)), 2)
    for first, last in sorted(spans, key=lambda span: span[0] - span[1]):  # the longest first
        sizes, start, end = written[first:last], there[first], there[last]
        inside = [edge for edge in here if start < edge < end]
        if not inside or {start, end} <= {*here} or not all(map(_is_named, sizes)):
            continue
        # Several sizes are one axis if the program has multiplied them, or if no splits and
        # merges lead from the one shape to the other.
        are_multiplied = all(any(b is x for x in a.partners) for a, b in itertools.pairwise(sizes))
        if are_multiplied or any(edge % start or end % edge for edge in inside):
            for place in displaced:
                if source[place] * start == end:
                    return place
    return None


def _is_named(size: object) -> bool:
    return isinstance(size, Size) and size.is_axis and size > 1
