"""Scaling by powers of two, which rounds nothing, so that squares stay within a dtype's range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops.families import Unary, no_slope
from shapegrad._rules import shapes
from shapegrad._rules.shapes import Sizes
from shapegrad._types.annotations import AnyTensor


def reference_inverse_scale(xp: Namespace, x: Array) -> Array:
    tiny = float(np.finfo(x.dtype).tiny)
    return xp.exp2(-xp.floor(xp.log2(xp.clip(xp.abs(x), tiny, 1 / tiny))))


_INVERSE_SCALE = Unary("inverse_scale", reference_inverse_scale, None)


def inverse_scale(x: AnyTensor) -> AnyTensor:
    """For each element, the normal power of two that brings it nearest to 1. It is a constant."""
    return bind(_INVERSE_SCALE, x)


def _infer_shift_and_factor(
    op: str, x: TensorSpec, *, axes: Sizes, centres: bool, floor: float
) -> Inferred:
    return [x.with_shape(shapes.reduced(op, x.shape, axes, True))] * 2


def _shift_and_factor(
    x: AnyTensor, axes: Sizes, centres: bool, floor: float
) -> tuple[AnyTensor, AnyTensor]:
    low, high = (x.min(axes, True), x.max(axes, True)) if x.size else [x.sum(axes, True)] * 2
    # The shift is the point of the range that is nearest to zero, so no element grows. A constant
    # input becomes zero: if it were scaled down instead, `floor * factor` could underflow.
    shift = low.maximum(0).minimum(high) if centres else no_slope(low, low._spec)
    return shift, inverse_scale((high - shift).maximum(shift - low).maximum(floor))


# Any constants would give the same result, so they have no gradient.
_SHIFT_AND_FACTOR = Primitive(
    "rescaling", _infer_shift_and_factor, vjp=[None], decompose=_shift_and_factor
)


class Rescaled(NamedTuple):
    values: AnyTensor  # `(x - shift) * factor`
    shift: AnyTensor
    factor: AnyTensor


def rescaled(x: AnyTensor, axes: Sizes, centres: bool, floor: float = 0.0) -> Rescaled:
    """Scales `x` so that the larger of `floor` and its largest absolute value along the axes is
    near 1. With `centres`, for a caller that subtracts the mean anyway, it is shifted first."""
    shift, factor = bind_several(_SHIFT_AND_FACTOR, x, axes=axes, centres=centres, floor=floor)
    return Rescaled((x - shift if centres else x) * factor, shift, factor)
