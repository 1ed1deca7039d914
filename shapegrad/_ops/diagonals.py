"""Diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any, cast

from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._core.batching import Batch, leading
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._core.value import checked_tensor
from shapegrad._ops import arguments
from shapegrad._rules import shapes
from shapegrad._rules.errors import RankError
from shapegrad._rules.shapes import Sizes, show
from shapegrad._rules.symbols import DYN, Dim, Symbolic, at_least_zero, is_exact, smaller
from shapegrad._types.annotations import AnyShape, AnyTensor, D, E, P, S, Tensor

__all__ = ["diag", "diagonal", "tril", "triu"]


def _length(rows: Dim, columns: Dim, offset: int) -> Dim:
    """The length of a diagonal. A symbolic size is assumed to be at least the offset."""
    if isinstance(offset, Symbolic):
        return DYN
    rows, columns = rows - max(-offset, 0), columns - max(offset, 0)
    if is_exact(rows, columns):
        return cast(Dim, at_least_zero(smaller(rows, columns)))
    if not isinstance(excess := rows - columns, int):
        return DYN
    length = columns if excess > 0 else rows
    return max(length, 0) if isinstance(length, int) else length


def _infer_diagonal(op: str, x: TensorSpec, *, offset: int, axes: Sizes) -> Inferred:
    shapes.matrices(op, x.shape)
    axes = tuple(shapes.axis_index(op, x.shape, arguments.integer(op, axis)) for axis in axes)
    others = shapes.reduced(op, x.shape, axes, keepdims=False)
    rows, columns = (x.shape[axis] for axis in axes)
    offset = arguments.diagonal(op, arguments.integer(op, offset, "the offset"), rows, columns)
    return x.with_shape((*others, _length(rows, columns, offset))), {"offset": offset, "axes": axes}


_DIAGONAL: Primitive = Primitive(
    "diagonal",
    _infer_diagonal,
    Kernel("diagonal", lambda xp, x, offset, axes: x.diagonal(offset, *axes), is_quiet=True),
    [lambda g, spec, offset, axes: bind(_EMBED, g, shape=spec.shape, offset=offset, axes=axes)],
    jvp=linear,
    batch=lambda batch, x, axes: batch.rebind(x, axes=(axes[0] + 1, axes[1] + 1)),
    is_view=True,
)


@kernel("embed_diagonal")
def _EMBED_KERNEL(xp: Namespace, x: Array, shape: Sizes, offset: int, axes: Sizes) -> Array:
    out, steps = xp.zeros(shape, x.dtype), xp.arange(x.shape[-1])
    matrices = out.transpose((*(axis for axis in range(len(shape)) if axis not in axes), *axes))
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = x
    return out


def _batch_embed(batch: Batch, x: AnyTensor, shape: Sizes, axes: Sizes) -> Any:
    return batch.rebind(x, shape=(batch.size, *shape), axes=(axes[0] + 1, axes[1] + 1))


_EMBED: Primitive = Primitive(  # zeros of `shape`, with `x` where `diagonal` would read it
    "embed_diagonal",
    lambda op, x, *, shape, offset, axes: x.with_shape(shape),
    _EMBED_KERNEL,
    [lambda g, offset, axes: bind(_DIAGONAL, g, offset=offset, axes=axes)],
    jvp=linear,
    batch=_batch_embed,
)


def diagonal(
    x: Tensor[Any, E, D, P], /, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Tensor[AnyShape, E, D, P]:
    """Returns the elements whose index on `axis2` is `offset` more than their index on `axis1`.

    Args:
        x: A tensor with at least two axes.
        offset: Which diagonal: above the main one if positive, and below it if negative.
        axis1: The axis of the rows. For a batch of matrices, pass -2.
        axis2: The axis of the columns. For a batch of matrices, pass -1.

    Returns:
        A view that has the other axes of `x` in their order, and then the diagonal.

    >>> sg.arange(6).reshape((2, 3)).diagonal(1).tolist()
    [1, 5]
    """
    return bind(_DIAGONAL, x, offset=offset, axes=(axis1, axis2))


def diag(x: Tensor[Any, E, D, P], /, k: int = 0) -> Tensor[AnyShape, E, D, P]:
    """Returns a diagonal of a matrix, or makes the square matrix that has a vector as a diagonal.

    Args:
        x: A vector of shape `(n,)`, or a matrix. For a batch of matrices, use `diagonal`.
        k: Which diagonal: above the main one if positive, and below it if negative.

    Returns:
        For a vector, a matrix of shape `(n + abs(k), n + abs(k))` with zeros off that diagonal. For
        a matrix, a view of the diagonal.

    >>> sg.diag(sg.tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    >>> sg.diag(sg.tensor([[1, 2], [3, 4]])).tolist()
    [1, 4]
    """
    shape, k = checked_tensor("diag", x)._spec.shape, arguments.integer("diag", k, "k")
    if len(shape) == 2:
        return bind(_DIAGONAL, x, name="diag", offset=k, axes=(0, 1))
    if len(shape) != 1:
        raise RankError(
            f"diag: expected a vector or a matrix, got {show(shape)}: "
            "for a batch of matrices, use diagonal(0, -2, -1)"
        )
    size = DYN if isinstance(k, Symbolic) else shape[0] + abs(k)
    square = arguments.checked_shape("diag", (size, size))
    return bind(_EMBED, x, name="diag", shape=square, offset=k, axes=(0, 1))


def _infer_triangle(op: str, x: TensorSpec, *, k: int) -> Inferred:
    rows, columns = shapes.matrices(op, x.shape)[-2:]
    return x, {"k": arguments.diagonal(op, k, rows, columns)}


_LOWER = Kernel("tril", lambda xp, x, k: xp.tril(x, k))
_UPPER = Kernel("triu", lambda xp, x, k: xp.triu(x, k))
_TRIL = Primitive(
    "tril", _infer_triangle, _LOWER, [lambda g, k: tril(g, k)], jvp=linear, batch=leading
)
_TRIU = Primitive(
    "triu", _infer_triangle, _UPPER, [lambda g, k: triu(g, k)], jvp=linear, batch=leading
)


def tril(x: Tensor[S, E, D, P], /, k: int = 0) -> Tensor[S, E, D, P]:
    """Keeps the lower triangle of each matrix, and sets the elements above it to zero.

    Args:
        x: A tensor of shape `(..., rows, columns)`.
        k: The last diagonal to keep: 0 is the main one, and a positive `k` lies above it.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.ones((3, 3), sg.i64).tril().tolist()
    [[1, 0, 0], [1, 1, 0], [1, 1, 1]]
    """
    return bind(_TRIL, x, k=k)


def triu(x: Tensor[S, E, D, P], /, k: int = 0) -> Tensor[S, E, D, P]:
    """Keeps the upper triangle of each matrix, and sets the elements below it to zero.

    Args:
        x: A tensor of shape `(..., rows, columns)`.
        k: The first diagonal to keep: 0 is the main one, and a positive `k` lies above it.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> sg.ones((3, 3), sg.i64).triu(1).tolist()
    [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    """
    return bind(_TRIU, x, k=k)
