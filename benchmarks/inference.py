"""The forward pass of GPT-2 and of ResNet-18, with random weights, beside PyTorch."""

import importlib
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np
from architectures import Gpt, ResNet18
from contenders import initial_state, shapegrad_model, torch_model
from timing import alternate, medians, milliseconds, processes, show
from workloads import Array, Workload

INFERENCES: list[Workload[Gpt | ResNet18]] = [
    Workload("GPT-2, 16 tokens", Gpt(12, 12, 768, 16, 50257), batch=1),
    Workload("GPT-2, 256 tokens", Gpt(12, 12, 768, 256, 50257), batch=1),
    Workload("ResNet-18, 1 image", ResNet18(224, 1000), batch=1),
    Workload("ResNet-18, 16 images", ResNet18(224, 1000), batch=16),
]


def make(
    name: str, threads: int, workload: Workload[Any], state: dict[str, Array]
) -> Callable[[], Any]:
    library = importlib.import_module("torch" if name == "PyTorch" else "shapegrad")
    library.set_num_threads(threads)
    module = (torch_model if name == "PyTorch" else shapegrad_model)(workload.model).eval()
    module.load_state_dict({key: library.tensor(array) for key, array in state.items()})
    x = library.tensor(workload.batches()[0][0])

    def largest_logit(x: Any) -> Any:
        with library.no_grad():
            return module(x).max()

    forward = library.compile(largest_logit) if name == "sg.compile" else largest_logit
    return lambda: forward(x)


def run(options: Namespace) -> None:
    names, rows = ("shapegrad", "sg.compile", "PyTorch"), []
    with processes(names) as contenders:
        for workload in INFERENCES:
            state = initial_state(workload.model)
            for name, process in contenders.items():
                process.prepare(make, name, options.threads, workload, state)
            results = [process.results(1) for process in contenders.values()]
            if not np.allclose(results, results[0], rtol=1e-4, atol=0):
                sys.exit(f"{workload.name}: the contenders disagree: {results}")
            rounds = alternate(contenders, options.rounds, 0.25)
            *ours, torch = medians(rounds).values()
            ratios = [f"{torch / seconds:.2f}" for seconds in ours]
            rows.append([workload.name, *map(milliseconds, rounds.values()), *ratios])
    header = ["model", *names, "PyTorch / eager", "PyTorch / compiled"]
    show("Milliseconds a forward pass.", header, rows)
