"""Operations that rearrange or convert elements. Those that can be views copy nothing."""

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, COPY, UPLOAD, Backend, Kernel
from shapegrad._ops import operands
from shapegrad._rules import shapes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.shapes import Axes, Shape

RESHAPE = Kernel("reshape", lambda xp, x, shape: x.reshape(shape))
_PERMUTE = Kernel("permute", lambda xp, x, order: x.transpose(order))
_ASTYPE = Kernel("astype", lambda xp, x, dtype: x.astype(dtype, order="C"))


def reshaped(op: str, x: Value, target: Shape) -> Value:
    """`x` in a shape that is known to fit."""
    shape = x.shape
    out = x.view(x.backend.run(RESHAPE, x.data, target))
    return record(op, out, (x, lambda g: reshaped("reshape", g, shape)))


def in_shape(shape: Shape, x: Value) -> Value:
    """For derivative rules: `x` itself if it has this shape already."""
    return x if x.shape == shape else reshaped("reshape", x, shape)


def reshape(x: Value, shape: Shape) -> Value:
    return reshaped("reshape", x, shapes.reshape(x.shape, operands.integers("reshape", shape)))


def flatten(x: Value, start: int, end: int) -> Value:
    start, end = operands.integer("flatten", start), operands.integer("flatten", end)
    return reshaped("flatten", x, shapes.flatten(x.shape, start, end))


def squeeze(x: Value, axis: Axes) -> Value:
    return reshaped("squeeze", x, shapes.squeeze(x.shape, operands.axes("squeeze", axis)))


def unsqueeze(x: Value, axis: int) -> Value:
    return reshaped("unsqueeze", x, shapes.unsqueeze(x.shape, operands.integer("unsqueeze", axis)))


def _permuted(op: str, x: Value, order: tuple[int, ...]) -> Value:
    def rule(g: Value) -> Value:
        return _permuted(op, g, tuple(map(order.index, range(len(order)))))

    return record(op, x.view(x.backend.run(_PERMUTE, x.data, order)), (x, rule))


def permute(x: Value, axes: tuple[int, ...]) -> Value:
    order = shapes.permutation(x.shape, operands.integers("permute", axes, "the axes"))
    return _permuted("permute", x, order)


def transpose(x: Value, a: int, b: int) -> Value:
    a, b = operands.integer("transpose", a), operands.integer("transpose", b)
    return _permuted("transpose", x, shapes.swap(x.shape, a, b))


def reverse_axes(x: Value) -> Value:
    return _permuted("transpose", x, tuple(reversed(range(len(x.shape)))))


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
    return record("astype", out, (x, lambda g: astype(g, source)))


def to(x: Value, backend: Backend) -> Value:
    source = x.backend
    if backend is source:
        out = x.view(x.snapshot())
    else:
        out = Value(backend.run(COPY, backend.run(UPLOAD, source.to_host(x.data))), backend)
    return record("to", out, (x, lambda g: to(g, source)))
