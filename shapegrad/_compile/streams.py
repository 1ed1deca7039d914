"""Iterators, and random numbers that are not shapegrad's: what changes by being read."""

import itertools
import operator
import pickle
import random
from collections.abc import Iterator
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from shapegrad._compile.kinds import is_native

_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)
# With these, code learns where a generator stands without moving it.
PEEKS = {"getstate", "get_state", "bit_generator", "_bit_generator", "spawn"}


def is_random(x: object) -> bool:
    return type(x) in _RANDOM


def is_iterator(x: object) -> bool:
    """Whether it is a native iterator. One written in Python is watched like any other object."""
    kind = type(x)
    return is_native(kind) and issubclass(kind, Iterator) and not hasattr(kind, "fileno")


class Stream(NamedTuple):
    source: object
    name: str
    progress: object  # `None` if it cannot tell

    @classmethod
    def of(cls, source: object, name: str) -> "Stream":
        if source is np.random.get_state.__self__:  # type: ignore[attr-defined]
            name = "numpy.random"
        elif source is random.getstate.__self__:  # type: ignore[attr-defined]
            name = "random"
        return cls(source, name, _progress(source))

    def has_moved(self) -> bool:
        return _progress(self.source) != self.progress


def _progress(source: Any) -> object:
    if is_random(source):
        return pickle.dumps(source)
    if isinstance(source, itertools.count):
        return repr(source)
    if not isinstance(source, GeneratorType) and hasattr(source, "__length_hint__"):
        return operator.length_hint(source)
    return None
