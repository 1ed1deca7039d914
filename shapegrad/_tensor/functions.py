"""The methods of `Tensor` as functions, and those operations that may start with a scalar."""

from typing import Any, Literal, TypeVar, overload

from shapegrad._ops import select
from shapegrad._ops.operands import Scalar
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.shapes import Axes, Sizes
from shapegrad._tensor.annotations import (
    AnyShape,
    Batch,
    D,
    E,
    F,
    GivenShape,
    K,
    M,
    N,
    P,
    S,
    Stack,
    typed_like,
)
from shapegrad._tensor.tapes import NoneTape
from shapegrad._tensor.tensor import AnyTensor, Tensor, operand, unwrap

_X = TypeVar("_X")


def _checked(op: str, x: _X) -> _X:
    unwrap(op, x)
    return x


def abs(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("abs", x).abs()


def square(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("square", x).square()


def sqrt(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("sqrt", x).sqrt()


def exp(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("exp", x).exp()


def log(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("log", x).log()


def erf(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("erf", x).erf()


def tanh(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("tanh", x).tanh()


def relu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("relu", x).relu()


def sigmoid(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("sigmoid", x).sigmoid()


def silu(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("silu", x).silu()


def softplus(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("softplus", x).softplus()


def contiguous(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("contiguous", x).contiguous()


def copy(x: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]:
    return _checked("copy", x).copy()


def leaky_relu(x: Tensor[S, E, D, P], /, negative_slope: float = 0.01) -> Tensor[S, E, D, P]:
    return _checked("leaky_relu", x).leaky_relu(negative_slope)


def gelu(
    x: Tensor[S, E, D, P], /, approximate: Literal["none", "tanh"] = "none"
) -> Tensor[S, E, D, P]:
    return _checked("gelu", x).gelu(approximate)


def softmax(x: Tensor[S, E, D, P], /, axis: int = -1) -> Tensor[S, E, D, P]:
    return _checked("softmax", x).softmax(axis)


def log_softmax(x: Tensor[S, E, D, P], /, axis: int = -1) -> Tensor[S, E, D, P]:
    return _checked("log_softmax", x).log_softmax(axis)


def astype(x: Tensor[S, Any, D, P], /, dtype: type[E]) -> Tensor[S, E, D, P]:
    return _checked("astype", x).astype(dtype)


def to(x: Tensor[S, E, Any, P], /, device: D) -> Tensor[S, E, D, P]:
    return _checked("to", x).to(device)


def reshape(x: Tensor[Any, E, D, P], /, shape: Sizes) -> Tensor[GivenShape, E, D, P]:
    return _checked("reshape", x).reshape(shape)


def flatten(
    x: Tensor[Any, E, D, P], /, start_axis: int = 0, end_axis: int = -1
) -> Tensor[AnyShape, E, D, P]:
    return _checked("flatten", x).flatten(start_axis, end_axis)


def squeeze(x: Tensor[Any, E, D, P], /, axis: Axes = None) -> Tensor[AnyShape, E, D, P]:
    return _checked("squeeze", x).squeeze(axis)


def unsqueeze(x: Tensor[Any, E, D, P], /, axis: int) -> Tensor[AnyShape, E, D, P]:
    return _checked("unsqueeze", x).unsqueeze(axis)


def transpose(x: Tensor[Any, E, D, P], /, a: int, b: int) -> Tensor[AnyShape, E, D, P]:
    return _checked("transpose", x).transpose(a, b)


def permute(x: Tensor[Any, E, D, P], /, axes: tuple[int, ...]) -> Tensor[AnyShape, E, D, P]:
    return _checked("permute", x).permute(axes)


def broadcast_to(x: Tensor[Any, E, D, P], /, shape: Sizes) -> Tensor[GivenShape, E, D, P]:
    return _checked("broadcast_to", x).broadcast_to(shape)


@overload
def sum(
    x: Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], F, D, P]: ...
@overload
def sum(
    x: Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, F, D, P]: ...
@overload
def sum(
    x: Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, Any, D, P]: ...
def sum(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    return _checked("sum", x).sum(axis, keepdims)


@overload
def mean(
    x: Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> Tensor[tuple[()], E, D, P]: ...
@overload
def mean(
    x: Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> Tensor[AnyShape, E, D, P]: ...
def mean(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    return _checked("mean", x).mean(axis, keepdims)


@typed_like(mean)
def max(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    return _checked("max", x).max(axis, keepdims)


@typed_like(mean)
def min(x: AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> AnyTensor:
    return _checked("min", x).min(axis, keepdims)


def argmax(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> Tensor[AnyShape, i64, D, P]:
    return _checked("argmax", x).argmax(axis, keepdims)


def argmin(
    x: Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> Tensor[AnyShape, i64, D, P]:
    return _checked("argmin", x).argmin(axis, keepdims)


def eq(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any] | Scalar, /
) -> Tensor[AnyShape, bool_, D, Any]:
    return Tensor(select.eq(unwrap("eq", a), operand(b)))


def ne(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any] | Scalar, /
) -> Tensor[AnyShape, bool_, D, Any]:
    return Tensor(select.ne(unwrap("ne", a), operand(b)))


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
    return _checked("matmul", a).matmul(b)


@overload
def maximum(a: Tensor[S, E, D, P], b: Scalar, /) -> Tensor[S, E, D, P]: ...
@overload
def maximum(a: Scalar, b: Tensor[S, E, D, P], /) -> Tensor[S, E, D, P]: ...
@overload
def maximum(
    a: Tensor[Any, E, D, Any], b: Tensor[Any, E, D, Any], /
) -> Tensor[AnyShape, E, D, Any]: ...
def maximum(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """The larger of each pair. A tie splits the gradient."""
    return Tensor(select.maximum(operand(a), operand(b)))


@typed_like(maximum)
def minimum(a: AnyTensor | Scalar, b: AnyTensor | Scalar, /) -> AnyTensor:
    """The smaller of each pair. A tie splits the gradient."""
    return Tensor(select.minimum(operand(a), operand(b)))


def where(
    condition: Tensor[Any, bool_, D, Any], a: AnyTensor | Scalar, b: AnyTensor | Scalar, /
) -> Tensor[AnyShape, Any, D, Any]:
    """`a` where the condition holds, and `b` elsewhere."""
    return Tensor(select.where(unwrap("where", condition), operand(a), operand(b)))
