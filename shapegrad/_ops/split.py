"""Splitting a tensor into views along an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments, take
from shapegrad._ops.keys import Key, at_axis
from shapegrad._rules import joining, shapes
from shapegrad._rules.symbols import repetitions
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, Tensor

__all__ = ["split", "unstack"]


def _infer_split(op: str, x: TensorSpec, *, n: Any, axis: int) -> Inferred:
    n = arguments.per_axis(op, "the number of parts, or their sizes,", n)
    axis = arguments.integer(op, axis)
    position = shapes.axis_index(op, x.shape, axis)
    sizes = joining.split(x.shape, n, axis if isinstance(axis, int) else position)
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    parts = [x.with_shape(shapes.resized(x.shape, position, size)) for size in sizes]
    return parts, {"keys": [at_axis(position, slice(*pair)) for pair in ends]}


def _infer_unstack(op: str, x: TensorSpec, *, axis: int) -> Inferred:
    axis = shapes.axis_index(op, x.shape, arguments.integer(op, axis))
    keys = [(*at_axis(axis, place), ...) for place in range(repetitions(x.shape[axis]))]
    return [x.with_shape(shapes.resized(x.shape, axis))] * len(keys), {"keys": keys}


def _parts(x: AnyTensor, keys: list[Key], call: Call) -> tuple[AnyTensor, ...]:
    """Records each part as its own operation, so that each can start a separate backward pass."""
    return tuple(
        bind(take.PART, x, name=call.name, shape=part.shape, key=key)
        for part, key in zip(call.outputs, keys, strict=True)
    )


_KERNEL = Kernel(
    "split", lambda xp, x, keys: [x[key] for key in keys], is_quiet=True, reads_narrow=(0,)
)
_SPLIT = Primitive("split", _infer_split, _KERNEL, decompose=_parts, is_view=True)
_UNSTACK = replace(_SPLIT, name="unstack", infer=_infer_unstack)


def split(
    x: Tensor[Any, E, D, P], /, n: int | Sequence[int], axis: int = 0
) -> tuple[Tensor[AnyShape, E, D, P], ...]:
    """Splits a tensor into consecutive parts along an axis.

    Args:
        x: A tensor with at least one axis.
        n: The number of equal parts, which must divide the size of the axis. In PyTorch an int is
            the size of a part instead. A sequence gives the size of each part, and must add up to
            the size of the axis: it does not give the positions of the cuts, as it does in NumPy.
        axis: The axis to split.

    Returns:
        A tuple of views, each with the shape of `x` except along `axis`.

    >>> q, k, v = sg.zeros((2, 12)).split(3, axis=-1)
    >>> q.shape
    (2, 4)
    >>> [part.shape for part in sg.zeros((2, 12)).split((8, 4), axis=-1)]
    [(2, 8), (2, 4)]
    """
    return bind_several(_SPLIT, x, n=n, axis=axis)


def unstack(x: Tensor[Any, E, D, P], /, axis: int = 0) -> tuple[Tensor[AnyShape, E, D, P], ...]:
    """Splits a tensor into its slices along an axis, which undoes `stack`.

    Args:
        x: A tensor with at least one axis.
        axis: The axis to remove.

    Returns:
        A tuple of `x.shape[axis]` views, each with the shape of `x` without `axis`.

    >>> left, right = sg.tensor([[1, 2], [3, 4]]).unstack(axis=1)
    >>> right.tolist()
    [2, 4]
    """
    return bind_several(_UNSTACK, x, axis=axis)
