"""Indexing, and making and drawing indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from shapegrad._autodiff.value import Value
from shapegrad._ops import create, index as ops, random, take
from shapegrad._ops.operands import checked_dtype, type_name
from shapegrad._ops.random import Rng
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.errors import DTypeError
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import AnyShape, D, DTypeT, E, P, S

# A tensor is a `SupportsIndex` too.
Item: TypeAlias = SupportsIndex | slice | EllipsisType | Sequence[Any] | np.ndarray[Any, Any] | None


def subscript(x: Value, key: Item) -> Value:
    """`x[key]`."""
    items = key if isinstance(key, tuple) else (key,)
    return ops.index(x, tuple(_item(x, item) for item in items))


def _item(x: Value, item: Any) -> take.Item:
    if item is None or item is ...:
        return item
    if isinstance(item, t.Tensor):
        return item._value
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else _integer(bound) for bound in bounds))
    if isinstance(item, list | tuple | range | np.ndarray):
        return _written_out(x, item)
    return _integer(item)


def _integer(item: Any) -> int:
    try:
        if not isinstance(item, bool):
            return operator.index(item)
    except TypeError:
        pass
    raise DTypeError(
        f"index: cannot index with {type_name(item)}: use ints, slices of ints, None, ..., "
        "or Int and Bool tensors"
    )


def _written_out(x: Value, item: Any) -> Value:
    """A list or an array. Like an int it is not data, so `w[[0, 2]]` is still made of `w` alone."""
    array = create.as_array("index", item)
    if array.size and array.dtype.kind not in "iub":
        raise DTypeError(f"index: needs ints or booleans, got {array.dtype}: convert them to ints")
    value = create.from_host("index", array, bool_ if array.dtype == bool else i64, x.backend)
    value.flags = 0
    return value


def narrow(
    x: t.Tensor[Any, E, D, P], /, axis: int, start: int, length: int
) -> t.Tensor[AnyShape, E, D, P]:
    """`length` elements of one axis, from `start`."""
    return t.Tensor(ops.narrow(t.unwrap("narrow", x), axis, start, length))


def index_select(
    x: t.Tensor[Any, E, D, Any], /, axis: int, index: t.Tensor[Any, Any, D, Any]
) -> t.Tensor[AnyShape, E, D, Any]:
    """The slices at `index` along one axis, which the axes of `index` replace."""
    op = "index_select"
    return t.Tensor(ops.index_select(t.unwrap(op, x), axis, t.unwrap(op, index)))


def gather(
    x: t.Tensor[Any, E, D, Any], /, axis: int, index: t.Tensor[S, Any, D, Any]
) -> t.Tensor[S, E, D, Any]:
    """One element for each of `index`, which has the shape of `x` but for `axis`.

    >>> sg.tensor([[1, 2], [3, 4]]).gather(1, sg.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return t.Tensor(ops.gather(t.unwrap("gather", x), axis, t.unwrap("gather", index)))


def index_add(
    x: t.Tensor[S, E, D, Any],
    /,
    axis: int,
    index: t.Tensor[Any, Any, D, Any],
    src: t.Tensor[Any, E, D, Any],
) -> t.Tensor[S, E, D, Any]:
    """`x`, with `src` added where `index_select` would read. Repeated indices add up."""
    op = "index_add"
    return t.Tensor(ops.index_add(t.unwrap(op, x), axis, t.unwrap(op, index), t.unwrap(op, src)))


def scatter_add(
    x: t.Tensor[S, E, D, Any],
    /,
    axis: int,
    index: t.Tensor[Any, Any, D, Any],
    src: t.Tensor[Any, E, D, Any],
) -> t.Tensor[S, E, D, Any]:
    """`x`, with `src` added where `gather` would read. Repeated indices add up."""
    op = "scatter_add"
    return t.Tensor(ops.scatter_add(t.unwrap(op, x), axis, t.unwrap(op, index), t.unwrap(op, src)))


def one_hot(
    indices: t.Tensor[Any, Any, D, P], /, num_classes: int, dtype: type[DTypeT] | None = None
) -> t.Tensor[AnyShape, DTypeT, D, P]:
    """A new last axis, with 1 at each index and 0 elsewhere."""
    kind = checked_dtype("one_hot", dtype)
    return t.Tensor(ops.one_hot(t.unwrap("one_hot", indices), num_classes, kind))


def multinomial(
    probs: t.Tensor[Any, Any, D, P], /, n: int, replacement: bool = False, *, rng: Rng | None = None
) -> t.Tensor[AnyShape, i64, D, P]:
    """Draws `n` indices of the last axis, in proportion to `probs`, which need not sum to 1."""
    return t.Tensor(random.multinomial(t.unwrap("multinomial", probs), n, replacement, rng))
