"""The Kullback-Leibler divergence."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from shapegrad._core.spec import alike
from shapegrad._core.value import type_name
from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError, UndefinedError
from shapegrad._rules.symbols import differ
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape
from shapegrad.distributions._dirichlet import Beta
from shapegrad.distributions._distribution import (
    Distribution,
    Tensors,
    on_one_tape,
)
from shapegrad.distributions._gamma import Gamma
from shapegrad.distributions._normal import Normal
from shapegrad.distributions._uniform import Uniform

__all__ = ["kl_divergence"]

_OP = "kl_divergence"


def _from_normal(p: Distribution, q: Distribution, own: Tensors, other: Tensors) -> AnyTensor:
    """The cross-entropy with a normal distribution needs only the first two moments."""
    at_mean = q._log_prob(p._mean(*own), *other)
    return p._variance(*own) / other[1].square() * 0.5 - at_mean - p._entropy(*own)


def _from_uniform(p: Distribution, q: Distribution, own: Tensors, other: Tensors) -> AnyTensor:
    low, high = other
    is_covered = (low <= p._support.low) & (high >= p._support.high)
    return is_covered.where(q._entropy(*other) - p._entropy(*own), math.inf)


def _formula(p: Distribution, q: Distribution) -> Callable[..., AnyTensor]:
    if type(p)._divergence is type(q)._divergence:
        return type(p)._divergence
    if isinstance(p, Beta | Gamma | Uniform) and isinstance(q, Normal):
        return _from_normal
    if isinstance(p, Beta) and isinstance(q, Uniform):
        return _from_uniform
    raise UndefinedError(
        f"{_OP}: there is no formula for a {p._name} and a {q._name}: estimate it as the mean of "
        "p.log_prob(x) - q.log_prob(x), for draws x from p"
    )


def kl_divergence(p: Distribution, q: Distribution) -> Tensor[AnyShape, Any, Any, Any]:
    """Computes the Kullback-Leibler divergence `KL(p || q)` in closed form.

    It is the expected value of `p.log_prob(x) - q.log_prob(x)`, for `x` drawn from `p`.

    Args:
        p: Any distribution.
        q: One of the same class, with the same `event_shape` or number of classes. It may also be a
            `Normal` if `p` is a `Beta`, `Gamma` or `Uniform`, or a `Uniform` if `p` is a `Beta`.

    Returns:
        A tensor of the shape to which both `batch_shape`s broadcast. It is `inf` where `q` rules
        out a value that `p` can take.

    Raises:
        NotImplementedError: For any other pair of classes.

    >>> from shapegrad.distributions import Normal, kl_divergence
    >>> kl_divergence(Normal(sg.tensor([0.0, 2.0]), 1.0), Normal(0, 1)).tolist()
    [0.0, 2.0]
    """
    for x in (p, q):
        if not isinstance(x, Distribution):
            raise TypeError(
                f"{_OP}: expected two distributions, got {type_name(x)}: for tensors of "
                "log-probabilities, use nn.kl_div()"
            )
    formula, axes = _formula(p, q), p._own_axes
    if axes and differ(p._shape[-1], q._shape[-1]):
        shown = f"{shapes.show(p._shape)} and {shapes.show(q._shape)}"
        raise ShapeError(f"{_OP}: the parameters' last axes must have one size, got {shown}")
    shape = shapes.broadcast(_OP, p._shape, q._shape, kept=axes)
    specs = p._spec_beside(q._spec), q._spec_beside(p._spec)
    alike(_OP, *specs)

    own = p._spread(p._parameters(specs[0]), shape + p._shape[len(p._shape) - axes :])
    both, count = on_one_tape(_OP, [*own, *q._parameters(specs[1])]), len(own)
    return p._computed(lambda *x: formula(p, q, x[:count], x[count:]), both, shape)
