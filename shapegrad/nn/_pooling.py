"""Pooling and upscaling. An input is `(batch, channels, height, width)`, or lacks the batch."""

from typing import Any, Literal

from shapegrad._ops import pooling, upscale
from shapegrad._tensor.annotations import AnyShape, D, E, P
from shapegrad._tensor.tensor import Tensor, unwrap
from shapegrad.nn._convolution import Pair


def max_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The largest of each window. Of equal values, the first gets the gradient.

    >>> nn.max_pool2d(sg.zeros((8, 3, 28, 28)), 2).shape
    (8, 3, 14, 14)
    """
    op, settings = "max_pool2d", (kernel_size, stride, padding, dilation, ceil_mode)
    return Tensor(pooling.extreme_pool(op, True, unwrap(op, x), *settings))


def min_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The smallest of each window. Of equal values, the first gets the gradient."""
    op, settings = "min_pool2d", (kernel_size, stride, padding, dilation, ceil_mode)
    return Tensor(pooling.extreme_pool(op, False, unwrap(op, x), *settings))


def avg_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """The mean of each window."""
    op, counting = "avg_pool2d", (count_include_pad, divisor_override)
    return Tensor(
        pooling.avg_pool(op, unwrap(op, x), kernel_size, stride, padding, ceil_mode, *counting)
    )


def upscale2d(
    x: Tensor[Any, E, D, P],
    scale_factor: float | tuple[float, float] | None = None,
    mode: Literal["nearest", "bilinear"] = "nearest",
    *,
    size: Pair | None = None,
    align_corners: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """Resizes by `scale_factor`, or to `size`, as PyTorch's `interpolate` does.

    >>> nn.upscale2d(sg.zeros((8, 3, 14, 14)), 2).shape
    (8, 3, 28, 28)
    """
    op = "upscale2d"
    return Tensor(upscale.upscale(op, unwrap(op, x), scale_factor, mode, size, align_corners))
