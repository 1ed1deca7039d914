"""Training steps, beside the peers."""

import statistics
import sys
import time
from argparse import Namespace
from pathlib import Path

import chart
import modes
import numpy as np
import products
import targets
from contenders import BF16_CONTENDERS, CONTENDERS, Step, initial_state
from timing import Processes, alternate, medians, milliseconds, processes, show
from workloads import WORKLOADS, Array, Workload

ROUND_SECONDS = 0.15
OURS = "shapegrad", "sg.compile"
CEILING = "ceiling"
COMPILERS = "torch.compile", "jax.jit"


def make_step(name: str, threads: int, workload: Workload, state: dict[str, Array]) -> Step:
    return (CONTENDERS | BF16_CONTENDERS)[name](threads, state, workload.model).on(workload)


def start(
    contenders: Processes, threads: int, workload: Workload, tolerance: float = 1e-4
) -> dict[str, float]:
    """Checks that all give the same ten losses. Gives the seconds of each one's first step."""
    print(f"measuring {workload.name}", file=sys.stderr)
    state, first, losses = initial_state(workload.model), {}, {}
    for name, process in contenders.items():
        process.prepare(make_step, name, threads, workload, state)
        before = time.perf_counter()
        losses[name] = process.results(1)
        first[name] = time.perf_counter() - before
        losses[name] += process.results(9)
        expected = next(iter(losses.values()))
        if not np.allclose(losses[name], expected, rtol=tolerance, atol=0):
            sys.exit(f"{workload.name}: {name} disagrees: {losses[name]} and {expected}")
    return first


def _against_targets(workload: Workload, seconds: dict[str, float], ceiling: float) -> list[str]:
    target, flops = targets.of_step(workload.name), workload.batch * workload.model.flops
    (eager, compiled), torch = (seconds[name] for name in OURS), seconds["PyTorch"]

    def against_pytorch(ours: float, wanted: float) -> str:
        if target.share and torch / ours < wanted and wanted * flops / torch > ceiling:
            return f"{torch / ours:.2f} no room ({wanted:.2f})"
        return targets.at_least(torch / ours, wanted)

    return [
        against_pytorch(eager, target.eager),
        against_pytorch(compiled, target.compiled),
        *(
            targets.at_least(seconds[name] / compiled, targets.OTHER_COMPILERS)
            for name in COMPILERS
        ),
        targets.at_least(flops / eager / ceiling, None, ".0%"),
        targets.at_least(flops / compiled / ceiling, target.share, ".0%"),
    ]


def steps(options: Namespace) -> None:
    names = [x for x in CONTENDERS if x.removesuffix(modes.CHANNELS_LAST) not in options.without]
    fastest = products.fastest(options)
    times, ratios, speeds, speedups, rounds = [], [], [], {}, {}
    with processes(names) as every, processes([CEILING]) as product:
        # Shared cores change their speed, so the ceiling takes turns with each workload.
        product[CEILING].prepare(products.make, fastest.library, options.threads, fastest.size)
        for workload in map(WORKLOADS.__getitem__, options.workloads or WORKLOADS):
            contenders = modes.applicable(every, workload.model)
            first = start(contenders, options.threads, workload)
            rounds = alternate(contenders | product, options.rounds, ROUND_SECONDS)
            ceiling = fastest.flops / statistics.median(rounds.pop(CEILING))
            mode = modes.keep_faster(rounds, "PyTorch")
            times.append([workload.name, *map(milliseconds, rounds.values()), mode])

            seconds = dict.fromkeys(CONTENDERS, np.nan) | medians(rounds)
            ratios.append([workload.name, *_against_targets(workload, seconds, ceiling)])
            torch = np.fmin(seconds["PyTorch"], seconds["torch.compile"])
            speedups[workload.name] = [torch / seconds[name] for name in OURS]
            gigaflops = workload.batch * workload.model.flops / 1e9
            speeds.append(
                [workload.name, *(f"{x:.2f}" for x in speedups[workload.name])]
                + [f"{gigaflops / seconds[name]:.0f}" for name in OURS]
                + [f"{ceiling / 1e9:.0f}"]
                + [f"{first.get(name, np.nan):.2f}" for name in ("sg.compile", "torch.compile")]
            )
    show(
        f"Milliseconds a step: the median of {options.rounds} rounds (fastest-slowest). "
        "The first ten losses of all agreed. torch.compile has images in channels_last.",
        ["workload", *rounds, "PyTorch's mode"],
        times,
    )
    show(
        f"The peer's time over ours, and our share of the ceiling ({fastest.library} at "
        f"{fastest.size}), each with its target. A ratio has no room if it would take more than "
        "the ceiling, and then the share is the target.",
        [
            "workload",
            "PyTorch / eager",
            "PyTorch / compiled",
            *(f"{name} / compiled" for name in COMPILERS),
            "share, eager",
            "share, compiled",
        ],
        ratios,
    )
    show(
        "The faster of PyTorch and torch.compile over ours, GFLOP/s, and seconds for a first call.",
        [
            "workload",
            "faster PyTorch / eager",
            "faster PyTorch / compiled",
            "GFLOP/s, eager",
            "GFLOP/s, compiled",
            "GFLOP/s, ceiling",
            "first sg.compile",
            "first torch.compile",
        ],
        speeds,
    )
    if options.chart:
        chart.draw(speedups, Path(options.chart))
