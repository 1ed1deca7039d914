"""Activation functions."""

import math

from shapegrad._autodiff.record import fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends import special
from shapegrad._backends.backend import Kernel
from shapegrad._ops.arithmetic import add, mul, sub
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.logic import gt, le
from shapegrad._ops.move import in_shape
from shapegrad._ops.operands import check_alike
from shapegrad._ops.select import clip, where
from shapegrad._ops.unary import erf, exp, square, unary
from shapegrad._rules import dtypes, functional

relu = unary(
    "relu", lambda xp, x: xp.maximum(x, 0), lambda g, y: where(le(y, 0), 0, g), reads="output"
)
leaky_relu = unary(
    "leaky_relu",
    lambda xp, x, slope: xp.where(x > 0, x, x * slope),
    lambda g, x, slope: where(gt(x, 0), g, mul(g, slope)),
)


def through_sigmoid(g: Value, y: Value) -> Value:
    return mul(mul(g, y), sub(1, y))


sigmoid = unary("sigmoid", special.sigmoid, through_sigmoid, reads="output")
softplus = unary(
    "softplus",
    lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-xp.abs(x))),
    lambda g, x: mul(g, sigmoid(x)),
)
_PRELU = Kernel("prelu")


def prelu(x: Value, weight: Value) -> Value:
    check_alike("prelu", x, weight)
    dtypes.floating("prelu", x.dtype)
    shape = functional.prelu_slopes(x.shape, weight.shape)

    def leaked(y: Value) -> Value:
        slopes = in_shape(shape, weight)
        return fused(_PRELU, y, x.data, slopes.data) or where(gt(x, 0), y, mul(y, slopes))

    def weight_rule(g: Value) -> Value:
        terms = where(gt(x, 0), 0, mul(g, x))
        return in_shape(weight.shape, sum_to(terms, in_shape(shape, weight).shape))

    return record("prelu", unrecorded(leaked, x), (x, leaked), (weight, weight_rule))


def _gated_slope(gate: Value, x_times_logit_slope: Value) -> Value:
    """The derivative of `x * gate`, where `gate` is a sigmoid of some logit."""
    return mul(gate, add(1, mul(x_times_logit_slope, sub(1, gate))))


silu = unary(
    "silu",
    lambda xp, x: x * special.sigmoid(xp, x),
    lambda g, x: mul(g, _gated_slope(sigmoid(x), x)),
)

_ROOT_HALF = math.sqrt(0.5)
# GELU's tanh form is x * sigmoid(_LINEAR * x + _CUBIC * x**3).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_FLAT = 40  # beyond it the slope of either form is 0 or 1, and their terms would overflow


def _gelu_derivative(g: Value, x: Value) -> Value:
    x = clip(x, -_FLAT, _FLAT)
    cdf = mul(add(1, erf(mul(x, _ROOT_HALF))), 0.5)
    density = mul(exp(mul(square(x), -0.5)), 1 / math.sqrt(2 * math.pi))
    return mul(g, add(cdf, mul(x, density)))


def _gelu_tanh_derivative(g: Value, x: Value) -> Value:
    x = clip(x, -_FLAT, _FLAT)

    def cubic(coefficient: float) -> Value:
        return mul(x, add(_LINEAR, mul(square(x), coefficient)))

    return mul(g, _gated_slope(sigmoid(cubic(_CUBIC)), cubic(3 * _CUBIC)))


_GELUS = {
    "none": unary(
        "gelu", lambda xp, x: 0.5 * x * (1 + special.erf(xp, x * _ROOT_HALF)), _gelu_derivative
    ),
    "tanh": unary(
        "gelu_tanh",
        lambda xp, x: x * special.sigmoid(xp, x * (_LINEAR + _CUBIC * x * x)),
        _gelu_tanh_derivative,
    ),
}


def gelu(x: Value, approximate: str) -> Value:
    if approximate not in _GELUS:
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    dtypes.floating("gelu", x.dtype)
    return _GELUS[approximate](x)
