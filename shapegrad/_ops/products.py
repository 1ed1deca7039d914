"""Matrix products."""

from __future__ import annotations

import math
from typing import Any, overload

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._core import batching
from shapegrad._core.batched import Deferred
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Call, Inferred, Primitive, multilinear
from shapegrad._core.spec import TensorSpec, alike
from shapegrad._ops.families import in_shape, sum_to
from shapegrad._ops.holomorphic import Holomorphic
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Shape
from shapegrad._types.annotations import AnyShape, AnyTensor, Batch, D, E, K, M, N, P, Stack, Tensor
from shapegrad._types.tapes import NoneTape

__all__ = ["matmul", "outer"]


# A longer inner axis is summed in f64, because the running sum of BLAS in f32 would drop terms.
_MAX_F32_TERMS = 1 << 16


def reference_matmul(xp: Namespace, a: Array, b: Array) -> Array:
    if a.shape[-1] <= _MAX_F32_TERMS or a.dtype.kind != "f":
        return xp.matmul(a, b.astype(a.dtype, copy=False))
    wide = (x.astype(xp.float64, copy=False) for x in (a, b))
    return xp.matmul(*wide).astype(a.dtype, copy=False)


def _infer_matmul(op: str, a: TensorSpec, b: TensorSpec) -> Inferred:
    both = alike(op, a, b)
    dtypes.arithmetic(op, both.dtype)
    return both.with_shape(shapes.matmul(a.shape, b.shape))


def _as_matrices(call: Call) -> tuple[Shape, Shape, Shape]:
    """The shapes of both operands and the product. A vector is a row on the left, and a column
    on the right."""
    a, b, out = call.inputs[0].shape, call.inputs[1].shape, call.outputs[0].shape
    if len(b) == 1:
        b, out = (*b, 1), (*out, 1)
    return ((1, *a), b, (*out[:-1], 1, out[-1])) if len(a) == 1 else (a, b, out)


def _left_vjp(g: AnyTensor, b: AnyTensor, spec: TensorSpec, call: Call) -> AnyTensor:
    rows, columns, product = _as_matrices(call)
    grad = in_shape(product, g) @ in_shape(columns, b).transpose(-2, -1)
    return in_shape(spec.shape, sum_to(grad, rows))


def _right_vjp(g: AnyTensor, a: AnyTensor, spec: TensorSpec, call: Call) -> AnyTensor:
    rows, columns, product = _as_matrices(call)
    g, a = in_shape(product, g), in_shape(rows, a)
    if len(columns) == 2:  # one product over all rows, and not one for each in the batch
        return in_shape(spec.shape, bind(ROWS_PRODUCT, a, g))
    return sum_to(a.transpose(-2, -1) @ g, columns)


