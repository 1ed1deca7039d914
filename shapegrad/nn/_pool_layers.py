"""Layers that pool and resize. None has parameters."""

from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, windows
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, Batch, D, E, K, M, N, P
from shapegrad.nn._convolution import Pair
from shapegrad.nn._layer import Builtin, Dilation, Flag, KernelSize, Padding, Stride
from shapegrad.nn._pool_primitives import AVERAGE, extreme_pool
from shapegrad.nn._resize import RESIZE, ImageMode, check_mode

__all__ = [
    "AvgPool1d", "AvgPool2d", "AvgPool3d", "GlobalAvgPool2d", "GlobalMaxPool2d", "GlobalMinPool2d",
    "MaxPool1d", "MaxPool2d", "MaxPool3d", "MinPool2d", "Upscale2d",
]  # fmt: skip


Factor = TypeVar("Factor", bound=int | Sizes | None, default=Any)
Size = TypeVar("Size", bound=int | Sizes | None, default=Any)


class Pool(Builtin):
    """A pooling layer has two of these as bases: one says how it pools, and one over what axes."""

    _rank: ClassVar[int]

    def _pooled(self, x: AnyTensor) -> AnyTensor:
        raise NotImplementedError


class Pool1d(Pool):
    _rank = 1

    def __call__(self, x: Tensor[tuple[*Batch, K], E, D, P]) -> Tensor[tuple[*Batch, Any], E, D, P]:
        return self._pooled(x)


class Pool2d(Pool):
    _rank = 2

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        return self._pooled(x)


class Pool3d(Pool):
    _rank = 3

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M, N], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any, Any], E, D, P]:
        return self._pooled(x)


class _ExtremePool(Pool, Generic[KernelSize, Stride, Padding, Dilation, Flag]):
    _is_largest: ClassVar[bool] = True
    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    dilation: Dilation
    ceil_mode: Flag

    def __init__(
        self,
        kernel_size: int | Sizes,
        stride: int | Sizes | None = None,
        padding: int | Sizes = 0,
        dilation: int | Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        padding = arguments.per_axis(self._op, "padding", padding)
        self._take(kernel_size, stride, padding, dilation, ceil_mode)
        self._check_arguments()

    def _pooled(self, x: AnyTensor) -> AnyTensor:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return extreme_pool(self._op, self._rank, self._is_largest, x, *settings)


class MaxPool1d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool1d):
    """Slides a window over sequences, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Inputs:
        x: A tensor of shape `(batch, channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

    >>> nn.MaxPool1d(3, stride=2, padding=1)(sg.zeros((8, 3, 20))).shape
    (8, 3, 10)
    """


class MaxPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool2d):
    """Slides a window over images, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

    >>> nn.MaxPool2d(2)(sg.tensor([[[1.0, 2.0], [3.0, 6.0]]])).tolist()
    [[[6.0]]]
    """


class MaxPool3d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool3d):
    """Slides a window over volumes, and takes the maximum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Inputs:
        x: A tensor of shape `(batch, channels, depth, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_depth, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

    >>> nn.MaxPool3d((1, 2, 2))(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 10, 15)
    """


class MinPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool2d):
    """Slides a window over images, and takes the minimum at each position.

    Of equal values, the first gets the gradient. A window that holds a NaN gives NaN. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: What is added at both ends, at most half the kernel. It is never chosen.
        dilation: The step between the elements of a window.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`. `ceil_mode` may add
        one.

    >>> nn.MinPool2d(2)(sg.tensor([[[1.0, 2.0], [3.0, 6.0]]])).tolist()
    [[[1.0]]]
    """

    _is_largest = False


