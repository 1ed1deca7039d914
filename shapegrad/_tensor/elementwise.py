"""Functions of each element of one tensor. The plugin finds them here by itself."""

from __future__ import annotations

from typing import Literal

from shapegrad._ops import activations, arithmetic, operands, unary
from shapegrad._ops.operands import Scalar
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import D, E, P, S


def abs(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.abs(t.unwrap("abs", x)))


def square(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.square(t.unwrap("square", x)))


def sqrt(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.sqrt(t.unwrap("sqrt", x)))


def rsqrt(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """`1 / sqrt(x)`."""
    return t.Tensor(unary.rsqrt(t.unwrap("rsqrt", x)))


def reciprocal(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.reciprocal(t.unwrap("reciprocal", x)))


def exp(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.exp(t.unwrap("exp", x)))


def exp2(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.exp2(t.unwrap("exp2", x)))


def expm1(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """`exp(x) - 1`, exact near zero."""
    return t.Tensor(unary.expm1(t.unwrap("expm1", x)))


def log(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.log(t.unwrap("log", x)))


def log2(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.log2(t.unwrap("log2", x)))


def log1p(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """`log(1 + x)`, exact near zero."""
    return t.Tensor(unary.log1p(t.unwrap("log1p", x)))


def sin(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.sin(t.unwrap("sin", x)))


def cos(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.cos(t.unwrap("cos", x)))


def tanh(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.tanh(t.unwrap("tanh", x)))


def erf(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.erf(t.unwrap("erf", x)))


def sign(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """-1, 0 or 1. The gradient is zero, as it is for the four ways to round."""
    return t.Tensor(unary.sign(t.unwrap("sign", x)))


def floor(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.floor(t.unwrap("floor", x)))


def ceil(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.ceil(t.unwrap("ceil", x)))


def round(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """To the nearest whole number, and a half to the even one."""
    return t.Tensor(unary.round(t.unwrap("round", x)))


def trunc(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(unary.trunc(t.unwrap("trunc", x)))


def relu(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(activations.relu(t.unwrap("relu", x)))


def sigmoid(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    return t.Tensor(activations.sigmoid(t.unwrap("sigmoid", x)))


def silu(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """`x * sigmoid(x)`."""
    return t.Tensor(activations.silu(t.unwrap("silu", x)))


def softplus(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]:
    """`log(1 + exp(x))`, without overflow."""
    return t.Tensor(activations.softplus(t.unwrap("softplus", x)))


def gelu(
    x: t.Tensor[S, E, D, P], /, approximate: Literal["none", "tanh"] = "none"
) -> t.Tensor[S, E, D, P]:
    return t.Tensor(activations.gelu(t.unwrap("gelu", x), approximate))


def leaky_relu(x: t.Tensor[S, E, D, P], /, negative_slope: float = 0.01) -> t.Tensor[S, E, D, P]:
    slope = operands.number("leaky_relu", "the slope", negative_slope)
    return t.Tensor(activations.leaky_relu(t.unwrap("leaky_relu", x), slope))


def affine(x: t.Tensor[S, E, D, P], /, mul: Scalar, add: Scalar) -> t.Tensor[S, E, D, P]:
    """`x * mul + add`, as one operation."""
    return t.Tensor(arithmetic.affine(t.unwrap("affine", x), mul, add))


def nan_to_num(
    x: t.Tensor[S, E, D, P],
    /,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> t.Tensor[S, E, D, P]:
    """Replaces NaN and the infinities, those by default with the largest finite numbers."""
    fills = [
        n if n is None else operands.number("nan_to_num", "a fill", n)
        for n in (nan, posinf, neginf)
    ]
    return t.Tensor(unary.nan_to_num(t.unwrap("nan_to_num", x), *fills))
