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

# The input that seeds one random operation. It is five i64 on the host: two words of a hash of the
# other three, the two halves of the stream's key, and the count of draws.
Draw: TypeAlias = AnyTensor
DRAW = TensorSpec((5,), i64, CPU)


def _seed_key(op: str, seed: object) -> int:
    if not isinstance(seed, int | np.integer):
        raise TypeError(f"{op}: the seed must be an int, got {seed!r}")
    return operator.index(seed) % 2**128


class Rng:
    """A stream of random numbers, to pass to a random function as `rng=`.

    Each call that draws from it moves it on, and leaves the thread's own stream untouched. The
    numbers depend only on the seed and on how many calls came before, never on the device or on
    threads.

    Args:
        seed: Any int. It is taken modulo `2**128`.

    >>> rng = sg.Rng(7)
    >>> first, second = sg.randn((3,), rng=rng), sg.randn((3,), rng=rng)
    >>> again = sg.randn((3,), rng=sg.Rng(7))
    >>> again.tolist() == first.tolist(), again.tolist() == second.tolist()
    (True, False)
    """

    def __init__(self, seed: int) -> None:
        self._key, self._draws = _seed_key("Rng", seed), 0
        # A compiled function that makes the stream starts it anew on each call.
        context.interpreter.on_host(lambda: (None, [(self, "_draws", 0)]))

    def _advance(self) -> tuple[Array, list[Write]]:
        draws = self._draws + 1
        place = self._key.to_bytes(16, "little") + draws.to_bytes(8, "little")
        words = struct.unpack("<2I3q", hashlib.blake2s(place, digest_size=8).digest() + place)
        return np.array(words, np.int64), [(self, "_draws", draws)]


_Source: TypeAlias = Callable[[Rng | None], Draw]


def _new_stream(key: int) -> Rng:
    """`Rng(key)`, without its checks, and without being recorded by a compiled function."""
    rng = Rng.__new__(Rng)
    rng._key, rng._draws = key, 0
    return rng


def _next(rng: Rng | None) -> Draw:
    numbers = context.interpreter.on_host(lambda: (rng or _default.rng)._advance())
    return new_tensor(numbers, DRAW, PLAIN)


class _Default(threading.local):
    def __init__(self) -> None:
        self.rng = self.unseeded = _new_stream(int.from_bytes(os.urandom(16)))
        self.last_seeded: Rng | None = None  # the stream that `seed` made last
        self.sources: list[_Source] = [_next]  # and one for each open `_DrawOverride`

    @functools.cached_property
    def generator(self) -> np.random.Generator:
        return np.random.Generator(np.random.Philox(0))


_default = _Default()


def seed(n: int) -> None:
    """Restarts this thread's stream of random numbers.

    That stream initialises layers, and serves every random function that is given no `rng=`. A
    thread that is never seeded takes its seed from the operating system.

    Args:
        n: Any int. The stream then gives the same numbers as `sg.Rng(n)`.

    >>> sg.seed(7)
    >>> first = sg.rand((3,))
    >>> sg.seed(7)
    >>> sg.rand((3,)).tolist() == first.tolist()
    True
    """
    rng = Rng(_seed_key("seed", n))
    context.interpreter.on_host(
        lambda: (None, [(_default, "rng", rng), (_default, "last_seeded", rng)])
    )


def stream() -> tuple[int, int]:
    """The state of this thread's stream, for `resume`: its key, and the count of draws."""
    return _default.rng._key, _default.rng._draws


def is_seeded() -> bool:
    return _default.rng is not _default.unseeded


def last_seeding() -> object:
    """A token that changes with each call of `seed` in this thread, or `None` before the first."""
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
        _default.rng = _new_stream(key)

    def __exit__(self, *exception: object) -> None:
        _default.rng, _default.last_seeded, _default.sources = self._outer


class _DrawOverride:
    """A context manager that changes where this thread's draws come from."""

    def _source(self, outer: _Source) -> _Source:
        """The source of draws inside one `with` block, given the source outside it."""
        raise NotImplementedError

    def __enter__(self) -> None:
        _default.sources.append(self._source(_default.sources[-1]))

    def __exit__(self, *exception: object) -> None:
        _default.sources.pop()


class Journal(_DrawOverride):
    """Records the draws of a function, and replays them each time that it runs again.

    Each `with` block is one run. A draw that has not been recorded yet comes from the stream that
    the function asks for, or from `instead` if that is given.
    """

    def __init__(self, instead: Rng | None = None) -> None:
        self._instead = instead
        self._draws: list[Draw] = []

    def _source(self, outer: _Source) -> _Source:
        places = itertools.count()

        def source(rng: Rng | None) -> Draw:
            place = next(places)
            if place == len(self._draws):
                self._draws.append(_next(self._instead) if self._instead else outer(rng))
            return self._draws[place]

        return source


class DrawsPerExample(_DrawOverride):
    """Inside its `with` block, a draw is batched by a `vmap`, so each example gets its own numbers.
    It is still one draw: a `batch` rule recovers it with `whole`, and draws a larger shape."""

    def __init__(self, level: Level) -> None:
        self._level = level

    def _source(self, outer: _Source) -> _Source:
        level = self._level

        def source(rng: Rng | None) -> Draw:
            drawn = outer(rng)
            return drawn if level.size == 0 else level.unstack(level.stack(drawn))

        return source


class SkippedDraws(_DrawOverride):
    """Inside its `with` block, while `skips()` is true, a draw has no data and moves no stream."""

    def __init__(self, skips: Callable[[], bool]) -> None:
        self._skips = skips

    def _source(self, outer: _Source) -> _Source:
        return lambda rng: new_tensor(Unset(), DRAW, PLAIN) if self._skips() else outer(rng)


def whole(drawn: Draw) -> Draw:
    """In a `batch` rule, the single draw that a batched one repeats for each example."""
    return drawn[0]


def is_journalled() -> bool:
    """Whether a `Journal`, or another override of the draws, is open in this thread."""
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
