"""Measuring and limiting a set of gradients. The results are new values: none is written to."""

import functools
from collections.abc import Sequence

from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._backends.cpu import CPU
from shapegrad._ops.arithmetic import add, div, mul
from shapegrad._ops.create import full
from shapegrad._ops.logic import gt
from shapegrad._ops.move import astype, to
from shapegrad._ops.select import clip, where
from shapegrad._ops.unary import sqrt
from shapegrad._rules.dtypes import f32


@kernel("sum_of_squares")
def _SUM_OF_SQUARES(xp: Namespace, arrays: list[Array]) -> Array:
    """In f64: the gradients that most need clipping have squares beyond f32."""
    return sum(xp.einsum("i,i->", x.ravel(), x.ravel(), dtype=xp.float64) for x in arrays)


def norm(values: Sequence[Value]) -> Value:
    """The Euclidean norm of all elements together, in the first value's dtype and device."""
    if not values:
        return full("norm", (), 0, f32, CPU)
    squares = [
        Value(
            backend.run(_SUM_OF_SQUARES, [x.data for x in values if x.backend is backend]), backend
        )
        for backend in dict.fromkeys(x.backend for x in values)
    ]
    total = functools.reduce(add, (_like(squares[0], term) for term in squares))
    return _like(values[0], sqrt(total))


def to_norm(values: Sequence[Value], current: Value, limit: float) -> list[Value]:
    scale = where(gt(current, limit), div(limit, current), 1)
    return [mul(x, _like(x, scale)) for x in values]


def to_range(values: Sequence[Value], limit: float) -> list[Value]:
    return [clip(x, -limit, limit) for x in values]


def _like(model: Value, x: Value) -> Value:
    if x.dtype is model.dtype and x.backend is model.backend:
        return x
    return to(astype(x, model.dtype), model.backend)
