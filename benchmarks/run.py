"""Times a training step beside PyTorch, and prints one table. See docs/performance.md."""

import argparse
import multiprocessing
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from contenders import CONTENDERS
from workloads import WORKLOADS, Workload

ROUND_SECONDS = 0.3
REST_SECONDS = 0.2  # for the threads of the last contender to stop spinning
PRODUCT_SIZE = 1536

# What a contender's process is timing. The next three functions run there.
_timed: Callable[[], object]


def _start_training(name: str, threads: int, workload: Workload) -> list[float]:
    global _timed
    _timed = step = CONTENDERS[name](threads).training(workload)
    return [float(step()) for _ in range(10)]


def _start_product(name: str, threads: int) -> None:
    global _timed
    _timed = CONTENDERS[name](threads).product(PRODUCT_SIZE)


def _round() -> float:
    """Seconds for one call, on average."""
    _timed()
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        _timed()
        calls += 1
    return elapsed / calls


def alternate(processes: dict[str, ProcessPoolExecutor], rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in processes}
    for _ in range(rounds):
        for name, process in processes.items():
            time.sleep(REST_SECONDS)
            seconds[name].append(process.submit(_round).result())
    return seconds


def best_product(processes: dict[str, ProcessPoolExecutor], threads: int) -> float:
    """FLOP/s of the fastest large product by any contender: the ceiling of this machine."""
    for name, process in processes.items():
        process.submit(_start_product, name, threads).result()
    return 2 * PRODUCT_SIZE**3 / min(map(min, alternate(processes, rounds=3).values()))


def measure(
    workload: Workload, processes: dict[str, ProcessPoolExecutor], threads: int, rounds: int
) -> dict[str, list[float]]:
    losses = {
        name: process.submit(_start_training, name, threads, workload).result()
        for name, process in processes.items()
    }
    for name, curve in losses.items():
        if not np.allclose(curve, losses["shapegrad"], rtol=1e-4, atol=0):
            sys.exit(f"{workload.name}: {name} disagrees: {curve} and {losses['shapegrad']}")
    return alternate(processes, rounds)


def row(workload: Workload, seconds: dict[str, list[float]], ceiling: float) -> list[str]:
    medians = {name: statistics.median(rounds) for name, rounds in seconds.items()}
    ours = medians.pop("shapegrad")
    times = [
        f"{1e3 * statistics.median(rounds):.3f} ({1e3 * min(rounds):.3f}-{1e3 * max(rounds):.3f})"
        for rounds in seconds.values()
    ]
    speed = workload.flops / ours
    share = f"{speed / 1e9:.0f} ({speed / ceiling:.0%})"
    return [workload.name, *times, f"{min(medians.values()) / ours:.2f}x", share]


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


def main() -> None:
    import shapegrad as sg
    from shapegrad._backends.cpu import describe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=sg.get_num_threads())
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    names = [name for name in CONTENDERS if not (options.no_compile and "compile" in name)]
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow NumPy
        os.environ.pop(variable, None)

    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        ceiling = best_product(processes, options.threads)
        table = [["workload", *names, "speed-up", "GFLOP/s"]]
        for workload in WORKLOADS:
            print(f"measuring {workload.name}", file=sys.stderr)
            seconds = measure(workload, processes, options.threads, options.rounds)
            table.append(row(workload, seconds, ceiling))

    kernels = describe().get("instruction set", "no native kernels").split(" (")[0]
    print(f"\n{cpu_name()}, {kernels}, {options.threads} threads.")
    print(f"Milliseconds a step: the median of {options.rounds} rounds (fastest-slowest).")
    print("The speed-up is over the faster PyTorch. The first ten losses of all agreed.")
    print(
        f"GFLOP/s is shapegrad's, and its share of the best large product, {ceiling / 1e9:.0f}.\n"
    )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())


if __name__ == "__main__":
    main()
