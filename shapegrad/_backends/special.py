"""Special functions that NumPy lacks, in terms of an array namespace."""

import functools
import math

import numpy as np

from shapegrad._backends.backend import Array, Namespace

_ERF_LIMIT = 6.0  # beyond it, erf is 1 to the last bit of an f64


@functools.cache
def _erf_series() -> list[float]:
    """Chebyshev coefficients of erf(x) / x on [0, limit]. The relative error is about 1e-14."""
    ratio = np.vectorize(lambda x: math.erf(x) / x)
    series = np.polynomial.Chebyshev.interpolate(ratio, 42, domain=[0, _ERF_LIMIT])
    return [float(coefficient) for coefficient in series.coef]


def erf(xp: Namespace, x: Array) -> Array:
    wide = x.astype(xp.float64)
    t = xp.abs(wide) * (2 / _ERF_LIMIT) - 1
    first, *rest = _erf_series()
    current = previous = 0.0
    for coefficient in reversed(rest):  # Clenshaw's recurrence
        current, previous = coefficient + 2 * t * current - previous, current
    inside = xp.clip(wide * (first + t * current - previous), -1, 1)
    return xp.where(t < 1, inside, xp.sign(wide)).astype(x.dtype)


def sigmoid(xp: Namespace, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x < 0, small, 1) / (1 + small)
