"""The operations that only copy or write memory, for gradients, parameters and buffers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shapegrad._backends import backend as kernels
from shapegrad._backends.backend import DTYPES, Array, Backend, Kernel
from shapegrad._core.batched import Batched, is_batched, levels_of, whole_array
from shapegrad._core.batching import leading
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.evaluation import Placeholder
from shapegrad._core.forward import keep_tangents
from shapegrad._core.primitive import Inferred, Primitive, linear
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.status import DATA, Status
from shapegrad._core.storage import Indirect, Narrow, Unset
from shapegrad._core.tape import mark_written
from shapegrad._core.value import Value, new_tensor
from shapegrad._rules.errors import TapeError

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


def same_spec(op: str, x: TensorSpec, **params: object) -> Inferred:
    return x


def no_outputs(op: str, *tensors: TensorSpec, **params: object) -> Inferred:
    return []


_IN_C_ORDER = Kernel(
    "contiguous", lambda xp, x: x if x.flags.c_contiguous else xp.array(x, order="C")
)

CONTIGUOUS = Primitive(
    "contiguous", same_spec, _IN_C_ORDER, [lambda g: g], jvp=linear, batch=leading, is_view=True
)
COPY = Primitive("copy", same_spec, kernels.COPY, [lambda g: g], jvp=linear, batch=leading)
SNAPSHOT = Primitive("copy", same_spec, kernels.COPY, batch=leading, makes_data=True)
ADD_INTO = Primitive("add_into", lambda op, total, term: [], kernels.ADD_INTO, writes_first=True)
ASSIGN = Primitive("assign", lambda op, target, source: [], kernels.ASSIGN, writes_first=True)
_INSPECT = Primitive(
    "inspect", no_outputs, batch=leading, decompose=lambda tensors, check: check(*tensors)
)


def from_array(array: Array, backend: Backend, status: Status = DATA) -> AnyTensor:
    """A tensor around an array of this back end. Nothing is copied."""
    return new_tensor(array, spec_of(array.shape, DTYPES[array.dtype], backend), status)


def upload(host: Array, backend: Backend, status: Status = DATA) -> AnyTensor:
    """A constant, from a NumPy array that nothing else holds."""
    array = backend.run(kernels.UPLOAD, host)
    context.interpreter.add_constant(array)
    return from_array(array, backend, status)


def to_host(x: Value) -> Any:
    """The data as a NumPy array, which may be the tensor's own memory."""
    data = x._array
    return np.asarray(data) if isinstance(data, Indirect) else x._spec.backend.to_host(data)


def detach(x: Value) -> AnyTensor:
    """A constant with the present values of `x`, in memory that nothing will write to."""
    return new_tensor(x._array, x._spec, DATA) if x._version is None else bind(SNAPSHOT, x)


def detach_tape(x: Value) -> AnyTensor:
    """Like `detach`, but only for reverse mode: inside `jvp`, the result keeps its tangent."""
    return keep_tangents(x, detach(x), detach_tape) if context.forwards else detach(x)


def is_plain(*tensors: Value) -> bool:
    """Whether they are outside `vmap` and `jvp`, so that a kernel may add to their memory."""
    for x in tensors:
        if type(x._array) is Batched:
            return False
    return not context.forwards


def is_contiguous(x: Value) -> bool:
    array = whole_array(x)
    return not isinstance(array, Placeholder | Indirect) and bool(array.flags.c_contiguous)


def write(target: Value, source: Value) -> None:
    """Changes a parameter or a buffer, unless a checkpoint is repeating what already did."""
    version = target._version
    assert version is not None
    if context.is_replay:
        return
    if any(level > target._id for level in levels_of([source])):
        raise TapeError(
            "assign: inside vmap there is a value for each example, and only one parameter or "
            "buffer to write: return the value. For a BatchNorm, call eval(), pass "
            "track_running_stats=False, or use GroupNorm"
        )
    context.interpreter.on_host(lambda: (None, mark_written([version])))
    if is_batched(source) or is_batched(target):  # it was made inside that vmap
        target._array = bind(SNAPSHOT, source)._array
    elif Unset in (type(target._array), type(source._array)):
        context.interpreter.refuse_capture("assign", "a parameter has no memory yet. Load it first")
        target._array = bind(SNAPSHOT, source)._array
    else:
        widen(target)
        bind(ASSIGN, target, source)


def widen(x: Value) -> None:
    """Gives a tensor that is held in 16 bits memory of its own dtype, which can be written."""
    if type(x._array) is Narrow:
        x._array = x._array.widen()


def inspect_values(check: Callable[..., None], *tensors: Value) -> None:
    """Calls `check(*tensors)`, which may read their values and raise. In a compiled function it is
    called once, when the capture first has values."""
    bind(_INSPECT, *tensors, check=check)
