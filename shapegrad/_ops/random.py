"""Random numbers. They are counter-based: a draw depends only on the seed and on how many came
before it, never on the device or on threads."""

from __future__ import annotations

import itertools
import operator
import os
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from shapegrad._autodiff.record import record, unrecorded
from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, UPLOAD, Array, Backend, Namespace, kernel
from shapegrad._ops import operands
from shapegrad._ops.arithmetic import mul
from shapegrad._ops.create import checked_shape
from shapegrad._ops.logic import ge
from shapegrad._ops.select import where
from shapegrad._rules import dtypes, shapes
from shapegrad._rules.dtypes import DType, f32, f64
from shapegrad._rules.shapes import Shape

Draw: TypeAlias = tuple[int, int]  # a stream's key, and a place in it


class Rng:
    """A stream of random numbers, to pass as `rng=`."""

    def __init__(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed: the seed must be an int, got {seed!r}")
        self._key = operator.index(seed) % 2**128
        self._draws = 0

    def _next(self) -> Draw:
        self._draws += 1
        return self._key, self._draws


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng = Rng(int.from_bytes(os.urandom(16)))
        self.sources: list[Callable[[Rng], Draw]] = [Rng._next]  # and each open `Journal`


_default = _Default()


def seed(n: int) -> None:
    """Restarts this thread's random numbers, which also initialise layers."""
    _default.rng = Rng(n)


def stream() -> Draw:
    """Where this thread's random numbers stand."""
    return _default.rng._key, _default.rng._draws


def resume(place: Draw) -> None:
    _default.rng = Rng(place[0])
    _default.rng._draws = place[1]


def permutation(count: int, rng: Rng | None) -> np.ndarray[Any, Any]:
    return _generator("batches", rng).permutation(count)


class Journal:
    """Makes a function draw the same numbers each time that it runs, whatever their streams.

    Each `with` block is one run. New numbers come from those streams, or else from `instead`.
    """

    def __init__(self, instead: Rng | None = None) -> None:
        self._instead = instead
        self._draws: list[Draw] = []

    def __enter__(self) -> None:
        outer, places = _default.sources[-1], itertools.count()

        def source(rng: Rng) -> Draw:
            place = next(places)
            if place == len(self._draws):
                self._draws.append(self._instead._next() if self._instead else outer(rng))
            return self._draws[place]

        _default.sources.append(source)

    def __exit__(self, *exception: object) -> None:
        _default.sources.pop()


def _generator(op: str, rng: Rng | None) -> np.random.Generator:
    if rng is not None and not isinstance(rng, Rng):
        raise TypeError(f"{op}: rng must be an sg.Rng(seed), got {type(rng).__name__}")
    key, place = _default.sources[-1](rng or _default.rng)
    return np.random.Generator(np.random.Philox(key=key, counter=place << 128))


def normal(shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None) -> Value:
    sizes, kind = checked_shape("randn", shape), ARRAY_DTYPES[dtypes.requested("randn", dtype)]
    host = _generator("randn", rng).standard_normal(sizes, kind)
    return Value(backend.run(UPLOAD, host), backend)


def uniform(
    shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None, op: str = "rand"
) -> Value:
    sizes, kind = checked_shape(op, shape), ARRAY_DTYPES[dtypes.requested("rand", dtype)]
    return Value(backend.run(UPLOAD, _generator(op, rng).random(sizes, kind)), backend)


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
    host = _generator("randint", rng).integers(low, high, sizes, ARRAY_DTYPES[dtype])
    return Value(backend.run(UPLOAD, host), backend)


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
    chances = uniform(shape if replacement else weights.shape, f64, backend, rng, op)
    out = Value(backend.run(_MULTINOMIAL, weights.data, chances.data, n, replacement), backend)
    return record(op, out, (weights, None))


def dropping(shape: Shape, p: float, backend: Backend, rng: Rng | None) -> Callable[[Value], Value]:
    """One draw of dropout. It is linear and elementwise, so it is its own derivative."""
    if p == 0:
        return lambda x: x
    kept = unrecorded(ge, uniform(shape, f32, backend, rng, "dropout"), p)
    return lambda x: where(kept, mul(x, 1 / (1 - p) if p < 1 else 0), 0)


def dropout(x: Value, p: float, training: bool, rng: Rng | None) -> Value:
    dtypes.floating("dropout", x.dtype)
    p = operands.bounded("dropout", "p", p, 1)
    if not operands.flag("dropout", "training", training) or p == 0:
        return x
    drop = dropping(x.shape, p, x.backend, rng)
    return record("dropout", unrecorded(drop, x), (x, drop))
