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
from shapegrad._rules.dtypes import i32, i64
from shapegrad._rules.errors import CheckpointError, ShapegradError
from shapegrad._tensor.tensor import AnyTensor, Tensor

__all__ = ["load_tensors", "save_tensors"]


def load_tensors(path: PathLike, device: Device | None = None) -> dict[str, AnyTensor]:
    """Every tensor in a file, in its stored dtype. Integers of other widths are widened."""
    backend, tensors = backend_of("load_tensors", device), dict[str, AnyTensor]()
    with reading.opened("load_tensors", path) as (arrays, _):
        for name, stored in arrays.items():
            array = stored.read()
            is_odd = array.dtype.kind in "iu" and array.dtype.name not in (
                "uint8",
                "int32",
                "int64",
            )
            dtype = None if not is_odd else i32 if array.itemsize < 4 else i64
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
    """Writes tensors by name, each in its own dtype. An earlier file stays whole until this is.

    Args:
        path: The format is `.npz` by that suffix, and otherwise safetensors.
        d: Tensors or NumPy arrays, of any shapes.
        metadata: Text for the file's header. Keys that start with `shapegrad.` are reserved.

    >>> import safetensors, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sg.save_tensors(f"{folder}/x.safetensors", {"x": sg.ones((2,))}, {"unit": "metre"})
    ...     with safetensors.safe_open(f"{folder}/x.safetensors", "np") as file:
    ...         file.metadata()["unit"]
    'metre'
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
