"""`save_tensors` and `load_tensors`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from shapegrad._backends.devices import Device, backend_of
from shapegrad._core.context import refuse_reading
from shapegrad._core.memory import to_host
from shapegrad._io import reading, writing
from shapegrad._io.replacing import PathLike
from shapegrad._ops import create
from shapegrad._rules.dtypes import DType, i32, i64
from shapegrad._rules.errors import CheckpointError, ShapegradError
from shapegrad._tensor.tensor import AnyTensor, Tensor

__all__ = ["load_tensors", "save_tensors"]

_SUPPORTED_INTS = "uint8", "int32", "int64"


def load_tensors(path: PathLike, device: Device | None = None) -> dict[str, AnyTensor]:
    """Reads every tensor in a file. It runs no code from the file, and so refuses a pickle.

    Args:
        path: A safetensors file, an `.npz`, an index of shards, or a folder that holds
            `model.safetensors` or `model.safetensors.index.json`.
        device: The device of the tensors, the CPU by default.

    Returns:
        A dict from names to tensors, each in its stored shape and dtype. An integer dtype that
        shapegrad lacks becomes `i32` if it has 8 or 16 bits, and otherwise `i64`.

    Raises:
        CheckpointError: If the file is missing or cannot be read.

    >>> np.savez("table.npz", ids=np.array([3, 1], np.int16))
    >>> ids = sg.load_tensors("table.npz")["ids"]
    >>> ids.tolist(), ids.dtype is sg.i32
    ([3, 1], True)
    """
    backend, tensors = backend_of("load_tensors", device), dict[str, AnyTensor]()
    with reading.opened("load_tensors", path) as (arrays, _):
        for name, stored in arrays.items():
            array = stored.read()
            dtype: type[DType] | None = None
            if array.dtype.kind in "iu" and array.dtype.name not in _SUPPORTED_INTS:
                dtype = i32 if array.itemsize < 4 else i64
            try:
                tensors[name] = create.from_host(name, array, dtype, backend)
            except ShapegradError as error:
                raise CheckpointError(f"load_tensors: cannot read {path}: {error}") from None
    return tensors


def save_tensors(
    path: PathLike,
    d: Mapping[str, AnyTensor | np.ndarray[Any, Any]],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes tensors to a file by name, each in its own dtype.

    An earlier file is replaced only once the new one is complete.

    Args:
        path: The file. Its format is `.npz` if it has that suffix, and otherwise safetensors.
        d: A dict from names to tensors or NumPy arrays, of any shapes. Only `.npz` holds `c128`.
        metadata: Strings for the file's header. Keys that start with `shapegrad.` are reserved.

    >>> sg.save_tensors("x.safetensors", {"x": sg.ones((2,))}, metadata={"unit": "metre"})
    >>> sg.load_tensors("x.safetensors")["x"].tolist()
    [1.0, 1.0]
    """
    op = "save_tensors"
    if not isinstance(d, Mapping) or not all(isinstance(name, str) for name in d):
        raise TypeError(f"{op}: expected {op}(path, d), with a dict from names to tensors")
    refuse_reading(op)
    header, cpu = _checked_metadata({} if metadata is None else metadata), backend_of(op, None)
    values = {
        name: x if isinstance(x, Tensor) else create.from_host(f"{op}: {name}", x, None, cpu)
        for name, x in d.items()
    }
    writing.write(op, path, {name: to_host(x) for name, x in values.items()}, header)


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(metadata, Mapping):
        raise TypeError(f"save_tensors: metadata must be a dict, got {type(metadata).__name__}")
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(
                f"save_tensors: metadata holds only text, got {key!r}: {value!r}: "
                "convert it with str() or json.dumps()"
            )
        if key.startswith("shapegrad."):
            raise CheckpointError(f"save_tensors: the key {key!r} is reserved: use another")
    return dict(metadata)
