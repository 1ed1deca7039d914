"""Operations along axes. `axis=None` means all of them.

With `keepdims=True` the shape is declared `Any`, so that to pyright too, `x - x.mean(...)` has the
shape of `x`.
"""

from __future__ import annotations

from typing import Any, Literal, overload

from shapegrad._ops import broadcast, order, reduce, softmax as exponential, statistics
from shapegrad._rules.dtypes import bool_, i64
from shapegrad._rules.shapes import Axes
from shapegrad._tensor import tensor as t
from shapegrad._tensor.annotations import AnyShape, D, E, F, P, S


@overload
def sum(
    x: t.Tensor[Any, F, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> t.Tensor[Any, F, D, P]: ...
@overload
def sum(
    x: t.Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], F, D, P]: ...
@overload
def sum(
    x: t.Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, F, D, P]: ...
@overload
def sum(
    x: t.Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, Any, D, P]: ...
def sum(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """The sum. That of `Int` or `Bool` elements is `i64`."""
    return t.Tensor(broadcast.sum(t.unwrap("sum", x), axis, keepdims))


@overload
def prod(
    x: t.Tensor[Any, F, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], F, D, P]: ...
@overload
def prod(
    x: t.Tensor[Any, F, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, F, D, P]: ...
@overload
def prod(
    x: t.Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, Any, D, P]: ...
def prod(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """The product. That of `Int` or `Bool` elements is `i64`."""
    return t.Tensor(reduce.prod(t.unwrap("prod", x), axis, keepdims))


@overload
def mean(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> t.Tensor[Any, E, D, P]: ...
@overload
def mean(
    x: t.Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def mean(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, E, D, P]: ...
def mean(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    return t.Tensor(reduce.mean(t.unwrap("mean", x), axis, keepdims))


@overload
def max(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> t.Tensor[Any, E, D, P]: ...
@overload
def max(
    x: t.Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def max(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, E, D, P]: ...
def max(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """The largest element. Ties share the gradient, and a NaN wins."""
    return t.Tensor(reduce.max(t.unwrap("max", x), axis, keepdims))


@overload
def min(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> t.Tensor[Any, E, D, P]: ...
@overload
def min(
    x: t.Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def min(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, E, D, P]: ...
def min(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """The smallest element. Ties share the gradient, and a NaN wins."""
    return t.Tensor(reduce.min(t.unwrap("min", x), axis, keepdims))


@overload
def logsumexp(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True]
) -> t.Tensor[Any, E, D, P]: ...
@overload
def logsumexp(
    x: t.Tensor[Any, E, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def logsumexp(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, E, D, P]: ...
def logsumexp(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """`log(sum(exp(x)))`, without overflow."""
    return t.Tensor(exponential.logsumexp(t.unwrap("logsumexp", x), axis, keepdims))


@overload
def var(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> t.Tensor[Any, E, D, P]: ...
@overload
def var(
    x: t.Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def var(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> t.Tensor[AnyShape, E, D, P]: ...
def var(
    x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> t.AnyTensor:
    """The variance: the squared deviations, over their count less `ddof`."""
    return t.Tensor(statistics.var(t.unwrap("var", x), axis, keepdims, ddof))


@overload
def std(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ddof: float = 0
) -> t.Tensor[Any, E, D, P]: ...
@overload
def std(
    x: t.Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ddof: float = 0,
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def std(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> t.Tensor[AnyShape, E, D, P]: ...
def std(
    x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ddof: float = 0
) -> t.AnyTensor:
    """The square root of `var`. Where it is zero, so is the gradient."""
    return t.Tensor(statistics.std(t.unwrap("std", x), axis, keepdims, ddof))


@overload
def norm(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, *, keepdims: Literal[True], ord: float = 2
) -> t.Tensor[Any, E, D, P]: ...
@overload
def norm(
    x: t.Tensor[Any, E, D, P],
    /,
    axis: None = None,
    keepdims: Literal[False] = False,
    *,
    ord: float = 2,
) -> t.Tensor[tuple[()], E, D, P]: ...
@overload
def norm(
    x: t.Tensor[Any, E, D, P], /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> t.Tensor[AnyShape, E, D, P]: ...
def norm(
    x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False, *, ord: float = 2
) -> t.AnyTensor:
    """The vector norm over the axes, for `ord` from 1 to `inf`. At zero the gradient is zero."""
    return t.Tensor(statistics.norm(t.unwrap("norm", x), axis, keepdims, ord))


@overload
def any(
    x: t.Tensor[Any, Any, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], bool_, D, P]: ...
@overload
def any(
    x: t.Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, bool_, D, P]: ...
def any(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """Whether some element is true, or not zero."""
    return t.Tensor(reduce.any(t.unwrap("any", x), axis, keepdims))


@overload
def all(
    x: t.Tensor[Any, Any, D, P], /, axis: None = None, keepdims: Literal[False] = False
) -> t.Tensor[tuple[()], bool_, D, P]: ...
@overload
def all(
    x: t.Tensor[Any, Any, D, P], /, axis: Axes = None, keepdims: bool = False
) -> t.Tensor[AnyShape, bool_, D, P]: ...
def all(x: t.AnyTensor, /, axis: Axes = None, keepdims: bool = False) -> t.AnyTensor:
    """Whether every element is true, or not zero."""
    return t.Tensor(reduce.all(t.unwrap("all", x), axis, keepdims))


def argmax(
    x: t.Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> t.Tensor[AnyShape, i64, D, P]:
    """The index of the first largest element."""
    return t.Tensor(reduce.argmax(t.unwrap("argmax", x), axis, keepdims))


def argmin(
    x: t.Tensor[Any, Any, D, P], /, axis: int | None = None, keepdims: bool = False
) -> t.Tensor[AnyShape, i64, D, P]:
    """The index of the first smallest element."""
    return t.Tensor(reduce.argmin(t.unwrap("argmin", x), axis, keepdims))


def softmax(x: t.Tensor[S, E, D, P], /, axis: int = -1) -> t.Tensor[S, E, D, P]:
    return t.Tensor(exponential.softmax(t.unwrap("softmax", x), axis))


def log_softmax(x: t.Tensor[S, E, D, P], /, axis: int = -1) -> t.Tensor[S, E, D, P]:
    return t.Tensor(exponential.log_softmax(t.unwrap("log_softmax", x), axis))


@overload
def cumsum(x: t.Tensor[S, F, D, P], /, axis: int) -> t.Tensor[S, F, D, P]: ...
@overload
def cumsum(
    x: t.Tensor[Any, Any, D, P], /, axis: int | None = None
) -> t.Tensor[AnyShape, Any, D, P]: ...
def cumsum(x: t.AnyTensor, /, axis: int | None = None) -> t.AnyTensor:
    """The running sum along `axis`, or through the flattened tensor."""
    return t.Tensor(reduce.cumsum(t.unwrap("cumsum", x), axis))


def sort(
    x: t.Tensor[S, E, D, P], /, axis: int = -1, descending: bool = False
) -> tuple[t.Tensor[S, E, D, P], t.Tensor[S, i64, D, P]]:
    """The values in order, and their indices. Equal values keep their order; NaN is largest."""
    values, indices = order.sort(t.unwrap("sort", x), axis, descending)
    return t.Tensor(values), t.Tensor(indices)


def topk(
    x: t.Tensor[Any, E, D, P], /, k: int, axis: int = -1, largest: bool = True
) -> tuple[t.Tensor[AnyShape, E, D, P], t.Tensor[AnyShape, i64, D, P]]:
    """The `k` largest values in order, and their indices.

    >>> [part.tolist() for part in sg.tensor([1, 7, 3]).topk(2)]
    [[7, 3], [1, 2]]
    """
    values, indices = order.topk(t.unwrap("topk", x), k, axis, largest)
    return t.Tensor(values), t.Tensor(indices)
