"""Data-parallel training: two ranks of one thread each, beside one. Each has the same batch."""

import json
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

from contenders import shapegrad_model
from timing import show
from workloads import WORKLOADS

SECONDS = 1.5


def _train(name: str) -> None:
    """Prints the samples a second of all ranks, and the share of time in `average_gradients`."""
    import shapegrad as sg
    from shapegrad import distributed

    sg.set_num_threads(1)
    workload = WORKLOADS[name]
    model = shapegrad_model(workload.model)
    opt = sg.optim.AdamW(model)
    x, y = (sg.tensor(array) for array in workload.batches()[distributed.rank()])
    steps, talking = [], []
    for _ in range(3 + int(SECONDS * 5e10 / (workload.batch * workload.model.flops))):
        start = time.perf_counter()
        grads = sg.nn.cross_entropy(model(x.trace()), y).backward(wrt=model)
        ready = time.perf_counter()
        distributed.average_gradients(grads, model)
        talking.append(time.perf_counter() - ready)
        opt.step(grads)
        steps.append(time.perf_counter() - start)
    if distributed.rank() == 0:
        samples = distributed.world_size() * workload.batch / statistics.mean(steps[2:])
        print(json.dumps([samples, sum(talking[2:]) / sum(steps[2:])]))


def run(options: Namespace) -> None:
    mpiexec, rows = Path(sys.executable).with_name("mpiexec"), []
    for name in options.workloads or ("cnn", "gpt"):
        results: dict[int, list[list[float]]] = {1: [], 2: []}
        for _ in range(min(options.rounds, 5)):
            for ranks, found in results.items():
                command = [
                    str(mpiexec),
                    "-n",
                    str(ranks),
                    sys.executable,
                    "-m",
                    "mpi4py",
                    __file__,
                    name,
                ]
                found.append(json.loads(subprocess.check_output(command)))
        (one, _), (two, share) = (
            map(statistics.median, zip(*x, strict=True)) for x in results.values()
        )
        rows.append([name, f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}", f"{share:.0%}"])
    header = ["workload", "one rank", "two ranks", "ratio", "communicating or waiting"]
    show("Samples a second, with one thread to a rank.", header, rows)


if __name__ == "__main__":
    _train(sys.argv[1])
