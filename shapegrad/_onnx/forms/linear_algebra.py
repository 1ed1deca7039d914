"""Linear systems, which ONNX has no operators for. Each is a loop over the columns, in `f64`.

A singular matrix, for which the library mostly raises an error, gives infinities or NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F64, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    arange,
    concat,
    expand,
    flip,
    full,
    is_finite,
    matrix_transpose,
    maximum,
    narrow,
    reduce,
    squeeze,
    take_along,
    unsqueeze,
    where,
)


def _for_each_column(size: Any, step: Callable[..., Sequence[Wire]], *state: Wire) -> list[Any]:
    graph = state[0].graph
    first = graph.constant(0, I64)
    _, *final = graph.loop(
        lambda k, *_: k < size, lambda k, *x: [k + 1, *step(k, *x)], first, *state
    )
    return final


def _row(x: Wire, k: Wire) -> Any:
    return x.apply("Gather", unsqueeze(k, 0), axis=-2)


def _column(x: Wire, k: Wire) -> Any:
    return x.apply("Gather", unsqueeze(k, 0), axis=-1)


def _row_numbers(graph: Graph, size: Any) -> Any:
    return unsqueeze(arange(graph, size), 1)


def _identity(graph: Graph, size: Any) -> Any:
    return (_row_numbers(graph, size) == arange(graph, size)).astype(F64)


def _eliminated(a: Wire, b: Wire | None, shape: Sizes) -> list[Any]:
    """Gauss-Jordan elimination with partial pivoting, for a `b` of this shape. It gives the
    solution, and the sign and the logarithm of the determinant."""
    graph, (*batch, size, count) = a.graph, shape
    rows, both = _row_numbers(graph, size), expand(a.astype(F64), (*batch, size, size))
    both = both if b is None else concat([both, expand(b.astype(F64), shape)], -1)

    def step(k: Wire, both: Wire, sign: Wire, logarithm: Wire) -> list[Wire]:
        best = where(rows >= k, xp.abs(_column(both, k)), -1).apply("ArgMax", axis=-2, dtype=I64)
        order = where(rows == k, best, where(rows == best, k, rows))
        both = take_along(both, expand(order, (*batch, size, size + count)), -2)
        pivot = _column(_row(both, k), k)
        row = _row(both, k) / (pivot if b is not None else where(pivot == 0, 1, pivot))
        both = where(rows == k, row, both - _column(both, k) * row)
        sign = sign * xp.sign(pivot) * where(best == k, 1, -1)
        return [both, sign, logarithm + xp.log(xp.abs(pivot))]

    start = (full(graph, (*batch, 1, 1), n, F64) for n in (1, 0))
    both, *determinant = _for_each_column(size, step, both, *start)
    return [narrow(both, -1, size), *(squeeze(x, -2, -1) for x in determinant)]


@form("lu")
def _factors(a: Wire, *, call: Call) -> Any:
    """Like the reference kernel, it leaves the work to whatever takes the factors."""
    return [a, full(a.graph, call.outputs[1].shape, -1, I64)]


@form("solve")
def _solve(
    a: Wire, b: Wire, *_: Wire, transposes: bool, shapes: Sequence[Sizes], out: Sizes
) -> Any:
    return _eliminated(matrix_transpose(a, len(shapes[0])) if transposes else a, b, out)[0]


@form("inv")
def _inverse(a: Wire, *_: Wire, out: Sizes) -> Any:
    return _eliminated(a, _identity(a.graph, out[-1]), out)[0]


@form("slogdet")
def _slogdet(a: Wire, *_: Wire, shapes: Sequence[Sizes]) -> Any:
    _, sign, logarithm = _eliminated(a, None, (*shapes[0][:-1], 0))
    is_bad = reduce("Sum", (~is_finite(a)).astype(F64), [-2, -1]) > 0
    return [where(is_bad, math.nan, x) for x in (logarithm, sign)]


@form("det")
def _det(a: Wire, *, shapes: Sequence[Sizes]) -> Any:
    logarithm, sign = _slogdet(a, shapes=shapes)
    return sign * xp.exp(logarithm)


@form("cofactors")
def _cofactors(a: Wire, *, out: Sizes) -> Any:
    """The gradient of `det`, from the inverse."""
    inverse, sign, logarithm = _eliminated(a, _identity(a.graph, out[-1]), out)
    return matrix_transpose(inverse, len(out)) * unsqueeze(sign * xp.exp(logarithm), -2, -1)


@form("solve_triangular")
def _substituted(a: Wire, b: Wire, *, lower: bool, unit: bool, out: Sizes) -> Any:
    a, b = a.astype(F64), expand(b.astype(F64), out)
    if not lower:
        a, b = flip(a, -2, -1), flip(b, -2)
    rows = _row_numbers(a.graph, out[-2])

    def step(k: Wire, x: Wire) -> list[Wire]:
        row = _row(x, k) if unit else _row(x, k) / _column(_row(a, k), k)
        return [where(rows == k, row, where(rows > k, x - _column(a, k) * row, x))]

    (x,) = _for_each_column(out[-2], step, b)
    return x if lower else flip(x, -2)


@form("cholesky")
def _cholesky(a: Wire, *, out: Sizes, graph: Graph) -> Any:
    """Only the lower triangle is read."""
    rows, columns = _row_numbers(graph, out[-1]), arange(graph, out[-1])

    def step(k: Wire, x: Wire) -> list[Wire]:
        column = where(rows >= k, _column(x, k) / xp.sqrt(_column(_row(x, k), k)), 0)
        rest = x - column * matrix_transpose(column, len(out))
        return [where(columns == k, column, where(columns > k, rest, x))]

    return _for_each_column(out[-1], step, a.astype(F64))


_TAYLOR_TERMS = 18  # enough for `f64` where the norm is at most 1


@form("matrix_exp")
def _matrix_exp(a: Wire, *, out: Sizes, graph: Graph) -> Any:
    """Taylor's series of the matrix halved until it is small, and then squared as often."""
    a, identity = a.astype(F64), _identity(graph, out[-1])
    norm = reduce("Sum", xp.abs(a), [-2, -1], True)
    halvings = xp.ceil(xp.log2(maximum(where(is_finite(norm), norm, 0), 1)))
    small, total = a / 2**halvings, identity
    for n in range(_TAYLOR_TERMS, 0, -1):
        total = identity + small @ total / n

    def step(k: Wire, x: Wire) -> list[Wire]:
        return [where(halvings > k, x @ x, x)]

    (result,) = _for_each_column(reduce("Max", halvings, range(len(out))).astype(I64), step, total)
    return where(is_finite(norm), result, math.nan)
