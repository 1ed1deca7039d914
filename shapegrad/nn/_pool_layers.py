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
    """For `(batch, channels, length)`. See `max_pool1d`.

    >>> nn.MaxPool1d(3, stride=2, padding=1)(sg.zeros((8, 3, 20))).shape
    (8, 3, 10)
    """


class MaxPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool2d):
    """For `(batch, channels, height, width)`. See `max_pool2d`."""


class MaxPool3d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool3d):
    """For `(batch, channels, depth, height, width)`. See `max_pool3d`.

    >>> nn.MaxPool3d((1, 2, 2))(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 10, 15)
    """


class MinPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag], Pool2d):
    """For `(batch, channels, height, width)`. See `min_pool2d`."""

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
    """For `(batch, channels, length)`. See `avg_pool1d`.

    >>> nn.AvgPool1d(3, stride=2, padding=1)(sg.zeros((8, 3, 20))).shape
    (8, 3, 10)
    """


class AvgPool2d(_AvgPool[KernelSize, Stride, Padding, Flag], Pool2d):
    """For `(batch, channels, height, width)`. See `avg_pool2d`."""


class AvgPool3d(_AvgPool[KernelSize, Stride, Padding, Flag], Pool3d):
    """For `(batch, channels, depth, height, width)`. See `avg_pool3d`.

    >>> nn.AvgPool3d((1, 2, 2))(sg.zeros((8, 3, 4, 20, 30))).shape
    (8, 3, 4, 10, 15)
    """


class _GlobalPool(Builtin):
    _takes = staticmethod(dtypes.numeric)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return windows.pool(self._op, 2, shape, 1, 1, 0, 1, False)[:-2]


class GlobalMaxPool2d(_GlobalPool):
    """The largest of each channel: from a batch of images to `(batch, channels)`."""

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.max(axis=(-2, -1))


class GlobalMinPool2d(_GlobalPool):
    """The smallest of each channel: from a batch of images to `(batch, channels)`."""

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.min(axis=(-2, -1))


class GlobalAvgPool2d(_GlobalPool):
    """The mean of each channel: from a batch of images to `(batch, channels)`."""

    _takes = staticmethod(dtypes.floating)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.mean(axis=(-2, -1))


class Upscale2d(Builtin, Generic[Factor, Size]):
    """By a whole factor, or to a size. See `upscale2d`."""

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
