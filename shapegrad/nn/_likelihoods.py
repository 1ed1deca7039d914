"""The negative log-likelihoods of binary targets and of normally distributed ones."""

import math
from typing import Any, overload

from shapegrad._core.bind import bind
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.primitive import Inferred
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.domains import PROBABILITY, Domain, check_domain
from shapegrad._ops.families import FULL, fused
from shapegrad._rules import dtypes, shapes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P, S
from shapegrad._types.tapes import NoneTape
from shapegrad.nn._losses import Reduced, Reduction, loss, reduced, weighted

__all__ = ["binary_cross_entropy", "gaussian_nll_loss"]


def _infer_bce(op: str, a: TensorSpec, b: TensorSpec, weight: Any, *, reduction: str) -> Inferred:
    terms = floats(op, a, b, weight).with_shape(shapes.equal(op, a.shape, b.shape))
    if weight is not None:
        shapes.covered(op, terms.shape, "weight", weight.shape, whose="the probabilities")
    return reduced(op, terms, reduction)


def _logs(probs: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """The log-likelihoods of a target of 1 and of 0."""
    return probs.log().maximum(-100), (-probs).log1p().maximum(-100)


def _bce_terms(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    if_true, if_false = _logs(a)
    return (b - 1) * if_false - b * if_true


def _target_slope(probs: AnyTensor, _: AnyTensor, weight: Any) -> AnyTensor:
    if_true, if_false = _logs(probs)
    return weighted(if_false - if_true, weight)


_BCE_TERMS = fused("binary_log_loss", _bce_terms)
_BCE_SLOPE = fused("binary_log_loss_slope", lambda a, b: (a - b) / (a * (1 - a)).maximum(1e-12))
_BCE = loss(
    "binary_cross_entropy",
    _infer_bce,
    lambda probs, target, weight: weighted(bind(_BCE_TERMS, probs, target), weight),
    lambda probs, target, weight: weighted(bind(_BCE_SLOPE, probs, target), weight),
    _target_slope,
    lambda probs, target, weight: bind(_BCE_TERMS, probs, target),
)


# Generated overloads: loss
@overload
def binary_cross_entropy(
    probs: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    weight: Tensor[Any, E, D] | None = None,
    *,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def binary_cross_entropy(
    probs: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    weight: AnyTensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> Tensor[AnyShape, E, D, Any]: ...
def binary_cross_entropy(
    probs: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None = None,
    *,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """Computes the loss whose terms are `-(target * log(probs) + (1 - target) * log(1 - probs))`.

    As in PyTorch, each logarithm is at least -100, and the gradient at most `1e12`. After a
    sigmoid, `bce_with_logits` is more exact.

    Args:
        probs: Probabilities, of any shape. One outside 0 to 1, or a NaN, is a `ValueError`.
        target: Probabilities of the same shape.
        weight: A factor for each term, which broadcasts to that shape.
        reduction: `"mean"`, `"sum"` or `"none"`.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> round(nn.binary_cross_entropy(sg.tensor([0.5, 1.0]), sg.tensor([0.0, 1.0])).item(), 3)
    0.347
    """
    out = bind(_BCE, probs, target, weight, reduction=reduction)
    op = "binary_cross_entropy"
    check_domain(op, "the probabilities", probs, PROBABILITY, "for logits, use bce_with_logits")
    check_domain(op, "the target", target, PROBABILITY, "rescale the labels")
    return out


def _infer_gaussian(
    op: str, mean: TensorSpec, target: TensorSpec, var: TensorSpec, **given: Any
) -> Inferred:
    terms = floats(op, mean, target, var).with_shape(shapes.equal(op, mean.shape, target.shape))
    shapes.covered(op, terms.shape, "var", var.shape, whose="the mean")
    constant = 0.5 * math.log(2 * math.pi) * arguments.flag(op, "full", given["full"])
    settings = arguments.bounded(op, "eps", given["eps"]), constant
    return reduced(op, terms, given["reduction"], settings)


def _gaussian_terms(
    mean: AnyTensor, target: AnyTensor, var: AnyTensor, eps: float, constant: float
) -> AnyTensor:
    var = var.clip(min=eps)
    return (var.log() + (mean - target).square() / var).affine(0.5, constant)


def _var_slope(
    mean: AnyTensor, target: AnyTensor, var: AnyTensor, eps: float, _: float
) -> AnyTensor:
    var = var.clip(min=eps)
    return ((mean - target).square() / var).affine(-0.5, 0.5) / var


_GAUSSIAN = loss(
    "gaussian_nll_loss",
    _infer_gaussian,
    _gaussian_terms,
    lambda mean, target, var, eps, _: (mean - target) / var.clip(min=eps),
    lambda mean, target, var, eps, _: (target - mean) / var.clip(min=eps),
    _var_slope,
)
_VARIANCE = Domain(0, math.inf, "zero or positive", takes_nan=True)


@overload
def gaussian_nll_loss(
    mean: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    var: Tensor[Any, E, D, P] | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def gaussian_nll_loss(
    mean: Tensor[S, E, D, Any],
    target: Tensor[S, E, D, Any],
    var: Tensor[Any, E, D, Any] | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> Tensor[AnyShape, E, D, Any]: ...
def gaussian_nll_loss(
    mean: AnyTensor,
    target: AnyTensor,
    var: AnyTensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """Computes the negative log-likelihood of targets under predicted normal distributions.

    A term is `(log(var) + (mean - target) ** 2 / var) / 2`.

    Args:
        mean: The predictions, a `Float` tensor of any shape.
        target: The observations, of the same shape and dtype.
        var: The variances, none negative: a number, or a tensor that broadcasts to that shape. One
            that lacks just the last axis has a variance for each row.
        full: Whether to add the constant `log(2 * pi) / 2`.
        eps: The least variance. A smaller one counts as `eps`, and gets the gradient at `eps`.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> nn.gaussian_nll_loss(sg.zeros((4, 2)), sg.ones((4, 2)), sg.ones((4,))).item()
    0.5
    """
    op = "gaussian_nll_loss"
    spec = checked_tensor(op, mean)._spec
    if isinstance(var, SCALAR_TYPES):
        dtypes.floating(op, spec.dtype)
        var = bind(FULL, var, shape=(), **arguments.placement(mean))
    variances: Any = checked_tensor(op, var)
    if variances.ndim and shapes.agree(variances.shape, spec.shape[:-1]):
        variances = variances.unsqueeze(-1)
    out = bind(_GAUSSIAN, mean, target, variances, full=full, eps=eps, reduction=reduction)
    check_domain(op, "var", variances, _VARIANCE, "pass it through softplus() or exp()")
    return out
