"""The status with which this process is about to exit, which Python does not tell `atexit`."""

import builtins
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

_status = 0


def watch() -> None:
    """Without `python -m mpi4py`, a bare `raise SystemExit(1)` cannot be seen."""
    for module, name in (sys, "exit"), (builtins, "exit"), (builtins, "quit"):
        if hasattr(module, name):
            setattr(module, name, _watched(getattr(module, name)))
    runner: Any = sys.modules.get("mpi4py.run")
    if runner is not None:  # it catches whatever ends the script, and passes that on here
        runner.set_abort_status = functools.partial(_note_and_call, runner.set_abort_status)


def status() -> int:
    # Python keeps the traceback of an uncaught exception, which starts at the outermost frame.
    traceback = getattr(sys, "last_traceback", None)
    return _status or int(traceback is not None and traceback.tb_frame.f_back is None)


class _WatchedExit(SystemExit):
    """The program may still catch it. If not, Python reads its code when no frame is left."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            _note(value)
        return value


def _watched(exit: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(exit, updated=())
    def watched(*args: object, **kwargs: object) -> None:
        try:
            exit(*args, **kwargs)
        except SystemExit as error:
            # Another thread's exit ends only that thread, and is silent only as a plain SystemExit.
            if threading.current_thread() is not threading.main_thread():
                raise
            raise _WatchedExit(*error.args) from None

    return watched


def _note_and_call(set_abort_status: Callable[[object], None], cause: object) -> None:
    _note(cause.code if isinstance(cause, SystemExit) else cause)
    set_abort_status(cause)


def _note(code: object) -> None:
    global _status
    _status = code if isinstance(code, int) else int(code is not None)
