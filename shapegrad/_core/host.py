"""Changing Python state that kernels depend on, in a way that Ctrl-C cannot leave half done."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Write: TypeAlias = tuple[object, str, object]  # the arguments of `setattr`

# Plans a change, such as counting a step, and changes nothing itself. It returns the numbers that
# kernels need, as a NumPy array or `None`, and the writes that make the change.
HostAction: TypeAlias = Callable[[], tuple[Any, Sequence[Write]]]


def apply(writes: Iterable[Write]) -> None:
    """Python runs signal handlers only between bytecodes, and there is none between these."""
    any(itertools.starmap(setattr, writes))  # each gives `None`, so all are made


def replaced_by(writes: Sequence[Write]) -> list[object]:
    """The values that these writes would replace."""
    return [*itertools.starmap(getattr, writes)]  # whose third argument is a default, never used


def reverse_of(writes: Sequence[Write], replaced: Iterable[object]) -> list[Write]:
    """The writes that take these back."""
    return [(owner, name, value) for (owner, name, _), value in zip(writes, replaced, strict=True)]


def uninterrupted(work: Callable[[], T], may_resume: Callable[[], bool] = lambda: True) -> T:
    """Calls `work` until it returns, and only then raises what interrupted it.

    Each call of `work` must go on from where the last one stopped. A signal handler may raise any
    exception, so an error is taken for the work's own only when it comes a second time.
    """
    interrupt: BaseException | None = None
    has_failed = False
    while True:
        try:
            result = work()
            break
        except BaseException as error:
            is_error = isinstance(error, Exception)
            if (is_error and has_failed) or not may_resume():
                if interrupt is None or isinstance(interrupt, Exception):
                    raise
                raise interrupt from error
            interrupt, has_failed = interrupt or error, has_failed or is_error
    if interrupt is not None:
        raise interrupt
    return result


def with_cleanup(work: Callable[[], T], cleanup: Callable[[], None]) -> T:
    """`try` and `finally`, for a cleanup that can be repeated: it is, if it was interrupted."""
    try:
        result = work()
        cleanup()
    except BaseException:
        uninterrupted(cleanup)
        raise
    return result
