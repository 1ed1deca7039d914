"""Special functions that NumPy lacks, in terms of an array namespace.

These are the reference kernels, so they are written to be plain and accurate. The fast ones are in
`native/simd/`. Those that call `math` for each element need NumPy, and CuPy has its own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array, Namespace

Function: TypeAlias = Callable[..., Array]


def _in_f64(function: Function) -> Function:
    """Computes in `f64` and rounds once. A namespace that has a function of this name uses that."""

    @functools.wraps(function)
    def rounded(xp: Namespace, x: Array, *settings: Any) -> Array:
        if own := vars(xp).get(function.__name__):
            return own(x, *settings)
        return function(xp, x.astype(xp.float64), *settings).astype(x.dtype)

    return rounded


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)


def polynomial(terms: Sequence[float], x: Array) -> Array:
    """Evaluates it by Horner's rule. The constant coefficient comes first."""
    return functools.reduce(lambda total, term: total * x + term, reversed(terms))


def sigmoid(xp: Namespace, x: Array) -> Array:
    small = xp.exp(-xp.abs(x))
    return xp.where(x < 0, small, 1) / (1 + small)


def softplus(xp: Namespace, x: Array) -> Array:
    return xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x)))


@_in_f64
def erf(xp: Namespace, x: Array) -> Array:
    return _each(math.erf, x)


@_in_f64
def erfc(xp: Namespace, x: Array) -> Array:
    return _each(math.erfc, x)


@_in_f64
def erfinv(xp: Namespace, x: Array) -> Array:
    size = xp.abs(x)
    # erf(y) is within 1% of sqrt(1 - exp(-4 y^2 / pi)), and y within 15%. Halley's method on
    # log(erfc(y)), which is nearly a parabola, then triples the digits with each step.
    y = xp.sqrt(-xp.log1p(-size * size) * (math.pi / 4))
    for _ in range(3):
        tail = erfc(xp, y)
        error = xp.where(size < 0.5, size - erf(xp, y), tail - (1 - size))
        slope = xp.exp(-y * y) * (2 / math.sqrt(math.pi)) / tail
        step = xp.log1p(error / (1 - size)) / slope
        y = y + step / (1 + step * (slope / 2 - y))
    return xp.copysign(xp.where(size == 1, xp.inf, y), x)


# B(2), B(4) and so on. From `_ASYMPTOTIC` upwards, series of so many terms are exact in `f64`.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ASYMPTOTIC = 10


def _zeta(power: int, x: Any) -> Any:
    """The sum of `(x + k) ** -power` over k = 0, 1, ..., for x >= 0, by Euler and Maclaurin."""
    count = _ASYMPTOTIC + 2 * power
    far = x + count
    terms = [b * math.comb(power + 2 * k, 2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    series = 1 / far * polynomial(terms, 1 / (far * far)) / (power - 1)
    total = far ** (1 - power) * (1 / (power - 1) + (0.5 + series) / far)
    for k in reversed(range(count)):
        total = total + (x + k) ** -power
    return total


@_in_f64
def polygamma(xp: Namespace, x: Array, order: float) -> Array:
    """The derivative of digamma of this order, from 1."""
    power, sign = int(order) + 1, (-1) ** (int(order) + 1)
    # For x < 0 it is the sum over all the integers, less the terms below x.
    offset = x - xp.rint(x)
    both_ways = _zeta(power, xp.abs(offset)) + sign * _zeta(power, 1 - xp.abs(offset))
    periodic = xp.where(offset < 0, sign * both_ways, both_ways)
    if sign < 0:  # the two sides of a pole disagree
        periodic = xp.where(offset == 0, math.nan, periodic)
    upwards = _zeta(power, xp.where(x < 0, 1 - x, x))
    return xp.where(x < 0, periodic - sign * upwards, upwards) * (sign * math.gamma(power))


_DIGAMMA_ROOT = 1.4616321449683622, 9.549995429965697e-17  # the nearest f64, and its error


def _positive_digamma(xp: Namespace, x: Array) -> Array:
    """As `digamma(x) - digamma(root)`, term by term, so that it keeps its digits near the root."""
    root, rest = _DIGAMMA_ROOT
    distance, far_root = x - root - rest, root + _ASYMPTOTIC
    growth = xp.log1p(distance / far_root)
    series = {1: 1 / 2} | {2 * k: b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)}
    total = -sum(c / far_root**power * xp.expm1(-power * growth) for power, c in series.items())
    for k in reversed(range(_ASYMPTOTIC)):
        total = total + distance / (x + k) / (root + k)
    return xp.where(x == xp.inf, x, total + growth)


@_in_f64
def digamma(xp: Namespace, x: Array) -> Array:
    offset = x - xp.rint(x)
    cotangent = xp.sin(math.pi * (0.5 - xp.abs(offset))) / xp.sin(math.pi * offset)
    reflection = xp.where(offset == 0, math.nan, math.pi * cotangent)
    value = _positive_digamma(xp, xp.where(x < 0, 1 - x, x)) - xp.where(x < 0, reflection, 0)
    return xp.where(x == 0, -1 / x, value)


@functools.cache
def _lgamma_series() -> list[float]:
    """Taylor's series about 2, for half a unit on either side."""
    return [0.0, 1 - np.euler_gamma, *((-1) ** k * _zeta(k, 2.0) / k for k in range(2, 30))]


def _lgamma_or_infinity(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


@_in_f64
def lgamma(xp: Namespace, x: Array) -> Array:
    # Python's has a small absolute error, which is a large relative one near the roots 1 and 2.
    whole = xp.rint(x)
    offset = x - whole
    step = xp.where(whole == 1, -xp.log1p(offset), xp.where(whole == 3, xp.log1p(1 + offset), 0))
    near = polynomial(_lgamma_series(), offset) + step
    return xp.where((whole >= 1) & (whole <= 3), near, _each(_lgamma_or_infinity, x))
