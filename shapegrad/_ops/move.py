"""Operations that rearrange or convert elements. Those that can be views copy nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._backends.backend import ASTYPE, SAME, Backend, Kernel
from shapegrad._backends.devices import backend_of
from shapegrad._core import memory
from shapegrad._core.batching import Batch, leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import BROADCAST, RESHAPE, reshaping
from shapegrad._ops.holomorphic import real_part
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, Storage, f32
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, OpenShape, P, S, Tensor

__all__ = [
    "astype", "broadcast_to", "contiguous", "copy", "flatten", "flip", "moveaxis", "permute",
    "reshape", "roll", "squeeze", "to", "transpose", "unsqueeze",
]  # fmt: skip


def reshape(x: Tensor[Any, E, D, P], /, shape: int | OpenShape) -> Tensor[AnyShape, E, D, P]:
    """Returns the same elements, in row-major order, in another shape.

    Args:
        x: A tensor of any shape and dtype.
        shape: The new shape, with as many elements as `x`. One size may be -1, and is then computed
            from the others.

    Returns:
        A tensor of that shape. It is a view where the layout of `x` allows it, and otherwise a
        copy.

    >>> sg.arange(6).reshape((2, -1)).tolist()
    [[0, 1, 2], [3, 4, 5]]
    """
    return bind(RESHAPE, x, shape=shape)


def broadcast_to(x: Tensor[Any, E, D, P], /, shape: int | OpenShape) -> Tensor[AnyShape, E, D, P]:
    """Repeats `x` along new leading axes, and along its axes of size 1, without copying it.

    Args:
        x: A tensor of any shape and dtype.
        shape: The shape of the result. Each size of `x` must be 1, or equal the size that is as far
            from the end of `shape`.

    Returns:
        A view of shape `shape`.

    >>> sg.tensor([[1], [2]]).broadcast_to((2, 3)).tolist()
    [[1, 1, 1], [2, 2, 2]]
    """
    return bind(BROADCAST, x, shape=shape)


_FLATTEN = reshaping(
    "flatten",
    lambda op, shape, start, end: shapes.flatten(
        shape, arguments.integer(op, start), arguments.integer(op, end)
    ),
)


def flatten(
    x: Tensor[Any, E, D, P], /, start_axis: int = 0, end_axis: int = -1
) -> Tensor[AnyShape, E, D, P]:
    """Merges the axes from `start_axis` to `end_axis`, both included, into one.

    Args:
        x: A tensor of any shape and dtype.
        start_axis: The first axis to merge.
        end_axis: The last axis to merge.

    Returns:
        A tensor in which one axis, with the product of their sizes, replaces those axes. A scalar
        gives the shape `(1,)`.

    >>> sg.zeros((8, 3, 4, 4)).flatten(1).shape
    (8, 48)
    """
    return bind(_FLATTEN, x, start=start_axis, end=end_axis)


_SQUEEZE = reshaping(
    "squeeze", lambda op, shape, axis: shapes.squeeze(shape, arguments.axes(op, axis))
)


def squeeze(x: Tensor[Any, E, D, P], /, axis: Axes = None) -> Tensor[AnyShape, E, D, P]:
    """Removes axes of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: The axis or axes to remove, or `None` for all that have size 1. Unlike in PyTorch,
            naming an axis of another size is a `ShapeError`.

    Returns:
        A view with the shape of `x` without those axes.

    >>> x = sg.zeros((1, 3, 1))
    >>> x.squeeze().shape, x.squeeze(-1).shape
    ((3,), (1, 3))
    """
    return bind(_SQUEEZE, x, axis=axis)


_UNSQUEEZE = reshaping(
    "unsqueeze", lambda op, shape, axis: shapes.unsqueeze(shape, arguments.integer(op, axis))
)


def unsqueeze(x: Tensor[Any, E, D, P], /, axis: int) -> Tensor[AnyShape, E, D, P]:
    """Inserts an axis of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: The position of the new axis in the result, so -1 puts it last.

    Returns:
        A view with one axis more than `x`.

    >>> sg.zeros((2, 3)).unsqueeze(1).shape
    (2, 1, 3)
    """
    return bind(_UNSQUEEZE, x, axis=axis)


def inverse(order: Sizes) -> Sizes:
    """The permutation that undoes this one."""
    return tuple(map(order.index, range(len(order))))


def _batch_permute(batch: Batch, x: AnyTensor, order: Sizes) -> Any:
    return batch.rebind(x, order=(0, *(axis + 1 for axis in order)))


def move_axis(x: AnyTensor, source: int, destination: int) -> AnyTensor:
    """`moveaxis`, or `x` itself if the axis stays."""
    return x if source == destination else moveaxis(x, source, destination)


def _permuting(name: str, order_of: Callable[..., Sizes]) -> Primitive:
    def infer(op: str, x: TensorSpec, **params: object) -> Inferred:
        order = order_of(op, x.shape, **params)
        return x.with_shape(tuple(x.shape[axis] for axis in order)), {"order": order}

    vjp = [lambda g, order: bind(_PERMUTE, g, name=name, axes=inverse(order))]
    return Primitive(
        name, infer, _PERMUTE_KERNEL, vjp, jvp=linear, batch=_batch_permute, is_view=True
    )


_PERMUTE_KERNEL = Kernel(
    "permute", lambda xp, x, order: x.transpose(order), is_quiet=True, reads_narrow=(0,)
)
_PERMUTE = _permuting(
    "permute",
    lambda op, shape, axes: shapes.permutation(shape, arguments.integers(op, axes, "the axes")),
)
_TRANSPOSE = _permuting(
    "transpose",
    lambda op, shape, a, b: shapes.swap(shape, arguments.integer(op, a), arguments.integer(op, b)),
)
REVERSE_AXES = _permuting("transpose", lambda op, shape: tuple(range(len(shape)))[::-1])


def permute(x: Tensor[Any, E, D, P], /, axes: tuple[int, ...]) -> Tensor[AnyShape, E, D, P]:
    """Reorders the axes of a tensor.

    Args:
        x: A tensor of any shape and dtype.
        axes: For each axis of the result, the axis of `x` that it is. Each must occur once.

    Returns:
        A view whose size along axis `i` is `x.shape[axes[i]]`.

    >>> sg.zeros((8, 3, 32, 64)).permute((0, 2, 3, 1)).shape
    (8, 32, 64, 3)
    """
    return bind(_PERMUTE, x, axes=axes)


def transpose(x: Tensor[Any, E, D, P], /, a: int, b: int) -> Tensor[AnyShape, E, D, P]:
    """Swaps two axes.

    Args:
        x: A tensor of any shape and dtype.
        a: One of the axes.
        b: The other axis.

    Returns:
        A view with the shape of `x`, in which those two sizes are swapped.

    >>> sg.zeros((8, 3, 5)).transpose(-2, -1).shape
    (8, 5, 3)
    """
    return bind(_TRANSPOSE, x, a=a, b=b)


def _moved_order(op: str, shape: shapes.Shape, source: Any, destination: Any) -> Sizes:
    given = (arguments.per_axis(op, "an axis", axes) for axes in (source, destination))
    return shapes.moved(shape, *given)


_MOVEAXIS = _permuting("moveaxis", _moved_order)


def moveaxis(
    x: Tensor[Any, E, D, P], /, source: int | Sequence[int], destination: int | Sequence[int]
) -> Tensor[AnyShape, E, D, P]:
    """Moves axes to new positions, and keeps the other axes in their order.

    Args:
        x: A tensor of any shape and dtype.
        source: The axis or axes to move.
        destination: The position of each of them in the result.

    Returns:
        A view with the axes of `x` in the new order.

    >>> sg.zeros((8, 3, 32, 64)).moveaxis(1, -1).shape
    (8, 32, 64, 3)
    """
    return bind(_MOVEAXIS, x, source=source, destination=destination)


def _infer_flip(op: str, x: TensorSpec, *, axis: Axes) -> Inferred:
    axes = shapes.axis_indices(op, x.shape, arguments.axes(op, axis))
    key = [slice(None, None, -1 if at in axes else 1) for at in range(len(x.shape))]
    return x, {"key": (*key, ...), "axes": axes}


_FLIP = Primitive(
    "flip",
    _infer_flip,
    Kernel("flip", lambda xp, x, key, axes: x[key], is_quiet=True),
    [lambda g, axes: flip(g, axes)],
    jvp=linear,
    batch=lambda batch, x, axes: flip(x, tuple(axis + 1 for axis in axes)),
    is_view=True,
)


def flip(x: Tensor[S, E, D, P], /, axis: Axes = None) -> Tensor[S, E, D, P]:
    """Reverses the order of the elements along some axes.

    Args:
        x: A tensor of any shape and dtype.
        axis: The axis or axes to reverse, or `None` for all of them.

    Returns:
        A view with the shape of `x`.

    >>> sg.tensor([[1, 2, 3], [4, 5, 6]]).flip(1).tolist()
    [[3, 2, 1], [6, 5, 4]]
    """
    return bind(_FLIP, x, axis=axis)


def _infer_roll(op: str, x: TensorSpec, *, shift: int | Sizes, axis: Axes) -> Inferred:
    shift, axis = arguments.per_axis(op, "the shift", shift), arguments.axes(op, axis)
    axes = axis if isinstance(axis, tuple) else (axis,)
    shifts = shift if isinstance(shift, tuple) else (shift,) * len(axes)
    if len(shifts) != len(axes):
        raise ShapeError(f"roll: give one shift, or one for each axis, got {shift} for {axis}")
    shapes.along(op, x.shape, axis)
    return x, {"shifts": shifts, "axes": None if axis is None else axes}


def _batch_roll(batch: Batch, x: AnyTensor, shifts: Sizes, axes: Sizes | None) -> AnyTensor:
    if axes is not None:
        return roll(x, shifts, tuple(axis + (axis >= 0) for axis in axes))
    return roll(x.reshape((batch.size, math.prod(x.shape[1:]))), shifts, (1,)).reshape(x.shape)


_ROLL = Primitive(
    "roll",
    _infer_roll,
    Kernel("roll", lambda xp, x, shifts, axes: xp.roll(x, shifts, axes) if shifts else x.copy()),
    [lambda g, shifts, axes: roll(g, tuple(-n for n in shifts), axes)],
    jvp=linear,
    batch=_batch_roll,
)


def roll(
    x: Tensor[S, E, D, P], /, shift: int | tuple[int, ...], axis: Axes = None
) -> Tensor[S, E, D, P]:
    """Shifts the elements along some axes. Those that pass the end come back at the start.

    Args:
        x: A tensor of any shape and dtype.
        shift: How many positions to shift towards the end, or towards the start if negative: one
            number for all the axes, or one for each.
        axis: The axis or axes to shift along, or `None` to shift as if `x` were flattened.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.arange(5).roll(2).tolist()
    [3, 4, 0, 1, 2]
    """
    return bind(_ROLL, x, shift=shift, axis=axis)


def copy(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Copies a tensor into new memory. The copy stays on the tape, as with PyTorch's `clone`.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> array = np.zeros(2)
    >>> x = sg.from_dlpack(array).copy()
    >>> array[0] = 5
    >>> x.tolist()
    [0.0, 0.0]
    """
    return bind(memory.COPY, x)


