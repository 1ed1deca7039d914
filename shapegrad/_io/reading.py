"""Opening a file of named arrays: safetensors, a sharded index of those, or `.npz`.

An array is read when it is needed, straight into the memory that keeps it. No file is mapped for
that: its pages would count twice, and truncating it would crash the process.
"""

import contextlib
import functools
import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._backends.cpu import aligned_empty
from shapegrad._io import npz
from shapegrad._io.npz import Contents
from shapegrad._io.replacing import PathLike
from shapegrad._rules.dtypes import bf16
from shapegrad._rules.errors import CheckpointError
from shapegrad.nn._loading import Stored

T = TypeVar("T")

_IN_A_FOLDER = ("model.safetensors", "model.safetensors.index.json")
_PICKLE = "pytorch_model.bin"  # which is refused, with a message that says how to convert it
_MAX_INDEX_BYTES = 100 << 20  # the limit that safetensors has for a header
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "C64": "<c8", "BOOL": "?"}
_DTYPES |= {f"{kind}{8 * n}": f"<{kind.lower()}{n}" for kind in "IU" for n in (1, 2, 4, 8)}


class MissingFileError(CheckpointError, FileNotFoundError):
    """There is no file at the path."""


@contextlib.contextmanager
def opened(op: str, given: PathLike) -> Iterator[Contents]:
    """The arrays can be read inside the block, even if another file takes this one's name."""
    path = Path(given)
    if os.path.isdir(path):
        found = (path / x for x in (*_IN_A_FOLDER, _PICKLE) if (path / x).exists())
        path = next(found, path / _IN_A_FOLDER[0])
    with contextlib.ExitStack() as stack:
        yield _contents(op, path, path.suffix.lower(), stack)


def _contents(op: str, path: Path, suffix: str, stack: contextlib.ExitStack) -> Contents:
    if not os.path.isfile(path):
        raise MissingFileError(f"{op}: there is no file {path}: check the path")

    def explained(read: Callable[..., T], *args: object) -> T:
        try:
            return read(*args)
        except CheckpointError:
            raise
        except (safetensors.SafetensorError, ValueError, OSError, RecursionError) as error:
            raise CheckpointError(f"{op}: cannot read {path}: {_diagnosis(path, error)}") from error

    if suffix == ".json":
        return explained(_shards, op, path, stack)
    arrays, metadata = explained(_npz if suffix == ".npz" else _safetensors, path, stack)
    return {
        k: x._replace(read=functools.partial(explained, x.read)) for k, x in arrays.items()
    }, metadata


def _npz(path: Path, stack: contextlib.ExitStack) -> Contents:
    return npz.entries(stack.enter_context(path.open("rb")))


def _safetensors(path: Path, stack: contextlib.ExitStack) -> Contents:
    """Reads the header. The safetensors package has checked that the arrays have no gaps."""
    file = stack.enter_context(path.open("rb"))
    arrays, first = {}, _identity(file.fileno())

    def read(start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
        array: np.ndarray[Any, Any] = aligned_empty(shape, dtype)
        file.seek(start)
        count = file.readinto(array.reshape(-1).view(np.uint8).data)
        if count != array.nbytes or _identity(file.fileno()) != first:
            raise ValueError("it changed while it was being read: load it again once it is whole")
        return array

    with safetensors.safe_open(path, framework="np") as header:
        if _identity(path) != first:  # a new file took the name between our opening and theirs
            return _safetensors(path, stack)
        start = 8 + int.from_bytes(file.read(8), "little")
        for name in header.offset_keys():
            part = header.get_slice(name)
            code, shape = part.get_dtype(), tuple(part.get_shape())
            if code not in (*_DTYPES, "BF16"):
                raise ValueError(f"{name} is {code}, which shapegrad does not have: convert it")
            dtype = ARRAY_DTYPES[bf16] if code == "BF16" else np.dtype(_DTYPES[code])
            arrays[name] = Stored(shape, dtype, functools.partial(read, start, shape, dtype))
            start += math.prod(shape) * dtype.itemsize
        return dict(sorted(arrays.items())), header.metadata() or {}


def _identity(file: int | Path) -> tuple[int, ...]:
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _shards(op: str, path: Path, stack: contextlib.ExitStack) -> Contents:
    if path.stat().st_size > _MAX_INDEX_BYTES:
        raise ValueError("it is too large for an index of shards")
    index = json.loads(path.read_bytes())
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError("it has no weight_map of names to files: pass the .index.json")
    arrays: dict[str, Stored] = {}
    for shard in dict.fromkeys(places.values()):
        if Path(shard).name != shard:
            raise ValueError(f"the shard {shard!r} is not in the index's own folder")
        found, _ = _contents(op, path.with_name(shard), ".safetensors", stack)
        arrays |= {name: array for name, array in found.items() if places.get(name) == shard}
    for name in places.keys() - arrays.keys():
        raise ValueError(f"{name} is not in its shard, {places[name]}: download that again")
    return arrays, {}


def _diagnosis(path: Path, error: Exception) -> str:
    """Explains why a file cannot be read. Most often it is another kind of file altogether."""
    try:
        with path.open("rb") as file:
            start, size = file.read(512), path.stat().st_size
    except OSError:
        return str(error)
    claimed = int.from_bytes(start[:8], "little")
    is_safetensors = start[8:9] == b"{"
    if not start:
        return "it is empty: the save or the download did not finish"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, and not the data: run git lfs pull"
    if not is_safetensors and (start.startswith(b"\x80") or b"data.pkl" in start):
        return (
            "it is a pickle, as torch.save writes, and loading one can run any code: "
            "convert it in PyTorch, with safetensors.torch.save_file"
        )
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "it is a web page, and not the data: download it again"
    if is_safetensors and claimed > size - 8:
        return f"it is truncated or damaged: its header claims {claimed:,} bytes of {size:,}"
    if is_safetensors != (path.suffix.lower() not in (".npz", ".json")):
        return f"it is not in the format that its suffix names, safetensors or .npz ({error})"
    is_own = type(error) is ValueError  # ours already name the cause
    return str(error) if is_own else f"it is truncated or damaged ({error})"
