"""Convolutions. An input is `(batch, channels, *sizes)`, or the same without the batch."""

from typing import Any, Literal, TypeAlias

from shapegrad._ops import convolution
from shapegrad._tensor.annotations import AnyShape, D, E
from shapegrad._tensor.tensor import Tensor, optional, unwrap

Pair: TypeAlias = int | tuple[int, int]  # for both height and width, or for each
Named: TypeAlias = Literal["same", "valid"]


def conv1d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: int | tuple[int] = 1,
    padding: int | tuple[int] | Named = 0,
    dilation: int | tuple[int] = 1,
    groups: int = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """`conv2d` along one axis: the weight is `(outputs, inputs / groups, width)`."""
    op = "conv1d"
    tensors = unwrap(op, x), unwrap(op, weight), optional(op, bias)
    return Tensor(convolution.conv(op, 1, *tensors, stride, padding, dilation, groups))


def conv2d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Pair = 1,
    padding: Pair | Named = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Cross-correlation with a weight of `(outputs, inputs / groups, height, width)`.

    >>> nn.conv2d(sg.zeros((8, 3, 28, 28)), sg.zeros((16, 3, 3, 3)), stride=2, padding=1).shape
    (8, 16, 14, 14)
    """
    op = "conv2d"
    tensors = unwrap(op, x), unwrap(op, weight), optional(op, bias)
    return Tensor(convolution.conv(op, 2, *tensors, stride, padding, dilation, groups))


def conv_transpose2d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """The transpose of `conv2d`: the weight is `(inputs, outputs / groups, height, width)`.

    >>> nn.conv_transpose2d(sg.zeros((8, 16, 14, 14)), sg.zeros((16, 3, 2, 2)), stride=2).shape
    (8, 3, 28, 28)
    """
    op = "conv_transpose2d"
    tensors = unwrap(op, x), unwrap(op, weight), optional(op, bias)
    return Tensor(
        convolution.conv_transpose(op, *tensors, stride, padding, output_padding, groups, dilation)
    )
