"""Pooling. An input is `(batch, channels, height, width)`, or lacks the batch."""

import math
from typing import Any

from shapegrad._backends.backend import Kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.primitive import Call, Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, floats
from shapegrad._ops import arguments, take
from shapegrad._ops.families import in_shape
from shapegrad._ops.keys import AlongAxis
from shapegrad._rules import dtypes, windows
from shapegrad._rules.dtypes import i32, i64
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._convolution import Pair
from shapegrad.nn._window import Window

__all__ = ["avg_pool2d", "max_pool2d", "min_pool2d"]


def _window(
    op: str, x: TensorSpec, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[TensorSpec, Window]:
    kernel = arguments.per_axis(op, "kernel_size", kernel)
    stride = kernel if stride is None else arguments.per_axis(op, "stride", stride)
    padding = arguments.per_axis(op, "padding", padding)
    dilation = arguments.per_axis(op, "dilation", dilation)
    ceil_mode = arguments.flag(op, "ceil_mode", ceil_mode)
    shape = windows.pool(op, x.shape, kernel, stride, padding, dilation, ceil_mode)
    return x.with_shape(shape), Window.of(
        x.shape[-2:], shape[-2:], kernel, stride, padding, dilation
    )


def _infer_extreme(op: str, x: TensorSpec, *, largest: bool, settings: Any) -> Inferred:
    dtypes.numeric(op, x.dtype)
    out, window = _window(op, x, *settings)
    places = out.with_dtype(i32 if is_below(math.prod(window.inputs), 2**31) else i64)
    return [out, places], {"window": window, "largest": largest}


def _scattered(g: AnyTensor, places: AnyTensor, window: Window) -> AnyTensor:
    planes = math.prod(g.shape[:-2])
    pooled, whole = (planes, math.prod(window.outputs)), (planes, math.prod(window.inputs))
    inputs = in_shape(pooled, g), in_shape(pooled, places).astype(i64)
    grad = bind(take.PUT, *inputs, shape=whole, key=AlongAxis(1))
    return in_shape(g.shape[:-2] + window.inputs, grad)


def _gathered(t: AnyTensor, residual: AnyTensor, window: Window) -> AnyTensor:
    planes = math.prod(t.shape[:-2])
    places = in_shape((planes, math.prod(window.outputs)), residual).astype(i64)
    whole = in_shape((planes, math.prod(window.inputs)), t)
    return in_shape(residual.shape, bind(take.TAKE, whole, places, key=AlongAxis(1)))


_EXTREME_BACKWARD = Primitive(
    "pool_extreme_backward",
    lambda op, g, places, *, window: g.with_shape(g.shape[:-2] + window.inputs),
    Kernel("pool_extreme_backward"),
    batch=leading,
    decompose=_scattered,
)
_EXTREME = Primitive(
    "pool_extreme",
    _infer_extreme,
    kernels.POOL_EXTREME,
    [lambda g, residual, window: bind(_EXTREME_BACKWARD, g, residual, window=window)],
    jvp=[_gathered],
    batch=leading,
    residuals=1,
)


def extreme_pool(op: str, largest: bool, x: AnyTensor, *settings: object) -> AnyTensor:
    return bind_several(_EXTREME, x, name=op, largest=largest, settings=settings)[0]


def max_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The largest of each window. Of equal values, the first gets the gradient.

    >>> nn.max_pool2d(sg.zeros((8, 3, 28, 28)), 2).shape
    (8, 3, 14, 14)
    """
    return extreme_pool("max_pool2d", True, x, kernel_size, stride, padding, dilation, ceil_mode)


def min_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """The smallest of each window. Of equal values, the first gets the gradient."""
    return extreme_pool("min_pool2d", False, x, kernel_size, stride, padding, dilation, ceil_mode)


def _infer_average(op: str, x: TensorSpec, *, settings: Any, counting: Any) -> Inferred:
    kernel, stride, padding, ceil_mode = settings
    out, window = _window(op, floats(op, x), kernel, stride, padding, 1, ceil_mode)
    with_padding, divisor = arguments.flag(op, "count_include_pad", counting[0]), counting[1]
    if divisor is not None and not (divisor := arguments.integer(op, divisor, "divisor_override")):
        raise ValueError(f"{op}: divisor_override cannot be 0")
    if divisor is None and not ceil_mode and (with_padding or not any(window.padding)):
        divisor = math.prod(window.kernel)
    return out, {"window": window, "with_padding": with_padding, "divisor": divisor}


def _averaged(y: AnyTensor, call: Call) -> AnyTensor:
    """`y` over the number of elements in each window."""
    window, with_padding, divisor = call.params.values()
    return y / (
        divisor or bind(_COUNTS, window=window, with_padding=with_padding, **arguments.placement(y))
    )


def _infer_counts(op: str, *, window: Window, with_padding: bool, **placement: Any) -> Inferred:
    out = arguments.new_spec(op, shape=window.outputs, **placement)
    dtype = arguments.array_dtype(out.dtype)
    return out, {"window": window, "with_padding": with_padding, "dtype": dtype}


_COUNTS = Primitive(
    "pool_counts",
    _infer_counts,
    kernels.POOL_COUNTS,
    makes_data=True,
)
_SUM: Primitive = Primitive(
    "pool_sum",
    lambda op, x, *, window: x.with_shape(x.shape[:-2] + window.outputs),
    kernels.POOL_SUM,
    [lambda g, window: bind(_SPREAD, g, window=window)],
    jvp=linear,
    batch=leading,
)
_SPREAD: Primitive = Primitive(
    "pool_spread",
    lambda op, y, *, window: y.with_shape(y.shape[:-2] + window.inputs),
    kernels.POOL_SPREAD,
    [lambda g, window: bind(_SUM, g, window=window)],
    jvp=linear,
    batch=leading,
)
AVERAGE = Primitive(
    "avg_pool2d",
    _infer_average,
    Kernel("pool_mean"),
    [lambda g, window, call: bind(_SPREAD, _averaged(g, call), window=window)],
    jvp=linear,
    batch=leading,
    decompose=lambda x, window, call: _averaged(bind(_SUM, x, window=window), call),
)


def avg_pool2d(
    x: Tensor[Any, E, D, P],
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor[AnyShape, E, D, P]:
    """The mean of each window."""
    settings = kernel_size, stride, padding, ceil_mode
    return bind(AVERAGE, x, settings=settings, counting=(count_include_pad, divisor_override))
