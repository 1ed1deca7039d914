"""Resizing as an operation. It blends along one axis at a time, and its derivative is the same
with each blend transposed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapegrad._backends.backend import COPY, TAKE, Array, Kernel, Run, check_memory
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.memory import upload
from shapegrad._core.primitive import Call, Inferred, Primitive, Rule, linear
from shapegrad._core.spec import TensorSpec
from shapegrad._ops import arguments, take
from shapegrad._ops.keys import at_axis
from shapegrad._rules import shapes
from shapegrad._rules.indexing import Indices
from shapegrad._tensor.tensor import AnyTensor
from shapegrad.nn._blends import Axis, as_slice, sparse_rows, taps

_KERNEL = Kernel("resample")
_LONGEST_BLEND = 1 << 14  # a longer one needs the decomposition's sums, which lose no digits
_TABLE_BYTES = 256  # at most, for each output of an axis, while its taps are made


def passes(axes: Sequence[Axis]) -> dict[str, Any]:
    """The parameters of a `resampling` of these last axes. The last of all costs most for each
    element, so it comes after the axes that shrink and before those that grow."""

    def priority(item: tuple[int, Axis]) -> int:
        position, axis = item
        is_known = isinstance(growth := axis.outputs - axis.inputs, int)
        return 0 if position == -1 or not is_known else -1 if growth < 0 else 1

    order = sorted(enumerate(axes, -len(axes)), key=priority)
    moving = [item for item in order if not item[1].moves_nothing]
    return {"steps": tuple(moving or order[:1]), "is_transposed": False}


def _check_room(call: Call, steps: Any) -> None:
    """Fails at once where making the taps would take minutes, only to run out of memory."""
    needed = max(call.outputs[0].nbytes, *(axis.outputs * _TABLE_BYTES for _, axis in steps))
    if needed > 1 << 30:
        try:
            np.empty(needed, np.uint8)
        except (MemoryError, ValueError) as error:
            check_memory(call.name, error)


def _lower(run: Run, x: Array, steps: Any, is_transposed: bool, call: Call) -> Array:
    _check_room(call, steps)
    slices = {at: None if is_transposed else as_slice(axis) for at, axis in steps}
    if all(slices.values()):  # as in halving an image, which one strided copy does
        key = (..., *(slices.get(at, slice(None)) for at in range(min(slices), 0)))
        return run(COPY, run(TAKE, x, key))
    is_native = _KERNEL.name in call.backend.native_kernels and x.dtype.char in "fd"
    if not is_native or any(max(n, m) > _LONGEST_BLEND * min(n, m) for _, (n, m, *_) in steps):
        return None
    for position, axis in steps:
        x = run(_KERNEL, x, *sparse_rows(axis, x.dtype, is_transposed), position)
    return x


def _decompose(x: AnyTensor, steps: Any, is_transposed: bool) -> AnyTensor:
    for position, axis in steps:
        at, backend = x.ndim + position, x._spec.backend
        sources, weights = taps(axis, arguments.array_dtype(x.dtype))
        index, key = upload(sources, backend), at_axis(at, Indices)
        shape = (1,) * at + sources.shape + (1,) * (-1 - position)
        factors = None if weights is None else upload(weights.reshape(shape), backend)
        if is_transposed:
            terms = x.unsqueeze(at + 1) if factors is None else x.unsqueeze(at + 1) * factors
            x = bind(
                take.PUT, terms, index, shape=shapes.resized(x.shape, at, axis.inputs), key=key
            )
        else:
            terms = bind(take.TAKE, x, index, key=key)
            x = terms.squeeze(at + 1) if factors is None else (terms * factors).sum(at + 1)
    return x


def resampling(name: str, infer: Rule) -> Primitive:
    """An operation whose `infer` gives the parameters from `passes`."""
    return Primitive(
        name, infer, vjp=[_vjp], jvp=linear, batch=leading, lower=_lower, decompose=_decompose
    )


def _vjp(g: AnyTensor, call: Call) -> AnyTensor:
    return bind(_TRANSPOSE, g, of=call)


def _infer_transpose(op: str, x: TensorSpec, *, of: Call) -> Inferred:
    steps, is_transposed = of.params.values()
    return of.inputs[0], {"steps": steps[::-1], "is_transposed": not is_transposed}


_TRANSPOSE = resampling("interpolate_backward", _infer_transpose)
