"""The convolution layers. Weight and bias start uniform within `1 / sqrt(fan-in)` of zero."""

import math
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from shapegrad._core.bind import bind
from shapegrad._ops import arguments, join
from shapegrad._rules import windows
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._rules.symbols import Dim, Symbolic, floor_divide
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import Batch, DeviceT, DTypeT, K, M, N, P
from shapegrad.nn._convolution import CHECKS, CONV, CONV_TRANSPOSE, convolve
from shapegrad.nn._layer import (
    Builtin,
    Count,
    Dilation,
    In,
    KernelSize,
    Maker,
    Out,
    Padding,
    Stride,
    check_divides,
)
from shapegrad.nn._state import Parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


Extra = TypeVar("Extra", bound=int | Sizes, default=Any)
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]

_PAD_MODES: dict[str, join.PadMode] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def _weight_shape(op: str, rank: int, first: Dim, second: Dim, kernel: Any, groups: Dim) -> Shape:
    for channels in (first, second):
        check_divides(op, channels, "channels", groups, "groups")
    each = floor_divide(second, _effective_groups(groups, first, second))
    return (first, each, *windows.per_axis(op, "the kernel", kernel, rank))


def _effective_groups(groups: Dim, *channels: Dim) -> Dim:
    """1 if any size is symbolic. The result's shape does not depend on the groups."""
    return 1 if any(isinstance(size, Symbolic) for size in (groups, *channels)) else groups


def _params(layer: Any) -> dict[str, Any]:
    groups = _effective_groups(layer.groups, layer.in_channels, layer.out_channels)
    return {"name": layer._op, "stride": layer.stride, "dilation": layer.dilation, "groups": groups}


class _Convolution(
    Builtin, Generic[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]
):
    _rank: ClassVar[int]
    in_channels: In
    out_channels: Out
    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    dilation: Dilation
    groups: Count

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sizes,
        stride: int | Sizes = 1,
        padding: int | Sizes | Literal["same", "valid"] = 0,
        dilation: int | Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        self._take(in_channels, out_channels, kernel_size, stride, padding, dilation, groups)
        if padding_mode != "zeros" and padding_mode not in _PAD_MODES:
            raise ValueError(
                f"{self._op}: padding_mode {padding_mode!r} is not 'zeros' or in {[*_PAD_MODES]}"
            )
        self.padding_mode = padding_mode
        shape: Any = _weight_shape(
            self._op, self._rank, self.out_channels, self.in_channels, self.kernel_size, self.groups
        )
        make, fan = Maker(self._op, dtype, device), math.prod(shape[1:])
        self.weight: Parameter[Any, DTypeT, DeviceT] = make.uniform(shape, fan)
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(shape[:1], fan, bias)
        self._check_arguments()

    def _convolved(self, x: AnyTensor) -> AnyTensor:
        params = _params(self) | {"rank": self._rank, "padding": self.padding}
        if self.padding_mode != "zeros":
            bind(CHECKS[CONV], x, self.weight, self.bias, **params)
            total: Any = windows.total_padding(
                self._op, self.weight.shape[2:], self.padding, self.dilation
            )
            widths = [(0, 0)] * (x.ndim - self._rank) + [(n // 2, n - n // 2) for n in total]
            x, params["padding"] = x.pad(widths, _PAD_MODES[self.padding_mode]), 0
        return convolve(CONV, x, self.weight, self.bias, **params)


class Conv1d(_Convolution[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]):
    """A convolution layer for sequences, which computes `conv1d` with learnt kernels.

    `weight` has the shape `(out_channels, in_channels / groups, kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between windows.
        padding: How many elements are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        padding_mode: What the padding holds: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.Conv1d(4, 8, 5)(sg.zeros((2, 4, 50))).shape
    (2, 8, 46)
    """

    _rank = 1

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class Conv2d(_Convolution[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]):
    """A convolution layer for images, which computes `conv2d` with learnt kernels.

    `weight` has the shape `(out_channels, in_channels / groups, *kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between windows.
        padding: How many elements are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        padding_mode: What the padding holds: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.Conv2d(3, 16, 3, stride=2, padding=1)(sg.zeros((8, 3, 28, 28))).shape
    (8, 16, 14, 14)
    """

    _rank = 2

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class Conv3d(_Convolution[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]):
    """A convolution layer for volumes, which computes `conv3d` with learnt kernels.

    `weight` has the shape `(out_channels, in_channels / groups, *kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between windows.
        padding: How many elements are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        padding_mode: What the padding holds: `"zeros"`, `"reflect"`, `"replicate"` or `"circular"`.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, depth, height, width)`. The batch is
            optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_depth, out_height, out_width)`. A size `n`
        becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.Conv3d(1, 8, 3, padding="same")(sg.zeros((2, 1, 4, 9, 9))).shape
    (2, 8, 4, 9, 9)
    """

    _rank = 3

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M, N], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class _Transposed(
    Builtin, Generic[In, Out, KernelSize, Stride, Padding, Extra, Count, Dilation, DTypeT, DeviceT]
):
    _rank: ClassVar[int]
    in_channels: In
    out_channels: Out
    kernel_size: KernelSize
    stride: Stride
    padding: Padding
    dilation: Dilation
    groups: Count
    output_padding: Extra

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sizes,
        stride: int | Sizes = 1,
        padding: int | Sizes = 0,
        output_padding: int | Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: int | Sizes = 1,
        *,
        dtype: type[DTypeT] | None = None,
        device: DeviceT | None = None,
    ) -> None:
        padding = arguments.per_axis(self._op, "padding", padding)
        self._take(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            output_padding,
            groups,
            dilation,
        )
        shape: Any = _weight_shape(
            self._op, self._rank, self.in_channels, self.out_channels, self.kernel_size, self.groups
        )
        make, fan = Maker(self._op, dtype, device), math.prod(shape[1:])
        self.weight: Parameter[Any, DTypeT, DeviceT] = make.uniform(shape, fan)
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(
            (self.out_channels,), fan, bias
        )
        self._check_arguments()

    def _convolved(self, x: AnyTensor) -> AnyTensor:
        params = _params(self) | {"padding": self.padding, "output_padding": self.output_padding}
        return convolve(CONV_TRANSPOSE, x, self.weight, self.bias, rank=self._rank, **params)


