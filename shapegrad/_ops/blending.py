"""Interpolating, and copying a sign."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, overload

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core.bind import bind
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Inferred
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops.families import Elementwise, binary, no_slope, times_slope
from shapegrad._ops.select import maximum
from shapegrad._rules import dtypes, shapes
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor, typed_like

__all__ = ["copysign", "lerp"]

_COPYSIGN = binary(
    "copysign",
    lambda xp, a, b: xp.copysign(a, b),
    lambda g, a, out: times_slope(g, a.sign() * out.sign()),
    no_slope,
    takes=dtypes.floating,
    absorbs=True,
)


@typed_like(maximum)
def copysign(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Returns the magnitude of `a` with the sign of `b`, where -0.0 counts as negative.

    The gradient is zero for `b`, and for `a` where `a` is 0.

    Args:
        a: A `Float` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> sg.copysign(2, sg.tensor([-0.0, 5.0])).tolist()
    [-2.0, 2.0]
    """
    return bind(_COPYSIGN, a, b)


def _infer_lerp(op: str, start: TensorSpec, end: TensorSpec, weight: TensorSpec) -> Inferred:
    dtypes.floating(op, start.dtype)
    shape = shapes.broadcast(op, shapes.broadcast(op, start.shape, end.shape), weight.shape)
    return alike(op, start, end, weight).with_shape(shape)


def _lerp(xp: Namespace, start: Array, end: Array, weight: Array | float) -> Array:
    # Measuring from the nearer end gives that end exactly.
    step, weight = end - start, xp.asarray(weight, start.dtype)
    return xp.where(weight < 0.5, start + weight * step, end - (1 - weight) * step)


_LERP = Elementwise(
    "lerp",
    _infer_lerp,
    Kernel("lerp", _lerp),
    [
        lambda g, weight: times_slope(g, 1 - weight),
        lambda g, weight: times_slope(g, weight),
        lambda g, start, end: times_slope(g, end - start),
    ],
    numbers=("end", "weight"),
    absorbs=True,
)

# With one weight for all elements, as in a moving average, the kernel finds the nearer end once.
_LERP_BY = replace(_LERP, kernel=Kernel("lerp_by", _lerp), keeps_numbers=True)


@overload
def lerp(start: Tensor[S, E, D, P], /, end: Scalar, weight: Scalar) -> Tensor[S, E, D, P]: ...
@overload
def lerp(
    start: Tensor[Any, E, D, Any],
    /,
    end: Tensor[Any, E, D, Any] | Scalar,
    weight: Tensor[Any, E, D, Any] | Scalar,
) -> Tensor[AnyShape, E, D, Any]: ...
def lerp(start: AnyTensor, /, end: AnyTensor | Scalar, weight: AnyTensor | Scalar) -> AnyTensor:
    """Interpolates linearly, as `start + weight * (end - start)`.

    Args:
        start: A `Float` tensor, which is the result for a weight of 0.
        end: The result for a weight of 1: a tensor of the same dtype, or a number.
        weight: A tensor of the same dtype, or a number. Below 0 and above 1 it extrapolates.

    Returns:
        A tensor of the shape that the three broadcast to.

    >>> sg.lerp(sg.tensor([0.0, 4.0]), sg.tensor([8.0, 8.0]), 0.25).tolist()
    [2.0, 5.0]
    """
    is_average = type(weight) is float and isinstance(end, Tensor)
    return bind(_LERP_BY if is_average else _LERP, start, end, weight)
