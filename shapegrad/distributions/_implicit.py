"""Gamma and beta draws, with implicit reparameterisation gradients (Figurnov et al., 2018).

A draw `y` moves with a parameter so as to keep its quantile. Its slope is then the integral of
`score(y + d) * density(y + d) / density(y)` over `d` from 0 to either infinity, where the score is
the derivative of the log-density in that parameter. On a logarithmic scale both densities are
log-concave, so one Gauss-Legendre rule on the falling side serves for every concentration. It is
written in differentiable operations, which gives the higher derivatives too.

Everything here is in `f64`. A draw is the logarithm or the logit of the variable, which does not
underflow where the variable does.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._core.primitive import Primitive
from shapegrad._core.status import PLAIN
from shapegrad._ops import arguments
from shapegrad._ops.create import from_host
from shapegrad._ops.families import sum_to, times_slope
from shapegrad._ops.random import Rng, bind_random
from shapegrad._ops.samplers import sampler
from shapegrad._rules.dtypes import DType, f32, f64
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.distributions._distribution import Tensors

# From offsets, how far the log-density has fallen there, and how much each score has grown.
Tail = Callable[[AnyTensor], tuple[AnyTensor, ...]]


class _Quadrature(NamedTuple):
    nodes: int
    depth: float  # an integral ends where the log-density has fallen by this much


# By the dtype that the draw is rounded to. For concentrations from 1e-3 to 1e6, 999 slopes in 1,000
# are right to 2e-6 and to 3e-10.
_QUADRATURES: dict[type[DType], _Quadrature] = {f32: _Quadrature(16, 18), f64: _Quadrature(28, 30)}
_MAX_BYTES = 8 << 20  # of the values at the nodes that are computed together
# From this concentration on, the score has fewer digits left than the slope's limit is right to.
_HUGE = 1e14


@functools.cache
def _rule(count: int) -> Array:
    """The nodes and the weights, on the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return np.stack([(nodes + 1) / 2, weights / 2])


def _reach(tail: Tail, descent: AnyTensor, curvature: AnyTensor, depth: float) -> AnyTensor:
    """About the offset at which the fall is `depth`, from its two derivatives at 0."""
    distance = 2 * depth / (descent.abs() + (descent.square() + 2 * depth * curvature).sqrt())
    reach: AnyTensor = (descent < 0).where(-distance, distance).detach().unsqueeze(0)
    for _ in range(2):  # secant steps, which take the fall for a power of the offset
        near, far = (tail(x)[0].detach().clip(1e-3).log() for x in (reach, reach * math.exp(0.1)))
        reach = reach * ((math.log(depth) - near) / ((far - near) / 0.1).clip(1)).exp()
    return reach


