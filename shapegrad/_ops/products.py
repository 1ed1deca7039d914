"""Matrix products."""

import math

from shapegrad._autodiff.record import Edge, fused, record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Kernel, Namespace, kernel
from shapegrad._ops.arithmetic import mul
from shapegrad._ops.broadcast import SUM, sum_to
from shapegrad._ops.move import RESHAPE, in_shape, transpose
from shapegrad._ops.operands import check_alike, remembered
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.shapes import Shape, Sizes

_MATMUL = Kernel("matmul", lambda xp, a, b: xp.matmul(a, b))
_LINEAR_WEIGHT_BACKWARD = Kernel("linear_weight_backward")
_matmul_rule, _linear_rule = remembered(shapes.matmul), remembered(shapes.linear)


def matmul(a: Value, b: Value) -> Value:
    check_alike("matmul", a, b)
    dtypes.numeric("matmul", a.dtype)
    a_shape, b_shape = a.shape, b.shape
    shape = _matmul_rule(a_shape, b_shape)
    if len(a_shape) == 1 or len(b_shape) == 1:
        return _with_vector(a, b, shape)
    return record(
        "matmul",
        Value(a.backend.run(_MATMUL, a.data, b.data), a.backend),
        (a, lambda g: _left_gradient(g, b, a_shape)),
        (b, lambda g: _right_gradient(g, a, b_shape)),
    )


def _left_gradient(g: Value, b: Value, a_shape: Sizes) -> Value:
    return sum_to(matmul(g, transpose(b, -2, -1)), a_shape)


def _right_gradient(g: Value, a: Value, b_shape: Sizes) -> Value:
    if len(b_shape) == 2:  # one product over all rows, and not one for each in the batch
        return _rows_product(a, g)
    return sum_to(matmul(transpose(a, -2, -1), g), b_shape)


def _with_vector(a: Value, b: Value, shape: Shape) -> Value:
    """A vector is a row on the left, and a column on the right."""
    a_shape, b_shape, run = a.shape, b.shape, a.backend.run
    rows = (1, *a_shape) if len(a_shape) == 1 else a_shape
    columns = (*b_shape, 1) if len(b_shape) == 1 else b_shape
    product = run(_MATMUL, run(RESHAPE, a.data, rows), run(RESHAPE, b.data, columns))
    full = product.shape

    def a_rule(g: Value) -> Value:
        return in_shape(a_shape, _left_gradient(in_shape(full, g), in_shape(columns, b), rows))

    def b_rule(g: Value) -> Value:
        return in_shape(b_shape, _right_gradient(in_shape(full, g), in_shape(rows, a), columns))

    return record(
        "matmul", Value(run(RESHAPE, product, shape), a.backend), (a, a_rule), (b, b_rule)
    )


def _rows_product(a: Value, b: Value) -> Value:
    """`a.T @ b`, where all axes but the last count as rows."""
    count = math.prod(a.shape[:-1])
    a, b = in_shape((count, a.shape[-1]), a), in_shape((count, b.shape[-1]), b)
    return matmul(transpose(a, 0, 1), b)


@kernel("linear")
def _LINEAR(xp: Namespace, x: Array, weight: Array, bias: Array | None = None) -> Array:
    product = xp.matmul(x, weight.T)
    return product if bias is None else product + bias


def weight_gradient(g: Value, x: Value) -> Value:
    return fused(_LINEAR_WEIGHT_BACKWARD, g, x.data) or _rows_product(g, x)


def summed_rows(g: Value) -> Value:
    return fused(SUM, g, (*range(len(g.shape) - 1),), False) or sum_to(g, g.shape[-1:])


def linear(x: Value, weight: Value, bias: Value | None, op: str = "linear") -> Value:
    check_alike(op, x, weight)
    dtypes.floating(op, x.dtype)
    _linear_rule(op, x.shape, weight.shape, None if bias is None else bias.shape)
    kept = x.kept()
    edges: list[Edge] = [
        (x, lambda g: fused(_MATMUL, g, weight.data) or matmul(g, weight)),
        (weight, lambda g: weight_gradient(g, kept())),
    ]
    if bias is not None:
        check_alike(op, x, bias)
        edges.append((bias, summed_rows))
    data = x.backend.run(_LINEAR, x.data, weight.data, None if bias is None else bias.data)
    return record("linear", Value(data, x.backend), *edges)


def outer(a: Value, b: Value) -> Value:
    check_alike("outer", a, b)
    dtypes.numeric("outer", a.dtype)
    shapes.outer(a.shape, b.shape)
    out = unrecorded(lambda: mul(in_shape((*a.shape, 1), a), in_shape((1, *b.shape), b)))
    return record("outer", out, (a, lambda g: matmul(g, b)), (b, lambda g: matmul(a, g)))
