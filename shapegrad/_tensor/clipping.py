"""Measuring and limiting a set of gradients. The results are new tensors: none is written to."""

from __future__ import annotations

from collections.abc import Sequence

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.primitive import Primitive
from shapegrad._ops.create import zeros
from shapegrad._rules.dtypes import f64
from shapegrad._types.annotations import AnyTensor


@kernel("sum_of_squares")
def _KERNEL(xp: Namespace, arrays: list[Array]) -> Array:
    """In f64: the gradients that most need clipping have squares beyond f32."""
    return sum(xp.einsum("i,i->", x.ravel(), x.ravel(), dtype=xp.float64) for x in arrays)


_SUM_OF_SQUARES = Primitive(
    "sum_of_squares",
    lambda op, *all: all[0].with_shape(()).with_dtype(f64),
    _KERNEL,
    makes_data=True,
)


def norm(values: Sequence[AnyTensor]) -> AnyTensor:
    """The Euclidean norm of all elements together, in the first value's dtype and device."""
    if not values:
        return zeros(())
    first, *others = [
        bind(_SUM_OF_SQUARES, *(x for x in values if x._spec.backend is backend))
        for backend in dict.fromkeys(x._spec.backend for x in values)
    ]
    return _like(values[0], sum((_like(first, term) for term in others), first).sqrt())


def to_norm(values: Sequence[AnyTensor], current: AnyTensor, limit: float) -> list[AnyTensor]:
    scale = (current > limit).where(limit / current, 1)
    return [x * _like(x, scale) for x in values]


def _like(model: AnyTensor, x: AnyTensor) -> AnyTensor:
    if x._spec.dtype is model._spec.dtype and x._spec.backend is model._spec.backend:
        return x
    return x.astype(model.dtype).to(model.device)
