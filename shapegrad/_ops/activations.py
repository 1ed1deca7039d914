"""Activation functions."""

from __future__ import annotations

import math
from typing import Any, Literal

from shapegrad._backends import special
from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.batching import broadcasting, broadcasting_fused
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._ops.families import Elementwise, Unary, absorbed, in_shape, sum_to, times_slope
from shapegrad._rules import dtypes, functional
from shapegrad._rules.shapes import Shape
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor

__all__ = ["gelu", "leaky_relu", "prelu", "relu", "sigmoid", "silu", "softplus", "tanh"]


def tanh_vjp(g: AnyTensor, out: AnyTensor) -> AnyTensor:
    return times_slope(g, 1 - out.square())


def sigmoid_vjp(g: AnyTensor, out: AnyTensor) -> AnyTensor:
    return times_slope(g, out * (1 - out))


def _gated_slope(gate: AnyTensor, x_times_logit_slope: AnyTensor) -> AnyTensor:
    """The derivative of `x * gate`, where `gate` is a sigmoid of some logit."""
    return gate * (1 + x_times_logit_slope * (1 - gate))


_RELU = Unary(
    "relu",
    lambda xp, x: xp.maximum(x, 0),
    lambda g, out: (out <= 0).where(0, g),
    dtypes.numeric,
    absorbs=True,
)


def relu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`maximum(x, 0)`. At zero the gradient is zero."""
    return bind(_RELU, x)


_TANH = Unary("tanh", lambda xp, x: xp.tanh(x), tanh_vjp, absorbs=True)


def tanh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """The hyperbolic tangent."""
    return bind(_TANH, x)


_SIGMOID = Unary("sigmoid", special.sigmoid, sigmoid_vjp, absorbs=True)


def sigmoid(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`1 / (1 + exp(-x))`."""
    return bind(_SIGMOID, x)


# Beyond this the gate of SiLU or GELU is exactly 0 or 1, and an infinite factor beside it would
# give a NaN.
SATURATED = 1000


def gated(xp: Namespace, x: Array, gate: Array) -> Array:
    return xp.maximum(x, -SATURATED) * gate


_SILU = Unary(
    "silu",
    lambda xp, x: gated(xp, x, special.sigmoid(xp, x)),
    lambda g, x: g * _gated_slope(sigmoid(x), x.clip(-SATURATED, SATURATED)),
)


def silu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """`x * sigmoid(x)`."""
    return bind(_SILU, x)


def _scaled_softplus(xp: Namespace, x: Array, beta: Array, threshold: Array) -> Array:
    scaled = x * beta
    soft = xp.where(scaled > 0, x, 0) + xp.log1p(xp.exp(-xp.abs(scaled))) / beta
    return xp.where(scaled > threshold, x, soft)


def _infer_scaled_softplus(
    op: str, x: TensorSpec, beta: TensorSpec, threshold: TensorSpec
) -> Inferred:
    return floats(op, x)


_SOFTPLUS_SLOPE = Primitive(
    "softplus_slope",
    _infer_scaled_softplus,
    Kernel("scaled_softplus_slope"),
    batch=broadcasting,
    decompose=lambda x, beta, threshold: (x * beta > threshold).where(1, sigmoid(x * beta)),
    numbers=("beta", "threshold"),
)
_SOFTPLUS = Unary("softplus", special.softplus, lambda g, x: g * sigmoid(x))
_SCALED_SOFTPLUS = Elementwise(
    "softplus",
    _infer_scaled_softplus,
    Kernel("scaled_softplus", _scaled_softplus),
    [lambda g, inputs: times_slope(g, bind(_SOFTPLUS_SLOPE, *inputs))],
    absorbs=True,
    numbers=("beta", "threshold"),
)


def softplus(
    x: Tensor[S, E, D, P], /, beta: float = 1.0, threshold: float | None = None
) -> Tensor[S, E, D, P]:
    """`log(1 + exp(beta * x)) / beta`, a smooth `relu`, without overflow.

    Args:
        x: A tensor of any shape, which the result has too.
        beta: The larger it is, the sharper the bend. It may not be zero.
        threshold: Where `beta * x` is above it, the result is `x` itself.

    >>> sg.softplus(sg.tensor([-1000.0, 3.0]), beta=2, threshold=5).tolist()
    [0.0, 3.0]
    """
    beta = arguments.number("softplus", "beta", beta)
    if isinstance(beta, float) and beta == 1 and threshold is None:
        return bind(_SOFTPLUS, x)
    if isinstance(beta, float) and beta == 0:
        raise ValueError("softplus: beta divides the result, so it may not be 0")
    limit = math.inf if threshold is None else arguments.number("softplus", "threshold", threshold)
    return bind(_SCALED_SOFTPLUS, x, beta, limit)


