"""What passes between a worker and the caller: pickles, with their large buffers beside them."""

import contextlib
import functools
import io
import pickle
import struct
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shapegrad._backends.cpu import CPU, aligned_bytes
from shapegrad._core import memory
from shapegrad._tensor.tensor import AnyTensor, Tensor

Message: TypeAlias = list[bytes | memoryview]  # pieces to send one after another

_LARGE_BYTES = 1 << 16  # a smaller buffer is quicker to copy into the pickle
_HEADER = struct.Struct("<2Q")  # the length of the pickle, and the number of buffers


def encode(value: object) -> Message:
    file = io.BytesIO()
    buffers: list[bytes | memoryview] = []
    immutable: list[pickle.PickleBuffer] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < _LARGE_BYTES:
            return True
        # The user's code may write to an array again before it has been sent.
        buffers.append(raw if immutable and buffer is immutable[-1] else raw.tobytes())
        return False

    pickler = _Pickler(file, 5, buffer_callback=is_in_band)
    pickler.immutable = immutable
    pickler.dump(value)
    sizes = struct.pack(f"<{len(buffers)}Q", *map(len, buffers))
    return [b"".join([_HEADER.pack(file.tell(), len(buffers)), sizes, file.getbuffer()]), *buffers]


def receive(fill: Callable[[Any], object]) -> Callable[[], Any]:
    """Reads a message with `fill(buffer)`, and returns the function that unpickles it."""
    fill(header := bytearray(_HEADER.size))
    length, count = _HEADER.unpack(header)
    fill(body := bytearray(8 * count + length))
    buffers = [aligned_bytes(size) for size in struct.unpack_from(f"<{count}Q", body)]
    for buffer in buffers:
        fill(buffer)
    return functools.partial(pickle.loads, memoryview(body)[8 * count :], buffers=buffers)


def to_bytes(value: object) -> bytes:
    return b"".join(encode(value))


def from_bytes(message: bytes) -> Any:
    return receive(io.BytesIO(message).readinto)()


class _Pickler(pickle.Pickler):
    immutable: list[pickle.PickleBuffer]  # the memory of tensors

    def reducer_override(self, x: Any) -> Any:
        if isinstance(x, type) and not _is_importable(x):
            return _local_class, (x.__module__, x.__name__, id(x))
        if type(x) is Tensor and x._spec.backend is CPU and x._spec.nbytes >= _LARGE_BYTES:
            x.__reduce__()  # which refuses a tensor on a tape
            array = np.ascontiguousarray(memory.detach(x)._array)
            if array.flags.writeable:  # or the caller's copy would be read-only too
                self.immutable.append(pickle.PickleBuffer(array.reshape(-1).view(np.uint8).data))
                return _adopt, (self.immutable[-1], array.dtype, array.shape)
        return NotImplemented


def _adopt(buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> AnyTensor:
    """A tensor in the very memory that it was received into."""
    return memory.upload(np.frombuffer(buffer, dtype).reshape(shape), CPU)


def _is_importable(cls: type) -> bool:
    if cls.__module__ == "builtins":  # pickle has its own ways for the likes of `type(None)`
        return True
    with contextlib.suppress(KeyError, AttributeError):
        path = cls.__qualname__.split(".")
        return functools.reduce(getattr, path, sys.modules[cls.__module__]) is cls  # type: ignore[comparison-overlap]
    return False


def _local_class(module: str, name: str, address: int) -> type:
    """The receiver's own copy of a class that was defined inside a function. After a fork it has
    the same address, and otherwise it is taken to be the newest of that name."""
    found = _found.get((module, name, address))
    if found is None:
        matches = [x for x in _all_classes() if x.__name__ == name and x.__module__ == module]
        if not matches:
            raise pickle.UnpicklingError(f"the class {name} exists only in the worker")
        found = next((x for x in matches if id(x) == address), matches[-1])
        _found[module, name, address] = found
    return found


_found = weakref.WeakValueDictionary[tuple[str, str, int], type]()


def _all_classes() -> list[type]:
    classes: list[type] = [object]
    seen = set[int]()
    for cls in classes:
        subclasses: list[type] = type.__subclasses__(cls)
        new = [x for x in subclasses if id(x) not in seen]
        seen.update(map(id, new))
        classes += new
    return classes
