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
    "reshape", "roll", "squeeze", "to", "transpose", "tril", "triu", "unsqueeze",
]  # fmt: skip


def reshape(x: Tensor[Any, E, D, P], /, shape: int | OpenShape) -> Tensor[AnyShape, E, D, P]:
    """The same elements in another shape, in which one size may be -1."""
    return bind(RESHAPE, x, shape=shape)


def broadcast_to(x: Tensor[Any, E, D, P], /, shape: int | OpenShape) -> Tensor[AnyShape, E, D, P]:
    """A view that repeats `x` along new leading axes, and along its axes of size 1."""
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
    """Joins the axes from `start_axis` to `end_axis`, both included."""
    return bind(_FLATTEN, x, start=start_axis, end=end_axis)


_SQUEEZE = reshaping(
    "squeeze", lambda op, shape, axis: shapes.squeeze(shape, arguments.axes(op, axis))
)


def squeeze(x: Tensor[Any, E, D, P], /, axis: Axes = None) -> Tensor[AnyShape, E, D, P]:
    """Drops these axes of size 1, or all of them."""
    return bind(_SQUEEZE, x, axis=axis)


_UNSQUEEZE = reshaping(
    "unsqueeze", lambda op, shape, axis: shapes.unsqueeze(shape, arguments.integer(op, axis))
)


def unsqueeze(x: Tensor[Any, E, D, P], /, axis: int) -> Tensor[AnyShape, E, D, P]:
    """Inserts an axis of size 1."""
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
    """The axes in this order."""
    return bind(_PERMUTE, x, axes=axes)


def transpose(x: Tensor[Any, E, D, P], /, a: int, b: int) -> Tensor[AnyShape, E, D, P]:
    """Exchanges two axes."""
    return bind(_TRANSPOSE, x, a=a, b=b)


def _moved_order(op: str, shape: shapes.Shape, source: Any, destination: Any) -> Sizes:
    given = (arguments.per_axis(op, "an axis", axes) for axes in (source, destination))
    return shapes.moved(shape, *given)


_MOVEAXIS = _permuting("moveaxis", _moved_order)


def moveaxis(
    x: Tensor[Any, E, D, P], /, source: int | Sequence[int], destination: int | Sequence[int]
) -> Tensor[AnyShape, E, D, P]:
    """A view with each axis of `source` at its place in `destination`, and the rest in order.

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
    """Reverses these axes, or all of them."""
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
    """Shifts elements towards the end, and round to the start: along axes, or as if flattened."""
    return bind(_ROLL, x, shift=shift, axis=axis)


def _infer_triangle(op: str, x: TensorSpec, *, k: int) -> Inferred:
    rows, columns = shapes.matrices(op, x.shape)[-2:]
    return x, {"k": arguments.diagonal(op, k, rows, columns)}


_LOWER = Kernel("tril", lambda xp, x, k: xp.tril(x, k))
_UPPER = Kernel("triu", lambda xp, x, k: xp.triu(x, k))
_TRIL = Primitive(
    "tril", _infer_triangle, _LOWER, [lambda g, k: tril(g, k)], jvp=linear, batch=leading
)
_TRIU = Primitive(
    "triu", _infer_triangle, _UPPER, [lambda g, k: triu(g, k)], jvp=linear, batch=leading
)


def tril(x: Tensor[S, E, D, P], /, k: int = 0) -> Tensor[S, E, D, P]:
    """Zeros above the `k`-th diagonal of the last two axes."""
    return bind(_TRIL, x, k=k)


def triu(x: Tensor[S, E, D, P], /, k: int = 0) -> Tensor[S, E, D, P]:
    """Zeros below the `k`-th diagonal of the last two axes."""
    return bind(_TRIU, x, k=k)


def copy(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The same values in new memory, still on the tape."""
    return bind(memory.COPY, x)


# The result of a conversion never changes. So where there is nothing to convert it shares the
# input's memory, unless that is a parameter's or a buffer's.
IDENTITY = Primitive(
    "identity", memory.same_spec, SAME, [lambda g: g], jvp=linear, batch=leading, is_view=True
)


def contiguous(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The same values, laid out in C order."""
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
    """The same values in another dtype. Gradients pass between the floating-point ones."""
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
    """The same values on another device. Gradients pass back."""
    spec, backend = checked_tensor("to", x)._spec, backend_of("to", device, required=True)
    if backend is spec.backend:
        return bind(memory.COPY if x._version else IDENTITY, x, name="to")
    return bind(_TO, x, backend=backend)
