"""Whether this thread records operations."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, Final, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

NO_GRAD: Final = 1 << 8  # above the flags of a value


class _Mode(threading.local):
    # Joined to the inputs' flags in every operation: NO_GRAD, or TAPED while a backward pass
    # records itself.
    flags = 0

    def __init__(self) -> None:
        self.outer: list[int] = []  # the flags outside each open `no_grad`


mode = _Mode()


class no_grad:
    """Records nothing in this thread: results are constants. A context manager and a decorator."""

    def __enter__(self) -> None:
        mode.outer.append(mode.flags)
        mode.flags = NO_GRAD

    def __exit__(self, *exception: object) -> None:
        mode.flags = mode.outer.pop()

    def __call__(self, function: Function) -> Function:
        # The body of these runs after the call returns, in turns with the caller's own code.
        deferred = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(is_kind(function) for is_kind in deferred):
            raise TypeError(
                f"no_grad: cannot decorate {function.__name__}, which yields or awaits: "
                "use `with sg.no_grad():` inside it, around the work between its pauses"
            )

        @functools.wraps(function)
        def decorated(*args: object, **kwargs: object) -> object:
            with self:
                return function(*args, **kwargs)

        return cast(Function, decorated)


def is_grad_enabled() -> bool:
    """False inside `no_grad`."""
    return not mode.flags & NO_GRAD
