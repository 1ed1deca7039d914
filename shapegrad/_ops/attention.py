"""Scaled dot-product attention. It saves its inputs, and not the scores."""

import math
from typing import NamedTuple

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._ops import operands, reduce
from shapegrad._ops.arithmetic import add, mul, sub
from shapegrad._ops.broadcast import sum, sum_to
from shapegrad._ops.create import tri
from shapegrad._ops.logic import eq
from shapegrad._ops.move import in_shape, transpose
from shapegrad._ops.products import matmul
from shapegrad._ops.random import Rng, dropping
from shapegrad._ops.select import where
from shapegrad._ops.softmax import softmax
from shapegrad._rules import dtypes, functional, shapes
from shapegrad._rules.dtypes import bool_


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
    rank = len(functional.attention(op, q.shape, k.shape, v.shape, operands.shape_of(mask)))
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

    def like(x: Value, grad: Value) -> Value:
        return sum_to(grad, x.shape)

    batch = shapes.broadcast(op, q.shape, k.shape, kept=2)
    every = (1,) * (rank - 2 - len(batch)) + (*batch, q.shape[-2], k.shape[-2])
    drop = dropping(every, dropout, q.backend, rng)

    def probabilities() -> Value:
        scores = matmul(full(mul(q, factor)), flipped(k))
        return _softmax_within(scores, mask and full(mask), causal)

    def share(g: Value) -> _Gradients:
        weights = probabilities()
        of_weights = drop(sum_to(matmul(g, flipped(v)), weights.shape))
        of_scores = mul(weights, sub(of_weights, sum(mul(of_weights, weights), -1, True)))
        return _Gradients(g, of_scores, drop(weights))

    def mask_rule(grads: _Gradients) -> Value:
        assert mask is not None
        return like(mask, grads.of_scores)

    return record(
        op,
        unrecorded(lambda: matmul(drop(probabilities()), full(v))),
        (q, lambda grads: mul(like(q, matmul(grads.of_scores, full(k))), factor)),
        (k, lambda grads: mul(like(k, matmul(flipped(grads.of_scores), full(q))), factor)),
        (v, lambda grads: like(v, matmul(flipped(grads.weights), grads.of_output))),
        *([] if mask is None else [(mask, mask_rule)]),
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
