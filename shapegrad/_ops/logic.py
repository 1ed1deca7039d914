"""Comparisons, tests and bitwise operations. None has a derivative."""

from __future__ import annotations

from typing import Any

from shapegrad._backends.backend import Array, Namespace, Run
from shapegrad._core.bind import bind
from shapegrad._core.numbers import Scalar
from shapegrad._core.primitive import Primitive
from shapegrad._core.value import checked_tensor
from shapegrad._ops.families import Unary, binary
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DTypeRule, bool_
from shapegrad._types.annotations import AnyShape, D, E, P, S, Tensor

__all__ = ["allclose", "eq", "isclose", "isfinite", "isinf", "isnan", "ne"]


_ANY_NUMBER = dtypes.or_complex(dtypes.computable)


def _comparison(name: str, forward: Run, takes: DTypeRule = dtypes.computable) -> Primitive:
    return binary(name, forward, takes=takes, gives=bool_)


def _count(xp: Namespace, op: str, count: Array) -> Array:
    if xp.any(count < 0):
        raise ValueError(f"{op}: the count is negative: shift the other way")
    return count


LT = _comparison("lt", lambda xp, a, b: xp.less(a, b))
LE = _comparison("le", lambda xp, a, b: xp.less_equal(a, b))
GT = _comparison("gt", lambda xp, a, b: xp.greater(a, b))
GE = _comparison("ge", lambda xp, a, b: xp.greater_equal(a, b))
EQ = _comparison("eq", lambda xp, a, b: xp.equal(a, b), _ANY_NUMBER)
NE = _comparison("ne", lambda xp, a, b: xp.not_equal(a, b), _ANY_NUMBER)

AND = binary("and", lambda xp, a, b: a & b, takes=dtypes.bits)
OR = binary("or", lambda xp, a, b: a | b, takes=dtypes.bits)
XOR = binary("xor", lambda xp, a, b: a ^ b, takes=dtypes.bits)
INVERT = Unary("invert", lambda xp, x: ~x, None, dtypes.bits)
LSHIFT = binary("lshift", lambda xp, a, b: a << _count(xp, "lshift", b), takes=dtypes.integral)
RSHIFT = binary("rshift", lambda xp, a, b: a >> _count(xp, "rshift", b), takes=dtypes.integral)


def eq(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any] | Scalar, /
) -> Tensor[AnyShape, bool_, D, Any]:
    """Computes `a == b` for each pair of elements. A NaN equals nothing, not even itself.

    Args:
        a: A `Float`, `Int`, `Bool` or `Complex` tensor.
        b: A tensor of the same dtype that broadcasts with `a`, or a number.

    Returns:
        A `bool_` tensor of the shape that `a` and `b` broadcast to.

    >>> sg.tensor([1, 2, 3]).eq(2).tolist()
    [False, True, False]
    """
    return bind(EQ, checked_tensor("eq", a), b)


def ne(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any] | Scalar, /
) -> Tensor[AnyShape, bool_, D, Any]:
    """Computes `a != b` for each pair of elements. A NaN differs from everything, even itself.

    Args:
        a: A `Float`, `Int`, `Bool` or `Complex` tensor.
        b: A tensor of the same dtype that broadcasts with `a`, or a number.

    Returns:
        A `bool_` tensor of the shape that `a` and `b` broadcast to.

    >>> sg.tensor([1, 2, 3]).ne(2).tolist()
    [True, False, True]
    """
    return bind(NE, checked_tensor("ne", a), b)


def _is_close(
    xp: Namespace, a: Array, b: Array, rtol: float, atol: float, equal_nan: bool
) -> Array:
    close = (a == b) | (xp.isfinite(b) & (xp.abs(a - b) <= atol + rtol * xp.abs(b)))
    return close | (xp.isnan(a) & xp.isnan(b)) if equal_nan else close


_ISCLOSE = binary("isclose", _is_close, takes=dtypes.inexact, gives=bool_)


def isclose(
    a: Tensor[Any, E, D, Any],
    b: Tensor[Any, E, D, Any] | Scalar,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Tensor[AnyShape, bool_, D, Any]:
    """Tests whether `abs(a - b) <= atol + rtol * abs(b)` for each pair of elements.

    An infinity is close only to the same infinity.

    Args:
        a: A `Float` or `Complex` tensor.
        b: The reference: a tensor of the same dtype that broadcasts with `a`, or a number.
        rtol: The tolerance relative to `abs(b)`, at least 0.
        atol: The absolute tolerance, at least 0.
        equal_nan: Whether two NaNs are close. Otherwise a NaN is close to nothing.

    Returns:
        A `bool_` tensor of the shape that `a` and `b` broadcast to.

    >>> sg.isclose(sg.tensor([1.000001, 1.001]), 1.0).tolist()
    [True, False]
    """
    a = checked_tensor("isclose", a)
    return bind(_ISCLOSE, a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)


def allclose(
    a: Tensor[Any, E, D, Any],
    b: Tensor[Any, E, D, Any] | Scalar,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> bool:
    """Tests whether `abs(a - b) <= atol + rtol * abs(b)` for all elements, as `isclose` does for
    each.

    Args:
        a: A `Float` or `Complex` tensor.
        b: The reference: a tensor of the same dtype that broadcasts with `a`, or a number.
        rtol: The tolerance relative to `abs(b)`, at least 0.
        atol: The absolute tolerance, at least 0.
        equal_nan: Whether two NaNs are close. Otherwise a NaN is close to nothing.

    Returns:
        A Python `bool`.

    >>> x = sg.tensor([1.0, 1.001])
    >>> sg.allclose(x, 1.0), sg.allclose(x, 1.0, atol=0.01)
    (False, True)
    """
    op = "allclose"
    a = checked_tensor(op, a)
    return bool(bind(_ISCLOSE, a, b, name=op, rtol=rtol, atol=atol, equal_nan=equal_nan).all())


_ISNAN = Unary("isnan", lambda xp, x: xp.isnan(x), None, _ANY_NUMBER, bool_)


def isnan(x: Tensor[S, E, D, P], /) -> Tensor[S, bool_, D, P]:
    """Tests whether each element is NaN.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.

    Returns:
        A `bool_` tensor with the shape of `x`.

    >>> sg.tensor([1.0, np.inf, np.nan]).isnan().tolist()
    [False, False, True]
    """
    return bind(_ISNAN, x)


_ISINF = Unary("isinf", lambda xp, x: xp.isinf(x), None, _ANY_NUMBER, bool_)


def isinf(x: Tensor[S, E, D, P], /) -> Tensor[S, bool_, D, P]:
    """Tests whether each element is positive or negative infinity.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.

    Returns:
        A `bool_` tensor with the shape of `x`.

    >>> sg.tensor([1.0, -np.inf, np.nan]).isinf().tolist()
    [False, True, False]
    """
    return bind(_ISINF, x)


_ISFINITE = Unary("isfinite", lambda xp, x: xp.isfinite(x), None, _ANY_NUMBER, bool_)


def isfinite(x: Tensor[S, E, D, P], /) -> Tensor[S, bool_, D, P]:
    """Tests whether each element is neither infinite nor NaN.

    Args:
        x: A `Float`, `Int`, `Bool` or `Complex` tensor of any shape.

    Returns:
        A `bool_` tensor with the shape of `x`.

    >>> sg.tensor([1.0, np.inf, np.nan]).isfinite().tolist()
    [True, False, False]
    """
    return bind(_ISFINITE, x)
