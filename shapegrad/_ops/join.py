"""Joining, repeating and padding."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeAlias, get_args

import numpy as np

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch, along_axis
from shapegrad._core.bind import bind
from shapegrad._core.memory import upload
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import BoundRule, Call, Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, alike, same_device
from shapegrad._core.value import Value, checked_tensor
from shapegrad._ops import arguments, take
from shapegrad._ops.counted import size_from_values
from shapegrad._ops.create import arange
from shapegrad._ops.families import in_shape, linear_in_all, sum_to
from shapegrad._ops.keys import Key, at_axis
from shapegrad._rules import dtypes, joining, shapes
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape, Sizes, show
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, Tensor

__all__ = ["concat", "pad", "repeat", "stack", "tile"]

PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
_PAD_MODES = get_args(PadMode)


class SomeTensor(Protocol):
    """Any tensor. In a list of `AnyTensor`, mypy would solve one item's shape from the others'."""

    def split_tape(self) -> object: ...


def _checked_tensors(op: str, tensors: Any) -> Any:
    if type(tensors) in (list, tuple):  # `isinstance` with an abstract class is slow
        return tensors
    if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable):
        raise DTypeError(
            f"{op}: expected a list of tensors, as in {op}([a, b]), got {type(tensors).__name__}"
        )
    return tensors


def _infer_joined(op: str, *parts: TensorSpec, axis: int) -> Inferred:
    joining.check_any(op, len(parts))
    first, axis, is_stack = alike(op, *parts), arguments.integer(op, axis), op == "stack"
    axis = axis if isinstance(axis, int) else shapes.axis_index(op, first.shape, axis, is_stack)
    shape = (joining.stack if is_stack else joining.concat)(axis, *(part.shape for part in parts))
    return first.with_shape(shape), {"axis": axis % len(shape)}


class _Concat(Primitive):
    def input_vjp(self, call: Call, position: int) -> BoundRule:
        key = _places(call)[position]
        return BoundRule.of(call, lambda g: bind(take.SLICE, g, key=key))


@functools.lru_cache(maxsize=1)  # it is called for each input in turn, with one `call`
def _places(call: Call) -> list[Key]:
    axis = call.params["axis"]
    ends = itertools.accumulate((part.shape[axis] for part in call.inputs), initial=0)
    return [at_axis(axis, slice(*pair)) for pair in itertools.pairwise(ends)]


CONCATENATE = Kernel("concat", lambda xp, parts, axis: xp.concatenate(parts, axis))
_CONCAT = _Concat("concat", _infer_joined, CONCATENATE, jvp=linear_in_all, batch=along_axis)
_STACK = Primitive(
    "stack",
    _infer_joined,
    Kernel("stack", lambda xp, parts, axis: xp.stack(parts, axis)),
    [lambda g, axis, position: bind(take.SLICE, g, key=at_axis(axis, position))],
    jvp=linear_in_all,
    batch=along_axis,
)


def concat(tensors: Sequence[SomeTensor], /, axis: int = 0) -> Tensor[AnyShape, Any, Any, Any]:
    """Joins tensors along an existing axis, as PyTorch's `cat` does.

    Args:
        tensors: One or more tensors of one dtype, whose shapes differ only along `axis`.
        axis: The axis to join along.

    Returns:
        A tensor whose size along `axis` is the sum of theirs.

    >>> sg.concat([sg.zeros((2, 3)), sg.ones((2, 5))], axis=1).shape
    (2, 8)
    """
    return bind(_CONCAT, *_checked_tensors("concat", tensors), axis=axis)


def stack(tensors: Sequence[SomeTensor], /, axis: int = 0) -> Tensor[AnyShape, Any, Any, Any]:
    """Joins tensors of one shape along a new axis.

    Args:
        tensors: One or more tensors of one shape and dtype.
        axis: The position of the new axis in the result.

    Returns:
        A tensor of their shape, with an axis of size `len(tensors)` inserted at `axis`.

    >>> sg.stack([sg.tensor([1, 2, 3]), sg.tensor([4, 5, 6])], axis=1).tolist()
    [[1, 4], [2, 5], [3, 6]]
    """
    return bind(_STACK, *_checked_tensors("stack", tensors), axis=axis)


def _stretching(name: str, infer: Any) -> Primitive:
    """A copy of `x`, broadcast from the shape `narrow` to `wide`, and then reshaped."""
    vjp = [lambda g, spec, narrow, wide: in_shape(spec.shape, sum_to(in_shape(wide, g), narrow))]
    return Primitive(name, infer, _STRETCH, vjp, jvp=linear, batch=_batch_stretch)


def _batch_stretch(batch: Batch, x: AnyTensor, narrow: Sizes, wide: Sizes, shape: Sizes) -> Any:
    size = batch.size
    return batch.rebind(x, narrow=(size, *narrow), wide=(size, *wide), shape=(size, *shape))


@kernel("stretch")
def _STRETCH(xp: Namespace, x: Array, narrow: Sizes, wide: Sizes, shape: Sizes) -> Array:
    return xp.array(xp.broadcast_to(x.reshape(narrow), wide), order="C").reshape(shape)


def _infer_repeat(op: str, x: TensorSpec, *, repeats: int, axis: int | None) -> Inferred:
    repeats = arguments.integer(op, repeats, "repeats")
    shapes.created(op, (repeats,))
    axis = None if axis is None else shapes.axis_index(op, x.shape, arguments.integer(op, axis))
    shape = arguments.checked_shape(op, joining.repeat(x.shape, repeats, axis))
    cut = len(x.shape) if axis is None else axis + 1
    before, after = x.shape[:cut], x.shape[cut:]
    narrow, wide = (*before, 1, *after), (*before, repeats, *after)
    return x.with_shape(shape), {"narrow": narrow, "wide": wide, "shape": shape}


def _infer_tile(op: str, x: TensorSpec, *, reps: Sizes) -> Inferred:
    reps = arguments.sizes(op, reps, "reps")
    shape = arguments.checked_shape(op, joining.tile(x.shape, reps))
    sizes, reps = (((1,) * len(shape) + given)[len(given) :] for given in (x.shape, reps))
    narrow = tuple(itertools.chain(*((1, size) for size in sizes)))
    wide = tuple(itertools.chain(*zip(reps, sizes, strict=True)))
    return x.with_shape(shape), {"narrow": narrow, "wide": wide, "shape": shape}


_REPEAT, _TILE = _stretching("repeat", _infer_repeat), _stretching("tile", _infer_tile)


def repeat(
    x: Tensor[Any, E, D, P],
    /,
    repeats: int | Tensor[Any, Any, D, Any],
    *,
    axis: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """Repeats each element, as NumPy's `repeat` and PyTorch's `repeat_interleave` do.

    For PyTorch's `repeat`, use `tile`.

    Args:
        x: A tensor of any shape and dtype.
        repeats: One count for all elements, or an `Int` vector with a count for each position along
            `axis`. With a vector the size depends on values, so `compile` refuses it.
        axis: The axis that grows, or `None` to flatten `x` first.

    Returns:
        A tensor whose size along `axis` is multiplied by `repeats`, or is the sum of the counts.

    >>> sg.arange(3).repeat(2).tolist()
    [0, 0, 1, 1, 2, 2]
    >>> sg.arange(3).repeat(sg.tensor([2, 0, 1])).tolist()
    [0, 0, 2]
    """
    if isinstance(repeats, Value) and repeats.shape:
        return _repeat_by_counts(checked_tensor("repeat", x), repeats, axis)
    return bind(_REPEAT, x, repeats=repeats, axis=axis)


def _repeat_by_counts(x: AnyTensor, counts: AnyTensor, axis: int | None) -> AnyTensor:
    op = "repeat"
    x, axis = (x.flatten(), 0) if axis is None else (x, arguments.integer(op, axis))
    same_device(op, x._spec, counts._spec)
    dtypes.indices(op, counts.dtype)
    shapes.check_part(op, "repeats", counts.shape, (x.shape[shapes.axis_index(op, x.shape, axis)],))
    size = size_from_values(op, counts, "the result", "pass one int as repeats", _total)
    places = arange(arguments.checked_shape(op, (size,))[0], device=x.device)
    return x.index_select(axis, counts.detach().cumsum(0).searchsorted(places, "right"))


def _total(xp: Namespace, counts: Array) -> Array:
    if counts.size and (least := int(xp.min(counts))) < 0:
        raise ValueError(f"repeat: a count cannot be negative, got {least}")
    return xp.sum(counts.astype(xp.float64))  # a float sum cannot overflow to a small count


def tile(x: Tensor[Any, E, D, P], /, reps: int | Sizes) -> Tensor[AnyShape, E, D, P]:
    """Repeats the whole tensor along its axes.

    Args:
        x: A tensor of any shape and dtype.
        reps: The number of copies along each of the last axes, or an int for the last axis alone.
            If there are more numbers than axes, `x` gains leading axes of size 1.

    Returns:
        A tensor with the shape of `x`, in which each size is multiplied by its number of copies.

    >>> sg.tensor([1, 2]).tile((2, 3)).tolist()
    [[1, 2, 1, 2, 1, 2], [1, 2, 1, 2, 1, 2]]
    """
    return bind(_TILE, x, reps=reps)


def _padding(op: str, x: TensorSpec, widths: Any) -> tuple[Shape, list[Any]]:
    """The padded shape, and `(before, after)` for each axis."""
    if isinstance(widths, tuple | list):
        widths = tuple(arguments.per_axis(op, "a width", row) for row in widths)
    else:
        widths = arguments.integer(op, widths, "a width")
    pairs = joining.pad_widths(x.shape, widths)
    return arguments.checked_shape(op, joining.pad(x.shape, tuple(pairs))), pairs


def _infer_constant_pad(op: str, x: TensorSpec, *, widths: Any, fill: Scalar) -> Inferred:
    shape, pairs = _padding(op, x, widths)
    if not isinstance(fill, complex):
        arguments.number(op, "constant_values", fill)
    inside = [slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, pairs, strict=True)]
    return take.SURROUND.infer(op, x, shape=shape, key=(*inside, ...), fill=fill)


def _infer_copying_pad(op: str, x: TensorSpec, *, widths: Any, mode: str) -> Inferred:
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: mode must be one of {_PAD_MODES}, got {mode!r}")
    shape, pairs = _padding(op, x, widths)
    steps = [(axis, x.shape[axis], pair) for axis, pair in enumerate(pairs) if any(pair)]
    for axis, size, pair in steps:
        if size == 0:
            raise ShapeError(f"pad: axis {axis} of {show(x.shape)} is empty: use mode='constant'")
        if mode == "wrap" and shape[axis] != 0 and size == sum(map(joining.cropped, pair)):
            raise ShapeError(f"pad: {pair} leaves nothing of axis {axis} to wrap: {show(x.shape)}")
    return x.with_shape(shape), {"steps": steps, "mode": mode}


@functools.lru_cache(maxsize=16)
def _pad_sources(size: int, pair: tuple[int, int], mode: Any) -> Array:
    """For each place of a padded axis, the place that it copies. As in PyTorch, only what is left
    after cropping wraps round, and the other modes read the whole axis."""
    (start, end), places = map(joining.cropped, pair), np.arange(size, dtype=np.int64)
    added = pair[0] + start, pair[1] + end
    if mode == "wrap":
        return np.pad(places[start : size - end], added, mode)
    return np.pad(places, added, mode)[start : start + size + sum(pair)]


def _padded_by_copying(x: AnyTensor, steps: list[Any], mode: str) -> AnyTensor:
    for axis, size, pair in steps:
        sources = upload(_pad_sources(size, pair, mode), x._spec.backend)
        x = bind(take.TAKE, x, sources, key=at_axis(axis, Indices))
    return x if steps else x.copy()


def _copying_pad_vjp(g: AnyTensor, steps: list[Any], mode: str) -> AnyTensor:
    for axis, size, pair in steps:
        sources = upload(_pad_sources(size, pair, mode), g._spec.backend)
        shape = shapes.resized(g.shape, axis, size)
        g = bind(take.PUT, g, sources, shape=shape, key=at_axis(axis, Indices))
    return g


_CONSTANT_PAD = replace(take.SURROUND, name="pad", infer=_infer_constant_pad)
_COPYING_PAD = Primitive(
    "pad",
    _infer_copying_pad,
    Kernel("pad"),
    [_copying_pad_vjp],
    jvp=linear,
    decompose=_padded_by_copying,
)
_CROPPING_PAD = replace(_COPYING_PAD, kernel=None)  # the native kernel only adds


def _crops(widths: object) -> bool:
    """Whether any width is negative. It runs on each call of `pad`, so it uses plain loops."""
    for pair in widths if isinstance(widths, (tuple, list)) else (widths,):
        for width in pair if isinstance(pair, (tuple, list)) else (pair,):
            if isinstance(width, (int, np.integer)) and width < 0:
                return True
    return False


def _cropped(x: AnyTensor, widths: Any) -> tuple[AnyTensor, list[Any]]:
    """A view without what the negative widths take away, and the widths that are left to add."""
    _, pairs = _padding("pad", checked_tensor("pad", x)._spec, widths)
    shape, key, added = [], [], []
    for size, (before, after) in zip(x.shape, pairs, strict=True):
        start, end = joining.cropped(before), joining.cropped(after)
        shape.append(size - start - end)
        key.append(slice(start, size - end))
        added.append((before + start, after + end))
    return bind(take.PART, x, name="pad", shape=tuple(shape), key=tuple(key)), added


def pad(
    x: Tensor[Any, E, D, P],
    /,
    pad_width: int | tuple[int, int] | Sequence[tuple[int, int]],
    mode: PadMode = "constant",
    *,
    constant_values: Scalar = 0,
) -> Tensor[AnyShape, E, D, P]:
    """Adds elements before and after each axis, as NumPy's `pad` does.

    Unlike in PyTorch, a single pair of widths pads every axis, and several pairs go from the first
    axis to the last. As in PyTorch, a negative width crops that end.

    Args:
        x: A tensor of any shape and dtype.
        pad_width: One width for all ends, one `(before, after)` for all axes, or one such pair for
            each axis.
        mode: What the new elements are. `"constant"` fills in a number, `"edge"` repeats the
            outermost element, `"reflect"` mirrors the axis without that element, `"symmetric"`
            mirrors it with that element, and `"wrap"` continues from the other end.
        constant_values: The number that `"constant"` fills in.

    Returns:
        A tensor whose size along each axis is `before + size + after`.

    >>> sg.ones((1, 1)).pad(((0, 0), (1, 2))).tolist()
    [[0.0, 1.0, 0.0, 0.0]]
    >>> sg.tensor([1, 2, 3]).pad((2, 0), "reflect").tolist()
    [3, 2, 1, 2, 3]
    """
    if mode == "constant":
        if _crops(pad_width):
            x, pad_width = _cropped(x, pad_width)
        return bind(_CONSTANT_PAD, x, widths=pad_width, fill=constant_values)
    return bind(
        _CROPPING_PAD if _crops(pad_width) else _COPYING_PAD, x, widths=pad_width, mode=mode
    )
