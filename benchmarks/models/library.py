"""What the models need of a library."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Library(NamedTuple):
    functions: Any  # the package itself, for `tensor`, `concat` and `zeros_like`
    nn: Any
    listed: Callable[[list[Any]], Any]  # modules, so that their parameters are found
    positions: Callable[[Any], Any]  # of a batch of ids
    thirds: Callable[[Any], Any]  # along the last axis
    attention: Callable[[Any, Any, Any, bool], Any]  # of q, k and v, and whether it is causal
