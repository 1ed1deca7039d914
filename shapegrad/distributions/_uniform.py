"""The uniform distribution."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Self

from shapegrad._core.numbers import Scalar
from shapegrad._ops.domains import FINITE, NOT_NEGATIVE, POSITIVE, check_domain
from shapegrad._ops.random import Rng
from shapegrad._ops.samplers import like_a_number
from shapegrad._ops.sampling import rand
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    UNLESS_MEANT,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
)

__all__ = ["Uniform"]


class Uniform(Distribution[S, E, D, P]):
    """The uniform distribution on `[low, high)`, for each element.

    A draw is always below `high`, where `log_prob` is `-inf`.

    Args:
        low: The least value, as a number or a `Float` tensor.
        high: The end of the interval, above `low`. The two are finite, and broadcast to
            `batch_shape`.
        validate_args: `False` skips the checks of the parameters and of values.

    >>> sg.distributions.Uniform(0, sg.tensor([1.0, 4.0])).mean.tolist()
    [0.5, 2.0]
    """

    _domains: ClassVar = {"low": (FINITE, ""), "high": (FINITE, "")}

    def __init__(
        self,
        low: Tensor[Any, E, D, Any] | Scalar,
        high: Tensor[Any, E, D, Any] | Scalar,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, low=low, high=high)

    @property
    def low(self) -> Tensor[S, E, D, P]:
        """The least value, of shape `batch_shape`."""
        return self._parameter(0)

    @property
    def high(self) -> Tensor[S, E, D, P]:
        """The end of the interval, of shape `batch_shape`."""
        return self._parameter(1)

    def _derive(self, given: Tensors) -> Tensors:
        low, high = given
        if self._validates:
            check_domain(self._name, "high - low", high - low, POSITIVE, "put low below high")
        return low, high

    def _check_value(self, op: str, value: AnyTensor, parameters: Tensors) -> None:
        low, high = parameters
        check_domain(op, "value - low", value - low, NOT_NEGATIVE, UNLESS_MEANT)
        check_domain(op, "high - value", high - value, NOT_NEGATIVE, UNLESS_MEANT)

    def _draw(self, shape: Shape, rng: Rng | None, low: AnyTensor, high: AnyTensor) -> AnyTensor:
        drawn = like_a_number(rand(shape, low.dtype, low.device, rng=rng)) * (high - low) + low
        return (drawn < high).where(drawn, low)  # the sum may have rounded up to `high`

    def _log_prob(self, value: AnyTensor, low: AnyTensor, high: AnyTensor) -> AnyTensor:
        inside = value.isnan().where(math.nan, -(high - low).log())
        return ((value < low) | (value >= high)).where(-math.inf, inside)

    def _entropy(self, low: AnyTensor, high: AnyTensor) -> AnyTensor:
        return (high - low).log()

    def _mean(self, low: AnyTensor, high: AnyTensor) -> AnyTensor:
        return low + (high - low) / 2

    def _variance(self, low: AnyTensor, high: AnyTensor) -> AnyTensor:
        return (high - low).square() / 12

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (low, high), (q_low, q_high) = own, other
        ratio = (q_high - q_low) / (high - low)
        return ((low < q_low) | (high > q_high)).where(math.inf, ratio.log())
