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
        moved = None if _is_of_a_slice() else _straddling(source, written, target)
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
    """Two sizes may be equal by chance, so this asks for more than the rule for names does: the
    axis must take its elements from a part of one axis and from a neighbour of that."""
    edges = {1, *itertools.accumulate(source, operator.mul)}
    ends = itertools.accumulate(target, operator.mul)
    for size, end in zip(written, ends, strict=True):
        if isinstance(size, Size) and size.is_axis and size > 1 and size in source:
            start = end // size
            if any(start < edge < end for edge in edges) and not {start, end} <= edges:
                return int(size)
    return None
