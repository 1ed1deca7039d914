"""A step on one thread beside several, and a bound on what many more threads could give."""

import statistics
import time
from argparse import Namespace

from contenders import initial_state
from timing import alternate, medians, milliseconds, processes, show
from training import ROUND_SECONDS, make_step
from workloads import WORKLOADS, Workload

MANY = 16, 64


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

    def seconds(threads: int) -> tuple[float, float]:
        sg.set_num_threads(threads)
        native.start_timing_tasks()
        start = time.perf_counter()
        step()
        whole, jobs = time.perf_counter() - start, native.stop_timing_tasks()
        parallel = sum(max(max(tasks), sum(tasks) / threads) for tasks in jobs if tasks)
        return whole, whole - sum(map(sum, jobs)) + parallel

    step()
    return [
        statistics.median(seconds(1)[0] / seconds(threads)[1] for _ in range(rounds))
        for threads in MANY
    ]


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
