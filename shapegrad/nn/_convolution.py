"""Convolutions. An input is `(batch, channels, *sizes)`, or the same without the batch.

A convolution ties three tensors together, and is linear in each: input, weight and output. A
kernel gives each one from the other two, so the three are each other's derivatives.
"""

from dataclasses import replace
from typing import Any, Literal, TypeAlias

from shapegrad._core.batched import Deferred
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive, multilinear
from shapegrad._core.spec import TensorSpec, floats, shape_of
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL
from shapegrad._rules import windows
from shapegrad._rules.shapes import Shape
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._window import Window

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


Single: TypeAlias = int | tuple[int]
Pair: TypeAlias = int | tuple[int, int]  # for both height and width, or for each
Triple: TypeAlias = int | tuple[int, int, int]
Named: TypeAlias = Literal["same", "valid"]


def _infer_conv(
    op: str, x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, *, rank: int, **given: Any
) -> Inferred:
    out = floats(op, x, weight, bias)
    stride, padding, dilation, groups = _settings(op, given, "stride", "padding", "dilation")
    settings, taps = (stride, padding, dilation, groups), weight.shape[2:]
    shape = windows.conv(op, rank, x.shape, weight.shape, shape_of(bias), *settings)
    before = tuple(both // 2 for both in windows.total_padding(op, taps, padding, dilation))
    window = Window.of(x.shape[-rank:], shape[-rank:], taps, stride, before, dilation)
    return out.with_shape(shape), {"window": window, "groups": groups}


def _infer_conv_transpose(
    op: str, x: TensorSpec, weight: TensorSpec, bias: TensorSpec | None, *, rank: int, **given: Any
) -> Inferred:
    out = floats(op, x, weight, bias)
    arguments.per_axis(op, "padding", given["padding"])  # refuses "same" and "valid"
    *sizes, dilation, groups = _settings(
        op, given, "stride", "padding", "output_padding", "dilation"
    )
    stride, padding, extra = sizes
    shape = windows.conv_transpose(
        op, rank, x.shape, weight.shape, shape_of(bias), stride, padding, extra, groups, dilation
    )
    window = Window.of(shape[-rank:], x.shape[-rank:], weight.shape[2:], stride, padding, dilation)
    return out.with_shape(shape), {"window": window, "groups": groups}


def _settings(op: str, given: dict[str, Any], *names: str) -> list[Any]:
    """These arguments, checked, and then the number of groups."""
    return [
        given[name]
        if name == "padding" and isinstance(given[name], str)
        else arguments.per_axis(op, name, given[name])
        for name in names
    ] + [arguments.integer(op, given["groups"], "groups")]


def _derived(
    primitive: Primitive, a: AnyTensor, b: AnyTensor, spec: TensorSpec, call: Call
) -> AnyTensor:
    """The tensor of a convolution that has this spec, from the other two."""
    inputs = (a, b) if primitive is _WEIGHT else (a, b, None)
    return bind(primitive, *inputs, shape=spec.shape, **call.params)


def _bias_vjp(g: AnyTensor) -> AnyTensor:
    return g.sum((0, *range(2, g.ndim)))


def _infer_derived(
    op: str, x: TensorSpec, weight: TensorSpec, bias: None = None, *, shape: Shape, **params: Any
) -> Inferred:
    return x.with_shape(shape), params


def _bias_jvp(t: AnyTensor, out: AnyTensor) -> AnyTensor:
    return t.reshape((*t.shape, *(1,) * (out.ndim - 2)))


def _as_more_images(x: AnyTensor) -> AnyTensor:
    """Merges the examples of `(examples, batch, channels, ...)` into the batch."""
    return x.flatten(0, 1)


def _as_more_groups(x: AnyTensor) -> AnyTensor:
    """Merges the examples into the channels, for when each example has its own weight."""
    return x.transpose(0, 1).flatten(1, 2)


def _batch(
    batch: Batch, x: AnyTensor, weight: AnyTensor, bias: Any, groups: int, call: Call
) -> Any:
    size, (images, channels, *sizes) = batch.size, call.outputs[0].shape
    if not batch.has(weight, bias):
        out = batch.rebind(
            _as_more_images(x), weight, bias, gives=[(size * images, channels, *sizes)]
        )
        return out.reshape((size, images, channels, *sizes))
    if size == 0:  # there can be no zero groups
        return bind(FULL, 0, shape=(0, images, channels, *sizes), **arguments.placement(x))
    parts = (y if y is None else batch.full(y).flatten(0, 1) for y in (weight, bias))
    gives = [(images, size * channels, *sizes)]
    out = batch.rebind(_as_more_groups(batch.full(x)), *parts, gives=gives, groups=size * groups)
    return out.reshape((images, size, channels, *sizes)).transpose(0, 1)


def _batch_weight(batch: Batch, inputs: Any, groups: int, call: Call) -> Deferred:
    size, shape, both = batch.size, call.outputs[0].shape, [*map(batch.full, inputs)]

    def each() -> Any:
        if size == 0:
            return bind(FULL, 0, shape=(0, *shape), **arguments.placement(both[0]))
        gives = [(size * shape[0], *shape[1:])]
        out = batch.rebind(*map(_as_more_groups, both), gives=gives, groups=size * groups)
        return out.reshape((size, *shape))

    return Deferred(each, lambda: batch.rebind(*map(_as_more_images, both), gives=[shape]))


_OUTPUT: Primitive = Primitive(
    "conv",
    _infer_derived,
    kernels.CONV,
    [
        lambda g, weight, spec, call: _derived(_INPUT, g, weight, spec, call),
        lambda g, x, spec, call: _derived(_WEIGHT, x, g, spec, call),
        _bias_vjp,
    ],
    jvp=[
        lambda t, weight, call: _derived(_OUTPUT, t, weight, call.outputs[0], call),
        lambda t, x, call: _derived(_OUTPUT, x, t, call.outputs[0], call),
        _bias_jvp,
    ],
    batch=_batch,
    optional=["bias"],
    may_use_bf16=True,
)
_INPUT: Primitive = Primitive(
    "conv_transpose",
    _infer_derived,
    kernels.CONV_TRANSPOSE,
    [
        lambda g, weight, spec, call: _derived(_OUTPUT, g, weight, spec, call),
        lambda g, x, spec, call: _derived(_WEIGHT, g, x, spec, call),
        _bias_vjp,
    ],
    jvp=[
        lambda t, weight, call: _derived(_INPUT, t, weight, call.outputs[0], call),
        lambda t, x, call: _derived(_INPUT, x, t, call.outputs[0], call),
        _bias_jvp,
    ],
    batch=_batch,
    optional=["bias"],
    may_use_bf16=True,
)
_WEIGHT: Primitive = Primitive(
    "conv_weight",
    lambda op, x, y, *, shape, **params: (x.with_shape(shape), params),
    kernels.CONV_WEIGHT,
    [
        lambda g, y, spec, call: _derived(_INPUT, y, g, spec, call),
        lambda g, x, spec, call: _derived(_OUTPUT, x, g, spec, call),
    ],
    jvp=[multilinear],
    batch=_batch_weight,
    defers=True,
    may_use_bf16=True,
)
CONV = replace(_OUTPUT, infer=_infer_conv)
CONV_TRANSPOSE = replace(_INPUT, infer=_infer_conv_transpose)
CHECKS = {primitive: primitive.checks() for primitive in (CONV, CONV_TRANSPOSE)}


def convolve(primitive: Primitive, x: AnyTensor, *parts: object, **params: Any) -> AnyTensor:
    """`bind`, for an input that may lack the batch."""
    if checked_tensor(params["name"], x).ndim != params["rank"] + 1:
        return bind(primitive, x, *parts, **params)
    bind(CHECKS[primitive], x, *parts, **params)
    return bind(primitive, x.unsqueeze(0), *parts, **params).squeeze(0)


def _transposed(
    op: str, rank: int, x: AnyTensor, weight: Any, bias: Any, *settings: object
) -> AnyTensor:
    names = "stride", "padding", "output_padding", "groups", "dilation"
    given = dict(zip(names, settings, strict=True))
    return convolve(CONV_TRANSPOSE, x, weight, bias, name=op, rank=rank, **given)


def conv1d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Single = 1,
    padding: Single | Named = 0,
    dilation: Single = 1,
    groups: int = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Convolves sequences with a bank of kernels, and adds a bias.

    As in PyTorch, this is a cross-correlation: the kernels are not flipped.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, length)`. The batch is optional.
        weight: The kernels, of shape `(out_channels, in_channels / groups, kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between windows.
        padding: How many zeros are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.

    Returns:
        A tensor of shape `(batch, out_channels, out_length)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.conv1d(sg.tensor([[1.0, 2.0, 4.0]]), sg.tensor([[[-1.0, 1.0]]])).tolist()
    [[1.0, 2.0]]
    """
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return convolve(CONV, x, weight, bias, name="conv1d", rank=1, **settings)


def conv2d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Pair = 1,
    padding: Pair | Named = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Convolves images with a bank of kernels, and adds a bias.

    As in PyTorch, this is a cross-correlation: the kernels are not flipped. The kernel size, stride
    and padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, height, width)`. The batch is optional.
        weight: The kernels, of shape `(out_channels, in_channels / groups, *kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between windows.
        padding: How many zeros are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.

    Returns:
        A tensor of shape `(batch, out_channels, out_height, out_width)`. A size `n` becomes
        `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.conv2d(sg.zeros((8, 3, 28, 28)), sg.zeros((16, 3, 3, 3)), stride=2, padding=1).shape
    (8, 16, 14, 14)
    """
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return convolve(CONV, x, weight, bias, name="conv2d", rank=2, **settings)


def conv3d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Triple = 1,
    padding: Triple | Named = 0,
    dilation: Triple = 1,
    groups: int = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Convolves volumes with a bank of kernels, and adds a bias.

    As in PyTorch, this is a cross-correlation: the kernels are not flipped. The kernel size, stride
    and padding are each one int for all axes, or a tuple of 3.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, depth, height, width)`. The batch is
            optional.
        weight: The kernels, of shape `(out_channels, in_channels / groups, *kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between windows.
        padding: How many zeros are added at both ends. `"valid"` adds none. `"same"` keeps the
            size, and needs a stride of 1. If its total is odd, the end gets one more than the
            start.
        dilation: The step between the elements of the kernel.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.

    Returns:
        A tensor of shape `(batch, out_channels, out_depth, out_height, out_width)`. A size `n`
        becomes `(n + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.conv3d(sg.zeros((2, 3, 8, 16, 16)), sg.zeros((4, 3, 3, 3, 3)), None, (1, 2, 2), 1).shape
    (2, 4, 8, 8, 8)
    """
    settings = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return convolve(CONV, x, weight, bias, name="conv3d", rank=3, **settings)


def conv_transpose1d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Single = 1,
    padding: Single = 0,
    output_padding: Single = 0,
    groups: int = 1,
    dilation: Single = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the transpose of `conv1d`, which upsamples sequences when it has a stride.

    Each input element adds a scaled copy of the kernel to the result.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, length)`. The batch is optional.
        weight: The kernels, of shape `(in_channels, out_channels / groups, kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        dilation: The step between the elements of the kernel.

    Returns:
        A tensor of shape `(batch, out_channels, out_length)`. A size `n` becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.conv_transpose1d(sg.zeros((8, 16, 50)), sg.zeros((16, 3, 4)), stride=2, padding=1).shape
    (8, 3, 100)
    """
    return _transposed(
        "conv_transpose1d", 1, x, weight, bias, stride, padding, output_padding, groups, dilation
    )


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
    """Computes the transpose of `conv2d`, which upsamples images when it has a stride.

    Each input element adds a scaled copy of the kernel to the result. The kernel size, stride and
    padding are each one int for all axes, or a tuple of 2.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, height, width)`. The batch is optional.
        weight: The kernels, of shape `(in_channels, out_channels / groups, *kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        dilation: The step between the elements of the kernel.

    Returns:
        A tensor of shape `(batch, out_channels, out_height, out_width)`. A size `n` becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.conv_transpose2d(sg.zeros((8, 16, 14, 14)), sg.zeros((16, 3, 2, 2)), stride=2).shape
    (8, 3, 28, 28)
    """
    return _transposed(
        "conv_transpose2d", 2, x, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    x: Tensor[Any, E, D, Any],
    weight: Tensor[Any, E, D, Any],
    bias: Tensor[Any, E, D, Any] | None = None,
    stride: Triple = 1,
    padding: Triple = 0,
    output_padding: Triple = 0,
    groups: int = 1,
    dilation: Triple = 1,
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the transpose of `conv3d`, which upsamples volumes when it has a stride.

    Each input element adds a scaled copy of the kernel to the result. The kernel size, stride and
    padding are each one int for all axes, or a tuple of 3.

    Args:
        x: A `Float` tensor of shape `(batch, in_channels, depth, height, width)`. The batch is
            optional.
        weight: The kernels, of shape `(in_channels, out_channels / groups, *kernel_size)`.
        bias: What is added to each channel, of shape `(out_channels,)`, or `None` for nothing.
        stride: The step between the outputs of neighbouring inputs.
        padding: How many elements are cut from both ends of the result.
        output_padding: How many elements the result gains at its end. It must be below the stride
            or the dilation.
        groups: How many groups the input and output channels are split into. Each group of outputs
            depends only on its own inputs.
        dilation: The step between the elements of the kernel.

    Returns:
        A tensor of shape `(batch, out_channels, out_depth, out_height, out_width)`. A size `n`
        becomes
        `(n - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.

    >>> nn.conv_transpose3d(sg.zeros((2, 8, 4, 5, 5)), sg.zeros((8, 3, 2, 2, 2)), stride=2).shape
    (2, 3, 8, 10, 10)
    """
    return _transposed(
        "conv_transpose3d", 3, x, weight, bias, stride, padding, output_padding, groups, dilation
    )
