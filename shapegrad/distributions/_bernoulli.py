"""The Bernoulli distribution."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from shapegrad._core.bind import bind
from shapegrad._core.memory import same_spec
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Primitive
from shapegrad._ops.domains import NUMBER, PROBABILITY, Domain
from shapegrad._ops.families import times_slope
from shapegrad._ops.random import Rng
from shapegrad._ops.sampling import coin_flips
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    FROM_NAN,
    MIN_LOGIT,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
    expanded,
    expected_log_ratio,
    only_one,
)
from shapegrad.nn._losses import bce_with_logits

__all__ = ["Bernoulli"]


def _entropy_of_logits(x: AnyTensor) -> AnyTensor:
    rarer = (-x.abs()).clip(MIN_LOGIT)  # the logit of the rarer outcome, which keeps its digits
    return rarer.softplus() - rarer * rarer.sigmoid()


def _entropy_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    return times_slope(g, times_slope(x.sigmoid() * (-x).sigmoid(), -x))


# It has its own derivative, because `abs` would lose the curvature at a logit of 0.
_ENTROPY = Primitive(
    "bernoulli_entropy",
    same_spec,
    vjp=[_entropy_vjp],
    jvp=[_entropy_vjp],
    decompose=_entropy_of_logits,
)


class Bernoulli(Distribution[S, E, D, P]):
    """The Bernoulli distribution, which draws 1 or 0 for each element.

    Draws have the dtype of the parameter. It has no `rsample`.

    Args:
        probs: The probability of 1, as a number or a `Float` tensor of shape `batch_shape`.
        logits: In place of `probs`, its log-odds, which may be infinite.
        validate_args: `False` skips the checks, so that `log_prob` takes any value from 0 to 1, as
            a binary cross-entropy does.

    >>> coins = sg.distributions.Bernoulli(sg.tensor([0.0, 1.0]))
    >>> coins.sample().tolist(), coins.log_prob(1).tolist()
    ([0.0, 1.0], [-inf, 0.0])
    """

    has_rsample = False
    _domains: ClassVar = {
        "probs": (PROBABILITY, "pass log-odds as logits="),
        "logits": (NUMBER, FROM_NAN),
    }
    _support = Domain(0, 1, "0 or 1", is_whole=True)

    def __init__(
        self,
        probs: Tensor[S, E, D, P] | Scalar | None = None,
        logits: Tensor[S, E, D, P] | Scalar | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._has_logits = logits is not None
        self._take(validate_args, **only_one(self._name, probs=probs, logits=logits))

    @classmethod
    def _like(cls, x: Any) -> Self:
        return cls(x)

    @property
    def probs(self) -> Tensor[S, E, D, P]:
        """The probability of 1, of shape `batch_shape`."""
        return self._moment(self._mean)

    @property
    def logits(self) -> Tensor[S, E, D, P]:
        """The log-odds, of shape `batch_shape`."""
        return self._parameter(0) if self._has_logits else self._parameter(0).logit()

    # The formulas take the parameter in the form in which it was given, since either conversion
    # loses digits or derivatives at the ends.

    def _outcome_probs(self, x: AnyTensor) -> Tensors:
        """The probabilities of 1 and of 0."""
        return (x.sigmoid(), (-x).sigmoid()) if self._has_logits else (x, 1 - x)

    def _outcome_log_probs(self, x: AnyTensor) -> Tensors:
        if self._has_logits:
            return x.log_sigmoid(), (-x).log_sigmoid()
        return x.log(), (-x).log1p()

    def _draw(self, shape: Shape, rng: Rng | None, x: AnyTensor) -> AnyTensor:
        return coin_flips(self._mean(x), shape, rng).astype(x.dtype)

    def _log_prob(self, value: AnyTensor, x: AnyTensor) -> AnyTensor:
        if self._has_logits:
            shape = value.shape or x.shape
            return -bce_with_logits(expanded(x, shape), expanded(value, shape), reduction="none")
        one, zero = self._outcome_log_probs(x)
        return times_slope(value, one) + times_slope(1 - value, zero)  # in which 0 * -inf is 0

    def _entropy(self, x: AnyTensor) -> AnyTensor:
        if self._has_logits:
            return bind(_ENTROPY, x)
        one, zero = self._outcome_log_probs(x)
        return -(x * one.clip(MIN_LOGIT) + (1 - x) * zero.clip(MIN_LOGIT))

    def _mean(self, x: AnyTensor) -> AnyTensor:
        return x.sigmoid() if self._has_logits else x

    def _variance(self, x: AnyTensor) -> AnyTensor:
        one, zero = self._outcome_probs(x)
        return one * zero

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        sides = (
            self._outcome_probs(*own),
            self._outcome_log_probs(*own),
            q._outcome_log_probs(*other),
        )
        one, zero = map(expected_log_ratio, *sides)
        return one + zero
