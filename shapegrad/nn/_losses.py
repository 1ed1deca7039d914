"""Losses."""

from typing import Any, Literal, overload

from shapegrad._ops import cross_entropy as entropy, losses
from shapegrad._tensor.annotations import AnyShape, D, E, P, S, typed_like
from shapegrad._tensor.tapes import NoneTape
from shapegrad._tensor.tensor import AnyTensor, Tensor, optional, unwrap

Reduced = Literal["mean", "sum"]
Reduction = Literal["mean", "sum", "none"]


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
    """The cross-entropy of `logits`, `(..., C)` with the classes last.

    `target` is `Int` labels, `(...)`, or probabilities, `(..., C)`. Labels equal to
    `ignore_index` count for nothing, also in the mean. `weight`, `(C,)`, weighs the classes.

    >>> round(nn.cross_entropy(sg.zeros((4, 10)), sg.tensor([0, 1, 2, 3])).item(), 3)
    2.303
    """
    op = "cross_entropy"
    tensors = unwrap(op, logits), unwrap(op, target), optional(op, weight)
    return Tensor(entropy.cross_entropy(*tensors, ignore_index, label_smoothing, reduction))


@overload
def mse_loss(
    prediction: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def mse_loss(
    prediction: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    *,
    reduction: Reduction = "mean",
) -> Tensor[AnyShape, E, D, Any]: ...
def mse_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """The mean squared difference of two tensors of one shape."""
    a, b = unwrap("mse_loss", prediction), unwrap("mse_loss", target)
    return Tensor(losses.mse_loss(a, b, reduction))


@typed_like(mse_loss)
def l1_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """The mean absolute difference of two tensors of one shape."""
    a, b = unwrap("l1_loss", prediction), unwrap("l1_loss", target)
    return Tensor(losses.l1_loss(a, b, reduction))


@overload
def rmse_loss(
    prediction: Tensor[S, E, D, P], target: Tensor[S, E, D, NoneTape]
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def rmse_loss(
    prediction: Tensor[S, E, D, Any], target: Tensor[S, E, D, Any]
) -> Tensor[tuple[()], E, D, Any]: ...
def rmse_loss(prediction: AnyTensor, target: AnyTensor) -> AnyTensor:
    """The square root of `mse_loss`. Where it is zero, so is the gradient."""
    return Tensor(losses.rmse_loss(unwrap("rmse_loss", prediction), unwrap("rmse_loss", target)))


@overload
def huber_loss(
    prediction: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
    delta: float = 1.0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def huber_loss(
    prediction: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    *,
    reduction: Reduction = "mean",
    delta: float = 1.0,
) -> Tensor[AnyShape, E, D, Any]: ...
def huber_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", delta: float = 1.0
) -> AnyTensor:
    """Half the squared difference up to `delta`, and linear beyond."""
    op = "huber_loss"
    return Tensor(losses.huber_loss(unwrap(op, prediction), unwrap(op, target), reduction, delta))


@overload
def smooth_l1_loss(
    prediction: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
    beta: float = 1.0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def smooth_l1_loss(
    prediction: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    *,
    reduction: Reduction = "mean",
    beta: float = 1.0,
) -> Tensor[AnyShape, E, D, Any]: ...
def smooth_l1_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", beta: float = 1.0
) -> AnyTensor:
    """`l1_loss`, rounded off within `beta` of zero: `huber_loss` over `beta`."""
    op = "smooth_l1_loss"
    return Tensor(
        losses.smooth_l1_loss(unwrap(op, prediction), unwrap(op, target), reduction, beta)
    )


@overload
def kl_div(
    log_probs: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def kl_div(
    log_probs: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor[AnyShape, E, D, Any]: ...
def kl_div(
    log_probs: AnyTensor,
    target: AnyTensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> AnyTensor:
    """`target * (log(target) - log_probs)`. As in PyTorch, `"mean"` averages over elements;
    `"batchmean"` divides the sum by the first size, and so is the divergence itself."""
    op = "kl_div"
    return Tensor(losses.kl_div(unwrap(op, log_probs), unwrap(op, target), reduction, log_target))


@overload
def bce_with_logits(
    logits: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
    weight: Tensor[Any, E, D] | None = None,
    pos_weight: Tensor[Any, E, D] | None = None,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def bce_with_logits(
    logits: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    *,
    reduction: Reduction = "mean",
    weight: AnyTensor | None = None,
    pos_weight: AnyTensor | None = None,
) -> Tensor[AnyShape, E, D, Any]: ...
def bce_with_logits(
    logits: AnyTensor,
    target: AnyTensor,
    *,
    reduction: Reduction = "mean",
    weight: AnyTensor | None = None,
    pos_weight: AnyTensor | None = None,
) -> AnyTensor:
    """The binary cross-entropy of `sigmoid(logits)` against probabilities of the same shape.
    `weight` weighs whole terms and `pos_weight` their positive side; both broadcast."""
    op = "bce_with_logits"
    return Tensor(
        losses.bce_with_logits(
            unwrap(op, logits),
            unwrap(op, target),
            optional(op, weight),
            optional(op, pos_weight),
            reduction,
        )
    )
