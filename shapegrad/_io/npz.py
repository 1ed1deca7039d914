"""NumPy's `.npz`. Unlike `np.load`, this checks the size that a header claims before allocating."""

import json
import math
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._rules.dtypes import bf16

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
Contents: TypeAlias = tuple[Arrays, dict[str, str]]  # and the metadata

METADATA = "__metadata__"  # an entry of JSON, as bytes

_WORDS = np.dtype("V2")  # how NumPy stores `bf16`, which its format has no name for
_CHUNK = 16 << 20
_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class _Damaged(ValueError):
    pass


def read(path: Path) -> Contents:
    arrays: Arrays = {}
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            for entry in archive.infolist():
                with archive.open(entry) as stream:
                    arrays[entry.filename.removesuffix(".npy")] = _array(entry.filename, stream)
        metadata = json.loads(arrays.pop(METADATA).tobytes()) if METADATA in arrays else {}
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # the decoders of archives and of headers each have their own
        raise _Damaged(f"{type(error).__name__}: {error}") from error
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise _Damaged("its metadata is not text")
    return arrays, metadata


def _array(name: str, stream: IO[bytes]) -> np.ndarray[Any, Any]:
    shape, is_fortran, dtype = _HEADERS[np.lib.format.read_magic(stream)](stream)
    if dtype.hasobject:
        raise ValueError(f"{name} is a pickle, and loading one can run any code: save numbers")
    wanted, data = math.prod(shape) * dtype.itemsize, bytearray()
    while chunk := stream.read(min(_CHUNK, max(wanted + 1 - len(data), 0))):
        data += chunk
    if len(data) != wanted:
        raise _Damaged(f"the header of {name} claims {wanted:,} bytes, which is not what it has")
    array = np.frombuffer(data, ARRAY_DTYPES[bf16] if dtype == _WORDS else dtype)
    return array.reshape(shape, order="F" if is_fortran else "C")


def write(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    text = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (arrays | ({METADATA: text} if metadata else {})).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                stored = array.view(_WORDS) if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(stream, stored, allow_pickle=False)
