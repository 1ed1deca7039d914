"""Rearranging, joining and converting. What can be a view copies nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from shapegrad._autodiff.value import Value
from shapegrad._backends.devices import backend_of
from shapegrad._ops import broadcast, join, move
from shapegrad._ops.operands import Scalar
from shapegrad._rules.errors import DTypeError
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import AnyShape, D, E, P, S
from shapegrad._tensor.dims import OpenShape

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


class SomeTensor(Protocol):
    """Any tensor. In a list of `AnyTensor`, mypy would solve one item's shape from the others'."""

    def split_tape(self) -> object: ...


def reshape(x: t.Tensor[Any, E, D, P], /, shape: OpenShape) -> t.Tensor[AnyShape, E, D, P]:
    """The same elements in another shape, in which one size may be -1."""
    return t.Tensor(move.reshape(t.unwrap("reshape", x), shape))


def flatten(
    x: t.Tensor[Any, E, D, P], /, start_axis: int = 0, end_axis: int = -1
) -> t.Tensor[AnyShape, E, D, P]:
    """Joins the axes from `start_axis` to `end_axis`, both included."""
    return t.Tensor(move.flatten(t.unwrap("flatten", x), start_axis, end_axis))


def squeeze(x: t.Tensor[Any, E, D, P], /, axis: Axes = None) -> t.Tensor[AnyShape, E, D, P]:
    """Drops these axes of size 1, or all of them."""
    return t.Tensor(move.squeeze(t.unwrap("squeeze", x), axis))


def unsqueeze(x: t.Tensor[Any, E, D, P], /, axis: int) -> t.Tensor[AnyShape, E, D, P]:
    """Inserts an axis of size 1."""
    return t.Tensor(move.unsqueeze(t.unwrap("unsqueeze", x), axis))


def transpose(x: t.Tensor[Any, E, D, P], /, a: int, b: int) -> t.Tensor[AnyShape, E, D, P]:
    """Exchanges two axes."""
    return t.Tensor(move.transpose(t.unwrap("transpose", x), a, b))


def permute(x: t.Tensor[Any, E, D, P], /, axes: tuple[int, ...]) -> t.Tensor[AnyShape, E, D, P]:
    return t.Tensor(move.permute(t.unwrap("permute", x), axes))


def broadcast_to(x: t.Tensor[Any, E, D, P], /, shape: OpenShape) -> t.Tensor[AnyShape, E, D, P]:
    return t.Tensor(broadcast.broadcast_to(t.unwrap("broadcast_to", x), shape))


def flip(x: t.Tensor[S, E, D, P], /, axis: Axes = None) -> t.Tensor[S, E, D, P]:
    """Reverses these axes, or all of them."""
    return t.Tensor(move.flip(t.unwrap("flip", x), axis))


def roll(
    x: t.Tensor[S, E, D, P], /, shift: int | tuple[int, ...], axis: Axes = None
) -> t.Tensor[S, E, D, P]:
    """Shifts elements towards the end, and round to the start: along axes, or as if flattened."""
    return t.Tensor(move.roll(t.unwrap("roll", x), shift, axis))


def tril(x: t.Tensor[S, E, D, P], /, k: int = 0) -> t.Tensor[S, E, D, P]:
    """Zeros above the `k`-th diagonal of the last two axes."""
    return t.Tensor(move.tril(t.unwrap("tril", x), k))


def triu(x: t.Tensor[S, E, D, P], /, k: int = 0) -> t.Tensor[S, E, D, P]:
    """Zeros below the `k`-th diagonal of the last two axes."""
    return t.Tensor(move.triu(t.unwrap("triu", x), k))


def repeat(
    x: t.Tensor[Any, E, D, P], /, repeats: int, *, axis: int | None = None
) -> t.Tensor[AnyShape, E, D, P]:
    """Each element `repeats` times over, as in NumPy: PyTorch's `repeat_interleave`."""
    return t.Tensor(join.repeat(t.unwrap("repeat", x), repeats, axis))


def tile(x: t.Tensor[Any, E, D, P], /, reps: Sizes) -> t.Tensor[AnyShape, E, D, P]:
    """The whole tensor, `reps` times along its last axes."""
    return t.Tensor(join.tile(t.unwrap("tile", x), reps))


def pad(
    x: t.Tensor[Any, E, D, P],
    /,
    pad_width: int | tuple[int, int] | Sequence[tuple[int, int]],
    mode: PadMode = "constant",
    *,
    constant_values: Scalar = 0,
) -> t.Tensor[AnyShape, E, D, P]:
    """Pads as NumPy does: by `(before, after)` on every axis, or by one such pair for each.

    >>> sg.ones((1, 1)).pad(((0, 0), (1, 2))).tolist()
    [[0.0, 1.0, 0.0, 0.0]]
    """
    return t.Tensor(join.pad(t.unwrap("pad", x), pad_width, mode, constant_values))


def concat(tensors: Sequence[SomeTensor], /, axis: int = 0) -> t.Tensor[AnyShape, Any, Any, Any]:
    """Joins tensors along an axis that they have."""
    return t.Tensor(join.concat(_several("concat", tensors), axis))


def stack(tensors: Sequence[SomeTensor], /, axis: int = 0) -> t.Tensor[AnyShape, Any, Any, Any]:
    """Joins tensors of one shape along a new axis."""
    return t.Tensor(join.stack(_several("stack", tensors), axis))


def _several(op: str, tensors: object) -> list[Value]:
    if isinstance(tensors, t.Tensor) or not isinstance(tensors, Iterable):
        raise DTypeError(
            f"{op}: expected a list of tensors, as in {op}([a, b]), got {type(tensors).__name__}"
        )
    return [t.unwrap(op, x) for x in tensors]


def split(
    x: t.Tensor[Any, E, D, P], /, n: int, axis: int = 0
) -> tuple[t.Tensor[AnyShape, E, D, P], ...]:
    """`n` equal parts.

    >>> q, k, v = sg.zeros((2, 12)).split(3, axis=-1)
    >>> q.shape
    (2, 4)
    """
    return tuple(map(t.Tensor, join.split(t.unwrap("split", x), n, axis)))


def contiguous(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(move.contiguous(t.unwrap("contiguous", x)))


def copy(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """The same values in new memory, still on the tape."""
    return t.Tensor(move.copy(t.unwrap("copy", x)))


def astype(x: t.Tensor[S, Any, D, P], /, dtype: type[E]) -> t.Tensor[S, E, D, P]:
    return t.Tensor(move.astype(t.unwrap("astype", x), dtype))


def to(x: t.Tensor[S, E, Any, P], /, device: D) -> t.Tensor[S, E, D, P]:
    return t.Tensor(move.to(t.unwrap("to", x), backend_of("to", device, required=True)))
