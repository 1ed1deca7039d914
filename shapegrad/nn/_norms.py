"""Normalisation."""

from typing import Any

from shapegrad._ops import norms
from shapegrad._tensor.annotations import D, E, S
from shapegrad._tensor.tensor import Tensor, optional, unwrap


def layer_norm(
    x: Tensor[S, E, D, Any],
    normalized_shape: int | tuple[int, ...],
    weight: Tensor[Any, E, D, Any] | None = None,
    bias: Tensor[Any, E, D, Any] | None = None,
    eps: float = 1e-5,
) -> Tensor[S, E, D, Any]:
    """Mean 0 and variance 1 over the last axes, whose sizes are given; then `* weight + bias`.

    >>> nn.layer_norm(sg.tensor([1.0, 3.0]), 2, eps=0).tolist()
    [-1.0, 1.0]
    """
    op = "layer_norm"
    parts = optional(op, weight), optional(op, bias)
    return Tensor(norms.layer_norm(op, unwrap(op, x), normalized_shape, *parts, eps, centres=True))


def rms_norm(
    x: Tensor[S, E, D, Any],
    normalized_shape: int | tuple[int, ...],
    weight: Tensor[Any, E, D, Any] | None = None,
    eps: float | None = None,
) -> Tensor[S, E, D, Any]:
    """`x` over its root mean square along the last axes. `eps` defaults to the dtype's own."""
    op = "rms_norm"
    parts = optional(op, weight), None
    return Tensor(norms.layer_norm(op, unwrap(op, x), normalized_shape, *parts, eps, centres=False))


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
    """Normalises each channel of `(batch, channels, ...)` by the running statistics.

    In training it uses the batch's own, and moves the running ones towards them. Those must
    then be `nn.Buffer`s, or both `None`.
    """
    op = "batch_norm"
    statistics = optional(op, running_mean), optional(op, running_var)
    parts = optional(op, weight), optional(op, bias)
    return Tensor(norms.batch_norm(op, unwrap(op, x), *statistics, *parts, training, momentum, eps))
