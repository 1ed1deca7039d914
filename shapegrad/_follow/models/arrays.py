"""NumPy's functions that make and join arrays."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shapegrad._follow import arrays, indices, sequences
from shapegrad._follow.arrays import FLOAT, INT, array, as_array, result_type, shaped
from shapegrad._follow.calls import models, over_options
from shapegrad._follow.foreign import KNOWN, F, stands_for
from shapegrad._follow.models.numbers import product
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    Array,
    Several,
    is_concrete,
    is_size,
    is_whole,
)
from shapegrad._rules import joining, shapes, symbols


def numpy(*names: str) -> Callable[[F], F]:
    """Like `stands_for`, for a function that is followed in each case of its arguments."""

    def register(function: F) -> F:
        in_each_case = over_options(function)

        def model(*args: Any, **kwargs: Any) -> Any:
            if type(out := kwargs.get("out")) is Array:
                arrays.mark_written(out)
            return in_each_case(*args, **kwargs)

        stands_for(*(f"numpy.{x}" for x in names))(model)
        return function

    return register


def dtype_of(given: Any, default: Any = None) -> Any:
    if given is None:
        return default
    return np.dtype(given) if isinstance(given, type | str | np.dtype) else None


def shape_of(given: Any) -> Any:
    if is_size(given) or (type(given) is Array and given.shape == ()):
        return (given,)
    return given if isinstance(given, tuple | list) and is_whole(given) else None


@numpy("array", "asarray", "ascontiguousarray", "copy")
def cast(x: Any, dtype: Any = None, copy: Any = None) -> Array:
    found = as_array(x)
    dtype = dtype_of(dtype, found.dtype)
    return replace(
        found, dtype=dtype, int_range=found.int_range if dtype in (INT, np.int32) else None
    )


KNOWN["numpy.newaxis"] = None
_SCALARS = "float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 bool_ intp"
for _name in _SCALARS.split():
    KNOWN[f"numpy.{_name}"] = _scalar = getattr(np, _name)
    models(_scalar)(lambda x, dtype=_scalar: cast(x, dtype))


@numpy("zeros", "ones", "empty")
def _zeros(shape: Any, dtype: Any = None) -> Array:
    return array(shape_of(shape), dtype_of(dtype, FLOAT))


@numpy("full")
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return array(shape_of(shape), dtype_of(dtype, as_array(fill_value).dtype))


@numpy("zeros_like", "ones_like", "empty_like")
def _like(x: Any, dtype: Any = None) -> Array:
    return replace(cast(x, dtype), int_range=None)


numpy("full_like")(lambda x, fill_value, dtype=None: _like(x, dtype))


@numpy("eye", "identity", "tri")
def _eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    return array((n, n if m is None else m), dtype_of(dtype, FLOAT))


@numpy("arange")
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    dtype = dtype_of(dtype, result_type(*(as_array(x).dtype for x in (start, stop, step))))
    if not is_concrete([start, stop, step]):
        return array(
            (stop - start if is_size(start) and is_size(stop) and step == 1 else None,), dtype
        )
    count = max(0, math.ceil((stop - start) / step))
    return array((count,), dtype, indices.counted(start, stop, step) if dtype == INT else None)


@numpy("linspace", "logspace", "geomspace")
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None
) -> Array:
    are_numbers = as_array(start).shape == as_array(stop).shape == ()
    return array((num,) if are_numbers else None, dtype_of(dtype, FLOAT))


@numpy("stack")
def _stack(parts: Any, axis: Any = 0) -> Array:
    rows = as_array(sequences.listed(parts))
    if axis == 0:
        return rows
    shape = rows.shape or (0,)
    place = range(len(shape))[axis] if rows.shape else 0
    return shaped(lambda: (*shape[1 : place + 1], shape[0], *shape[place + 1 :]), rows, rows.dtype)


@numpy("concatenate", "concat")
def _concatenate(parts: Any, axis: Any = 0, lift: Any = lambda shape: shape) -> Array:
    found = sequences.listed(parts)
    each = [as_array(x.item if type(x) is Several else x) for x in found]
    like = next((x for x in each if x.shape is None), each[0])

    def joined() -> Any:
        lifted = [lift(x.shape) for x in each]
        for at, x in enumerate(found):
            if type(x) is Several:
                place = shapes.axis_index("", lifted[at], axis)
                size = lifted[at][place]
                total = size * x.count if isinstance(size, int) else array((None,), None).shape[0]  # type: ignore[index]
                lifted[at] = shapes.resized(lifted[at], place, total)
        return joining.concat(axis, *lifted)

    return shaped(joined, like, result_type(*(x.dtype for x in each)))


numpy("vstack")(
    lambda parts: _concatenate(parts, 0, lambda shape: (1, 1, *shape)[min(len(shape), 2) :])
)
numpy("column_stack")(lambda parts: _concatenate(parts, 1, lambda x: x if x[1:] else (*x, 1)))


@numpy("hstack")
def _hstack(parts: Any) -> Array:
    first = as_array(sequences.item_at(sequences.listed(parts), 0))
    return _concatenate(parts, min(len(first.shape or (0,)) - 1, 1), lambda shape: shape or (1,))


@numpy("append")
def _append(arr: Any, values: Any, axis: Any = None) -> Array:
    if axis is None:
        return _concatenate([arr, values], 0, lambda shape: (symbols.product(shape),))
    return _concatenate([arr, values], axis)


@numpy("prod")
def _prod(x: Any) -> Any:
    """As in `np.prod(shape)`."""
    return product(x) if isinstance(x, tuple | list) else array((), as_array(x).dtype)


_ELEMENTWISE = "abs absolute sqrt exp log log2 log10 log1p sin cos tan tanh square sign floor ceil"
_ELEMENTWISE += (
    " round isnan isfinite isinf nan_to_num maximum minimum where clip power logical_not"
)
_ELEMENTWISE += " add subtract multiply divide logical_and logical_or arctan2 mod"
_ELEMENTWISE += " expm1 exp2 arcsin arccos arctan sinh cosh reciprocal deg2rad rad2deg hypot"


def _elementwise(function: Any, *operands: Any) -> Any:
    if function is np.where and len(operands) != 3:
        raise TypeError
    if all(type(x) in (int, float) for x in operands) and function.__name__ != "power":
        with np.errstate(all="ignore"):
            return function(*operands).item()
    return arrays.elementwise(function, *(0 if x is None else x for x in operands))


for _name in _ELEMENTWISE.split():
    numpy(_name)(functools.partial(_elementwise, getattr(np, _name)))
numpy("matmul")(arrays.product)


@numpy("meshgrid")
def _meshgrid(*axes: Any, indexing: str = "xy") -> Any:
    found = [as_array(x) for x in axes]
    sizes = [product(x.shape) if x.shape is not None else None for x in found]
    sizes[:2] = sizes[:2][:: {"xy": -1, "ij": 1}[indexing]]
    return tuple(array(sizes, x.dtype) for x in found)


numpy("broadcast_to")(lambda x, shape: array(shape_of(shape), as_array(x).dtype))


@numpy("loadtxt")
def _read_table(file: Any, dtype: Any = None, *args: Any, **settings: Any) -> Array:
    cause = run.cause("the shape of what numpy.loadtxt() reads is not known")
    return Array(None, dtype_of(dtype, FLOAT), cause)
