"""Scaled dot-product attention. It saves its inputs, and not the scores."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from shapegrad._autodiff.record import Fused, record, unrecorded
from shapegrad._autodiff.value import NEEDS_GRAD, Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops import operands, reduce
from shapegrad._ops.arithmetic import add, mul, sub
from shapegrad._ops.broadcast import sum, sum_to
from shapegrad._ops.create import tri
from shapegrad._ops.dropout import dropped
from shapegrad._ops.logic import eq
from shapegrad._ops.move import in_shape, transpose
from shapegrad._ops.products import matmul
from shapegrad._ops.random import Rng, draw
from shapegrad._ops.select import where
from shapegrad._ops.softmax import softmax
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import bool_

_ATTENTION, _ATTENTION_BACKWARD = Kernel("attention"), Kernel("attention_backward")
_rule = operands.remembered(functional.attention)


class _Gradients(NamedTuple):
    of_output: Value
    of_scores: Value
    weights: Value  # those that met the values, after dropout


def attention(
    op: str,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    causal: bool,
    dropout: float,
    scale: float | None,
    rng: Rng | None,
) -> Value:
    operands.check_all_alike(op, q, k, v)
    dtypes.floating(op, q.dtype)
    if mask is not None:
        operands.check_beside(op, q, mask)
        dtypes.attention_mask(op, q.dtype, mask.dtype)
    rank = len(_rule(op, q.shape, k.shape, v.shape, operands.shape_of(mask)))
    causal, dropout = (
        operands.flag(op, "causal", causal),
        operands.bounded(op, "dropout", dropout, 1),
    )
    factor = max(q.shape[-1], 1) ** -0.5 if scale is None else operands.number(op, "scale", scale)

    def full(x: Value) -> Value:
        """With every axis, so that it broadcasts freely."""
        return in_shape((1,) * (rank - len(x.shape)) + x.shape, x)

    def flipped(x: Value) -> Value:
        return transpose(full(x), -2, -1)

    drawn = draw(op, rng) if dropout else None
    arguments = q.data, k.data, v.data, mask and mask.data, causal, factor, drawn, dropout

    def drop(x: Value) -> Value:
        return dropped(x, drawn, dropout)

    def probabilities() -> Value:
        scores = matmul(full(mul(q, factor)), flipped(k))
        return _softmax_within(scores, mask and full(mask), causal)

    def share(g: Value) -> Fused | _Gradients:
        trains_mask = mask is not None and mask.flags & NEEDS_GRAD
        if not trains_mask and (grads := Fused.of(_ATTENTION_BACKWARD, g, *arguments)):
            return grads
        weights = probabilities()
        of_weights = drop(sum_to(matmul(g, flipped(v)), weights.shape))
        of_scores = mul(weights, sub(of_weights, sum(mul(of_weights, weights), -1, True)))
        return _Gradients(g, of_scores, drop(weights))

    def edge(position: int, x: Value, rule: Callable[[_Gradients], Value]) -> tuple[Value, Any]:
        return x, lambda s: sum_to(s[position] if isinstance(s, Fused) else rule(s), x.shape)

    data = q.backend.run(_ATTENTION, *arguments)
    return record(
        op,
        unrecorded(lambda: matmul(drop(probabilities()), full(v)))
        if data is None
        else Value(data, q.backend),
        edge(0, q, lambda s: mul(matmul(s.of_scores, full(k)), factor)),
        edge(1, k, lambda s: mul(matmul(flipped(s.of_scores), full(q)), factor)),
        edge(2, v, lambda s: matmul(flipped(s.weights), s.of_output)),
        *([] if mask is None else [edge(3, mask, lambda s: s.of_scores)]),
        share=share,
    )


def _softmax_within(scores: Value, mask: Value | None, causal: bool) -> Value:
    """A row with nothing to attend to is zero."""
    offsets = mask
    zero = operands.scalar("attention", 0, scores.dtype, scores.backend)
    if mask is not None and mask.dtype is bool_:
        offsets = where(mask, zero, -math.inf)
    if causal:
        earlier = tri(scores.shape[-2], scores.shape[-1], 0, bool_, scores.backend)
        earlier = in_shape((1,) * (len(scores.shape) - 2) + earlier.shape, earlier)
        offsets = where(earlier, offsets or zero, -math.inf)
    if offsets is None:
        return softmax(scores, -1)
    if mask is None:
        return softmax(add(scores, offsets), -1)
    is_blind = reduce.all(eq(offsets, -math.inf), -1, True)
    return mul(softmax(add(scores, where(is_blind, 0, offsets)), -1), where(is_blind, zero, 1))
