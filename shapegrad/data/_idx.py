"""The IDX format, of MNIST and its kin."""

import gzip
import math
import os
import zlib
from io import BufferedIOBase
from typing import Any

import numpy as np

from shapegrad._rules.errors import ShapegradError

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK = 16 << 20


class IdxFormatError(ShapegradError, ValueError):
    """A file is not in the IDX format, or is truncated."""


def read_idx(path: str | os.PathLike[str]) -> np.ndarray[Any, Any]:
    """Reads the array in an IDX file, the format of MNIST.

    Args:
        path: The file. Its content shows whether it is gzipped, so it may have any name.

    Returns:
        A NumPy array of the shape and dtype that the file's header gives, in native byte order.

    Raises:
        ValueError: If the file is not in that format, or is truncated.

    >>> with open("labels.idx", "wb") as file:
    ...     _ = file.write(bytes([0, 0, 8, 1, 0, 0, 0, 3, 7, 2, 1]))  # bytes, one axis, three items
    >>> sg.data.read_idx("labels.idx")
    array([7, 2, 1], dtype=uint8)
    """
    with open(path, "rb") as file:
        try:
            return _array(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise IdxFormatError(
                f"read_idx: cannot read {path}: {error}. Download it again"
            ) from error


def _array(stream: BufferedIOBase) -> np.ndarray[Any, Any]:
    magic = _exactly(stream, 4)
    if magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError(f"it starts with {bytes(magic)!r}, so it is not an IDX file")
    dtype = np.dtype(_DTYPES[magic[2]])
    shape = np.frombuffer(_exactly(stream, 4 * magic[3]), ">u4").tolist()
    data = _exactly(stream, math.prod(shape) * dtype.itemsize)
    if stream.read(1):
        raise ValueError(f"it has more data than its shape, {tuple(shape)}")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _exactly(stream: BufferedIOBase, count: int) -> bytearray:
    """Reads `count` bytes in chunks, so that a false header cannot cause a huge allocation."""
    data = bytearray()
    while chunk := stream.read(min(_CHUNK, count - len(data))):
        data += chunk
    if len(data) < count:
        raise ValueError(f"it is truncated: {len(data):,} bytes where {count:,} are due")
    return data
