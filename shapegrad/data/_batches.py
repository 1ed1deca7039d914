"""`batches`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from shapegrad._backends.world import world
from shapegrad._ops import random
from shapegrad._ops.random import Rng
from shapegrad._rules.errors import ShapeError
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.data._plan import Plan, checked_plan

Item = TypeVar("Item", covariant=True, default=tuple[Any, ...])  # which the plugin works out


@dataclass(frozen=True, eq=False)
class Batches(Generic[Item]):
    """The iterable that `batches` returns. Each pass over it is an epoch."""

    _arrays: tuple[Any, ...]
    _plan: Plan
    _rng: Rng | None

    def __len__(self) -> int:
        return len(self._plan)

    def __iter__(self) -> Iterator[Item]:
        plan, order = self._plan, None
        if plan.shuffle:
            order = random.epoch_generator("batches", self._rng).permutation(plan.length)
        rank, ranks = plan.meet_ranks("batches")
        if plan.shard and order is not None:
            world().broadcast(order)
        for batch in range(len(plan)):
            rows = plan.rows(batch, rank, ranks)
            item: Any = tuple(x[rows if order is None else order[rows]] for x in self._arrays)
            yield item


def batches(
    *arrays: np.ndarray[Any, Any] | AnyTensor,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    shard: bool = False,
    rng: Rng | None = None,
) -> Batches:
    """Cuts arrays or tensors into batches of matching rows.

    Args:
        *arrays: NumPy arrays or tensors of shape `(rows, ...)`, with the same number of rows.
        batch_size: The number of rows in a batch, on all ranks together.
        shuffle: Whether each pass takes the rows in a new random order.
        drop_last: Whether to leave out a last batch that is short.
        shard: Whether each MPI rank gets only its part of every batch, in the order that rank 0
            drew.
        rng: The stream to shuffle with. By default it is the one that `sg.seed` sets.

    Returns:
        An iterable whose `len` is the number of batches, and each pass over which is an epoch. A
        batch is a tuple with a part of shape `(batch, ...)` from each of `arrays`. Those of NumPy
        arrays are NumPy arrays.

    >>> [rows.tolist() for (rows,) in sg.data.batches(sg.arange(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """
    op = "batches"
    given = tuple(x if isinstance(x, Tensor) else np.asarray(x) for x in arrays)
    if len({x.shape[:1] for x in given}) != 1 or not given[0].shape:
        shapes = " and ".join(str(x.shape) for x in given) or "none"
        raise ShapeError(f"{op}: expected arrays with the same number of rows, got {shapes}")
    plan = checked_plan(op, len(given[0]), batch_size, shuffle, drop_last, shard)
    return Batches(given, plan, rng)
