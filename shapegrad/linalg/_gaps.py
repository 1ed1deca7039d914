"""The gaps between eigenvalues or singular values, by which the derivatives of vectors divide."""

from __future__ import annotations

import math

from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.memory import no_outputs, to_host
from shapegrad._core.primitive import Call, Primitive
from shapegrad._ops.create import eye
from shapegrad._ops.select import where
from shapegrad._rules.dtypes import bool_
from shapegrad._rules.errors import warn
from shapegrad._types.annotations import AnyTensor
from shapegrad.linalg._matrices import EPSILON, antisymmetric_part, transposed

_REPEATED = 8  # values that are this many roundings of the largest apart, or fewer, count as equal


def _are_apart(gaps: AnyTensor, values: AnyTensor) -> AnyTensor:
    largest = values.norm(-1, keepdims=True, ord=math.inf)
    return gaps.abs() > largest * (_REPEATED * EPSILON[gaps.dtype])


def over_gaps(x: AnyTensor, gaps: AnyTensor, values: AnyTensor) -> AnyTensor:
    """`x / gaps`, but zero where a gap among the row of `values` is lost in their rounding."""
    is_apart = _are_apart(gaps, values)
    return where(is_apart, x / where(is_apart, gaps, 1), 0)


def over_differences(x: AnyTensor, values: AnyTensor) -> AnyTensor:
    return over_gaps(x, values - transposed(values), values)


def over_sums(x: AnyTensor, values: AnyTensor) -> AnyTensor:
    return over_gaps(x, values + transposed(values), values)


def _check(call: Call, tensors: tuple[AnyTensor, AnyTensor, AnyTensor]) -> None:
    values, of_values, inner = tensors
    if to_host(_are_apart(values[..., 1:] - values[..., :-1], values).all()):
        return
    row, itself = values.unsqueeze(-2), eye(values.shape[-1], dtype=bool_, device=values.device)
    is_repeated = ~(_are_apart(row - transposed(row), row) | itself)
    reads_both = (inner != 0).any(-2, keepdims=True) & (of_values != 0).unsqueeze(-2)
    noise = inner.abs().max((-2, -1), keepdims=True) * math.sqrt(EPSILON[inner.dtype])
    tells_apart = antisymmetric_part(inner).abs() > noise
    if to_host((is_repeated & (reads_both | tells_apart)).any()):
        warn(
            f"{call.name}: the loss depends on the vectors of a repeated value, as those of an "
            "identity or an orthogonal matrix are, so its gradient may lack the part that mixes "
            "them. Add a little noise to the matrix, which parts the values"
        )


# It has no outputs, so it reads values only where there are some: in a compiled function, once.
_CHECK = Primitive("check_repeats", no_outputs, batch=leading, decompose=_check)


def warn_of_repeats(op: str, values: AnyTensor, of_values: AnyTensor, inner: AnyTensor) -> None:
    """`inner` is the vectors' gradient in their own basis. Taking repeated vectors not to turn is
    exact if the loss reads only their values, or only the space that they span."""
    bind(_CHECK, values, of_values, inner, name=op)
