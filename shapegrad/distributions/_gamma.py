"""The gamma distribution."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from shapegrad._core.numbers import Scalar
from shapegrad._ops.domains import NOT_NEGATIVE, POSITIVE
from shapegrad._ops.random import Rng
from shapegrad._ops.special import xlogy
from shapegrad._rules.dtypes import f64
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    FROM_RAW,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
)
from shapegrad.distributions._implicit import drawn, log_gamma, rounded_inward

__all__ = ["Gamma"]


class Gamma(Distribution[S, E, D, P]):
    """The gamma distribution of each element, whose mean is `concentration / rate`.

    Its density is proportional to `x ** (concentration - 1) * exp(-rate * x)`. A draw is never
    exactly 0. `rsample` has implicit reparameterisation gradients.

    Args:
        concentration: The positive shape parameter, as a number or a `Float` tensor.
        rate: The inverse of the scale, which is positive. The two broadcast to `batch_shape`.
        validate_args: `False` skips the checks of the parameters and of values.

    >>> a = sg.tensor([0.5, 3.0])
    >>> grads = sg.distributions.Gamma(a.trace(), 2.0).rsample().sum().backward()
    >>> (grads[a] > 0).tolist()
    [True, True]
    """

    _domains: ClassVar = {"concentration": (POSITIVE, FROM_RAW), "rate": (POSITIVE, FROM_RAW)}
    _support = NOT_NEGATIVE
    _computes_in_f64 = True

    def __init__(
        self,
        concentration: Tensor[Any, E, D, Any] | Scalar,
        rate: Tensor[Any, E, D, Any] | Scalar,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)

    @property
    def concentration(self) -> Tensor[S, E, D, P]:
        """The shape parameter, of shape `batch_shape`."""
        return self._parameter(0)

    @property
    def rate(self) -> Tensor[S, E, D, P]:
        """The inverse of the scale, of shape `batch_shape`."""
        return self._parameter(1)

    def _draw(self, shape: Shape, rng: Rng | None, a: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return rounded_inward(drawn(log_gamma, shape, rng, a).exp() / rate.astype(f64), a)

    def _log_prob(self, value: AnyTensor, a: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return xlogy(a - 1, value) - rate * value + (a * rate.log() - a.lgamma())

    def _entropy(self, a: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return a + a.lgamma() + (1 - a) * a.digamma() - rate.log()

    def _mean(self, a: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return a / rate

    def _variance(self, a: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return a / rate / rate

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (a, rate), (q_a, q_rate) = own, other
        ratio = q_rate / rate
        return gamma_divergence(a, q_a) + a * (ratio - 1) - q_a * ratio.log()


def gamma_divergence(a: AnyTensor, q_a: AnyTensor) -> AnyTensor:
    """The KL divergence between two gamma distributions that have the same rate."""
    return q_a.lgamma() - a.lgamma() + (a - q_a) * a.digamma()
