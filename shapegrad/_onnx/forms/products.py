"""Products, and the losses that have kernels of their own."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.reductions import log_softmax, vector_norm
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    arange,
    full,
    is_finite,
    minimum,
    narrow,
    pad,
    reduce,
    reshape,
    squeeze,
    stack,
    take,
    take_along,
    unsqueeze,
    where,
)


@form("matmul")
def _matmul(a: Wire, b: Wire, *, shapes: Sequence[Sizes], out: Sizes) -> Any:
    if shapes[0][-1] == 0:
        return full(a.graph, out, 0, a.dtype)
    # ONNX Runtime mistakes the axes of a vector when it fuses a transposition into the product.
    is_row, is_column = (len(shape) == 1 for shape in shapes)
    product = unsqueeze(a, *[0] * is_row) @ unsqueeze(b, *[1] * is_column)
    return squeeze(product, *[-2] * is_row, *[-1] * is_column)


@form("linear")
def _linear(
    x: Wire, weight: Wire, bias: Wire | None, *, shapes: Sequence[Sizes], out: Sizes
) -> Any:
    """`Gemm` takes the weight as it is stored, where `MatMul` would need its transpose."""
    *batch, width = shapes[0]
    if width == 0:
        return None
    rows = x if len(batch) == 1 else reshape(x, (math.prod(batch), width))
    product = rows.apply("Gemm", weight, *[bias] * (bias is not None), transB=1)
    product = product if len(batch) == 1 else reshape(product, out)
    x.graph.linear_layers[product.name] = x, weight, bias
    return product


@form("weighted_sum")
def _weighted_sum(weights: Wire, rows: Wire, *, shapes: Sequence[Sizes], out: Sizes) -> Any:
    """A row of weight zero is left out, even if it is not finite. Where such a row counts, the
    whole result for that query is NaN: telling its columns apart would take two more products."""
    is_good = is_finite(rows)
    product = _matmul(weights, where(is_good, rows, 0), shapes=shapes, out=out)
    if shapes[0][-1] == 0:
        return product
    is_bad = reduce("Max", (~is_good).astype(rows.dtype), [-1], True)
    return where(xp.abs(weights) @ is_bad > 0, math.nan, product)


@form("einsum tensordot")
def _einsum(*operands: Wire, terms: Any, output: Any, shapes: Sequence[Sizes]) -> Any:
    """The decomposition is plain products, which ONNX Runtime quantises and runs faster. With more
    than two operands it chooses their order by their sizes, so it needs those to be fixed."""
    labels = [*dict.fromkeys(label for term in terms for label in term)]
    is_fixed = all(isinstance(size, int) for shape in shapes for size in shape)
    if len(operands) <= 2 or is_fixed or len(labels) > len(string.ascii_lowercase):
        return None
    *left, right = (
        "".join(string.ascii_lowercase[labels.index(x)] for x in y) for y in (*terms, output)
    )
    return operands[0].apply("Einsum", *operands[1:], equation=f"{','.join(left)}->{right}")


@form("cdist")
def _cdist(a: Wire, b: Wire, *, p: Any) -> Any:
    return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), axes=[-1], keepdims=False, order=p)


@form("cross_entropy")
def _cross_entropy(logits: Wire, labels: Wire, *, call: Call, shapes: Sequence[Sizes]) -> Any:
    if labels.is_float:  # probabilities
        return None
    ignored, smoothing, reduction = (call.params[x] for x in ("ignored", "smoothing", "reduction"))
    surprise, counted = -log_softmax(logits, axis=-1), labels != ignored
    each = squeeze(take_along(surprise, unsqueeze(where(counted, labels, 0), -1), -1), -1)
    if smoothing:
        each = (1 - smoothing) * each + smoothing * reduce("Mean", surprise, [-1])
    each, axes = where(counted, each, 0), range(len(shapes[1]))
    if reduction == "none":
        return each
    total = reduce("Sum", each, axes)
    return (
        total / reduce("Sum", counted.astype(total.dtype), axes) if reduction == "mean" else total
    )


@form("check_offsets")
def _offsets(offsets: Wire) -> Any:
    return offsets


@form("ctc_states")
def _ctc_states(
    targets: Wire,
    frames: Wire,
    lengths: Wire,
    *,
    blank: int,
    width: Any,
    is_padded: bool,
    shapes: Sequence[Sizes],
    graph: Graph,
) -> Any:
    """The labels of each target, with a blank around each."""
    targets, lengths, places = targets.astype(I64), lengths.astype(I64), arange(graph, width)
    if is_padded:
        labels = narrow(targets, -1, 0, width)
    elif not shapes[2]:
        labels = take(targets, places, 0)
    else:
        starts = lengths.apply("CumSum", -1) - lengths
        labels = take(targets, minimum(unsqueeze(starts, -1) + places, shapes[0][-1] - 1), -1)
    labels = where(places < unsqueeze(lengths, -1), labels, blank)
    shape = (*shapes[2], 2 * width)
    states = reshape(stack([labels * 0 + blank, labels], -1), shape)
    return [pad(states, shape, [(0, 1)], blank), frames, 2 * minimum(lengths, width) + 1]
