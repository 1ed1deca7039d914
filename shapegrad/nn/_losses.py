"""Losses that compare two tensors element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, overload

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive, Rule
from shapegrad._core.spec import TensorSpec, alike, floats
from shapegrad._ops import arguments
from shapegrad._ops.families import fused, sloped, sum_to, times_slope
from shapegrad._ops.select import divided_or_zero
from shapegrad._ops.statistics import root_mean_square
from shapegrad._rules import functional, shapes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P, S
from shapegrad._types.tapes import NoneTape

__all__ = [
    "bce_with_logits", "huber_loss", "kl_div", "l1_loss", "mse_loss", "rmse_loss", "smooth_l1_loss",
]  # fmt: skip


Reduced = Literal["mean", "sum"]
Reduction = Literal["mean", "sum", "none"]
Terms: TypeAlias = Callable[..., Any]  # takes a loss's inputs and its settings


def loss(name: str, infer: Rule, each: Terms, *slopes: Terms, sums_last: bool = False) -> Primitive:
    """A loss, from its unreduced terms and their derivative by each input, so that it saves only
    its inputs. With `sums_last`, one term stands for a whole last axis of the inputs."""

    def decompose(inputs: Any, settings: Any, reduction: str, count: int) -> AnyTensor:
        terms: AnyTensor = each(*inputs, *settings)
        return terms if reduction == "none" else terms.sum() / count

    def vjp(g: AnyTensor, inputs: Any, position: int, spec: TensorSpec, call: Call) -> AnyTensor:
        settings, reduction, count = call.params.values()
        scale = g / count if reduction != "none" else g.unsqueeze(-1) if sums_last else g
        return sum_to(times_slope(scale, slopes[position](*inputs, *settings)), spec.shape)

    def jvp(t: AnyTensor, inputs: Any, position: int, call: Call) -> AnyTensor:
        settings, reduction, count = call.params.values()
        terms = times_slope(t, slopes[position](*inputs, *settings))
        if reduction == "none":
            return terms.sum(-1) if sums_last else terms
        return terms.sum() / float(count)

    return Primitive(
        name, infer, vjp=[vjp], jvp=[jvp], decompose=decompose, optional=("weight", "pos_weight")
    )


def reduced(op: str, terms: TensorSpec, reduction: str, settings: Any = ()) -> Inferred:
    """What the `infer` of a `loss` returns, given the spec of its terms."""
    out = terms.with_shape(functional.loss(op, terms.shape, reduction))
    counted = {"mean": terms.shape, "batchmean": terms.shape[:1]}.get(reduction, ())
    return out, {"settings": settings, "reduction": reduction, "count": math.prod(counted)}


def reduce_terms(terms: AnyTensor, reduction: str) -> AnyTensor:
    """The reduction, for a loss that is built from other operations and not with `loss`."""
    return terms if reduction == "none" else terms.sum() if reduction == "sum" else terms.mean()


def _infer(
    op: str, a: TensorSpec, b: TensorSpec, *, reduction: str, settings: Any = ()
) -> Inferred:
    terms = floats(op, a, b).with_shape(shapes.equal(op, a.shape, b.shape))
    return reduced(op, terms, reduction, settings)


def _of_error(name: str, each: Terms, slope: Terms) -> Primitive:
    """An even function of `prediction - target`, where `slope` takes that difference."""
    slopes = (lambda a, b, *more: slope(a - b, *more)), (lambda a, b, *more: slope(b - a, *more))
    return loss(name, _infer, each, *slopes)


_SQUARED_ERROR = fused("squared_error", lambda a, b: (a - b).square())
_MSE = _of_error("mse_loss", functools.partial(bind, _SQUARED_ERROR), lambda error: error + error)
_L1 = _of_error("l1_loss", lambda a, b: (a - b).abs(), lambda error: error.sign())


# Generated overloads: loss
@overload
def mse_loss(
    prediction: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def mse_loss(
    prediction: Tensor[S, E, D, Any], target: Tensor[S, E, D, Any], *, reduction: Reduction = "mean"
) -> Tensor[AnyShape, E, D, Any]: ...
def mse_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """Computes the mean squared error, whose terms are `(prediction - target) ** 2`.

    Args:
        prediction: A `Float` tensor of any shape.
        target: A tensor of the same shape and dtype. It does not broadcast.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> nn.mse_loss(sg.tensor([1.0, 3.0]), sg.zeros((2,))).tolist()
    5.0
    """
    return bind(_MSE, prediction, target, reduction=reduction)


# Generated overloads: loss
@overload
def l1_loss(
    prediction: Tensor[S, E, D, P],
    target: Tensor[S, E, D, NoneTape],
    *,
    reduction: Reduced = "mean",
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def l1_loss(
    prediction: Tensor[S, E, D, Any], target: Tensor[S, E, D, Any], *, reduction: Reduction = "mean"
) -> Tensor[AnyShape, E, D, Any]: ...
def l1_loss(
    prediction: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """Computes the mean absolute error, whose terms are `abs(prediction - target)`.

    Where the two are equal, the gradient is zero.

    Args:
        prediction: A `Float` tensor of any shape.
        target: A tensor of the same shape and dtype. It does not broadcast.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> nn.l1_loss(sg.tensor([1.0, 3.0]), sg.zeros((2,))).tolist()
    2.0
    """
    return bind(_L1, prediction, target, reduction=reduction)


def _rmse_vjp(g: AnyTensor, inputs: Any, out: AnyTensor, position: int, count: int) -> AnyTensor:
    error: AnyTensor = inputs[position] - inputs[1 - position]
    return divided_or_zero(error, out) * (g / count)


_RMSE = Primitive(
    "rmse_loss",
    _infer,
    vjp=[_rmse_vjp],
    jvp=[lambda t, inputs, out, call, position: sloped(t, inputs, out, call, position).sum()],
    decompose=lambda a, b: root_mean_square(a - b),
)


@overload
def rmse_loss(
    prediction: Tensor[S, E, D, P], target: Tensor[S, E, D, NoneTape]
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def rmse_loss(
    prediction: Tensor[S, E, D, Any], target: Tensor[S, E, D, Any]
) -> Tensor[tuple[()], E, D, Any]: ...
def rmse_loss(prediction: AnyTensor, target: AnyTensor) -> AnyTensor:
    """Computes the square root of the mean squared error. Where that is zero, so is the gradient.

    Args:
        prediction: A `Float` tensor of any shape.
        target: A tensor of the same shape and dtype. It does not broadcast.

    Returns:
        A scalar.

    >>> round(nn.rmse_loss(sg.tensor([1.0, 7.0]), sg.zeros((2,))).item(), 3)
    5.0
    """
    return bind(_RMSE, prediction, target, reduction="mean")


def _huber_terms(a: AnyTensor, b: AnyTensor, width: float, divisor: float = 1) -> AnyTensor:
    error = a - b
    return _huber_slope(error, width, divisor) * (error - error.clip(-width, width) * 0.5)


def _huber_slope(error: AnyTensor, width: float, divisor: float) -> AnyTensor:
    inner = error.clip(-width, width)
    return inner if divisor == 1 else inner / divisor


def _huber(a: AnyTensor, b: AnyTensor, width: float, divisor: float) -> AnyTensor:
    if divisor == 1:
        return bind(_HUBER_TERMS, a, b, width=width)
    return _huber_terms(a, b, width, divisor)


_HUBER_TERMS = fused("huber", lambda a, b, width: _huber_terms(a, b, width))
_HUBER = _of_error("huber_loss", _huber, _huber_slope)


# Generated overloads: loss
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
    """Computes the Huber loss, which is quadratic for small errors and linear for large ones.

    For `e = abs(prediction - target)`, a term is `e ** 2 / 2` up to `delta`, and
    `delta * (e - delta / 2)` beyond.

    Args:
        prediction: A `Float` tensor of any shape.
        target: A tensor of the same shape and dtype. It does not broadcast.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.
        delta: The error at which the loss turns linear. It must be positive.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> nn.huber_loss(sg.tensor([1.0, 3.0]), sg.zeros((2,)), reduction="none").tolist()
    [0.5, 2.5]
    """
    if not (width := arguments.number("huber_loss", "delta", delta)) > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    return bind(_HUBER, prediction, target, reduction=reduction, settings=(width, 1))


# Generated overloads: loss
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
    """Computes the absolute error, rounded off near zero: `huber_loss` divided by `beta`.

    For `e = abs(prediction - target)`, a term is `e ** 2 / (2 * beta)` up to `beta`, and
    `e - beta / 2` beyond.

    Args:
        prediction: A `Float` tensor of any shape.
        target: A tensor of the same shape and dtype. It does not broadcast.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.
        beta: The error at which the loss turns linear. With 0, this is `l1_loss`.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> nn.smooth_l1_loss(sg.tensor([1.0, 3.0]), sg.zeros((2,)), reduction="none", beta=2).tolist()
    [0.25, 2.0]
    """
    op = "smooth_l1_loss"
    if (beta := arguments.bounded(op, "beta", beta)) == 0:
        return bind(_L1, prediction, target, name=op, reduction=reduction)
    return bind(_HUBER, prediction, target, name=op, reduction=reduction, settings=(beta, beta))


def _probabilities(target: AnyTensor, is_log: bool) -> AnyTensor:
    return target.exp() if is_log else target


def _log_ratio(logs: AnyTensor, target: AnyTensor, is_log: bool) -> AnyTensor:
    """`log(target) - logs`, or zero where the target's probability is zero."""
    impossible = _probabilities(target, is_log) == 0
    wanted = target if is_log else impossible.where(1, target).log()
    return impossible.where(0, wanted - logs)


