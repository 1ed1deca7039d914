"""Pooling. An input is `(batch, channels, *sizes)`, or lacks the batch."""

from typing import Any

from shapegrad._core.bind import bind
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._convolution import Pair, Single, Triple
from shapegrad.nn._pool_primitives import AVERAGE, extreme_pool

__all__ = [
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
    "min_pool2d",
]  # fmt: skip


def max_pool1d(
    x: Tensor[Any, E, D, P],
    kernel_size: Single,
    stride: Single | None = None,
    padding: Single = 0,
    dilation: Single = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """`max_pool2d` for `(batch, channels, length)`.

    >>> nn.max_pool1d(sg.tensor([[1.0, 5.0, 4.0, 2.0, 3.0]]), 2, ceil_mode=True).tolist()
    [[5.0, 4.0, 3.0]]
    """
    return extreme_pool("max_pool1d", 1, True, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The largest of each window. Of equal values, the first gets the gradient.

    Args:
        x: `(batch, channels, height, width)`, with or without the batch.
        kernel_size: The elements of a window along each axis.
        stride: The distance between windows. By default it is `kernel_size`.
        padding: What is added at both ends of each axis, and never wins.
        dilation: The distance between the elements of a window.
        ceil_mode: Whether a last window may hang over the end.

    >>> nn.max_pool2d(sg.zeros((8, 3, 28, 28)), 2).shape
    (8, 3, 14, 14)
    """
    return extreme_pool("max_pool2d", 2, True, x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool3d(
    x: Tensor[Any, E, D, P],
    kernel_size: Triple,
    stride: Triple | None = None,
    padding: Triple = 0,
    dilation: Triple = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """`max_pool2d` for `(batch, channels, depth, height, width)`.

    >>> nn.max_pool3d(sg.zeros((8, 3, 4, 28, 28)), (1, 2, 2)).shape
    (8, 3, 4, 14, 14)
    """
    return extreme_pool("max_pool3d", 3, True, x, kernel_size, stride, padding, dilation, ceil_mode)


def min_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The smallest of each window. Of equal values, the first gets the gradient."""
    return extreme_pool(
        "min_pool2d", 2, False, x, kernel_size, stride, padding, dilation, ceil_mode
    )


def avg_pool1d(
    x: Tensor[Any, E, D, P],
    kernel_size: Single,
    stride: Single | None = None,
    padding: Single = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """`avg_pool2d` for `(batch, channels, length)`.

    >>> nn.avg_pool1d(sg.tensor([[1.0, 5.0, 4.0, 2.0]]), 2, stride=1).tolist()
    [[3.0, 4.5, 3.0]]
    """
    counting = count_include_pad, divisor_override
    settings = kernel_size, stride, padding, 1, ceil_mode
    return bind(AVERAGE, x, name="avg_pool1d", rank=1, settings=settings, counting=counting)


def avg_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """The mean of each window. The first five arguments are as in `max_pool2d`.

    The padding is zeros, which count as elements if `count_include_pad`. A `divisor_override`
    divides each sum in place of the number of elements.

    >>> nn.avg_pool2d(sg.zeros((8, 3, 28, 28)), 3, stride=2, padding=1).shape
    (8, 3, 14, 14)
    """
    counting = count_include_pad, divisor_override
    settings = kernel_size, stride, padding, 1, ceil_mode
    return bind(AVERAGE, x, name="avg_pool2d", rank=2, settings=settings, counting=counting)


def avg_pool3d(
    x: Tensor[Any, E, D, P],
    kernel_size: Triple,
    stride: Triple | None = None,
    padding: Triple = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """`avg_pool2d` for `(batch, channels, depth, height, width)`.

    >>> nn.avg_pool3d(sg.zeros((8, 3, 4, 28, 28)), 2).shape
    (8, 3, 2, 14, 14)
    """
    counting = count_include_pad, divisor_override
    settings = kernel_size, stride, padding, 1, ceil_mode
    return bind(AVERAGE, x, name="avg_pool3d", rank=3, settings=settings, counting=counting)
