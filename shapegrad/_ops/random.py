"""Streams of random numbers. They are counter-based: a draw depends only on the seed and on how
many came before it, never on the device or on threads."""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
import os
import struct
import threading
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array
from shapegrad._backends.cpu import CPU
from shapegrad._core.batched import Level, PerExampleError, is_batched
from shapegrad._core.bind import EAGER, bind
from shapegrad._core.context import context
from shapegrad._core.host import Write
from shapegrad._core.primitive import Primitive
from shapegrad._core.spec import TensorSpec
from shapegrad._core.status import PLAIN
from shapegrad._core.storage import Unset
from shapegrad._core.value import new_tensor
from shapegrad._rules.dtypes import i64
from shapegrad._types.annotations import AnyTensor

__all__ = ["Rng", "seed"]

# Five i64 on the host: two words hashed from the rest, then the stream's key, and a place in it.
# A random operation has one as an input.
Draw: TypeAlias = AnyTensor
DRAW = TensorSpec((5,), i64, CPU)


class Rng:
    """A stream of random numbers, to pass as `rng=`."""

    def __init__(self, seed: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed: the seed must be an int, got {seed!r}")
        self._key, self._draws = operator.index(seed) % 2**128, 0
        # A compiled function that makes the stream starts it anew on each call.
        context.interpreter.on_host(lambda: (None, [(self, "_draws", 0)]))

    def _advance(self) -> tuple[Array, list[Write]]:
        draws = self._draws + 1
        place = self._key.to_bytes(16, "little") + draws.to_bytes(8, "little")
        words = struct.unpack("<2I3q", hashlib.blake2s(place, digest_size=8).digest() + place)
        return np.array(words, np.int64), [(self, "_draws", draws)]


def _next(rng: Rng | None) -> Draw:
    numbers = context.interpreter.on_host(lambda: (rng or _default.rng)._advance())
    return new_tensor(numbers, DRAW, PLAIN)


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng = Rng.__new__(Rng)  # not as an action of a compiled function that draws first
        self.rng._key, self.rng._draws = int.from_bytes(os.urandom(16)), 0
        self.unseeded = self.rng
        self.last_seeded: Rng | None = None  # the stream that `seed` made last
        self.sources: list[Callable[[Rng | None], Draw]] = [_next]  # and each open journal or vmap

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.Philox(0))


_default = _Default()


def seed(n: int) -> None:
    """Restarts this thread's random numbers, which also initialise layers."""
    rng = Rng(n)
    context.interpreter.on_host(
        lambda: (None, [(_default, "rng", rng), (_default, "last_seeded", rng)])
    )


def stream() -> tuple[int, int]:
    """Where this thread's random numbers stand: the key, and the count of draws."""
    return _default.rng._key, _default.rng._draws


def is_seeded() -> bool:
    return _default.rng is not _default.unseeded


def last_seeding() -> object:
    """Another object after each call of `seed` in this thread, and `None` before the first."""
    return _default.last_seeded


def resume(place: tuple[int, int]) -> None:
    _default.rng = Rng(place[0])
    _default.rng._draws = place[1]


def epoch_generator(op: str, rng: Rng | None) -> np.random.Generator:
    """NumPy's generator at a new draw, for Python to choose the order of some data with."""
    context.interpreter.refuse_capture(
        op, "a replay would keep one order. Loop outside, and pass each batch in"
    )
    if is_batched(drawn := draw(op, rng)):
        raise PerExampleError(f"{op}: inside vmap, Python cannot shuffle: loop outside")
    return generator(drawn._array)


class SeparateStreams:
    """Its `with` block draws from streams of its own, and leaves the thread's as it was."""

    def __enter__(self) -> Self:
        self._outer = _default.rng, _default.last_seeded, _default.sources
        _default.sources = [_next]
        return self

    def start(self, key: int) -> None:
        """As `seed`, for a key of 128 bits, and quick enough to call for each item of a dataset."""
        _default.rng = rng = Rng.__new__(Rng)
        rng._key, rng._draws = key, 0

    def __exit__(self, *exception: object) -> None:
        _default.rng, _default.last_seeded, _default.sources = self._outer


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


class DrawsPerExample:
    """Inside its `with` block, a draw has the level of a `vmap`, so each example gets its own
    numbers. It is still one draw: a `batch` rule takes it with `whole`, for a larger shape."""

    def __init__(self, level: Level) -> None:
        self._level = level

    def __enter__(self) -> None:
        outer, level = _default.sources[-1], self._level

        def source(rng: Rng | None) -> Draw:
            drawn = outer(rng)
            return drawn if level.size == 0 else level.unstack(level.stack(drawn))

        _default.sources.append(source)

    def __exit__(self, *exception: object) -> None:
        _default.sources.pop()


class SkippedDraws:
    """Inside its `with` block, a draw has no numbers and uses up none, whenever `skips()`."""

    def __init__(self, skips: Callable[[], bool]) -> None:
        self._skips = skips

    def __enter__(self) -> None:
        outer, skips = _default.sources[-1], self._skips
        _default.sources.append(
            lambda rng: new_tensor(Unset(), DRAW, PLAIN) if skips() else outer(rng)
        )

    def __exit__(self, *exception: object) -> None:
        _default.sources.pop()


def whole(drawn: Draw) -> Draw:
    """In a `batch` rule, the one draw of all the examples."""
    return drawn[0]


def is_journalled() -> bool:
    return len(_default.sources) > 1


def draw(op: str, rng: Rng | None) -> Draw:
    if rng is not None and not isinstance(rng, Rng):
        raise TypeError(f"{op}: rng must be an sg.Rng(seed), got {type(rng).__name__}")
    return _default.sources[-1](rng)


def bind_random(primitive: Primitive, rng: Rng | None, *inputs: object, **params: Any) -> AnyTensor:
    """`bind`, with a new draw as the last input. An operation that fails uses up no numbers."""
    drawn = draw(params.get("name", primitive.name), rng)
    try:
        return bind(primitive, *inputs, drawn, **params)
    except Exception:
        if context.interpreter is EAGER and not is_journalled():
            (rng or _default.rng)._draws -= 1
        raise


_FRESH: Any = {
    "bit_generator": "Philox",
    "buffer": (0,) * 4,
    "buffer_pos": 4,
    "has_uint32": 0,
    "uinteger": 0,
}


def generator(drawn: Array) -> np.random.Generator:
    """NumPy's generator, at the place in its stream that a draw names."""
    low, high, place = drawn[2:].view(np.uint64).tolist()
    state = {"key": (low, high), "counter": (0, 0, place, 0)}
    _default.generator.bit_generator.state = _FRESH | {"state": state}  # quicker than a new one
    return _default.generator
