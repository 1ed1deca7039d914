"""Traces, cross products and norms."""

from __future__ import annotations

import math
from typing import Any, Literal

from shapegrad._core.bind import bind
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops import arguments
from shapegrad._ops.move import move_axis
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import Symbolic, differ
from shapegrad._types.annotations import AnyShape, D, E, F, P, Tensor
from shapegrad.linalg._matrices import MATRICES
from shapegrad.linalg._spectra import SINGULAR_VALUES

__all__ = ["cross", "matrix_norm", "trace"]


def _infer_trace(op: str, x: TensorSpec, *, offset: int) -> Inferred:
    arguments.integer(op, offset, "offset")
    return x.with_shape(shapes.matrices(op, x.shape)[:-2]).with_dtype(dtypes.summed(op, x.dtype))


_TRACE = Primitive("linalg.trace", _infer_trace).checks()


def trace(x: Tensor[Any, Any, D, P], /, *, offset: int = 0) -> Tensor[AnyShape, Any, D, P]:
    """Sums the diagonal of each matrix. It has nothing to do with `x.trace()`, which starts a tape.

    Args:
        x: Matrices of shape `(..., m, n)`.
        offset: Which diagonal to sum. A positive one is above the main one, and a negative one
            below.

    Returns:
        A tensor of shape `(...)`, in the dtype that `sum` gives.

    >>> sg.linalg.trace(sg.tensor([[1, 2], [3, 4]])).item()
    5
    """
    bind(_TRACE, x, offset=offset)
    return x.diagonal(offset, -2, -1).sum(-1)


def _infer_cross(op: str, a: TensorSpec, b: TensorSpec, *, axis: int) -> Inferred:
    dtypes.numeric(op, alike(op, a, b).dtype)
    batches = []
    for shape in (a.shape, b.shape):
        position = shapes.axis_index(op, shape, arguments.integer(op, axis))
        if differ(shape[position], 3):
            raise ShapeError(
                f"{op}: needs vectors of size 3 along axis {axis}, got {shapes.show(a.shape)} "
                f"and {shapes.show(b.shape)}"
            )
        batches.append((*shapes.resized(shape, position), 3))
    return a.with_shape(shapes.broadcast(op, batches[0], batches[1]))


_CROSS = Primitive("cross", _infer_cross).checks()


def cross(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any], /, *, axis: int = -1
) -> Tensor[AnyShape, E, D, Any]:
    """Computes the cross products of vectors of size 3.

    Args:
        a: The first vectors, with size 3 along `axis`.
        b: The second vectors, of the same dtype, with size 3 along `axis`. The other axes broadcast
            with those of `a`.
        axis: The axis of the vectors, in both inputs and in the result.

    Returns:
        A tensor of the broadcast shape, with size 3 along `axis`.

    >>> sg.linalg.cross(sg.tensor([1, 0, 0]), sg.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    bind(_CROSS, a, b, axis=axis)
    a, b = (move_axis(x, shapes.axis_index("cross", x.shape, axis), x.ndim - 1) for x in (a, b))
    product = (a * b.roll(-1, -1) - a.roll(-1, -1) * b).roll(-1, -1)
    return move_axis(product, product.ndim - 1, shapes.axis_index("cross", product.shape, axis))


def matrix_norm(
    x: Tensor[Any, F, D, P],
    /,
    ord: float | Literal["fro", "nuc"] = "fro",
    *,
    keepdims: bool = False,
) -> Tensor[AnyShape, F, D, P]:
    """Computes a norm of each matrix, by default the Frobenius norm.

    Args:
        x: `Float` matrices, of shape `(..., m, n)`.
        ord: `"fro"` is the root of the sum of squares, and `"nuc"` the sum of the singular values.
            `2` is the largest singular value, `1` the largest sum of absolute values in a column,
            and `inf` that in a row. `-2`, `-1` and `-inf` are the smallest of those.
        keepdims: Whether to keep the last two axes, with size 1.

    Returns:
        A tensor of shape `(...)`, or `(..., 1, 1)` with `keepdims`.

    Raises:
        LinAlgError: If `ord` needs the singular values of a matrix that is not finite.

    >>> [sg.linalg.matrix_norm(sg.tensor([[3.0, 0.0], [0.0, 4.0]]), x).item() for x in ("fro", 2)]
    [5.0, 4.0]
    """
    op = "matrix_norm"
    bind(MATRICES, x, name=op)
    keepdims = arguments.flag(op, "keepdims", keepdims)
    if ord == "fro" or ord is None or isinstance(ord, Symbolic):  # every order has this shape
        return x.norm((-2, -1), keepdims)
    if ord in ("nuc", 2, -2):
        sizes = bind(SINGULAR_VALUES, x, name=op)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = x.abs().sum(-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(
            f'{op}: ord must be "fro", "nuc", or 1, 2 or inf with either sign, got {ord!r}'
        )
    if ord == "nuc":
        norm = sizes.sum(-1)
    elif ord > 0:
        norm = sizes.norm(-1, ord=math.inf)
    else:
        shapes.selected(op, x.shape, (-2, -1), keepdims)
        norm = sizes.min(-1)
    return norm.reshape((*norm.shape, 1, 1)) if keepdims else norm
