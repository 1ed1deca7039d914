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


def _infer_frame(op: str, x: TensorSpec, *, axes: Sizes, centres: bool, floor: float) -> Inferred:
    return [x.with_shape(shapes.reduced(op, x.shape, axes, True))] * 2


def _frame(x: AnyTensor, axes: Sizes, centres: bool, floor: float) -> tuple[AnyTensor, AnyTensor]:
    low, high = (x.min(axes, True), x.max(axes, True)) if x.size else [x.sum(axes, True)] * 2
    # Taking away the point of the range that is nearest to zero makes no element larger, and
    # leaves nothing of a constant, beside which `floor` would underflow.
    shift = low.maximum(0).minimum(high) if centres else no_slope(low, low._spec)
    return shift, inverse_scale((high - shift).maximum(shift - low).maximum(floor))


# Any constants would give the same result, so they have no gradient.
_FRAME = Primitive("rescaling", _infer_frame, vjp=[None], decompose=_frame)


class Rescaled(NamedTuple):
    values: AnyTensor  # `(x - shift) * factor`
    shift: AnyTensor
    factor: AnyTensor


def rescaled(x: AnyTensor, axes: Sizes, centres: bool, floor: float = 0.0) -> Rescaled:
    """`x`, scaled so that its largest size along the axes is near 1, or `floor` is if that is
    larger. It is shifted too if the caller `centres` it anyway."""
    shift, factor = bind_several(_FRAME, x, axes=axes, centres=centres, floor=floor)
    return Rescaled((x - shift if centres else x) * factor, shift, factor)
