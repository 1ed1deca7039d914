"""The normal distribution."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from shapegrad._core.numbers import Scalar
from shapegrad._ops.domains import FINITE, POSITIVE
from shapegrad._ops.random import Rng
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    FROM_NAN,
    FROM_RAW,
    HALF_LOG_TAU,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
)
from shapegrad.distributions._noise import normal_noise

__all__ = ["Normal"]


class Normal(Distribution[S, E, D, P]):
    """The normal distribution of each element.

    Its density is `exp(-((x - loc) / scale) ** 2 / 2) / (scale * sqrt(2 * pi))`.

    Args:
        loc: The mean, which is finite, as a number or a `Float` tensor.
        scale: The standard deviation, which is positive. The two broadcast to `batch_shape`.
        validate_args: `False` skips the checks of the parameters and of values.

    >>> normal = sg.distributions.Normal(sg.zeros((3,)), 2.0)
    >>> normal.sample((5,)).shape, round(normal.log_prob(0.0)[0].item(), 4)
    ((5, 3), -1.6121)
    """

    _domains: ClassVar = {"loc": (FINITE, FROM_NAN), "scale": (POSITIVE, FROM_RAW)}

    def __init__(
        self,
        loc: Tensor[Any, E, D, Any] | Scalar,
        scale: Tensor[Any, E, D, Any] | Scalar,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, loc=loc, scale=scale)

    @property
    def loc(self) -> Tensor[S, E, D, P]:
        """The mean, of shape `batch_shape`."""
        return self._parameter(0)

    @property
    def scale(self) -> Tensor[S, E, D, P]:
        """The standard deviation, of shape `batch_shape`."""
        return self._parameter(1)

    def _draw(self, shape: Shape, rng: Rng | None, loc: AnyTensor, scale: AnyTensor) -> AnyTensor:
        return normal_noise(shape, loc, rng) * scale + loc

    def _log_prob(self, value: AnyTensor, loc: AnyTensor, scale: AnyTensor) -> AnyTensor:
        return ((value - loc) / scale).square().affine(-0.5, -HALF_LOG_TAU) - scale.log()

    def _entropy(self, loc: AnyTensor, scale: AnyTensor) -> AnyTensor:
        return scale.log() + (HALF_LOG_TAU + 0.5)

    def _mean(self, loc: AnyTensor, scale: AnyTensor) -> AnyTensor:
        return loc

    def _variance(self, loc: AnyTensor, scale: AnyTensor) -> AnyTensor:
        return scale.square()

    def _stddev(self, *parameters: AnyTensor) -> AnyTensor:
        return parameters[1]

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (loc, scale), (q_loc, q_scale) = own, other
        ratio, distance = scale / q_scale, (loc - q_loc) / q_scale
        return (ratio.square() + distance.square()).affine(0.5, -0.5) - ratio.log()
