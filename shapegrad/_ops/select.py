"""Choosing between elements."""

from __future__ import annotations

import operator
from typing import Any, overload

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES, Scalar
from shapegrad._core.primitive import Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, alike, same_device
from shapegrad._ops import arguments
from shapegrad._ops.families import Elementwise, Unary, binary, fused_binary, operands
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import bool_
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor, typed_like
from shapegrad._types.tapes import NoneTape

__all__ = ["clip", "masked_fill", "maximum", "minimum", "nan_to_num", "where"]


def _infer_where(op: str, condition: TensorSpec, a: TensorSpec, b: TensorSpec) -> Inferred:
    dtypes.condition(op, condition.dtype)
    if a.is_number and b.is_number:
        return condition.with_dtype(dtypes.of_scalars(a.dtype, b.dtype))
    both = operands(op, a, b)
    out = same_device(op, condition, both).with_dtype(both.dtype)
    return out.with_shape(shapes.where(condition.shape, a.shape, b.shape))


_WHERE = Elementwise(
    "where",
    _infer_where,
    Kernel("where", lambda xp, condition, a, b: xp.where(condition, a, b), is_quiet=True),
    [
        None,
        lambda g, condition: where(condition, g, 0),
        lambda g, condition: where(condition, 0, g),
    ],
    numbers=("a", "b"),
    absorbs=True,
)


def where(
    condition: Tensor[Any, bool_, D, Any], a: AnyTensor | Scalar, b: AnyTensor | Scalar, /
) -> Tensor[AnyShape, Any, D, Any]:
    """Takes each element from `a` where the condition is true, and from `b` elsewhere.

    The operand that is not taken gets a gradient of zero at that position.

    Args:
        condition: A `bool_` tensor.
        a: A tensor, or a number.
        b: A tensor of the same dtype, or a number.

    Returns:
        A tensor of the shape that the three broadcast to. If `a` and `b` are both numbers, ints
        give `i64`, and a float gives `f32`.

    >>> x = sg.tensor([-1.0, 2.0, -3.0])
    >>> sg.where(x > 0, x, 0).tolist()
    [0.0, 2.0, 0.0]
    """
    return bind(_WHERE, condition, a, b)


def _infer_masked_fill(op: str, condition: TensorSpec, a: TensorSpec, x: TensorSpec) -> Inferred:
    x = same_device(op, x, condition)
    dtypes.mask(op, condition.dtype)
    x = alike(op, x, a)
    shapes.covered(op, x.shape, "the mask", condition.shape)
    shapes.covered(op, x.shape, "the value", a.shape)
    return x


MASKED_FILL = Elementwise(
    "masked_fill", _infer_masked_fill, _WHERE.kernel, _WHERE.vjp, numbers=["a"], absorbs=True
)


@overload
def masked_fill(
    x: Tensor[S, E, D, P], /, mask: Tensor[Any, bool_, D, NoneTape], value: Scalar
) -> Tensor[S, E, D, P]: ...
@overload
def masked_fill(
    x: Tensor[S, E, D, Any],
    /,
    mask: Tensor[Any, bool_, D, Any],
    value: Tensor[Any, E, D, Any] | Scalar,
) -> Tensor[S, E, D, Any]: ...
def masked_fill(x: AnyTensor, /, mask: AnyTensor, value: AnyTensor | Scalar) -> AnyTensor:
    """Replaces the elements of `x` where the mask is true with `value`.

    Args:
        x: A tensor of any shape and dtype.
        mask: A `bool_` tensor that broadcasts to the shape of `x`.
        value: A number, or a tensor of the dtype of `x` that broadcasts to its shape.

    Returns:
        A new tensor with the shape and dtype of `x`.

    >>> sg.zeros((2, 2)).masked_fill(sg.tensor([False, True]), -np.inf).tolist()
    [[0.0, -inf], [0.0, -inf]]
    """
    return bind(MASKED_FILL, mask, value, x)


def _winner_vjp(g: AnyTensor, loses: AnyTensor, ties: AnyTensor) -> AnyTensor:
    return where(loses, 0, where(ties, g * 0.5, g))


MAXIMUM = binary(
    "maximum",
    lambda xp, a, b: xp.maximum(a, b),
    lambda g, a, b: _winner_vjp(g, a < b, a == b),
    lambda g, a, b: _winner_vjp(g, b < a, b == a),
    takes=dtypes.computable,
    absorbs=True,
)
MINIMUM = binary(
    "minimum",
    lambda xp, a, b: xp.minimum(a, b),
    lambda g, a, b: _winner_vjp(g, a > b, a == b),
    lambda g, a, b: _winner_vjp(g, b > a, b == a),
    takes=dtypes.computable,
    absorbs=True,
)


