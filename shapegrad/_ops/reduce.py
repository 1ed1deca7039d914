"""Reductions. `axis=None` means all axes.

With `keepdims=True` the shape is declared `Any`, so that to pyright too, `x - x.mean(...)` has the
shape of `x`.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Literal, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.distinct import reduce_array
from shapegrad._ops.families import SUM, accumulator, fused, in_shape, reduction, spread, with_axes
from shapegrad._ops.join import stack
from shapegrad._ops.move import inverse
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, bool_, f32, i64
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, F, P, Tensor

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]


# Generated overloads: summing
@overload
def sum(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, F, D, P]: ...
@overload
def sum(
    x: Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], F, D, P]: ...
@overload
def sum(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def sum(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, Any, D, P]: ...
def sum(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the sum of the elements over some axes.

    An empty tuple of axes reduces none, whereas in PyTorch it reduces all.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes. It is `i64` for an `Int` or `Bool`
        input.

    >>> x = sg.tensor([[1, 2, 3], [4, 5, 6]])
    >>> x.sum().item(), x.sum(0).tolist(), x.sum(1, keepdims=True).tolist()
    (21, [5, 7, 9], [[6], [15]])
    """
    return bind(SUM, x, axis=axis, keepdims=keepdims)


def _mean(x: AnyTensor, axes: Sizes, keepdims: bool, count: int) -> AnyTensor:
    total = sum(x, axes, keepdims)
    return (total.astype(f32) if x.dtype is bool_ else total) / count


_MEAN = reduction(
    "mean",
    _mean,
    lambda g, spec, axes, count: spread(g / count, spec, axes),
    dtypes.averaged,
    settings=lambda op, count: {"count": count},
    jvp=linear,
)


# Generated overloads: summing
@overload
def mean(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, F, D, P]: ...
@overload
def mean(
    x: Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], F, D, P]: ...
