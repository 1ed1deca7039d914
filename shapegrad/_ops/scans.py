"""Running sums, products and maxima."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive, Rule, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments
from shapegrad._ops.families import accumulator, in_shape, times_either
from shapegrad._ops.move import flip
from shapegrad._ops.order import picking
from shapegrad._ops.recurrence import recurrence, shifted
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DTypeRule, i64
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, F, P, S, Tensor

__all__ = ["cummax", "cumprod", "cumsum", "logcumsumexp"]


def _batch(batch: Batch, x: AnyTensor, axis: int | None, call: Call) -> Any:
    return batch.rebind(x.reshape((batch.size, *call.outputs[0].shape)), axis=(axis or 0) + 1)


def _scan(
    name: str, accumulate: Callable[..., Array], dtype_rule: DTypeRule, vjp: Rule, jvp: Any
) -> Primitive:
    """A scan by `accumulate(xp, x, axis)`, which gets `x` in the widest dtype of its kind. With
    `axis=None` the tensor is flattened."""

    def infer(op: str, x: TensorSpec, *, axis: int | None) -> Inferred:
        out = x.with_dtype(dtype_rule(op, x.dtype))
        if axis is None:
            return out.with_shape((math.prod(x.shape),))
        return out, {"axis": shapes.axis_index(op, x.shape, arguments.integer(op, axis))}

    def reference(xp: Namespace, x: Array, axis: int | None) -> Array:
        is_exact = x.dtype.kind in "biu"
        wide = x.astype(accumulator(xp, x), copy=False)
        totals = accumulate(xp, wide.ravel() if axis is None else wide, axis or 0)
        return totals if is_exact else totals.astype(x.dtype, copy=False)

    return Primitive(name, infer, Kernel(name, reference), [vjp], jvp=jvp, batch=_batch)


_CUMSUM = _scan(
    "cumsum",
    lambda xp, x, axis: xp.cumsum(x, axis),
    dtypes.or_complex(dtypes.summed),
    lambda g, spec, axis: in_shape(spec.shape, flip(cumsum(flip(g, axis), axis), axis)),
    linear,
)


@overload
def cumsum(x: Tensor[S, F, D, P], /, axis: int) -> Tensor[S, F, D, P]: ...
@overload
def cumsum(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None
) -> Tensor[AnyShape, Any, D, P]: ...
def cumsum(x: AnyTensor, /, axis: int | None = None) -> AnyTensor:
    """Computes the running sum along an axis.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.
        axis: The axis to accumulate along, or `None` to flatten `x` first.

    Returns:
        A tensor with the shape of `x`, or a vector if `axis` is `None`. It is `i64` for an `Int` or
        `Bool` input.

    >>> x = sg.tensor([[1, 2], [3, 4]])
    >>> x.cumsum(1).tolist(), x.cumsum().tolist()
    ([[1, 3], [3, 7]], [1, 3, 6, 10])
    """
    return bind(_CUMSUM, x, axis=axis)


def _nonlinear_scan(
    name: str, accumulate: Callable[..., Array], dtype_rule: DTypeRule, slopes: Rule
) -> Primitive:
    """A scan whose derivatives are linear recurrences. `slopes(x, out, axis)` gives the partial
    derivatives of `out[i]` with respect to `out[i - 1]` and to `x[i]`."""

    def vjp(g: AnyTensor, x: AnyTensor, out: AnyTensor, axis: int | None) -> AnyTensor:
        links, own = slopes(in_shape(out.shape, x), out, axis or 0)
        return in_shape(x.shape, times_either(recurrence(links, g, axis or 0, backwards=True), own))

    def jvp(t: AnyTensor, x: AnyTensor, out: AnyTensor, axis: int | None) -> AnyTensor:
        links, own = slopes(in_shape(out.shape, x), out, axis or 0)
        return recurrence(links, times_either(in_shape(out.shape, t), own), axis or 0)

    return _scan(name, accumulate, dtype_rule, vjp, [jvp])


_CUMPROD = _nonlinear_scan(
    "cumprod",
    lambda xp, x, axis: xp.multiply.accumulate(x, axis),
    dtypes.summed,
    lambda x, out, axis: (x, shifted(out, axis, 1)),
)


@overload
def cumprod(x: Tensor[S, F, D, P], /, axis: int) -> Tensor[S, F, D, P]: ...
@overload
def cumprod(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None
) -> Tensor[AnyShape, Any, D, P]: ...
def cumprod(x: AnyTensor, /, axis: int | None = None) -> AnyTensor:
    """Computes the running product along an axis.

    The gradient is computed without division, so it is right where elements are zero.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        axis: The axis to accumulate along, or `None` to flatten `x` first.

    Returns:
        A tensor with the shape of `x`, or a vector if `axis` is `None`. It is `i64` for an `Int` or
        `Bool` input.

    >>> sg.tensor([2.0, 3.0, 0.0, 5.0]).cumprod().tolist()
    [2.0, 6.0, 0.0, 0.0]
    """
    return bind(_CUMPROD, x, axis=axis)


def _shares(x: AnyTensor, out: AnyTensor, axis: int) -> tuple[AnyTensor, AnyTensor]:
    """The parts of each sum of exponentials that come from the sum before it, and from its own
    element. Neither exceeds 1, and both are 0 in a sum of nothing but `-inf`."""
    total = out.masked_fill(out == -math.inf, 0)
    return (shifted(out, axis, -math.inf) - total).exp(), (x - total).exp()


_LOGCUMSUMEXP = _nonlinear_scan(
    "logcumsumexp", lambda xp, x, axis: xp.logaddexp.accumulate(x, axis), dtypes.floating, _shares
)


@overload
def logcumsumexp(x: Tensor[S, E, D, P], /, axis: int) -> Tensor[S, E, D, P]: ...
@overload
def logcumsumexp(x: Tensor[Any, E, D, P], /, axis: None = None) -> Tensor[AnyShape, E, D, P]: ...
def logcumsumexp(x: AnyTensor, /, axis: int | None = None) -> AnyTensor:
    """Computes `log(cumsum(exp(x), axis))` without overflow or underflow.

    An element of `-inf` adds nothing, and gets a gradient of zero.

    Args:
        x: A `Float` tensor of any shape.
        axis: The axis to accumulate along, or `None` to flatten `x` first.

    Returns:
        A tensor with the shape of `x`, or a vector if `axis` is `None`.

    >>> sg.tensor([-np.inf, -1000.0, 1000.0]).logcumsumexp().tolist()
    [-inf, -1000.0, 1000.0]
    """
    return bind(_LOGCUMSUMEXP, x, axis=axis)


@kernel("cummax")
def _CUMMAX_KERNEL(xp: Namespace, x: Array, axis: int) -> Array:
    values = xp.maximum.accumulate(x, axis)
    places = xp.arange(x.shape[axis], dtype=xp.int64).reshape((-1,) + (1,) * (x.ndim - 1 - axis))
    return values, xp.maximum.accumulate(xp.where((x == values) | (x != x), places, 0), axis)


def _infer_cummax(op: str, x: TensorSpec, *, axis: int) -> Inferred:
    dtypes.computable(op, x.dtype)
    axis = shapes.axis_index(op, x.shape, arguments.integer(op, axis))
    return [x, x.with_dtype(i64)], {"axis": axis}


_CUMMAX = picking("cummax", _infer_cummax, _CUMMAX_KERNEL)


def cummax(
    x: Tensor[S, E, D, P], /, axis: int = -1
) -> tuple[Tensor[S, E, D, P], Tensor[S, i64, D, P]]:
    """Finds the running maximum along an axis, and where it was reached.

    Of equal elements the latest counts, and gets the gradient. A NaN counts as the largest.

    Args:
        x: A `Float`, `Int` or `Bool` tensor with at least one axis.
        axis: The axis to run along.

    Returns:
        The largest values so far and their `i64` indices, both with the shape of `x`.

    >>> values, indices = sg.tensor([1, 3, 2, 3]).cummax()
    >>> values.tolist(), indices.tolist()
    ([1, 3, 3, 3], [0, 1, 1, 3])
    """
    values, indices = bind_several(_CUMMAX, x, axis=axis)
    return values, indices
