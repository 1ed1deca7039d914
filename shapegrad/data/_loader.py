"""`Loader`."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Protocol

from typing_extensions import TypeVar

from shapegrad._backends.world import world
from shapegrad._core.context import context
from shapegrad._core.value import type_name
from shapegrad._ops import arguments, random
from shapegrad.data._epoch import Epoch, derived_key
from shapegrad.data._plan import Plan, checked_plan
from shapegrad.data._position import SEEDS, Position, from_state, to_state

Item = TypeVar("Item")
Item_co = TypeVar("Item_co", covariant=True)
Batch = TypeVar("Batch", covariant=True, default=Any)  # without `collate`, the plugin works it out


class Dataset(Protocol[Item_co]):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Item_co: ...


class Stacked(Any, Generic[Item_co]):  # type: ignore[misc]
    """The plugin's type for a batch of dataclasses or named tuples. Their class declares the fields
    of one item, so it cannot show the batch axis. This passes for that class too."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Loader(Generic[Batch]):
    """Loads a dataset in batches. Each pass over it is an epoch, and `len` counts its batches.

    Items are stacked field by field: a tensor, an array or a number of shape `(...)` becomes a
    tensor of shape `(batch, ...)`, strings become a list, and tuples, lists, dicts and dataclasses
    keep their structure. Random draws inside an item differ by item and by epoch. `sg.seed` decides
    them and the order, and `workers` changes neither.

    Args:
        dataset: Anything with `__len__`, and a `__getitem__` that takes the ints below that.
        batch_size: The number of items in a batch, on all ranks together.
        shuffle: Whether each epoch takes the items in a new random order.
        workers: How many processes load batches ahead. With 0, the caller loads each in turn.
        collate: Makes a batch from the list of its items, in place of stacking. It runs where the
            items are loaded.
        drop_last: Whether to leave out a last batch that is short.
        shard: Whether each MPI rank gets only its part of every batch.

    >>> pairs = [(sg.ones(3) * i, i % 2) for i in range(5)]
    >>> [(x.shape, y.tolist()) for x, y in sg.data.Loader(pairs, batch_size=2)]
    [((2, 3), [0, 1]), ((2, 3), [0, 1]), ((1, 3), [0])]
    """

    def __init__(
        self,
        dataset: Dataset[Item],
        batch_size: int,
        shuffle: bool = False,
        workers: int = 0,
        collate: Callable[[list[Item]], Batch] | None = None,
        drop_last: bool = False,
        shard: bool = False,
    ) -> None:
        if missing := [x for x in ("__len__", "__getitem__") if not hasattr(type(dataset), x)]:
            raise TypeError(
                f"Loader: the dataset, a {type_name(dataset)}, has no {' or '.join(missing)}: "
                "define both, or make a list of its items"
            )
        if collate is not None and not callable(collate):
            raise TypeError(
                f"Loader: collate must be a function of a list of items, got {collate!r}"
            )
        self._workers: int = arguments.integer("Loader", workers, "workers")
        if self._workers < 0:
            raise ValueError(f"Loader: workers must be 0 or more, got {workers}")
        self._settings = checked_plan("Loader", 0, batch_size, shuffle, drop_last, shard)
        self._dataset: Any = dataset
        self._collate: Callable[[list[Any]], Batch] | None = collate
        self._position = Position()  # of the pass that started or moved last
        self._restored: Position | None = None  # where the next pass is to go on
        self._next_epoch = 0
        self._next_seed: int | None = None
        self._seeding = random.last_seeding()  # the last call of `sg.seed` that it has seen

    @property
    def dataset(self) -> Any:
        """The dataset that was given.

        >>> len(sg.data.Loader(range(5), batch_size=2).dataset)
        5
        """
        return self._dataset

    @property
    def batch_size(self) -> int:
        """The number of items in a full batch, on all ranks together.

        >>> sg.data.Loader(range(5), batch_size=2).batch_size
        2
        """
        return self._settings.batch_size

    def __len__(self) -> int:
        return len(self._plan())

    def __iter__(self) -> Generator[Batch, None, None]:
        plan, start = self._plan(), self._restored
        if start is None or start.seed is None:
            # Every new epoch draws, so a loader that was not restored uses as many numbers too.
            drawn = int(random.epoch_generator("Loader", None).integers(SEEDS))
            seed = self._upcoming_seed()
            start = Position(self._next_epoch, 0, drawn if seed is None else seed)
        rank, ranks = plan.meet_ranks("Loader", f"a start at batch {start.batch}")
        seed = world().broadcast_object(start.seed) if plan.shard else start.seed
        assert seed is not None
        if start is not self._restored:
            self._next_seed = derived_key(seed, "next") % SEEDS
        self._position, self._restored = replace(start, seed=seed), None
        self._next_epoch, self._seeding = start.epoch + 1, random.last_seeding() or self._seeding
        epoch = Epoch(self._dataset, self._collate, plan, seed, rank, ranks)
        return self._pass(epoch, self._position)

    def state_dict(self) -> dict[str, Any]:
        """Returns the loader's position, which is after the last batch that the caller took.

        Returns:
            A dict that JSON can hold, for `load_state_dict`. Its `"epoch"` counts from 0, and is
            that of the pass that a restored loader runs first. Its `"batch"` counts the batches
            taken in that epoch.

        >>> loader = sg.data.Loader(range(5), batch_size=2)
        >>> first = next(iter(loader))
        >>> state = loader.state_dict()
        >>> state["epoch"], state["batch"]
        (0, 1)
        """
        position = self._restored or self._position
        return to_state(replace(position, next_seed=self._upcoming_seed()), self._plan())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a position, and the later ones follow as they would have.

        Args:
            state: What `state_dict` gave, for a dataset of the same length, and the same
                `batch_size`, `shuffle` and `drop_last`. Anything else is a `CheckpointError`.

        >>> loader, resumed = (sg.data.Loader(range(5), batch_size=2) for _ in range(2))
        >>> first = next(iter(loader))
        >>> resumed.load_state_dict(loader.state_dict())
        >>> [batch.tolist() for batch in resumed]
        [[2, 3], [4]]
        """
        self._restored = position = from_state(state, self._plan())
        self._next_epoch, self._next_seed = position.epoch, position.next_seed
        self._seeding = random.last_seeding() or self._seeding

    def _plan(self) -> Plan:
        """A dataset may change its length between epochs."""
        return replace(self._settings, length=len(self._dataset))

    def _upcoming_seed(self) -> int | None:
        """Each epoch's seed follows from the last, which makes a saved state complete by itself.
        A call of `sg.seed` breaks that chain."""
        seeding = random.last_seeding()
        return self._next_seed if seeding is None or seeding is self._seeding else None

    def _pass(self, epoch: Epoch, start: Position) -> Generator[Batch, None, None]:
        numbers, pool = range(start.batch, len(epoch.plan)), None
        if self._workers and numbers:
            from shapegrad.data._pool import Pool  # multiprocessing is slow to import

            pool = Pool(epoch, numbers, self._workers)
        try:
            for number in numbers:
                context.interpreter.refuse_capture(
                    "Loader", "a replay would keep one batch. Loop outside, and pass each batch in"
                )
                batch = epoch.load_here(number) if pool is None else pool.take(number)
                self._position = Position(start.epoch, number + 1, start.seed)
                yield batch
                del batch  # or it would stay in memory while the next is loaded
        finally:
            if pool is not None:
                pool.stop()
        self._position = Position(self._next_epoch)
