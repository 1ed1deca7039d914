"""The Dirichlet distribution, and the beta distribution, which is its case of two parts."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from shapegrad._core.numbers import Scalar
from shapegrad._ops.domains import POSITIVE, PROBABILITY, Domain, check_domain
from shapegrad._ops.families import times_slope
from shapegrad._ops.random import Rng
from shapegrad._ops.special import xlogy
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    FROM_RAW,
    UNLESS_MEANT,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
)
from shapegrad.distributions._gamma import gamma_divergence
from shapegrad.distributions._implicit import drawn, log_gamma, logit_beta, rounded_inward

__all__ = ["Beta", "Dirichlet"]

_NEAR_ONE = Domain(1 - 1e-4, 1 + 1e-4, "1")


def _entropy_term(a: AnyTensor, parts: int = 1) -> AnyTensor:
    """The entropy is the sum of these over the concentrations, less this of their total."""
    return a.lgamma() - (a - parts) * a.digamma()


class Beta(Distribution[S, E, D, P]):
    """The beta distribution of each element, whose values lie between 0 and 1.

    Its density is proportional to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`. A
    draw is never exactly 0 or 1.

    Args:
        concentration1: The positive weight of 1, often called alpha, as a number or a `Float`
            tensor.
        concentration0: The positive weight of 0, often called beta. The two broadcast to
            `batch_shape`.
        validate_args: `False` skips the checks of the parameters and of values.

    >>> sg.distributions.Beta(sg.tensor([1.0, 3.0]), 1.0).mean.tolist()
    [0.5, 0.75]
    """

    _domains: ClassVar = {
        "concentration1": (POSITIVE, FROM_RAW),
        "concentration0": (POSITIVE, FROM_RAW),
    }
    _support = PROBABILITY
    _computes_in_f64 = True

    def __init__(
        self,
        concentration1: Tensor[Any, E, D, Any] | Scalar,
        concentration0: Tensor[Any, E, D, Any] | Scalar,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def concentration1(self) -> Tensor[S, E, D, P]:
        """The weight of 1, of shape `batch_shape`."""
        return self._parameter(0)

    @property
    def concentration0(self) -> Tensor[S, E, D, P]:
        """The weight of 0, of shape `batch_shape`."""
        return self._parameter(1)

    def _draw(self, shape: Shape, rng: Rng | None, a: AnyTensor, b: AnyTensor) -> AnyTensor:
        return rounded_inward(drawn(logit_beta, shape, rng, a, b).sigmoid(), a, is_below_one=True)

    def _log_prob(self, value: AnyTensor, a: AnyTensor, b: AnyTensor) -> AnyTensor:
        powers = xlogy(a - 1, value) + times_slope(b - 1, (-value).log1p())  # 0 * -inf is 0
        return powers + ((a + b).lgamma() - a.lgamma() - b.lgamma())

    def _entropy(self, a: AnyTensor, b: AnyTensor) -> AnyTensor:
        return _entropy_term(a) + _entropy_term(b) - _entropy_term(a + b, 2)

    def _mean(self, a: AnyTensor, b: AnyTensor) -> AnyTensor:
        return a / (a + b)

    def _variance(self, a: AnyTensor, b: AnyTensor) -> AnyTensor:
        total = a + b
        return (a / total) * (b / total) / (total + 1)

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (a, b), (q_a, q_b) = own, other
        parts = gamma_divergence(a, q_a) + gamma_divergence(b, q_b)
        return parts - gamma_divergence(a + b, q_a + q_b)


class Dirichlet(Distribution[S, E, D, P]):
    """The Dirichlet distribution, which draws vectors of probabilities that sum to 1.

    Its density is proportional to the product of `x ** (concentration - 1)` over the last axis.

    Args:
        concentration: A positive `Float` tensor of shape `(*batch_shape, parts)`. `event_shape` is
            `(parts,)`.
        validate_args: `False` skips the checks of the parameter and of values.

    >>> mixtures = sg.distributions.Dirichlet(sg.ones((4, 3)))
    >>> mixtures.log_prob(mixtures.sample((2,))).shape
    (2, 4)
    """

    _domains: ClassVar = {"concentration": (POSITIVE, FROM_RAW)}
    _support = PROBABILITY
    _own_axes = _event_axes = 1
    _computes_in_f64 = True

    def __init__(
        self, concentration: Tensor[S, E, D, P], validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, concentration=concentration)

    @property
    def concentration(self) -> Tensor[S, E, D, P]:
        """The weight of each part, of shape `(*batch_shape, parts)`."""
        return self._parameter(0)

    def _check_value(self, op: str, value: AnyTensor, parameters: Tensors) -> None:
        check_domain(op, "the value", value, PROBABILITY, UNLESS_MEANT)
        check_domain(op, "each sum of the value", value.sum(-1), _NEAR_ONE, "divide it by that sum")

    def _draw(self, shape: Shape, rng: Rng | None, a: AnyTensor) -> AnyTensor:
        return rounded_inward(drawn(log_gamma, shape, rng, a).softmax(), a, is_below_one=True)

    def _log_prob(self, value: AnyTensor, a: AnyTensor) -> AnyTensor:
        return xlogy(a - 1, value).sum(-1) + (a.sum(-1).lgamma() - a.lgamma().sum(-1))

    def _entropy(self, a: AnyTensor) -> AnyTensor:
        return _entropy_term(a).sum(-1) - _entropy_term(a.sum(-1), a.shape[-1])

    def _mean(self, a: AnyTensor) -> AnyTensor:
        return a / a.sum(-1, True)

    def _variance(self, a: AnyTensor) -> AnyTensor:
        total = a.sum(-1, True)
        return (a / total) * ((total - a) / total) / (total + 1)

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (a,), (q_a,) = own, other
        return gamma_divergence(a, q_a).sum(-1) - gamma_divergence(a.sum(-1), q_a.sum(-1))
