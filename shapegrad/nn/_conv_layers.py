"""The convolution layers. Weight and bias start uniform within `1 / sqrt(fan-in)` of zero."""

import math
from typing import Any, ClassVar, Generic, Literal, TypeAlias, cast

from typing_extensions import TypeVar

from shapegrad._ops import convolution, operands
from shapegrad._rules import layers, windows
from shapegrad._rules.shapes import Sizes
from shapegrad._tensor import movement
from shapegrad._tensor.annotations import (
    Batch,
    DeviceT,
    DTypeT,
    K,
    M,
    P,
)
from shapegrad._tensor.tensor import AnyTensor, Tensor, optional, unwrap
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
)
from shapegrad.nn._state import Parameter

Extra = TypeVar("Extra", bound=int | Sizes, default=Any)
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]

_PAD_MODES: dict[str, movement.PadMode] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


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
        shape: Any = layers.conv_weight(
            self._op, self._rank, self.out_channels, self.in_channels, self.kernel_size, self.groups
        )
        make, fan = Maker(self._op, dtype, device), math.prod(shape[1:])
        self.weight: Parameter[Any, DTypeT, DeviceT] = make.uniform(shape, fan)
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(shape[:1], fan, bias)

    def _convolved(self, x: AnyTensor) -> AnyTensor:
        op, padding = self._op, cast(Any, self.padding)
        if self.padding_mode != "zeros":
            self._check(x)
            total: Any = windows.total_padding(op, self.weight.shape[2:], padding, self.dilation)
            widths = [(0, 0)] * (x.ndim - self._rank) + [(n // 2, n - n // 2) for n in total]
            x, padding = x.pad(widths, _PAD_MODES[self.padding_mode]), 0
        tensors = unwrap(op, x), self.weight._value, optional(op, self.bias)
        return Tensor(
            convolution.conv(
                op, self._rank, *tensors, self.stride, padding, self.dilation, self.groups
            )
        )


class Conv1d(_Convolution[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]):
    """From `(batch, In, length)` to `Out` channels. See `conv1d`."""

    _rank = 1

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class Conv2d(_Convolution[In, Out, KernelSize, Stride, Padding, Dilation, Count, DTypeT, DeviceT]):
    """From `(batch, In, height, width)` to `Out` channels. See `conv2d`."""

    _rank = 2

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any], DTypeT, DeviceT, P]:
        return self._convolved(x)


class ConvTranspose2d(
    Builtin, Generic[In, Out, KernelSize, Stride, Padding, Extra, Count, Dilation, DTypeT, DeviceT]
):
    """From `(batch, In, height, width)` to `Out` channels. See `conv_transpose2d`."""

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
        padding = operands.per_axis(self._op, "padding", padding)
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
        shape: Any = layers.conv_weight(
            self._op, 2, self.in_channels, self.out_channels, self.kernel_size, self.groups
        )
        make, fan = Maker(self._op, dtype, device), math.prod(shape[1:])
        self.weight: Parameter[Any, DTypeT, DeviceT] = make.uniform(shape, fan)
        self.bias: Parameter[tuple[Out], DTypeT, DeviceT] | Any = make.uniform(
            (self.out_channels,), fan, bias
        )

    def __call__(
        self, x: Tensor[tuple[*Batch, In, K, M], DTypeT, DeviceT, P]
    ) -> Tensor[tuple[*Batch, Out, Any, Any], DTypeT, DeviceT, P]:
        op = self._op
        tensors = unwrap(op, x), self.weight._value, optional(op, self.bias)
        return Tensor(
            convolution.conv_transpose(
                op,
                *tensors,
                self.stride,
                self.padding,
                self.output_padding,
                self.groups,
                self.dilation,
            )
        )
