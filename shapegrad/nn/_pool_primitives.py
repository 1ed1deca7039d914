"""The primitives of pooling, over any number of last axes, with a `Window` or with `Bins`."""

import math
from dataclasses import replace
from typing import Any, cast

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
from shapegrad._rules.shapes import Sizes
from shapegrad._rules.symbols import is_below
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._window import AnyWindow, Bins, Window, with_sizes


def checked_output_size(op: str, size: Any) -> Any:
    """The output size of adaptive pooling: one int, or an int or `None` for each axis."""
    if not isinstance(size, tuple | list):
        return arguments.integer(op, size, "output_size")
    return tuple(n if n is None else arguments.integer(op, n, "output_size") for n in size)


def _window(op: str, x: TensorSpec, rank: int, settings: Any) -> tuple[TensorSpec, AnyWindow]:
    """The settings are an output size alone, or those of a sliding window."""
    if len(settings) == 1:
        shape: Any = windows.adaptive_pool(op, rank, x.shape, checked_output_size(op, *settings))
        return x.with_shape(shape), Bins(cast(Sizes, x.shape[-rank:]), shape[-rank:])
    kernel, stride, padding, dilation, ceil_mode = settings
    kernel = arguments.per_axis(op, "kernel_size", kernel)
    stride = kernel if stride is None else arguments.per_axis(op, "stride", stride)
    padding = arguments.per_axis(op, "padding", padding)
    dilation = arguments.per_axis(op, "dilation", dilation)
    ceil_mode = arguments.flag(op, "ceil_mode", ceil_mode)
    shape = windows.pool(op, rank, x.shape, kernel, stride, padding, dilation, ceil_mode)
    window = Window.of(x.shape[-rank:], shape[-rank:], kernel, stride, padding, dilation)
    return x.with_shape(shape), window


def _infer_extreme(op: str, x: TensorSpec, *, rank: int, largest: bool, settings: Any) -> Inferred:
    dtypes.numeric(op, x.dtype)
    return _extreme_and_places(op, x, window=_window(op, x, rank, settings)[1], largest=largest)


def _extreme_and_places(op: str, x: TensorSpec, *, window: AnyWindow, largest: bool) -> Inferred:
    out = x.with_shape(with_sizes(x.shape, window.outputs))
    places = out.with_dtype(i32 if is_below(math.prod(window.inputs), 2**31) else i64)
    return [out, places], {"window": window, "largest": largest}


def _by_channel(x: AnyTensor, sizes: Sizes) -> AnyTensor:
    """Reshapes `x` to a matrix with a row for each channel of each example."""
    return in_shape((math.prod(x.shape[: -len(sizes)]), math.prod(sizes)), x)


def _scattered(g: AnyTensor, places: AnyTensor, window: AnyWindow) -> AnyTensor:
    terms, at = _by_channel(g, window.outputs), _by_channel(places, window.outputs).astype(i64)
    whole = terms.shape[0], math.prod(window.inputs)
    grad = bind(take.PUT, terms, at, shape=whole, key=AlongAxis(1))
    return in_shape(with_sizes(g.shape, window.inputs), grad)


def _gathered(t: AnyTensor, residual: AnyTensor, window: AnyWindow) -> AnyTensor:
    whole, at = _by_channel(t, window.inputs), _by_channel(residual, window.outputs).astype(i64)
    return in_shape(residual.shape, bind(take.TAKE, whole, at, key=AlongAxis(1)))


_EXTREME_BACKWARD = Primitive(
    "pool_extreme_backward",
    lambda op, g, places, *, window: g.with_shape(with_sizes(g.shape, window.inputs)),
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


def _infer_largest(op: str, x: TensorSpec, *, settings: Any) -> Inferred:
    dtypes.numeric(op, x.dtype)
    out, window = _window(op, x, 1, settings)
    return out, {"window": window}


# Along one axis the places cost as much as the values, so they are found only for a derivative.
_IN_WINDOW = replace(_EXTREME, infer=_extreme_and_places)
_LARGEST = Primitive(
    "pool_largest",
    _infer_largest,
    Kernel("pool_largest"),
    batch=leading,
    decompose=lambda x, window, call: bind_several(
        _IN_WINDOW, x, name=call.name, window=window, largest=True
    )[0],
)


def extreme_pool(op: str, rank: int, largest: bool, x: AnyTensor, *settings: object) -> AnyTensor:
    if rank == 1 and largest:
        return bind(_LARGEST, x, name=op, settings=settings)
    return bind_several(_EXTREME, x, name=op, rank=rank, largest=largest, settings=settings)[0]


def _infer_average(op: str, x: TensorSpec, *, rank: int, settings: Any, counting: Any) -> Inferred:
    out, window = _window(op, floats(op, x), rank, settings)
    with_padding, divisor = arguments.flag(op, "count_include_pad", counting[0]), counting[1]
    if divisor is not None and not (divisor := arguments.integer(op, divisor, "divisor_override")):
        raise ValueError(f"{op}: divisor_override cannot be 0")
    if isinstance(window, Bins):
        divisor = math.prod(window.inputs) if set(window.outputs) == {1} else None
    elif divisor is None:
        may_overhang = settings[-1]
        if not may_overhang and (with_padding or not any(window.padding)):
            divisor = math.prod(window.kernel)
    return out, {"window": window, "with_padding": with_padding, "divisor": divisor}


def _averaged(y: AnyTensor, call: Call) -> AnyTensor:
    """`y` over the number of elements in each window."""
    window, with_padding, divisor = call.params.values()
    return y / (
        divisor or bind(_COUNTS, window=window, with_padding=with_padding, **arguments.placement(y))
    )


def _infer_counts(op: str, *, window: AnyWindow, with_padding: bool, **placement: Any) -> Inferred:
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
    lambda op, x, *, window: x.with_shape(with_sizes(x.shape, window.outputs)),
    kernels.POOL_SUM,
    [lambda g, window: bind(_SPREAD, g, window=window)],
    jvp=linear,
    batch=leading,
)
_SPREAD: Primitive = Primitive(
    "pool_spread",
    lambda op, y, *, window: y.with_shape(with_sizes(y.shape, window.inputs)),
    kernels.POOL_SPREAD,
    [lambda g, window: bind(_SUM, g, window=window)],
    jvp=linear,
    batch=leading,
)
AVERAGE = Primitive(
    "avg_pool",
    _infer_average,
    Kernel("pool_mean"),
    [lambda g, window, call: bind(_SPREAD, _averaged(g, call), window=window)],
    jvp=linear,
    batch=leading,
    decompose=lambda x, window, call: _averaged(bind(_SUM, x, window=window), call),
)
