"""The `batch` rules of taking elements at index tensors, and of adding them back."""

from __future__ import annotations

from typing import Any, NamedTuple

from shapegrad._core.batched import Deferred
from shapegrad._core.batching import Batch
from shapegrad._core.primitive import Call
from shapegrad._ops.create import arange
from shapegrad._ops.keys import (
    AlongAxis,
    MaskMarker,
    described,
    key_params,
)
from shapegrad._ops.move import inverse, move_axis, permute
from shapegrad._rules import indexing
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Shape, Sizes
from shapegrad._types.annotations import AnyTensor


class _BatchedKey(NamedTuple):
    """A key for the whole batch. What it selects has the example's index axes straight after the
    batch, so `order` is the permutation from there to where one example has them."""

    indices: list[AnyTensor]
    params: dict[str, Any]
    order: Sizes


def _batched_key(batch: Batch, indices: Any, shape: Shape, call: Call) -> _BatchedKey:
    key, bounds = call.params["key"], call.params["bounds"]
    if isinstance(key, AlongAxis):
        params = key_params(AlongAxis(key.axis + 1), *bounds)
        return _BatchedKey([batch.full(indices[0])], params, tuple(range(len(shape) + 1)))
    parts = indexing.index_parts(shape, described(key, call.inputs[-len(indices) :]))
    before, picked, after = map(len, parts)
    if call.params["axis"] is not None and not batch.has(*indices):
        params = key_params((slice(None), *key), *bounds)
        return _BatchedKey(indices, params, tuple(range(1 + before + picked + after)))
    # One more index picks each example's own part of the tensor.
    own = arange(batch.size, device=indices[0].device).reshape((batch.size, *(1,) * picked))
    aligned = [batch.aligned(x, picked) if batch.has(x) else x for x in indices]
    first, second = 1 + picked, 1 + picked + before
    order = (0, *range(first, second), *range(1, first), *range(second, second + after))
    return _BatchedKey([own, *aligned], key_params((Indices, *key), None, *bounds), order)


def _shared_table(batch: Batch, indices: Any, call: Call) -> list[AnyTensor] | None:
    """The indices, if the key needs no other change to serve a tensor that the examples share."""
    if call.params["axis"] is None or call.params["is_along"]:
        return None
    if any(isinstance(item, MaskMarker) for item in call.params["key"]):
        return None
    rank = max(len(x.shape) for x in call.inputs[1:])
    return [batch.aligned(x, rank, is_full=True) for x in indices]


def batch_gather(batch: Batch, inputs: Any, axis: int, call: Call) -> AnyTensor:
    (x, *indices), shape = inputs, (batch.size, *call.outputs[0].shape)
    if not batch.has(x) and (aligned := _shared_table(batch, indices, call)):
        gives = (*shape[1 : axis + 1], batch.size, *shape[axis + 1 :])
        return move_axis(batch.rebind(x, *aligned, gives=[gives]), axis, 0)
    indices, params, order = _batched_key(batch, indices, call.inputs[0].shape, call)
    gives = tuple(shape[at] for at in inverse(order))
    return permute(batch.rebind(batch.full(x), *indices, gives=[gives], **params), order)


def batch_scatter(
    batch: Batch, x: AnyTensor, indices: Any, shape: Shape, axis: int, call: Call
) -> Any:
    def each() -> Any:
        own, params, order = _batched_key(batch, indices, shape, call)
        terms = permute(batch.full(x), inverse(order))
        return batch.rebind(terms, *own, shape=(batch.size, *shape), **params)

    if (aligned := _shared_table(batch, indices, call)) is None:
        return each()
    return Deferred(
        each, lambda: batch.rebind(move_axis(batch.full(x), 0, axis), *aligned, gives=[shape])
    )


def batch_update(batch: Batch, x: AnyTensor, values: Any, indices: Any, call: Call) -> Any:
    own, params, order = _batched_key(batch, indices, call.inputs[0].shape, call)
    values = batch.aligned(values, len(order) - 1)
    if getattr(values, "ndim", 0):
        values = permute(values, inverse(order))
    return batch.rebind(batch.full(x), values, *own, **params)
