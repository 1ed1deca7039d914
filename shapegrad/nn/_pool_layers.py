"""Layers that resize images. None has parameters."""

from typing import Any, ClassVar, Generic, Literal, cast

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, windows
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import AnyShape, Batch, D, E, K, M, P
from shapegrad.nn._convolution import Pair
from shapegrad.nn._layer import Builtin, Dilation, Flag, KernelSize, Padding, Stride
from shapegrad.nn._pooling import AVERAGE, extreme_pool
from shapegrad.nn._upscale import UPSCALE, check_mode

__all__ = [
    "AvgPool2d", "GlobalAvgPool2d", "GlobalMaxPool2d", "GlobalMinPool2d", "MaxPool2d", "MinPool2d",
    "Upscale2d",
]  # fmt: skip


Factor = TypeVar("Factor", bound=int | Sizes | None, default=Any)
Size = TypeVar("Size", bound=int | Sizes | None, default=Any)


class _ExtremePool(Builtin, Generic[KernelSize, Stride, Padding, Dilation, Flag]):
    _is_largest: ClassVar[bool]
    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    dilation: Dilation
    ceil_mode: Flag

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        padding = cast(Pair, arguments.per_axis(self._op, "padding", padding))
        self._take(kernel_size, stride, padding, dilation, ceil_mode)
        self._check_arguments()

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return extreme_pool(self._op, self._is_largest, x, *settings)


class MaxPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag]):
    """See `max_pool2d`."""

    _is_largest = True


class MinPool2d(_ExtremePool[KernelSize, Stride, Padding, Dilation, Flag]):
    """See `min_pool2d`."""

    _is_largest = False


class AvgPool2d(Builtin, Generic[KernelSize, Stride, Padding, Flag]):
    """See `avg_pool2d`."""

    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    ceil_mode: Flag

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        self._take(kernel_size, stride, arguments.per_axis(self._op, "padding", padding), ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self._check_arguments()

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        counting = self.count_include_pad, self.divisor_override
        return bind(AVERAGE, x, name=self._op, settings=window, counting=counting)


class _GlobalPool(Builtin):
    _takes = staticmethod(dtypes.numeric)

    def _output_shape(self, shape: Shape, **others: Any) -> Shape:
        return windows.pool(self._op, shape, 1, 1, 0, 1, False)[:-2]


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
        mode: Literal["nearest", "bilinear"] = "nearest",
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
        return bind(UPSCALE, x, name=self._op, align_corners=self.align_corners, **params)
