"""The back end of native kernels, with its instruction set and threads."""

import math
import operator
import os
import warnings
from typing import Any

import numpy as np

from shapegrad._backends.backend import DTYPES, QUIET, Array, Backend
from shapegrad._backends.cgroups import cpu_quota
from shapegrad._rules.errors import DeviceError

__all__ = ["get_num_threads", "set_num_threads"]

try:
    import _shapegrad_native
except ImportError as error:
    IS_NATIVE = False
    warnings.warn(
        f"shapegrad is on the slow path: its native kernels did not load ({error}), so Cpu runs "
        "on NumPy. Install a C++20 compiler, GCC or Clang, and then reinstall shapegrad.",
        RuntimeWarning,
        stacklevel=1,
    )
else:
    IS_NATIVE, native = True, _shapegrad_native

CPU = Backend(
    "Cpu", xp=np, to_host=np.asarray, native_kernels=native.kernels() if IS_NATIVE else {}
)
FUSIBLE = native.fusible() if IS_NATIVE else {}  # the kernels that `fused_elementwise` can run

_CACHE_LINE = 64
_MAX_THREADS = 1024
_is_count_chosen = False  # by `set_num_threads`


def new_program(slots: tuple[Array, ...], results: tuple[Array, ...]) -> Any:
    """An empty list of native kernels: see `native/python/program.h`."""
    return native.Program(slots, results)


def new_bytes(count: int) -> Array:
    """Allocates memory, after the buffer cache has released the pages that it holds for reuse."""
    native.release_free_pages()
    return np.empty(count, np.uint8)


def aligned_bytes(count: int) -> Array:
    """Memory that starts on a cache line, and is not initialised."""
    memory = np.empty(count + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + count]


def aligned_copy(array: Array) -> Array:
    """Copies an array in C order. Unlike NumPy's, the copy starts on a cache line where
    possible."""
    copy = CPU.native_kernels["copy"](array) if IS_NATIVE else None
    return array.copy() if copy is None else copy


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocates from the buffer cache, whose huge pages make a model's weights quicker to read."""
    if not IS_NATIVE or (dtype not in DTYPES and dtype.name != "bfloat16"):
        return np.empty(shape, dtype)
    return native.empty_like(np.broadcast_to(np.empty((), dtype), shape))


def set_num_threads(count: int) -> None:
    """Sets how many threads the native kernels use, for the whole process.

    Args:
        count: The number of threads, from 1 to 1024.

    >>> before = sg.get_num_threads()
    >>> sg.set_num_threads(1)
    >>> sg.get_num_threads()
    1
    >>> sg.set_num_threads(before)
    """
    global _is_count_chosen
    if not 1 <= operator.index(count) <= _MAX_THREADS:
        raise ValueError(f"set_num_threads: the count must be 1 to {_MAX_THREADS}, got {count}")
    if IS_NATIVE:
        native.set_thread_count(operator.index(count))
    _is_count_chosen = True


def share_cores(ranks: int) -> None:
    """Divides the cores among `ranks` processes, unless the user has set the number of threads."""
    if IS_NATIVE and not _is_count_chosen and not _requested_threads():
        native.set_thread_count(max(1, _usable_cores() // ranks))


def get_num_threads() -> int:
    """Returns how many threads the native kernels use.

    Until `set_num_threads` is called, that is `OMP_NUM_THREADS` if it is set. Otherwise it is the
    number of cores that the process may use, given its affinity and its container's CPU quota.

    Returns:
        The number of threads, which is 1 if the native kernels did not load.

    >>> sg.get_num_threads() >= 1
    True
    """
    return native.thread_count() if IS_NATIVE else 1


def describe() -> dict[str, str]:
    if not IS_NATIVE:
        return {"back end": "reference kernels on NumPy (the slow path: no native kernels)"}
    return {
        "back end": "native",
        "instruction set": f"{native.active_isa()} (of {', '.join(native.supported_isas())})",
        "bf16 products": "yes" if native.has_bf16() else "no (matmul_precision computes in f32)",
        "threads": str(get_num_threads()),
    }


def cores() -> set[int]:
    """The cores that this process may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))


def _usable_cores() -> int:
    """Counts the cores within the CPU quota. More threads would use it up early and be
    throttled."""
    return math.ceil(min(len(cores()), cpu_quota()))


def _requested_threads() -> int:
    # OpenMP allows a list, with a count for each level of nesting.
    requested = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(requested) if requested.isdecimal() else 0


def _choose_isa(name: str) -> None:
    if name not in native.supported_isas():
        raise DeviceError(
            f"SHAPEGRAD_ISA: this CPU cannot run {name!r}: "
            f"unset it, or choose from {', '.join(native.supported_isas())}"
        )
    native.use_isa(name)


if IS_NATIVE:
    native.make_room_for_numpy()
    QUIET.run(native.make_room_for_numpy)  # where reference kernels run, on any thread
    native.set_thread_count(min(_requested_threads() or _usable_cores(), _MAX_THREADS))
    if forced := os.environ.get("SHAPEGRAD_ISA", "").strip().lower():
        _choose_isa(forced)
