"""The operations that only copy or write memory, which gradients and state are kept with."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shapegrad._backends import backend as kernels
from shapegrad._backends.backend import DTYPES, Array, Backend, Kernel
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.evaluation import Placeholder
from shapegrad._core.primitive import Inferred, Primitive
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.status import DATA, Status
from shapegrad._core.tape import mark_written
from shapegrad._core.value import Value, new_tensor

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


def same_spec(op: str, x: TensorSpec, **params: object) -> Inferred:
    return x


def no_outputs(op: str, *tensors: TensorSpec, **params: object) -> Inferred:
    return []


_IN_C_ORDER = Kernel(
    "contiguous", lambda xp, x: x if x.flags.c_contiguous else xp.array(x, order="C")
)

CONTIGUOUS = Primitive("contiguous", same_spec, _IN_C_ORDER, [lambda g: g], is_view=True)
COPY = Primitive("copy", same_spec, kernels.COPY, [lambda g: g])
SNAPSHOT = Primitive("copy", same_spec, kernels.COPY, makes_data=True)
ADD_INTO = Primitive("add_into", lambda op, total, term: [], kernels.ADD_INTO, writes_first=True)
_ASSIGN = Primitive("assign", lambda op, target, source: [], kernels.ASSIGN, writes_first=True)
_INSPECT = Primitive("inspect", no_outputs, decompose=lambda tensors, check: check(*tensors))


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
    return x._spec.backend.to_host(x._array)


def detach(x: Value) -> AnyTensor:
    """A constant with the present values of `x`, in memory that nothing will write to."""
    return new_tensor(x._array, x._spec, DATA) if x._version is None else bind(SNAPSHOT, x)


def is_contiguous(x: Value) -> bool:
    return type(x._array) is not Placeholder and bool(x._array.flags.c_contiguous)


def write(target: Value, source: Value) -> None:
    """Changes a parameter or a buffer, unless a checkpoint is repeating what already did."""
    version = target._version
    assert version is not None
    if not context.is_replay:
        context.interpreter.on_host(lambda: (None, mark_written([version])))
        bind(_ASSIGN, target, source)


def inspect_values(check: Callable[..., None], *tensors: Value) -> None:
    """Calls `check(*tensors)`, which may read their values and raise. In a compiled function it is
    called once, when the capture first has values."""
    bind(_INSPECT, *tensors, check=check)
