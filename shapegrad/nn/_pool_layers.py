"""Layers that resize and rearrange. None has parameters."""

from typing import Any, ClassVar, Generic, Literal

from typing_extensions import TypeVar

from shapegrad._ops import move, operands, pooling, upscale
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor import movement
from shapegrad._tensor.annotations import AnyShape, Batch, D, E, K, M, P
from shapegrad._tensor.tensor import Tensor, unwrap
from shapegrad.nn._convolution import Pair
from shapegrad.nn._layer import Builtin, Dilation, Flag, In, Kernel, Out, Padding, Stride

Factor = TypeVar("Factor", bound=int | Sizes | None, default=Any)
Size = TypeVar("Size", bound=int | Sizes | None, default=Any)


class _ExtremePool(Builtin, Generic[Kernel, Stride, Padding, Dilation, Flag]):
    _is_largest: ClassVar[bool]
    kernel_size: Kernel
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


class MaxPool2d(_ExtremePool[Kernel, Stride, Padding, Dilation, Flag]):
    """See `max_pool2d`."""

    _is_largest = True


class MinPool2d(_ExtremePool[Kernel, Stride, Padding, Dilation, Flag]):
    """See `min_pool2d`."""

    _is_largest = False


class AvgPool2d(Builtin, Generic[Kernel, Stride, Padding, Flag]):
    """See `avg_pool2d`."""

    kernel_size: Kernel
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


class Flatten(Builtin, Generic[In, Out]):
    """Joins the axes from `start_axis` to `end_axis`: by default, all but the batch."""

    start_axis: In
    end_axis: Out

    def __init__(self, start_axis: int = 1, end_axis: int = -1) -> None:
        self._take(start_axis, end_axis)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        return movement.flatten(x, self.start_axis, self.end_axis)


class Unflatten(Builtin, Generic[In, Kernel]):
    """Splits one axis into axes of these sizes, of which one may be -1.

    >>> nn.Unflatten(1, (4, -1))(sg.zeros((2, 12))).shape
    (2, 4, 3)
    """

    axis: In
    sizes: Kernel

    def __init__(self, axis: int, sizes: tuple[int, ...]) -> None:
        self._take(axis, sizes)

    def __call__(self, x: Tensor[Any, E, D, P]) -> Tensor[AnyShape, E, D, P]:
        value = unwrap(self._op, x)
        return Tensor(move.reshaped("unflatten", value, self._output_shape(value.shape)))
