"""Loading the batches of one epoch. A batch depends only on the epoch's seed and on its own number,
so any process can load any batch, and none has to be loaded in order to be skipped."""

import hashlib
import random as python_random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapegrad._backends.blas import ONE_BLAS_THREAD
from shapegrad._core.context import changed
from shapegrad._core.status import RECORDING
from shapegrad._ops.random import SeparateStreams
from shapegrad.data import _collate
from shapegrad.data._plan import Plan


def derived_key(seed: int, purpose: str) -> int:
    """128 bits that are unrelated to those for any other seed or purpose."""
    return int.from_bytes(hashlib.blake2s(f"{purpose} {seed}".encode(), digest_size=16).digest())


@dataclass
class Epoch:
    dataset: Any
    collate: Callable[[list[Any]], Any] | None
    plan: Plan
    seed: int
    rank: int
    ranks: int

    def __post_init__(self) -> None:
        self._order: np.ndarray[Any, Any] | None = None
        if self.plan.shuffle:
            generator = np.random.Generator(np.random.Philox(key=derived_key(self.seed, "order")))
            self._order = generator.permutation(self.plan.length)
        self._item_key = derived_key(self.seed, "item")
        self._collate_key = derived_key(self.seed, "collate")

    def indices(self, batch: int) -> list[int]:
        """The dataset's indices for this rank's part of a batch."""
        return self._at(self.plan.rows(batch, self.rank, self.ranks))

    def describe(self, batch: int) -> str:
        """Names a batch and its first items, for an error message."""
        indices = self.indices(batch)
        shown = ", ".join(map(str, indices[:8])) + ", ..." * (len(indices) > 8)
        return f"batch {batch} (items {shown or 'none'})"

    def load_here(self, batch: int) -> Any:
        """`load`, in the caller's process, whose global generators stay as they were."""
        states = np.random.get_state(legacy=False), python_random.getstate()
        foreign = [(x, x.get_state()) for x in _foreign_generators()]
        try:
            return self.load(batch)
        finally:
            np.random.set_state(states[0])
            python_random.setstate(states[1])
            for generator, state in foreign:
                generator.set_state(state)

    def load(self, batch: int) -> Any:
        indices = self.indices(batch)
        is_empty = not indices
        if is_empty:  # another rank's item gives this rank's empty part its shapes
            indices = self._at(self.plan.rows(batch))[:1]
        # A worker cannot see the blocks that the caller enters, so no item may depend on them.
        settings = changed(grad_mode=RECORDING, products_in_bf16=False)
        # BLAS has one thread in the caller too, because the count changes the last bits of a sum.
        with settings, ONE_BLAS_THREAD, SeparateStreams() as streams:
            items = self._items(indices, streams)
            streams.start(key := self._collate_key ^ indices[0])
            if self.collate is None:
                return _collate.collate(items, indices, is_empty)
            if self.plan.shard:
                _seed_global_generators(key)
            try:
                made = self.collate(items)
            except Exception as error:
                error.add_note(f"Loader: collate raised this for {self.describe(batch)}")
                raise
            return _collate.without_rows(made) if is_empty else made

    def _items(self, indices: list[int], streams: SeparateStreams) -> list[Any]:
        items: list[Any] = []
        dataset, item_key, is_sharded = self.dataset, self._item_key, self.plan.shard
        try:
            for index in indices:
                streams.start(item_key ^ index)
                # Seeding these costs more than a cheap item does. Once for each batch is enough,
                # unless the number of ranks decides which items are loaded together.
                if is_sharded or not items:
                    _seed_global_generators(item_key ^ index)
                items.append(dataset[index])
        except Exception as error:
            error.add_note(f"Loader: the dataset raised this for item {indices[len(items)]}")
            raise
        return items

    def _at(self, rows: slice) -> list[int]:
        if self._order is None:
            return list(range(rows.start, rows.stop))
        return list(self._order[rows].tolist())


def _seed_global_generators(key: int) -> None:
    """Seeds NumPy's, Python's and PyTorch's global generators. Each gets another seed, because all
    are Mersenne Twisters and would otherwise draw the same numbers."""
    digest = hashlib.blake2b(key.to_bytes(16)).digest()
    np.random.seed(np.frombuffer(digest, "<u4", 4))
    python_random.seed(int.from_bytes(digest[16:32]))
    for generator in _foreign_generators():
        generator.manual_seed(int.from_bytes(digest[32:39]))


def _foreign_generators() -> list[Any]:
    """PyTorch's global generator, if it is imported, since datasets written for it draw there."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    return [] if generator is None else [generator]
