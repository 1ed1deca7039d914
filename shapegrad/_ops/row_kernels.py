"""The primitives on the rows of a table's gradient. None has a derivative.

No shape here depends on values, so that a compiled function can replay them. For `n` indices there
are `n` places, or one for each row of the table if that is fewer. Repeated indices leave spare
places, which come last. They hold the table's length as their index, and zeros as their values.
"""

from collections.abc import Sequence

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import take
from shapegrad._rules.indexing import Indices
from shapegrad._rules.shapes import Sizes


def without_spare(indices: Array, values: Array, length: int) -> tuple[Array, Array]:
    """For a reference kernel: the rows that were reached, in a table of this length."""
    is_reached = indices < length
    return indices[is_reached], values[is_reached]


def _coalesced_specs(indices: Sequence[TensorSpec], values: TensorSpec, table: Sizes) -> Inferred:
    count = min(table[0], sum(index.nbytes // 8 for index in indices))
    return [indices[0].with_shape((count,)), values.with_shape((count, *table[1:]))]


def _flat_rows(xp: Namespace, index: Array, length: int, skipped: int) -> Array:
    """The indices as a vector with none negative, and with `length` in place of `skipped`."""
    index = xp.ravel(xp.where(index < 0, index + length, index))
    return xp.where(index == skipped, length, index)


def _distinct(xp: Namespace, rows: list[Array], length: int) -> Array:
    ordered = xp.concatenate(rows)
    ordered = ordered[xp.argsort(ordered)]
    found = xp.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])[:length]
    indices = xp.full(min(length, ordered.size), length, xp.int64)
    indices[: found.size] = found
    return indices


@kernel("coalesce_rows")
def _COALESCE(
    xp: Namespace, lookups: list[Array], shape: Sizes, skipped: Sizes
) -> tuple[Array, Array]:
    length, row = shape[0], shape[1:]
    rows = [_flat_rows(xp, x, length, n) for x, n in zip(lookups[::2], skipped, strict=True)]
    indices = _distinct(xp, rows, length)
    sums = xp.zeros((indices.size, *row), lookups[1].dtype)
    for index, values in zip(rows, lookups[1::2], strict=True):
        index, values = without_spare(index, values.reshape(index.size, *row), length)
        places = xp.searchsorted(indices, index)
        sums += take.scatter(xp, values, [places], sums.shape, (Indices,), ())
    return indices, sums


@kernel("take_rows")
def _TAKE(xp: Namespace, total: Array, lookups: list[Array], skipped: Sizes) -> tuple[Array, Array]:
    length = total.shape[0]
    rows = [_flat_rows(xp, x, length, n) for x, n in zip(lookups, skipped, strict=True)]
    indices = _distinct(xp, rows, length)
    values, reached = xp.zeros((indices.size, *total.shape[1:]), total.dtype), indices < length
    values[reached] = total[indices[reached]]
    return indices, values


def _add_rows(xp: Namespace, total: Array, indices: Array, values: Array) -> Array:
    indices, values = without_spare(indices, values, total.shape[0])
    total[indices] += values
    return total


# The distinct rows, and the sum for each. The inputs are the `i64` indices and the values of each
# lookup in turn. `skipped` has the row that each passes over, or -1.
COALESCE_ROWS = Primitive(
    "coalesce_rows",
    lambda op, *lookups, shape, skipped: _coalesced_specs(lookups[::2], lookups[1], shape),
    _COALESCE,
    makes_data=True,
)
# The same, from the dense sum and the indices of each lookup.
TAKE_ROWS = Primitive(
    "take_rows",
    lambda op, total, *lookups, skipped: _coalesced_specs(lookups, total, total.shape),
    _TAKE,
    makes_data=True,
)
# The dense gradient of a table of this shape.
SPREAD_ROWS = Primitive(
    "spread_rows",
    lambda op, indices, values, *, shape: values.with_shape(shape),
    Kernel("spread_rows", lambda xp, i, x, shape: _add_rows(xp, xp.zeros(shape, x.dtype), i, x)),
    makes_data=True,
)
ADD_ROWS = Primitive(
    "add_rows",
    lambda op, total, indices, values: [],
    Kernel("add_rows", _add_rows, writes=(0,)),
    writes_first=True,
)
