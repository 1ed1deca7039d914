"""Rules for the losses."""

from dataclasses import replace

from shapegrad._rules import dtypes, functional, shapes
from shapegrad._rules.dtypes import Float, Int
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import Static
from shapegrad.mypy._operations.operands import alike, beside, shape_of, with_parts
from shapegrad.mypy._patterns import OneOf, Pattern, infer


def _reduced(op: str, call: Call, both: Static, each: Pattern) -> Static:
    others = ("sum", "none", "batchmean") if op == "kl_div" else ("sum", "none")
    reduction = "mean" if op == "rmse_loss" else call.choice("reduction", "mean", *others)
    return replace(both, shape=infer(functional.loss, op, each, reduction))


def _cross_entropy(call: Call) -> Static:
    op, logits, target = "cross_entropy", call.tensor(0), call.tensor(1)
    weight = call.optional_tensor("weight")
    both = replace(
        beside(op, logits, target), dtype=dtypes.class_target(op, logits.dtype, target.dtype)
    )
    both = with_parts(op, both, weight)
    is_known = issubclass(target.dtype, Float | Int)
    probabilities = issubclass(target.dtype, Float) if is_known else OneOf([True, False])
    each = infer(
        functional.cross_entropy, logits.shape, target.shape, probabilities, shape_of(weight)
    )
    return _reduced(op, call, both, each)


def _paired(op: str, *weights: str) -> Rule:
    def rule(call: Call) -> Static:
        prediction, target = call.tensor(0), call.tensor(1)
        both = alike(op, prediction, target)
        dtypes.floating(op, both.dtype)
        each = infer(shapes.equal, op, prediction.shape, target.shape)
        for name in weights:
            if weight := call.optional_tensor(name):
                both = alike(op, both, weight)
                infer(shapes.covered, op, each, name, weight.shape, "the logits")
        return _reduced(op, call, both, each)

    return rule


_PAIRED = ("mse_loss", "rmse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "kl_div")

RULES: dict[str, Rule] = {
    **{f"_losses.{op}": _paired(op) for op in _PAIRED},
    "_losses.bce_with_logits": _paired("bce_with_logits", "weight", "pos_weight"),
    "_losses.cross_entropy": _cross_entropy,
}
