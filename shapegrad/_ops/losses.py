"""Losses."""

import math

from shapegrad._autodiff.record import fused, record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops.arithmetic import MUL, SUB, add, div, mul, neg, sub
from shapegrad._ops.broadcast import SUM, sum
from shapegrad._ops.create import arange
from shapegrad._ops.move import astype, unsqueeze
from shapegrad._ops.operands import check_alike, integer, number
from shapegrad._ops.reduce import divided, mean
from shapegrad._ops.select import eq, maximum, ne, where
from shapegrad._ops.softmax import log_softmax, reference_log_softmax, softmax
from shapegrad._rules import devices, dtypes, shapes
from shapegrad._rules.dtypes import Float, i64

_CROSS_ENTROPY_BACKWARD = Kernel("cross_entropy_backward")


def mse_loss(prediction: Value, target: Value, reduction: str) -> Value:
    check_alike("mse_loss", prediction, target)
    dtypes.floating("mse_loss", prediction.dtype)
    shape = shapes.equal("mse_loss", prediction.shape, target.shape)
    shapes.loss("mse_loss", shape, reduction)
    run, count = prediction.backend.run, math.prod(target.shape) if reduction == "mean" else 1

    error = run(SUB, prediction.data, target.data)
    data = run(MUL, error, error)
    if reduction != "none":
        data = divided(target, run(SUM, data, tuple(range(len(shape))), False), count)
    return record(
        "mse_loss",
        Value(data, prediction.backend),
        (prediction, lambda g: mul(sub(prediction, target), div(g, count / 2))),
        (target, lambda g: mul(sub(target, prediction), div(g, count / 2))),
    )


def cross_entropy(
    logits: Value, target: Value, ignore_index: int, smoothing: float, reduction: str
) -> Value:
    op = "cross_entropy"
    devices.same(op, logits.backend.name, target.backend.name)
    dtypes.class_target(op, logits.dtype, target.dtype)
    probabilities = issubclass(target.dtype, Float)
    shapes.loss(op, shapes.cross_entropy(logits.shape, target.shape, probabilities), reduction)
    smoothing = number(op, "label_smoothing", smoothing)
    if not 0 <= smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, got {smoothing}")

    if not probabilities:
        labels = target if target.dtype is i64 else astype(target, i64)
        ignored = integer(op, ignore_index, "ignore_index")
        if abs(ignored) >= 2**63:
            raise ValueError(f"{op}: ignore_index must fit in i64, got {ignored}")
        return _labelled_cross_entropy(logits, labels, ignored, smoothing, reduction)
    each = neg(sum(mul(_smoothed(target, smoothing), log_softmax(logits, -1)), -1))
    return each if reduction == "none" else mean(each) if reduction == "mean" else sum(each)


def _smoothed(probabilities: Value, smoothing: float) -> Value:
    if not smoothing:
        return probabilities
    return add(mul(probabilities, 1 - smoothing), smoothing / max(probabilities.shape[-1], 1))


@kernel("cross_entropy")
def _CROSS_ENTROPY(
    xp: Namespace, logits: Array, labels: Array, ignored: int, smoothing: float, reduction: str
) -> Array:
    classes, counted = logits.shape[-1], labels != ignored
    outside = counted & ((labels < 0) | (labels >= classes))
    if xp.any(outside):
        raise IndexError(
            f"cross_entropy: label {int(labels[outside][0])} is out of range for {classes} "
            f"classes: use 0 to {classes - 1}, or the ignore_index, {ignored}"
        )
    surprise = -reference_log_softmax(xp, logits, -1)
    each = xp.sum(xp.where(labels[..., None] == xp.arange(classes), surprise, 0), -1)
    if smoothing:
        each = (1 - smoothing) * each + smoothing * xp.sum(surprise, -1) / classes
    each = xp.where(counted, each, 0)
    if reduction == "none":
        return each
    total = xp.sum(each, dtype=xp.float64)
    return (total / xp.sum(counted) if reduction == "mean" else total).astype(logits.dtype)


def _labelled_cross_entropy(
    logits: Value, labels: Value, ignored: int, smoothing: float, reduction: str
) -> Value:
    arguments = (logits.data, labels.data, ignored, smoothing, reduction)

    def rule(g: Value) -> Value:
        label = unsqueeze(labels, -1)
        counted = ne(label, ignored)
        classes = arange(0, logits.shape[-1], 1, i64, logits.backend)
        for _ in labels.shape:
            classes = unsqueeze(classes, 0)
        wanted = _smoothed(astype(eq(label, classes), logits.dtype), smoothing)
        if reduction == "mean":
            g = div(g, maximum(astype(sum(counted), logits.dtype), 1))
        scale = unsqueeze(g, -1) if reduction == "none" else g
        return where(counted, mul(sub(softmax(logits, -1), wanted), scale), 0)

    return record(
        "cross_entropy",
        Value(logits.backend.run(_CROSS_ENTROPY, *arguments), logits.backend),
        (logits, lambda g: fused(_CROSS_ENTROPY_BACKWARD, g, *arguments) or rule(g)),
        (labels, None),
    )
