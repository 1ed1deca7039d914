"""Sizes that depend on values, which neither `compile` nor `vmap` can follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shapegrad._backends.backend import Array, Namespace
from shapegrad._core.abstract import is_abstract
from shapegrad._core.batched import is_batched
from shapegrad._core.context import context
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import DYN
from shapegrad._types.annotations import AnyTensor


def _trues(xp: Namespace, x: Array) -> Array:
    return xp.count_nonzero(x)


def size_from_values(
    op: str, x: AnyTensor, what: str, fix: str, read: Callable[[Namespace, Array], Array] = _trues
) -> Any:
    """A size that `read(xp, array)` computes from the values of `x`, by default the number of its
    true elements. For the checker it is `Dyn`. `what` and `fix` are words for the error message."""
    if is_batched(x):
        raise ShapeError(
            f"{op}: inside vmap, {what} would have another length for each example: {fix}"
        )
    if is_abstract(x) and is_exploring():
        count = context.interpreter.size_from_values(op, x) if read is _trues else None
        return DYN if count is None else count
    if (size := context.interpreter.size_from_values(op, x)) is not None:
        return size
    cause = f"the shape of {what} depends on the values. {fix[0].upper()}{fix[1:]}"
    context.interpreter.refuse_capture(op, cause)
    return int(read(x._spec.backend.xp, x._array))