def _integrals(
    rule: _Quadrature, tail: Tail, scores: Tensors, descent: AnyTensor, curvature: AnyTensor
) -> Tensors:
    """The slopes of a draw. No concentration is below 1, so the tail has only one scale."""
    reach, spec = _reach(tail, descent, curvature, rule.depth), descent._spec
    together, parts = max(1, _MAX_BYTES // max(spec.nbytes, 1)), []
    for start in range(0, rule.nodes, together):
        part = _rule(rule.nodes)[:, start : start + together].reshape((2, -1, *[1] * descent.ndim))
        nodes, weights = (from_host("rsample", x, f64, spec.backend, PLAIN) for x in part)
        fall, *growths = tail(nodes * reach)
        density = (-fall).exp() * weights
        parts.append([density.sum(0), *((x * density).sum(0) for x in growths)])
    mass, *moments = (sum(terms[1:], terms[0]) for terms in zip(*parts, strict=True))
    return [(x * mass + y) * reach.squeeze(0) for x, y in zip(scores, moments, strict=True)]


def _gamma_slope(rule: _Quadrature, a: AnyTensor, y: AnyTensor) -> AnyTensor:
    x, lifted = y.exp(), a + 1
    score = y - lifted.digamma()
    (of_lifted,) = _integrals(
        rule, lambda d: (x * d.expm1() - lifted * d, d), [score], x - lifted, x
    )
    # The distribution functions for `a` and `a + 1` differ by a multiple of the density.
    return (a < _HUGE).where(x * of_lifted - score, 1) / a


def _digamma_step(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`digamma(a + b) - digamma(a)`, which for a large `a` would cancel."""
    first, second = 1 / a, 1 / (a + b)
    series = (b * first).log1p() + b * first * second * (0.5 + (first + second) / 12)
    return (a < 1e3).where((a + b).digamma() - a.digamma(), series)


def _beta_slopes(rule: _Quadrature, a: AnyTensor, b: AnyTensor, y: AnyTensor) -> Tensors:
    x, rest, total, lifted_a, lifted_b = y.sigmoid(), (-y).sigmoid(), a + b, a + 1, b + 1

    def tail(d: AnyTensor) -> tuple[AnyTensor, ...]:
        of_x, of_rest = (rest * (-d).expm1()).log1p(), (x * d.expm1()).log1p()
        return lifted_a * of_x + lifted_b * of_rest, -of_x, -of_rest

    log_x, log_rest, spread = y.log_sigmoid(), (-y).log_sigmoid(), x * rest
    descent, curvature = lifted_b * x - lifted_a * rest, (total + 2) * spread
    steps = _digamma_step(lifted_a, lifted_b), _digamma_step(lifted_b, lifted_a)
    scores = [log_x + steps[0], log_rest + steps[1]]
    lifted = _integrals(rule, tail, scores, descent, curvature)
    # As above, from the distribution with both concentrations larger by 1.
    ratio, skew = spread * (total / a) * ((total + 1) / b), rest / a - x / b
    in_a = ratio * lifted[0] - skew * (log_x + _digamma_step(a, b)) + rest / a / a
    in_b = ratio * lifted[1] - skew * (log_rest + _digamma_step(b, a)) - x / b / b
    is_ordinary = a.minimum(b) < _HUGE
    return [is_ordinary.where(in_a, 1 / a), is_ordinary.where(in_b, -1 / b)]


def _log_gamma(generator: np.random.Generator, shape: Sizes, dtype: Any, a: Array) -> Array:
    """A draw for `a` is one for `a + 1`, times a uniform one to the power of `1 / a`."""
    lifted, exponent = generator.standard_gamma(a + 1, shape), generator.standard_exponential(shape)
    return np.log(lifted) - np.minimum(exponent / a, 1e300)


def _logit_beta(generator: np.random.Generator, shape: Sizes, dtype: Any, *both: Array) -> Array:
    return np.subtract(*(_log_gamma(generator, shape, dtype, x) for x in both))


@functools.cache
def log_gamma(rule: _Quadrature) -> Primitive:
    slopes = [lambda g, inputs, out: times_slope(g, _gamma_slope(rule, inputs[0], out))]
    return sampler("gamma", _log_gamma, slopes)


@functools.cache
def logit_beta(rule: _Quadrature) -> Primitive:
    """Its two slopes are computed together, since they share most of their integrals."""

    def vjp(g: AnyTensor, inputs: Tensors, out: AnyTensor) -> list[AnyTensor | None]:
        a, b, _ = inputs
        in_a, in_b = _beta_slopes(rule, a, b, out)
        return [sum_to(times_slope(g, in_a), a.shape), sum_to(times_slope(g, in_b), b.shape), None]

    def jvp(tangents: Sequence[AnyTensor | None], inputs: Tensors, out: AnyTensor) -> AnyTensor:
        pairs = zip(tangents[:2], _beta_slopes(rule, inputs[0], inputs[1], out), strict=True)
        first, *others = (times_slope(t, slope) for t, slope in pairs if t is not None)
        return sum(others, first)

    return replace(sampler("beta", _logit_beta), vjp=vjp, jvp=jvp, makes_data=False)


def drawn(
    kind: Callable[[_Quadrature], Primitive], shape: Shape, rng: Rng | None, *concentrations: Any
) -> AnyTensor:
    """A draw of `log_gamma` or `logit_beta`."""
    primitive = kind(_QUADRATURES[concentrations[0].dtype])
    wide = [x.astype(f64) for x in concentrations]
    return bind_random(primitive, rng, *wide, shape=shape, **arguments.placement(wide[0]))


def rounded_inward(x: AnyTensor, like: AnyTensor, is_below_one: bool = False) -> AnyTensor:
    """`x` in the dtype of `like`, and off the ends of the support, where a density may be 0 or
    infinite."""
    limits = np.finfo(np.float32 if like.dtype is f32 else np.float64)
    most = 1 - limits.epsneg if is_below_one else limits.max
    return x.clip(float(limits.smallest_normal), float(most)).astype(like.dtype)
