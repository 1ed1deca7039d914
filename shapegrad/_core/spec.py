"""What is known of a tensor without its data."""

from __future__ import annotations

import functools
import math
from typing import Any

from shapegrad._backends.backend import ANY_DEVICE, ARRAY_DTYPES, Backend, Static
from shapegrad._rules import devices, dtypes, shapes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.shapes import Shape


class TensorSpec(Static):
    """A shape, a dtype and a device. In abstract evaluation each may be symbolic or unknown.

    Make one with `spec_of`, which gives the same object again for the same arguments, so that
    `bind` can look up an operation by the identity of its inputs' specs.
    """

    __slots__ = (
        "backend", "dtype", "is_complex", "is_float", "is_number", "length", "nbytes", "shape",
    )  # fmt: skip

    def __init__(self, shape: Shape, dtype: type[DType], backend: Backend) -> None:
        self.shape: tuple[Any, ...] = shape
        self.dtype, self.backend = dtype, backend
        self.is_float = issubclass(dtype, dtypes.FRACTIONAL)  # real or complex: it has gradients
        self.is_complex = issubclass(dtype, dtypes.Complex)
        self.is_number = False  # a Python number, which takes the dtype of the tensors it meets
        is_known = dtype in dtypes.CONCRETE and all(type(size) is int for size in shape)
        self.nbytes = math.prod(self.shape) * ARRAY_DTYPES[dtype].itemsize if is_known else 0
        self.length: Any = self.shape[0] if shape and is_known else 0

    def with_shape(self, shape: Shape) -> TensorSpec:
        return spec_of(shape, self.dtype, self.backend)

    def with_dtype(self, dtype: type[DType]) -> TensorSpec:
        return spec_of(self.shape, dtype, self.backend)


spec_of = functools.lru_cache(maxsize=4096)(TensorSpec)


def number_spec(dtype: type[DType]) -> TensorSpec:
    spec = TensorSpec((), dtype, ANY_DEVICE)
    spec.is_number = True
    return spec


def same_device(op: str, a: TensorSpec, b: TensorSpec | None) -> TensorSpec:
    """`a`, checked to be on the device of `b`: for an index or a mask, which has its own dtype."""
    if b is None or b.backend is ANY_DEVICE or a.backend is b.backend:
        return a
    if a.backend is not ANY_DEVICE:
        devices.same(op, a.backend.name, b.backend.name)
    return spec_of(a.shape, a.dtype, b.backend)


def alike(op: str, first: TensorSpec, *others: TensorSpec | None) -> TensorSpec:
    """The tensor `first`, checked to have the dtype and the device of all the others."""
    for other in others:
        if other is not None and other.is_number:
            dtypes.with_scalar(op, first.dtype, other.dtype)
        elif other is not None:
            first = same_device(op, first, other)
            if first.dtype is not other.dtype:
                first = first.with_dtype(dtypes.same(op, first.dtype, other.dtype))
    return first


def same_type(op: str, actual: TensorSpec, wanted: TensorSpec) -> None:
    """For a tensor that takes the place of another: its device, dtype and shape must be those."""
    if actual is not wanted:
        shapes.expected(op, actual.shape, alike(op, wanted, actual).shape)


def floats(op: str, first: TensorSpec, *others: TensorSpec | None) -> TensorSpec:
    """`alike`, for an operation that needs `Float` tensors."""
    first = alike(op, first, *others)
    dtypes.floating(op, first.dtype)
    return first


def shape_of(x: TensorSpec | None) -> Shape | None:
    return None if x is None else x.shape
