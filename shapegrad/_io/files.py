"""Reading and writing named arrays: safetensors, a sharded index of those, or `.npz`."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._io import npz
from shapegrad._io.npz import METADATA, Arrays, Contents
from shapegrad._io.replacing import replacing
from shapegrad._rules.dtypes import bf16
from shapegrad._rules.errors import CheckpointError

PathLike: TypeAlias = str | os.PathLike[str]

_IN_A_FOLDER = ("model.safetensors", "model.safetensors.index.json")
_MAX_INDEX_BYTES = 100 << 20  # the limit that safetensors has for a header
_READABLE = "F64 F32 F16 BF16 C64 I64 I32 I16 I8 U64 U32 U16 U8 BOOL".split()  # noqa: SIM905


class _Missing(CheckpointError, FileNotFoundError):
    pass


def read(op: str, given: PathLike) -> Contents:
    path = Path(given)
    if os.path.isdir(path):
        path = next((path / x for x in _IN_A_FOLDER if (path / x).exists()), path / _IN_A_FOLDER[0])
    readers: dict[str, Any] = {".npz": npz.read, ".json": lambda x: _read_shards(op, x)}
    return _read(op, path, readers.get(path.suffix.lower()))


def _read(op: str, path: Path, reader: Callable[[Path], Contents] | None = None) -> Contents:
    if not os.path.isfile(path):
        raise _Missing(f"{op}: there is no file {path}: check the path")
    try:
        return (reader or _read_safetensors)(path)
    except CheckpointError:
        raise
    except (safetensors.SafetensorError, ValueError, OSError, RecursionError) as error:
        raise CheckpointError(f"{op}: cannot read {path}: {_diagnosis(path, error)}") from error


def _read_safetensors(path: Path) -> Contents:
    with safetensors.safe_open(path, framework="np") as file:
        names = list(file.keys())
        for name in names:
            code = file.get_slice(name).get_dtype()
            if code not in _READABLE:
                raise ValueError(f"{name} is {code}, which shapegrad does not have: convert it")
            if code == "BF16":
                ARRAY_DTYPES[bf16]  # NumPy knows the type once this has been looked up
        return {name: file.get_tensor(name) for name in names}, file.metadata() or {}


def _read_shards(op: str, path: Path) -> Contents:
    if path.stat().st_size > _MAX_INDEX_BYTES:
        raise ValueError("it is too large for an index of shards")
    index = json.loads(path.read_bytes())
    places = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(places, dict) or not all(isinstance(x, str) for x in places.values()):
        raise ValueError("it has no weight_map of names to files: pass the .index.json")
    arrays: Arrays = {}
    for shard in dict.fromkeys(places.values()):
        if Path(shard).name != shard:
            raise ValueError(f"the shard {shard!r} is not in the index's own folder")
        found, _ = _read(op, path.with_name(shard))
        arrays |= {name: array for name, array in found.items() if places.get(name) == shard}
    for name in places.keys() - arrays.keys():
        raise ValueError(f"{name} is not in its shard, {places[name]}: download that again")
    return arrays, {}


def _diagnosis(path: Path, error: Exception) -> str:
    """Most files that cannot be read are something else altogether."""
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


def write(
    op: str, given: PathLike, arrays: Mapping[str, np.ndarray[Any, Any]], metadata: dict[str, str]
) -> None:
    """Replaces the file whole, or not at all."""
    path = Path(os.path.realpath(given))
    if path.suffix.lower() == ".json" or METADATA in arrays:
        raise CheckpointError(
            f"{op}: the suffix .json and the name {METADATA} are reserved: use another"
        )
    is_npz = Path(given).suffix.lower() == ".npz"
    for name, array in arrays.items():
        if array.dtype == np.complex128 and not is_npz:
            raise CheckpointError(
                f"{op}: {name} is c128, which safetensors lacks: convert it to c64, or use an .npz"
            )
        if is_npz and "\0" in name:  # zipfile would cut it there, and two names could become one
            raise CheckpointError(f"{op}: an .npz cannot hold the name {name!r}: use safetensors")
    # safetensors writes an array's memory as it lies, whatever the strides.
    plain = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with replacing(op, given, safetensors.SafetensorError) as draft:
        if is_npz:
            npz.write(draft, plain, metadata)
        else:
            _write_safetensors(draft, plain, metadata)


def _write_safetensors(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    # Hugging Face's loaders refuse metadata that does not name a framework. It is also never
    # empty this way: with no tensors either, safetensors would write a header that is not JSON.
    metadata = metadata | {"format": "pt"}
    safetensors.numpy.save_file(arrays, path, metadata)

    # safetensors starts the header with the metadata, in a random order. Sorting that gives
    # equal checkpoints equal checksums.
    in_order = json.dumps({METADATA: metadata}, sort_keys=True, separators=(",", ":")).encode()[:-1]
    with path.open("r+b") as file:
        if sorted(file.read(8 + len(in_order))[8:]) == sorted(in_order):
            file.seek(8)
            file.write(in_order)