def _target_slope(logs: AnyTensor, target: AnyTensor, is_log: bool) -> AnyTensor:
    slope = _log_ratio(logs, target, is_log) + 1
    return target.exp() * slope if is_log else (target == 0).where(0, slope)


def _kl_terms(logs: AnyTensor, target: AnyTensor, is_log: bool) -> AnyTensor:
    return (
        target.exp() * _log_ratio(logs, target, True) if is_log else bind(_KL_TERMS, logs, target)
    )


_KL_TERMS = fused("kl", lambda a, b: b * _log_ratio(a, b, False))
_KL_DIV = loss(
    "kl_div", _infer, _kl_terms, lambda _, y, is_log: -_probabilities(y, is_log), _target_slope
)


# Generated overloads: loss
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
    """Computes the Kullback-Leibler divergence from the terms `target * (log(target) - log_probs)`.

    A term whose target probability is zero is zero. As in PyTorch, the default `"mean"` averages
    over all elements, so it is `"batchmean"` that gives the divergence itself.

    Args:
        log_probs: The predicted log-probabilities, a `Float` tensor of any shape.
        target: The true probabilities, of the same shape and dtype.
        reduction: `"mean"`, `"sum"`, `"none"`, or `"batchmean"` to divide the sum by the size of
            the first axis.
        log_target: Whether `target` holds log-probabilities.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> log_probs, target = sg.zeros((1, 2)).log_softmax(), sg.tensor([[1.0, 0.0]])
    >>> round(nn.kl_div(log_probs, target, reduction="batchmean").item(), 3)
    0.693
    """
    settings = (arguments.flag("kl_div", "log_target", log_target),)
    return bind(_KL_DIV, log_probs, target, reduction=reduction, settings=settings)