# The result of a conversion never changes. So where there is nothing to convert it shares the
# input's memory, unless that is a parameter's or a buffer's.
IDENTITY = Primitive(
    "identity", memory.same_spec, SAME, [lambda g: g], jvp=linear, batch=leading, is_view=True
)


def contiguous(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Returns the same values, laid out in memory in row-major order.

    A tensor that has this layout already is not copied, unless it is a parameter or a buffer, whose
    later changes must not reach the result.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> x = sg.zeros((2, 3)).T
    >>> x.numpy().flags.c_contiguous, x.contiguous().numpy().flags.c_contiguous
    (False, True)
    """
    is_mutable = checked_tensor("contiguous", x)._version
    return bind(memory.COPY, x, name="contiguous") if is_mutable else bind(memory.CONTIGUOUS, x)


def _infer_astype(op: str, x: TensorSpec, *, dtype: type[DType]) -> Inferred:
    dtype = dtypes.converted(op, x.dtype, arguments.checked_dtype(op, dtype, default=None))
    return x.with_dtype(dtype), {"dtype": arguments.array_dtype(dtype)}


def _astype_vjp(g: AnyTensor, spec: TensorSpec) -> AnyTensor:
    g = g if spec.is_complex else real_part(g)
    return astype(g, f32 if issubclass(spec.dtype, Storage) else spec.dtype)


_ASTYPE = Primitive("astype", _infer_astype, ASTYPE, [_astype_vjp], jvp=linear, batch=leading)


def astype(x: Tensor[S, Any, D, P], /, dtype: type[E]) -> Tensor[S, E, D, P]:
    """Converts a tensor to another dtype.

    Converting to an `Int` dtype rounds towards zero, and converting to `bool_` tests for not zero.
    Gradients pass between the floating-point dtypes. A `Complex` tensor converts only to a
    `Complex` dtype, so take its `real` part first.

    Args:
        x: A tensor of any shape and dtype.
        dtype: The dtype of the result, such as `sg.f64`.

    Returns:
        A tensor with the shape of `x` and that dtype.

    >>> sg.tensor([1.9, -1.9]).astype(sg.i64).tolist()
    [1, -1]
    """
    if isinstance(x, Tensor) and x._spec.dtype is dtype:
        return bind(memory.COPY if x._version else IDENTITY, x, name="astype")
    return bind(_ASTYPE, x, dtype=dtype)


def _infer_to(op: str, x: TensorSpec, *, backend: Backend) -> Inferred:
    return spec_of(x.shape, x.dtype, backend), {"to_host": x.backend.to_host}


_TO: Primitive = Primitive(
    "to",
    _infer_to,
    Kernel("transfer", lambda xp, x, to_host: xp.array(to_host(x), order="C")),
    [lambda g, spec: bind(_TO, g, backend=spec.backend)],
    jvp=linear,
    batch=leading,
)


def to(x: Tensor[S, E, Any, P], /, device: D) -> Tensor[S, E, D, P]:
    """Moves a tensor to a device. Gradients pass back to the device of `x`.

    Unlike PyTorch's `to`, it takes no dtype: use `astype` for that.

    Args:
        x: A tensor of any shape and dtype.
        device: `sg.Cpu()`, `sg.Cuda()`, or what `sg.device(name)` returns.

    Returns:
        A tensor with the shape and dtype of `x`, on that device.

    >>> sg.ones((2,)).to(sg.Cpu()).device == sg.Cpu()
    True
    """
    spec, backend = checked_tensor("to", x)._spec, backend_of("to", device, required=True)
    if backend is spec.backend:
        return bind(memory.COPY if x._version else IDENTITY, x, name="to")
    return bind(_TO, x, backend=backend)
