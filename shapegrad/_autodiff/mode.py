"""Whether this thread records operations, and whether it watches them."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Final, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Above the flags of a value.
NO_GRAD: Final = 1 << 8
DETECT: Final = 1 << 9
PROFILE: Final = 1 << 10


class _Mode(threading.local):
    # Joined to the inputs' flags in every operation: those above, or TAPED while a backward pass
    # records itself.
    flags = 0
    is_replay = False  # a checkpoint is running its function for the second time

    def __init__(self) -> None:
        self.outer: list[int] = []  # the flags outside each open `_Scope`


mode = _Mode()


@contextmanager
def changed(**settings: int) -> Iterator[None]:
    """Sets attributes of `mode` for a while."""
    before = {name: getattr(mode, name) for name in settings}
    vars(mode).update(settings)
    try:
        yield
    finally:
        vars(mode).update(before)


class _Scope:
    """Sets a flag, as a context manager or as a decorator."""

    _flag: ClassVar[int]

    def __enter__(self) -> None:
        mode.outer.append(mode.flags)
        mode.flags = mode.flags & (NO_GRAD | DETECT | PROFILE) | self._flag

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
            name = type(self).__name__
            raise TypeError(
                f"{name}: cannot decorate {function.__name__}, which yields or awaits: "
                f"use `with sg.{name}():` inside it, around the work between its pauses"
            )

        @functools.wraps(function)
        def decorated(*args: object, **kwargs: object) -> object:
            with self:
                return function(*args, **kwargs)

        return cast(Function, decorated)


class no_grad(_Scope):
    """Records nothing in this thread: results are constants. A context manager and a decorator."""

    _flag = NO_GRAD


class detect_anomaly(_Scope):
    """Raises `AnomalyError` at the first operation in this thread, forward or backward, that
    gives a NaN. A context manager and a decorator. It reads every result, so it is slow."""

    _flag = DETECT


def is_grad_enabled() -> bool:
    """False inside `no_grad`."""
    return not mode.flags & NO_GRAD
