"""Searching and membership tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.batching import Batch
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.families import FULL
from shapegrad._ops.index import GATHER
from shapegrad._ops.literals import as_operand
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.errors import ShapeError
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, S, Tensor

__all__ = ["isin", "searchsorted"]


@kernel("searchsorted")
def _SEARCH_KERNEL(xp: Namespace, rows: Array, values: Array, is_right: bool) -> Array:
    if rows.ndim == 1:
        return xp.searchsorted(rows, values, "right" if is_right else "left").astype(xp.int64)
    # NumPy searches only one row. Here all searches take their steps together.
    length, found = rows.shape[-1], xp.zeros(values.shape, xp.int64)
    for step in reversed([1 << bit for bit in range(length.bit_length())]):
        met = xp.take_along_axis(rows, xp.minimum(found + step, length) - 1, -1)
        is_last = values != values  # a NaN is the largest
        is_before = (
            (met <= values) | is_last if is_right else (met < values) | is_last & (met == met)
        )
        found = xp.where(is_before & (found + step <= length), found + step, found)
    return found


def _infer_search(op: str, rows: TensorSpec, values: TensorSpec, *, side: str) -> Inferred:
    both = alike(op, values, rows)
    dtypes.computable(op, both.dtype)
    shapes.along(op, rows.shape, -1)
    if side not in ("left", "right"):
        raise ValueError(f"{op}: side must be 'left' or 'right', got {side!r}")
    if len(rows.shape) > 1 and not shapes.agree(rows.shape[:-1], values.shape[:-1]):
        raise ShapeError(
            f"{op}: several sorted rows need a row of values each, so only the last axes may "
            f"differ: {shapes.show(rows.shape)} and {shapes.show(values.shape)}"
        )
    return both.with_dtype(i64), {"is_right": side == "right"}


def _batch_search(batch: Batch, rows: AnyTensor, values: AnyTensor) -> Any:
    values = batch.full(values)
    if len(batch.shape_of(rows)) > 1:
        return batch.rebind(batch.full(rows), values)
    if not batch.has(rows):
        return batch.rebind(rows, values)
    flat = values.reshape((batch.size, math.prod(values.shape[1:])))
    return batch.rebind(rows, flat, gives=[flat.shape]).reshape(values.shape)


_SEARCH = Primitive("searchsorted", _infer_search, _SEARCH_KERNEL, batch=_batch_search)


def searchsorted(
    a: Tensor[Any, E, D, Any],
    /,
    v: Tensor[Any, E, D, Any] | float | Sequence[float],
    side: Literal["left", "right"] = "left",
    sorter: Tensor[Any, Any, D, Any] | None = None,
) -> Tensor[AnyShape, i64, D, Any]:
    """Finds, for each value, the index at which to insert it so that `a` stays sorted.

    Args:
        a: A `Float`, `Int` or `Bool` tensor of shape `(n,)`, ascending with any NaN last, or a
            batch `(..., n)` of such rows. The order is not checked.
        v: The values: a number, a list, or a tensor of the dtype of `a`. For a batch its shape is
            `(..., m)`, with values for each row.
        side: Whether a value goes to the `"left"` or to the `"right"` of elements that equal it.
        sorter: For an `a` that is not sorted, its `argsort()`.

    Returns:
        An `i64` tensor with the shape of `v`, which holds indices from 0 to `n`.

    >>> a = sg.tensor([1.0, 2.0, 2.0, 5.0])
    >>> a.searchsorted([2, 9]).tolist(), a.searchsorted([2, 9], "right").tolist()
    ([1, 4], [3, 4])
    """
    op = "searchsorted"
    values = as_operand(op, v, checked_tensor(op, a))
    if sorter is not None:
        shapes.check_part(op, "the sorter", checked_tensor(op, sorter).shape, a.shape)
        a = bind(GATHER, a, sorter, name=op, axis=-1)
    return bind(_SEARCH, a, values, side=side)


def _infer_isin(op: str, x: TensorSpec, members: TensorSpec, **flags: bool) -> Inferred:
    x = alike(op, x, members)
    dtypes.computable(op, x.dtype)
    return x.with_dtype(bool_), {name: arguments.flag(op, name, y) for name, y in flags.items()}


def _isin(x: AnyTensor, members: AnyTensor, invert: bool) -> AnyTensor:
    if not members.size:
        return bind(FULL, invert, shape=x.shape, dtype=bool_, backend=x._spec.backend)
    ordered = members.flatten().sort()[0]
    nearest = ordered[searchsorted(ordered[:-1], x)]
    return nearest != x if invert else nearest == x


_ISIN = Primitive("isin", _infer_isin, vjp=[None], decompose=_isin)


def isin(
    x: Tensor[S, E, D, Any],
    /,
    test_elements: Tensor[Any, E, D, Any] | float | Sequence[float],
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor[S, bool_, D, Any]:
    """Tests whether each element of `x` equals one of `test_elements`. A NaN equals nothing.

    Args:
        x: A `Float`, `Int` or `Bool` tensor of any shape.
        test_elements: A number, a list, or a tensor of any shape with the dtype of `x`.
        assume_unique: NumPy's hint that no element repeats. It changes nothing here.
        invert: Whether to test instead that the element equals none of them.

    Returns:
        A `bool_` tensor with the shape of `x`.

    >>> sg.tensor([3, 0, 7]).isin([0, 1, 7]).tolist()
    [False, True, True]
    """
    members = as_operand("isin", test_elements, checked_tensor("isin", x))
    return bind(_ISIN, x, members, assume_unique=assume_unique, invert=invert)
