"""Further activations: exponential, gated and piecewise ones."""

from __future__ import annotations

from typing import Any

from shapegrad._backends import special
from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.activations import SATURATED, gated, sigmoid, softplus
from shapegrad._ops.families import Unary
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor

__all__ = ["elu", "glu", "hardsigmoid", "hardswish", "log_sigmoid", "mish", "relu6", "selu"]


def _elu(xp: Namespace, x: Array, alpha: float) -> Array:
    return xp.where(x > 0, x, xp.expm1(x) * alpha)


def _elu_vjp(g: AnyTensor, x: AnyTensor, alpha: float) -> AnyTensor:
    return g * (x > 0).where(1, x.exp() * alpha)


_ELU = Unary("elu", _elu, _elu_vjp)


def elu(x: Tensor[S, E, D, P], /, alpha: float = 1.0) -> Tensor[S, E, D, P]:
    """Computes the exponential linear unit: `x` if it is positive, or else `alpha * (exp(x) - 1)`.

    Args:
        x: A `Float` tensor of any shape.
        alpha: The scale of the negative part, which approaches `-alpha`. It is also the gradient at
            zero.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.elu(sg.tensor([-100.0, 3.0]), alpha=2).tolist()
    [-2.0, 3.0]
    """
    return bind(_ELU, x, alpha=arguments.number("elu", "alpha", alpha))


# With these, a standard normal input gives an output of mean 0 and variance 1.
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SELU = Unary(
    "selu",
    lambda xp, x: _elu(xp, x, _SELU_ALPHA) * _SELU_SCALE,
    lambda g, x: _elu_vjp(g, x, _SELU_ALPHA) * _SELU_SCALE,
)


def selu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the scaled exponential linear unit, about `1.0507 * elu(x, 1.6733)`.

    A standard normal input gives an output of mean 0 and variance 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.selu(sg.tensor([-100.0, 0.0, 1.0])).tolist()]
    [-1.7581, 0.0, 1.0507]
    """
    return bind(_SELU, x)


def _mish_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    x = x.clip(-SATURATED, SATURATED)
    soft = softplus(x)
    one_minus_square = 4 * sigmoid(2 * soft) * sigmoid(-2 * soft)  # of the gate, even near 1
    return g * (soft.tanh() + x * sigmoid(x) * one_minus_square)


_MISH = Unary("mish", lambda xp, x: gated(xp, x, xp.tanh(special.softplus(xp, x))), _mish_vjp)


def mish(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the Mish activation, `x * tanh(softplus(x))`.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.mish(sg.tensor([-1.0, 0.0, 1.0])).tolist()]
    [-0.3034, 0.0, 0.8651]
    """
    return bind(_MISH, x)


_LOG_SIGMOID = Unary(
    "log_sigmoid", lambda xp, x: -special.softplus(xp, -x), lambda g, x: g * sigmoid(-x)
)


def log_sigmoid(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `log(sigmoid(x))`, and stays finite where the sigmoid rounds to zero.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.log_sigmoid(sg.tensor([-1000.0, 0.0])).tolist()]
    [-1000.0, -0.6931]
    """
    return bind(_LOG_SIGMOID, x)


_RELU6 = Unary(
    "relu6",
    lambda xp, x: xp.minimum(xp.maximum(x, 0), 6),
    lambda g, out: ((out <= 0) | (out >= 6)).where(0, g),
    dtypes.numeric,
    absorbs=True,
)


def relu6(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Clips each element to the range from 0 to 6. At either bound the gradient is zero.

    Args:
        x: A `Float` or `Int` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.relu6(sg.tensor([-1.0, 2.0, 9.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    return bind(_RELU6, x)


def _hardsigmoid(xp: Namespace, x: Array) -> Array:
    return xp.clip(x + 3, 0, 6) / 6


_HARDSIGMOID = Unary(
    "hardsigmoid", _hardsigmoid, lambda g, x: (x.abs() < 3).where(g / 6, 0), absorbs=True
)


def hardsigmoid(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `relu6(x + 3) / 6`, which rises in a straight line from 0 at -3 to 1 at 3.

    At -3 and at 3 the gradient is zero.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.hardsigmoid(sg.tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return bind(_HARDSIGMOID, x)


_HARDSWISH = Unary(
    "hardswish",
    lambda xp, x: gated(xp, x, _hardsigmoid(xp, x)),
    lambda g, x: (x <= -3).where(0, g * (x >= 3).where(1, x / 3 + 0.5)),
)


def hardswish(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes `x * hardsigmoid(x)`. The gradient is 0 at -3, and 1 at 3.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.hardswish(sg.tensor([-1.5, 4.0])).tolist()
    [-0.375, 4.0]
    """
    return bind(_HARDSWISH, x)


def _infer_glu(op: str, x: TensorSpec, *, axis: int) -> Inferred:
    dtypes.floating(op, x.dtype)
    position = shapes.axis_index(op, x.shape, arguments.integer(op, axis))
    if isinstance(size := x.shape[position], int) and size % 2:
        raise ShapeError(
            f"{op}: axis {axis} of {shapes.show(x.shape)} has the odd size {size}: "
            "it must hold the values and then as many gates"
        )
    return x.with_shape(shapes.resized(x.shape, position, size // 2)), {"axis": position}


def _glu(x: AnyTensor, axis: int) -> AnyTensor:
    values, gates = x.split(2, axis)
    return values * sigmoid(gates)


_GLU = Primitive("glu", _infer_glu, decompose=_glu)


def glu(x: Tensor[Any, E, D, P], /, axis: int = -1) -> Tensor[AnyShape, E, D, P]:
    """Computes the gated linear unit: the first half of `x` times the sigmoid of the second half.

    Args:
        x: A `Float` tensor that holds the values, and then as many gates, along `axis`.
        axis: The axis to split. Its size must be even.

    Returns:
        A tensor with the shape of `x`, but of half the size along `axis`.

    >>> sg.glu(sg.tensor([[2.0, 6.0, 0.0, 100.0]])).tolist()
    [[1.0, 6.0]]
    """
    return bind(_GLU, x, axis=axis)
