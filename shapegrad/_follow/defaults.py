"""Which defaults of the command line went into which sizes, for the notes of an error."""

import re
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from shapegrad._core.value import Value
from shapegrad._follow.findings import Cause
from shapegrad._rules.errors import RankError, ShapeError

# A size of a tensor or a layer, with a default that went into it. Equal sizes are not told apart.
Defaults: TypeAlias = tuple[tuple[int, Cause], ...]


def sizes_in(values: Iterable[Any]) -> set[int]:
    """The ints among these, in the shapes of the tensors, and in the settings of the layers."""
    parts = (
        x._spec.shape if isinstance(x, Value) else (x, *getattr(x, "__dict__", {}).values())
        for x in values
    )
    return {int(size) for part in parts for size in part if isinstance(size, int)}


def inherited(defaults: Defaults, given: Collection[int], result: Value) -> Defaults:
    """A size that an operation passes on keeps its defaults, and a new one has those of all the
    sizes that the operation used up."""
    sizes = sizes_in([result])
    kept = [(size, cause) for size, cause in defaults if size in sizes]
    used = dict.fromkeys(cause for size, cause in defaults if size not in sizes)
    return (*kept, *((size, cause) for size in sizes if size not in given for cause in used))


def behind(error: Exception, defaults: Defaults, given: Collection[int]) -> list[Cause]:
    """Those of the sizes that the message singles out, or all of them if it names none."""
    if isinstance(error, RankError) or not isinstance(error, ShapeError | ValueError):
        return []
    prose = re.sub(r"\([^()]*\)|axis -?\d+", "", str(error))
    named = set(map(int, re.findall(r"\b\d+\b", prose)))
    is_exact = bool(named) and all(size in given for size in named)
    return list(dict.fromkeys(cause for size, cause in defaults if size in named or not is_exact))