def _infer_bce(
    op: str, a: TensorSpec, b: TensorSpec, weight: Any, pos_weight: Any, *, reduction: str
) -> Inferred:
    _infer(op, a, b, reduction=reduction)
    terms = alike(op, a, b, weight, pos_weight).with_shape(shapes.equal(op, a.shape, b.shape))
    for name, part in (("weight", weight), ("pos_weight", pos_weight)):
        if part is not None:
            shapes.covered(op, terms.shape, name, part.shape, whose="the logits")
    return reduced(op, terms, reduction)


def weighted(x: AnyTensor, factor: AnyTensor | None) -> AnyTensor:
    return x if factor is None else x * factor


def _mixed(
    if_true: AnyTensor, if_false: AnyTensor, target: AnyTensor, pos_weight: Any
) -> AnyTensor:
    """Weighs the two sides by the target. A side of weight zero adds 0, even if it is infinite."""
    sides = (weighted(target, pos_weight), if_true), (1 - target, if_false)
    yes, no = (chance * ((chance == 0) & x.isinf()).where(0, x) for chance, x in sides)
    return yes + no


def _bce_part(name: str, if_true: Terms, if_false: Terms) -> Terms:
    """The terms or their slopes, from those for a target of 1 and of 0."""
    plain = fused(name, lambda a, b: _mixed(if_true(a), if_false(a), b, None))

    def part(logits: AnyTensor, target: AnyTensor, weight: Any, pos_weight: Any) -> AnyTensor:
        if pos_weight is None:
            return weighted(bind(plain, logits, target), weight)
        return weighted(_mixed(if_true(logits), if_false(logits), target, pos_weight), weight)

    return part


_bce_terms = _bce_part("bce", lambda x: (-x).softplus(), lambda x: x.softplus())
_BCE = loss(
    "bce_with_logits",
    _infer_bce,
    _bce_terms,
    _bce_part("bce_slope", lambda x: -(-x).sigmoid(), lambda x: x.sigmoid()),
    lambda x, y, weight, pos_weight: weighted(
        weighted((-x).softplus(), pos_weight) - x.softplus(), weight
    ),
    lambda x, y, weight, pos_weight: _bce_terms(x, y, None, pos_weight),
    lambda x, y, weight, pos_weight: weighted(y * (-x).softplus(), weight),
)


# Generated overloads: loss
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
    """Computes the binary cross-entropy of `sigmoid(logits)`, without overflow.

    A term is `pos_weight * target * softplus(-logits) + (1 - target) * softplus(logits)`.

    Args:
        logits: A `Float` tensor of any shape.
        target: The true probabilities, of the same shape and dtype.
        reduction: `"mean"` or `"sum"` of the terms, or `"none"` to keep them.
        weight: A factor for each term, which broadcasts to that shape.
        pos_weight: A factor for the positive side of each term, which broadcasts too.

    Returns:
        A scalar, or with `reduction="none"` a tensor of the shape of `target`.

    >>> round(nn.bce_with_logits(sg.tensor([0.0, 200.0]), sg.tensor([1.0, 1.0])).item(), 3)
    0.347
    """
    return bind(_BCE, logits, target, weight, pos_weight, reduction=reduction)
