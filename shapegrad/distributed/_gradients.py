"""Averaging gradients that exist only where a rank's loss reached."""

import math
from collections.abc import Iterator

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._core.memory import to_host, upload
from shapegrad._core.value import variable_of
from shapegrad._ops import arguments
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.distributed._ranks import described
from shapegrad.nn._module import Module, check_module

_BUCKET_BYTES = 4 << 20  # few messages, of a size that stays in the cache


def average_gradients(grads: Gradients, model: Module, weight: float = 1) -> None:
    """Makes each parameter's gradient the mean over the ranks, in place. Every rank must call it.

    `weight` is this rank's share, such as its number of rows. A gradient that a rank lacks counts
    as zero, and a parameter that no rank reached still has none.
    """
    op = "average_gradients"
    if not isinstance(grads, Gradients):
        raise TypeError(f"{op}: pass the gradients first, as in {op}(loss.backward(), model)")
    check_module(op, model)
    if not math.isfinite(weight := arguments.bounded(op, "weight", weight)):
        raise ValueError(f"{op}: weight must be finite, got {weight}")
    named = [(name, x) for name, x in model.named_parameters() if x.requires_grad]
    total = sum(meet_ranks(op, [f"the trainable {x}" for x in described(named)], weight))
    if not total:
        raise ValueError(f"{op}: every rank's weight is 0: skip a batch that has no rows")
    if world().size == 1:
        return

    store, parameters = grads._store, list[AnyTensor](x for _, x in named)
    if not weight:  # the mean loss of no rows is NaN, which must reach no other rank
        for parameter in parameters:
            store.slots.pop(parameter._id, None)
    reached = np.array([store.get(x._id) is not None for x in parameters], np.int32)
    world().add(reached)
    for bucket in _buckets([x for x, ranks in zip(parameters, reached, strict=True) if ranks]):
        ends = np.cumsum([x.size for x in bucket])
        flat = np.empty(ends[-1], ARRAY_DTYPES[bucket[0].dtype])
        parts = [
            part.reshape(x.shape) for x, part in zip(bucket, np.split(flat, ends[:-1]), strict=True)
        ]
        for parameter, part in zip(bucket, parts, strict=True):
            own = store.get(parameter._id)
            with np.errstate(all="ignore"):
                np.multiply(0 if own is None else to_host(own), weight / total, part)
        world().add(flat)
        for parameter, part in zip(bucket, parts, strict=True):
            store.put(variable_of(parameter), upload(part, parameter._spec.backend))


def _buckets(parameters: list[AnyTensor]) -> Iterator[list[AnyTensor]]:
    bucket: list[AnyTensor] = []
    size = 0
    for parameter in parameters:
        if bucket and (size >= _BUCKET_BYTES or parameter.dtype is not bucket[0].dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(parameter)
        size += parameter._spec.nbytes
    if bucket:
        yield bucket
