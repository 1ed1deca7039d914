"""A search along a line for a point that meets the strong Wolfe conditions.

It is algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization. Its safeguards have
PyTorch's constants, so that both try the same points.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from shapegrad._tensor.tensor import AnyTensor

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9  # the Wolfe conditions' c1 and c2
_MARGIN = 0.1  # the share of an interval, at each end, in which a trial gains too little


class Point(NamedTuple):
    length: float  # of the step that leads to it
    loss: float
    slope: float  # along the line
    grad: AnyTensor


def strong_wolfe(
    start: Point,
    length: float,
    probe: Callable[[float, Point], Point],
    may_probe: Callable[[], bool],
    resolution: float,
) -> Point:
    """The first point found that meets the conditions, or else the best one so far.

    Args:
        start: Where the length is zero. Its slope is negative.
        length: The first one to try.
        probe: Gives the point at a length. It is also given a point to retreat towards.
        may_probe: Whether another probe is allowed.
        resolution: An interval that is shorter than this is not searched.
    """

    def is_too_high(point: Point) -> bool:
        return point.loss > start.loss + _SUFFICIENT_DECREASE * point.length * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= _CURVATURE * -start.slope

    # Go further and further, until an interval is known to hold such a point.
    near, far, extensions = start, probe(length, start), 0
    while True:
        if not may_probe():
            return _by_loss(start, far)[0]
        if is_too_high(far) or (extensions > 1 and far.loss >= near.loss):
            break
        if is_flat(far):
            return far
        if far.slope >= 0:
            break
        least = far.length + (far.length - near.length) / 100
        near, far = far, probe(_cubic_minimum(near, far, least, 10 * far.length), far)
        extensions += 1

    # Narrow that interval. Once a trial has been near one of its ends, the next is kept away.
    (best, other), was_near_end = _by_loss(near, far), False
    while may_probe() and abs(best.length - other.length) >= resolution:
        left, right = sorted((best.length, other.length))
        length, margin = _cubic_minimum(best, other, left, right), _MARGIN * (right - left)
        inside = min(max(length, left + margin), right - margin)
        was_near_end = inside != length and not was_near_end and left < length < right
        trial = probe(length if was_near_end else inside, best)
        if is_too_high(trial) or trial.loss >= best.loss:
            best, other = _by_loss(best, trial)
        elif is_flat(trial):
            return trial
        else:
            has_passed = trial.slope * (other.length - best.length) >= 0
            best, other = trial, best if has_passed else other
    return best


def _by_loss(a: Point, b: Point) -> tuple[Point, Point]:
    return (a, b) if a.loss <= b.loss else (b, a)


def _cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """Where the cubic with the losses and slopes of two points is least, brought within bounds.
    If it has no minimum, this is their middle."""
    span = b.length - a.length
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / span
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), span)
        length = b.length - span * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return (left + right) / 2 if math.isnan(length) else min(max(length, left), right)
