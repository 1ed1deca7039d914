"""Noticing the random generators of the user's that a loader cannot seed.

Each worker has a copy of such a generator, in the same state, and a new copy in each epoch.
"""

import contextlib
import inspect
import itertools
import pickle
import random
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from shapegrad._ops.random import Rng

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random, Rng
_SEEDED = [getattr(draw, "__self__", None) for draw in (np.random.rand, random.random)]
_MAX_OBJECTS = 500  # the search visits this many objects, breadth first
_MAX_ITEMS = 16  # it reads this many items of a list, which may be the data itself


class OwnGenerators:
    """The generators that the dataset and `collate` hold, or reach through their variables."""

    def __init__(self, dataset: object, collate: object) -> None:
        self._states: list[tuple[str, object, bytes]] = []
        pending, seen = [("dataset", dataset), ("collate", collate)], set(map(id, _SEEDED))
        for name, x in itertools.islice(pending, _MAX_OBJECTS):
            if id(x) not in seen:
                seen.add(id(x))
                with contextlib.suppress(Exception):  # an odd object is only passed over
                    if isinstance(x, _GENERATORS):
                        self._states.append((name, x, pickle.dumps(x)))
                    else:
                        pending += _neighbours(name, x)

    def used(self) -> list[str]:
        """The names of the generators that were drawn from. Later calls return an empty list."""
        states, self._states = self._states, []
        return [name for name, x, state in states if pickle.dumps(x) != state]


def _neighbours(name: str, x: Any) -> Iterable[tuple[str, object]]:
    if isinstance(x, types.FunctionType):
        variables = inspect.getclosurevars(x)
        return {**variables.globals, **variables.nonlocals}.items()
    if isinstance(x, types.MethodType):
        return [(name, x.__self__), (name, x.__func__)]
    if isinstance(x, list | tuple):
        return [(f"{name}[{at}]", item) for at, item in enumerate(x[:_MAX_ITEMS])]
    if isinstance(x, types.ModuleType | type) or type(x).__module__.startswith("shapegrad."):
        return []
    methods = [(name, getattr(type(x), method, None)) for method in ("__getitem__", "__call__")]
    return methods + [(f"{name}.{field}", value) for field, value in vars(x).items()]
