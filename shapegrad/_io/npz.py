"""NumPy's `.npz`. Unlike `np.load`, this checks the size that a header claims before allocating."""

import contextlib
import json
import math
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._backends.cpu import aligned_copy
from shapegrad._rules.dtypes import bf16
from shapegrad.nn._loading import Stored

Arrays: TypeAlias = dict[str, np.ndarray[Any, Any]]
Contents: TypeAlias = tuple[dict[str, Stored], dict[str, str]]  # and the metadata

METADATA = "__metadata__"  # an entry of JSON, as bytes

_WORDS = np.dtype("V2")  # how NumPy stores `bf16`, which its format has no name for
_CHUNK = 16 << 20
_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class DamagedArchiveError(ValueError):
    """An `.npz` whose structure is broken."""


def entries(file: IO[bytes]) -> Contents:
    with _decoding():
        archive = zipfile.ZipFile(file)
        arrays = {x.filename.removesuffix(".npy"): _entry(archive, x) for x in archive.infolist()}
        metadata = json.loads(arrays.pop(METADATA).read().tobytes()) if METADATA in arrays else {}
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise DamagedArchiveError("its metadata is not text")
    return arrays, metadata


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (ValueError, MemoryError):
        raise
    except Exception as error:  # the decoders of archives and of headers each have their own
        raise DamagedArchiveError(f"{type(error).__name__}: {error}") from error


def _entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Stored:
    name = entry.filename
    with archive.open(entry) as stream:
        shape, is_fortran, dtype = _HEADERS[np.lib.format.read_magic(stream)](stream)
        start, wanted = stream.tell(), math.prod(shape) * dtype.itemsize
    if dtype.hasobject:
        raise ValueError(f"{name} is a pickle, and loading one can run any code: save numbers")
    dtype = ARRAY_DTYPES[bf16] if dtype == _WORDS else dtype
    misfit = f"the header of {name} claims {wanted:,} bytes, which is not what it has"
    if entry.file_size != start + wanted:
        raise DamagedArchiveError(misfit)

    def read() -> np.ndarray[Any, Any]:
        data = bytearray()
        with _decoding(), archive.open(entry) as stream:
            stream.read(start)
            while chunk := stream.read(_CHUNK):
                data += chunk
        if len(data) != wanted:
            raise DamagedArchiveError(misfit)
        array = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
        own: np.ndarray[Any, Any] = aligned_copy(array)
        return own

    return Stored(shape, dtype, read)


def write(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    text = np.frombuffer(json.dumps(metadata).encode(), np.uint8)
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in (arrays | ({METADATA: text} if metadata else {})).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                stored = array.view(_WORDS) if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(stream, stored, allow_pickle=False)
