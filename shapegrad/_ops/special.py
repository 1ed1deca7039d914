"""Special functions, for probabilities and their logarithms."""

from __future__ import annotations

import math

from shapegrad._backends import special
from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.bind import bind
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Primitive
from shapegrad._ops import arguments
from shapegrad._ops.families import Unary, binary, times_slope
from shapegrad._ops.select import maximum
from shapegrad._rules import dtypes
from shapegrad._types.annotations import AnyTensor, D, E, P, S, Tensor, typed_like

__all__ = ["digamma", "erfc", "erfinv", "lgamma", "logaddexp", "logit", "xlogy"]

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at zero

_ERFC = Unary("erfc", special.erfc, lambda g, x: g * ((-x.square()).exp() * -_ERF_SLOPE))


def erfc(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the complementary error function, `1 - erf(x)`.

    It stays accurate where `erf(x)` rounds to 1.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> f"{sg.erfc(sg.tensor(5.0)).item():.3g}"
    '1.54e-12'
    """
    return bind(_ERFC, x)


_ERFINV = Unary("erfinv", special.erfinv, lambda g, out: g * (out.square().exp() / _ERF_SLOPE))


def erfinv(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.erfinv(sg.tensor([0.0, 0.5, 1.0])).tolist()]
    [0.0, 0.4769, inf]
    """
    return bind(_ERFINV, x)


_LGAMMA = Unary("lgamma", special.lgamma, lambda g, x: times_slope(g, digamma(x)), absorbs=True)


def lgamma(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the logarithm of the absolute value of the gamma function.

    It is `inf` at the poles, which are zero and the negative integers.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> round(sg.lgamma(sg.tensor(5.0)).exp().item())  # 4 * 3 * 2 * 1
    24
    """
    return bind(_LGAMMA, x)


_POLYGAMMA: Primitive = Unary(
    "polygamma", special.polygamma, lambda g, x, order: g * bind(_POLYGAMMA, x, order=order + 1)
)
# The first order has a native kernel, because training needs it.
_TRIGAMMA = Unary(
    "trigamma",
    lambda xp, x: special.polygamma(xp, x, 1),
    lambda g, x: g * bind(_POLYGAMMA, x, order=2),
)
_DIGAMMA = Unary(
    "digamma", special.digamma, lambda g, x: times_slope(g, bind(_TRIGAMMA, x)), absorbs=True
)


def digamma(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    """Computes the digamma function, which is the derivative of `lgamma`.

    It is `-inf` at 0, `inf` at -0.0, and NaN at the negative integers.

    Args:
        x: A `Float` tensor of any shape.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> round(sg.digamma(sg.tensor(1.0)).item(), 4)
    -0.5772
    """
    return bind(_DIGAMMA, x)


def _logit(xp: Namespace, x: Array) -> Array:
    # Near 1/2 the ratio would round away the digits of its small logarithm.
    return xp.where(x < 0.25, xp.log(x / (1 - x)), xp.log1p((2 * x - 1) / (1 - x)))


def _logit_vjp(g: AnyTensor, x: AnyTensor) -> AnyTensor:
    variance = x * (1 - x)
    return g / (variance < 0).where(math.nan, variance)


def _clipped_logit_vjp(g: AnyTensor, x: AnyTensor, eps: float) -> AnyTensor:
    is_clipped = (x < eps) | (x > 1 - eps)
    return _logit_vjp(is_clipped.where(0, g), is_clipped.where(0.5, x))


_LOGIT = Unary("logit", _logit, _logit_vjp)
_CLIPPED_LOGIT = Unary(
    "clipped_logit", lambda xp, x, eps: _logit(xp, xp.clip(x, eps, 1 - eps)), _clipped_logit_vjp
)


def logit(x: Tensor[S, E, D, P], /, eps: float | None = None) -> Tensor[S, E, D, P]:
    """Computes the log-odds `log(x / (1 - x))`, which is the inverse of `sigmoid`.

    Args:
        x: A `Float` tensor of probabilities. Without `eps`, 0 and 1 give infinities, and anything
            beyond them gives NaN.
        eps: A number from 0 to 0.5. If it is given, `x` is first clipped to the range from `eps` to
            `1 - eps`, and the clipped elements get a gradient of zero.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> [round(y, 4) for y in sg.logit(sg.tensor([0.0, 0.5, 0.75])).tolist()]
    [-inf, 0.0, 1.0986]
    """
    if eps is None:
        return bind(_LOGIT, x)
    return bind(_CLIPPED_LOGIT, x, eps=arguments.bounded("logit", "eps", eps, 0.5), name="logit")


def _share_vjp(g: AnyTensor, a: AnyTensor, b: AnyTensor, out: AnyTensor) -> AnyTensor:
    return g * (out * bind(_SHARE, b, a))


# `exp(a) / (exp(a) + exp(b))`. As in `logsumexp`, it is 0 for `a = -inf`, whatever `b` is.
_SHARE: Primitive = binary(
    "logaddexp_slope",
    lambda xp, a, b: special.sigmoid(xp, xp.where(a == -xp.inf, a, a - b)),
    _share_vjp,
    lambda g, a, b, out: -_share_vjp(g, a, b, out),
)
_LOGADDEXP = binary(
    "logaddexp",
    lambda xp, a, b: xp.logaddexp(a, b),
    lambda g, a, b: times_slope(g, bind(_SHARE, a, b)),
    lambda g, a, b: times_slope(g, bind(_SHARE, b, a)),
    takes=dtypes.floating,
    absorbs=True,
)


@typed_like(maximum)
def logaddexp(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Computes `log(exp(a) + exp(b))` without overflow.

    An element of `-inf` adds nothing, and gets a gradient of zero.

    Args:
        a: A `Float` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> sg.logaddexp(sg.tensor([1000.0, -np.inf]), 0.0).tolist()
    [1000.0, 0.0]
    """
    return bind(_LOGADDEXP, a, b)


# The slopes of `xlogy`, `log(b)` and `a / b`. Where `a` is 0 and they are not finite, they are 0.
_LOG_SLOPE: Primitive = binary(
    "xlogy_log",
    lambda xp, a, b: xp.where((a == 0) & (b <= 0), 0, xp.log(b)),
    None,
    lambda g, a, b: ((b <= 0) & (a == 0)).where(0, g) / b,
)
_RATIO: Primitive = binary(
    "xlogy_ratio",
    lambda xp, a, b: xp.where((a == 0) & (b == 0), 0, a / b),
    lambda g, a, b: ((a == 0) & (b == 0)).where(0, g) / b,
    lambda g, b, out: -bind(_RATIO, g * out, b),
)
_XLOGY = binary(
    "xlogy",
    lambda xp, a, b: xp.where((a == 0) & ~xp.isnan(b), 0, a * xp.log(b)),
    lambda g, a, b: times_slope(g, bind(_LOG_SLOPE, a, b)),
    lambda g, a, b: times_slope(g, bind(_RATIO, a, b)),
    takes=dtypes.floating,
    absorbs=True,
)


@typed_like(maximum)
def xlogy(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """Computes `a * log(b)`, but gives 0 where `a` is 0, unless `b` is NaN.

    Where both are 0, so are both gradients.

    Args:
        a: A `Float` tensor, or a number.
        b: A tensor of the same dtype that broadcasts with `a`, or a number if `a` is a tensor.

    Returns:
        A tensor of the shape that `a` and `b` broadcast to.

    >>> p = sg.tensor([0.0, 0.5])
    >>> [round(y, 4) for y in sg.xlogy(p, p).tolist()]
    [0.0, -0.3466]
    """
    return bind(_XLOGY, a, b)
