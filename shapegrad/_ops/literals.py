"""A number or a list of numbers, given where an operation takes a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._backends.backend import Backend, Kernel
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.numbers import check_fits
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import spec_of
from shapegrad._ops import arguments
from shapegrad._rules.dtypes import DType
from shapegrad._types.annotations import AnyTensor, Tensor


def _infer(op: str, *, numbers: Any, dtype: type[DType], backend: Backend) -> Inferred:
    is_list = isinstance(numbers, list | tuple | range)
    items = tuple(numbers) if is_list else (numbers,)
    for number in items:
        check_fits(op, number, dtype)
    out = spec_of((len(items),) if is_list else (), dtype, backend)
    return out, {"numbers": items if is_list else numbers, "dtype": arguments.array_dtype(dtype)}


_KERNEL = Kernel("literal", lambda xp, numbers, dtype: xp.asarray(np.array(numbers, dtype)))
LITERAL = Primitive("literal", _infer, _KERNEL, batch=leading)


def as_operand(
    op: str, given: AnyTensor | float | Sequence[float], x: AnyTensor, dtype: Any = None
) -> AnyTensor:
    """`given` as a tensor on the device of `x`, by default of its dtype. A tensor made of numbers
    does not count as data, so a result computed from it and a parameter can still join a tape."""
    if isinstance(given, Tensor):
        return given
    return bind(LITERAL, name=op, numbers=given, dtype=dtype or x.dtype, backend=x._spec.backend)
