"""The gradient of a table that was read by index, held as the rows that were reached.

No shape here depends on values, so that a compiled function can replay it. Coalescing `n` lookups
gives `n` places, or one for each row of the table if that is fewer. Repeated indices leave spare
places, which come last. They hold the table's length as their index, and zeros as their values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core import memory
from shapegrad._core.abstract import is_abstract
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.context import is_grad_enabled
from shapegrad._core.primitive import Call, Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA
from shapegrad._core.value import new_tensor
from shapegrad._ops import take
from shapegrad._ops.take import Key
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import i64
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Sizes
from shapegrad._types.annotations import AnyTensor

_NO_ROW = -1
_WHOLE = slice(None), ...
# Below this size, adding a dense term takes less time than finding the rows of a sparse one.
_SMALL_BYTES = 64 << 10


def _may_be_sparse(g: AnyTensor, index: AnyTensor) -> bool:
    """Whether a lookup's gradient may be held as rows. Those have no derivative of their own."""
    return not is_grad_enabled() and not is_exploring()


def _reads_rows(key: Key, indices: Sequence[AnyTensor]) -> bool:
    """Whether the key is one `Int` tensor along the first axis, and then only ints and slices."""
    return key[0] is Indices and len(indices) == 1


def lookup_vjp(
    g: AnyTensor, indices: Sequence[AnyTensor], spec: TensorSpec, key: Key, call: Call
) -> AnyTensor | RowGradient:
    """The rule of every operation that reads its first input at index tensors."""
    if not _reads_rows(key, indices):
        return bind(take.PUT, g, *indices, shape=spec.shape, key=key)
    index, padding = indices[0], call.params.get("padding_idx")
    lookup = Lookup(index, g, _NO_ROW if padding is None else padding % spec.shape[0])
    if not _may_be_sparse(g, index):
        return lookup.dense(spec, key)
    if len(key) > 1 and any(item not in _WHOLE for item in key[1:]):  # as in `w[ids, 0]`
        within = take.with_ellipsis((slice(None),) * index.ndim + key[1:])
        shape = (*index.shape, *spec.shape[1:])
        lookup = Lookup(index, bind(take.SURROUND, g, shape=shape, key=within, fill=0))
    return RowGradient(spec, (lookup,), index.size, is_coalesced=False)


def rows_read(rule: object, saved: Sequence[Any]) -> int | None:
    """How many indices an edge of the tape has, or `None` if its rule gives a dense gradient."""
    if rule is not lookup_vjp:
        return None
    indices, _, key, _ = saved
    return indices[0].size if _reads_rows(key, indices) else None


class Lookup(NamedTuple):
    """One read of a table, with the gradient of what it gave."""

    indices: AnyTensor  # of any shape. They may be negative, and may repeat.
    values: AnyTensor  # a row for each index
    skipped: int = _NO_ROW  # a row that gets no gradient

    def dense(self, table: TensorSpec, key: Key = (Indices,)) -> AnyTensor:
        indices, values, skipped = self
        if skipped != _NO_ROW:
            values = (indices.astype(i64) == skipped).unsqueeze(-1).where(0, values)
        return bind(take.PUT, values, indices, shape=table.shape, key=key)


