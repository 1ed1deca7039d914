"""`sg.data.Loader`, with the dataset's `__getitem__` and the user's `collate`."""

import ast
import functools
from typing import Any

from shapegrad._backends.cpu import CPU
from shapegrad._core.context import changed
from shapegrad._core.status import RECORDING
from shapegrad._core.value import Value
from shapegrad._follow import (
    heap,
    indices,
    library,
    loops,
    provenance,
    sequences,
    subscripts,
    trees,
)
from shapegrad._follow.attributes import Property
from shapegrad._follow.calls import ClassFacts, Model, call
from shapegrad._follow.foreign import KNOWN
from shapegrad._follow.joins import options_of, settled, widen
from shapegrad._follow.models.training import epoch
from shapegrad._follow.provenance import Provenance
from shapegrad._follow.sequences import any_index
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_NESTING,
    Array,
    Doubt,
    Either,
    Several,
    Stream,
    Unknown,
    count_of,
    is_size,
)
from shapegrad._ops import create
from shapegrad._rules.symbols import UNKNOWN_FLOAT


def _size(x: Any) -> Any:
    return x.size if type(x := settled(x)) is Unknown else x


def _epoch(loader: Any, batch: Any) -> list[Any]:
    length = None if loader._is_resumed is not False else settled(sequences.length(loader._dataset))
    return epoch(batch, length, _size(loader._batch_size), loader._drop_last, loader._shard)


def _pass(loader: Any) -> Stream:
    """The dataset is read now and not when the loader is made, since it may have changed."""
    dataset, collate, node = loader._dataset, settled(loader._collate), run.node

    def item(_: object = None) -> Any:
        run.node = node
        return subscripts.get(dataset, any_index("this index changes from item to item"))

    def batch(size: Any) -> Any:
        if collate is None:
            return trees.tree_map(lambda leaf, path: _stacked(leaf, size), item())
        return call(collate, [heap.new([Several(_widened(item()), size)])])

    with changed(grad_mode=RECORDING):
        if sequences.length(dataset) != 0:
            loops.for_each([Several(None, any_index())], item)  # widens the state that items change
        return heap.new(Stream(_epoch(loader, batch)))


def _widened(item: Any, depth: int = 0) -> Any:
    """One value for all the items of a batch, since each item may take a different branch."""
    if type(item) is Either and item.fork.doubt is not Doubt.RANK:
        return functools.reduce(widen, options_of(item) or [run.unknown()])
    if type(item) is Several:
        return Several(_widened(item.item, depth + 1), item.count)
    if depth > MAX_NESTING or (found := trees.entries(item)) is None:
        return item
    return trees.with_entries(item, {key: _widened(x, depth + 1) for key, x in found.items()})


def _stacked(leaf: Any, size: Any) -> Any:
    """One field of a batch."""
    size = int(size) if isinstance(size, int) else size
    if type(leaf) is Either:
        return Either(leaf.fork, {case: _stacked(x, size) for case, x in leaf.alive().items()})
    if isinstance(leaf, Value):
        shape, known = (size, *leaf._spec.shape), Provenance(source=run.site)
        return provenance.new_tensor(shape, leaf._spec.dtype, leaf._spec.backend, known)
    if type(leaf) is Array:
        rows = Array(None, leaf.dtype, leaf.cause, size)
        if leaf.shape is not None:
            rows = Array((size, *leaf.shape), leaf.dtype, leaf.cause)
        return library.annotate(indices.tensor_of(rows, None, CPU), source=run.site)
    if isinstance(leaf, str | bytes):
        return heap.new([Several(leaf, size)])
    if isinstance(leaf, int | float | complex) or is_size(leaf) or leaf is UNKNOWN_FLOAT:
        return call(create.tensor, [[Several(leaf, size)]])
    if leaf is None:
        return None
    return Unknown(leaf.cause) if type(leaf) is Unknown else run.unknown("this batch is not known")


def _resume(loader: Any, state: Any) -> None:
    """From here on, it is not known how many batches a pass has."""
    heap.assign(vars(loader), "_is_resumed", True)


def _start(
    loader: Any,
    dataset: Any,
    batch_size: Any,
    shuffle: Any = False,
    workers: Any = 0,
    collate: Any = None,
    drop_last: Any = False,
    shard: Any = False,
) -> None:
    kept = {"_dataset": dataset, "_batch_size": batch_size, "_collate": collate}
    kept |= {"_drop_last": drop_last, "_shard": shard, "_is_resumed": False}
    for name, value in kept.items():
        heap.assign(vars(loader), name, value)


class Loader:
    """The follower treats it as a class of the user's, so their own classes can inherit from it."""

    __followed__ = ClassFacts("", ast.parse("class Loader: ...").body[0], False, [], {})

    __init__ = Model(_start)
    __iter__ = Model(_pass)
    __len__ = Model(lambda loader: count_of(_epoch(loader, lambda size: None)))
    dataset = Property(Model(lambda loader: loader._dataset))
    batch_size = Property(Model(lambda loader: loader._batch_size))
    state_dict = Model(lambda loader: run.unknown("a position is not known", is_data=True))
    load_state_dict = Model(_resume)


KNOWN["shapegrad.data.Loader"] = Loader
