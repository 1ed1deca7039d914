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
    """Slides a window over sequences, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN.

    Args:
        x: A tensor of shape `(batch, channels, length)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Returns:
        A tensor of shape `(batch, channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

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
    """Slides a window over images, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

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
    """Slides a window over volumes, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        x: A tensor of shape `(batch, channels, depth, height, width)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Returns:
        A tensor of shape `(batch, channels, out_depth, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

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
    """Slides a window over images, and takes the minimum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

    >>> nn.min_pool2d(sg.tensor([[[1.0, 2.0], [3.0, 6.0]]]), 2).tolist()
    [[[1.0]]]
    """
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
    """Slides a window over sequences, and takes the mean at each position.

    Args:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Returns:
        A tensor of shape `(batch, channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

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
    """Slides a window over images, and takes the mean at each position.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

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
    """Slides a window over volumes, and takes the mean at each position.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Returns:
        A tensor of shape `(batch, channels, out_depth, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

    >>> nn.avg_pool3d(sg.zeros((8, 3, 4, 28, 28)), 2).shape
    (8, 3, 2, 14, 14)
    """
    counting = count_include_pad, divisor_override
    settings = kernel_size, stride, padding, 1, ceil_mode
    return bind(AVERAGE, x, name="avg_pool3d", rank=3, settings=settings, counting=counting)
