"""Measuring and limiting a set of gradients. The results are new tensors: none is written to."""

from __future__ import annotations

from collections.abc import Sequence

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.bind import bind
from shapegrad._core.memory import is_plain
from shapegrad._core.primitive import Primitive
from shapegrad._ops.create import zeros
from shapegrad._ops.join import stack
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
    return like(values[0], _wide_norm(values)) if values else zeros(())


def to_norm(values: Sequence[AnyTensor], limit: float) -> tuple[list[AnyTensor], AnyTensor]:
    """The values, scaled to a norm of at most `limit`, and their `norm` before."""
    if not values:
        return [], norm(values)
    before = _wide_norm(values)
    scale = (before > limit).where(limit / before, 1)
    first = like(values[0], scale)
    scales = (first if x.dtype is first.dtype else scale for x in values)
    return [x * like(x, y) for x, y in zip(values, scales, strict=True)], like(values[0], before)


def is_constant(x: AnyTensor) -> bool:
    """Whether no transform follows it, so that a kernel without rules may read it."""
    return not x._status.needs_grad and is_plain(x)


def _wide_norm(values: Sequence[AnyTensor]) -> AnyTensor:
    """In f64, which holds the squares of f32. Those of f64 need the scaling that `norm` does."""
    narrow = [x for x in values if x.dtype is not f64 and is_constant(x)]
    parts = [
        bind(_SUM_OF_SQUARES, *(x for x in narrow if x._spec.backend is backend)).sqrt()
        for backend in dict.fromkeys(x._spec.backend for x in narrow)
    ]
    parts += [x.norm().astype(f64) for x in values if x.dtype is f64 or not is_constant(x)]
    return parts[0] if len(parts) == 1 else stack([like(parts[0], x) for x in parts]).norm()


def like(model: AnyTensor, x: AnyTensor) -> AnyTensor:
    """`x` in the dtype and on the device of `model`."""
    if x._spec.dtype is model._spec.dtype and x._spec.backend is model._spec.backend:
        return x
    return x.astype(model.dtype).to(model.device)