class _AvgPool(Pool, Generic[KernelSize, Stride, Padding, Flag]):
    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    ceil_mode: Flag

    def __init__(
        self,
        kernel_size: int | Sizes,
        stride: int | Sizes | None = None,
        padding: int | Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._take(kernel_size, stride, arguments.per_axis(self._op, "padding", padding), ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self._check_arguments()

    def _pooled(self, x: AnyTensor) -> AnyTensor:
        window = self.kernel_size, self.stride, self.padding, 1, self.ceil_mode
        counting = self.count_include_pad, self.divisor_override
        return bind(AVERAGE, x, name=self._op, rank=self._rank, settings=window, counting=counting)


class AvgPool1d(_AvgPool[KernelSize, Stride, Padding, Flag], Pool1d):
    """Slides a window over sequences, and takes the mean at each position.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

    >>> nn.AvgPool1d(3, stride=2, padding=1)(sg.zeros((8, 3, 20))).shape
    (8, 3, 10)
    """


class AvgPool2d(_AvgPool[KernelSize, Stride, Padding, Flag], Pool2d):
    """Slides a window over images, and takes the mean at each position.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

    >>> nn.AvgPool2d(2)(sg.tensor([[[1.0, 2.0], [3.0, 6.0]]])).tolist()
    [[[3.0]]]
    """


class AvgPool3d(_AvgPool[KernelSize, Stride, Padding, Flag], Pool3d):
    """Slides a window over volumes, and takes the mean at each position.

    The kernel size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        kernel_size: The size of a window.
        stride: The step between windows, `kernel_size` by default.
        padding: How many zeros are added at both ends, at most half the kernel.
        ceil_mode: Whether a last window may hang over the end, if it starts inside the input.
        count_include_pad: Whether the zeros of the padding count as elements of a mean.
        divisor_override: What each sum is divided by, in place of its number of elements.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, depth, height, width)`. The batch is
            optional.

    Returns:
        A tensor of shape `(batch, channels, out_depth, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - kernel_size) // stride + 1`. `ceil_mode` may add one.

    >>> nn.AvgPool3d((1, 2, 2))(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 10, 15)
    """


class _GlobalPool(Builtin):
    _takes = staticmethod(dtypes.numeric)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return windows.pool(self._op, 2, shape, 1, 1, 0, 1, False)[:-2]


class GlobalMaxPool2d(_GlobalPool):
    """Takes the maximum of each channel of an image, and drops the two spatial axes.

    Equal values share the gradient evenly.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels)`.

    >>> nn.GlobalMaxPool2d()(sg.tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist()
    [[6.0]]
    """

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.max(axis=(-2, -1))


class GlobalMinPool2d(_GlobalPool):
    """Takes the minimum of each channel of an image, and drops the two spatial axes.

    Equal values share the gradient evenly.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels)`.

    >>> nn.GlobalMinPool2d()(sg.tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist()
    [[1.0]]
    """

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.min(axis=(-2, -1))


class GlobalAvgPool2d(_GlobalPool):
    """Takes the mean of each channel of an image, and drops the two spatial axes.

    Inputs:
        x: A `Float` tensor of shape `(batch, channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, channels)`.

    >>> nn.GlobalAvgPool2d()(sg.tensor([[[[1.0, 2.0], [3.0, 6.0]]]])).tolist()
    [[3.0]]
    """

    _takes = staticmethod(dtypes.floating)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.mean(axis=(-2, -1))


class Upscale2d(Builtin, Generic[Factor, Size]):
    """Resizes images by a whole factor or to a size, as `upscale2d` does.

    Args:
        scale_factor: What the height and width are multiplied by: one int, or one for each.
        mode: `"nearest"`, `"nearest-exact"`, `"bilinear"`, `"bicubic"` or `"area"`, as in
            `interpolate`.
        size: The new height and width, in place of `scale_factor`.
        align_corners: For `"bilinear"` and `"bicubic"`, whether the centres of the corner pixels
            stay in place, and not their outer edges.

    Inputs:
        x: A tensor of shape `(batch, channels, height, width)`. The batch is optional. The nearest
            modes take any dtype, and the others a `Float` one.

    Returns:
        A tensor of shape `(batch, channels, out_height, out_width)`.

    >>> nn.Upscale2d(2)(sg.tensor([[[1, 2]]])).tolist()
    [[[1, 1, 2, 2], [1, 1, 2, 2]]]
    """

    scale_factor: Factor
    size: Size

    def __init__(
        self,
        scale_factor: Pair | None = None,
        mode: ImageMode = "nearest",
        *,
        size: Pair | None = None,
        align_corners: bool = False,
    ) -> None:
        self._take(scale_factor, size)
        check_mode(self._op, mode, align_corners)
        self.mode, self.align_corners = mode, align_corners
        self._check_arguments()

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        params = {"factor": self.scale_factor, "mode": self.mode, "size": self.size}
        return bind(RESIZE, x, name=self._op, rank=2, align_corners=self.align_corners, **params)
