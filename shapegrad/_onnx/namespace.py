"""NumPy's elementwise functions on wires: the `xp` on which a kernel's reference builds its graph.

ONNX lacks some of them, and ONNX Runtime has others only for `f32`. Those are composed here, so
that they keep their digits near zero and have NumPy's values at the infinities.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad._backends.special import polynomial
from shapegrad._onnx.graph import BOOL, F32, F64, Wire
from shapegrad._onnx.shaping import (
    clip as clip,
    is_finite,
    is_nan,
    maximum as maximum,
    minimum as minimum,
    where as where,
)

float64, inf = np.float64, math.inf
add, subtract, multiply, divide = operator.add, operator.sub, operator.mul, operator.truediv
less, less_equal, greater, greater_equal = operator.lt, operator.le, operator.gt, operator.ge
equal, not_equal, negative = operator.eq, operator.ne, operator.neg
isnan, isfinite = is_nan, is_finite


def _applying(op: str) -> Callable[[Wire], Any]:
    return lambda x: x.apply(op)


abs, sqrt, exp, log, sin, cos, tanh, floor, ceil, rint = map(
    _applying, ("Abs", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Floor", "Ceil", "Round")
)


def asarray(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def isinf(x: Wire) -> Any:
    return x.apply("IsInf", dtype=BOOL) if x.is_float else x != x


def square(x: Wire) -> Any:
    return x * x


def sign(x: Wire) -> Any:
    return where(x > 0, 1, where(x < 0, x.graph.constant(-1).astype(x.dtype), x))


def signbit(x: Wire) -> Any:
    return (x < 0) | (1 / x < 0)


def copysign(a: Wire, b: Wire) -> Any:
    """It multiplies by the sign, because ONNX Runtime's `Where` loses the sign of a zero."""
    return abs(a) * (1 - 2 * signbit(b).astype(a.dtype))


def trunc(x: Wire) -> Any:
    return copysign(floor(abs(x)), x)


def exp2(x: Wire) -> Any:
    return 2**x


def log2(x: Wire) -> Any:
    """The logarithm of a power of two is whole, since code takes its floor."""
    rough = log(x) / math.log(2)
    return where(exp2(rint(rough)) == x, rint(rough), rough)


def log10(x: Wire) -> Any:
    return (log(x.astype(F64)) / math.log(10)).astype(x.dtype)


def log1p(x: Wire) -> Any:
    """The quotient makes up for what the sum has rounded away."""
    total = 1 + x
    return where((total == 1) | (x == inf), x, log(total) * (x / (total - 1)))


def expm1(x: Wire) -> Any:
    power = exp(x)
    return where(abs(x) < 0.5, where(power == 1, x, (power - 1) * (x / log(power))), power - 1)


def logaddexp(a: Wire, b: Wire) -> Any:
    return where(a == b, a + math.log(2), maximum(a, b) + log1p(exp(-abs(a - b))))


def hypot(a: Wire, b: Wire) -> Any:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    length = where(large == 0, 0, large * sqrt(1 + square(small / large)))
    return where(isinf(a) | isinf(b), inf, length)


def tan(x: Wire) -> Any:
    return x.apply("Tan") if x.dtype == F32 else sin(x) / cos(x)


def arctan(x: Wire) -> Any:
    rough = x.astype(F32).apply("Atan").astype(x.dtype)
    if x.dtype == F32:
        return rough
    x = clip(x, -1e30, 1e30)  # one step of Newton's method triples the digits
    return rough - (sin(rough) - x * cos(rough)) / (cos(rough) + x * sin(rough))


def arctan2(a: Wire, b: Wire) -> Any:
    ratio = where(abs(a) == abs(b), (a != 0).astype(a.dtype), abs(a / b))
    return copysign(where(signbit(b), math.pi - arctan(ratio), arctan(ratio)), a)


