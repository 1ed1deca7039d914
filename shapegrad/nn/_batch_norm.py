"""Batch and instance normalisation, and their running statistics."""

import math
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.context import changed, no_grad
from shapegrad._core.memory import write
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec, floats, shape_of
from shapegrad._ops import arguments
from shapegrad._ops.families import fused, in_shape
from shapegrad._rules import functional
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import TapeError
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, E, S
from shapegrad.nn._norms import BATCH_NORM, GROUP_NORM, Part, affine

__all__ = ["batch_norm", "instance_norm"]


def _infer(
    op: str, x: TensorSpec, means: Part, variances: Part, weight: Part, bias: Part, **given: Any
) -> Inferred:
    parts = means, variances, weight, bias
    x, training, per_example = floats(op, x, *parts), given["training"], given["per_example"]
    rule = functional.instance_norm if per_example else functional.batch_norm
    rule(op, x.shape, training, *map(shape_of, parts))
    eps = arguments.bounded(op, "eps", given["eps"])
    if (means is None or variances is None) and (not training or means is not variances):
        flag = "use_input_stats" if per_example else "training"
        raise ValueError(f"{op}: give running_mean and running_var, or neither and {flag}=True")
    return x, {"eps": eps}


def _along_channels(call: Call) -> Sizes:
    shape = call.outputs[0].shape
    return (1, shape[1]) + (1,) * (len(shape) - 2)


def _gain(variances: AnyTensor, weight: AnyTensor | None, call: Call) -> AnyTensor:
    scale: AnyTensor = (variances + call.params["eps"]).rsqrt()
    return scale if weight is None else scale * weight


def _by_channel(terms: AnyTensor) -> AnyTensor:
    return terms.sum((0, *range(2, terms.ndim)))


def _weight_vjp(
    g: AnyTensor, x: AnyTensor, means: AnyTensor, variances: Any, call: Call
) -> AnyTensor:
    deviations = x - in_shape(_along_channels(call), means)
    return _by_channel(g * deviations) * _gain(variances, None, call)


def _variances_vjp(g: AnyTensor, inputs: Any, call: Call) -> AnyTensor:
    x, means, variances, weight, _ = inputs
    slope = _gain(variances, weight, call) * _gain(variances, None, call) * -0.5
    return _weight_vjp(g, x, means, variances, call) * slope


def _normalised(inputs: Any, call: Call) -> AnyTensor:
    (x, means, variances, weight, bias), shape = inputs, _along_channels(call)
    return affine(x - in_shape(shape, means), _gain(variances, weight, call), bias, shape)


_WITH_STATISTICS = Primitive(
    "batch_norm",
    _infer,
    Kernel("norm_given"),
    [
        lambda g, variances, weight, call: (
            g * in_shape(_along_channels(call), _gain(variances, weight, call))
        ),
        lambda g, variances, weight, call: _by_channel(g) * -_gain(variances, weight, call),
        _variances_vjp,
        _weight_vjp,
        lambda g: _by_channel(g),
    ],
    decompose=_normalised,
    optional=("means", "variances", "weight", "bias"),
)
_CHECK = _WITH_STATISTICS.checks()
_BLEND = fused("blend", lambda a, b, momentum: a * (1 - momentum) + b * momentum)


def normalise_channels(
    op: str, x: AnyTensor, *parts: Any, per_example: bool, training: bool, momentum: Any, eps: float
) -> AnyTensor:
    """`parts` are the running mean and variance, the weight and the bias. In `training` the
    statistics are the input's own: those of each example, or of the whole batch."""
    if not isinstance(momentum, Tensor):
        momentum = arguments.bounded(op, "momentum", momentum, 1)
    training = arguments.flag(op, "use_input_stats" if per_example else "training", training)
    params = {"name": op, "per_example": per_example, "training": training, "eps": eps}
    if not training:
        return bind(_WITH_STATISTICS, x, *parts, **params)
    bind(_CHECK, x, *parts, **params)
    means, variances, weight, bias = parts
    is_tracked = means is not None and not is_exploring()  # the checker cannot tell a buffer
    if is_tracked and any(
        p._version is None or p._is_view or p._status.is_parameter for p in parts[:2]
    ):
        raise TapeError(
            f"{op}: training writes running_mean and running_var, so each must be an nn.Buffer: "
            "wrap them in one, or pass None for both"
        )
    if per_example:
        groups = x.shape[1] if x.shape[1] != 0 else 1
        out, moments = bind_several(GROUP_NORM, x, weight, bias, name=op, groups=groups, eps=eps)
    else:
        out, moments = bind_several(BATCH_NORM, x, weight, bias, name=op, eps=eps)
    if is_tracked and x.size:
        count = math.prod(x.shape[2:]) * (1 if per_example else x.shape[0])
        with no_grad(), changed(is_internal=True):
            moments = moments.reshape((*x.shape[:2], 3)).mean(0) if per_example else moments
            now = moments[:, 0], moments[:, 2] * (count / (count - 1))
            updates = [_blended(*pair, momentum) for pair in zip(parts[:2], now, strict=True)]
        write(means, updates[0])
        write(variances, updates[1])
    return out


