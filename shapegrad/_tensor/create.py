"""Making tensors that are constants."""

from typing import Any

from shapegrad._backends.devices import Device, backend_of
from shapegrad._ops import create, exchange, operands, random
from shapegrad._ops.operands import Scalar, checked_dtype
from shapegrad._ops.random import Rng
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, i64
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.annotations import (
    AnyShape,
    D,
    DeviceT,
    DTypeT,
    E,
    IntT,
    OfData,
    S,
)
from shapegrad._tensor.dims import OpenShape
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap


def tensor(
    data: object,
    shape: OpenShape | None = None,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """A copy of `data`: an array, a number or nested lists.

    `shape` is checked against the data, and becomes the tensor's type. Without `dtype`, Python
    floats give `f32`, ints `i64`, and an array keeps its own.

    >>> sg.tensor([[1, 2, 3]], shape=(1, 3), dtype=sg.f32).tolist()
    [[1.0, 2.0, 3.0]]
    """
    if isinstance(data, list | tuple) and any(
        isinstance(x, Tensor) and x.requires_grad for x in data
    ):
        raise TapeError(
            "tensor: a copy of these tensors would lose their gradients: "
            "stack() them, or detach() them"
        )
    value = create.from_host("tensor", data, dtype, backend_of("tensor", device))
    if shape is not None:
        shapes.expected("tensor", value.shape, operands.integers("tensor", shape))
    return Tensor(value)


def from_dlpack(
    x: object,
    /,
    shape: OpenShape | None = None,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """A constant that shares the memory of `x`, such as a PyTorch tensor, and shows what is
    written there. `shape` and `dtype` are checked, and become its type."""
    op = "from_dlpack"
    value = exchange.from_dlpack(x, backend_of(op, device))
    if isinstance(x, Tensor):
        value.cell = x._value.cell
    if shape is not None:
        shapes.expected(op, value.shape, operands.integers(op, shape))
    dtypes.same(op, value.dtype, checked_dtype(op, dtype, value.dtype))
    return Tensor(value)


def _filled(
    op: str, shape: OpenShape, value: Scalar, dtype: type[DType] | None, device: Device | None
) -> AnyTensor:
    return Tensor(create.full(op, shape, value, checked_dtype(op, dtype), backend_of(op, device)))


def zeros(
    shape: OpenShape, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    return _filled("zeros", shape, 0, dtype, device)


def ones(
    shape: OpenShape, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    return _filled("ones", shape, 1, dtype, device)


def full(
    shape: OpenShape,
    fill_value: Scalar,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """One number everywhere. Without `dtype`, a float gives `f32` and an int `i64`."""
    natural = operands.scalar_dtype("full", fill_value)
    return _filled("full", shape, fill_value, dtype or natural, device)


def _like(op: str, x: AnyTensor, value: Scalar) -> AnyTensor:
    like = unwrap(op, x)
    return Tensor(create.full(op, like.shape, value, like.dtype, like.backend))


def zeros_like(x: Tensor[S, E, D, Any], /) -> Tensor[S, E, D]:
    return _like("zeros_like", x, 0)


def ones_like(x: Tensor[S, E, D, Any], /) -> Tensor[S, E, D]:
    return _like("ones_like", x, 1)


def full_like(x: Tensor[S, E, D, Any], /, fill_value: Scalar) -> Tensor[S, E, D]:
    return _like("full_like", x, fill_value)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any], OfData, DeviceT]:
    """Counts like `range`. Without `dtype`, ints give `i64` and floats `f32`."""
    start, stop = (0, start) if stop is None else (start, stop)
    return Tensor(create.arange(start, stop, step, dtype, backend_of("arange", device)))


def linspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any], DTypeT, DeviceT]:
    """`num` evenly spaced numbers, both ends included."""
    kind, backend = checked_dtype("linspace", dtype), backend_of("linspace", device)
    return Tensor(create.linspace(start, stop, num, kind, backend))


def eye(
    n: int, m: int | None = None, dtype: type[DTypeT] | None = None, device: DeviceT | None = None
) -> Tensor[tuple[Any, Any], DTypeT, DeviceT]:
    """Ones on the diagonal of an `(n, m)` matrix, or of a square one."""
    columns = n if m is None else m
    return Tensor(create.eye(n, columns, checked_dtype("eye", dtype), backend_of("eye", device)))


def tri(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
) -> Tensor[tuple[Any, Any], DTypeT, DeviceT]:
    """Ones on and below the `k`-th diagonal. With `dtype=sg.bool_`, a causal mask."""
    kind, backend = checked_dtype("tri", dtype), backend_of("tri", device)
    return Tensor(create.tri(n, n if m is None else m, k, kind, backend))


def randn(
    shape: OpenShape,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Draws from the standard normal distribution."""
    kind, backend = checked_dtype("randn", dtype), backend_of("randn", device)
    return Tensor(random.normal(shape, kind, backend, rng))


def rand(
    shape: OpenShape,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Draws uniformly from `[0, 1)`."""
    kind, backend = checked_dtype("rand", dtype), backend_of("rand", device)
    return Tensor(random.uniform(shape, kind, backend, rng))


def randn_like(x: Tensor[S, E, D, Any], /, *, rng: Rng | None = None) -> Tensor[S, E, D]:
    like = unwrap("randn_like", x)
    return Tensor(random.normal(like.shape, like.dtype, like.backend, rng))


def rand_like(x: Tensor[S, E, D, Any], /, *, rng: Rng | None = None) -> Tensor[S, E, D]:
    like = unwrap("rand_like", x)
    return Tensor(random.uniform(like.shape, like.dtype, like.backend, rng))


def randint(
    low: int,
    high: int,
    shape: OpenShape,
    dtype: type[IntT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, IntT, DeviceT]:
    """Draws uniformly from the ints `low` to `high - 1`."""
    kind, backend = checked_dtype("randint", dtype, i64), backend_of("randint", device)
    return Tensor(random.integers(low, high, shape, kind, backend, rng))
