"""Normalisation. Each saves only its input, and works the statistics out again going back."""

import math
from typing import Any, NamedTuple

import numpy as np

from shapegrad._autodiff.record import Edge, record, unrecorded, write
from shapegrad._autodiff.value import PARAMETER, VIEW, Value
from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add, mul, sub
from shapegrad._ops.broadcast import sum_to
from shapegrad._ops.move import in_shape, reshaped
from shapegrad._ops.reduce import mean
from shapegrad._ops.statistics import centred
from shapegrad._ops.unary import rsqrt, square
from shapegrad._rules import dtypes, functional
from shapegrad._rules.errors import TapeError
from shapegrad._rules.shapes import Sizes


class _Standardised(NamedTuple):
    grad: Value  # of the output
    x: Value
    scale: Value  # one over the deviation


def _normalised(
    op: str,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    axes: Sizes,
    affine_shape: Sizes,
    eps: float,
    centres: bool = True,
) -> Value:
    """`x` standardised over `axes`, then scaled and shifted by parts that broadcast in
    `affine_shape`."""

    def standardise() -> tuple[Value, Value]:
        deviations = centred(x, axes) if centres else x
        scale = rsqrt(add(mean(square(deviations), axes, True), eps))
        return mul(deviations, scale), scale

    def input_rule(s: _Standardised) -> Value:
        g = _affine(s.grad, weight, None, affine_shape)
        along = mul(s.x, mean(mul(g, s.x), axes, True))
        return mul(sub(sub(g, mean(g, axes, True)) if centres else g, along), s.scale)

    def part(like: Value, terms: Value) -> Value:
        return in_shape(like.shape, sum_to(terms, affine_shape))

    edges: list[tuple[Value, Any]] = [(x, input_rule)]
    if weight is not None:
        edges.append((weight, lambda s: part(weight, mul(s.grad, s.x))))
    if bias is not None:
        edges.append((bias, lambda s: part(bias, s.grad)))
    out = unrecorded(lambda: _affine(standardise()[0], weight, bias, affine_shape))
    return record(op, out, *edges, share=lambda g: _Standardised(g, *standardise()))


def _affine(x: Value, weight: Value | None, bias: Value | None, shape: Sizes) -> Value:
    x = x if weight is None else mul(x, in_shape(shape, weight))
    return x if bias is None else add(x, in_shape(shape, bias))


def layer_norm(
    op: str,
    x: Value,
    normalized: Any,
    weight: Value | None,
    bias: Value | None,
    eps: float | None,
    centres: bool,
) -> Value:
    """Without `centres`, this is RMS normalisation."""
    operands.check_all_alike(op, x, weight, bias)
    dtypes.floating(op, x.dtype)
    sizes = operands.per_axis(op, "normalized_shape", normalized)
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    functional.layer_norm(op, x.shape, sizes, operands.shape_of(weight), operands.shape_of(bias))
    eps = float(np.finfo(ARRAY_DTYPES[x.dtype]).eps) if eps is None else eps
    axes = tuple(range(len(x.shape) - len(sizes), len(x.shape)))
    return _normalised(op, x, weight, bias, axes, sizes, operands.bounded(op, "eps", eps), centres)


def group_norm(
    op: str, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    """For an input that is known to fit."""
    batch, channels, *rest = x.shape
    grouped = reshaped("reshape", x, (batch, groups, channels // groups, math.prod(rest)))
    out = _normalised(op, grouped, weight, bias, (2, 3), (1, groups, channels // groups, 1), eps)
    return reshaped("reshape", out, x.shape)


def batch_norm(
    op: str,
    x: Value,
    means: Value | None,
    variances: Value | None,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Value:
    parts = (means, variances, weight, bias)
    operands.check_all_alike(op, x, *parts)
    dtypes.floating(op, x.dtype)
    training = operands.flag(op, "training", training)
    functional.batch_norm(op, x.shape, training, *map(operands.shape_of, parts))
    momentum, eps = operands.bounded(op, "momentum", momentum, 1), operands.bounded(op, "eps", eps)
    axes, channels = (0, *range(2, len(x.shape))), (1, x.shape[1]) + (1,) * (len(x.shape) - 2)

    if means is None or variances is None:
        if not training or means is not variances:
            raise ValueError(
                f"{op}: give running_mean and running_var, or neither and training=True"
            )
        return _normalised(op, x, weight, bias, axes, channels, eps)
    if not training:
        return _with_statistics(op, x, means, variances, weight, bias, channels, eps)
    if any(part.cell is None or part.flags & (VIEW | PARAMETER) for part in (means, variances)):
        raise TapeError(
            f"{op}: training writes running_mean and running_var, so each must be an nn.Buffer: "
            "wrap them in one, or pass None for both"
        )
    out = _normalised(op, x, weight, bias, axes, channels, eps)
    count = math.prod(x.shape[axis] for axis in axes)

    def moved(running: Value, now: Value) -> Value:
        return add(mul(running, 1 - momentum), mul(now, momentum))

    if count:  # both are worked out before either is written
        unbiased = count / (count - 1)
        new_means = unrecorded(lambda: moved(means, mean(x, axes)))
        new_variances = unrecorded(
            lambda: moved(variances, mul(mean(square(centred(x, axes)), axes), unbiased))
        )
        write(means, new_means)
        write(variances, new_variances)
    return out


def _with_statistics(
    op: str,
    x: Value,
    means: Value,
    variances: Value,
    weight: Value | None,
    bias: Value | None,
    shape: Sizes,
    eps: float,
) -> Value:
    def scale() -> Value:
        return rsqrt(add(variances, eps))

    def gain() -> Value:
        return scale() if weight is None else mul(scale(), weight)

    def deviations() -> Value:
        return sub(x, in_shape(shape, means))

    def by_channel(terms: Value) -> Value:
        return in_shape(means.shape, sum_to(terms, shape))

    edges: list[Edge] = [
        (x, lambda g: _affine(g, gain(), None, shape)),
        (means, lambda g: mul(by_channel(g), mul(gain(), -1))),
        (
            variances,
            lambda g: mul(
                by_channel(mul(g, deviations())), mul(mul(gain(), square(scale())), -0.5)
            ),
        ),
    ]
    if weight is not None:
        edges.append((weight, lambda g: mul(by_channel(mul(g, deviations())), scale())))
    if bias is not None:
        edges.append((bias, by_channel))
    return record(op, unrecorded(lambda: _affine(deviations(), gain(), bias, shape)), *edges)
