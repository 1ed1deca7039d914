"""Measures speed and memory beside the peers, and prints tables. See docs/performance.md."""

import argparse
import os
import platform
from pathlib import Path

import accuracy
import inference
import memory
import operations
import ranks
import small
import startup
import tables
import training
import transforms
from contenders import CONTENDERS
from workloads import WORKLOADS

SECTIONS = {
    "steps": training.steps,
    "table": tables.run,
    "inference": inference.run,
    "transforms": transforms.run,
    "operations": operations.run,
    "small": small.run,
    "threads": training.threads,
    "memory": memory.peaks,
    "growth": memory.growth,
    "ranks": ranks.run,
    "accuracy": accuracy.run,
    "import": startup.importing,
    "checking": startup.checking,
}


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def main() -> None:
    import shapegrad as sg
    from shapegrad._backends.cpu import describe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--without", nargs="+", choices=CONTENDERS, default=[])
    parser.add_argument("--matching", default="", help="only the operations that have this text")
    parser.add_argument("--threads", type=int, default=sg.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", help="a file to draw the steps in")
    options = parser.parse_args()
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow NumPy
        os.environ.pop(variable, None)
    kernels = describe().get("instruction set", "no native kernels").split(" (")[0]
    if kernels == "avx2":  # so that SHAPEGRAD_ISA=avx2 holds PyTorch to it too
        os.environ.update(
            ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2"
        )

    print(f"{cpu_name()}, {kernels}, {options.threads} threads.")
    for section in options.only:
        SECTIONS[section](options)


if __name__ == "__main__":
    main()
