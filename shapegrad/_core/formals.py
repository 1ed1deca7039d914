"""What the library's own annotations say of each parameter, for checkers that must make up an
argument which they do not know."""

import functools
import inspect
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from shapegrad._core.value import Value

# The ends of the names of parameters that take a shape. For these an int means a single axis,
# where for a stride or a kernel size it means every axis.
SHAPE_NAMES = "shape", "sizes", "reps"


class Formal(NamedTuple):
    """A parameter of one of the library's functions."""

    parameter: inspect.Parameter
    kinds: tuple[Any, ...]  # the members of its annotation

    def takes(self, cls: type) -> bool:
        origins = (get_origin(kind) or kind for kind in self.kinds)
        return any(isinstance(origin, type) and issubclass(origin, cls) for origin in origins)

    @property
    def takes_none_within_tuple(self) -> bool:
        return any(int | None in get_args(kind) for kind in self.kinds if get_origin(kind) is tuple)

    def tensors_within(self, container: type) -> int:
        inside = (x for kind in self.kinds if get_origin(kind) is container for x in get_args(kind))
        return sum(hasattr(x, "split_tape") or x is Value for x in inside)


@functools.cache
def formals(function: Callable[..., object]) -> dict[str, Formal]:
    hints = get_type_hints(function)
    parameters = inspect.signature(function).parameters.items()
    return {name: Formal(x, tuple(_members(hints.get(name, Value)))) for name, x in parameters}


def _members(hint: Any) -> Iterator[Any]:
    if get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from _members(member)
    else:
        yield hint
