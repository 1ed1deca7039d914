"""The rules of `vmap`: which axes it takes from the arguments, and where it puts the new one."""

from collections.abc import Sequence
from typing import NamedTuple

from shapegrad._rules import shapes
from shapegrad._rules.errors import DTypeError, RankError, ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import Dim, differ


class MappedShape(NamedTuple):
    path: str  # how to name the tensor in a message
    shape: Shape
    axis: int  # counted from the front


def wrong_count(in_axes: object, count: int) -> ShapeError:
    return ShapeError(
        f"vmap: in_axes must have an entry for each of {count} positional arguments, "
        f"got {in_axes!r}"
    )


def not_mappable(position: int, kind: str) -> DTypeError:
    return DTypeError(
        f"vmap: argument {position} is a {kind}, which has no axis to map over: give it None in "
        "in_axes, or pass a tensor"
    )


def not_a_tensor(path: str) -> DTypeError:
    return DTypeError(f"vmap: {path} is a NumPy array: make it a tensor with sg.tensor()")


def in_axis(path: str, shape: Shape, axis: int) -> int:
    """An entry of `in_axes`, counted from the front."""
    if not -len(shape) <= axis < len(shape):
        raise RankError(
            f"vmap: {path}, of shape {shapes.show(shape)}, has no axis {axis} to map over: give "
            "it None in in_axes if the examples share it"
        )
    return axis % len(shape)


def common_size(mapped: Sequence[MappedShape]) -> Dim:
    """The number of examples."""
    known = mapped[0]
    size = known.shape[known.axis]
    for x in mapped:
        if differ(size, own := x.shape[x.axis]):
            raise ShapeError(
                f"vmap: the mapped axes differ in size, {size} and {own}: axis {known.axis} of "
                f"{known.path}, {shapes.show(known.shape)}, and axis {x.axis} of {x.path}, "
                f"{shapes.show(x.shape)}. Give None in in_axes to what the examples share"
            )
        if (better := shapes.better_known(size, own)) != size:
            known, size = x, better
    return size


def out_axis(path: str, shape: Shape, axis: int) -> int:
    """An entry of `out_axes`, counted from the front. The shape is that of one example."""
    rank = len(shape)
    if not -rank - 1 <= axis <= rank:
        raise RankError(
            f"vmap: {path}, of shape {shapes.show(shape)} for one example, has no room for an "
            f"axis at {axis}: give out_axes from {-rank - 1} to {rank}"
        )
    return axis % (rank + 1)
