"""What a compiled function tells of its calls so far."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from shapegrad._compile.signature import Key


class CacheInfo(NamedTuple):
    """Counts of a compiled function's calls, as `cache_info()` gives them."""

    captures: int
    replays: int  # the calls that ran none of the function's Python
    eager_calls: int  # apart from those inside a transform, or under a debugging tool
    kept: int  # the captures that are in the cache now
    reason: str | None  # why the latest eager call was one


def difference(function: Callable[..., object], before: Key, after: Key) -> str:
    """Says which argument sets two calls apart."""
    if before and before[0] != after[0]:
        return "no_grad or matmul_precision changes between calls"
    names = _positional_names(function)
    for position, (old, new) in enumerate(zip(before[1:], after[1:], strict=False)):
        if old != new:
            name = names[position] if position < len(names) else f"argument {position}"
            if _is_named(new):
                name, old, new = new[0], old[1] if _is_named(old) else old, new[1]
            return f"{'the shape of ' * _differ_in_shape(old, new)}{name} changes between calls"
    return "the arguments change between calls"


def _positional_names(function: Callable[..., object]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # Some built-in functions have no signature.
        return []
    return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _is_named(part: Any) -> bool:
    return type(part) is tuple and type(part[0]) is str


def _differ_in_shape(old: Any, new: Any) -> bool:
    """Only a tensor's part of a key starts with a tuple, which is its shape."""
    are_tensors = all(type(x) is tuple and type(x[0]) is tuple for x in (old, new))
    return are_tensors and bool(old[0] != new[0])
