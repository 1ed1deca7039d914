"""Losses that compare two tensors element by element."""

import math
from collections.abc import Callable
from typing import TypeAlias

from shapegrad._autodiff.record import Edge, fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Kernel
from shapegrad._ops import operands, unary
from shapegrad._ops.activations import sigmoid, softplus
from shapegrad._ops.arithmetic import add, div, mul, neg, sub
from shapegrad._ops.broadcast import sum, sum_to
from shapegrad._ops.logic import and_, eq, isinf
from shapegrad._ops.move import unsqueeze
from shapegrad._ops.reduce import mean
from shapegrad._ops.select import clip, divided_or_zero, where
from shapegrad._rules import dtypes, functional, shapes

Terms: TypeAlias = Callable[[], Value]  # worked out when needed, so that none is saved

_SQUARED_ERROR, _HUBER = Kernel("squared_error"), Kernel("huber")
_BCE, _BCE_SLOPE = Kernel("bce"), Kernel("bce_slope")


def reduced(
    op: str, each: Terms, reduction: str, *slopes: tuple[Value, Terms], summed_last: bool = False
) -> Value:
    """Records the reduced losses `each`, given their derivative by each input.

    With `summed_last`, one loss stands for a whole last axis of the inputs.
    """
    losses = unrecorded(each)
    shape = losses.shape
    count = {"mean": math.prod(shape), "batchmean": math.prod(shape[:1])}.get(reduction, 1)

    def edge(x: Value, slope: Terms) -> Edge:
        x_shape = x.shape

        def rule(g: Value) -> Value:
            scale = div(g, count) if reduction != "none" else unsqueeze(g, -1) if summed_last else g
            return sum_to(mul(slope(), scale), x_shape)

        return x, rule

    out = losses if reduction == "none" else unrecorded(lambda: div(sum(losses), count))
    return record(op, out, *(edge(x, slope) for x, slope in slopes))


def _check(op: str, prediction: Value, target: Value, reduction: str) -> None:
    operands.check_alike(op, prediction, target)
    dtypes.floating(op, prediction.dtype)
    functional.loss(op, shapes.equal(op, prediction.shape, target.shape), reduction)


def _of_error(
    op: str,
    prediction: Value,
    target: Value,
    reduction: str,
    loss: Terms,
    slope: Callable[[Value], Value],
) -> Value:
    """An even function of `prediction - target`."""
    _check(op, prediction, target, reduction)
    return reduced(
        op,
        loss,
        reduction,
        (prediction, lambda: slope(sub(prediction, target))),
        (target, lambda: slope(sub(target, prediction))),
    )


def mse_loss(prediction: Value, target: Value, reduction: str) -> Value:
    def loss() -> Value:
        squares = fused(_SQUARED_ERROR, prediction, target.data)
        return squares or unary.square(sub(prediction, target))

    return _of_error("mse_loss", prediction, target, reduction, loss, lambda e: add(e, e))


def l1_loss(prediction: Value, target: Value, reduction: str, op: str = "l1_loss") -> Value:
    return _of_error(
        op, prediction, target, reduction, lambda: unary.abs(sub(prediction, target)), unary.sign
    )


def _huber(
    op: str, prediction: Value, target: Value, reduction: str, width: float, divisor: float
) -> Value:
    def loss() -> Value:
        if divisor == 1 and (terms := fused(_HUBER, prediction, target.data, float(width))):
            return terms
        error = sub(prediction, target)
        inner = clip(error, -width, width)
        return mul(div(inner, divisor), sub(error, mul(inner, 0.5)))

    def slope(error: Value) -> Value:
        inner = clip(error, -width, width)
        return inner if divisor == 1 else div(inner, divisor)

    return _of_error(op, prediction, target, reduction, loss, slope)


def huber_loss(prediction: Value, target: Value, reduction: str, delta: float) -> Value:
    if not operands.number("huber_loss", "delta", delta) > 0:
        raise ValueError(f"huber_loss: delta must be positive, got {delta}")
    return _huber("huber_loss", prediction, target, reduction, delta, 1)


def smooth_l1_loss(prediction: Value, target: Value, reduction: str, beta: float) -> Value:
    op = "smooth_l1_loss"
    if operands.bounded(op, "beta", beta) == 0:
        return l1_loss(prediction, target, reduction, op)
    return _huber(op, prediction, target, reduction, beta, beta)


def rmse_loss(prediction: Value, target: Value) -> Value:
    _check("rmse_loss", prediction, target, "mean")
    out = unrecorded(lambda: unary.sqrt(mean(unary.square(sub(prediction, target)))))
    root, count = out.saved(), math.prod(target.shape)

    def scale(g: Value) -> Value:
        return divided_or_zero(div(g, count), root)

    return record(
        "rmse_loss",
        out,
        (prediction, lambda g: mul(sub(prediction, target), scale(g))),
        (target, lambda g: mul(sub(target, prediction), scale(g))),
    )


def kl_div(logs: Value, target: Value, reduction: str, log_target: bool) -> Value:
    _check("kl_div", logs, target, reduction)
    log_target = operands.flag("kl_div", "log_target", log_target)

    def chances() -> Value:
        return unary.exp(target) if log_target else target

    def gap() -> Value:  # what is impossible in the target costs nothing
        impossible = eq(chances(), 0)
        wanted = target if log_target else unary.log(where(impossible, 1, target))
        return where(impossible, 0, sub(wanted, logs))

    def target_slope() -> Value:
        return (
            mul(chances(), add(gap(), 1)) if log_target else where(eq(target, 0), 0, add(gap(), 1))
        )

    slopes = (logs, lambda: neg(chances())), (target, target_slope)
    return reduced("kl_div", lambda: mul(chances(), gap()), reduction, *slopes)


def bce_with_logits(
    logits: Value, target: Value, weight: Value | None, pos_weight: Value | None, reduction: str
) -> Value:
    op = "bce_with_logits"
    _check(op, logits, target, reduction)
    operands.check_all_alike(op, logits, weight, pos_weight)
    for name, part in (("weight", weight), ("pos_weight", pos_weight)):
        if part is not None:
            shapes.covered(op, logits.shape, name, part.shape, whose="the logits")

    def times(x: Value, factor: Value | None) -> Value:
        return x if factor is None else mul(x, factor)

    def mixed(if_true: Value, if_false: Value) -> Value:
        """A side that the target gives no chance counts for nothing, even if it is infinite."""
        yes, no = times(target, pos_weight), sub(1, target)
        return add(mul(yes, _tamed(if_true, yes)), mul(no, _tamed(if_false, no)))

    def at_once(kernel: Kernel) -> Value | None:
        return fused(kernel, logits, target.data) if pos_weight is None else None

    def unweighted() -> Value:
        return at_once(_BCE) or mixed(softplus(neg(logits)), softplus(logits))

    def logits_slope() -> Value:
        slope = at_once(_BCE_SLOPE) or mixed(neg(sigmoid(neg(logits))), sigmoid(logits))
        return times(slope, weight)

    def target_slope() -> Value:
        return times(sub(times(softplus(neg(logits)), pos_weight), softplus(logits)), weight)

    slopes = [(logits, logits_slope), (target, target_slope)]
    if weight is not None:
        slopes.append((weight, unweighted))
    if pos_weight is not None:
        slopes.append((pos_weight, lambda: times(mul(target, softplus(neg(logits))), weight)))
    return reduced(op, lambda: times(unweighted(), weight), reduction, *slopes)


def _tamed(x: Value, factor: Value) -> Value:
    return where(and_(eq(factor, 0), isinf(x)), 0, x)
