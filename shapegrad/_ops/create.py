"""Creating tensors from data, fill values and ranges."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, DTYPES, Backend, Kernel
from shapegrad._backends.cpu import aligned_copy
from shapegrad._backends.devices import backend_of
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.memory import upload
from shapegrad._core.numbers import ComplexScalar, Scalar, check_fits, integer_range, scalar_dtype
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.status import DATA, Status
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL
from shapegrad._ops.literals import LITERAL
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, Int, c64, c128, f32
from shapegrad._rules.errors import DTypeError, ShapeError, TapeError
from shapegrad._rules.symbols import DYN, Symbolic, UnknownFloat, at_least_zero, is_exact
from shapegrad._types.annotations import (
    AnyShape,
    AnyTensor,
    D,
    DeviceT,
    DTypeT,
    E,
    OfData,
    S,
    Tensor,
)
from shapegrad._types.dims import OpenShape

__all__ = [
    "arange", "eye", "full", "full_like", "linspace", "ones", "ones_like", "tensor", "tri", "zeros",
    "zeros_like",
]  # fmt: skip


def tensor(
    data: object,
    shape: int | OpenShape | None = None,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """Makes a tensor from a copy of `data`.

    The result is a constant. A list of tensors that need gradients is a `TapeError`: use `stack`
    for those.

    Args:
        data: An array, a data frame, a number or nested lists of numbers.
        shape: The shape that the data must have, which type checkers then know. The data is not
            reshaped.
        dtype: The dtype to convert to. By default Python floats give `f32`, ints `i64`, bools
            `bool_` and complex numbers `c64`, and an array keeps its own.
        device: The device of the result, the CPU by default.

    Returns:
        A new tensor with the shape of the data.

    >>> sg.tensor([[1, 2, 3]], shape=(1, 3), dtype=sg.f32).tolist()
    [[1.0, 2.0, 3.0]]
    >>> sg.tensor([0.5]).dtype, sg.tensor(np.array([0.5])).dtype
    (f32, f64)
    """
    if isinstance(data, list | tuple) and any(
        isinstance(x, Tensor) and x.requires_grad for x in data
    ):
        raise TapeError(
            "tensor: a copy of these tensors would lose their gradients: "
            "stack() them, or detach() them"
        )
    made = from_host("tensor", data, dtype, backend_of("tensor", device))
    if shape is not None:
        shapes.expected("tensor", made.shape, arguments.sizes("tensor", shape))
    return made


def from_host(
    op: str, data: Any, dtype: type[DType] | None, backend: Backend, status: Status = DATA
) -> AnyTensor:
    """A copy of `data`, in C order and this machine's byte order."""
    source = data if type(data) is np.ndarray else as_array(op, data)
    if source.dtype == object:
        if context.is_exporting and any(isinstance(x, Symbolic) for x in source.flat):
            numbers = source.ravel().tolist()
            dtype = dtype or dtypes.of_scalars(*(scalar_dtype(op, x) for x in numbers))
            return bind(LITERAL, name=op, numbers=numbers, dtype=dtype, backend=backend).reshape(
                source.shape
            )
        source = _unboxed(op, source)
    if source.dtype.kind not in "fciub" and source.dtype.name != "bfloat16":
        raise DTypeError(f"{op}: the data must be numbers or booleans, got {source.dtype}")
    dtype = (
        _natural_dtype(op, data, source) if dtype is None else arguments.checked_dtype(op, dtype)
    )
    if source.dtype == ARRAY_DTYPES[dtype]:
        return upload(aligned_copy(source), backend, status)

    if source.dtype.kind == "c":
        dtypes.converted(op, c64 if source.itemsize == 8 else c128, dtype)
    if issubclass(dtype, Int) and source.size:
        low, high = integer_range(dtype)
        for extreme in (source.min().item(), source.max().item()):
            if not low - 1 < extreme < high + 1:
                raise DTypeError(f"{op}: {extreme} does not fit in {dtype}: choose another dtype")
    with np.errstate(over="ignore", invalid="ignore"):
        return upload(source.astype(ARRAY_DTYPES[dtype], order="C"), backend, status)


def as_array(op: str, data: Any) -> np.ndarray[Any, Any]:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"{op}: the data is ragged: give its rows one length") from error


