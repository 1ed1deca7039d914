"""The back end on CuPy. It runs the reference kernels, with CuPy as their namespace."""

import functools
import importlib
import re
from types import ModuleType

from shapegrad._backends.backend import Backend
from shapegrad._backends.cupy_namespace import namespace
from shapegrad._backends.memory import ARRAY_TYPES
from shapegrad._rules.errors import DeviceError

# Before 14.1 `add.at` refuses `i64`, and before 14.2 the `sign` of NaN is 0.
_MIN_VERSION = (14, 2)
_INSTALL = (
    "pip install 'shapegrad[cuda12]' or 'shapegrad[cuda13]', by the CUDA version that nvidia-smi "
    "shows, which brings CuPy and the CUDA toolkit"
)


@functools.cache
def load() -> Backend:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"Cuda: CuPy did not load ({error}): {_INSTALL}. With the toolkit of CUDA 12 already "
            "there, pip install 'shapegrad[cuda]' is enough"
        ) from error
    _check_version(cupy)
    _check_gpu(cupy)
    _check_toolkit(cupy)
    ARRAY_TYPES.append(cupy.ndarray)
    return Backend("Cuda", namespace(cupy), cupy.asnumpy, {}, cupy.cuda.runtime.deviceSynchronize)


def _check_version(cupy: ModuleType) -> None:
    version = tuple(map(int, re.findall(r"\d+", getattr(cupy, "__version__", ""))[:2]))
    if version and version < _MIN_VERSION:
        needed = ".".join(map(str, _MIN_VERSION))
        raise DeviceError(
            f"Cuda: CuPy {cupy.__version__} is too old, and {needed} or later is needed: upgrade "
            f"the package that you have, as in pip install 'cupy-cuda12x>={needed}'"
        )


def _check_gpu(cupy: ModuleType) -> None:
    try:
        cause = None if cupy.cuda.runtime.getDeviceCount() else "none is visible"
    except RuntimeError as error:
        cause = str(error)
    if cause:
        raise DeviceError(
            f"Cuda: CuPy found no GPU ({cause}): install NVIDIA's driver and check "
            "CUDA_VISIBLE_DEVICES, or use sg.Cpu()"
        )


def _check_toolkit(cupy: ModuleType) -> None:
    """CuPy looks for its compiler, the headers and cuBLAS only when a kernel first needs them."""
    try:
        square = cupy.full((2, 2), 1.0)
        cupy.matmul(square, square + square)
        cupy.cuda.runtime.deviceSynchronize()
    except MemoryError:
        raise
    except Exception as error:  # CuPy's errors of loading and of compiling share no other base
        raise DeviceError(
            f"Cuda: CuPy could not run a trial kernel ({type(error).__name__}: {error}). If the "
            f"CUDA toolkit is missing, {_INSTALL}, or set CUDA_PATH to the one that you have"
        ) from error
