"""Norms, variance and standard deviation."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.primitive import Primitive, Rule
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments, reduce
from shapegrad._ops.distinct import reduce_array, reduce_tensor
from shapegrad._ops.families import absorbed, no_slope, reduction, times_slope, with_axes
from shapegrad._ops.reduce import extreme_vjp
from shapegrad._ops.rescaling import inverse_scale, reference_inverse_scale, rescaled
from shapegrad._ops.select import divided_or_zero
from shapegrad._ops.unary import abs_vjp, sqrt
from shapegrad._rules import shapes
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._rules.symbols import Symbolic
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, Tensor

__all__ = ["norm", "std", "var"]


def centred(x: AnyTensor, axes: Sizes) -> AnyTensor:
    """`x` minus its mean. A second pass removes the rounding error of the first mean."""
    nearly = x - x.mean(axes, True)
    return nearly - nearly.mean(axes, True)


def _divisor(op: str, count: int, ddof: float) -> dict[str, Any]:
    divisor = count - arguments.bounded(op, "ddof", ddof)
    return {"divisor": divisor if is_exploring() else max(divisor, 0)}


def _squares(x: AnyTensor, axes: Sizes, centres: bool) -> AnyTensor:
    return (centred(x, axes) if centres else x).square().sum(axes, True)


def _rescaled_variance(
    x: AnyTensor, axes: Sizes, divisor: float, takes_root: bool, centres: bool
) -> AnyTensor:
    values, _, factor = rescaled(x, axes, centres)
    variance = _squares(values, axes, centres) / divisor
    return sqrt(variance) / factor if takes_root else variance / factor / factor


# The native kernel rescales only the lines whose plain sum of squares has left the dtype's range.
_FINISH = Primitive(
    "finish_variance",
    lambda op, squares, x, **params: squares,
    Kernel("finish_variance"),
    decompose=_rescaled_variance,
)


def _variance(
    x: AnyTensor, axes: Sizes, divisor: float, takes_root: bool, centres: bool = True
) -> AnyTensor:
    """The variance or its root, with the axes kept. It overflows or underflows only if the exact
    result does."""
    if _FINISH.name not in x._spec.backend.native_kernels:
        return _rescaled_variance(x, axes, divisor, takes_root, centres)
    params = {"axes": axes, "divisor": divisor, "takes_root": takes_root, "centres": centres}
    return bind(_FINISH, _squares(x, axes, centres), x, **params)


def root_mean_square(x: AnyTensor) -> AnyTensor:
    """The root mean square of all elements, for use in a decomposition: it has no `vjp`."""
    return _variance(x, tuple(range(x.ndim)), x.size, takes_root=True, centres=False).squeeze()


def _variance_reduction(name: str, takes_root: bool, vjp: Rule) -> Primitive:
    def decompose(x: AnyTensor, axes: Sizes, keepdims: bool, divisor: float) -> AnyTensor:
        return reduce_tensor(
            x, axes, keepdims, lambda once, n: _variance(once, axes, divisor / n, takes_root)
        )

    return reduction(name, decompose, vjp, settings=_divisor)


_TIMES_DIFFERENCE = Primitive(
    "times_difference",
    lambda op, g, a, b: a,
    Kernel("times_difference"),
    decompose=lambda g, a, b: times_slope(g, a - b),
)


def _times_centred(g: AnyTensor, nearly: AnyTensor, axes: Sizes) -> AnyTensor:
    """The second pass of `centred`, and the product with a reduced gradient, in one kernel."""
    return bind(
        _TIMES_DIFFERENCE, with_axes(g, nearly.shape, axes), nearly, nearly.mean(axes, True)
    )


def _var_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes, divisor: float) -> AnyTensor:
    # A constant has no deviations, even if it is so large that its mean overflows.
    nearly = absorbed(x - x.mean(axes, True), with_axes(out, x.shape, axes))
    return _times_centred(g / (divisor / 2), nearly, axes)


def _std_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes, divisor: float) -> AnyTensor:
    factor = inverse_scale(out)
    scaled = x * with_axes(factor, x.shape, axes)
    nearly = scaled - scaled.mean(axes, True)
    return _times_centred(divided_or_zero(g / divisor, out * factor), nearly, axes)


_VAR = _variance_reduction("var", False, _var_vjp)
_STD = _variance_reduction("std", True, _std_vjp)


# Generated overloads: reduction
@overload
def var(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> Tensor[Any, E, D, P]: ...
@overload
def var(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def var(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> Tensor[AnyShape, E, D, P]: ...
def var(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> AnyTensor:
    """Computes the variance over some axes, `sum((x - mean(x))**2) / (n - ddof)` of `n` elements.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.
        ddof: What is subtracted from `n` in the divisor, at least 0. Pass 1 for the unbiased
            estimate, which is PyTorch's default.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> x = sg.tensor([1.0, 3.0])
    >>> x.var().item(), x.var(ddof=1).item()
    (1.0, 2.0)
    """
    return bind(_VAR, x, axis=axis, keepdims=keepdims, ddof=ddof)


# Generated overloads: reduction
@overload
def std(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> Tensor[Any, E, D, P]: ...
@overload
def std(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def std(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> Tensor[AnyShape, E, D, P]: ...
def std(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> AnyTensor:
    """Computes the standard deviation over some axes, which is the square root of `var`.

    Where it is zero, so is the gradient.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.
        ddof: What is subtracted from the number of elements in the divisor, at least 0. Pass 1 for
            PyTorch's default.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([[1.0, 5.0], [2.0, 2.0]]).std(1).tolist()
    [2.0, 0.0]
    """
    return bind(_STD, x, axis=axis, keepdims=keepdims, ddof=ddof)


@kernel("vector_norm")
def _NORM_KERNEL(xp: Namespace, x: Array, axes: Sizes, keepdims: bool, order: float) -> Array:
    """Divides by the dominant element first, so that no power overflows unless the norm does."""

    def norms(once: Array, repeats: int) -> Array:
        sizes = xp.abs(once).astype(xp.float64, copy=False)
        extreme = (xp.sum if not x.size else xp.max if order > 0 else xp.min)(
            sizes, axes, keepdims=True
        )
        # Dividing by a power of two is exact, but its high powers would overflow.
        scale = 1 / reference_inverse_scale(xp, extreme) if 0 < order <= 2 else extreme
        scale = xp.where(xp.isfinite(scale) & (scale > 0), scale, 1)
        total = xp.sum((sizes / scale) ** order, axes, keepdims=True) * repeats
        root = 1 / order if x.size else order  # for no elements and `inf`, `0 ** 0` would be 1
        return (total**root * scale).astype(x.dtype)

    return reduce_array(xp, x, axes, keepdims, norms)


def _order(op: str, count: int, ord: float) -> dict[str, Any]:
    order = arguments.number(op, "ord", ord)
    if isinstance(order, float) and math.isnan(order):
        raise ValueError("norm: ord must be a number or an infinity, got nan")
    return {"order": order}


def _norm_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes, order: float) -> AnyTensor:
    slope = x.sign() if order == 1 else divided_or_zero(x, with_axes(out, x.shape, axes))
    if order < 1:  # the power would be infinite at zero
        slope = slope.sign() * slope.abs().masked_fill(slope == 0, 1) ** (order - 1)
    elif order not in (1, 2):
        slope = slope.sign() * slope.abs() ** (order - 1)
    return slope * with_axes(g, x.shape, axes)


_NORM = reduction("norm", _NORM_KERNEL, _norm_vjp, settings=_order)


def _extreme_norm(name: str, extreme: Rule) -> Primitive:
    def decompose(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
        return reduce_tensor(x, axes, keepdims, lambda once, _: extreme(once.abs(), axes, True))

    def vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes) -> AnyTensor:
        return abs_vjp(extreme_vjp(g, x.abs(), out, axes), x)

    return reduction(name, decompose, vjp, shape_rule=shapes.selected)


# The orders that are defined as limits, and cannot be computed as a sum of powers.
_LIMITS = {
    math.inf: _extreme_norm("max_norm", reduce.max),
    -math.inf: _extreme_norm("min_norm", reduce.min),
    0: reduction(
        "zero_norm",
        lambda x, axes, keepdims: (x != 0).sum(axes, keepdims).astype(x.dtype),
        no_slope,
    ),
}


# Generated overloads: reduction
@overload
def norm(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ord: float = 2
) -> Tensor[Any, E, D, P]: ...
@overload
def norm(
    x: Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ord: float = 2,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def norm(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> Tensor[AnyShape, E, D, P]: ...
def norm(
    x: AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> AnyTensor:
    """Computes the vector norm over some axes, `sum(abs(x) ** ord) ** (1 / ord)`.

    An element of zero gets a gradient of zero. Unlike in PyTorch, the argument after `x` is the
    axis, and not the order.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.
        ord: The order, which may be any number. `inf` gives the largest absolute value, `-inf` the
            smallest, and 0 the number of elements that are not zero.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> [sg.tensor([3.0, 0.0, -4.0]).norm(ord=p).item() for p in (2, 1, 0, np.inf)]
    [5.0, 7.0, 2.0, 4.0]
    """
    is_limit = isinstance(ord, SCALAR_TYPES) and not isinstance(ord, Symbolic) and ord in _LIMITS
    if is_limit and (ord != math.inf or 0 not in checked_tensor("norm", x).shape):
        return bind(_LIMITS[ord], x, name="norm", axis=axis, keepdims=keepdims)
    return bind(_NORM, x, axis=axis, keepdims=keepdims, ord=ord)
