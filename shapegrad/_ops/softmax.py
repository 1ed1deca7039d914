"""Softmax, its logarithm, and `logsumexp`."""

from __future__ import annotations

from typing import Any, Literal, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, Run, kernel
from shapegrad._core.batching import along_axis
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments
from shapegrad._ops.distinct import reduce_tensor
from shapegrad._ops.families import fused, reduction, times_slope, with_axes
from shapegrad._ops.select import divided_or_zero
from shapegrad._rules import shapes
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor

__all__ = ["log_softmax", "logsumexp", "softmax"]


def reference_log_softmax(xp: Namespace, x: Array, axis: int) -> Array:
    if x.size == 0:
        return x.copy()
    shifted = x - xp.max(x, axis, keepdims=True)
    total = xp.sum(xp.exp(shifted), axis, dtype=xp.float64, keepdims=True)
    return shifted - xp.log(total).astype(x.dtype)


def _infer(op: str, x: TensorSpec, *, axis: int) -> Inferred:
    return floats(op, x), {"axis": shapes.axis_index(op, x.shape, arguments.integer(op, axis))}


def _normalising(name: str, forward: Run, derivative: Rule, jvp: Rule) -> Primitive:
    """`derivative(a, b, axis)` takes the output's gradient, and the output."""
    backward = fused(f"{name}_backward", derivative, along_axis)
    vjp = [lambda g, out, axis: bind(backward, g, out, axis=axis)]
    return Primitive(name, _infer, Kernel(name, forward), vjp, jvp=[jvp], batch=along_axis)


def _minus_expectation(t: AnyTensor, probs: AnyTensor, axis: int) -> AnyTensor:
    return t - times_slope(probs, t).sum(axis, True)


_SOFTMAX = _normalising(
    "softmax",
    lambda xp, x, axis: xp.exp(reference_log_softmax(xp, x, axis)),
    lambda a, b, axis: b * (a - (a * b).sum(axis, True)),
    lambda t, out, axis: times_slope(out, _minus_expectation(t, out, axis)),
)
_LOG_SOFTMAX = _normalising(
    "log_softmax",
    reference_log_softmax,
    lambda a, b, axis: a - b.exp() * a.sum(axis, True),
    lambda t, out, axis: _minus_expectation(t, out.exp(), axis),
)


def softmax(x: Tensor[S, E, D, P], /, axis: int = -1) -> Tensor[S, E, D, P]:
    """Computes `exp(x) / sum(exp(x))` along an axis, without overflow.

    An element of `-inf` gets the probability 0. If all along the axis are `-inf`, they give NaN.

    Args:
        x: The logits: a `Float` tensor with at least one axis.
        axis: The axis along which the result sums to 1.
            The default is the last axis. PyTorch's is 0 for an input of three axes, and 1 for more.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.tensor([1.0, 2.0, -np.inf]).softmax().tolist()]
    [0.2689, 0.7311, 0.0]
    """
    return bind(_SOFTMAX, x, axis=axis)


def log_softmax(x: Tensor[S, E, D, P], /, axis: int = -1) -> Tensor[S, E, D, P]:
    """Computes `log(softmax(x, axis))`, and stays finite where the softmax rounds to zero.

    Args:
        x: The logits: a `Float` tensor with at least one axis.
        axis: The axis to normalise along.
            The default is the last axis. PyTorch's is 0 for an input of three axes, and 1 for more.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.tensor([0.0, 1000.0]).log_softmax().tolist()
    [-1000.0, 0.0]
    """
    return bind(_LOG_SOFTMAX, x, axis=axis)


@kernel("finite_max")
def _FINITE_MAX(xp: Namespace, x: Array, axes: Sizes, keepdims: bool) -> Array:
    largest = xp.max(x, axes, keepdims=True) if x.size else xp.sum(x, axes, keepdims=True)
    return xp.where(xp.isfinite(largest), largest, 0)


_SHIFT = reduction("finite_max", _FINITE_MAX, None)  # any constant would do, so it has no gradient


def _logsumexp(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    def reduce(once: AnyTensor, repeats: int) -> AnyTensor:
        shift = bind(_SHIFT, once, axis=axes, keepdims=True)
        total = (once - shift).exp().sum(axes, True)
        return (total if repeats == 1 else total * repeats).log() + shift

    return reduce_tensor(x, axes, keepdims, reduce)


def _logsumexp_vjp(g: AnyTensor, x: AnyTensor, axes: Sizes) -> AnyTensor:
    terms = (x - bind(_SHIFT, x, axis=axes, keepdims=True)).exp()
    return terms * divided_or_zero(with_axes(g, x.shape, axes), terms.sum(axes, True))


_LOGSUMEXP = reduction("logsumexp", _logsumexp, _logsumexp_vjp)


# Generated overloads: reduction
@overload
def logsumexp(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> Tensor[Any, E, D, P]: ...
@overload
def logsumexp(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def logsumexp(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def logsumexp(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    """Computes `log(sum(exp(x)))` over some axes, without overflow.

    If all the elements are `-inf`, the result is `-inf` and their gradient is zero.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis or axes to reduce, or `None` for all of them.
        keepdims: Whether the reduced axes stay in the result, with size 1.

    Returns:
        A tensor with the shape of `x` without the reduced axes.

    >>> [round(y, 4) for y in sg.tensor([[0.0, 0.0], [1000.0, -np.inf]]).logsumexp(1).tolist()]
    [0.6931, 1000.0]
    """
    return bind(_LOGSUMEXP, x, axis=axis, keepdims=keepdims)
