"""The memory of a step, and how time and memory grow. It reads Linux's `/proc`."""

import gc
import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import targets
from architectures import Cnn, Gpt
from contenders import CONTENDERS, initial_state, shapegrad_model
from timing import alternate, medians, processes, show
from training import ROUND_SECONDS, make_step
from workloads import WORKLOADS, Array, Workload


def megabytes(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def reset_peak() -> float:
    """Restarts the high-water mark, `VmHWM`, and returns the megabytes that are resident now."""
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS")


def _peak(name: str, threads: int, workload: Workload, state: dict[str, Array]) -> float:
    """Megabytes above the process at rest. At rest, it has taken one step on one example: the
    library's code is loaded, and the optimizer has its state."""
    contender = CONTENDERS[name](threads, state, workload.model)
    contender.on(workload.with_batch(1))()
    step = contender.on(workload)
    gc.collect()
    rest = reset_peak()
    for _ in range(7):
        step()
    return megabytes("VmHWM") - rest


def _measured(name: str, threads: int, workload: Workload) -> float:
    with processes([name]) as fresh:
        state = initial_state(workload.model)
        return float(fresh[name].call(_peak, name, threads, workload, state))


def peaks(options: Namespace) -> None:
    names, rows = ("shapegrad", "sg.compile", "PyTorch"), []
    for workload in map(
        WORKLOADS.__getitem__, options.workloads or ("cnn", "gpt", "llama", "large")
    ):
        eager, compiled, torch = (_measured(name, options.threads, workload) for name in names)
        rows.append(
            [
                workload.name,
                *(f"{x:.0f}" for x in (eager, compiled, torch)),
                targets.at_most(eager / torch, targets.MEMORY_OVER_PYTORCH),
            ]
        )
    show(
        "Peak megabytes of a step, above the process at rest.",
        ["workload", *names, "eager / PyTorch"],
        rows,
    )
    _unread_heads(WORKLOADS["heads"])


def _unread_heads(workload: Workload) -> None:
    import shapegrad as sg

    model = shapegrad_model(workload.model)
    x, y = (sg.tensor(array) for array in workload.batches()[0])
    outputs = model(x.trace())
    loss: sg.AnyTensor = sg.nn.cross_entropy(outputs[0], y)
    parameters = sum(4 * parameter.size for parameter in model.parameters())
    recorded = len(model.trunk) + len(outputs) + 1  # with the input
    grads = loss.backward(wrt=model)
    unread = sum(4 * p.size for head in model.heads[1:] for p in head.parameters() if p in grads)
    row = [
        f"{n / 1e6:.1f}"
        for n in (unread, grads.stats.peak_bytes, parameters + recorded * 4 * x.size)
    ]
    show(
        "Megabytes of gradients on heads.",
        ["unread heads", "peak", "one for every recorded tensor"],
        [row],
    )


def _changing_batches(name: str, threads: int) -> list[float]:
    workload = Workload("small", Cnn(12, (8, 16), 10), batch=1)
    contender = CONTENDERS[name](threads, initial_state(workload.model), workload.model)
    x, y = map(contender.tensor, workload.with_batch(200).batches()[0])
    readings = []
    for step, batch in enumerate(np.random.default_rng(0).integers(2, 200, 10_000).tolist(), 1):
        contender.step(x[:batch], y[:batch])
        if step in (1000, 5000, 10_000):
            readings.append(megabytes("VmRSS"))
    return readings


def growth(options: Namespace) -> None:
    gpt, rows = WORKLOADS["gpt"], []
    assert isinstance(gpt.model, Gpt)
    larger = {
        f"{name}, batch": (WORKLOADS[name], WORKLOADS[name].with_batch(10 * WORKLOADS[name].batch))
        for name in ("cnn", "gpt")
    }
    larger["gpt, depth"] = gpt, replace(gpt, model=replace(gpt.model, blocks=10 * gpt.model.blocks))
    for label, pair in larger.items():
        memory, more = (_measured("shapegrad", options.threads, x) for x in pair)
        with processes(("once", "ten times")) as both:
            for process, x in zip(both.values(), pair, strict=True):
                process.prepare(make_step, "shapegrad", options.threads, x, initial_state(x.model))
            seconds, longer = medians(alternate(both, options.rounds, ROUND_SECONDS)).values()
        rows.append([label, f"{longer / seconds:.1f}", f"{more / memory:.1f}"])
    show("Growth at ten times the work.", ["ten times", "time", "memory"], rows)

    with processes(["shapegrad"]) as fresh:
        readings = fresh["shapegrad"].call(_changing_batches, "shapegrad", options.threads)
    header = ["1,000 steps", "5,000", "10,000"]
    show("Resident megabytes, with batches of 2 to 199.", header, [[f"{x:.1f}" for x in readings]])
