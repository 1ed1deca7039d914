"""DLPack: sharing memory with other libraries.

NumPy does the work, but has no `bf16`. That passes through it as 16-bit words, and the type code
in the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from shapegrad._backends import cuda
from shapegrad._backends.backend import ARRAY_DTYPES, DTYPES, Backend
from shapegrad._backends.devices import backend_of
from shapegrad._core.memory import from_array, to_host, widen
from shapegrad._ops import arguments
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import bf16
from shapegrad._rules.errors import DeviceError, DTypeError
from shapegrad._types.annotations import AnyShape, AnyTensor, DeviceT, OfData, Tensor
from shapegrad._types.dims import OpenShape

__all__ = ["from_dlpack"]

_CPU, _CUDA = 1, 2  # DLPack's kinds of device
_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes


class _Tensor(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`, at major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _dl_tensor_in(capsule: object) -> _Tensor | None:
    api = ctypes.pythonapi
    holds = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", api)
    )
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    if holds(capsule, b"dltensor"):
        return _Tensor.from_address(address(capsule, b"dltensor"))
    if holds(capsule, b"dltensor_versioned"):
        managed = _Versioned.from_address(address(capsule, b"dltensor_versioned"))
        return managed.tensor if managed.version[0] == 1 else None
    return None


class _Bf16AsUint16:
    """Wraps a DLPack producer, and relabels its `bf16` data as `uint16` for NumPy."""

    def __init__(self, producer: Any) -> None:
        self.producer, self.is_bf16 = producer, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.producer.__dlpack__(**options)
        described = _dl_tensor_in(capsule)
        if described is not None and (described.code, described.bits) == (_BFLOAT, 16):
            described.code, self.is_bf16 = _UNSIGNED, True
        return capsule


def from_dlpack(
    x: object,
    /,
    shape: int | OpenShape | None = None,
    dtype: type[OfData] | None = None,
    device: DeviceT | None = None,
) -> Tensor[AnyShape, OfData, DeviceT]:
    """Makes a tensor that shares the memory of another library's array, through DLPack.

    Nothing is copied, so the tensor shows what the other library writes later. It is a constant.

    Args:
        x: An object with `__dlpack__` on the CPU or CUDA, such as a NumPy array or a detached
            PyTorch tensor.
        shape: The shape that `x` must have, which type checkers then know.
        dtype: The dtype that `x` must have, which type checkers then know. Nothing is converted.
        device: The device of the result if `x` is in host memory, the CPU by default. CUDA memory
            always gives a CUDA tensor.

    Returns:
        A tensor with the shape and dtype of `x`.

    >>> array = np.zeros(3, np.float32)
    >>> x = sg.from_dlpack(array)
    >>> array[0] = 5
    >>> x.tolist()
    [5.0, 0.0, 0.0]
    """
    op = "from_dlpack"
    shared = _imported(x, backend_of(op, device))
    shared._is_view, shared._version = True, x._version if isinstance(x, Tensor) else None
    if shape is not None:
        shapes.expected(op, shared.shape, arguments.sizes(op, shape))
    dtypes.same(op, shared.dtype, arguments.checked_dtype(op, dtype, shared.dtype))
    return shared


def _imported(producer: Any, backend: Backend) -> AnyTensor:
    if not hasattr(producer, "__dlpack__"):
        raise DTypeError(
            f"from_dlpack: {type(producer).__name__} has no __dlpack__: pass the array itself, "
            "or copy the data with sg.tensor()"
        )
    if hasattr(producer, "__dlpack_device__") and producer.__dlpack_device__()[0] == _CUDA:
        return _shared(cuda.load().xp.from_dlpack(producer), cuda.load())
    source: Any = _Bf16AsUint16(producer)
    try:
        array = np.from_dlpack(source)
    except (BufferError, RuntimeError) as error:
        kind = DeviceError if "device" in str(error).lower() else BufferError
        raise kind(
            f"from_dlpack: the memory cannot be shared ({error}): it must be on the CPU or CUDA, "
            "of a dtype that shapegrad has, and detached"
        ) from error
    return _shared(array.view(ARRAY_DTYPES[bf16]) if source.is_bf16 else array, backend)


def _shared(array: Any, backend: Backend) -> AnyTensor:
    if array.dtype not in DTYPES and array.dtype.name != "bfloat16":
        raise DTypeError(
            f"from_dlpack: there is no dtype for {array.dtype}: convert it first, "
            "or copy it with sg.tensor(data, dtype=...)"
        )
    return from_array(array, backend)


def dlpack_device(x: AnyTensor) -> tuple[int, int]:
    return (_CPU, 0) if x._spec.backend.xp is np else tuple(x._array.__dlpack_device__())


def to_dlpack(x: AnyTensor, copy: bool | None, **options: Any) -> Any:
    if x._spec.backend.xp is not np and options.get("dl_device") != (_CPU, 0):
        is_flipped = any(step < 0 for step in x._array.strides) and copy is not False
        return (x._array.copy() if copy or is_flipped else x._array).__dlpack__(**options)
    widen(x)  # so that both libraries see the same memory
    array = to_host(x)
    # PyTorch aborts on a negative stride, and only DLPack 1.0 can say that memory is read-only.
    is_old = (options.get("max_version") or (0, 0)) < (1, 0)
    must_copy = any(step < 0 for step in array.strides) or (is_old and not array.flags.writeable)
    if must_copy and copy is False:
        raise BufferError("__dlpack__: a flipped or broadcast view needs a copy: call copy() first")
    if must_copy or copy:
        array = np.array(array, order="C")
    given = {name: option for name, option in options.items() if option is not None}
    capsule = (array.view(np.uint16) if x.dtype is bf16 else array).__dlpack__(**given)
    if x.dtype is bf16:
        described = _dl_tensor_in(capsule)
        assert described is not None
        described.code = _BFLOAT
    return capsule
