"""Training steps: beside the peers, and on one thread beside several."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import chart
import numpy as np
import operations
from contenders import CONTENDERS, Step, initial_state
from timing import Processes, alternate, medians, milliseconds, processes, show
from workloads import WORKLOADS, Array, Workload

ROUND_SECONDS = 0.25
OURS = "shapegrad", "sg.compile"


def make_step(name: str, threads: int, workload: Workload, state: dict[str, Array]) -> Step:
    return CONTENDERS[name](threads, state, workload.model).on(workload)


def _start(contenders: Processes, threads: int, workload: Workload) -> dict[str, float]:
    """Checks that all give the same ten losses. Gives the seconds of each one's first step."""
    state, first, losses = initial_state(workload.model), {}, {}
    for name, process in contenders.items():
        process.prepare(make_step, name, threads, workload, state)
        start = time.perf_counter()
        losses[name] = process.results(1)
        first[name] = time.perf_counter() - start
        losses[name] += process.results(9)
        expected = next(iter(losses.values()))
        if not np.allclose(losses[name], expected, rtol=1e-4, atol=0):
            sys.exit(f"{workload.name}: {name} disagrees: {losses[name]} and {expected}")
    return first


def steps(options: Namespace) -> None:
    names = [name for name in CONTENDERS if name not in options.without]
    ceiling = operations.best_product(options.threads)
    times, ratios, speedups = [], [], {}
    with processes(names) as contenders:
        for workload in map(WORKLOADS.__getitem__, options.workloads or WORKLOADS):
            print(f"measuring {workload.name}", file=sys.stderr)
            first = _start(contenders, options.threads, workload)
            rounds = alternate(contenders, options.rounds, ROUND_SECONDS)
            times.append([workload.name, *map(milliseconds, rounds.values())])

            seconds = dict.fromkeys(CONTENDERS, np.nan) | medians(rounds)
            torch = np.fmin(seconds["PyTorch"], seconds["torch.compile"])
            eager, compiled = speedups[workload.name] = [torch / seconds[name] for name in OURS]
            speeds = [workload.batch * workload.model.flops / seconds[name] for name in OURS]
            plain = seconds["PyTorch"] / seconds["shapegrad"]
            jax = seconds["jax.jit"] / seconds["sg.compile"]
            ratios.append(
                [workload.name, *(f"{x:.2f}" for x in (plain, eager, compiled, jax))]
                + [f"{speed / 1e9:.0f} ({speed / ceiling:.0%})" for speed in speeds]
                + [f"{first.get(name, np.nan):.2f}" for name in ("sg.compile", "torch.compile")]
            )
    show(
        f"Milliseconds a step: the median of {options.rounds} rounds (fastest-slowest). "
        "The first ten losses of all agreed.",
        ["workload", *names],
        times,
    )
    show(
        f"The peer's time over ours, GFLOP/s with the share of the best large product "
        f"({ceiling / 1e9:.0f}), and seconds for the first call.",
        [
            "workload",
            "eager PyTorch / eager",
            "faster PyTorch / eager",
            "faster PyTorch / compiled",
            "JAX / compiled",
            "GFLOP/s, eager",
            "GFLOP/s, compiled",
            "first sg.compile",
            "first torch.compile",
        ],
        ratios,
    )
    if options.chart:
        chart.draw(speedups, Path(options.chart))


def threads(options: Namespace) -> None:
    counts, rows = {"one thread": 1, f"{options.threads} threads": options.threads}, []
    with processes(counts) as contenders:
        for workload in map(WORKLOADS.__getitem__, options.workloads or ("cnn", "gpt", "large")):
            state = initial_state(workload.model)
            for name, process in contenders.items():
                process.prepare(make_step, "shapegrad", counts[name], workload, state)
            rounds = alternate(contenders, options.rounds, ROUND_SECONDS)
            one, several = medians(rounds).values()
            rows.append(
                [workload.name, *map(milliseconds, rounds.values()), f"{one / several:.2f}"]
            )
    show("Milliseconds an eager step.", ["workload", *counts, "ratio"], rows)
