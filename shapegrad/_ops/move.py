"""Operations that rearrange or convert elements. Those that can be views copy nothing."""

from collections.abc import Callable

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, COPY, Backend, Kernel
from shapegrad._ops import operands
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import DType, Storage, f32
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Axes, Shape

RESHAPE = Kernel("reshape", lambda xp, x, shape: x.reshape(shape), is_quiet=True)
_PERMUTE = Kernel("permute", lambda xp, x, order: x.transpose(order), is_quiet=True)
_FLIP = Kernel("flip", lambda xp, x, axes: xp.flip(x, axes) if axes else x)
_ROLL = Kernel("roll", lambda xp, x, by, axes: xp.roll(x, by, axes) if by else x.copy())
_TRANSFER = Kernel("transfer", lambda xp, x, to_host: xp.array(to_host(x), order="C"))
_ASTYPE = Kernel("astype", lambda xp, x, dtype: x.astype(dtype, order="C"))

_reshape_rule, _swap_rule = operands.remembered(shapes.reshape), operands.remembered(shapes.swap)


def reshaped(op: str, x: Value, target: Shape) -> Value:
    """`x` in a shape that is known to fit."""
    shape = x.shape
    out = x.view(x.backend.run(RESHAPE, x.data, target))
    return record(op, out, (x, lambda g: reshaped("reshape", g, shape)))


def in_shape(shape: Shape, x: Value) -> Value:
    """For derivative rules: `x` itself if it has this shape already."""
    return x if x.shape == shape else reshaped("reshape", x, shape)


def reshape(x: Value, shape: Shape) -> Value:
    return reshaped("reshape", x, _reshape_rule(x.shape, operands.integers("reshape", shape)))


def flatten(x: Value, start: int, end: int) -> Value:
    start, end = operands.integer("flatten", start), operands.integer("flatten", end)
    return reshaped("flatten", x, shapes.flatten(x.shape, start, end))


def squeeze(x: Value, axis: Axes) -> Value:
    return reshaped("squeeze", x, shapes.squeeze(x.shape, operands.axes("squeeze", axis)))


def unsqueeze(x: Value, axis: int) -> Value:
    return reshaped("unsqueeze", x, shapes.unsqueeze(x.shape, operands.integer("unsqueeze", axis)))


def permuted(op: str, x: Value, order: tuple[int, ...]) -> Value:
    def rule(g: Value) -> Value:
        return permuted(op, g, tuple(map(order.index, range(len(order)))))

    return record(op, x.view(x.backend.run(_PERMUTE, x.data, order)), (x, rule))


def permute(x: Value, axes: tuple[int, ...]) -> Value:
    order = shapes.permutation(x.shape, operands.integers("permute", axes, "the axes"))
    return permuted("permute", x, order)


def transpose(x: Value, a: int, b: int) -> Value:
    a, b = operands.integer("transpose", a), operands.integer("transpose", b)
    return permuted("transpose", x, _swap_rule(x.shape, a, b))


def reverse_axes(x: Value) -> Value:
    return permuted("transpose", x, tuple(reversed(range(len(x.shape)))))


def flip(x: Value, axis: Axes) -> Value:
    axes = shapes.axis_indices("flip", x.shape, operands.axes("flip", axis))
    return record("flip", x.view(x.backend.run(_FLIP, x.data, axes)), (x, lambda g: flip(g, axes)))


def roll(x: Value, shift: int | tuple[int, ...], axis: Axes) -> Value:
    shift, axis = operands.per_axis("roll", "the shift", shift), operands.axes("roll", axis)
    axes = axis if isinstance(axis, tuple) else (axis,)
    shifts = shift if isinstance(shift, tuple) else (shift,) * len(axes)
    if len(shifts) != len(axes):
        raise ShapeError(f"roll: give one shift, or one for each axis, got {shift} for {axis}")
    shapes.along("roll", x.shape, axis)
    out = Value(x.backend.run(_ROLL, x.data, shifts, axis), x.backend)
    return record("roll", out, (x, lambda g: roll(g, tuple(-n for n in shifts), axis)))


def _triangle(kernel: Kernel) -> Callable[[Value, int], Value]:
    name = kernel.name

    def operation(x: Value, k: int) -> Value:
        shapes.matrices(name, x.shape)
        k = max(-x.shape[-2], min(operands.integer(name, k, "k"), x.shape[-1]))
        out = Value(x.backend.run(kernel, x.data, k), x.backend)
        return record(name, out, (x, lambda g: operation(g, k)))

    return operation


tril = _triangle(Kernel("tril", lambda xp, x, k: xp.tril(x, k)))
triu = _triangle(Kernel("triu", lambda xp, x, k: xp.triu(x, k)))


def copy(x: Value) -> Value:
    return record("copy", Value(x.backend.run(COPY, x.data), x.backend), (x, lambda g: g))


def contiguous(x: Value) -> Value:
    data = x.snapshot() if x.data.flags.c_contiguous else x.backend.run(COPY, x.data)
    return record("contiguous", x.view(data), (x, lambda g: g))


def astype(x: Value, dtype: type[DType]) -> Value:
    source, dtype = x.dtype, operands.checked_dtype("astype", dtype, default=None)
    if dtype is source:
        out = x.view(x.snapshot())
    else:
        out = Value(x.backend.run(_ASTYPE, x.data, ARRAY_DTYPES[dtype]), x.backend)
    of_gradient = f32 if issubclass(source, Storage) else source
    return record("astype", out, (x, lambda g: astype(g, of_gradient)))


def to(x: Value, backend: Backend) -> Value:
    source = x.backend
    if backend is source:
        out = x.view(x.snapshot())
    else:
        out = Value(backend.run(_TRANSFER, x.data, source.to_host), backend)
    return record("to", out, (x, lambda g: to(g, source)))
