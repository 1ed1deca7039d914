"""The CPU, and the environment variables that the contenders' processes inherit."""

import os
import platform
from pathlib import Path

CACHES = Path(__file__).parent.parent / "build" / "bench"

AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
AVX2_CAVEAT = (
    "PyTorch, oneDNN, MKL, OpenBLAS and the code that XLA generates are held to AVX2. ONNX Runtime "
    "and the library that JAX calls for products cannot be held, and use all that the CPU has. "
    "JAX is therefore left out of the ceiling."
)


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def cpu_name() -> str:
    return _cpu_info("model name") or platform.processor() or platform.machine()


def instruction_set() -> str:
    """The one that shapegrad's kernels use."""
    from shapegrad._backends.cpu import describe

    return describe().get("instruction set", "no native kernels").split(" (")[0]


def has_bf16() -> bool:
    """Without the instructions, PyTorch emulates `bf16` far too slowly to be worth timing."""
    return instruction_set().startswith("avx512") and "avx512_bf16" in _cpu_info("flags").split()


def configure_peers() -> None:
    """Holds the peers to AVX2 if shapegrad is, and lets the compilers keep what they compile."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # An inherited value slows NumPy.
        os.environ.pop(variable, None)
    caches = CACHES / instruction_set()  # Code for one instruction set must not serve another.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(caches / "torch"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(caches / "jax"))
    if instruction_set() == "avx2":
        flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2"
        os.environ.update(AVX2_ONLY, XLA_FLAGS=flags.strip())
