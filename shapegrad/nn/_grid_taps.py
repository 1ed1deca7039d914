"""The pixels that `grid_sample` reads for each point, and their weights.

This is its decomposition. `native/simd/sampling.h` has the same steps, for a vector of points.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from shapegrad._ops.families import filled
from shapegrad._ops.join import concat
from shapegrad._rules.dtypes import i64
from shapegrad._rules.symbols import larger
from shapegrad._tensor.tensor import AnyTensor

_FAR = 8  # a coordinate beyond this reads nothing of the image, whatever its size
_A = -0.75  # the slope at 1 of Keys' cubic convolution kernel


class Taps(NamedTuple):
    """Each tensor is `(batch, points, taps)`."""

    places: AnyTensor  # in the flattened image, and always within it
    inside: AnyTensor  # where this is false, the tap reads zero in place of that pixel
    weights: AnyTensor
    slopes: list[AnyTensor]  # of the weights, by each coordinate


def taps(
    grid: AnyTensor, sizes: tuple[int, ...], mode: str, padding: str, align_corners: bool
) -> Taps:
    """A point's first coordinate runs along the last of the image's `sizes`."""
    points = grid.flatten(1, -2)
    each = [
        _along_axis(points[..., at : at + 1], size, mode, padding, align_corners)
        for at, size in enumerate(reversed(sizes))
    ]
    found, stride = each[0], sizes[-1]
    for outer, size in zip(each[1:], reversed(sizes[:-1]), strict=True):
        times = functools.partial(_pairs, operator.mul)
        found = Taps(
            _pairs(operator.add, outer.places * stride, found.places),
            _pairs(operator.and_, outer.inside, found.inside),
            times(outer.weights, found.weights),
            [times(outer.weights, x) for x in found.slopes]
            + [times(outer.slopes[0], found.weights)],
        )
        stride *= size
    return found


def _pairs(combine: Callable[..., AnyTensor], outer: AnyTensor, inner: AnyTensor) -> AnyTensor:
    return combine(outer.unsqueeze(-1), inner.unsqueeze(-2)).flatten(-2)


def _along_axis(x: AnyTensor, size: int, mode: str, padding: str, align_corners: bool) -> Taps:
    scale = (size - align_corners) / 2
    if padding != "reflection":
        x = x.clip(-_FAR, _FAR)
    x = (x + 1) * scale - (0 if align_corners else 0.5)
    if mode == "bicubic":  # which pads each tap, and not the point
        t = x - x.floor()
        places = _folded(
            _row(*(x.floor() + n for n in range(-1, 3))), size, padding, align_corners
        )[0]
        weights = _row(_far(t), _near(t), _near(1 - t), _far(1 - t))
        slopes = _row(_far_slope(t), _near_slope(t), -_near_slope(1 - t), -_far_slope(1 - t))
    else:
        x, slope = _folded(x, size, padding, align_corners)
        if mode == "nearest":
            places, weights, slopes = x.round(), x * 0 + 1, slope * 0  # a NaN stays one
        else:
            t = x - x.floor()
            places, weights = _row(x.floor(), x.floor() + 1), _row(1 - t, t)
            slopes = _row(-slope, slope)
    inside = (places >= 0) & (places <= size - 1)
    index = inside.where(places, 0).astype(i64).minimum(size - 1)
    return Taps(index, inside, weights, [slopes * scale])


def _row(*taps: AnyTensor) -> AnyTensor:
    return concat(taps, axis=-1)


def _folded(
    x: AnyTensor, size: int, padding: str, align_corners: bool
) -> tuple[AnyTensor, AnyTensor]:
    """The place in the image that the padding shows at `x`, and its derivative."""
    slope = filled(x, 1)
    if padding == "zeros":
        return x, slope
    if padding == "reflection":
        edge, span = (0, larger(size - 1, 1)) if align_corners else (-0.5, size)
        x = x - edge
        x = x - (x / (2 * span)).floor() * (2 * span)
        slope = (x < span).where(slope, -1)
        x = (x < span).where(x, 2 * span - x) + edge
    is_before, is_after = x <= 0, x >= size - 1
    return is_before.where(0, is_after.where(size - 1, x)), (is_before | is_after).where(0, slope)


# The cubic kernel and its derivative, at the distances `t` and `t + 1`, for `t` from 0 to 1.


def _near(t: AnyTensor) -> AnyTensor:
    return ((_A + 2) * t - (_A + 3)) * t * t + 1


def _near_slope(t: AnyTensor) -> AnyTensor:
    return (3 * (_A + 2) * t - 2 * (_A + 3)) * t


def _far(t: AnyTensor) -> AnyTensor:
    return _A * t * (t - 1).square()


def _far_slope(t: AnyTensor) -> AnyTensor:
    return _A * (t - 1) * (3 * t - 1)
