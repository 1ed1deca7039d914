"""The gradient of a table that was read by index, which knows the rows that were reached."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from shapegrad._core import memory
from shapegrad._core.abstract import is_abstract
from shapegrad._core.batched import Level
from shapegrad._core.bind import bind, bind_several
from shapegrad._core.context import context, is_grad_enabled
from shapegrad._core.primitive import Call, Primitive, Rule
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import DATA
from shapegrad._core.value import new_tensor
from shapegrad._ops import take
from shapegrad._ops.keys import Key, with_ellipsis
from shapegrad._ops.row_kernels import ADD_ROWS, COALESCE_ROWS, SPREAD_ROWS, TAKE_ROWS
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import i64
from shapegrad._rules.indexing import Indices
from shapegrad._types.annotations import AnyTensor

# The indices of one lookup, and a row that gets no gradient from it, or `NO_ROW`. The indices have
# any shape. They may be negative, and may repeat.
Lookup: TypeAlias = "tuple[AnyTensor, int]"

NO_ROW = -1
_WHOLE = slice(None), ...
_SORT_BYTES = 128  # sorting one index takes as long as clearing and reading this much memory
_MAX_LOOKUPS = 16  # a dense sum of more lookups than this merges their indices into one list


def _may_keep_rows(g: AnyTensor, index: AnyTensor) -> bool:
    """Whether a lookup's gradient may be a `RowGradient`, which has no derivative of its own."""
    is_symbolic = is_exploring() or context.is_exporting
    return not is_grad_enabled() and not is_symbolic and memory.is_plain(g, index)


def lookup_vjp(
    g: AnyTensor, indices: Sequence[AnyTensor], spec: TensorSpec, key: Key, call: Call
) -> AnyTensor | RowGradient:
    """The rule of every operation that reads its first input at index tensors."""
    if not _reads_rows(key, indices):
        return bind(take.PUT, g, *indices, shape=spec.shape, key=key)
    index, padding = indices[0], call.params.get("padding_idx")
    lookup = index, NO_ROW if padding is None else padding
    return rows_gradient(g, lookup, spec, key)


def rows_gradient(
    g: AnyTensor, lookup: Lookup, spec: TensorSpec, key: Key
) -> AnyTensor | RowGradient:
    """The gradient of a table of `spec`, given the gradient `g` of what one lookup has read."""
    index = lookup[0]
    if not _may_keep_rows(g, index):
        return _scattered(spec, lookup, g, key)
    count = math.prod(index._spec.shape)
    if _is_small(spec, count):
        lasting = memory.detach(index), lookup[1]  # it outlives the tape, and may be a buffer
        return DenseRows(spec, (lasting,), _scattered(spec, lookup, g, key))
    if len(key) > 1 and any(item not in _WHOLE for item in key[1:]):  # as in `w[ids, 0]`
        within = with_ellipsis((slice(None),) * index.ndim + key[1:])
        g = bind(take.SURROUND, g, shape=(*index.shape, *spec.shape[1:]), key=within, fill=0)
    return SparseRows(spec, (lookup,), (g,), count, False)


def _vjp_of_all_examples(
    levels: Sequence[Level],
    g: AnyTensor,
    indices: Sequence[AnyTensor],
    spec: TensorSpec,
    key: Key,
    call: Call,
) -> AnyTensor | RowGradient | None:
    """For a table that the examples of a `vmap` share. Their lookups are one larger lookup."""
    if not _reads_rows(key, indices):
        return None
    (index,) = indices
    for level in levels:
        g, index = level.stack(g), level.stack(index)
    return lookup_vjp(g, [index], spec, key, call)


def lookup_primitive(name: str, infer: Rule) -> Primitive:
    """A form of `TAKE` that checks its indices. Its `infer` gives the `key_params`."""
    rules: dict[str, Any] = {"vjp": [lookup_vjp, None], "shared_vjp": _vjp_of_all_examples}
    return replace(take.TAKE, name=name, infer=infer, kernel=take.CHECKED_GATHER, **rules)


def rows_held(rule: object, saved: Sequence[Any]) -> int | None:
    """How many rows an edge of the tape gives, or `None` if it gives as many bytes as the table."""
    if rule is not lookup_vjp:
        return None
    indices, spec, key, _ = saved
    count: int = indices[0].size
    return count if _reads_rows(key, indices) and not _is_small(spec, count) else None


def _reads_rows(key: Key, indices: Sequence[AnyTensor]) -> bool:
    """Whether the key is one `Int` tensor along the first axis, and then only ints and slices."""
    return key[0] is Indices and len(indices) == 1


def _is_small(table: TensorSpec, count: int) -> bool:
    """Whether the dense gradient costs less than sorting and summing this many rows."""
    return table.nbytes <= 2 * held_bytes(table, count) + _SORT_BYTES * count


def _scattered(table: TensorSpec, lookup: Lookup, g: AnyTensor, key: Key) -> AnyTensor:
    index, skipped = lookup
    if skipped != NO_ROW:
        g = (index.astype(i64) == skipped).unsqueeze(-1).where(0, g)
    return bind(take.PUT, g, index, shape=table.shape, key=key)