class ConvTranspose1d(
    _Transposed[In, Out, KernelSize, Stride, Padding, Extra, Count, Dilation, DTypeT, DeviceT]
):
    """A transposed convolution layer for sequences, which computes `conv_transpose1d`.

    `weight` has the shape `(in_channels, out_channels / groups, kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        dilation: The step between the elements of the kernel.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, length)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_length)`. A size `n` becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.ConvTranspose1d(4, 2, 4, stride=2, padding=1)(sg.zeros((8, 4, 50))).shape
    (8, 2, 100)
    """

    _rank = 1

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class ConvTranspose2d(
    _Transposed[In, Out, KernelSize, Stride, Padding, Extra, Count, Dilation, DTypeT, DeviceT]
):
    """A transposed convolution layer for images, which computes `conv_transpose2d`.

    `weight` has the shape `(in_channels, out_channels / groups, *kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 2.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        dilation: The step between the elements of the kernel.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, height, width)`. The batch is optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_height, out_width)`. A size `n` becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.ConvTranspose2d(16, 3, 2, stride=2)(sg.zeros((8, 16, 14, 14))).shape
    (8, 3, 28, 28)
    """

    _rank = 2

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class ConvTranspose3d(
    _Transposed[In, Out, KernelSize, Stride, Padding, Extra, Count, Dilation, DTypeT, DeviceT]
):
    """A transposed convolution layer for volumes, which computes `conv_transpose3d`.

    `weight` has the shape `(in_channels, out_channels / groups, *kernel_size)`, and `bias` has
    `(out_channels,)`. Both start uniform within `1 / sqrt(weight[0].size)` of zero. The kernel
    size, stride and padding are each one int for all axes, or a tuple of 3.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of the result.
        kernel_size: The size of the kernel.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        bias: Whether the layer has a bias.
        dilation: The step between the elements of the kernel.
        dtype: The dtype of the parameters, `f32` by default.
        device: The device of the parameters, the CPU by default.

    Inputs:
        x: A `Float` tensor of shape `(batch, in_channels, depth, height, width)`. The batch is
            optional.

    Returns:
        A tensor of shape `(batch, out_channels, out_depth, out_height, out_width)`. A size `n`
        becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.ConvTranspose3d(4, 2, 2, stride=2)(sg.zeros((1, 4, 3, 5, 5))).shape
    (1, 2, 6, 10, 10)
    """

    _rank = 3

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M, N], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)
