"""Initialisers. Each writes a parameter or a buffer in place, and returns it.

A weight is `(outputs, inputs, *kernel)`. Its fan-in is `inputs` times the size of the kernel, and
its fan-out `outputs` times that size.

>>> layer = nn.Linear(3, 2)
>>> nn.init.kaiming_normal_(layer.weight, nonlinearity="relu") is layer.weight
True
>>> nn.init.zeros_(layer.bias).tolist()
[0.0, 0.0]
"""

import math
from typing import Any, TypeVar

from shapegrad._core.bind import bind
from shapegrad._core.value import type_name
from shapegrad._ops import arguments, create
from shapegrad._ops.families import FULL
from shapegrad._ops.random import Rng
from shapegrad._ops.sampling import rand, randn
from shapegrad._ops.truncated import truncated_normal
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import f32, f64
from shapegrad._rules.errors import DTypeError, RankError
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.linalg._qr import qr
from shapegrad.nn._state import State

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_",
    "ones_", "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_",
    "zeros_",
]  # fmt: skip

_Written = TypeVar("_Written", bound=State[Any, Any, Any])

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= {f"{kind}{n}d": 1.0 for kind in ("conv", "conv_transpose") for n in (1, 2, 3)}


def _check_target(op: str, tensor: Any) -> None:
    if tensor is None:
        raise DTypeError(f"{op}: got None: skip the weights and biases that a layer does not have")
    if not isinstance(tensor, State):
        raise DTypeError(
            f"{op}: only a whole Parameter or Buffer can be written, got {type_name(tensor)}: wrap "
            "a tensor in nn.Parameter(); for a part of a parameter p, use p.assign(p.at[i].set(v))"
        )
    tensor._check_writable(op)


def _drawn_dtype(op: str, tensor: AnyTensor) -> Any:
    """The dtype in which to compute random values for the tensor."""
    _check_target(op, tensor)
    is_stored = issubclass(tensor.dtype, dtypes.Storage)
    return f32 if is_stored else dtypes.floating(op, tensor.dtype)


def _written(tensor: _Written, values: AnyTensor) -> _Written:
    tensor.assign(values.astype(tensor.dtype))
    return tensor


def _finite(op: str, name: str, value: float, least: float = -math.inf) -> float:
    value = arguments.number(op, name, value)
    if isinstance(value, float) and not (math.isfinite(value) and value >= least):
        limit = "" if least == -math.inf else f" and at least {least:g}"
        raise ValueError(f"{op}: {name} must be finite{limit}, got {value}")
    return value


def _fans(op: str, tensor: AnyTensor) -> tuple[int, int]:
    """The fan-in and the fan-out."""
    _check_target(op, tensor)
    if tensor.ndim < 2:
        raise RankError(
            f"{op}: needs a weight of two axes or more, got {shapes.show(tensor.shape)}: for a "
            "bias, use zeros_()"
        )
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _std(gain: float, fan: float) -> float:
    # An empty weight has nothing to scale, and the checker may not know the fan.
    return gain / math.sqrt(fan) if isinstance(fan, int | float) and fan else 0.0


def _constant(op: str, tensor: _Written, value: float) -> _Written:
    _check_target(op, tensor)
    arguments.number(op, "val", value)
    made = arguments.placement(tensor)
    return _written(tensor, bind(FULL, value, name=op, shape=tensor.shape, **made))


def _uniform(op: str, tensor: _Written, low: float, high: float, rng: Rng | None) -> _Written:
    dtype = _drawn_dtype(op, tensor)
    return _written(tensor, rand(tensor.shape, dtype, tensor.device, rng=rng) * (high - low) + low)


def _normal(op: str, tensor: _Written, mean: float, std: float, rng: Rng | None) -> _Written:
    dtype = _drawn_dtype(op, tensor)
    return _written(tensor, randn(tensor.shape, dtype, tensor.device, rng=rng) * std + mean)


def _uniform_of_std(op: str, tensor: _Written, std: float, rng: Rng | None) -> _Written:
    return _uniform(op, tensor, -std * math.sqrt(3), std * math.sqrt(3), rng)


def _xavier_std(op: str, tensor: AnyTensor, gain: float) -> float:
    return _std(_finite(op, "gain", gain, 0), sum(_fans(op, tensor)) / 2)


def _kaiming_std(op: str, tensor: AnyTensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f'{op}: mode must be "fan_in" or "fan_out", got {mode!r}')
    return _std(_gain(op, nonlinearity, a), _fans(op, tensor)[mode == "fan_out"])


