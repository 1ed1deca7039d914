"""`batches`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np
from typing_extensions import TypeVar

from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._ops import arguments, random
from shapegrad._ops.random import Rng
from shapegrad._rules.errors import ShapeError
from shapegrad._tensor.tensor import AnyTensor, Tensor

Item = TypeVar("Item", covariant=True, default=tuple[Any, ...])  # which the plugin works out


@dataclass(frozen=True, eq=False)
class Batches(Generic[Item]):
    """Each pass over it is an epoch."""

    _arrays: tuple[Any, ...]
    _starts: range
    _shuffle: bool
    _shard: bool
    _rng: Rng | None

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[Item]:
        count, size = len(self._arrays[0]), self._starts.step
        order = random.permutation(count, self._rng) if self._shuffle else None
        rank, ranks = (world().rank, world().size) if self._shard else (0, 1)
        if self._shard:
            facts = [f"{count} rows", f"{len(self)} batches of {size}", f"shuffle={self._shuffle}"]
            meet_ranks("batches", facts)
            if order is not None:
                world().broadcast(order)
        for start in self._starts:
            length = min(size, count - start)
            rows = slice(*(start - -length * share // ranks for share in (rank, rank + 1)))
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
    """Tuples of matching rows of the arrays or tensors. Each pass shuffles anew.

    With `shard`, each MPI rank gets its part of every batch, in the order that rank 0 drew.

    >>> [rows.tolist() for (rows,) in sg.data.batches(sg.arange(5), batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """
    op, size = "batches", arguments.integer("batches", batch_size, "batch_size")
    given = tuple(x if isinstance(x, Tensor) else np.asarray(x) for x in arrays)
    if len({x.shape[:1] for x in given}) != 1 or not given[0].shape:
        shapes = " and ".join(str(x.shape) for x in given) or "none"
        raise ShapeError(f"{op}: expected arrays with the same number of rows, got {shapes}")
    if size < 1:
        raise ValueError(f"{op}: batch_size must be positive, got {size}")
    count = len(given[0])
    end = count - count % size if arguments.flag(op, "drop_last", drop_last) else count
    shuffle, shard = arguments.flag(op, "shuffle", shuffle), arguments.flag(op, "shard", shard)
    return Batches(given, range(0, end, size), shuffle, shard, rng)