_ROOT_HALF = math.sqrt(0.5)
# GELU's tanh form is x * sigmoid(_LINEAR * x + _CUBIC * x**3).
_LINEAR = 2 * math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR
_FLAT = 40  # beyond it the slope of either form is 0 or 1, and their terms would overflow


def _gelu_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    x = x.clip(-_FLAT, _FLAT)
    cdf = (1 + (x * _ROOT_HALF).erf()) * 0.5
    density = (x.square() * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
    return g * (cdf + x * density)


def _gelu_tanh_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    x = x.clip(-_FLAT, _FLAT)
    logit, x_times_slope = (x * (_LINEAR + x.square() * cubic) for cubic in (_CUBIC, 3 * _CUBIC))
    return g * _gated_slope(sigmoid(logit), x_times_slope)


_GELU = Unary(
    "gelu", lambda xp, x: gated(xp, x, 0.5 * (1 + special.erf(xp, x * _ROOT_HALF))), _gelu_vjp
)
_GELU_TANH = Unary(
    "gelu_tanh",
    lambda xp, x: gated(xp, x, special.sigmoid(xp, x * (_LINEAR + _CUBIC * x * x))),
    _gelu_tanh_vjp,
    lambda op, dtype: dtypes.floating("gelu", dtype),
)


def gelu(
    x: Tensor[S, E, D, P], /, approximate: Literal["none", "tanh"] = "none"
) -> Tensor[S, E, D, P]:
    """`x` times the normal distribution's cumulative probability at `x`, or its tanh form."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return bind(_GELU if approximate == "none" else _GELU_TANH, x)


_LEAKY_RELU = Unary(
    "leaky_relu",
    lambda xp, x, slope: xp.where(x > 0, x, (x if slope else xp.maximum(x, -1)) * slope),
    lambda g, x, slope: (x > 0).where(g, g * slope),
)


def leaky_relu(x: Tensor[S, E, D, P], /, negative_slope: float = 0.01) -> Tensor[S, E, D, P]:
    """`x` where it is positive, and `x * negative_slope` elsewhere."""
    return bind(_LEAKY_RELU, x, slope=arguments.number("leaky_relu", "the slope", negative_slope))


def _infer_prelu(op: str, x: TensorSpec, weight: TensorSpec) -> Inferred:
    return floats(op, x, weight), {"shape": functional.prelu_slopes(x.shape, weight.shape)}


def _leaked(y: AnyTensor, x: AnyTensor, slopes: AnyTensor) -> AnyTensor:
    """With a slope of zero it is ReLU, also at -inf."""
    finite = ((slopes == 0) & (y == -math.inf)).where(-1, y)
    return (x > 0).where(y, finite * slopes)


_LEAK = Primitive(
    "prelu",
    lambda op, y, x, slopes: y,
    Kernel("prelu"),
    batch=broadcasting_fused,
    decompose=_leaked,
)


def _prelu_vjp(g: AnyTensor, x: AnyTensor, weight: AnyTensor, shape: Shape) -> AnyTensor:
    return absorbed(bind(_LEAK, g, x, in_shape(shape, weight)), g)


_PRELU = Primitive(
    "prelu",
    _infer_prelu,
    vjp=[
        _prelu_vjp,
        lambda g, x, spec, shape: in_shape(
            spec.shape, sum_to((x > 0).where(0, times_slope(g, x)), shape)
        ),
    ],
    jvp=[
        _prelu_vjp,
        lambda t, x, shape: (x > 0).where(0, times_slope(in_shape(shape, t), x)),
    ],
    decompose=lambda x, weight, shape: bind(_LEAK, x, x, in_shape(shape, weight)),
)


def prelu(x: Tensor[S, E, D, Any], /, weight: Tensor[Any, E, D, Any]) -> Tensor[S, E, D, Any]:
    """`leaky_relu` with a tensor of slopes. A vector has one for each channel, along axis 1;
    any other shape broadcasts."""
    return bind(_PRELU, x, weight)
