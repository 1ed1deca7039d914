"""Cross-entropy, against labels or probabilities."""

from typing import Any, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike, floats, same_device, shape_of
from shapegrad._core.tracing import onto_tape
from shapegrad._ops import arguments
from shapegrad._ops.families import sloped
from shapegrad._ops.softmax import reference_log_softmax
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import Float, i64
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._labels import check_labels, checked_ignore_index, counted_labels, one_hot_rows
from shapegrad.nn._losses import Reduced, Reduction, loss, reduced

__all__ = ["cross_entropy"]


@overload
def cross_entropy(
    logits: Tensor[Any, E, D, P],
    target: Tensor[Any, Any, D, NoneTape],
    *,
    weight: Tensor[Any, E, D, NoneTape] | None = None,
    ignore_index: int = -100,
    reduction: Reduced = "mean",
    label_smoothing: float = 0.0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def cross_entropy(
    logits: Tensor[Any, E, D, Any],
    target: Tensor[Any, Any, D, Any],
    *,
    weight: Tensor[Any, E, D, Any] | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor[AnyShape, E, D, Any]: ...
def cross_entropy(
    logits: AnyTensor,
    target: AnyTensor,
    *,
    weight: AnyTensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> AnyTensor:
    """Computes the cross-entropy of `softmax(logits)` against class labels or probabilities.

    The classes are on the last axis, and not on axis 1 as in PyTorch. The mean over labels divides
    by the total weight of those that are not ignored, so it is NaN if all are.

    Args:
        logits: The unnormalised scores, a `Float` tensor of shape `(..., classes)`.
        target: `Int` labels of shape `(...)`, or probabilities in the shape and dtype of `logits`.
        weight: A factor for each class, of shape `(classes,)`.
        ignore_index: A label that adds nothing to the loss or the gradient.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.
        label_smoothing: The share of each target, from 0 to 1, that is spread over all classes.

    Returns:
        A scalar, or with `reduction="none"` a tensor of shape `(...)`.

    >>> round(nn.cross_entropy(sg.zeros((4, 10)), sg.tensor([0, 1, 2, 3])).item(), 3)
    2.303
    """
    settings = {"ignored": ignore_index, "smoothing": label_smoothing, "reduction": reduction}
    if weight is None and isinstance(target, Tensor) and target._spec.dtype is i64:
        return bind(_AGAINST_LABELS, logits, target, **settings)
    bind(_CHECK, logits, target, weight, **settings)
    if weight is not None and logits._status.is_taped:  # it meets the target before the logits
        weight = onto_tape(_OP, weight, wants_grad=False)
    if dtypes.is_kind(target.dtype, Float):
        wanted = _smoothed(target, label_smoothing)
        return bind(
            _AGAINST, logits, wanted if weight is None else wanted * weight, reduction=reduction
        )

    labels = target if target.dtype is i64 else target.astype(i64)
    if weight is None:
        return bind(_AGAINST_LABELS, logits, labels, **settings)
    ignored = arguments.integer(_OP, ignore_index)
    check_labels(_OP, labels, logits.shape[-1], ignored)
    counted, chosen = one_hot_rows(logits, labels, ignored)
    logits = counted.where(logits, 0)  # an ignored row may hold anything
    wanted = counted.where(_smoothed(chosen, label_smoothing) * weight, 0)
    if reduction != "mean":
        return bind(_AGAINST, logits, wanted, reduction=reduction)
    return bind(_AGAINST, logits, wanted, reduction="sum") / (chosen * weight).sum()


_OP = "cross_entropy"


def _infer(op: str, logits: TensorSpec, target: TensorSpec, weight: Any, **given: Any) -> Inferred:
    out = same_device(op, logits, target)
    out = alike(op, out.with_dtype(dtypes.class_target(op, logits.dtype, target.dtype)), weight)
    are_probabilities = dtypes.is_kind(target.dtype, Float)
    each = functional.cross_entropy(logits.shape, target.shape, are_probabilities, shape_of(weight))
    out = out.with_shape(functional.loss(op, each, given["reduction"]))
    smoothing = arguments.bounded(op, "label_smoothing", given["smoothing"], 1)
    ignored = 0 if are_probabilities else checked_ignore_index(op, given["ignored"])
    return out, {"ignored": ignored, "smoothing": smoothing, "reduction": given["reduction"]}


def _smoothed(probabilities: AnyTensor, smoothing: float) -> AnyTensor:
    if not smoothing:
        return probabilities
    return probabilities * (1 - smoothing) + smoothing / (probabilities.shape[-1] or 1)


def _infer_against(op: str, logits: TensorSpec, wanted: TensorSpec, *, reduction: str) -> Inferred:
    each = functional.cross_entropy(logits.shape, wanted.shape, True, None)
    return reduced(op, floats(op, logits, wanted).with_shape(each), reduction)


_AGAINST = loss(
    _OP,
    _infer_against,
    # A class of probability zero costs nothing, even at a logit of -inf.
    lambda logits, wanted: -(wanted == 0).where(0, wanted * logits.log_softmax()).sum(-1),
    lambda logits, wanted: logits.softmax() * wanted.sum(-1, True) - wanted,
    lambda logits, wanted: -logits.log_softmax(),
    sums_last=True,
)


@kernel("cross_entropy", is_check=True)
def _KERNEL(
    xp: Namespace, logits: Array, labels: Array, ignored: int, smoothing: float, reduction: str
) -> Array:
    classes = logits.shape[-1]
    counted = counted_labels(xp, labels, classes, ignored, _OP)
    neg_log_probs = -reference_log_softmax(xp, logits, -1)
    each = xp.sum(xp.where(labels[..., None] == xp.arange(classes), neg_log_probs, 0), -1)
    if smoothing:
        each = (1 - smoothing) * each + smoothing * xp.sum(neg_log_probs, -1) / classes
    each = xp.where(counted, each, 0)
    if reduction == "none":
        return each
    total = xp.sum(each, dtype=xp.float64)
    return (total / xp.sum(counted) if reduction == "mean" else total).astype(logits.dtype)


def _gradient(
    g: AnyTensor,
    logits: AnyTensor,
    labels: AnyTensor,
    ignored: int,
    smoothing: float,
    reduction: str,
) -> AnyTensor:
    counted, chosen = one_hot_rows(logits, labels, ignored)
    if reduction == "mean":
        g = g / counted.sum().astype(logits.dtype).maximum(1)
    scale = g.unsqueeze(-1) if reduction == "none" else g
    return counted.where((logits.softmax() - _smoothed(chosen, smoothing)) * scale, 0)


def _jvp(t: AnyTensor, inputs: Any, out: AnyTensor, reduction: str, call: Call) -> AnyTensor:
    return sloped(t, inputs, out, call).sum(-1 if reduction == "none" else None)


def _counts(labels: AnyTensor, ignored: int, like: AnyTensor) -> AnyTensor:
    """For each example along the first axis, how many of its labels count."""
    return (labels != ignored).sum(tuple(range(1, labels.ndim))).astype(like.dtype)


def _batch(batch: Batch, inputs: Any, ignored: int, reduction: str) -> AnyTensor:
    logits, labels = map(batch.full, inputs)
    each: AnyTensor = batch.rebind(logits, labels, gives=[labels.shape], reduction="none")
    if reduction == "none":
        return each
    total = each.sum(tuple(range(1, each.ndim)))
    return total if reduction == "sum" else total / _counts(labels, ignored, logits)


def _batch_backward(batch: Batch, inputs: Any, ignored: int, reduction: str) -> Any:
    g, logits, labels = map(batch.full, inputs)
    if reduction == "mean":
        g = g / _counts(labels, ignored, logits).maximum(1)
    if reduction != "none":
        g = g.reshape((batch.size, *(1,) * (labels.ndim - 1))).broadcast_to(labels.shape)
    return batch.rebind(g, logits, labels, reduction="none")


_BACKWARD = Primitive(
    "cross_entropy_backward",
    lambda op, g, logits, labels, **params: logits,
    Kernel("cross_entropy_backward"),
    batch=_batch_backward,
    decompose=_gradient,
)
_AGAINST_LABELS = Primitive(
    _OP,
    lambda op, logits, target, **given: _infer(op, logits, target, None, **given),
    _KERNEL,
    [lambda g, logits, target, call: bind(_BACKWARD, g, logits, target, **call.params), None],
    jvp=[_jvp, None],
    batch=_batch,
)
_CHECK = Primitive(_OP, _infer, optional=["weight"]).checks()
