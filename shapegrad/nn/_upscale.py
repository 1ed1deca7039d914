"""Resizing images. Along each axis, an output is one input or a blend of two."""

import functools
import math
from typing import Any, Literal, cast

import numpy as np

from shapegrad._backends.backend import Array, Kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.memory import upload
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments, take
from shapegrad._ops.keys import at_axis
from shapegrad._rules import dtypes, shapes, windows
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import show
from shapegrad._rules.symbols import DYN, Dim, Symbolic, UnknownFloat
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import AnyShape, D, E, P
from shapegrad.nn._convolution import Pair

__all__ = ["upscale2d"]


def check_mode(op: str, mode: str, align_corners: bool) -> None:
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"{op}: mode must be 'nearest' or 'bilinear', got {mode!r}")
    if arguments.flag(op, "align_corners", align_corners) and mode == "nearest":
        raise ValueError(f"{op}: align_corners needs mode='bilinear'")


def _infer(
    op: str, x: TensorSpec, *, factor: Any, mode: str, size: Any, align_corners: bool
) -> Inferred:
    check_mode(op, mode, align_corners)
    (dtypes.floating if mode == "bilinear" else dtypes.unrestricted)(op, x.dtype)
    factors = tuple(factor) if isinstance(factor, tuple | list) else (factor, factor)
    size = None if size is None else arguments.per_axis(op, "size", size)
    shape = windows.upscale(op, x.shape, None if factor is None else (DYN,) * len(factors), size)
    if factor is not None:
        factors = tuple(arguments.number(op, "scale_factor", scale) for scale in factors)
        exact = [inputs * scale for inputs, scale in zip(x.shape[-2:], factors, strict=True)]
        if any(isinstance(outputs, Symbolic) for outputs in exact):
            shape = windows.upscale(op, x.shape, tuple(map(_whole, factors)), None)
        elif all(1 <= outputs < 2**31 for outputs in exact):
            shape = (*x.shape[:-2], *map(math.floor, exact))
        else:
            raise ShapeError(f"{op}: scale_factor {factor} leaves no image of {show(x.shape)}")
    axes = zip(x.shape[-2:], shape[-2:], factors, strict=True)
    return x.with_shape(shape), {"axes": [(*axis, mode, align_corners) for axis in axes]}


def _whole(scale: Any) -> Dim:
    if isinstance(scale, Symbolic):
        return DYN if isinstance(scale, UnknownFloat) else cast(Dim, scale)
    return int(scale) if scale.is_integer() else DYN


@functools.lru_cache(maxsize=32)
def _sources(
    dtype: Any, inputs: int, outputs: int, factor: float | None, mode: str, align_corners: bool
) -> list[tuple[Array, Array | None]]:
    """For each term of the blend, the input that each output reads, and its weight."""
    places = np.arange(outputs, dtype=np.int64)
    if outputs == inputs or (mode == "nearest" and outputs == 2 * inputs):
        factor = None  # as in PyTorch, a fraction that changes no size moves nothing
    if mode == "nearest":
        found = places * inputs // outputs if factor is None else (places / factor).astype(np.int64)
        return [(np.minimum(found, inputs - 1), None)]
    if align_corners:
        centres = places * ((inputs - 1) / max(outputs - 1, 1))
    else:
        centres = np.maximum((places + 0.5) / (factor or outputs / inputs) - 0.5, 0)
    before = np.minimum(centres.astype(np.int64), inputs - 1)
    share = (centres - before).astype(dtype)
    return [(before, 1 - share), (np.minimum(before + 1, inputs - 1), share)]


def _terms(x: AnyTensor, axis: int, settings: Any) -> list[tuple[AnyTensor, AnyTensor | None]]:
    backend, column = x._spec.backend, (1,) * axis + (-1,) + (1,) * (x.ndim - 1 - axis)
    return [
        (upload(places, backend), None if by is None else upload(by.reshape(column), backend))
        for places, by in _sources(arguments.array_dtype(x.dtype), *settings)
    ]


def _weighted(x: AnyTensor, weight: AnyTensor | None) -> AnyTensor:
    return x if weight is None else x * weight


def _upscaled(x: AnyTensor, axes: list[Any]) -> AnyTensor:
    for axis in (x.ndim - 1, x.ndim - 2):  # columns move one by one, so while there are few rows
        key, terms = at_axis(axis, Indices), _terms(x, axis, axes[axis - x.ndim])
        parts = [_weighted(bind(take.TAKE, x, places, key=key), by) for places, by in terms]
        x = sum(parts[1:], parts[0])
    return x


def _transposed(g: AnyTensor, axes: list[Any]) -> AnyTensor:
    for axis, settings in enumerate(axes, g.ndim - 2):
        shape, key = shapes.resized(g.shape, axis, settings[0]), at_axis(axis, Indices)
        terms = _terms(g, axis, settings)
        parts = [bind(take.PUT, _weighted(g, by), at, shape=shape, key=key) for at, by in terms]
        g = sum(parts[1:], parts[0])
    return g


_BACKWARD = Primitive(
    "upscale2d_backward",
    lambda op, g, *, axes: g.with_shape((*g.shape[:-2], axes[0][0], axes[1][0])),
    Kernel("upscale2d_backward"),
    batch=leading,
    decompose=_transposed,
)
_VJP = [lambda g, axes: bind(_BACKWARD, g, axes=axes)]
UPSCALE = Primitive(
    "upscale2d", _infer, Kernel("upscale2d"), _VJP, jvp=linear, batch=leading, decompose=_upscaled
)


def upscale2d(
    x: Tensor[Any, E, D, P],
    scale_factor: float | tuple[float, float] | None = None,
    mode: Literal["nearest", "bilinear"] = "nearest",
    *,
    size: Pair | None = None,
    align_corners: bool = False,
) -> Tensor[AnyShape, E, D, P]:
    """Resizes by `scale_factor`, or to `size`, as PyTorch's `interpolate` does.

    >>> nn.upscale2d(sg.zeros((8, 3, 14, 14)), 2).shape
    (8, 3, 28, 28)
    """
    return bind(UPSCALE, x, factor=scale_factor, mode=mode, size=size, align_corners=align_corners)