@overload
def maximum(a: Tensor[S, E, D, P], b: Scalar, /) -> Tensor[S, E, D, P]: ...
@overload
def maximum(a: Scalar, b: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]: ...
@overload
def maximum(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any], /
) -> Tensor[AnyShape, E, D, Any]: ...
def maximum(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Takes the larger of each pair of elements.

    If the two are equal, each gets half of the gradient. If either is NaN, so is the result.

    Args:
        a: A `Float`, `Int` or `Bool` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> sg.maximum(sg.tensor([1, 5]), sg.tensor([3, 2])).tolist()
    [3, 5]
    """
    return bind(MAXIMUM, a, b)


@typed_like(maximum)
def minimum(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Takes the smaller of each pair of elements.

    If the two are equal, each gets half of the gradient. If either is NaN, so is the result.

    Args:
        a: A `Float`, `Int` or `Bool` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> sg.minimum(sg.tensor([1, 5]), 3).tolist()
    [1, 3]
    """
    return bind(MINIMUM, a, b)


def _infer_clip(op: str, x: TensorSpec, *bounds: TensorSpec) -> Inferred:
    dtypes.numeric(op, x.dtype)
    if not bounds:
        raise ValueError("clip: give min, max or both")
    x = alike(op, x, *bounds)
    for bound in bounds:
        shapes.covered(op, x.shape, "a bound", bound.shape)
    return x


def _one_bound(extreme: Primitive, is_beyond: Rule) -> Primitive:
    vjp = [
        lambda g, inputs: where(is_beyond(*inputs), 0, g),
        lambda g, inputs: where(is_beyond(*inputs), g, 0),
    ]
    return Elementwise(
        "clip",
        lambda op, x, b: _infer_clip(op, x, b),
        extreme.kernel,
        vjp,
        numbers=["b"],
        absorbs=True,
    )


_AT_LEAST, _AT_MOST = _one_bound(MAXIMUM, operator.lt), _one_bound(MINIMUM, operator.gt)
_CLIP = Elementwise(
    "clip",
    lambda op, x, low, high: _infer_clip(op, x, *filter(None, (low, high))),
    Kernel("clip", lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high)),
    [
        lambda g, x, low, high: where(maximum(x, low) > high, 0, where(x < low, 0, g)),
        lambda g, x, low, high: where(x < low, where(maximum(x, low) > high, 0, g), 0),
        lambda g, x, low, high: where(maximum(x, low) > high, g, 0),
    ],
    optional=("low", "high"),
    numbers=("low", "high"),
    absorbs=True,
)


@overload
def clip(
    x: Tensor[S, E, D, P], /, min: Scalar | None = None, max: Scalar | None = None
) -> Tensor[S, E, D, P]: ...
@overload
def clip(
    x: Tensor[S, E, D, Any],
    /,
    min: Tensor[Any, E, D, Any] | Scalar | None = None,
    max: Tensor[Any, E, D, Any] | Scalar | None = None,
) -> Tensor[S, E, D, Any]: ...
def clip(
    x: AnyTensor, /, min: AnyTensor | Scalar | None = None, max: AnyTensor | Scalar | None = None
) -> AnyTensor:
    """Limits each element to the range from `min` to `max`, as PyTorch's `clamp` does.

    At least one bound must be given. The gradient of `x` is 1 within the range and at the bounds.
    Beyond them it is 0, and a bound that is a tensor gets it instead. A NaN stays NaN.

    Args:
        x: A `Float` or `Int` tensor of any shape.
        min: The lower bound: a number, a tensor of the dtype of `x` that broadcasts to its shape,
            or `None` for no bound.
        max: The upper bound, in the same forms. If both are numbers, it may not be below `min`.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([-2.0, 0.5, 3.0]).clip(0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    if isinstance(min, SCALAR_TYPES) and isinstance(max, SCALAR_TYPES) and min > max:
        raise ValueError(f"clip: min is above max, {min} and {max}: swap them")
    if (min is None) != (max is None):
        return bind(_AT_MOST, x, max) if min is None else bind(_AT_LEAST, x, min)
    return bind(_CLIP, x, min, max)


_NAN_TO_NUM = Unary(
    "nan_to_num",
    lambda xp, x, nan, posinf, neginf: xp.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf),
    lambda g, x: where(x.isfinite(), g, 0),
    absorbs=True,
)


def nan_to_num(
    x: Tensor[S, E, D, P],
    /,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor[S, E, D, P]:
    """Replaces NaN and the infinities with finite numbers.

    The elements that are replaced get a gradient of zero.

    Args:
        x: A `Float` tensor of any shape.
        nan: The number that replaces NaN.
        posinf: The number that replaces `inf`, by default the largest finite one of the dtype.
        neginf: The number that replaces `-inf`, by default the lowest finite one of the dtype.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([1.0, np.nan, np.inf]).nan_to_num(posinf=100).tolist()
    [1.0, 0.0, 100.0]
    """
    nan = arguments.number("nan_to_num", "nan", nan)
    return bind(_NAN_TO_NUM, x, nan=nan, posinf=posinf, neginf=neginf)


def _divided_or_zero(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    is_zero = b == 0
    return where(is_zero, 0, a / where(is_zero, 1, b))


_DIVIDED_OR_ZERO = fused_binary("divided_or_zero", _divided_or_zero)


def divided_or_zero(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`a / b`, but 0 where `b` is: the derivative of a root, at its kink."""
    return bind(_DIVIDED_OR_ZERO, a, b)
