"""Training a large table from two lookups a step, beside PyTorch's `sparse=True`."""

import gc
import importlib
import itertools
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from contenders import Step
from memory import megabytes, reset_peak
from timing import alternate, medians, milliseconds, processes, show
from training import ROUND_SECONDS
from workloads import Array

# The loss is a sum, so these move it visibly within the steps that the contenders must agree on.
RATES = {"SGD": 0.001, "SparseAdam": 0.001}
CHECKED_STEPS, BATCHES = 10, 256  # that many batches reach more rows than a cache holds


class Table(NamedTuple):
    rows: int
    width: int
    lookups: int  # rows in each of the two

    def __str__(self) -> str:
        return f"{self.lookups:,} of {self.rows:,}x{self.width}"

    def weights(self) -> Array:
        return np.random.default_rng(0).random((self.rows, self.width), np.float32) - 0.5

    def batches(self) -> list[tuple[Array, Array, Array]]:
        """The rows of each lookup, and the target for their products. The first comes again and
        again while the contenders are compared, so that a wrong update shows in the loss."""
        rng = np.random.default_rng(1)
        made: list[tuple[Array, Array, Array]] = []
        for _ in range(BATCHES):
            first, second = rng.integers(0, self.rows, (2, self.lookups))
            made.append((first, second, rng.random(self.lookups, np.float32)))
        return made[:1] * CHECKED_STEPS + made


TIMED = [
    Table(1_000_000, 32, 1024),
    Table(999_983, 27, 1000),
    Table(1_000_000, 32, 64),
    Table(1_000_000, 32, 16_384),
    Table(100_000, 256, 1024),
    Table(1000, 32, 4096),
]
WEIGHED = [Table(100_000, 32, 1024), TIMED[0], Table(4_000_000, 32, 1024), TIMED[3]]


def _shapegrad(table: Table, optimizer: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The step, and the function that makes its gradients."""
    import shapegrad as sg

    weight: Any = sg.nn.Parameter(sg.tensor(table.weights()))
    opt = getattr(sg.optim, optimizer)([weight], lr=RATES[optimizer])

    def loss_of(first: Any, second: Any, target: Any) -> Any:
        a, b = (sg.nn.embedding(ids.trace(), weight) for ids in (first, second))
        return ((a * b).sum(1) - target).square().sum()

    def step(*batch: Any) -> Any:
        loss = loss_of(*batch)
        opt.step(loss.backward())
        return loss

    return step, lambda *batch: loss_of(*batch).backward()


def _torch(table: Table, optimizer: str) -> Callable[..., Any]:
    torch = importlib.import_module("torch")
    torch.sparse.check_sparse_tensor_invariants.disable()
    weight = torch.nn.Parameter(torch.tensor(table.weights()))
    opt = getattr(torch.optim, optimizer)([weight], lr=RATES[optimizer])

    def step(first: Any, second: Any, target: Any) -> Any:
        opt.zero_grad()
        a, b = (torch.nn.functional.embedding(ids, weight, sparse=True) for ids in (first, second))
        loss = ((a * b).sum(1) - target).square().sum()
        loss.backward()
        opt.step()
        return loss.data

    return step


def _make_step(name: str, threads: int, table: Table, optimizer: str) -> Step:
    library = importlib.import_module("torch" if name == "PyTorch" else "shapegrad")
    library.set_num_threads(threads)
    step = _torch(table, optimizer) if name == "PyTorch" else _shapegrad(table, optimizer)[0]
    step = library.compile(step) if name == "sg.compile" else step
    batches = itertools.cycle([(*map(library.tensor, batch),) for batch in table.batches()])
    return lambda: step(*next(batches))


def _gradient_megabytes(threads: int, table: Table) -> tuple[float, float]:
    """By the library's own count, and by how far the process grows over some passes."""
    import _shapegrad_native as native

    import shapegrad as sg

    sg.set_num_threads(threads)
    gradients = _shapegrad(table, "SGD")[1]
    batches = [[sg.tensor(x) for x in batch] for batch in table.batches()[-7:]]
    gradients(*(x[:1] for x in batches[0]))  # loads the library's code
    gc.collect()
    native.release_free_pages()  # or a dense gradient could hide in them
    rest = reset_peak()
    peak = max(gradients(*batch).stats.peak_bytes for batch in batches)
    return peak / 1e6, megabytes("VmHWM") - rest


def run(options: Namespace) -> None:
    names, rows = ("shapegrad", "sg.compile", "PyTorch"), []
    with processes(names) as contenders:
        for table, optimizer in itertools.product(TIMED, RATES):
            losses = []
            for name, process in contenders.items():
                process.prepare(_make_step, name, options.threads, table, optimizer)
                losses.append(process.results(CHECKED_STEPS))
            if not np.allclose(losses, losses[-1], rtol=1e-3, atol=0):
                sys.exit(f"table, {table}, {optimizer}: the contenders disagree: {losses}")
            rounds = alternate(contenders, options.rounds, ROUND_SECONDS)
            *ours, torch = medians(rounds).values()
            times = map(milliseconds, rounds.values())
            rows.append([str(table), optimizer, *times, *(f"{torch / x:.2f}" for x in ours)])
    show(
        f"Milliseconds a step of two lookups in a table. The first {CHECKED_STEPS} losses agreed.",
        ["each lookup", "optimizer", *names, "PyTorch / eager", "PyTorch / compiled"],
        rows,
    )

    rows = []
    for table in WEIGHED:
        with processes(["shapegrad"]) as fresh:
            measured = fresh["shapegrad"].call(_gradient_megabytes, options.threads, table)
        rows.append(
            [str(table), *(f"{x:.1f}" for x in (4e-6 * table.rows * table.width, *measured))]
        )
    header = ["each lookup", "the table", "stats.peak_bytes", "growth of the process"]
    show("Megabytes of a forward and a backward pass.", header, rows)
