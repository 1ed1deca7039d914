"""NumPy's random arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad._follow import indices
from shapegrad._follow.arrays import FLOAT, INT, array, as_array, elementwise
from shapegrad._follow.models.arrays import cast, dtype_of, numpy, shape_of
from shapegrad._follow.models.numbers import drawn
from shapegrad._follow.paths import fail
from shapegrad._follow.state import run
from shapegrad._follow.values import Array, IntRange, is_size
from shapegrad._rules import symbols
from shapegrad._rules.symbols import UNKNOWN_FLOAT

_GENERATORS = ("random", "random.default_rng()", "random.RandomState()")


def _random(*names: str) -> Callable[[Any], Any]:
    register: Callable[[Any], Any] = numpy(
        *(f"{owner}.{x}" for owner in _GENERATORS for x in names)
    )
    return register


@_random("random", "standard_normal", "random_sample")
def _floats(size: Any = None, dtype: Any = None) -> Any:
    return UNKNOWN_FLOAT if size is None else array(shape_of(size), dtype_of(dtype, FLOAT))


_random("rand", "randn")(lambda *sizes: _floats(sizes or None))


@_random("normal", "uniform", "beta")
def _with_parameters(*args: Any, size: Any = None, **named: Any) -> Any:
    size = args[2] if args[2:] else size
    each = elementwise(lambda *_: 1.0, 1.0, *args[:2], *named.values())
    return _floats(size) if size is not None or each.shape == () else cast(each, FLOAT)


@_random("integers", "randint")
def _integers(low: Any, high: Any = None, size: Any = None, dtype: Any = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    if size is None:
        return drawn(low, high - 1) if is_size(low) and is_size(high) else array(None, INT)
    made = array(shape_of(size), dtype_of(dtype, INT))
    draws = symbols.product(made.shape) if made.shape is not None else None
    if isinstance(low, int) and isinstance(high, int) and isinstance(draws, int):
        if draws and low < high and made.dtype is not None:
            _check_drawable(low, high - 1, made.dtype)
        made.int_range = IntRange(low, high - 1, draws, drawn_at=run.steps) if low < high else None
    return made


def _check_drawable(low: int, high: int, dtype: Any) -> None:
    if dtype.kind in "iu" and not (limits := np.iinfo(dtype)).min <= low <= high <= limits.max:
        message = (
            f"NumPy: random ints from {low} to {high} do not fit in {dtype}, which holds "
            f"{limits.min} to {limits.max}: narrow the range, or use a wider dtype"
        )
        fail(ValueError(message), run.finding(message))


@_random("permutation")
def _permutation(x: Any) -> Array:
    ordered = array((x,), INT, indices.counted(0, x, 1)) if is_size(x) else cast(x)
    ordered.int_range = indices.rearranged(ordered.int_range)
    return ordered


@_random("choice")
def _choice(a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Array:
    pool = array((a,), INT) if is_size(a) else as_array(a)
    shape = () if size is None else shape_of(size)
    return array(
        None if shape is None or pool.shape is None else (*shape, *pool.shape[1:]), pool.dtype
    )


@_random("multivariate_normal")
def _multivariate_normal(mean: Any, cov: Any, size: Any = ()) -> Array:
    return array((*shape_of(size), *as_array(mean).shape), FLOAT)  # type: ignore[misc]
