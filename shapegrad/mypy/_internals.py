"""Everything that depends on what mypy keeps private, so that a new release is met in one place.

Each function reaches its goal without the private name where it can, and otherwise does less.
None of them fails because a name is gone.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator

from mypy.build import BuildResult
from mypy.errors import ErrorInfo, Errors, ErrorWatcher
from mypy.nodes import Var

ErrorFilter = Callable[[str, ErrorInfo], bool]  # from the file and the error, whether to drop it


def filter_kept_errors(errors: Errors, error_filter: ErrorFilter) -> None:
    """Puts the filter beneath mypy's own watchers, so that it sees only the errors that are kept.

    If the watchers cannot be listed, mypy's messages stay as it wrote them.
    """
    watcher, stack = _watcher(errors, error_filter), _watchers(errors)
    if stack is not None and watcher not in stack:
        with unwatched(errors):
            watcher.__enter__()


@contextlib.contextmanager
def unwatched(errors: Errors) -> Iterator[None]:
    """An error that is reported inside is kept, even if mypy is holding errors back."""
    stack = _watchers(errors) or []
    for watcher in stack:
        ErrorWatcher.__exit__(watcher, None, None, None)
    try:
        yield
    finally:
        for watcher in reversed(stack):
            ErrorWatcher.__enter__(watcher)


def _watchers(errors: Errors) -> list[ErrorWatcher] | None:
    """From the top of the stack down."""
    return list(errors.get_watchers()) if hasattr(errors, "get_watchers") else None


@functools.lru_cache(maxsize=16)
def _watcher(errors: Errors, error_filter: ErrorFilter) -> ErrorWatcher:
    return ErrorWatcher(errors, filter_errors=error_filter)


def set_fullname(variable: Var, fullname: str) -> None:
    """Without it, mypy's daemon may miss a change to the variable in a module that reads it."""
    with contextlib.suppress(AttributeError):
        variable._fullname = fullname


def build_result(holder: object) -> BuildResult | None:
    """`run_build` gives its result in a private attribute, which is found here by its type."""
    held = *gc.get_referents(holder), *getattr(holder, "__dict__", {}).values()
    return next((x for x in held if isinstance(x, BuildResult)), None)
