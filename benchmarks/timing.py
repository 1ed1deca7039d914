"""Contenders in processes of their own, which take turns; and the tables that are printed."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

REST_SECONDS = 0.05  # for the threads of the last contender to stop spinning
LONG_CALL_SECONDS = 0.25  # A call this long gains nothing from a warm-up, so that is its round.

_timed: Callable[[], Any]  # in a contender's process


def _prepare(make: Callable[..., Callable[[], Any]], *args: object) -> None:
    global _timed
    _timed = make(*args)


def _results(count: int) -> list[float]:
    return [float(_timed()) for _ in range(count)]


def _output() -> Any:
    return _timed()


def _repeat(seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds or not calls:
        _timed()
        calls += 1
    return elapsed / calls


def _round(seconds: float) -> float:
    warm_up = _repeat(seconds / 8)  # This wakes the threads, and fills the caches.
    return warm_up if warm_up > LONG_CALL_SECONDS else _repeat(seconds)


class Process:
    def __init__(self, pool: ProcessPoolExecutor) -> None:
        self._pool = pool

    def call(self, function: Callable[..., Any], *args: object) -> Any:
        return self._pool.submit(function, *args).result()

    def prepare(self, make: Callable[..., Callable[[], Any]], *args: object) -> None:
        """`make(*args)` gives the function to time."""
        self.call(_prepare, make, *args)

    def results(self, count: int) -> list[float]:
        return list(self.call(_results, count))

    def output(self) -> Any:
        return self.call(_output)


Processes: TypeAlias = dict[str, Process]


@contextmanager
def processes(names: Iterable[str]) -> Iterator[Processes]:
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        yield {name: Process(stack.enter_context(ProcessPoolExecutor(1, spawn))) for name in names}


def alternate(contenders: Processes, rounds: int, seconds: float) -> dict[str, list[float]]:
    """The seconds for one call, on average, in each round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, process in contenders.items():
            time.sleep(REST_SECONDS)
            times[name].append(process.call(_round, seconds))
    return times


def medians(times: dict[str, list[float]]) -> dict[str, float]:
    return {name: statistics.median(rounds) for name, rounds in times.items()}


def milliseconds(rounds: Sequence[float]) -> str:
    """The median, with the fastest and the slowest."""
    middle = 1e3 * statistics.median(rounds)
    digits = 3 if middle < 1 else 2 if middle < 10 else 1 if middle < 100 else 0
    return f"{middle:.{digits}f} ({1e3 * min(rounds):.{digits}f}-{1e3 * max(rounds):.{digits}f})"


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, as the manual has it."""
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for cells in table:
        print(f"| {' | '.join(map(str.ljust, cells, widths))} |", flush=True)
