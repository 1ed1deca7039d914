"""The normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F32, Wire
from shapegrad._onnx.shaping import Sizes, along, concat, full, reduce, reshape
from shapegrad._onnx.sizes import is_dynamic


def _affine(x: Wire, weight: Wire | None, bias: Wire | None) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _is_attribute(eps: Any, x: Wire) -> bool:
    """An attribute is a fixed `f32`, which would cost an `f64` result its last digits."""
    return x.dtype == F32 and not is_dynamic(eps)


@form("norm")
def _norm(
    x: Wire,
    weight: Wire | None,
    bias: Wire | None,
    *,
    layout: Sizes,
    per_element: bool,
    centres: bool,
    eps: Any,
    call: Call,
    out: Sizes,
) -> Any:
    """`layout` is `(outer, sets, runs, length)`, and each set has its own mean and variance."""
    graph, (outer, sets, runs, length) = x.graph, layout
    if 0 in out:
        return None
    if per_element:
        given = call.inputs[1] or call.inputs[2]
        counts = (n for n in range(1, len(out) + 1) if math.prod(out[-n:]) == length)
        axes = range(-(len(given.shape) if given else next(counts)), 0)
        if not (centres and _is_attribute(eps, x)):
            standard, moments = _standardised(x, axes, centres, eps)
            return [_affine(standard, weight, bias), reshape(moments, (sets, 3))]
        scale = full(graph, out[axes[0] :], 1, x.dtype) if weight is None else weight
        parts = [scale] if bias is None else [scale, bias]
        normalised = x.apply("LayerNormalization", *parts, axis=axes[0], epsilon=eps)
        return [normalised, reshape(_standardised(x, axes, centres, eps)[1], (sets, 3))]

    grouped = reshape(x, (outer, sets, runs * length))
    standard, moments = _standardised(grouped, [0, 2], centres, eps)
    if outer == 1 and centres and _is_attribute(eps, x):
        rows = reshape(x, (sets, 1, runs * length))
        ones, zeros = (graph.constant(np.full(1, n), x.dtype) for n in (1, 0))
        standard = rows.apply("InstanceNormalization", ones, zeros, epsilon=eps)
    # Under `vmap` the channels are not the second axis, so they are found from the end.
    given = call.inputs[1] or call.inputs[2]
    if given is None:
        return [reshape(standard, out), reshape(moments, (sets, 3))]
    channels = given.shape[0]
    by_channel = reshape(standard, (math.prod(out) // (channels * length), channels, length))
    parts = [y if y is None else along(y, 1, 3) for y in (weight, bias)]
    return [reshape(_affine(by_channel, *parts), out), reshape(moments, (sets, 3))]


def _standardised(x: Wire, axes: Sequence[int], centres: bool, eps: Any) -> tuple[Any, Any]:
    """Returns the standardised values, and the moments in the kernel's layout: the mean in two
    parts, and the variance."""
    mean = reduce("Mean", x, axes, True)
    deviations = x - mean if centres else x
    variance = reduce("Mean", deviations * deviations, axes, True)
    moments = concat([mean * int(centres), mean * 0, variance], -1)
    return deviations / xp.sqrt(variance + eps), moments


@form("norm_given")
def _with_statistics(
    x: Wire, means: Wire, variances: Wire, weight: Any, bias: Any, *, eps: Any, out: Sizes
) -> Any:
    if not _is_attribute(eps, x):
        return None
    weight = full(x.graph, out[1:2], 1, x.dtype) if weight is None else weight
    bias = full(x.graph, out[1:2], 0, x.dtype) if bias is None else bias
    return x.apply("BatchNormalization", weight, bias, means, variances, epsilon=eps)
