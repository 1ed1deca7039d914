"""Large square products in every library. The fastest in `f32` is the ceiling of the machine."""

import functools
import importlib
import os
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import environment
import numpy as np
import targets
from timing import alternate, processes, show

SIZES = 1024, 2048, 2039
ROUNDS, ROUND_SECONDS = 3, 0.15
F32 = "shapegrad", "PyTorch, MKL", "PyTorch, oneDNN", "NumPy", "jax.jit"
BF16 = "shapegrad, bf16", "PyTorch, bf16"


class Fastest(NamedTuple):
    """The best product in `f32`."""

    speed: float
    library: str
    size: int

    @property
    def flops(self) -> int:
        return 2 * self.size**3


def make(name: str, threads: int, size: int) -> Callable[[], Any]:
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    if name == "NumPy":
        importlib.import_module("threadpoolctl").threadpool_limits(threads)
        return lambda: a @ b
    if name == "jax.jit":
        jax = importlib.import_module("jax")
        product, operands = jax.jit(jax.numpy.matmul), jax.device_put((a, b))
        return lambda: product(*operands).block_until_ready()
    library = importlib.import_module("torch" if name.startswith("PyTorch") else "shapegrad")
    library.set_num_threads(threads)
    x, y = library.tensor(a), library.tensor(b)

    def in_bf16() -> Any:
        with library.matmul_precision(library.bf16):
            return x @ y

    if name == "PyTorch, oneDNN":  # Its tensors have no `@`.
        return functools.partial(library.nn.functional.linear, x.to_mkldnn(), y.to_mkldnn())
    if name == "PyTorch, bf16":
        x, y = x.bfloat16(), y.bfloat16()
    return in_bf16 if name == "shapegrad, bf16" else lambda: x @ y


@functools.cache
def _measure(threads: int, rounds: int, has_jax: bool) -> Fastest:
    f32 = [name for name in F32 if has_jax or name != "jax.jit"]
    names, rows, best = [*f32, *(BF16 if environment.has_bf16() else ())], [], []
    with processes(names) as contenders:
        for size in SIZES:
            for name, process in contenders.items():
                process.prepare(make, name, threads, size)
            times = alternate(contenders, rounds, ROUND_SECONDS)
            speeds = {name: 2 * size**3 / min(seconds) for name, seconds in times.items()}
            ours, *peers = (speeds[name] for name in f32)
            best += [Fastest(speeds[name], name, size) for name in f32]
            ratio = targets.at_least(ours / max(peers), targets.LARGE_PRODUCTS)
            rows.append([str(size), *(f"{x / 1e9:.0f}" for x in speeds.values()), ratio])
    show(
        f"GFLOP/s of square products: the best of {rounds} rounds. In bf16, shapegrad takes and "
        "gives f32 tensors, and PyTorch bf16 ones.",
        ["size", *names, "shapegrad / fastest peer, f32"],
        rows,
    )
    return max(best)


def fastest(options: Namespace) -> Fastest:
    """The first call measures them all, and prints the table."""
    # JAX's product takes every core and the widest vectors, whatever the others are held to.
    is_held = options.threads < (os.cpu_count() or 1) or environment.instruction_set() == "avx2"
    has_jax = "jax.jit" not in options.without and not is_held
    return _measure(options.threads, min(options.rounds, ROUNDS), has_jax)


def run(options: Namespace) -> None:
    fastest(options)
