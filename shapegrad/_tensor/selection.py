"""Comparing, and choosing between elements."""

from __future__ import annotations

from typing import Any, overload

from shapegrad._ops import activations, logic, reduce, select
from shapegrad._ops.operands import Scalar
from shapegrad._rules.dtypes import bool_
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import AnyShape, D, E, P, S, typed_like
from shapegrad._tensor.tapes import NoneTape


def eq(
    a: t.Tensor[Any, E, D, Any], b: t.Tensor[Any, E, D, Any] | Scalar, /
) -> t.Tensor[AnyShape, bool_, D, Any]:
    return t.Tensor(logic.eq(t.unwrap("eq", a), t.operand(b)))


def ne(
    a: t.Tensor[Any, E, D, Any], b: t.Tensor[Any, E, D, Any] | Scalar, /
) -> t.Tensor[AnyShape, bool_, D, Any]:
    return t.Tensor(logic.ne(t.unwrap("ne", a), t.operand(b)))


def isclose(
    a: t.Tensor[Any, E, D, Any],
    b: t.Tensor[Any, E, D, Any] | Scalar,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> t.Tensor[AnyShape, bool_, D, Any]:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, element by element."""
    return t.Tensor(logic.isclose("isclose", t.unwrap("isclose", a), t.operand(b), rtol, atol))


def allclose(
    a: t.Tensor[Any, E, D, Any],
    b: t.Tensor[Any, E, D, Any] | Scalar,
    /,
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> bool:
    """Whether `isclose` holds for every element."""
    close = logic.isclose("allclose", t.unwrap("allclose", a), t.operand(b), rtol, atol)
    return bool(t.Tensor(reduce.all(close, None, False)))


def isnan(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, bool_, D, P]:
    return t.Tensor(logic.isnan(t.unwrap("isnan", x)))


def isinf(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, bool_, D, P]:
    return t.Tensor(logic.isinf(t.unwrap("isinf", x)))


def isfinite(x: t.Tensor[S, E, D, P], /) -> t.Tensor[S, bool_, D, P]:
    return t.Tensor(logic.isfinite(t.unwrap("isfinite", x)))


@overload
def maximum(a: t.Tensor[S, E, D, P], b: Scalar, /) -> t.Tensor[S, E, D, P]: ...
@overload
def maximum(a: Scalar, b: t.Tensor[S, E, D, P], /) -> t.Tensor[S, E, D, P]: ...
@overload
def maximum(
    a: t.Tensor[Any, E, D, Any], b: t.Tensor[Any, E, D, Any], /
) -> t.Tensor[AnyShape, E, D, Any]: ...
def maximum(a: t.AnyTensor | Scalar, b: t.AnyTensor | Scalar, /) -> t.AnyTensor:
    """The larger of each pair. A tie splits the gradient."""
    return t.Tensor(select.maximum(t.operand(a), t.operand(b)))


@typed_like(maximum)
def minimum(a: t.AnyTensor | Scalar, b: t.AnyTensor | Scalar, /) -> t.AnyTensor:
    """The smaller of each pair. A tie splits the gradient."""
    return t.Tensor(select.minimum(t.operand(a), t.operand(b)))


def where(
    condition: t.Tensor[Any, bool_, D, Any], a: t.AnyTensor | Scalar, b: t.AnyTensor | Scalar, /
) -> t.Tensor[AnyShape, Any, D, Any]:
    """`a` where the condition holds, and `b` elsewhere."""
    return t.Tensor(select.where(t.unwrap("where", condition), t.operand(a), t.operand(b)))


@overload
def masked_fill(
    x: t.Tensor[S, E, D, P], /, mask: t.Tensor[Any, bool_, D, NoneTape], value: Scalar
) -> t.Tensor[S, E, D, P]: ...
@overload
def masked_fill(
    x: t.Tensor[S, E, D, Any],
    /,
    mask: t.Tensor[Any, bool_, D, Any],
    value: t.Tensor[Any, E, D, Any] | Scalar,
) -> t.Tensor[S, E, D, Any]: ...
def masked_fill(x: t.AnyTensor, /, mask: t.AnyTensor, value: t.AnyTensor | Scalar) -> t.AnyTensor:
    """`x`, with `value` where the mask is true. The mask broadcasts to `x`."""
    op = "masked_fill"
    return t.Tensor(select.masked_fill(t.unwrap(op, x), t.unwrap(op, mask), t.operand(value)))


@overload
def clip(
    x: t.Tensor[S, E, D, P], /, min: Scalar | None = None, max: Scalar | None = None
) -> t.Tensor[S, E, D, P]: ...
@overload
def clip(
    x: t.Tensor[S, E, D, Any],
    /,
    min: t.Tensor[Any, E, D, Any] | Scalar | None = None,
    max: t.Tensor[Any, E, D, Any] | Scalar | None = None,
) -> t.Tensor[S, E, D, Any]: ...
def clip(
    x: t.AnyTensor,
    /,
    min: t.AnyTensor | Scalar | None = None,
    max: t.AnyTensor | Scalar | None = None,
) -> t.AnyTensor:
    """`x`, kept from `min` to `max`. At a bound the gradient is 1."""
    low, high = (None if bound is None else t.operand(bound) for bound in (min, max))
    return t.Tensor(select.clip(t.unwrap("clip", x), low, high))


def prelu(x: t.Tensor[S, E, D, Any], /, weight: t.Tensor[Any, E, D, Any]) -> t.Tensor[S, E, D, Any]:
    """`leaky_relu` with a tensor of slopes. A vector has one for each channel, along axis 1;
    any other shape broadcasts."""
    return t.Tensor(activations.prelu(t.unwrap("prelu", x), t.unwrap("prelu", weight)))
