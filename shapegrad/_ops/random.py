"""Random numbers. They are counter-based: a draw depends only on the seed and on how many came
before it, never on the device or on threads."""

from __future__ import annotations

import hashlib
import itertools
import operator
import os
import struct
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shapegrad._autodiff.record import record
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, Array, Backend, Namespace, kernel
from shapegrad._backends.observer import on_host, refuse_capture
from shapegrad._ops import operands
from shapegrad._ops.create import checked_shape
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, f64
from shapegrad._rules.shapes import Shape

# Five i64 on the host: two words hashed from the rest, then the stream's key, and a place in it.
Draw: TypeAlias = np.ndarray[Any, Any]


class Rng:
    """A stream of random numbers, to pass as `rng=`."""

    def __init__(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed: the seed must be an int, got {seed!r}")
        self._key, self._draws = operator.index(seed) % 2**128, 0
        on_host(lambda: (None, self._move_to(0)))  # each call of a compiled function has a new one

    def _move_to(self, place: int) -> Callable[[], None]:
        before, self._draws = self._draws, place
        return lambda: setattr(self, "_draws", before)

    def _advance(self) -> tuple[Draw, Callable[[], None]]:
        undo = self._move_to(self._draws + 1)
        place = self._key.to_bytes(16, "little") + self._draws.to_bytes(8, "little")
        words = struct.unpack("<2I3q", hashlib.blake2s(place, digest_size=8).digest() + place)
        return np.array(words, np.int64), undo


def _next(rng: Rng | None) -> Draw:
    drawn: Draw = on_host(lambda: (rng or _default.rng)._advance())
    return drawn


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng = Rng.__new__(Rng)  # not as an action of a compiled function that draws first
        self.rng._key, self.rng._draws = int.from_bytes(os.urandom(16)), 0
        self.sources: list[Callable[[Rng | None], Draw]] = [_next]  # and each open `Journal`

    def replace(self, rng: Rng) -> Callable[[], None]:
        before, self.rng = self.rng, rng
        return lambda: setattr(self, "rng", before)


_default = _Default()


def seed(n: int) -> None:
    """Restarts this thread's random numbers, which also initialise layers."""
    rng = Rng(n)
    on_host(lambda: (None, _default.replace(rng)))


def stream() -> tuple[int, int]:
    """Where this thread's random numbers stand: the key, and the count of draws."""
    return _default.rng._key, _default.rng._draws


def resume(place: tuple[int, int]) -> None:
    _default.rng = Rng(place[0])
    _default.rng._draws = place[1]


def permutation(count: int, rng: Rng | None) -> np.ndarray[Any, Any]:
    refuse_capture("batches", "a replay would keep one order. Loop outside, and pass each batch in")
    return _generator(draw("batches", rng)).permutation(count)


class Journal:
    """Makes a function draw the same numbers each time that it runs, whatever their streams.

    Each `with` block is one run. New numbers come from those streams, or else from `instead`.
    """

    def __init__(self, instead: Rng | None = None) -> None:
        self._instead = instead
        self._draws: list[Draw] = []

    def __enter__(self) -> None:
        outer, places = _default.sources[-1], itertools.count()

        def source(rng: Rng | None) -> Draw:
            place = next(places)
            if place == len(self._draws):
                self._draws.append(_next(self._instead) if self._instead else outer(rng))
            return self._draws[place]

        _default.sources.append(source)

    def __exit__(self, *exception: object) -> None:
        _default.sources.pop()


def is_journalled() -> bool:
    return len(_default.sources) > 1


def draw(op: str, rng: Rng | None) -> Draw:
    if rng is not None and not isinstance(rng, Rng):
        raise TypeError(f"{op}: rng must be an sg.Rng(seed), got {type(rng).__name__}")
    return _default.sources[-1](rng)


def _generator(drawn: Draw) -> np.random.Generator:
    low, high, place = drawn[2:].view(np.uint64).tolist()
    return np.random.Generator(np.random.Philox(key=high << 64 | low, counter=place << 128))


@kernel("random")
def _RANDOM(xp: Namespace, drawn: Draw, distribution: str, *arguments: object) -> Array:
    return xp.asarray(getattr(_generator(drawn), distribution)(*arguments))


def normal(shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None) -> Value:
    sizes, kind = checked_shape("randn", shape), ARRAY_DTYPES[dtypes.requested("randn", dtype)]
    return Value(backend.run(_RANDOM, draw("randn", rng), "standard_normal", sizes, kind), backend)


def uniform(
    shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None, op: str = "rand"
) -> Value:
    sizes, kind = checked_shape(op, shape), ARRAY_DTYPES[dtypes.requested("rand", dtype)]
    return Value(backend.run(_RANDOM, draw(op, rng), "random", sizes, kind), backend)


def integers(
    low: int, high: int, shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None
) -> Value:
    sizes = checked_shape("randint", shape)
    dtypes.requested("randint", dtype, dtypes.Int)
    low, high = (operands.integer("randint", end, "a bound") for end in (low, high))
    if low >= high:
        raise ValueError(f"randint: low must be below high, got {low} and {high}")
    for end in (low, high - 1):
        operands.check_fits("randint", end, dtype)
    arguments = low, high, sizes, ARRAY_DTYPES[dtype]
    return Value(backend.run(_RANDOM, draw("randint", rng), "integers", *arguments), backend)


@kernel("multinomial")
def _MULTINOMIAL(xp: Namespace, weights: Array, chances: Array, n: int, replacement: bool) -> Array:
    if not xp.all(xp.isfinite(weights) & (weights >= 0)):
        raise ValueError(
            "multinomial: a probability is negative or not finite: apply softmax first"
        )
    needed = 1 if replacement else n
    if xp.any(xp.count_nonzero(weights, axis=-1) < needed):
        raise ValueError(
            f"multinomial: a row has fewer than {needed} classes of positive probability"
            + (": pass replacement=True" if needed > 1 else "")
        )
    wide = weights.astype(xp.float64)
    if not replacement:  # a race of exponential clocks, of which the first `n` to ring are drawn
        clocks = xp.where(wide > 0, xp.log(-xp.log1p(-chances)) - xp.log(wide), xp.inf)
        return xp.argsort(clocks, -1)[..., :n].astype(xp.int64)
    drawn = xp.empty(chances.shape, xp.int64)
    for row in itertools.product(*map(range, wide.shape[:-1])):
        ends = xp.cumsum(wide[row] / wide[row].max())
        drawn[row] = xp.searchsorted(ends / ends[-1], chances[row], "right")
    return drawn


def multinomial(weights: Value, n: int, replacement: bool, rng: Rng | None) -> Value:
    op, backend = "multinomial", weights.backend
    dtypes.floating(op, weights.dtype)
    n, replacement = operands.integer(op, n, "n"), operands.flag(op, "replacement", replacement)
    shape = shapes.multinomial(weights.shape, n, replacement)
    replacement = replacement or n == 1  # which is then the same, and needs no sorting
    chances = uniform(shape if replacement else weights.shape, f64, backend, rng, op)
    out = Value(backend.run(_MULTINOMIAL, weights.data, chances.data, n, replacement), backend)
    return record(op, out, (weights, None))
