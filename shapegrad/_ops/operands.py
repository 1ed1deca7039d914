"""Checking arguments, and turning scalars into values."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from shapegrad._autodiff.value import Ghost, Value
from shapegrad._backends.backend import ARRAY_DTYPES, UPLOAD, Backend
from shapegrad._rules import devices, dtypes
from shapegrad._rules.dtypes import DType, bool_, f32, i64
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.shapes import Axes

Scalar: TypeAlias = float | np.integer[Any] | np.floating[Any] | np.bool_
Operand: TypeAlias = Value | Scalar

Rule = TypeVar("Rule", bound=Callable[..., object])

SCALAR_TYPES = (float, int, np.integer, np.floating, np.bool_)


def remembered(rule: Rule) -> Rule:
    """A shape rule on a hot path. A model asks it the same few questions at every step."""
    return cast(Rule, functools.lru_cache(maxsize=1024, typed=True)(rule))


def type_name(x: object) -> str:
    """For a message. Other libraries have a `Tensor` too."""
    name, library = type(x).__name__, type(x).__module__.partition(".")[0]
    return (
        f"{library}.{name}" if name in ("Tensor", "Parameter") and library != "shapegrad" else name
    )


def scalar_dtype(op: str, number: object) -> type[DType]:
    """The dtype that a number has when no tensor gives it one."""
    if isinstance(number, float | np.floating):
        return f32
    if isinstance(number, bool | np.bool_):
        return bool_
    if isinstance(number, int | np.integer):
        return i64
    raise dtypes.not_an_operand(op, type_name(number))


def check_fits(op: str, number: Scalar, dtype: type[DType]) -> None:
    dtypes.with_scalar(op, dtype, scalar_dtype(op, number))
    if not issubclass(dtype, dtypes.FRACTIONAL):
        low, high = integer_range(dtype)
        if not low <= int(number) <= high:
            raise DTypeError(f"{op}: {number} does not fit in {dtype}: use a wider dtype")


def scalar(op: str, number: Scalar, dtype: type[DType], backend: Backend) -> Value:
    if type(number) in (float, int) and dtype is f32 and -1e38 < number < 1e38:  # the usual case
        return Value(backend.run(UPLOAD, np.array(number, np.float32)), backend, flags=0)
    check_fits(op, number, dtype)
    try:
        with np.errstate(over="ignore"):
            host = np.array(number, ARRAY_DTYPES[dtype])
    except OverflowError:
        raise DTypeError(f"{op}: the int is beyond the range of {dtype}: pass math.inf") from None
    return Value(backend.run(UPLOAD, host), backend, flags=0)


def integer_range(dtype: type[DType]) -> tuple[int, int]:
    if dtype is bool_:
        return 0, 1
    limits = np.iinfo(ARRAY_DTYPES[dtype])
    return limits.min, limits.max


def pair(op: str, a: Operand, b: Operand) -> tuple[Value, Value]:
    """Two values of one dtype on one device. At least one operand must be a value already."""
    if not isinstance(a, Value):
        if not isinstance(b, Value):
            raise DTypeError(f"{op}: at least one operand must be a tensor: use sg.tensor()")
        return scalar(op, a, b.dtype, b.backend), b
    if not isinstance(b, Value):
        return a, scalar(op, b, a.dtype, a.backend)
    check_alike(op, a, b)
    return a, b


def check_alike(op: str, a: Value | Ghost, b: Value) -> None:
    if a.backend is not b.backend or a.dtype is not b.dtype:
        devices.same(op, a.backend.name, b.backend.name)
        dtypes.same(op, a.dtype, b.dtype)


def check_all_alike(op: str, first: Value, *others: Value | None) -> None:
    for other in others:
        if other is not None:
            check_alike(op, first, other)


def check_beside(op: str, a: Value, b: Value) -> None:
    """For an index or a mask, which has a dtype of its own."""
    devices.same(op, a.backend.name, b.backend.name)


def shape_of(x: Value | None) -> tuple[int, ...] | None:
    return None if x is None else x.shape


def checked_dtype(
    op: str, dtype: type[DType] | None, default: type[DType] | None = f32
) -> type[DType]:
    if dtype is None and default is not None:
        return default
    if dtype is None or not any(dtype is concrete for concrete in dtypes.CONCRETE):
        names = ", ".join(f"sg.{concrete}" for concrete in dtypes.CONCRETE)
        raise DTypeError(f"{op}: {dtype!r} is not a dtype: use one of {names}")
    return dtype


def number(op: str, what: str, value: object) -> float:
    """A setting. A tensor would convert too, and lose its gradient."""
    if not isinstance(value, SCALAR_TYPES):
        raise DTypeError(f"{op}: {what} must be a number, got {type_name(value)}")
    return float(value)


def flag(op: str, name: str, value: object) -> bool:
    """Strict, to catch an argument in the wrong position, as in `sum(0, 1)`."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)


def integer(op: str, value: Any, what: str = "an axis") -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"{op}: {what} must be an int, got {value!r}") from None


def integers(op: str, values: Any, what: str = "a shape") -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise ShapeError(
            f"{op}: {what} must be a tuple of ints, such as (2, 3) or (4,), got {values!r}"
        ) from None


def per_axis(op: str, what: str, value: Any) -> int | tuple[int, ...]:
    """One int, or several."""
    is_several = isinstance(value, tuple | list)
    return integers(op, value, what) if is_several else integer(op, value, what)


def bounded(op: str, what: str, value: object, most: float = math.inf) -> float:
    """A setting from zero to `most`."""
    setting = number(op, what, value)
    if not 0 <= setting <= most:
        limits = "at least 0" if most == math.inf else f"from 0 to {most:g}"
        raise ValueError(f"{op}: {what} must be {limits}, got {setting}")
    return setting


def axes(op: str, axis: Axes) -> Axes:
    if axis is None:
        return None
    return integers(op, axis, "axes") if isinstance(axis, tuple | list) else integer(op, axis)