def arcsin(x: Wire) -> Any:
    return x.apply("Asin") if x.dtype == F32 else arctan2(x, sqrt((1 - x) * (1 + x)))


def arccos(x: Wire) -> Any:
    return x.apply("Acos") if x.dtype == F32 else arctan2(sqrt((1 - x) * (1 + x)), x)


def sinh(x: Wire) -> Any:
    if x.dtype == F32:
        return x.apply("Sinh")
    return where(abs(x) < 20, (expm1(x) - expm1(-x)) / 2, copysign(cosh(x), x))


def cosh(x: Wire) -> Any:
    if x.dtype == F32:
        return x.apply("Cosh")
    root = exp(abs(x) / 2)  # `exp(x)` overflows before its half does
    return root / 2 * root + exp(-abs(x)) / 2


def arcsinh(x: Wire) -> Any:
    if x.dtype == F32:
        return x.apply("Asinh")
    size = abs(x)
    near = log1p(size + square(x) / (1 + sqrt(1 + square(x))))
    return copysign(where(size > 1e9, log(size) + math.log(2), near), x)


def arccosh(x: Wire) -> Any:
    if x.dtype == F32:
        return x.apply("Acosh")
    return where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


def arctanh(x: Wire) -> Any:
    return x.apply("Atanh") if x.dtype == F32 else (log1p(x) - log1p(-x)) / 2


def nan_to_num(x: Wire, nan: Any, posinf: Any, neginf: Any) -> Any:
    largest = float(np.finfo(x.dtype).max)
    finite = where(x == inf, largest if posinf is None else posinf, x)
    finite = where(x == -inf, -largest if neginf is None else neginf, finite)
    return where(isnan(x), nan, finite)


_ERFC_END = 26.5  # beyond it, `erfc` is too small for a normal `f64`


@functools.cache
def _erfc_fit() -> tuple[list[float], float, float]:
    """`erfc(x) * exp(x * x)` as a polynomial in `offset + scale / (x + 3)`, where it is smooth."""

    def scaled(points: Any) -> Any:
        return np.array([math.erfc(x) * math.exp(x * x) for x in 1 / points - 3])

    ends = [1 / (_ERFC_END + 3), 1 / 3]
    fit = np.polynomial.Chebyshev.interpolate(scaled, 22, ends)
    offset, scale = fit.mapparms()
    return np.polynomial.chebyshev.cheb2poly(fit.coef).tolist(), float(offset), float(scale)


def erfc(x: Wire) -> Any:
    size = abs(x.astype(F64))
    coefficients, offset, scale = _erfc_fit()
    tail = polynomial(coefficients, offset + scale / (size + 3)) * exp(-square(size))
    return where(x < 0, 2 - tail, tail).astype(x.dtype)


def erf(x: Wire) -> Any:
    if x.dtype == F32:
        return x.apply("Erf")
    series = [(-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    near = x * polynomial(series, square(x)) * (2 / math.sqrt(math.pi))
    return where(abs(x) < 1, near, copysign(1 - erfc(abs(x)), x))


# Stirling's series for the logarithm of the gamma function, in powers of `1 / x ** 2`.
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156
_STIRLING_START = 10


def lgamma(given: Wire) -> Any:
    x = given.astype(F64)
    positive = where(x < 0, 1 - x, x)
    is_small = positive < _STIRLING_START
    far = where(is_small, positive + _STIRLING_START, positive)
    rising = functools.reduce(operator.mul, (positive + n for n in range(_STIRLING_START)))
    value = (far - 0.5) * log(far) - far + math.log(2 * math.pi) / 2
    value += polynomial(_STIRLING, 1 / square(far)) / far - where(is_small, log(rising), 0)
    reflected = math.log(math.pi) - log(abs(sin(math.pi * (x - rint(x))))) - value
    value = where((x == 1) | (x == 2), 0, where(x < 0, reflected, value))
    return where(isinf(x), inf, value).astype(given.dtype)
