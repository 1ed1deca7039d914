"""The truncated normal distribution.

It is drawn by rejection, after Robert (1995), which unlike inverting the distribution function
loses no digits far out in a tail or in a narrow interval.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._core.numbers import Scalar
from shapegrad._ops.random import Rng, bind_random
from shapegrad._ops.samplers import as_tensor, drawn_spec, sampler
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import f64
from shapegrad._rules.shapes import Sizes
from shapegrad._types.annotations import AnyShape, DeviceT, DTypeT, Tensor
from shapegrad._types.dims import OpenShape

__all__ = ["truncated_normal"]

Proposals: TypeAlias = tuple[Array, Array]  # the numbers, and which of them are accepted

_WIDE = 2.5  # an interval of this width around zero accepts about half of all normal draws, or more
_MIN_RATE = 1e-3  # any positive rate is right, and this one is as good as a uniform proposal


def _normal(generator: np.random.Generator, count: int, low: Array, high: Array) -> Proposals:
    x = generator.standard_normal(count)
    return x, (low <= x) & (x <= high)


def _exponential(generator: np.random.Generator, count: int, low: Array, high: Array) -> Proposals:
    """The density falls from `low` to `high`, at a rate that is near the normal one's there."""
    width = high - low
    rate = np.maximum(low + np.minimum(2 / (low + np.hypot(low, 2)), width / 2), _MIN_RATE)
    offset = -np.log1p(generator.random(count) * np.expm1(-rate * width)) / rate
    return low + offset, np.square(offset - (rate - low)) <= 2 * generator.exponential(size=count)


def _inward(bound: Array, dtype: Any, toward: float) -> Array:
    """The bound in this dtype, rounded to the inside of the interval."""
    near = bound.astype(dtype)
    is_outside = near < bound if toward > 0 else near > bound
    return np.where(is_outside, np.nextafter(near, np.array(toward, dtype)), near)


def _draw(
    generator: np.random.Generator, shape: Sizes, dtype: Any, lower: Array, upper: Array
) -> Array:
    lower, upper = np.broadcast_arrays(lower.astype(float), upper.astype(float))
    least, most = _inward(lower, dtype, math.inf), _inward(upper, dtype, -math.inf)
    if (is_empty := ~((lower < upper) & (least <= most))).any():
        raise ValueError(
            f"truncated_normal: lower must be below upper, with a {dtype} between them, "
            f"got {lower[is_empty][0]} and {upper[is_empty][0]}"
        )

    is_mirrored = lower + upper < 0  # so that the density falls over most of each interval
    bounds = np.where(is_mirrored, -upper, lower), np.where(is_mirrored, -lower, upper)
    is_wide = (bounds[0] < 0) & (bounds[1] - bounds[0] > _WIDE)
    flat = [np.broadcast_to(x, shape).ravel() if x.ndim else x for x in bounds]
    out = np.empty(math.prod(shape))
    for propose, is_chosen in ((_normal, is_wide), (_exponential, ~is_wide)):
        pending = np.flatnonzero(np.broadcast_to(is_chosen, shape))
        while pending.size:
            own = (x[pending] if x.ndim else x for x in flat)
            out[pending], is_accepted = propose(generator, pending.size, *own)
            pending = pending[~is_accepted]
    return np.clip((out.reshape(shape) * np.where(is_mirrored, -1, 1)).astype(dtype), least, most)


_TRUNCATED_NORMAL = sampler("truncated_normal", _draw)


def truncated_normal(
    lower: Tensor[Any, DTypeT, DeviceT, Any] | Scalar,
    upper: Tensor[Any, DTypeT, DeviceT, Any] | Scalar,
    shape: OpenShape | int | None = None,
    dtype: type[DTypeT] | None = None,
    device: DeviceT | None = None,
    *,
    rng: Rng | None = None,
) -> Tensor[AnyShape, DTypeT, DeviceT]:
    """Draws from the standard normal distribution, restricted to the range from `lower` to `upper`.

    Args:
        lower: A number, which may be `-inf`, or a `Float` tensor that broadcasts to `shape`.
        upper: The same, or `inf`. It must be above `lower`.
        shape: The shape of the result, by default the one that the bounds broadcast to.
        dtype: The `Float` dtype of the result, by default that of a bound that is a tensor, or else
            `f32`.
        device: The device of the result. It is that of a bound that is a tensor, or else the CPU by
            default.
        rng: The stream to draw from. By default it is the thread's, which `sg.seed` restarts.

    Returns:
        A tensor of shape `shape`. It is a constant, so neither bound gets a gradient.

    >>> far = sg.truncated_normal(8, 9, (1000,))
    >>> bool(((far >= 8) & (far <= 9)).all())
    True
    """
    op = "truncated_normal"
    out = drawn_spec(op, (lower, upper), shape, dtype, device)
    dtypes.requested(op, out.dtype)
    bounds = (as_tensor(op, x, f64, out.backend) for x in (lower, upper))
    return bind_random(
        _TRUNCATED_NORMAL, rng, *bounds, shape=out.shape, dtype=out.dtype, backend=out.backend
    )
