"""The key of an indexing operation: NumPy's, with a marker in place of each tensor, since the
tensors are the operation's inputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from shapegrad._core.spec import TensorSpec
from shapegrad._rules import indexing
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import Dim

Key: TypeAlias = tuple[Any, ...]


class MaskMarker(NamedTuple):
    """Stands for a `Bool` tensor in a key, as the class `Indices` does for an `Int` one."""

    trues: Dim


class AlongAxis(NamedTuple):
    """A whole key: an index tensor along this axis, and each element's own place along others."""

    axis: int


class Bounds(NamedTuple):
    """The range that an index tensor must lie in, and the error for an index outside it."""

    low: int
    end: int
    error: Callable[[int], Exception]


def axis_bounds(op: str, shape: Shape, axis: int) -> Bounds:
    size: Any = shape[axis]
    return Bounds(-size, size, lambda outside: indexing.out_of_range(op, outside, shape, axis))


def at_axis(axis: int, item: object) -> Key:
    return (slice(None),) * axis + (item,)


def is_marker(item: object) -> bool:
    return item is Indices or isinstance(item, MaskMarker)


def described(key: Key, tensors: Sequence[TensorSpec]) -> list[indexing.Item]:
    """The key as the shape rule takes it."""
    shapes = (x.shape for x in tensors)
    return [
        (Indices(next(shapes)) if x is Indices else indexing.Mask(next(shapes), x.trues))
        if is_marker(x)
        else x
        for x in key
    ]


def with_ellipsis(key: Key) -> Key:
    """So that NumPy returns a view even of one element."""
    return key if ... in key else (*key, ...)


def key_params(key: Key, *bounds: Bounds | None) -> dict[str, Any]:
    """The parameters of both kernels. The native ones read only the last three, and take a key
    that is neighbouring index tensors among whole axes, or is an `AlongAxis`."""
    is_along = isinstance(key, AlongAxis)
    kinds = "".join("i" if is_marker(x) else ":" if x in (slice(None), ...) else "?" for x in key)
    is_plain = re.fullmatch(":*i+:*", kinds) and ... not in key[:-1]
    axis = key[0] if is_along else kinds.index("i") if is_plain else None
    wraps = not any(limits and limits.low == 0 for limits in bounds)
    return {"key": key, "bounds": bounds, "axis": axis, "is_along": is_along, "wraps": wraps}
