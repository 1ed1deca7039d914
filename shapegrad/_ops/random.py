"""Random numbers. They are counter-based: a draw depends only on the seed and on how many came
before it, never on the device or on threads."""

from __future__ import annotations

import operator
import os
import threading

import numpy as np

from shapegrad._autodiff.value import Value
from shapegrad._backends.backend import ARRAY_DTYPES, UPLOAD, Backend
from shapegrad._ops import operands
from shapegrad._ops.create import checked_shape
from shapegrad._rules import dtypes
from shapegrad._rules.dtypes import DType
from shapegrad._rules.shapes import Shape


class Rng:
    """A stream of random numbers, to pass as `rng=`."""

    def __init__(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed: the seed must be an int, got {seed!r}")
        self._key = operator.index(seed) % 2**128
        self._draws = 0

    def _next(self) -> np.random.Generator:
        self._draws += 1
        return np.random.Generator(np.random.Philox(key=self._key, counter=self._draws << 128))


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng = Rng(int.from_bytes(os.urandom(16)))


_default = _Default()


def seed(n: int) -> None:
    """Restarts this thread's random numbers, which also initialise layers."""
    _default.rng = Rng(n)


def _generator(op: str, rng: Rng | None) -> np.random.Generator:
    if rng is not None and not isinstance(rng, Rng):
        raise TypeError(f"{op}: rng must be an sg.Rng(seed), got {type(rng).__name__}")
    return (rng or _default.rng)._next()


def normal(shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None) -> Value:
    sizes, kind = checked_shape("randn", shape), ARRAY_DTYPES[dtypes.requested("randn", dtype)]
    host = _generator("randn", rng).standard_normal(sizes, kind)
    return Value(backend.run(UPLOAD, host), backend)


def uniform(shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None) -> Value:
    sizes, kind = checked_shape("rand", shape), ARRAY_DTYPES[dtypes.requested("rand", dtype)]
    return Value(backend.run(UPLOAD, _generator("rand", rng).random(sizes, kind)), backend)


def integers(
    low: int, high: int, shape: Shape, dtype: type[DType], backend: Backend, rng: Rng | None
) -> Value:
    sizes = checked_shape("randint", shape)
    dtypes.requested("randint", dtype, dtypes.Int)
    if low >= high:
        raise ValueError(f"randint: low must be below high, got {low} and {high}")
    for end in (low, high - 1):
        operands.check_fits("randint", end, dtype)
    host = _generator("randint", rng).integers(low, high, sizes, ARRAY_DTYPES[dtype])
    return Value(backend.run(UPLOAD, host), backend)
