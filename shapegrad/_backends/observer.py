"""Watching a thread's kernels, to time them or to lower a capture to them."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from shapegrad._backends.backend import Array, Backend, Kernel


class Observer:
    """Inside its `with` block, it is handed each kernel to run. The extension's `bind` calls
    kernels directly, so an `Interpreter` must be active too."""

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


class _Current(threading.local):
    observer: Observer | None = None


current = _Current()
