"""Elementwise operations. Most are their kernel's own reference, run on wires."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F32, I64, Graph, Wire
from shapegrad._onnx.shaping import clip, maximum, minimum, take, where
from shapegrad._ops.activations import SATURATED


@form(
    """abs absorbed absorbing_mul acos acosh add and asin asinh atan atan2 atanh clipped_logit
    copysign cos cosh digamma div eq erf erfc erfinv exp exp2 expm1 ge gt hypot hypot_slope
    inverse_scale invert isclose isfinite isinf isnan le lerp lerp_by lgamma log log10 log1p log2
    log_sigmoid logaddexp logaddexp_slope logit lt maximum minimum mish mul mul_backward nan_to_num
    ne neg or polygamma reciprocal rsqrt scaled_softplus selu sign sin sinh softplus sqrt sub tan
    tanh trigamma where xlogy xlogy_log xlogy_ratio xor"""
)
def _by_reference(*operands: Wire, call: Call) -> Any:
    kernel: Any = call.kernel
    return kernel.reference(xp, *operands, *call.params.values())


@form("floor ceil round trunc")
def _rounded(x: Wire, *, call: Call) -> Any:
    return _by_reference(x, call=call) if x.is_float else x


@form("square")
def _square(x: Wire, *exponent: object) -> Any:
    return x * x


@form("clip")
def _clip(x: Wire, low: Wire, high: Wire) -> Any:
    return clip(x, low, high)


@form("relu")
def _relu(x: Wire) -> Any:
    return x.apply("Relu") if x.is_float else maximum(x, 0)


@form("relu6")
def _relu6(x: Wire) -> Any:
    """ONNX Runtime fuses `Clip` into a convolution."""
    return x.apply("Clip", 0, 6) if x.dtype == F32 else clip(x, 0, 6)


@form("sigmoid")
def _sigmoid(x: Wire) -> Any:
    """ONNX Runtime's `Sigmoid` is exact only to an absolute 1e-7, which is enough for `f32`."""
    return x.apply("Sigmoid") if x.dtype == F32 else 1 / (1 + xp.exp(-x))


@form("silu")
def _silu(x: Wire) -> Any:
    x = maximum(x, -SATURATED)  # or minus infinity times zero would be NaN
    return x * _sigmoid(x)


@form("gelu gelu_tanh")
def _gelu(x: Wire, *, call: Call) -> Any:
    if x.dtype != F32:
        return _by_reference(x, call=call)
    approximate = "tanh" if call.primitive.name == "gelu_tanh" else "none"
    return maximum(x, -SATURATED).apply("Gelu", approximate=approximate)


@form("leaky_relu")
def _leaky_relu(x: Wire, *, slope: Any, call: Call) -> Any:
    is_plain = x.dtype == F32 and isinstance(slope, float) and slope
    return x.apply("LeakyRelu", alpha=slope) if is_plain else _by_reference(x, call=call)


@form("elu")
def _elu(x: Wire, *, alpha: Any, call: Call) -> Any:
    is_plain = x.dtype == F32 and isinstance(alpha, float)
    return x.apply("Elu", alpha=alpha) if is_plain else _by_reference(x, call=call)


@form("hardsigmoid")
def _hardsigmoid(x: Wire) -> Any:
    if x.dtype != F32:
        return clip(x + 3, 0, 6) / 6
    return x.apply("HardSigmoid", alpha=1 / 6, beta=0.5)


@form("hardswish")
def _hardswish(x: Wire) -> Any:
    return maximum(x, -SATURATED) * _hardsigmoid(x)


@form("pow")
def _power(a: Wire, b: Wire, *, graph: Graph) -> Any:
    if a.is_float:
        return a**b
    # ONNX Runtime raises ints to a power in `f64`, which loses their last digits.
    ones = a * 0 + 1
    if (exponent := graph.scalar_value(b)) is not None and 0 <= exponent <= 8:
        return functools.reduce(xp.multiply, [a] * exponent or [ones])

    def step(result: Wire, base: Wire, left: Wire) -> list[Wire]:
        return [where(left % 2 == 1, result * base, result), base * base, left / 2]

    def condition(result: Wire, base: Wire, left: Wire) -> Any:
        return (left > 0).apply("ReduceMax", keepdims=0)

    return graph.loop(condition, step, ones + b * 0, a, b)[0]


def _has_wrong_sign(rest: Wire, divisor: Wire) -> Any:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


@form("mod")
def _mod(a: Wire, b: Wire) -> Any:
    """For floats, ONNX has only C's remainder, which has the sign of the dividend."""
    if not a.is_float:
        return a % b
    rest = a.apply("Mod", b, fmod=1)
    return where(_has_wrong_sign(rest, b), rest + b, rest)


@form("floordiv")
def _floor_divide(a: Wire, b: Wire) -> Any:
    """`floor(a / b)` would be one too large where the quotient rounds up to a whole number."""
    if not a.is_float:
        return a // b
    rest = a.apply("Mod", b, fmod=1)
    whole = xp.rint((a - rest) / b) - _has_wrong_sign(rest, b).astype(a.dtype)
    return where(b == 0, a / b, whole)


def _power_of_two(count: Wire, largest: int) -> Any:
    """ONNX shifts only unsigned ints. These powers wrap around as a shift does."""
    powers = np.left_shift(1, np.arange(65, dtype=I64))
    return take(count.graph.constant(powers), minimum(count, largest), 0)


@form("lshift")
def _shift_left(a: Wire, count: Wire) -> Any:
    return a.astype(I64) * _power_of_two(count, 64)


@form("rshift")
def _shift_right(a: Wire, count: Wire) -> Any:
    return where(count > 62, -(a < 0).astype(I64), a.astype(I64) // _power_of_two(count, 62))


@form("astype")
def _astype(x: Wire, *, dtype: Any) -> Any:
    return x.astype(dtype)
