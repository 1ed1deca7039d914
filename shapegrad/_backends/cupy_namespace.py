"""CuPy as an array namespace, with our own function wherever CuPy's would break a promise.

The kernels count on NumPy's values, and `checkpoint` and resuming count on a kernel giving the same
bits each time that it runs.
"""

import functools
import importlib
from types import ModuleType, SimpleNamespace
from typing import Any

from shapegrad._backends.backend import Array, Namespace

_COMBINING = "add", "multiply", "maximum", "minimum", "logaddexp"


def namespace(cupy: ModuleType) -> Namespace:
    xp = ModuleType(cupy.__name__)
    vars(xp).update(
        vars(cupy),
        **{name: _with_methods(cupy, name) for name in _COMBINING},
        cumsum=functools.partial(_cumsum, cupy),
        fft=SimpleNamespace(**vars(cupy.fft) | {"irfft": functools.partial(_irfft, cupy)}),
        floor_divide=functools.partial(_floor_divide, cupy),
        remainder=functools.partial(_remainder, cupy),
        lgamma=functools.partial(_lgamma, cupy),
        **{name: functools.partial(_special, name) for name in ("erf", "erfc", "erfinv")},
    )
    return xp


def _special(name: str, x: Array) -> Array:
    """For those functions of `special.py` that have no form in array operations."""
    return getattr(importlib.import_module("cupyx.scipy.special"), name)(x)


def _lgamma(cupy: Namespace, x: Array) -> Array:
    """CuPy's is -inf at -inf, where C's is inf."""
    return cupy.where(cupy.isinf(x), cupy.inf, _special("gammaln", x))


def _with_methods(cupy: Namespace, name: str) -> Any:
    """A function of two arrays, with the `at` and `accumulate` that CuPy has for only a few."""
    combine = getattr(cupy, name)
    function: Any = functools.partial(combine)
    function.at = functools.partial(_at, cupy, combine)
    function.accumulate = functools.partial(_accumulate, combine)
    return function


def _at(cupy: Namespace, combine: Any, target: Array, index: Array, terms: Array) -> None:
    """`at` along the first axis, for a 1-D `index` with no negative entries.

    CuPy adds with atomics, in whatever order its threads arrive, which changes how floats round.
    Here the terms are sorted by index, and each run of equal indices is combined as a binary tree.
    """
    if combine is cupy.add and target.dtype.kind not in "fc":
        cupy.add.at(target, index, terms)
        return
    order = cupy.argsort(index, kind="stable")
    index, totals = index[order], terms[order]
    run_starts = cupy.searchsorted(index, index)
    # In each block of `width` terms, the total of a run is held at its first place in that block.
    # Joining two blocks moves one total, from the start of the right one, so no writes collide.
    width = 1
    while width < index.size:
        right = cupy.arange(width, index.size, 2 * width)
        left = cupy.maximum(run_starts[right], right - width)
        is_joined = (left < right).reshape((-1,) + (1,) * (terms.ndim - 1))
        totals[left] = cupy.where(is_joined, combine(totals[left], totals[right]), totals[left])
        width *= 2
    # The writes to a repeated index all have the same value.
    target[index] = combine(target[index], totals[run_starts])


def _accumulate(combine: Any, x: Array, axis: int) -> Array:
    """Each round doubles the number of elements that have gone into a result."""
    totals, distance, before = x.copy(), 1, (slice(None),) * axis
    while distance < x.shape[axis]:
        earlier, later = (*before, slice(-distance)), (*before, slice(distance, None))
        totals[later] = combine(totals[earlier], totals[later])
        distance *= 2
    return totals


def _cumsum(cupy: Namespace, x: Array, axis: int | None = None, dtype: Any = None) -> Array:
    """Without an axis CuPy uses CUB's scan, whose order of additions varies between runs."""
    return cupy.cumsum(x.ravel() if axis is None else x, axis or 0, dtype=dtype)


def _irfft(cupy: Namespace, x: Array, n: int, axis: int, norm: str) -> Array:
    """cuFFT's result is undefined unless the frequencies without a mirror image are real."""
    if x.dtype.kind == "c":
        x, before = x.copy(), (slice(None),) * axis
        for place in (0,) if n % 2 else (0, n // 2):
            x.imag[(*before, slice(place, place + 1))] = 0
    return cupy.fft.irfft(x, n, axis, norm)


# For floats CuPy takes `floor(a / b)` as the quotient, and derives the remainder from it. That
# rounds before the floor, so `1 // 0.1` is 10 and `1 % inf` is NaN. Its `fmod` is exact.


def _truncated_remainder(cupy: Namespace, a: Array, b: Array) -> tuple[Array, Array]:
    """The remainder with the sign of `a`, and where flooring takes one more `b` than that."""
    rest = cupy.fmod(a, b)
    return rest, ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0))


def _remainder(cupy: Namespace, a: Array, b: Array) -> Array:
    if b.dtype.kind != "f":
        return cupy.remainder(a, b)
    rest, is_short = _truncated_remainder(cupy, a, b)
    return cupy.copysign(cupy.where(is_short, rest + b, rest), b)


def _floor_divide(cupy: Namespace, a: Array, b: Array) -> Array:
    if b.dtype.kind != "f":
        return cupy.floor_divide(a, b)
    rest, is_short = _truncated_remainder(cupy, a, b)
    near = (a - rest) / b - is_short  # a whole number, but for the rounding of the division
    below, ratio = cupy.floor(near), a / b
    return cupy.where(b == 0, ratio, cupy.copysign(below + (near - below > 0.5), ratio))
