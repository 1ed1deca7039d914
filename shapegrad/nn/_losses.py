"""Losses."""

from typing import Any, Literal, overload

from shapegrad._ops import losses
from shapegrad._tensor.annotations import AnyShape, D, E, P, S
from shapegrad._tensor.tapes import NoneTape
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap

Reduced = Literal["mean", "sum"]
Reduction = Literal["mean", "sum", "none"]


@overload
def cross_entropy(
    logits: Tensor[Any, E, D, P],
    target: Tensor[Any, Any, D, NoneTape],
    *,
    ignore_index: int = -100,
    reduction: Reduced = "mean",
    label_smoothing: float = 0.0,
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def cross_entropy(
    logits: Tensor[Any, E, D, Any],
    target: Tensor[Any, Any, D, Any],
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor[AnyShape, E, D, Any]: ...
def cross_entropy(
    logits: AnyTensor,
    target: AnyTensor,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> AnyTensor:
    """The cross-entropy of `logits`, `(..., C)` with the classes last.

    `target` is `Int` labels, `(...)`, or probabilities, `(..., C)`. Labels equal to
    `ignore_index` count for nothing, also in the mean.

    >>> round(nn.cross_entropy(sg.zeros((4, 10)), sg.tensor([0, 1, 2, 3])).item(), 3)
    2.303
    """
    scores, wanted = unwrap("cross_entropy", logits), unwrap("cross_entropy", target)
    return Tensor(losses.cross_entropy(scores, wanted, ignore_index, label_smoothing, reduction))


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
