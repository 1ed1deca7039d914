"""Writing a file of named arrays: safetensors or `.npz`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from shapegrad._io import npz
from shapegrad._io.npz import METADATA, Arrays
from shapegrad._io.replacing import PathLike, replacing
from shapegrad._rules.errors import CheckpointError


def write(
    op: str, given: PathLike, arrays: Mapping[str, np.ndarray[Any, Any]], metadata: dict[str, str]
) -> None:
    """Replaces the file whole, or not at all."""
    if Path(os.path.realpath(given)).suffix.lower() == ".json":
        raise CheckpointError(
            f"{op}: names that end in .json are reserved for an index of shards: end it in "
            ".safetensors or .npz"
        )
    if METADATA in arrays:
        raise CheckpointError(f"{op}: {METADATA} is reserved for the file's header: rename it")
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
    metadata = {"format": "pt"} | metadata
    safetensors.numpy.save_file(arrays, path, metadata)

    # safetensors starts the header with the metadata, in a random order. Sorting that gives
    # equal checkpoints equal checksums.
    in_order = json.dumps(
        {METADATA: metadata}, sort_keys=True, ensure_ascii=False, separators=(",", ":")
    ).encode()[:-1]
    with path.open("r+b") as file:
        if sorted(file.read(8 + len(in_order))[8:]) == sorted(in_order):
            file.seek(8)
            file.write(in_order)
