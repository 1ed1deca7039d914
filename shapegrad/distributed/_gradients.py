"""Averaging gradients that exist only where a rank's loss reached."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES, Array
from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._core.memory import to_host, upload
from shapegrad._core.value import variable_of
from shapegrad._ops import arguments
from shapegrad._ops.rows import RowGradient, SparseRows, rounded_count
from shapegrad._tensor.gradients import Gradient, Gradients, dense
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.distributed._ranks import described
from shapegrad.nn._module import Module, check_module

_BUCKET_BYTES = 4 << 20  # few messages, of a size that stays in the cache


def average_gradients(grads: Gradients, model: Module, weight: float = 1) -> None:
    """Replaces each parameter's gradient with its mean over the ranks. Every rank must call it.

    A gradient that a rank lacks counts as zero, and a parameter that no rank reached still has
    none. An embedding table's gradient stays sparse if it is sparse on every rank that has it, and
    only the rows that some rank reached are sent.

    Args:
        grads: What `loss.backward()` returned on this rank. It is changed in place.
        model: The module whose trainable parameters are averaged. They must have the same names,
            shapes and dtypes on every rank.
        weight: This rank's weight in the mean, such as its number of rows. With 0, its gradients
            are ignored, even if they are NaN.

    >>> model, x = nn.Linear(3, 2), sg.ones((4, 3))
    >>> grads = model(x.trace()).mean().backward()
    >>> sg.distributed.average_gradients(grads, model, weight=len(x))
    >>> grads[model.bias].tolist()  # one rank's gradient is its own mean
    [0.5, 0.5]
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
    for bucket in _buckets(_shares(parameters, [store.held(x._id) for x in parameters])):
        ends = np.cumsum([math.prod(share.shape) for share in bucket])
        flat = np.empty(ends[-1], ARRAY_DTYPES[bucket[0].parameter.dtype])
        parts = [
            part.reshape(x.shape) for x, part in zip(bucket, np.split(flat, ends[:-1]), strict=True)
        ]
        with np.errstate(all="ignore"):
            for share, part in zip(bucket, parts, strict=True):
                share.write(weight / total, part)
        world().all_reduce_sum(flat)
        for share, part in zip(bucket, parts, strict=True):
            store.put(variable_of(share.parameter), share.gradient(part))


class _Share(NamedTuple):
    """This rank's term of one parameter's mean."""

    parameter: AnyTensor
    own: Gradient | None
    rows: Array | None  # those that any rank reached, unless the mean is dense

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.parameter.shape
        return shape if self.rows is None else (len(self.rows), *shape[1:])

    def write(self, weight: float, out: Array) -> None:
        if self.own is not None and self.rows is None:
            np.multiply(to_host(dense(self.own)), weight, out)
            return
        out[...] = 0
        if isinstance(self.own, RowGradient) and self.rows is not None:
            indices, values = map(to_host, self.own.reached())
            out[np.searchsorted(self.rows, indices)] = values * weight

    def gradient(self, mean: Array) -> Gradient:
        table = self.parameter._spec
        if self.rows is None:
            return upload(mean, table.backend)
        count = rounded_count(table, len(self.rows))
        indices = np.full(count, table.shape[0], np.int64)
        values = np.zeros((count, *mean.shape[1:]), mean.dtype)
        indices[: len(mean)], values[: len(mean)] = self.rows, mean
        return SparseRows.of(table, upload(indices, table.backend), upload(values, table.backend))


def _shares(parameters: list[AnyTensor], held: list[Gradient | None]) -> list[_Share]:
    """A share for each parameter that some rank reached. All ranks agree on which stay sparse."""
    ranks = np.array([(x is not None, isinstance(x, RowGradient)) for x in held], np.int32)
    world().all_reduce_sum(ranks.reshape(-1))
    sparse = {at: held[at] for at, (reached, as_rows) in enumerate(ranks) if 0 < as_rows == reached}
    own = {at: to_host(x.reached()[0]) for at, x in sparse.items() if isinstance(x, RowGradient)}
    everyone = world().all_gather(own) if sparse else []
    rows = {at: np.unique(np.concatenate([x[at] for x in everyone if at in x])) for at in sparse}
    return [_Share(x, held[at], rows.get(at)) for at, x in enumerate(parameters) if ranks[at, 0]]


def _buckets(shares: list[_Share]) -> Iterator[list[_Share]]:
    bucket: list[_Share] = []
    size = 0
    for share in shares:
        dtype = share.parameter.dtype
        if bucket and (size >= _BUCKET_BYTES or dtype is not bucket[0].parameter.dtype):
            yield bucket
            bucket, size = [], 0
        bucket.append(share)
        size += math.prod(share.shape) * ARRAY_DTYPES[dtype].itemsize
    if bucket:
        yield bucket
