"""Layers that resize images. None has parameters."""

from typing import Any, ClassVar, Generic, Literal

from typing_extensions import TypeVar

from shapegrad._ops import operands, pooling, upscale
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor.annotations import AnyShape, Batch, D, E, K, M, P
from shapegrad._tensor.tensor import Tensor, unwrap
from shapegrad.nn._convolution import Pair
from shapegrad.nn._layer import Builtin, Dilation, Flag, KernelSize, Padding, Stride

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
        self._take(
            kernel_size,
            stride,
            operands.per_axis(self._op, "padding", padding),
            dilation,
            ceil_mode,
        )

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return Tensor(
            pooling.extreme_pool(self._op, self._is_largest, unwrap(self._op, x), *settings)
        )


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
        self._take(kernel_size, stride, operands.per_axis(self._op, "padding", padding), ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        counting = self.count_include_pad, self.divisor_override
        return Tensor(pooling.avg_pool(self._op, unwrap(self._op, x), *window, *counting))


class GlobalMaxPool2d(Builtin):
    """The largest of each channel: from a batch of images to `(batch, channels)`."""

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.max(axis=(-2, -1))


class GlobalMinPool2d(Builtin):
    """The smallest of each channel: from a batch of images to `(batch, channels)`."""

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        self._check(x)
        return x.min(axis=(-2, -1))


class GlobalAvgPool2d(Builtin):
    """The mean of each channel: from a batch of images to `(batch, channels)`."""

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
        upscale.check_mode(self._op, mode, align_corners)
        self.mode, self.align_corners = mode, align_corners

    def __call__(
        self, x: Tensor[tuple[*Batch, K, M], E, D, P]
    ) -> Tensor[tuple[*Batch, Any, Any], E, D, P]:
        value = unwrap(self._op, x)
        return Tensor(
            upscale.upscale(
                self._op, value, self.scale_factor, self.mode, self.size, self.align_corners
            )
        )
