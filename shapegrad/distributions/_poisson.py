"""The Poisson distribution."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._core.numbers import Scalar
from shapegrad._ops import arguments
from shapegrad._ops.create import arange
from shapegrad._ops.domains import LARGEST, NOT_NEGATIVE, Domain
from shapegrad._ops.random import Rng, bind_random
from shapegrad._ops.samplers import like_a_number, sampler
from shapegrad._ops.special import xlogy
from shapegrad._rules.dtypes import f64
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.distributions._distribution import (
    FROM_RAW,
    HALF_LOG_TAU,
    MIN_LOGIT,
    D,
    Distribution,
    E,
    P,
    S,
    Tensors,
    expected_log_ratio,
)

__all__ = ["Poisson"]

# From this rate on, NumPy's test of a proposal loses digits, and a normal draw with a term for the
# skew is off by less.
_NEARLY_NORMAL = 1e10

# Below this rate the entropy is a sum over so many counts, and from there on a series in 1 / rate.
_SERIES_FROM, _COUNTS = 50, 128
_SERIES = 1 / 12, 1 / 24, 19 / 360, 9 / 80, 863 / 2520, 1375 / 1008, 33953 / 5040


def _counts(generator: np.random.Generator, shape: Sizes, dtype: Any, rate: Array) -> Array:
    rate = rate.astype(float)
    is_huge = ~(rate < _NEARLY_NORMAL)  # or NaN, which NumPy would refuse as too large
    if not is_huge.any():
        return generator.poisson(rate, shape)
    noise = generator.standard_normal(shape)
    nearly = np.rint(rate + (np.sqrt(rate) * noise + (noise * noise - 1) / 6))
    return np.where(is_huge, nearly, generator.poisson(np.where(is_huge, 0, rate), shape))


_POISSON = sampler("poisson", _counts)


class Poisson(Distribution[S, E, D, P]):
    """The Poisson distribution, which draws a count for each element.

    The probability of `k` is `rate**k * exp(-rate) / k!`. Draws have the dtype of `rate`. It has no
    `rsample`.

    Args:
        rate: The mean, which is at least 0, as a number or a `Float` tensor of shape `batch_shape`.
        validate_args: `False` skips the checks, so that `log_prob` takes fractions too.

    >>> sg.distributions.Poisson(sg.tensor([2.0, 0.0])).log_prob(0).tolist()
    [-2.0, 0.0]
    """

    has_rsample = False
    _domains: ClassVar = {"rate": (NOT_NEGATIVE, FROM_RAW)}
    _support = Domain(0, LARGEST, "a whole number, at least 0", is_whole=True)
    _computes_in_f64 = True

    def __init__(
        self, rate: Tensor[S, E, D, P] | Scalar, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, rate=rate)

    @property
    def rate(self) -> Tensor[S, E, D, P]:
        """The mean, of shape `batch_shape`."""
        return self._parameter(0)

    def _draw(self, shape: Shape, rng: Rng | None, rate: AnyTensor) -> AnyTensor:
        return bind_random(_POISSON, rng, rate, shape=shape, **arguments.placement(rate))

    def _log_prob(self, value: AnyTensor, rate: AnyTensor) -> AnyTensor:
        return xlogy(value, rate) - rate - (value + 1).lgamma()

    def _entropy(self, rate: AnyTensor) -> AnyTensor:
        small, large = rate.clip(max=_SERIES_FROM).unsqueeze(-1), rate.clip(_SERIES_FROM)
        counts = like_a_number(arange(_COUNTS, dtype=f64, device=rate.device))
        each = self._log_prob(counts.reshape((*[1] * rate.ndim, _COUNTS)), small).clip(MIN_LOGIT)
        series: AnyTensor | float = 0
        for coefficient in reversed(_SERIES):
            series = (series + coefficient) / large
        limit = large.log().affine(0.5, HALF_LOG_TAU + 0.5) - series
        return (rate < _SERIES_FROM).where(-(each.exp() * each).sum(-1), limit)

    def _mean(self, rate: AnyTensor) -> AnyTensor:
        return rate

    _variance = _mean

    def _divergence(self, q: Self, own: Tensors, other: Tensors) -> AnyTensor:
        (rate,), (q_rate,) = own, other
        return expected_log_ratio(rate, rate.log(), q_rate.log()) + (q_rate - rate)
