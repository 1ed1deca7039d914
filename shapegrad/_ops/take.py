"""Taking elements by position, and adding them back: each is the other's derivative."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from shapegrad._backends import backend as kernels
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.context import is_grad_enabled
from shapegrad._core.gradients import SliceGradient
from shapegrad._core.memory import is_plain
from shapegrad._core.numbers import check_fits
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops.batched_keys import batch_gather, batch_scatter
from shapegrad._ops.keys import (
    AlongAxis,
    Key,
    described,
    is_marker,
    key_params,
    with_ellipsis,
)
from shapegrad._rules import indexing
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._types.annotations import AnyTensor

# Keys without tensors give views.


def _slice_vjp(g: AnyTensor, spec: TensorSpec, key: Key) -> AnyTensor | SliceGradient:
    if is_grad_enabled() or not is_plain(g):
        return bind(SURROUND, g, shape=spec.shape, key=key, fill=0)
    return _SliceGradient(g, spec.shape, key)


class _SliceGradient:
    __slots__ = ("_g", "_key", "_shape")
    _is_view = has_rows = False

    def __init__(self, g: AnyTensor, shape: Shape, key: Key) -> None:
        self._g, self._shape, self._key = g, shape, key

    def dense(self) -> AnyTensor:
        return bind(SURROUND, self._g, shape=self._shape, key=self._key, fill=0)

    def add_into(self, total: AnyTensor) -> None:
        bind(_ADD_INTO_SLICE, total, self._g, key=self._key)


def slicing(name: str, shape_and_key: Callable[..., tuple[Shape, Key]]) -> Primitive:
    """A view `x[key]`, where `shape_and_key(op, shape, **params)` gives its shape and the key."""

    def infer(op: str, x: TensorSpec, **params: object) -> Inferred:
        shape, key = shape_and_key(op, x.shape, **params)
        return x.with_shape(shape), {"key": with_ellipsis(key)}

    return Primitive(
        name, infer, kernels.TAKE, [_slice_vjp], jvp=linear, batch=_batch_slice, is_view=True
    )


def _batch_slice(batch: Batch, x: AnyTensor, key: Key) -> Any:
    return batch.rebind(x, key=(slice(None), *key))


SLICE = slicing("index", lambda op, shape, key: (indexing.index(shape, key), key))
PART = slicing("part", lambda op, _, shape, key: (shape, key))  # whose shape the caller knows
# The row is an input and not a parameter, so that a loop over rows has one cached `Call`.
ROW = Primitive(
    "index",
    lambda op, x, row: x.with_shape(x.shape[1:]),
    Kernel("row", lambda xp, x, row: x[row, ...], is_quiet=True, reads_narrow=(0,)),
    [lambda g, spec, row: _slice_vjp(g, spec, (row, ...)), None],
    jvp=linear,
    batch=lambda batch, x, row: bind(SLICE, x, key=(slice(None), row)),
    numbers=["row"],
    keeps_numbers=True,
    is_view=True,
)
_ADD_INTO_SLICE = Primitive(
    "add_into",
    lambda op, total, term, *, key: [],
    Kernel(
        "add_into_slice", lambda xp, x, term, key: xp.add(x[key], term, out=x[key]), writes=(0,)
    ),
    writes_first=True,
)


def _infer_surround(op: str, x: TensorSpec, *, shape: Shape, key: Key, fill: float) -> Inferred:
    check_fits(op, fill, x.dtype)
    return x.with_shape(shape), {"shape": shape, "key": key, "fill": fill}


@kernel("surround")
def _SURROUND_KERNEL(xp: Namespace, x: Array, shape: Sizes, key: Key, fill: float) -> Array:
    out = xp.full(shape, fill, x.dtype)
    out[key] = x
    return out


# A tensor of `fill`, with `x` at a key that has no tensors.
SURROUND: Primitive = Primitive(
    "put",
    _infer_surround,
    _SURROUND_KERNEL,
    [lambda g, key: bind(SLICE, g, key=key)],
    jvp=[lambda t, shape, key: bind(SURROUND, t, shape=shape, key=key, fill=0)],
    batch=lambda batch, x, shape, key: batch.rebind(
        x, shape=(batch.size, *shape), key=(slice(None), *key)
    ),
)


# Keys with tensors give copies.


def check_range(xp: Namespace, index: Array, low: int, end: int, error: Any) -> None:
    outside = index[(index < low) | (index >= end)]
    if outside.size:
        raise error(int(outside[0]))


def array_key(xp: Namespace, key: Key, indices: list[Array], bounds: Sequence[Any]) -> Key:
    for index, limits in zip(indices, bounds, strict=False):
        if limits is not None:
            check_range(xp, index, *limits)
    if isinstance(key, AlongAxis):
        shape = indices[0].shape
        return tuple(
            xp.arange(size).reshape((size,) + (1,) * (len(shape) - 1 - axis))
            if axis != key.axis
            else indices[0]
            for axis, size in enumerate(shape)
        )
    arrays = iter(indices)
    return tuple(next(arrays) if is_marker(item) else item for item in key)


def _gather(
    xp: Namespace, x: Array, indices: list[Array], key: Key, bounds: Any, *_: object
) -> Array:
    return x[array_key(xp, key, indices, bounds)]


def flat_places(xp: Namespace, shape: Sizes, key: Key) -> Array:
    """Where the elements that a key of arrays selects lie in C order. `add.at` and its relatives
    are many times quicker with these than with the key itself."""
    places = 0 if shape else xp.zeros((), xp.int64)[key]
    for axis, size in enumerate(shape):
        after = shape[axis + 1 :]
        offsets = (xp.arange(size) * math.prod(after)).reshape((size,) + (1,) * len(after))
        places = places + xp.broadcast_to(offsets, shape)[key]
    return places


def scatter(
    xp: Namespace, x: Array, indices: list[Array], shape: Sizes, key: Key, bounds: Any, *_: object
) -> Array:
    key = array_key(xp, key, indices, bounds)
    if all(index.dtype.kind == "b" for index in indices):
        out = xp.zeros(shape, x.dtype)
        out[key] = x  # no position can repeat
        return out
    places = flat_places(xp, shape, key)
    x = xp.broadcast_to(x, places.shape)
    # CuPy adds no bytes at an index, and a narrow float that grows large would drop its terms.
    wide = xp.int32 if x.itemsize == 1 else x.dtype if x.dtype.kind in "ic" else xp.float64
    total = xp.zeros(shape, wide)
    xp.add.at(total.reshape(-1), places.ravel(), x.ravel().astype(total.dtype, copy=False))
    return total.astype(x.dtype, copy=False)


def _infer_take(op: str, x: TensorSpec, *indices: TensorSpec, key: Key) -> Inferred:
    is_along = isinstance(key, AlongAxis)
    shape = indices[0].shape if is_along else indexing.index(x.shape, described(key, indices))
    return x.with_shape(shape), key_params(key)


def _infer_put(op: str, x: TensorSpec, *indices: TensorSpec, shape: Shape, key: Key) -> Inferred:
    return x.with_shape(shape), {"shape": shape} | key_params(key)


# `TAKE` and `PUT` are for indices that are known to be in range. A compiled function keeps the
# kernels of their checked forms for the errors that they may raise.
_GATHER, _SCATTER = Kernel("gather", _gather, reads_narrow=(0,)), Kernel("scatter", scatter)
CHECKED_GATHER = replace(_GATHER, is_check=True)

TAKE: Primitive = Primitive(
    "index",
    _infer_take,
    _GATHER,
    [lambda g, indices, spec, key: bind(PUT, g, *indices, shape=spec.shape, key=key), None],
    jvp=linear,
    batch=batch_gather,
)
PUT: Primitive = Primitive(  # zeros of `shape`, with `x` added at `key`
    "put",
    _infer_put,
    _SCATTER,
    [lambda g, indices, key: bind(TAKE, g, *indices, key=key), None],
    jvp=linear,
    batch=batch_scatter,
    defers=True,
)
