"""Making values from data, and from nothing."""

import math
from typing import Any

import numpy as np

from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, DTYPES, UPLOAD, Backend, Kernel, out_of_memory
from shapegrad._backends.cpu import aligned_copy
from shapegrad._ops import operands
from shapegrad._ops.operands import Scalar
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, Int, f32, i64
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.shapes import Shape

FULL = Kernel("full", lambda xp, shape, value: xp.full(shape, value, value.dtype))
_ARANGE = Kernel("arange", lambda xp, start, stop, step, t: xp.arange(start, stop, step).astype(t))
_LINSPACE = Kernel("linspace", lambda xp, start, stop, n, t: xp.linspace(start, stop, n, dtype=t))
_TRI = Kernel("tri", lambda xp, rows, columns, k, dtype: xp.tri(rows, columns, k, dtype))
_EYE = Kernel("eye", lambda xp, rows, columns, dtype: xp.eye(rows, columns, dtype=dtype))


def checked_shape(op: str, shape: Shape) -> tuple[int, ...]:
    sizes = operands.integers(op, shape)
    shapes.created(op, sizes)
    if math.prod(filter(None, sizes)) >= 2**60:  # more bytes than can be counted
        raise out_of_memory(op)
    return sizes


def from_host(op: str, data: Any, dtype: type[DType] | None, backend: Backend) -> Value:
    """A copy of `data`, in C order and this machine's byte order."""
    source = data if type(data) is np.ndarray else as_array(op, data)
    if source.dtype.kind not in "fiub" and source.dtype.name != "bfloat16":
        raise DTypeError(f"{op}: the data must be real numbers or booleans, got {source.dtype}")
    if dtype is None:
        dtype = _natural_dtype(op, data, source)
    target = ARRAY_DTYPES[operands.checked_dtype(op, dtype)]
    if source.dtype == target:
        return Value(backend.run(UPLOAD, aligned_copy(source)), backend)

    if issubclass(dtype, Int) and source.size:
        low, high = operands.integer_range(dtype)
        for extreme in (source.min().item(), source.max().item()):
            if not low - 1 < extreme < high + 1:
                raise DTypeError(f"{op}: {extreme} does not fit in {dtype}: choose another dtype")
    with np.errstate(over="ignore", invalid="ignore"):
        return Value(backend.run(UPLOAD, source.astype(target, order="C")), backend)


def as_array(op: str, data: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"{op}: the data is ragged: give its rows one length") from error


def _natural_dtype(op: str, data: Any, source: np.ndarray[Any, Any]) -> type[DType]:
    if source.dtype.kind == "f" and not hasattr(data, "dtype"):
        return f32
    try:
        return DTYPES[source.dtype.newbyteorder("=")]
    except KeyError:
        wider = "f32" if source.dtype.kind == "f" else "i64"
        message = f"{op}: there is no dtype for {source.dtype}: pass dtype=sg.{wider}"
        raise DTypeError(message) from None


def full(op: str, shape: Shape, number: Scalar, dtype: type[DType], backend: Backend) -> Value:
    value = operands.scalar(op, number, dtype, backend)
    return Value(backend.run(FULL, checked_shape(op, shape), value.data), backend)


def arange(
    start: float, stop: float, step: float, dtype: type[DType] | None, backend: Backend
) -> Value:
    for given in (start, stop, step):
        operands.number("arange", "an end or a step", given)
    natural = dtypes.of_scalars(*(operands.scalar_dtype("arange", x) for x in (start, stop, step)))
    dtype = dtypes.numeric("arange", operands.checked_dtype("arange", dtype, natural))
    dtypes.with_scalar("arange", dtype, natural)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    if issubclass(dtype, Int) and (counted := range(int(start), int(stop), int(step))):
        for end in (counted[0], counted[-1]):
            operands.check_fits("arange", end, dtype)
    return Value(backend.run(_ARANGE, start, stop, step, ARRAY_DTYPES[dtype]), backend)


def linspace(start: float, stop: float, num: int, dtype: type[DType], backend: Backend) -> Value:
    (num,) = checked_shape("linspace", (num,))
    dtypes.requested("linspace", dtype)
    start, stop = (operands.number("linspace", "an end", end) for end in (start, stop))
    return Value(backend.run(_LINSPACE, start, stop, num, ARRAY_DTYPES[dtype]), backend)


def eye(rows: int, columns: int, dtype: type[DType], backend: Backend) -> Value:
    rows, columns = checked_shape("eye", (rows, columns))
    return Value(backend.run(_EYE, rows, columns, ARRAY_DTYPES[dtype]), backend)


def tri(rows: int, columns: int, k: int, dtype: type[DType], backend: Backend) -> Value:
    rows, columns = checked_shape("tri", (rows, columns))
    k = max(-rows, min(operands.integer("tri", k, "k"), columns))
    return Value(backend.run(_TRI, rows, columns, k, ARRAY_DTYPES[dtype]), backend)


def positions(size: int, backend: Backend, trailing: int = 0) -> Value:
    """`0, 1, ...` along an axis with `trailing` others after it. Like a scalar, it is not data."""
    counted = backend.run(_ARANGE, 0, size, 1, ARRAY_DTYPES[i64])
    return Value(counted.reshape((size,) + (1,) * trailing), backend, flags=0)
