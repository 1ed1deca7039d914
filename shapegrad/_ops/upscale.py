"""Resizing images. Along each axis, an output is one input or a blend of two."""

import functools
import math
from typing import Any, NamedTuple

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, Array, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import add, mul
from shapegrad._ops.move import in_shape
from shapegrad._ops.take import Key, at_axis, put, take
from shapegrad._rules import dtypes, windows
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import show
from shapegrad._rules.symbols import DYN


class _Source(NamedTuple):
    key: Key
    weight: Value | None


@kernel("nearest_sources")
def _NEAREST(xp: Namespace, inputs: int, outputs: int, factor: float | None) -> Array:
    places = xp.arange(outputs)
    found = places * inputs // outputs if factor is None else (places / factor).astype(xp.int64)
    return xp.minimum(found, inputs - 1)


@kernel("linear_sources")
def _LINEAR(
    xp: Namespace, inputs: int, outputs: int, factor: float | None, corners: bool, dtype: Any
) -> tuple[Array, ...]:
    if corners:
        places = xp.arange(outputs) * ((inputs - 1) / max(outputs - 1, 1))
    else:
        places = xp.maximum((xp.arange(outputs) + 0.5) / (factor or outputs / inputs) - 0.5, 0)
    before = xp.minimum(places.astype(xp.int64), inputs - 1)
    after, share = xp.minimum(before + 1, inputs - 1), (places - before).astype(dtype)
    return before, after, 1 - share, share


def check_mode(op: str, mode: str, align_corners: bool) -> None:
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"{op}: mode must be 'nearest' or 'bilinear', got {mode!r}")
    if operands.flag(op, "align_corners", align_corners) and mode == "nearest":
        raise ValueError(f"{op}: align_corners needs mode='bilinear'")


def upscale(op: str, x: Value, factor: Any, mode: str, size: Any, align_corners: bool) -> Value:
    check_mode(op, mode, align_corners)
    (dtypes.floating if mode == "bilinear" else dtypes.unrestricted)(op, x.dtype)
    shape, backend, rank = x.shape, x.backend, len(x.shape)

    def sources(axis: int, outputs: int, factor: float | None) -> list[_Source]:
        if outputs == shape[axis] or (mode == "nearest" and outputs == 2 * shape[axis]):
            factor = None  # as in PyTorch, a fraction that changes no size moves nothing
        if mode == "nearest":
            found = backend.run(_NEAREST, shape[axis], outputs, factor)
            return [_Source(at_axis(axis, Value(found, backend)), None)]
        parts = backend.run(
            _LINEAR, shape[axis], outputs, factor, align_corners, ARRAY_DTYPES[x.dtype]
        )
        column = (outputs,) + (1,) * (rank - 1 - axis)
        return [
            _Source(at_axis(axis, Value(found, backend)), Value(share.reshape(column), backend))
            for found, share in zip(parts[:2], parts[2:], strict=True)
        ]

    targets = _targets(op, x, factor, size)
    steps = [(axis, sources(axis, *target)) for axis, target in enumerate(targets, rank - 2)]

    def forward(y: Value) -> Value:
        for _, terms in reversed(steps):  # columns move one by one, so while there are few rows
            y = functools.reduce(add, [_weighted(take(op, y, key), by) for key, by in terms])
        return y

    def rule(g: Value) -> Value:
        for axis, terms in steps:
            smaller = (*g.shape[:axis], shape[axis], *g.shape[axis + 1 :])
            g = functools.reduce(
                add, [put("put", _weighted(g, by), smaller, key) for key, by in terms]
            )
        return g

    return record(op, unrecorded(forward, x), (x, rule))


def _weighted(x: Value, weight: Value | None) -> Value:
    if weight is None:
        return x
    return mul(x, in_shape((1,) * (len(x.shape) - len(weight.shape)) + weight.shape, weight))


def _targets(op: str, x: Value, factor: Any, size: Any) -> list[tuple[int, float | None]]:
    """The height and the width to make, each with its factor if that was given."""
    factors = tuple(factor) if isinstance(factor, tuple | list) else (factor, factor)
    size = None if size is None else operands.per_axis(op, "size", size)
    shape: Any = windows.upscale(
        op, x.shape, None if factor is None else (DYN,) * len(factors), size
    )
    if factor is None:
        return [(outputs, None) for outputs in shape[-2:]]
    scales = [operands.number(op, "scale_factor", scale) for scale in factors]
    exact = [inputs * scale for inputs, scale in zip(x.shape[-2:], scales, strict=True)]
    if not all(1 <= outputs < 2**31 for outputs in exact):
        raise ShapeError(f"{op}: scale_factor {factor} leaves no image of {show(x.shape)}")
    return list(zip(map(math.floor, exact), scales, strict=True))
