"""The back end on CuPy. It runs the reference kernels, with CuPy as their namespace."""

import functools
import importlib

from shapegrad._backends.backend import Backend
from shapegrad._backends.memory import ARRAY_TYPES
from shapegrad._rules.errors import DeviceError


@functools.cache
def load() -> Backend:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"Cuda: CuPy did not load ({error}): pip install 'shapegrad[cuda]' for CUDA 12, "
            "or cupy-cuda13x for CUDA 13"
        ) from error
    try:
        cause = None if cupy.cuda.runtime.getDeviceCount() else "none is visible"
    except RuntimeError as error:
        cause = str(error)
    if cause:
        raise DeviceError(
            f"Cuda: CuPy found no GPU ({cause}): install NVIDIA's driver and check "
            "CUDA_VISIBLE_DEVICES, or use sg.Cpu()"
        )
    ARRAY_TYPES.append(cupy.ndarray)
    return Backend("Cuda", cupy, cupy.asnumpy, {}, cupy.cuda.runtime.deviceSynchronize)
