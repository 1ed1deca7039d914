"""Cross-entropy, against labels or probabilities."""

from shapegrad._autodiff.record import fused, onto_tape, record
from shapegrad._autodiff.value import TAPED, Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add, div, mul, neg, sub
from shapegrad._ops.broadcast import sum
from shapegrad._ops.index import is_class
from shapegrad._ops.logic import and_, eq, ne
from shapegrad._ops.losses import reduced
from shapegrad._ops.move import astype, unsqueeze
from shapegrad._ops.select import maximum, where
from shapegrad._ops.softmax import log_softmax, reference_log_softmax, softmax
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import Float, i64

_OP = "cross_entropy"
_CROSS_ENTROPY_BACKWARD = Kernel("cross_entropy_backward")
_rule = operands.remembered(functional.cross_entropy)


def cross_entropy(
    logits: Value,
    target: Value,
    weight: Value | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Value:
    operands.check_beside(_OP, logits, target)
    dtypes.class_target(_OP, logits.dtype, target.dtype)
    operands.check_all_alike(_OP, logits, weight)
    probabilities = issubclass(target.dtype, Float)
    each = _rule(logits.shape, target.shape, probabilities, operands.shape_of(weight))
    functional.loss(_OP, each, reduction)
    smoothing = operands.bounded(_OP, "label_smoothing", smoothing, 1)
    if weight is not None and logits.flags & TAPED:  # it meets the target before the logits
        weight = onto_tape(_OP, weight, wants_grad=False)
    if probabilities:
        wanted = _smoothed(target, smoothing)
        return _against(logits, wanted if weight is None else mul(wanted, weight), reduction)

    labels = target if target.dtype is i64 else astype(target, i64)
    ignored = operands.integer(_OP, ignore_index, "ignore_index")
    if abs(ignored) >= 2**63:
        raise ValueError(f"{_OP}: ignore_index must fit in i64, got {ignored}")
    if weight is None:
        return _against_labels(logits, labels, ignored, smoothing, reduction)

    logits.backend.run(_CHECK_LABELS, labels.data, logits.shape[-1], ignored)
    counted, chosen = _chosen(logits, labels, ignored)
    logits = where(counted, logits, 0)  # an ignored row may hold anything
    wanted = where(counted, mul(_smoothed(chosen, smoothing), weight), 0)
    if reduction != "mean":
        return _against(logits, wanted, reduction)
    return div(_against(logits, wanted, "sum"), sum(mul(chosen, weight)))


def _smoothed(probabilities: Value, smoothing: float) -> Value:
    if not smoothing:
        return probabilities
    return add(mul(probabilities, 1 - smoothing), smoothing / max(probabilities.shape[-1], 1))


def _chosen(logits: Value, labels: Value, ignored: int) -> tuple[Value, Value]:
    """Whether each label counts, and its one-hot row if it does."""
    counted = ne(unsqueeze(labels, -1), ignored)
    return counted, astype(and_(is_class(labels, logits.shape[-1]), counted), logits.dtype)


def _against(logits: Value, wanted: Value, reduction: str) -> Value:
    def each() -> Value:  # a class of probability zero costs nothing, even at a logit of -inf
        return neg(sum(where(eq(wanted, 0), 0, mul(wanted, log_softmax(logits, -1))), -1))

    def logits_slope() -> Value:
        return sub(mul(softmax(logits, -1), sum(wanted, -1, True)), wanted)

    slopes = (logits, logits_slope), (wanted, lambda: neg(log_softmax(logits, -1)))
    return reduced(_OP, each, reduction, *slopes, summed_last=True)


def _counted(xp: Namespace, labels: Array, classes: int, ignored: int) -> Array:
    counted = labels != ignored
    outside = counted & ((labels < 0) | (labels >= classes))
    if xp.any(outside):
        raise IndexError(
            f"cross_entropy: label {int(labels[outside][0])} is out of range for {classes} "
            f"classes: use 0 to {classes - 1}, or the ignore_index, {ignored}"
        )
    return counted


_CHECK_LABELS = Kernel("check_labels", _counted, is_check=True)


@kernel("cross_entropy", is_check=True)
def _CROSS_ENTROPY(
    xp: Namespace, logits: Array, labels: Array, ignored: int, smoothing: float, reduction: str
) -> Array:
    classes = logits.shape[-1]
    counted = _counted(xp, labels, classes, ignored)
    surprise = -reference_log_softmax(xp, logits, -1)
    each = xp.sum(xp.where(labels[..., None] == xp.arange(classes), surprise, 0), -1)
    if smoothing:
        each = (1 - smoothing) * each + smoothing * xp.sum(surprise, -1) / classes
    each = xp.where(counted, each, 0)
    if reduction == "none":
        return each
    total = xp.sum(each, dtype=xp.float64)
    return (total / xp.sum(counted) if reduction == "mean" else total).astype(logits.dtype)


def _against_labels(
    logits: Value, labels: Value, ignored: int, smoothing: float, reduction: str
) -> Value:
    arguments = (logits.data, labels.data, ignored, smoothing, reduction)

    def rule(g: Value) -> Value:
        counted, chosen = _chosen(logits, labels, ignored)
        wanted = _smoothed(chosen, smoothing)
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
