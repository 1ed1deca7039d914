"""Whether this thread records operations."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

NO_GRAD: Final = 1 << 8  # above the flags of a value


class _Mode(threading.local):
    # Joined to the inputs' flags in every operation: NO_GRAD, or TAPED while a backward pass
    # records itself.
    flags = 0


mode = _Mode()


@contextmanager
def no_grad() -> Iterator[None]:
    """Records nothing in this thread: results are constants. Also a decorator."""
    before, mode.flags = mode.flags, NO_GRAD
    try:
        yield
    finally:
        mode.flags = before


def is_grad_enabled() -> bool:
    """False inside `no_grad`."""
    return not mode.flags & NO_GRAD