def _rows_product(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    count = math.prod(a.shape[:-1])
    return in_shape((count, a.shape[-1]), a).T @ in_shape((count, b.shape[-1]), b)


def _batch_rows_product(batch: batching.Batch, a: AnyTensor, b: AnyTensor) -> Any:
    def each() -> AnyTensor:
        count = math.prod(batch.shape_of(a)[:-1])
        if count == 1:  # an outer product
            rows, columns = (batch.size if batch.has(x) else 1 for x in (a, b))
            return a.reshape((rows, a.shape[-1], 1)) * b.reshape((columns, 1, b.shape[-1]))
        left, right = (in_shape((*x.shape[: batch.has(x)], count, x.shape[-1]), x) for x in (a, b))
        return left.transpose(-2, -1) @ right

    return Deferred(each, lambda: bind(ROWS_PRODUCT, batch.full(a), batch.full(b)))


def _batch_matmul(batch: batching.Batch, a: AnyTensor, b: AnyTensor, call: Call) -> Any:
    rows, columns, product = _as_matrices(call)
    shape = (batch.size, *call.outputs[0].shape)
    if not batch.has(b) and b.ndim <= 2:  # the examples are more rows
        return a @ b
    if not batch.has(a) and a.ndim <= 2 and b.ndim == 2:
        return b @ a.T
    if len(product) > 2:
        lifted = [
            (batch.size if batch.has(x) else 1, *(1,) * (len(product) - len(own)), *own)
            for x, own in ((a, rows), (b, columns))
        ]
        return in_shape(shape, in_shape(lifted[0], a) @ in_shape(lifted[1], b))
    left = in_shape((batch.size, *rows), batch.full(a))
    right = in_shape((batch.size, *columns), b)
    return Deferred(
        lambda: in_shape(shape, left * right if rows[1] == 1 else left @ right),
        lambda: in_shape(shape[1:], bind(ROWS_PRODUCT, left.transpose(1, 2), right)),
    )


# `a.T @ b`, where all axes but the last count as rows.
ROWS_PRODUCT: Primitive = Primitive(
    "rows_product",
    lambda op, a, b: a.with_shape((a.shape[-1], b.shape[-1])),
    Kernel("linear_weight_backward"),
    batch=_batch_rows_product,
    defers=True,
    may_use_bf16=True,
    decompose=_rows_product,
)
MATMUL = Holomorphic(
    "matmul",
    _infer_matmul,
    Kernel("matmul", reference_matmul, reads_narrow=(1,)),
    [_left_vjp, _right_vjp],
    jvp=[multilinear],
    batch=_batch_matmul,
    defers=True,
    may_use_bf16=True,
)


@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, P], b: Tensor[tuple[K, N], E, D, NoneTape], /
) -> Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, NoneTape], b: Tensor[tuple[K, N], E, D, P], /
) -> Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, P], b: Tensor[tuple[K, N], E, D, P], /
) -> Tensor[tuple[*Batch, N], E, D, P]: ...
@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, Any], b: Tensor[tuple[K, N], E, D, Any], /
) -> Tensor[tuple[*Batch, N], E, D, Any]: ...
@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, Any], b: Tensor[tuple[K], E, D, Any], /
) -> Tensor[tuple[*Batch], E, D, Any]: ...
@overload
def matmul(
    a: Tensor[tuple[*Batch, K], E, D, Any], b: Tensor[tuple[*Stack, M, K, N], E, D, Any], /
) -> Tensor[AnyShape, E, D, Any]: ...
def matmul(a: AnyTensor, b: AnyTensor, /) -> AnyTensor:
    """Computes the matrix product `a @ b` of vectors, matrices or batches of matrices.

    Args:
        a: A `Float`, `Int` or `Complex` tensor of shape `(..., m, k)`, or a vector of shape `(k,)`.
        b: A tensor of the same dtype and of shape `(..., k, n)`, or a vector of shape `(k,)`.

    Returns:
        A tensor of shape `(..., m, n)`, whose leading axes are those of `a` and `b` broadcast
        together. It has no `m` if `a` is a vector, and no `n` if `b` is one.

    >>> sg.matmul(sg.ones((8, 2, 3)), sg.ones((3, 5))).shape
    (8, 2, 5)
    >>> sg.matmul(sg.tensor([1, 2]), sg.tensor([3, 4])).item()
    11
    """
    return bind(MATMUL, a, b)


def _infer_outer(op: str, a: TensorSpec, b: TensorSpec) -> Inferred:
    both = alike(op, a, b)
    dtypes.arithmetic(op, both.dtype)
    return both.with_shape(shapes.outer(a.shape, b.shape))


_OUTER = Holomorphic(
    "outer",
    _infer_outer,
    Kernel("outer"),
    [lambda g, b: g @ b, lambda g, a: a @ g],
    jvp=[multilinear],
    decompose=lambda a, b: a.unsqueeze(1) * b.unsqueeze(0),
)


def outer(
    a: Tensor[tuple[M], E, D, Any], b: Tensor[tuple[N], E, D, Any], /
) -> Tensor[tuple[M, N], E, D, Any]:
    """Computes the outer product of two vectors, `out[i, j] = a[i] * b[j]`.

    Args:
        a: A `Float`, `Int` or `Complex` tensor of shape `(m,)`.
        b: A tensor of the same dtype and of shape `(n,)`.

    Returns:
        A tensor of shape `(m, n)`.

    >>> sg.outer(sg.tensor([1, 2]), sg.tensor([1, 10, 100])).tolist()
    [[1, 10, 100], [2, 20, 200]]
    """
    return bind(_OUTER, a, b)