def held_bytes(table: TensorSpec, count: int) -> int:
    """The memory of this many rows, with their `i64` indices."""
    length: int = table.length or 1
    return count * (table.nbytes // length + 8)


def rounded_count(table: TensorSpec, count: int) -> int:
    """Rounds a count of rows up to a power of two, so that few shapes enter the cache of `bind`."""
    return min(int(table.length), count and 1 << (count - 1).bit_length())


@dataclass(slots=True, eq=False)
class RowGradient:
    """The sum of the gradients of some lookups in one table. It never changes."""

    table: TensorSpec
    lookups: tuple[Lookup, ...]

    _is_view = False
    has_rows = True

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def coalesced(self) -> RowGradient:
        """The same, with one value for each row, in memory of its own."""
        raise NotImplementedError

    def tensors(self) -> tuple[AnyTensor, AnyTensor]:
        """The ascending indices and the sum for each, with spare places: see `row_kernels.py`."""
        raise NotImplementedError

    def values(self) -> AnyTensor:
        """Each element that may not be zero, once."""
        raise NotImplementedError

    def with_values(self, values: AnyTensor) -> RowGradient:
        """The same rows, with elements that were computed from `values()`."""
        raise NotImplementedError

    def dense(self) -> AnyTensor:
        raise NotImplementedError

    def add_into(self, total: AnyTensor) -> None:
        bind(memory.ADD_INTO, total, self.dense())

    def plus(self, other: RowGradient) -> RowGradient:
        total = DenseRows(self.table, self.lookups + other.lookups, self.dense() + other.dense())
        if len(total.lookups) <= _MAX_LOOKUPS:
            return total
        return DenseRows(self.table, ((total.tensors()[0], NO_ROW),), total.total)

    def reached(self) -> tuple[AnyTensor, AnyTensor]:
        """`tensors`, without the spare places. It reads the indices."""
        tensors = self.tensors()
        return _first(tensors, _reached_count(self.table, tensors[0]))

    def _indices_and_skipped(self) -> tuple[list[AnyTensor], list[int]]:
        indices = [x if x._spec.dtype is i64 else x.astype(i64) for x, _ in self.lookups]
        return indices, [skipped for _, skipped in self.lookups]


@dataclass(slots=True, eq=False)
class SparseRows(RowGradient):
    """Only the rows. A backward pass collects the lookups, and coalesces them at its end."""

    terms: tuple[AnyTensor, ...]  # for each lookup, a row for each index
    count: int  # of all the indices
    is_coalesced: bool

    @classmethod
    def of(cls, table: TensorSpec, indices: AnyTensor, values: AnyTensor) -> SparseRows:
        """From what `tensors` gives."""
        return cls(table, ((indices, NO_ROW),), (values,), indices._spec.length, True)

    @property
    def nbytes(self) -> int:
        return held_bytes(self.table, self.count)

    def coalesced(self) -> SparseRows:
        return self if self.is_coalesced else SparseRows.of(self.table, *self.tensors())

    def tensors(self) -> tuple[AnyTensor, AnyTensor]:
        if self.is_coalesced:
            return self.lookups[0][0], self.terms[0]
        indices, skipped = self._indices_and_skipped()
        inputs = 2 * indices
        inputs[::2], inputs[1::2] = indices, self.terms
        rows, sums = bind_several(COALESCE_ROWS, *inputs, shape=self.table.shape, skipped=skipped)
        return rows, sums

    def values(self) -> AnyTensor:
        return self.tensors()[1]

    def with_values(self, values: AnyTensor) -> SparseRows:
        return SparseRows.of(self.table, self.tensors()[0], values)

    def dense(self) -> AnyTensor:
        if len(self.lookups) == 1 and not self.is_coalesced:
            return _scattered(self.table, self.lookups[0], self.terms[0], (Indices,))
        return bind(SPREAD_ROWS, *self.tensors(), shape=self.table.shape)

    def add_into(self, total: AnyTensor) -> None:
        bind(ADD_ROWS, total, *self.tensors())

    def plus(self, other: RowGradient) -> RowGradient:
        if not isinstance(other, SparseRows):
            return RowGradient.plus(self, other)
        lookups, count = self.lookups + other.lookups, self.count + other.count
        total = SparseRows(self.table, lookups, self.terms + other.terms, count, False)
        if self.is_coalesced and other.is_coalesced:
            return total.coalesced()._trimmed()
        # Many lookups must not hold more than the dense gradient would.
        return total.coalesced() if count > self.table.length else total

    def _trimmed(self) -> SparseRows:
        """Drops most spare places. Otherwise a sum over many backward passes would keep growing."""
        tensors = self.tensors()
        if is_abstract(tensors[0]):
            return self
        count = rounded_count(self.table, _reached_count(self.table, tensors[0]))
        return SparseRows.of(self.table, *_first(tensors, count)) if count < self.count else self


@dataclass(slots=True, eq=False)
class DenseRows(RowGradient):
    """The dense gradient of a small table. The rows reached are found only on request."""

    total: AnyTensor

    @property
    def nbytes(self) -> int:
        return self.table.nbytes

    def coalesced(self) -> DenseRows:
        return self

    def tensors(self) -> tuple[AnyTensor, AnyTensor]:
        indices, skipped = self._indices_and_skipped()
        rows, values = bind_several(TAKE_ROWS, self.total, *indices, skipped=skipped)
        return rows, values

    def values(self) -> AnyTensor:
        return self.dense()

    def with_values(self, values: AnyTensor) -> DenseRows:
        return DenseRows(self.table, self.lookups, values)

    def dense(self) -> AnyTensor:
        return memory.detach(self.total)


def _reached_count(table: TensorSpec, indices: AnyTensor) -> int:
    return int(table.backend.xp.count_nonzero(indices._array < table.length))


def _first(tensors: tuple[AnyTensor, AnyTensor], count: int) -> tuple[AnyTensor, AnyTensor]:
    """Slices them without `bind`, whose cache would get an entry for each count."""
    indices, values = (
        new_tensor(x._array[:count], x._spec.with_shape((count, *x.shape[1:])), DATA)
        for x in tensors
    )
    indices._is_view = values._is_view = True
    return indices, values
