"""Where profiling and `compile` attach: whoever is watching this thread's kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

if TYPE_CHECKING:
    from shapegrad._backends.backend import Array, Backend, Kernel

# Changes Python state, such as a count of steps. It gives the numbers that kernels need of that
# state, as a NumPy array or `None`, and a function that takes the change back.
HostAction: TypeAlias = Callable[[], tuple[Any, Callable[[], None]]]


class Observer:
    """Inside its `with` block, it is handed each kernel to run."""

    def __enter__(self) -> Self:
        self._outer, current.observer = current.observer, self
        return self

    def __exit__(self, *exception: object) -> None:
        current.observer = self._outer

    def run(self, backend: Backend, kernel: Kernel, args: tuple[Any, ...]) -> Array:
        current.observer = self._outer
        try:
            return backend.run(kernel, *args)
        finally:
            current.observer = self

    def finished(self, op: str, out: Array, inputs: Sequence[Array]) -> None:
        """An operation has made `out`."""

    def differentiate(self, op: str, closure: Callable[[], None]) -> None:
        """Runs an operation's part of a backward pass."""
        closure()


class Capturing(Protocol):
    """What the library tells a capture, beyond its kernels."""

    def on_host(self, action: HostAction) -> Any: ...
    def refuse(self, op: str, cause: str) -> None: ...
    def depend_on(self, state: object, *names: str) -> None: ...


class _Current(threading.local):
    observer: Observer | None = None
    capture: Capturing | None = None


current = _Current()


@contextmanager
def unobserved() -> Iterator[None]:
    """For making memory that outlives a capture."""
    before, current.observer = current.observer, None
    try:
        yield
    finally:
        current.observer = before


def on_host(action: HostAction) -> Any:
    """Does it, and gives its numbers. A compiled function does it again on every call."""
    return action()[0] if current.capture is None else current.capture.on_host(action)


def depend_on(state: object, *names: str) -> None:
    """A compiled function is captured again once these attributes of `state` have changed."""
    if current.capture is not None:
        current.capture.depend_on(state, *names)


def refuse_capture(op: str, cause: str) -> None:
    """Raises inside a compiled function, for what a replay could not repeat."""
    if current.capture is not None:
        current.capture.refuse(op, cause)


def refuse_reading(op: str) -> None:
    """A tensor's values are about to reach Python."""
    refuse_capture(
        op,
        "a tensor's value is read in Python, which a replay cannot repeat. Return the tensor and "
        "read it outside, or choose with sg.where() in place of `if`",
    )