class RowGradient:
    """The sum of the gradients of some lookups in one table. It never changes.

    A backward pass collects the lookups as they come, and coalesces them at its end.
    """

    __slots__ = ("count", "is_coalesced", "lookups", "table")
    _is_view = False
    is_sparse = True

    def __init__(
        self, table: TensorSpec, lookups: tuple[Lookup, ...], count: int, is_coalesced: bool
    ) -> None:
        self.table, self.lookups = table, lookups
        self.count = count  # of the indices of all the lookups
        self.is_coalesced = is_coalesced

    @classmethod
    def of(cls, table: TensorSpec, indices: AnyTensor, values: AnyTensor) -> RowGradient:
        """From the two tensors of one that is coalesced."""
        return cls(table, (Lookup(indices, values),), indices._spec.shape[0], is_coalesced=True)

    @property
    def nbytes(self) -> int:
        return held_bytes(self.table, self.count)

    def tensors(self) -> tuple[AnyTensor, AnyTensor]:
        """The ascending `i64` indices, and the sum for each, with the spare places."""
        indices, values, _ = self.coalesced().lookups[0]
        return indices, values

    def with_values(self, values: AnyTensor) -> RowGradient:
        """The same rows, with values that were computed from those of `tensors`."""
        return RowGradient.of(self.table, self.tensors()[0], values)

    def plus(self, other: RowGradient) -> RowGradient:
        lookups, count = self.lookups + other.lookups, self.count + other.count
        total = RowGradient(self.table, lookups, count, is_coalesced=False)
        if self.is_coalesced and other.is_coalesced:
            return total.coalesced()._trimmed()
        # Many lookups in a small table must not hold more than its dense gradient would.
        return total.coalesced() if count > self.table.shape[0] else total

    def coalesced(self) -> RowGradient:
        if self.is_coalesced:
            return self
        inputs, skipped = list[AnyTensor](), []
        for indices, values, row in self.lookups:
            inputs += indices if indices._spec.dtype is i64 else indices.astype(i64), values
            skipped.append(row)
        found = bind_several(_COALESCE, *inputs, shape=self.table.shape, skipped=tuple(skipped))
        return RowGradient.of(self.table, *found)

    def reached(self) -> tuple[AnyTensor, AnyTensor]:
        """`tensors`, without the spare places. It reads the indices."""
        return self._first(self._reached_count())

    def dense(self) -> AnyTensor:
        if len(self.lookups) == 1 and not self.is_coalesced:
            return self.lookups[0].dense(self.table)
        return bind(_SPREAD, *self.tensors(), shape=self.table.shape)

    def add_into(self, total: AnyTensor) -> None:
        if self.table.nbytes < max(_SMALL_BYTES, 4 * self.nbytes):
            bind(memory.ADD_INTO, total, self.dense())
        else:
            bind(_ADD_INTO_ROWS, total, *self.tensors())

    def _trimmed(self) -> RowGradient:
        """With few spare places, or a sum over many passes would grow with each of them."""
        if is_abstract(self.tensors()[0]):
            return self
        count = rounded_count(self.table, self._reached_count())
        return RowGradient.of(self.table, *self._first(count)) if count < self.count else self

    def _reached_count(self) -> int:
        indices = self.tensors()[0]._array
        return int(self.table.backend.xp.count_nonzero(indices < self.table.shape[0]))

    def _first(self, count: int) -> tuple[AnyTensor, AnyTensor]:
        """Without `bind`, whose cache would get an entry for each count."""
        indices, values = (
            new_tensor(x._array[:count], x._spec.with_shape((count, *x.shape[1:])), DATA)
            for x in self.tensors()
        )
        indices._is_view = values._is_view = True
        return indices, values


def held_bytes(table: TensorSpec, count: int) -> int:
    """The memory of this many rows, with their `i64` indices."""
    return count and count * (table.nbytes // int(table.shape[0]) + 8)


def rounded_count(table: TensorSpec, count: int) -> int:
    """A number of places for this many rows. Few numbers occur, so `bind` has met the shapes."""
    return min(int(table.shape[0]), count and 1 << (count - 1).bit_length())


def _infer_coalesce(op: str, *lookups: TensorSpec, shape: Sizes, skipped: Sizes) -> Inferred:
    count = min(shape[0], sum(index.nbytes // 8 for index in lookups[::2]))
    return [lookups[0].with_shape((count,)), lookups[1].with_shape((count, *shape[1:]))]


@kernel("coalesce_rows")
def _COALESCE_KERNEL(
    xp: Namespace, lookups: list[Array], shape: Sizes, skipped: Sizes
) -> tuple[Array, Array]:
    """`lookups` has the indices and the values of each in turn."""
    length, row = shape[0], shape[1:]
    count = min(length, sum(index.size for index in lookups[::2]))
    terms = []
    for index, values, passed_over in zip(lookups[::2], lookups[1::2], skipped, strict=True):
        index = xp.ravel(xp.where(index < 0, index + length, index))
        is_kept = (index < length) & (index != passed_over)
        terms.append((index[is_kept], values.reshape(index.size, *row)[is_kept]))

    ordered = xp.concatenate([index for index, _ in terms])
    ordered = ordered[xp.argsort(ordered)]
    reached = xp.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
    indices, sums = xp.full(count, length, xp.int64), xp.zeros((count, *row), lookups[1].dtype)
    indices[: reached.size] = reached
    for index, values in terms:
        places = xp.searchsorted(reached, index)
        sums += take.scatter(xp, values, [places], sums.shape, (Indices,), ())
    return indices, sums


def without_spare(indices: Array, values: Array, length: int) -> tuple[Array, Array]:
    """For a reference kernel: the arrays of a coalesced gradient, for a table of this length."""
    is_reached = indices < length
    return indices[is_reached], values[is_reached]


def _add_rows(xp: Namespace, total: Array, indices: Array, values: Array) -> Array:
    indices, values = without_spare(indices, values, total.shape[0])
    total[indices] += values
    return total


def _infer_spread(op: str, indices: TensorSpec, values: TensorSpec, *, shape: Any) -> Inferred:
    return values.with_shape(shape)


_COALESCE = Primitive("coalesce_rows", _infer_coalesce, _COALESCE_KERNEL, makes_data=True)
_SPREAD = Primitive(
    "spread_rows",
    _infer_spread,
    Kernel("spread_rows", lambda xp, i, x, shape: _add_rows(xp, xp.zeros(shape, x.dtype), i, x)),
    makes_data=True,
)
_ADD_INTO_ROWS = Primitive(
    "add_rows",
    lambda op, total, indices, values: [],
    Kernel("add_rows", _add_rows, writes=(0,)),
    writes_first=True,
)
