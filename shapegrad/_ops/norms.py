"""Normalisation. Each saves its input, and at most a few statistics beside it."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from shapegrad._autodiff.record import Edge, Fused, fused, record, unrecorded, write
from shapegrad._autodiff.value import PARAMETER, VIEW, Value
from shapegrad._backends.backend import ARRAY_DTYPES, Array, Kernel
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


class _Sets(NamedTuple):
    """How the elements that are normalised together lie in a tensor."""

    axes: Sizes
    affine_shape: Sizes  # in which the weight and the bias broadcast
    layout: Sizes  # the tensor as (outer, sets, runs, length), for the fused kernels
    per_element: bool = False  # or else a run has one weight
    centres: bool = True


_NORM, _NORM_BACKWARD, _NORM_GIVEN = Kernel("norm"), Kernel("norm_backward"), Kernel("norm_given")
_BLEND = Kernel("blend")
_layer_norm_rule = operands.remembered(functional.layer_norm)
_batch_norm_rule = operands.remembered(functional.batch_norm)


def _normalised(
    op: str, x: Value, weight: Value | None, bias: Value | None, sets: _Sets, eps: float
) -> tuple[Value, Array | None]:
    """`x` standardised, scaled and shifted. The fused kernel also gives a row for each set: its
    mean in two parts, and its variance."""
    axes, shape, layout, *options = sets
    gains = weight and weight.data
    results = x.backend.run(_NORM, x.data, gains, bias and bias.data, layout, *options, eps)
    moments = results and results[1]

    def standardise() -> tuple[Value, Value]:
        deviations = centred(x, axes) if sets.centres else x
        scale = rsqrt(add(mean(square(deviations), axes, True), eps))
        return mul(deviations, scale), scale

    def share(g: Value) -> Fused | _Standardised:
        arguments = x.data, gains, moments, layout, math.prod(shape), *options, eps
        grads = None if moments is None else Fused.of(_NORM_BACKWARD, g, *arguments)
        return grads or _Standardised(g, *standardise())

    def input_rule(s: Fused | _Standardised) -> Value:
        if isinstance(s, Fused):
            return s[0]
        g = _affine(s.grad, weight, None, shape)
        along = mul(s.x, mean(mul(g, s.x), axes, True))
        return mul(sub(sub(g, mean(g, axes, True)) if sets.centres else g, along), s.scale)

    def weight_rule(own: Sizes, s: Fused | _Standardised) -> Value:
        return in_shape(own, s[1] if isinstance(s, Fused) else sum_to(mul(s.grad, s.x), shape))

    def bias_rule(own: Sizes, s: Fused | _Standardised) -> Value:
        return in_shape(own, s[2] if isinstance(s, Fused) else sum_to(s.grad, shape))

    edges: list[tuple[Value, Any]] = [(x, input_rule)]
    for part, rule in ((weight, weight_rule), (bias, bias_rule)):
        if part is not None:
            edges.append((part, functools.partial(rule, part.shape)))
    if results:
        out = Value(results[0], x.backend)
    else:
        out = unrecorded(lambda: _affine(standardise()[0], weight, bias, shape))
    return record(op, out, *edges, share=share), moments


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
    _layer_norm_rule(op, x.shape, sizes, operands.shape_of(weight), operands.shape_of(bias))
    eps = float(np.finfo(ARRAY_DTYPES[x.dtype]).eps) if eps is None else eps
    axes = tuple(range(len(x.shape) - len(sizes), len(x.shape)))
    layout = 1, math.prod(x.shape[: len(x.shape) - len(sizes)]), 1, math.prod(sizes)
    sets = _Sets(axes, sizes, layout, per_element=True, centres=centres)
    return _normalised(op, x, weight, bias, sets, operands.bounded(op, "eps", eps))[0]


def group_norm(
    op: str, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    """For an input that is known to fit."""
    batch, channels, *rest = x.shape
    runs, length = channels // groups, math.prod(rest)
    grouped = reshaped("reshape", x, (batch, groups, runs, length))
    sets = _Sets((2, 3), (1, groups, runs, 1), (1, batch * groups, runs, length))
    out, _ = _normalised(op, grouped, weight, bias, sets, eps)
    return reshaped("reshape", out, x.shape)


def batch_norm(
    op: str,
    x: Value,
    means: Value | None,
    variances: Value | None,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    momentum: float | Value,
    eps: float,
) -> Value:
    parts = (means, variances, weight, bias)
    operands.check_all_alike(op, x, *parts)
    dtypes.floating(op, x.dtype)
    training = operands.flag(op, "training", training)
    _batch_norm_rule(op, x.shape, training, *map(operands.shape_of, parts))
    eps = operands.bounded(op, "eps", eps)
    if not isinstance(momentum, Value):
        momentum = operands.bounded(op, "momentum", momentum, 1)
    axes, channels = (0, *range(2, len(x.shape))), (1, x.shape[1]) + (1,) * (len(x.shape) - 2)
    sets = _Sets(axes, channels, (*x.shape[:2], 1, math.prod(x.shape[2:])))

    if means is None or variances is None:
        if not training or means is not variances:
            raise ValueError(
                f"{op}: give running_mean and running_var, or neither and training=True"
            )
        return _normalised(op, x, weight, bias, sets, eps)[0]
    if not training:
        return _with_statistics(op, x, means, variances, weight, bias, channels, eps)
    if any(part.cell is None or part.flags & (VIEW | PARAMETER) for part in (means, variances)):
        raise TapeError(
            f"{op}: training writes running_mean and running_var, so each must be an nn.Buffer: "
            "wrap them in one, or pass None for both"
        )
    out, moments = _normalised(op, x, weight, bias, sets, eps)
    if count := math.prod(x.shape[axis] for axis in axes):

        def blended(old: Value, now: Value) -> Value:
            if isinstance(momentum, Value):
                return add(mul(old, sub(1, momentum)), mul(now, momentum))
            at_once = fused(_BLEND, old, now.data, momentum)
            return at_once or add(mul(old, 1 - momentum), mul(now, momentum))

        def new_means() -> Value:
            now = mean(x, axes) if moments is None else Value(moments[:, 0], x.backend)
            return blended(means, now)

        def new_variances() -> Value:
            now = (
                mean(square(centred(x, axes)), axes)
                if moments is None
                else Value(moments[:, 2], x.backend)
            )
            return blended(variances, mul(now, count / (count - 1)))

        updates = unrecorded(new_means), unrecorded(new_variances)  # both, before either is written
        write(means, updates[0])
        write(variances, updates[1])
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
    parts = (part and part.data for part in (means, variances, weight, bias))
    if (data := x.backend.run(_NORM_GIVEN, x.data, *parts, eps)) is not None:
        return record(op, Value(data, x.backend), *edges)
    return record(op, unrecorded(lambda: _affine(deviations(), gain(), bias, shape)), *edges)
