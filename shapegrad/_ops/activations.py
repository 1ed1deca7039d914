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
    """Computes the rectified linear unit, `maximum(x, 0)`. At zero the gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.relu(sg.tensor([-1.0, 0.0, 2.0])).tolist()
    [0.0, 0.0, 2.0]
    """
    return bind(_RELU, x)


_TANH = Unary("tanh", lambda xp, x: xp.tanh(x), tanh_vjp, absorbs=True)


def tanh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the hyperbolic tangent of each element, which lies from -1 to 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tanh(sg.tensor([-20.0, 0.0, 1.0])).tolist()]
    [-1.0, 0.0, 0.7616]
    """
    return bind(_TANH, x)


_SIGMOID = Unary("sigmoid", special.sigmoid, sigmoid_vjp, absorbs=True)


def sigmoid(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the logistic function `1 / (1 + exp(-x))`, which lies from 0 to 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.sigmoid(sg.tensor([-1000.0, 0.0, 1.0])).tolist()]
    [0.0, 0.5, 0.7311]
    """
    return bind(_SIGMOID, x)


# Beyond this the gate of SiLU or GELU is exactly 0 or 1. The input is clipped here, because an
# infinite input times a gate of 0 would be NaN.
SATURATED = 1000


def gated(xp: Namespace, x: Array, gate: Array) -> Array:
    """`x * gate`, which is zero and not NaN at `x = -inf`."""
    return xp.maximum(x, -SATURATED) * gate


_SILU = Unary(
    "silu",
    lambda xp, x: gated(xp, x, special.sigmoid(xp, x)),
    lambda g, x: g * _gated_slope(sigmoid(x), x.clip(-SATURATED, SATURATED)),
)


def silu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the sigmoid linear unit `x * sigmoid(x)`, which is also called swish.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.silu(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.2689, 0.0, 0.7311]
    """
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
    """Computes `log(1 + exp(beta * x)) / beta`, a smooth `relu`, without overflow.

    Args:
        x: A `Float` tensor of any shape.
        beta: The sharpness of the bend at zero. It may not be zero.
        threshold: Where `beta * x` is above it, the result is `x` itself. There is none by default,
            whereas PyTorch's is 20.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.softplus(sg.tensor([-1000.0, 0.0, 1000.0])).tolist()]
    [0.0, 0.6931, 1000.0]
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
    """Computes the Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`.

    Args:
        x: A `Float` tensor of any shape.
        approximate: `"none"` for that formula, or `"tanh"` for the approximation
            `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2`.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.gelu(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.1587, 0.0, 0.8413]
    >>> [round(y, 4) for y in sg.gelu(sg.tensor([-1.0, 0.0, 1.0]), "tanh").tolist()]
    [-0.1588, 0.0, 0.8412]
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")
    return bind(_GELU if approximate == "none" else _GELU_TANH, x)


_LEAKY_RELU = Unary(
    "leaky_relu",
    lambda xp, x, slope: xp.where(x > 0, x, (x if slope else xp.maximum(x, -1)) * slope),
    lambda g, x, slope: (x > 0).where(g, g * slope),
)


def leaky_relu(x: Tensor[S, E, D, P], /, negative_slope: float = 0.01) -> Tensor[S, E, D, P]:
    """Returns `x` where it is positive, and `x * negative_slope` elsewhere.

    Args:
        x: A `Float` tensor of any shape.
        negative_slope: The slope below zero, which is also the gradient at zero.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.leaky_relu(sg.tensor([-2.0, 3.0]), 0.25).tolist()
    [-0.5, 3.0]
    """
    return bind(_LEAKY_RELU, x, slope=arguments.number("leaky_relu", "the slope", negative_slope))


def _infer_prelu(op: str, x: TensorSpec, weight: TensorSpec) -> Inferred:
    return floats(op, x, weight), {"shape": functional.prelu_slopes(x.shape, weight.shape)}


def _leaked(y: AnyTensor, x: AnyTensor, slopes: AnyTensor) -> AnyTensor:
    """`y` where `x` is positive, and `y * slopes` elsewhere. A slope of 0 gives 0 even at -inf."""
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
    """Returns `x` where it is positive, and `x * weight` elsewhere.

    It is `leaky_relu` with a tensor of slopes, which gets a gradient too.

    Args:
        x: A `Float` tensor, such as `(batch, channels, height, width)`.
        weight: The slopes, of the dtype of `x`. A vector has one for each channel along axis 1, or
            a single one for all. Any other shape broadcasts to that of `x`.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.prelu(sg.tensor([[-4.0, -4.0], [1.0, -8.0]]), sg.tensor([0.5, 0.25])).tolist()
    [[-2.0, -1.0], [1.0, -2.0]]
    """
    return bind(_PRELU, x, weight)
