"""The negative log-likelihood of class labels."""

from typing import Any, overload

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, same_device, shape_of
from shapegrad._ops.families import times_slope
from shapegrad._rules import dtypes, functional
from shapegrad._rules.dtypes import Float, Int
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._labels import check_labels, checked_ignore_index, counted_labels, one_hot_rows
from shapegrad.nn._losses import Reduced, Reduction

__all__ = ["nll_loss"]


@overload
def nll_loss(
    log_probs: Tensor[Any, E, D, P],
    target: Tensor[Any, Any, D, NoneTape],
    weight: Tensor[Any, E, D, NoneTape] | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def nll_loss(
    log_probs: Tensor[Any, E, D, Any],
    target: Tensor[Any, Any, D, Any],
    weight: Tensor[Any, E, D, Any] | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor[AnyShape, E, D, Any]: ...
def nll_loss(
    log_probs: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """Computes minus the log-probability of each label: `cross_entropy` without its `log_softmax`.

    The classes are on the last axis, and not on axis 1 as in PyTorch.

    Args:
        log_probs: A `Float` tensor of shape `(..., classes)`.
        target: `Int` labels, of shape `(...)`.
        weight: A factor for each class, of shape `(classes,)`. The mean divides by the labels'
            total weight.
        ignore_index: A label that counts for nothing, also in the mean.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.

    Returns:
        A scalar, or with `reduction="none"` a tensor of shape `(...)`.

    >>> nn.nll_loss(sg.tensor([[-1.0, -2.0], [-3.0, -4.0]]), sg.tensor([1, 0])).item()
    2.5
    """
    return bind(_NLL, log_probs, target, weight, ignored=ignore_index, reduction=reduction)


_OP = "nll_loss"


def _infer(
    op: str, log_probs: TensorSpec, labels: TensorSpec, weight: Any, *, ignored: int, reduction: str
) -> Inferred:
    dtypes.of_kind(op, log_probs.dtype, Float, fix="the labels come second")
    dtypes.of_kind(op, labels.dtype, Int, what="target", fix="convert the labels with astype(i64)")
    out = floats(op, same_device(op, log_probs, labels), weight)
    each = functional.cross_entropy(log_probs.shape, labels.shape, False, shape_of(weight), op)
    params = {"ignored": checked_ignore_index(op, ignored), "reduction": reduction}
    return out.with_shape(functional.loss(op, each, reduction)), params


@kernel(_OP, is_check=True)
def _KERNEL(
    xp: Namespace, log_probs: Array, labels: Array, weight: Array, ignored: int, reduction: str
) -> Array:
    classes, labels = log_probs.shape[-1], labels.astype(xp.int64, copy=False)
    counted = counted_labels(xp, labels, classes, ignored, _OP)
    chosen = counted[..., None] & (labels[..., None] == xp.arange(classes))
    weights = counted if weight is None else xp.sum(xp.where(chosen, weight, 0), -1)
    each = xp.sum(xp.where(chosen, -log_probs, 0), -1) * weights
    if reduction == "none":
        return each
    total = xp.sum(each, dtype=xp.float64)
    if reduction == "mean":
        total = total / xp.sum(weights, dtype=xp.float64)
    return total.astype(log_probs.dtype)


def _weights(log_probs: AnyTensor, labels: AnyTensor, weight: Any, ignored: int) -> AnyTensor:
    """One-hot rows for the labels, each scaled by the weight of its class."""
    chosen = one_hot_rows(log_probs, labels.astype(dtypes.i64), ignored)[1]
    return chosen if weight is None else times_slope(chosen, weight)


def _decompose(inputs: Any, ignored: int, reduction: str) -> AnyTensor:
    log_probs, labels, weight = inputs
    check_labels(_OP, labels.astype(dtypes.i64), log_probs.shape[-1], ignored)
    weights = _weights(log_probs, labels, weight, ignored)
    total = -times_slope(weights, log_probs).sum(-1 if reduction == "none" else None)
    return total / weights.sum() if reduction == "mean" else total


def _gradient(g: AnyTensor, inputs: Any, ignored: int, reduction: str) -> AnyTensor:
    _, log_probs, labels, weight = inputs
    weights = _weights(log_probs, labels, weight, ignored)
    return times_slope(weights, -(g / weights.sum() if reduction == "mean" else g).unsqueeze(-1))


def _weight_vjp(
    g: AnyTensor, inputs: Any, out: AnyTensor, ignored: int, reduction: str
) -> AnyTensor:
    log_probs, labels, weight = inputs
    chosen, slopes = _weights(log_probs, labels, None, ignored), -log_probs
    if reduction == "mean":  # a weight is in the divisor too
        slopes = (slopes - out) / times_slope(chosen, weight).sum()
    return times_slope(chosen * g.unsqueeze(-1), slopes).sum(tuple(range(labels.ndim)))


def _vjp(g: AnyTensor, inputs: Any, call: Call) -> AnyTensor:
    return bind(_BACKWARD, g, *inputs, **call.params)


_BACKWARD = Primitive(
    "nll_loss_backward",
    lambda op, g, log_probs, labels, weight, **params: log_probs,
    Kernel("nll_loss_backward"),
    decompose=_gradient,
    optional=["weight"],
)
_NLL = Primitive(
    _OP, _infer, _KERNEL, [_vjp, None, _weight_vjp], decompose=_decompose, optional=["weight"]
)
