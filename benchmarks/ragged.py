"""Functions whose shapes keep changing: `sg.compile`, with all its captures, beside eager code."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import targets
from architectures import Encoder, Gpt
from contenders import Shapegrad, initial_state, shapegrad_model
from memory import megabytes
from timing import processes, show
from training import OURS
from workloads import Workload

ENCODER = Workload("encoder", Encoder(4, 4, 128, 128, 1000, 10), batch=4)
DECODER = Gpt(4, 4, 256, 128, 1000)
LENGTHS = np.arange(8, ENCODER.model.context + 1)


class Job(NamedTuple):
    """A function to compile, and a loop that calls it and gives a number for each call."""

    function: Callable[..., Any]
    loop: Callable[[Callable[..., Any]], list[float]]


def training(threads: int, lengths: list[int]) -> Job:
    """A step of the encoder at each of the lengths."""
    contender = Shapegrad(threads, initial_state(ENCODER.model), ENCODER.model)
    batches = [
        (contender.tensor(ids[:, :length].copy()), contender.tensor(labels))
        for length, (ids, labels) in zip(lengths, ENCODER.batches(len(lengths)), strict=True)
    ]
    return Job(contender.step, lambda step: [float(step(*batch)[0]) for batch in batches])


def decoding(threads: int, lengths: list[int]) -> Job:
    """A text of each of the lengths, a token at a time, with a cache grown by concatenation."""
    import shapegrad as sg

    sg.set_num_threads(threads)
    model = shapegrad_model(DECODER).eval().freeze()
    heads, head_width = DECODER.heads, DECODER.width // DECODER.heads
    empty: Any = sg.zeros((1, heads, 0, head_width))
    ids = np.random.default_rng(0).integers(0, DECODER.classes, (DECODER.context, 1, 1))
    tokens: list[Any] = [sg.tensor(x) for x in ids]

    def advance(token: Any, position: int, cache: list[Any]) -> tuple[Any, list[Any]]:
        x, grown = model.tokens(token) + model.positions.weight[position], []
        for block, (keys, values) in zip(model.blocks, cache, strict=True):
            parts = block.qkv(block.norm1(x)).split(3, -1)
            q, k, v = (part.reshape((1, heads, 1, head_width)) for part in parts)
            grown.append((sg.concat([keys, k], 2), sg.concat([values, v], 2)))
            x = x + block.out(sg.nn.attention(q, *grown[-1]).reshape(x.shape))
            x = x + block.mlp(block.norm2(x))
        return model.head(model.norm(x)), grown

    def loop(function: Callable[..., Any]) -> list[float]:
        largest = []
        for length in lengths:
            cache = [(empty, empty)] * DECODER.blocks
            for position, token in enumerate(tokens[:length]):
                logits, cache = function(token, position, cache)
                largest.append(float(logits.max()))
        return largest

    return Job(advance, loop)


def _lengths(count: int, *, may_recur: bool) -> list[int]:
    return [int(x) for x in np.random.default_rng(0).choice(LENGTHS, count, replace=may_recur)]


CASES: dict[str, tuple[Callable[[int, list[int]], Job], list[int]]] = {
    "training, random lengths from 8 to 128": (training, _lengths(500, may_recur=True)),
    "training, no length twice": (training, _lengths(len(LENGTHS), may_recur=False)),
    "training, four lengths in turn": (training, [8, 48, 88, 128] * 50),
    "decoding, one text": (decoding, [DECODER.context]),
    "decoding, eight texts": (decoding, [DECODER.context] * 8),
}


class Measurement(NamedTuple):
    seconds: float
    first_seconds: float  # of the first call, which is always captured
    results: list[float]
    captures: int
    peak_megabytes: float


def _measure(name: str, threads: int, case: str) -> Measurement:
    import shapegrad as sg

    def timed(job: Job) -> Measurement:
        function: Any = sg.compile(job.function) if name == "sg.compile" else job.function
        seconds = []

        def call(*args: object) -> object:
            start = time.perf_counter()
            result = function(*args)
            seconds.append(time.perf_counter() - start)
            return result

        results, captures = job.loop(call), getattr(function, "captures", 0)
        return Measurement(sum(seconds), seconds[0], results, captures, megabytes("VmHWM"))

    make, lengths = CASES[case]
    timed(make(threads, [2] * 3))  # This loads the library's code, through another function.
    return timed(make(threads, lengths))


def run(options: Namespace) -> None:
    rows = []
    for case in (case for case in CASES if options.matching in case):
        rounds: dict[str, list[Measurement]] = {name: [] for name in OURS}
        for name in OURS * options.rounds:
            with processes([name]) as fresh:  # A process that has met the shapes would be faster.
                rounds[name].append(fresh[name].call(_measure, name, options.threads, case))
        # A round is one long run, so a slow spell of the cores falls on one contender alone.
        eager, compiled = best = [min(x, key=lambda x: x.seconds) for x in rounds.values()]
        if not np.allclose(compiled.results[:10], eager.results[:10], rtol=1e-4, atol=0):
            sys.exit(f"{case}: the results disagree: {compiled.results} and {eager.results}")
        later = (compiled.seconds - compiled.first_seconds) / (eager.seconds - eager.first_seconds)
        limit = targets.RAGGED_COMPILED_OVER_EAGER
        rows.append(
            [
                case,
                str(len(eager.results)),
                *(f"{1e3 * x.seconds:.0f}" for x in best),
                f"{1e3 * compiled.first_seconds:.0f}",
                targets.at_most(compiled.seconds / eager.seconds, limit),
                targets.at_most(later, limit),
                str(compiled.captures),
                *(f"{x.peak_megabytes:.0f}" for x in best),
            ]
        )
    show(
        f"Milliseconds for all the calls, captures included, in the best of {options.rounds} "
        "rounds; and peak megabytes of the process.",
        [
            "case",
            "calls",
            *OURS,
            "its first call",
            "compiled / eager",
            "after the first call",
            "captures",
            "MB, eager",
            "MB, compiled",
        ],
        rows,
    )