def _unboxed(op: str, objects: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """NumPy holds a data frame as Python objects if its columns mix booleans with numbers."""
    items = objects.ravel().tolist()
    for kind in dict.fromkeys(map(type, items)):
        if not issubclass(kind, int | float | np.bool_ | np.integer | np.floating):
            raise DTypeError(
                f"{op}: the data must be real numbers or booleans, got an object of type "
                f"{kind.__name__}: drop or encode such values, and fill in missing ones"
            )
    return np.array(items).reshape(objects.shape)


def _natural_dtype(op: str, data: Any, source: np.ndarray[Any, Any]) -> type[DType]:
    if source.dtype.kind in "fc" and not hasattr(data, "dtype"):
        return f32 if source.dtype.kind == "f" else c64
    try:
        return DTYPES[source.dtype.newbyteorder("=")]
    except KeyError:
        wider = {"f": "f32", "c": "c64"}.get(source.dtype.kind, "i64")
        message = f"{op}: there is no dtype for {source.dtype}: pass dtype=sg.{wider}"
        raise DTypeError(message) from None


def zeros(
    shape: int | OpenShape, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Makes a tensor that is filled with zeros.

    Args:
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        dtype: The dtype of the result, `f32` by default.
        device: The device of the result, the CPU by default.

    Returns:
        A new tensor of shape `shape`.

    >>> sg.zeros((2, 3)).tolist()
    [[0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    return bind(
        FULL, 0, name="zeros", shape=shape, dtype=dtype, backend=backend_of("zeros", device)
    )


def ones(
    shape: int | OpenShape, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Makes a tensor that is filled with ones.

    Args:
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        dtype: The dtype of the result, `f32` by default.
        device: The device of the result, the CPU by default.

    Returns:
        A new tensor of shape `shape`.

    >>> sg.ones((2, 3), sg.i64).tolist()
    [[1, 1, 1], [1, 1, 1]]
    """
    return bind(FULL, 1, name="ones", shape=shape, dtype=dtype, backend=backend_of("ones", device))


def full(
    shape: int | OpenShape,
    fill_value: Scalar | ComplexScalar,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """Makes a tensor that is filled with one number.

    Args:
        shape: The shape of the result: a tuple of sizes, or an int for a vector.
        fill_value: The value of every element. It must fit the dtype.
        dtype: The dtype of the result. By default a float gives `f32`, an int `i64`, a bool `bool_`
            and a complex number `c64`.
        device: The device of the result, the CPU by default.

    Returns:
        A new tensor of shape `shape`.

    >>> sg.full((2, 2), 7).tolist()
    [[7, 7], [7, 7]]
    """
    kind = dtype or scalar_dtype("full", fill_value)
    return bind(FULL, fill_value, shape=shape, dtype=kind, backend=backend_of("full", device))


def filled_like(op: str, x: AnyTensor, value: Scalar) -> AnyTensor:
    spec = checked_tensor(op, x)._spec
    return bind(FULL, value, name=op, shape=spec.shape, dtype=spec.dtype, backend=spec.backend)


def zeros_like(x: Tensor[S, E, D, Any], /) -> Tensor[S, E, D]:
    """Makes a tensor of zeros with the shape, dtype and device of `x`.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A new tensor like `x`. It is a constant even if `x` is on a tape.

    >>> sg.zeros_like(sg.tensor([[1, 2, 3]])).tolist()
    [[0, 0, 0]]
    """
    return filled_like("zeros_like", x, 0)


def ones_like(x: Tensor[S, E, D, Any], /) -> Tensor[S, E, D]:
    """Makes a tensor of ones with the shape, dtype and device of `x`.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A new tensor like `x`. It is a constant even if `x` is on a tape.

    >>> sg.ones_like(sg.tensor([[0.5, 2.0]])).tolist()
    [[1.0, 1.0]]
    """
    return filled_like("ones_like", x, 1)


def full_like(x: Tensor[S, E, D, Any], /, fill_value: Scalar) -> Tensor[S, E, D]:
    """Makes a tensor that is filled with one number, with the shape, dtype and device of `x`.

    Args:
        x: A tensor of any shape and dtype.
        fill_value: The value of every element. It must fit the dtype of `x`, so an `Int` tensor
            takes no float.

    Returns:
        A new tensor like `x`. It is a constant even if `x` is on a tape.

    >>> sg.full_like(sg.zeros((3,)), 7).tolist()
    [7.0, 7.0, 7.0]
    """
    return filled_like("full_like", x, fill_value)


def _made(out: TensorSpec, **params: object) -> Inferred:
    return out, params | {"dtype": arguments.array_dtype(out.dtype)}


def _infer_arange(
    op: str, *, start: Any, stop: Any, step: Any, dtype: type[DType] | None, backend: Backend
) -> Inferred:
    given = start, stop, step
    for number in given:
        arguments.number(op, "an end or a step", number)
    natural = dtypes.of_scalars(dtypes.i64, *(scalar_dtype(op, number) for number in given))
    dtype = dtypes.numeric(op, arguments.checked_dtype(op, dtype, natural))
    dtypes.with_scalar(op, dtype, natural)
    if is_exact(*given) and step != 0 and not any(isinstance(x, UnknownFloat) for x in given):
        count = math.ceil((stop - start) / step) if natural is f32 else -((start - stop) // step)
    elif any(isinstance(number, Symbolic) for number in given):
        is_rising = isinstance(step, int) and step > 0 and natural is not f32
        count = (stop - start + (step - 1)) // step if is_rising else DYN
    elif step == 0 or not all(map(math.isfinite, given)):
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    elif natural is f32:
        count = math.ceil(min((stop - start) / step, 2**62))
    else:
        count = -((int(start) - int(stop)) // int(step))
        for end in (start, start + (count - 1) * step) if count > 0 else ():
            check_fits(op, end, dtype)
    shape = (at_least_zero(count),)
    return _made(spec_of(shape, dtype, backend), start=start, stop=stop, step=step)


_ARANGE = Primitive(
    "arange",
    _infer_arange,
    Kernel(
        "arange",
        lambda xp, start, stop, step, dtype: xp.arange(start, stop, step).astype(dtype, copy=False),
    ),
    makes_data=True,
)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any], OfData, DeviceT]:
    """Counts from `start` up to but not including `stop`, as `range` does.

    Args:
        start: The first number. If it is given alone, it is the end, and counting starts at 0.
        stop: The end, which is left out.
        step: The distance between neighbours. It may be negative, but not zero.
        dtype: The dtype of the result. By default it is `f32` if one of the three numbers is a
            float, and otherwise `i64`.
        device: The device of the result, the CPU by default.

    Returns:
        A vector of `ceil((stop - start) / step)` elements, which is empty if that is negative.

    >>> sg.arange(4).tolist()
    [0, 1, 2, 3]
    >>> sg.arange(1, 0, -0.25).tolist()
    [1.0, 0.75, 0.5, 0.25]
    """
    start, stop = (0, start) if stop is None else (start, stop)
    backend = backend_of("arange", device)
    return bind(_ARANGE, start=start, stop=stop, step=step, dtype=dtype, backend=backend)


def _infer_linspace(op: str, *, start: float, stop: float, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    dtypes.requested(op, out.dtype)
    start, stop = (arguments.number(op, "an end", end) for end in (start, stop))
    return _made(out, start=start, stop=stop, count=out.shape[0])


_LINSPACE = Primitive(
    "linspace",
    _infer_linspace,
    Kernel("linspace", lambda xp, start, stop, n, dtype: xp.linspace(start, stop, n, dtype=dtype)),
    makes_data=True,
)


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any], DTypeT, DeviceT]:
    """Makes evenly spaced numbers from `start` to `stop`, with both ends included.

    Args:
        start: The first number.
        stop: The last number.
        num: How many numbers there are.
        dtype: The dtype of the result: `f32`, which is the default, or `f64`.
        device: The device of the result, the CPU by default.

    Returns:
        A tensor of shape `(num,)`.

    >>> sg.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    backend = backend_of("linspace", device)
    return bind(_LINSPACE, start=start, stop=stop, shape=(num,), dtype=dtype, backend=backend)


def _infer_matrix(op: str, *, k: int, **made: Any) -> Inferred:
    out = arguments.new_spec(op, **made)
    rows, columns = out.shape
    return _made(out, rows=rows, columns=columns, k=arguments.diagonal(op, k, rows, columns))


_EYE_KERNEL = Kernel("eye", lambda xp, rows, columns, k, dtype: xp.eye(rows, columns, k, dtype))
_TRI_KERNEL = Kernel("tri", lambda xp, rows, columns, k, dtype: xp.tri(rows, columns, k, dtype))
_EYE = Primitive("eye", _infer_matrix, _EYE_KERNEL, makes_data=True)
_TRI = Primitive("tri", _infer_matrix, _TRI_KERNEL, makes_data=True)


def eye(
    n: int, m: int | None = None, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[tuple[Any, Any], DTypeT, DeviceT]:
    """Makes a matrix with ones on the main diagonal and zeros elsewhere.

    Args:
        n: The number of rows.
        m: The number of columns, `n` by default.
        dtype: The dtype of the result, `f32` by default.
        device: The device of the result, the CPU by default.

    Returns:
        A tensor of shape `(n, m)`.

    >>> sg.eye(2, 3).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    shape = n, n if m is None else m
    return bind(_EYE, k=0, shape=shape, dtype=dtype, backend=backend_of("eye", device))


def tri(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any, Any], DTypeT, DeviceT]:
    """Makes a matrix with ones on and below a diagonal, and zeros above it.

    With `dtype=sg.bool_` it is a causal attention mask.

    Args:
        n: The number of rows.
        m: The number of columns, `n` by default.
        k: The last diagonal of ones: 0 is the main one, and a positive `k` lies above it.
        dtype: The dtype of the result, `f32` by default.
        device: The device of the result, the CPU by default.

    Returns:
        A tensor of shape `(n, m)`.

    >>> sg.tri(3, dtype=sg.i64).tolist()
    [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """
    shape = n, n if m is None else m
    return bind(_TRI, k=k, shape=shape, dtype=dtype, backend=backend_of("tri", device))