def _blended(old: AnyTensor, now: AnyTensor, momentum: Any) -> AnyTensor:
    if isinstance(momentum, Tensor):
        return old * (1 - momentum) + now * momentum
    return bind(_BLEND, old, now, momentum=momentum)


def batch_norm(
    x: Tensor[S, E, D, Any],
    running_mean: Tensor[Any, E, D, Any] | None,
    running_var: Tensor[Any, E, D, Any] | None,
    weight: Tensor[Any, E, D, Any] | None = None,
    bias: Tensor[Any, E, D, Any] | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor[S, E, D, Any]:
    """Computes `(x - mean) / sqrt(var + eps) * weight + bias` with each channel's statistics.

    By default these are the running statistics. In training they are the batch's own, and the
    running ones move towards them in place, so those must be `nn.Buffer`s or both `None`. The
    result uses the biased variance, and `running_var` the unbiased one.

    Args:
        x: A `Float` tensor of shape `(batch, channels, ...)`.
        running_mean: The running mean, of shape `(channels,)`, or `None`.
        running_var: The running variance, of shape `(channels,)`. Give both or neither.
        weight: A factor for each channel, of shape `(channels,)`, or `None` for ones.
        bias: A shift for each channel, of shape `(channels,)`, or `None` for zeros.
        training: Whether to use the batch's statistics. Each channel then needs several values.
        momentum: The share of the running statistics that each update replaces.
        eps: What is added to the variance.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.batch_norm(sg.tensor([[1.0], [3.0]]), None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    parts = (running_mean, running_var, weight, bias)
    momentum = arguments.number("batch_norm", "momentum", momentum)
    return normalise_channels(
        "batch_norm", x, *parts, per_example=False, training=training, momentum=momentum, eps=eps
    )


def instance_norm(
    x: Tensor[S, E, D, Any],
    running_mean: Tensor[Any, E, D, Any] | None = None,
    running_var: Tensor[Any, E, D, Any] | None = None,
    weight: Tensor[Any, E, D, Any] | None = None,
    bias: Tensor[Any, E, D, Any] | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor[S, E, D, Any]:
    """Normalises each channel of each example to mean 0 and variance 1, then scales and shifts it.

    Running statistics, if given, move in place towards the average of the examples' statistics, so
    they must be `nn.Buffer`s.

    Args:
        x: A `Float` tensor of shape `(batch, channels, ...)`.
        running_mean: The running mean, of shape `(channels,)`, or `None`.
        running_var: The running variance, of shape `(channels,)`. Give both or neither.
        weight: A factor for each channel, of shape `(channels,)`, or `None` for ones.
        bias: A shift for each channel, of shape `(channels,)`, or `None` for zeros.
        use_input_stats: If it is false, the running statistics are used, and do not change.
        momentum: The share of the running statistics that each update replaces.
        eps: What is added to the variance.

    Returns:
        A tensor of the shape of `x`.

    >>> nn.instance_norm(sg.tensor([[[1.0, 3.0], [20.0, 10.0]]]), eps=0).tolist()
    [[[-1.0, 1.0], [1.0, -1.0]]]
    """
    op, parts = "instance_norm", (running_mean, running_var, weight, bias)
    momentum = arguments.number(op, "momentum", momentum)
    return normalise_channels(
        op, x, *parts, per_example=True, training=use_input_stats, momentum=momentum, eps=eps
    )
