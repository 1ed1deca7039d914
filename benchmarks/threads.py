"""A step on one thread beside several, and a bound on what many more threads could give."""

import time
from argparse import Namespace
from typing import TypeAlias

import numpy as np
from contenders import initial_state
from timing import alternate, medians, milliseconds, processes, show
from training import ROUND_SECONDS, make_step
from workloads import WORKLOADS, Workload

MANY = 16, 64

Run: TypeAlias = tuple[float, list[list[float]]]  # serial seconds, and those of each job's tasks


def _measured(options: Namespace) -> None:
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


def _bounds(workload: Workload, rounds: int) -> list[float]:
    """One thread runs the tasks as they are cut for many, and times each. What lies between the
    parallel jobs is serial, and no job ends before its longest task or its even share does."""
    import _shapegrad_native as native

    import shapegrad as sg

    step = make_step("sg.compile", 1, workload, initial_state(workload.model))

    def timed(threads: int) -> Run:
        sg.set_num_threads(threads)
        native.start_timing_tasks()
        start = time.perf_counter()
        step()
        whole, jobs = time.perf_counter() - start, native.stop_timing_tasks()
        return whole - sum(map(sum, jobs)), [tasks for tasks in jobs if tasks]

    def seconds(threads: int, runs: list[Run]) -> float:
        """Each part counts with its best time, or an interruption would be the longest task."""
        serial, jobs = zip(*runs, strict=True)
        best = [np.min(rounds, axis=0) for rounds in zip(*jobs, strict=True)]
        return float(min(serial) + sum(max(x.max(), x.sum() / threads) for x in best))

    step()
    runs: dict[int, list[Run]] = {x: [] for x in (1, *MANY)}
    for threads in [*runs] * rounds:
        runs[threads].append(timed(threads))
    alone = seconds(1, runs[1])
    return [alone / seconds(threads, runs[threads]) for threads in MANY]


def run(options: Namespace) -> None:
    _measured(options)
    rows = []
    for name in options.workloads or ("resnet", "unet", "gpt", "large"):
        with processes([name]) as fresh:
            bounds = fresh[name].call(_bounds, WORKLOADS[name], options.rounds)
        rows.append([name, *(f"{x:.1f}" for x in bounds)])
    show(
        "The speed-up of a compiled step that its serial parts and its longest tasks allow. It is "
        "a bound, not a measurement.",
        ["workload", *(f"{count} threads" for count in MANY)],
        rows,
    )
