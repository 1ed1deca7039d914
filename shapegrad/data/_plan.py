"""How an epoch is cut into batches, and each batch among MPI ranks."""

from dataclasses import dataclass

from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._ops import arguments


@dataclass(frozen=True)
class Plan:
    length: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    shard: bool

    def __len__(self) -> int:
        full, rest = divmod(self.length, self.batch_size)
        return full + (rest > 0 and not self.drop_last)

    def meet_ranks(self, op: str, *facts: str) -> tuple[int, int]:
        """Checks that all ranks agree on this plan and on `facts`. It returns this rank's number,
        and the number of ranks that share each batch."""
        if not self.shard:
            return 0, 1
        batches = f"{len(self)} batches of {self.batch_size}"
        meet_ranks(op, [f"{self.length} rows", batches, f"shuffle={self.shuffle}", *facts])
        return world().rank, world().size

    def rows(self, batch: int, rank: int = 0, ranks: int = 1) -> slice:
        """The places in the epoch's order that make up one rank's part of a batch."""
        start = batch * self.batch_size
        size = min(self.batch_size, self.length - start)
        # The division rounds up, so that the lower ranks get the rows of a short batch.
        return slice(*(start + (size * share + ranks - 1) // ranks for share in (rank, rank + 1)))


def checked_plan(
    op: str, length: int, batch_size: int, shuffle: bool, drop_last: bool, shard: bool
) -> Plan:
    size = arguments.integer(op, batch_size, "batch_size")
    if size < 1:
        raise ValueError(f"{op}: batch_size must be positive, got {size}")
    flags = {"shuffle": shuffle, "drop_last": drop_last, "shard": shard}
    return Plan(length, size, **{name: arguments.flag(op, name, x) for name, x in flags.items()})
