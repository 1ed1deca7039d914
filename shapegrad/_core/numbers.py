"""Python's and NumPy's numbers as operands. A number takes the dtype of the tensors it meets."""

from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, UPLOAD, Array
from shapegrad._core.spec import TensorSpec, number_spec
from shapegrad._core.value import type_name
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DType, bool_, c64, f32, i64
from shapegrad._rules.errors import DTypeError
from shapegrad._rules.symbols import Symbolic, UnknownFloat

Scalar: TypeAlias = float | np.integer[Any] | np.floating[Any] | np.bool_
ComplexScalar: TypeAlias = complex | np.complexfloating[Any, Any]

COMPLEX_TYPES = (complex, np.complexfloating)
SCALAR_TYPES = (float, int, np.integer, np.floating, np.bool_, Symbolic)
NUMBER_SPECS: dict[type[DType], TensorSpec] = {x: number_spec(x) for x in (f32, i64, bool_, c64)}


def scalar_dtype(op: str, number: object) -> type[DType]:
    """The dtype that a number has when no tensor gives it one."""
    if isinstance(number, float | np.floating | UnknownFloat):
        return f32
    if isinstance(number, bool | np.bool_):
        return bool_
    if isinstance(number, int | np.integer | Symbolic):
        return i64
    if isinstance(number, COMPLEX_TYPES):
        return c64
    raise dtypes.not_an_operand(op, type_name(number))


def integer_range(dtype: type[DType]) -> tuple[int, int]:
    if dtype is bool_:
        return 0, 1
    limits = np.iinfo(ARRAY_DTYPES[dtype])
    return limits.min, limits.max


def check_fits(op: str, number: Scalar, dtype: type[DType]) -> None:
    dtypes.with_scalar(op, dtype, scalar_dtype(op, number))
    is_known = dtype in dtypes.CONCRETE and not isinstance(number, Symbolic)
    if is_known and not issubclass(dtype, dtypes.FRACTIONAL):
        low, high = integer_range(dtype)
        if not low <= int(number) <= high:
            raise DTypeError(f"{op}: {number} does not fit in {dtype}: use a wider dtype")


def as_scalar_array(op: str, number: Scalar, like: TensorSpec) -> Array:
    """An array with no axes, of the dtype and on the device of `like`."""
    check_fits(op, number, like.dtype)
    try:
        with np.errstate(over="ignore"):
            return like.backend.run(UPLOAD, np.array(number, ARRAY_DTYPES[like.dtype]))
    except OverflowError:
        message = f"{op}: the int is beyond the range of {like.dtype}: pass math.inf"
        raise DTypeError(message) from None
