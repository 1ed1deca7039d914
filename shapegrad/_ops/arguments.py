"""Checking the arguments that are not tensors. In abstract evaluation a number may be symbolic."""

import math
import operator
from typing import Any

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, Backend, out_of_memory
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.value import Value, type_name
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import DType, f32
from shapegrad._rules.errors import DTypeError, ShapeError
from shapegrad._rules.shapes import Axes, Shape
from shapegrad._rules.symbols import Symbolic, UnknownFloat, is_exact


def sizes(op: str, shape: Any, what: str = "a shape") -> tuple[int, ...]:
    """A shape, which may be given as an int if it has one axis."""
    return integers(op, (shape,) if isinstance(shape, int | np.integer | Symbolic) else shape, what)


def checked_shape(op: str, shape: Shape | int) -> tuple[int, ...]:
    given = sizes(op, shape)
    shapes.created(op, given)
    is_known = not (is_exploring() or is_exact(*given))
    if is_known and math.prod(filter(None, given)) >= 2**60:  # too many bytes to count
        raise out_of_memory(op)
    return given


def new_spec(op: str, shape: Any, dtype: Any, backend: Backend) -> TensorSpec:
    """The spec of a new tensor, from a `shape` and a `dtype` that the user gave."""
    if isinstance(shape, int) and isinstance(dtype, int):  # as in PyTorch's `zeros(2, 3)`
        raise ShapeError(f"{op}: a shape must be a tuple of ints: write ({shape}, {dtype})")
    dtype = checked_dtype(op, dtype)
    return spec_of(checked_shape(op, shape), dtype, backend)


def placement(x: Value) -> dict[str, Any]:
    """The arguments with which to make a tensor of the dtype and on the device of `x`."""
    return {"dtype": x._spec.dtype, "backend": x._spec.backend}


def number_operand(op: str, x: TensorSpec) -> TensorSpec:
    if not x.is_number:
        raise dtypes.not_an_operand(op, "Tensor")
    return x


def checked_dtype(
    op: str, dtype: type[DType] | None, default: type[DType] | None = f32
) -> type[DType]:
    if dtype is None and default is not None:
        return default
    is_unknown = is_exploring() and isinstance(dtype, type) and issubclass(dtype, DType)
    if dtype is None or not (is_unknown or any(dtype is known for known in dtypes.CONCRETE)):
        names = ", ".join(f"sg.{concrete}" for concrete in dtypes.CONCRETE)
        raise DTypeError(f"{op}: {dtype!r} is not a dtype: use one of {names}")
    return dtype


def number(op: str, what: str, value: object) -> float:
    """`value` as a float. A tensor is refused, because converting it would lose its gradient."""
    if not isinstance(value, SCALAR_TYPES):
        fix = ": take its value with item()" if isinstance(value, Value) else ""
        raise DTypeError(f"{op}: {what} must be a number, got {type_name(value)}{fix}")
    return value if isinstance(value, Symbolic) else float(value)  # type: ignore[return-value]


def flag(op: str, name: str, value: object) -> bool:
    """Accepts only a bool, to catch an argument in the wrong position, as in `sum(0, 1)`."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{op}: {name} must be True or False, got {value!r}")
    return bool(value)


def as_index(value: Any) -> Any:
    """`operator.index`, which also lets a symbolic size through."""
    if isinstance(value, UnknownFloat):
        raise TypeError
    return value if isinstance(value, Symbolic) else operator.index(value)


def integer(op: str, value: Any, what: str = "an axis") -> Any:
    try:
        return as_index(value)
    except TypeError:
        raise ShapeError(f"{op}: {what} must be an int, got {value!r}") from None


def integers(op: str, values: Any, what: str = "a shape") -> tuple[int, ...]:
    try:
        return tuple(map(as_index, values))
    except TypeError:
        raise ShapeError(
            f"{op}: {what} must be a tuple of ints, such as (2, 3) or (4,), got {values!r}"
        ) from None


def per_axis(op: str, what: str, value: Any) -> int | tuple[int, ...]:
    """One int, or several."""
    is_several = isinstance(value, tuple | list)
    return integers(op, value, what) if is_several else integer(op, value, what)


def bounded(op: str, what: str, value: object, highest: float = math.inf) -> float:
    """`value` as a float, which must lie from zero to `highest`."""
    setting = number(op, what, value)
    if not isinstance(setting, Symbolic) and not 0 <= setting <= highest:
        limits = "at least 0" if highest == math.inf else f"from 0 to {highest:g}"
        raise ValueError(f"{op}: {what} must be {limits}, got {setting}")
    return setting


def axes(op: str, axis: Axes) -> Axes:
    if axis is None:
        return None
    return integers(op, axis, "axes") if isinstance(axis, tuple | list) else integer(op, axis)


def diagonal(op: str, k: int, rows: Any, columns: Any) -> Any:
    """The offset `k` of a diagonal, clipped to the matrix so that it cannot overflow."""
    k = integer(op, k, "k")
    return k if is_exploring() or is_exact(k, rows, columns) else max(-rows, min(k, columns))


def array_dtype(dtype: type[DType]) -> Any:
    """The NumPy dtype for a kernel, or `None` for one that abstract evaluation does not know."""
    return ARRAY_DTYPES[dtype] if dtype in dtypes.CONCRETE else None