@overload
def mean(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def mean(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, Any, D, P]: ...
def mean(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the arithmetic mean of the elements over some axes.

    The mean of no elements is NaN. An empty tuple of axes reduces none, whereas in PyTorch it
    reduces all.

    Args:
        x: A `Float`, `Complex` or `Bool` tensor. Convert an `Int` tensor with `astype` first.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes. For a `Bool` input it is the
        fraction that is true, in `f32`.

    >>> sg.tensor([[1.0, 2.0], [3.0, 5.0]]).mean(1).tolist()
    [1.5, 4.0]
    >>> sg.tensor([True, False, True, True]).mean().item()
    0.75
    """
    return bind(_MEAN, x, axis=axis, keepdims=keepdims)


@kernel("prod")
def _PROD_KERNEL(xp: Namespace, x: Array, axes: Sizes, keepdims: bool) -> Array:
    product = xp.prod(x, axes, dtype=accumulator(xp, x), keepdims=keepdims)
    return product.astype(x.dtype) if x.dtype.kind in "fc" else product


def _prod_vjp(g: AnyTensor, x: AnyTensor, axes: Sizes) -> AnyTensor:
    order = (*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    moved = x.permute(order)
    factors = in_shape((math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]), moved)
    grad = _times_the_others(in_shape((1, *factors.shape[1:]), g), factors)
    return in_shape(moved.shape, grad).permute(inverse(order))


def _times_the_others(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    """For each row of `x`, `g` times all other rows. It multiplies in pairs and never divides,
    so a zero is exact to every order."""
    count, *rest = x.shape
    if count <= 1:
        return g[:count]
    even = x.pad([(0, 1)] + [(0, 0)] * len(rest), constant_values=1) if count % 2 else x
    a, b = even[::2], even[1::2]
    outer = _times_the_others(g, a * b)
    return in_shape(even.shape, stack([outer * b, outer * a], 1))[:count]


_PROD_BACKWARD = fused("prod_backward", lambda a, b, axes: _prod_vjp(b, a, axes), batch=None)
_PROD = reduction(
    "prod",
    _PROD_KERNEL,
    lambda g, x, axes: bind(_PROD_BACKWARD, x, g, axes=axes),
    dtypes.or_complex(dtypes.summed),
)


# Generated overloads: summing
@overload
def prod(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, F, D, P]: ...
@overload
def prod(
    x: Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], F, D, P]: ...
@overload
def prod(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def prod(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, Any, D, P]: ...
def prod(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes the product of the elements over some axes.

    The product of no elements is 1. The gradient is right where elements are zero.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes. It is `i64` for an `Int` or `Bool`
        input.

    >>> sg.tensor([[1, 2, 3], [4, 5, 6]]).prod(1).tolist()
    [6, 120]
    """
    return bind(_PROD, x, axis=axis, keepdims=keepdims)


def _by_namespace(name: str) -> Kernel:
    return Kernel(name, lambda xp, x, axes, keepdims: getattr(xp, name)(x, axes, keepdims=keepdims))


def extreme_vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axes: Sizes) -> AnyTensor:
    """The gradient of `max` or `min`, which equal extremes share."""
    is_best = (x == with_axes(out, x.shape, axes)) | x.isnan()
    ties = sum(is_best.astype(x.dtype), axes, True)
    return is_best.where(with_axes(g, x.shape, axes) / ties, 0)


_MAX = reduction("max", _by_namespace("max"), extreme_vjp, dtypes.computable, shapes.selected)
_MIN = reduction("min", _by_namespace("min"), extreme_vjp, dtypes.computable, shapes.selected)


# Generated overloads: reduction
@overload
def max(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, E, D, P]: ...
@overload
def max(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def max(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def max(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Finds the largest element over some axes.

    It gives the values alone, as PyTorch's `amax` does: `argmax` gives the indices. Equal maxima
    share the gradient, and a NaN among the elements gives NaN.

    Args:
        x: A `Float`, `Int` or `Bool` tensor that is not empty along the reduced axes.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([[1, 9, 3], [4, 5, 6]]).max(1).tolist()
    [9, 6]
    >>> sg.grad(sg.max)(sg.tensor([2.0, 0.0, 2.0])).tolist()
    [0.5, 0.0, 0.5]
    """
    return bind(_MAX, x, axis=axis, keepdims=keepdims)


# Generated overloads: reduction
@overload
def min(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, E, D, P]: ...
@overload
def min(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def min(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def min(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Finds the smallest element over some axes.

    It gives the values alone, as PyTorch's `amin` does: `argmin` gives the indices. Equal minima
    share the gradient, and a NaN among the elements gives NaN.

    Args:
        x: A `Float`, `Int` or `Bool` tensor that is not empty along the reduced axes.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> sg.tensor([[1, 9, 3], [4, 5, 6]]).min(0).tolist()
    [1, 5, 3]
    """
    return bind(_MIN, x, axis=axis, keepdims=keepdims)


def _truth_dtype(op: str, dtype: type[DType]) -> type[DType]:
    dtypes.computable(op, dtype)
    return bool_


_ANY = reduction("any", _by_namespace("any"), None, _truth_dtype)
_ALL = reduction("all", _by_namespace("all"), None, _truth_dtype)


# Generated overloads: truth
@overload
def any(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, bool_, D, P]: ...
@overload
def any(
    x: Tensor[Any, Any, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], bool_, D, P]: ...
@overload
def any(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, bool_, D, P]: ...
def any(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Tests whether any element over some axes is true, or not zero.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A `bool_` tensor with the shape of `x` without the reduced axes. It is false where there are
        no elements.

    >>> sg.tensor([[0, 0], [0, 3]]).any(1).tolist()
    [False, True]
    """
    return bind(_ANY, x, axis=axis, keepdims=keepdims)


# Generated overloads: truth
@overload
def all(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, bool_, D, P]: ...
@overload
def all(
    x: Tensor[Any, Any, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], bool_, D, P]: ...
@overload
def all(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, bool_, D, P]: ...
def all(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Tests whether all elements over some axes are true, or not zero.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A `bool_` tensor with the shape of `x` without the reduced axes. It is true where there are
        no elements.

    >>> sg.tensor([[1, 2], [0, 3]]).all(1).tolist()
    [True, False]
    """
    return bind(_ALL, x, axis=axis, keepdims=keepdims)


def _infer_arg_reduction(op: str, x: TensorSpec, *, axis: int | None, keepdims: bool) -> Inferred:
    dtypes.computable(op, x.dtype)
    axis = None if axis is None else arguments.integer(op, axis)
    keepdims = arguments.flag(op, "keepdims", keepdims)
    out = x.with_shape(shapes.selected(op, x.shape, axis, keepdims)).with_dtype(i64)
    return out, {"axis": axis, "keepdims": keepdims}


def _batch_arg_reduction(batch: Batch, x: AnyTensor, axis: int | None, call: Call) -> Any:
    if axis is not None:
        return batch.rebind(x, axis=axis % (x.ndim - 1) + 1)
    rows = x.reshape((batch.size, math.prod(x.shape[1:])))
    found = batch.rebind(rows, gives=[(batch.size,)], axis=1, keepdims=False)
    return found.reshape((batch.size, *call.outputs[0].shape))


def _arg_reduction(name: str) -> Primitive:
    def reference(xp: Namespace, x: Array, axis: int | None, keepdims: bool) -> Array:
        def first(once: Array, repeats: int) -> Array:
            found = getattr(xp, name)(once, axis, keepdims=True)
            if axis is not None or once is x:
                return found
            places = (
                found // math.prod(once.shape[i + 1 :]) % size * math.prod(x.shape[i + 1 :])
                for i, size in enumerate(once.shape)
            )
            return functools.reduce(operator.add, places)

        axes = shapes.axis_indices(name, x.shape, axis)
        return reduce_array(xp, x, axes, keepdims, first)

    return Primitive(
        name, _infer_arg_reduction, Kernel(name, reference), batch=_batch_arg_reduction
    )


_ARGMAX, _ARGMIN = _arg_reduction("argmax"), _arg_reduction("argmin")


def argmax(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> Tensor[AnyShape, i64, D, P]:
    """Finds the index of the largest element along an axis.

    Of equal maxima it gives the first. If there is a NaN, it gives the first NaN.

    Args:
        x: A `Float`, `Int` or `Bool` tensor that is not empty along the axis.
        axis: The axis to search along, or `None` for an index into the flattened tensor.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        An `i64` tensor with the shape of `x` without the reduced axes.

    >>> x = sg.tensor([[1, 7, 7], [9, 5, 6]])
    >>> x.argmax(1).tolist(), x.argmax().item()
    ([1, 0], 3)
    """
    return bind(_ARGMAX, x, axis=axis, keepdims=keepdims)


def argmin(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> Tensor[AnyShape, i64, D, P]:
    """Finds the index of the smallest element along an axis.

    Of equal minima it gives the first. If there is a NaN, it gives the first NaN.

    Args:
        x: A `Float`, `Int` or `Bool` tensor that is not empty along the axis.
        axis: The axis to search along, or `None` for an index into the flattened tensor.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        An `i64` tensor with the shape of `x` without the reduced axes.

    >>> x = sg.tensor([[3, 3, 7], [9, 1, 6]])
    >>> x.argmin(1).tolist(), x.argmin().item()
    ([0, 1], 4)
    """
    return bind(_ARGMIN, x, axis=axis, keepdims=keepdims)