def _gain(op: str, nonlinearity: str, slope: float) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + _finite(op, "the slope", slope) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"{op}: no gain is known for {nonlinearity!r}: use leaky_relu, {', '.join(_GAINS)}"
        )
    return _GAINS[nonlinearity]


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Returns the usual factor for the initial weights before a nonlinearity.

    Args:
        nonlinearity: `"relu"`, `"leaky_relu"`, `"tanh"` or `"selu"`; or, for a gain of 1,
            `"sigmoid"`, `"linear"` or a convolution, such as `"conv2d"`.
        param: The negative slope of `"leaky_relu"`, by default 0.01.

    Returns:
        The gain: `sqrt(2)` for `"relu"`, `sqrt(2 / (1 + param ** 2))` for `"leaky_relu"`, `5 / 3`
        for `"tanh"` and `3 / 4` for `"selu"`.

    >>> round(nn.init.calculate_gain("relu"), 4)
    1.4142
    """
    return _gain("calculate_gain", nonlinearity, 0.01 if param is None else param)


def constant_(tensor: _Written, val: float) -> _Written:
    """Sets every element to `val`, in place.

    Args:
        tensor: The parameter or buffer to write, of any shape.
        val: The value.

    Returns:
        `tensor` itself.

    >>> nn.init.constant_(nn.Linear(3, 2).bias, 0.5).tolist()
    [0.5, 0.5]
    """
    return _constant("constant_", tensor, val)


def ones_(tensor: _Written) -> _Written:
    """Sets every element to 1, in place.

    Args:
        tensor: The parameter or buffer to write, of any shape.

    Returns:
        `tensor` itself.

    >>> nn.init.ones_(nn.Linear(3, 2).bias).tolist()
    [1.0, 1.0]
    """
    return _constant("ones_", tensor, 1)


def zeros_(tensor: _Written) -> _Written:
    """Sets every element to 0, in place.

    Args:
        tensor: The parameter or buffer to write, of any shape.

    Returns:
        `tensor` itself.

    >>> nn.init.zeros_(nn.Linear(3, 2).bias).tolist()
    [0.0, 0.0]
    """
    return _constant("zeros_", tensor, 0)


def eye_(tensor: _Written) -> _Written:
    """Sets a matrix to ones on its diagonal and zeros elsewhere, in place.

    Args:
        tensor: The parameter or buffer to write, of shape `(rows, columns)`.

    Returns:
        `tensor` itself.

    >>> nn.init.eye_(nn.Linear(3, 2).weight).tolist()
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
    """
    _check_target("eye_", tensor)
    if tensor.ndim != 2:
        raise RankError(f"eye_: needs a matrix, got {shapes.show(tensor.shape)}")
    rows, columns = tensor.shape
    return _written(tensor, create.eye(rows, columns, device=tensor.device))


def uniform_(
    tensor: _Written, a: float = 0.0, b: float = 1.0, *, rng: Rng | None = None
) -> _Written:
    """Draws each element uniformly from `a` to `b`, in place.

    Args:
        tensor: The parameter or buffer to write, of any shape.
        a: The lower bound.
        b: The upper bound.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> bool(nn.init.uniform_(nn.Linear(3, 2).weight, 1, 2).min() >= 1)
    True
    """
    op = "uniform_"
    a, b = _finite(op, "a", a), _finite(op, "b", b)
    if isinstance(a - b, float) and a > b:
        raise ValueError(f"{op}: a is above b, {a} and {b}: swap them")
    return _uniform(op, tensor, a, b, rng)


def normal_(
    tensor: _Written, mean: float = 0.0, std: float = 1.0, *, rng: Rng | None = None
) -> _Written:
    """Draws each element from a normal distribution, in place.

    Args:
        tensor: The parameter or buffer to write, of any shape.
        mean: The mean of the distribution.
        std: Its standard deviation.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> round(nn.init.normal_(nn.Linear(100, 100).weight, std=0.02).std().item(), 2)
    0.02
    """
    op = "normal_"
    return _normal(op, tensor, _finite(op, "mean", mean), _finite(op, "std", std, 0), rng)


def trunc_normal_(
    tensor: _Written,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    *,
    rng: Rng | None = None,
) -> _Written:
    """Draws each element from a normal distribution that is cut off at `a` and `b`, in place.

    The bounds are values, and not numbers of standard deviations.

    Args:
        tensor: The parameter or buffer to write, of any shape.
        mean: The mean of the distribution before it is cut.
        std: Its standard deviation before it is cut.
        a: The lower bound.
        b: The upper bound.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> weight = nn.init.trunc_normal_(nn.Linear(8, 8).weight, std=0.02, a=-0.04, b=0.04)
    >>> bool(weight.abs().max() <= 0.04)
    True
    """
    op = "trunc_normal_"
    _drawn_dtype(op, tensor)
    mean, std = _finite(op, "mean", mean), _finite(op, "std", std)
    a, b = arguments.number(op, "a", a), arguments.number(op, "b", b)
    if not (a < b and std > 0):
        raise ValueError(f"{op}: a must be below b, and std positive, got {a}, {b} and {std}")
    lower, upper = (a - mean) / std, (b - mean) / std
    drawn = truncated_normal(lower, upper, tensor.shape, f64, tensor.device, rng=rng)
    return _written(tensor, (drawn * std + mean).clip(a, b))


def xavier_uniform_(tensor: _Written, gain: float = 1.0, *, rng: Rng | None = None) -> _Written:
    """Draws each element uniformly, in place, with Xavier scaling.

    The mean is zero, and the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`. `fan_in` is
    `inputs` times the size of the kernel, and `fan_out` is `outputs` times that size.

    Args:
        tensor: The parameter or buffer to write, of shape `(outputs, inputs, *kernel)`.
        gain: A factor for the standard deviation, as from `calculate_gain`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> bool(nn.init.xavier_uniform_(nn.Linear(4, 2).weight).abs().max() <= 1)
    True
    """
    op = "xavier_uniform_"
    return _uniform_of_std(op, tensor, _xavier_std(op, tensor, gain), rng)


def xavier_normal_(tensor: _Written, gain: float = 1.0, *, rng: Rng | None = None) -> _Written:
    """Draws each element from a normal distribution, in place, with Xavier scaling.

    The mean is zero, and the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`. `fan_in` is
    `inputs` times the size of the kernel, and `fan_out` is `outputs` times that size.

    Args:
        tensor: The parameter or buffer to write, of shape `(outputs, inputs, *kernel)`.
        gain: A factor for the standard deviation, as from `calculate_gain`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> round(nn.init.xavier_normal_(nn.Linear(100, 100).weight).std().item(), 2)
    0.1
    """
    op = "xavier_normal_"
    return _normal(op, tensor, 0, _xavier_std(op, tensor, gain), rng)


def kaiming_uniform_(
    tensor: _Written,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rng: Rng | None = None,
) -> _Written:
    """Draws each element uniformly, in place, with Kaiming scaling.

    The mean is zero, and the standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`.
    `fan_in` is `inputs` times the size of the kernel, and `fan_out` is `outputs` times that size.

    Args:
        tensor: The parameter or buffer to write, of shape `(outputs, inputs, *kernel)`.
        a: The negative slope of `"leaky_relu"`.
        mode: `"fan_in"` keeps the variance of the activations, and `"fan_out"` that of the
            gradients.
        nonlinearity: What follows the layer, by its name in `calculate_gain`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> bool(nn.init.kaiming_uniform_(nn.Linear(6, 2).weight).abs().max() <= 1)
    True
    """
    op = "kaiming_uniform_"
    return _uniform_of_std(op, tensor, _kaiming_std(op, tensor, a, mode, nonlinearity), rng)


def kaiming_normal_(
    tensor: _Written,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    rng: Rng | None = None,
) -> _Written:
    """Draws each element from a normal distribution, in place, with Kaiming scaling.

    The mean is zero, and the standard deviation `calculate_gain(nonlinearity, a) / sqrt(fan)`.
    `fan_in` is `inputs` times the size of the kernel, and `fan_out` is `outputs` times that size.

    Args:
        tensor: The parameter or buffer to write, of shape `(outputs, inputs, *kernel)`.
        a: The negative slope of `"leaky_relu"`.
        mode: `"fan_in"` keeps the variance of the activations, and `"fan_out"` that of the
            gradients.
        nonlinearity: What follows the layer, by its name in `calculate_gain`.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> round(nn.init.kaiming_normal_(nn.Linear(200, 50).weight).std().item(), 2)
    0.1
    """
    op = "kaiming_normal_"
    return _normal(op, tensor, 0, _kaiming_std(op, tensor, a, mode, nonlinearity), rng)


def orthogonal_(tensor: _Written, gain: float = 1, *, rng: Rng | None = None) -> _Written:
    """Draws a matrix with orthonormal rows, or columns if those are fewer, in place.

    Args:
        tensor: The parameter or buffer to write, with two axes or more. All those after the first
            count as one.
        gain: What the matrix is multiplied by.
        rng: The random stream to draw from, this thread's by default.

    Returns:
        `tensor` itself.

    >>> w = nn.init.orthogonal_(nn.Linear(5, 3).weight)
    >>> sg.allclose(w @ w.T, sg.eye(3), atol=1e-5)
    True
    """
    op = "orthogonal_"
    dtype, gain = _drawn_dtype(op, tensor), _finite(op, "gain", gain)
    columns, rows = _fans(op, tensor)[0], tensor.shape[0]
    is_wide = is_below(rows, columns)
    q, r = qr(randn((columns, rows) if is_wide else (rows, columns), dtype, tensor.device, rng=rng))
    q = (r.diagonal() < 0).where(-q, q)  # or the signs that LAPACK prefers would bias the draw
    return _written(tensor, ((q.T if is_wide else q) * gain).reshape(tensor.shape))
