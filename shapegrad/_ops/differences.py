"""Differences between neighbours."""

from __future__ import annotations

from typing import Any

from shapegrad._core.numbers import Scalar
from shapegrad._core.spec import alike
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._ops.join import concat
from shapegrad._ops.keys import at_axis
from shapegrad._ops.literals import as_operand
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import DYN, is_below
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, Tensor

__all__ = ["diff"]


def _edge_to_join(what: str, given: Any, x: AnyTensor, axis: int) -> AnyTensor:
    end = as_operand("diff", given, x)
    alike("diff", x._spec, end._spec)
    if not end.ndim:
        return end.broadcast_to(shapes.resized(x.shape, axis, 1))
    wanted = shapes.resized(x.shape, axis, end.shape[axis] if end.ndim == x.ndim else DYN)
    if not shapes.agree(end.shape, wanted):
        raise ShapeError(
            f"diff: {what} must be a scalar, or have the tensor's shape but for axis {axis}: "
            f"{shapes.show(end.shape)} and {shapes.show(x.shape)}"
        )
    return end


def diff(
    x: Tensor[Any, E, D, Any],
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor[Any, E, D, Any] | Scalar | None = None,
    append: Tensor[Any, E, D, Any] | Scalar | None = None,
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the differences between neighbours along an axis, `x[i + 1] - x[i]`.

    For a `Bool` tensor it gives whether the two differ.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor with at least one axis.
        n: How many times to take differences. With 0 the result is a copy of `x` alone.
        axis: The axis along which elements are neighbours.
        prepend: What is joined to the start of `x` first: a scalar, or a tensor with the shape of
            `x` except along `axis`.
        append: The same for the end of `x`.

    Returns:
        A tensor that is `n` elements shorter along `axis` than `x` with what was joined to it, or
        empty there if it had no more than `n`.

    >>> sg.tensor([1, 4, 9]).diff().tolist()
    [3, 5]
    >>> sg.tensor([1, 4, 9]).diff(prepend=0).tolist()
    [1, 3, 5]
    """
    dtype = dtypes.or_complex(dtypes.computable)("diff", checked_tensor("diff", x).dtype)
    axis = shapes.axis_index("diff", x.shape, arguments.integer("diff", axis))
    if is_below(n := arguments.integer("diff", n, "n"), 0):
        raise ValueError(f"diff: n must be at least 0, got {n}")
    before = [] if prepend is None else [_edge_to_join("prepend", prepend, x, axis)]
    after = [] if append is None else [_edge_to_join("append", append, x, axis)]
    if n == 0:
        return x.copy()
    y: AnyTensor = concat([*before, x, *after], axis) if before or after else x
    if not isinstance(n, int) or is_below(y.shape[axis], n):
        return y[at_axis(axis, slice(n, None))]  # it is empty, or the checker wants just its shape
    for _ in range(n):
        later, earlier = y[at_axis(axis, slice(1, None))], y[at_axis(axis, slice(-1))]
        y = later ^ earlier if dtype is dtypes.bool_ else later - earlier
    return y
