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
from collections.abc import Callable
from typing import Any

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._core.primitive import Primitive
from shapegrad._core.status import PLAIN
from shapegrad._ops import arguments
from shapegrad._ops.create import from_host
from shapegrad._ops.families import times_slope
from shapegrad._ops.random import Rng, bind_random
from shapegrad._ops.samplers import sampler
from shapegrad._rules.dtypes import f32, f64
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import AnyTensor

# From offsets, how far the log-density has fallen there, and how much the score has grown.
Tail = Callable[[AnyTensor], tuple[AnyTensor, AnyTensor]]

_NODES = 28
_DEPTH = 30.0  # an integral ends where the log-density has fallen by this much
_MAX_BYTES = 8 << 20  # of the values at the nodes that are computed together
# From this concentration on, the score has fewer digits left than the slope's limit is right to.
_HUGE = 1e14


@functools.cache
def _rule() -> Array:
    """The nodes and the weights, on the interval from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return np.stack([(nodes + 1) / 2, weights / 2])


def _reach(tail: Tail, descent: AnyTensor, curvature: AnyTensor) -> AnyTensor:
    """About the offset at which the fall is `_DEPTH`, from its two derivatives at 0."""
    distance = 2 * _DEPTH / (descent.abs() + (descent.square() + 2 * _DEPTH * curvature).sqrt())
    reach: AnyTensor = (descent < 0).where(-distance, distance).detach().unsqueeze(0)
    for _ in range(2):  # secant steps, which take the fall for a power of the offset
        near, far = (tail(x)[0].detach().clip(1e-3).log() for x in (reach, reach * math.exp(0.1)))
        reach = reach * ((math.log(_DEPTH) - near) / ((far - near) / 0.1).clip(1)).exp()
    return reach


def _integral(tail: Tail, score: AnyTensor, descent: AnyTensor, curvature: AnyTensor) -> AnyTensor:
    """The slope of a draw. Both concentrations are at least 1, so the tail has only one scale."""
    reach, spec = _reach(tail, descent, curvature), descent._spec
    together, terms = max(1, _MAX_BYTES // max(spec.nbytes, 1)), []
    for start in range(0, _NODES, together):
        part = _rule()[:, start : start + together].reshape((2, -1, *[1] * descent.ndim))
        nodes, weights = (from_host("rsample", x, f64, spec.backend, PLAIN) for x in part)
        fall, growth = tail(nodes * reach)
        terms.append(((score + growth) * (-fall).exp() * weights).sum(0))
    return sum(terms[1:], terms[0]) * reach.squeeze(0)


def _gamma_slope(a: AnyTensor, y: AnyTensor) -> AnyTensor:
    x, lifted = y.exp(), a + 1
    score = y - lifted.digamma()
    of_lifted = _integral(lambda d: (x * d.expm1() - lifted * d, d), score, x - lifted, x)
    # The distribution functions for `a` and `a + 1` differ by a multiple of the density.
    return (a < _HUGE).where(x * of_lifted - score, 1) / a


def _digamma_step(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`digamma(a + b) - digamma(a)`, which for a large `a` would cancel."""
    first, second = 1 / a, 1 / (a + b)
    series = (b * first).log1p() + b * first * second * (0.5 + (first + second) / 12)
    return (a < 1e3).where((a + b).digamma() - a.digamma(), series)


def _beta_slope(a: AnyTensor, b: AnyTensor, y: AnyTensor) -> AnyTensor:
    """The slope in `a`."""
    x, rest, total = y.sigmoid(), (-y).sigmoid(), a + b

    def tail(d: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
        of_x, of_rest = (rest * (-d).expm1()).log1p(), (x * d.expm1()).log1p()
        return (a + 1) * of_x + (b + 1) * of_rest, -of_x

    log_x, spread = y.log_sigmoid(), x * rest
    descent, curvature = (b + 1) * x - (a + 1) * rest, (total + 2) * spread
    of_lifted = _integral(tail, log_x + _digamma_step(a + 1, b + 1), descent, curvature)
    # As above, from the distribution with both concentrations larger by 1.
    ratio, score = spread * (total / a) * ((total + 1) / b), log_x + _digamma_step(a, b)
    slope = ratio * of_lifted - (rest / a - x / b) * score + rest / a / a
    return (a.minimum(b) < _HUGE).where(slope, 1 / a)


def _log_gamma(generator: np.random.Generator, shape: Sizes, dtype: Any, a: Array) -> Array:
    """A draw for `a` is one for `a + 1`, times a uniform one to the power of `1 / a`."""
    lifted, exponent = generator.standard_gamma(a + 1, shape), generator.standard_exponential(shape)
    return np.log(lifted) - np.minimum(exponent / a, 1e300)


def _logit_beta(generator: np.random.Generator, shape: Sizes, dtype: Any, *both: Array) -> Array:
    return np.subtract(*(_log_gamma(generator, shape, dtype, x) for x in both))


LOG_GAMMA = sampler(
    "gamma", _log_gamma, [lambda g, inputs, out: times_slope(g, _gamma_slope(inputs[0], out))]
)
LOGIT_BETA = sampler(
    "beta",
    _logit_beta,
    [
        lambda g, inputs, out: times_slope(g, _beta_slope(inputs[0], inputs[1], out)),
        lambda g, inputs, out: times_slope(g, -_beta_slope(inputs[1], inputs[0], -out)),
    ],
)


def drawn(primitive: Primitive, shape: Shape, rng: Rng | None, *concentrations: Any) -> AnyTensor:
    wide = [x.astype(f64) for x in concentrations]
    return bind_random(primitive, rng, *wide, shape=shape, **arguments.placement(wide[0]))


def rounded_inward(x: AnyTensor, like: AnyTensor, is_below_one: bool = False) -> AnyTensor:
    """`x` in the dtype of `like`, and off the ends of the support, where a density may be 0 or
    infinite."""
    limits = np.finfo(np.float32 if like.dtype is f32 else np.float64)
    most = 1 - limits.epsneg if is_below_one else limits.max
    return x.clip(float(limits.smallest_normal), float(most)).astype(like.dtype)
