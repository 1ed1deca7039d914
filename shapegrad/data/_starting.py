"""How a worker process is started: by a fork where that is safe, and otherwise by `spawn`."""

import contextlib
import importlib
import io
import multiprocessing
import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import ForkingPickler
from typing import Any

from shapegrad._backends.blas import ONE_BLAS_THREAD
from shapegrad.data import _worker
from shapegrad.data._epoch import Epoch
from shapegrad.data._failures import WorkerError


def start(epoch: Epoch, numbers: range, channel: socket.socket) -> tuple[BaseProcess, bytes | None]:
    """Starts a worker. It returns the process, and the pickled epoch if that must still be sent."""
    if multiprocessing.current_process().daemon:
        raise WorkerError(
            "Loader: a daemonic process, such as a worker of a loader or of a pool, cannot start "
            "workers: pass workers=0"
        )
    others = numbers, channel, os.getpid(), threading.current_thread() is threading.main_thread()
    process: BaseProcess
    if _can_fork():
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=_worker.run, args=(epoch, *others), daemon=True)
        # The worker inherits the limit on BLAS, and so never starts its threads.
        with _signals_blocked(), ONE_BLAS_THREAD, warnings.catch_warnings():
            # Python warns of any thread. Those of shapegrad and of BLAS are prepared for a fork.
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
            process.start()
        return process, None
    spawn, deferred = multiprocessing.get_context("spawn"), _DeferredPickle(epoch)
    process = spawn.Process(target=_worker.run, args=(deferred, *others), daemon=True)
    if os.name == "posix":
        resource_tracker.ensure_running()  # now, because its start unblocks SIGINT
    with _signals_blocked():
        process.start()
    return process, deferred.pickled


def _can_fork() -> bool:
    """A fork takes milliseconds and pickles nothing, so it is preferred to Python's default. The
    system libraries of macOS do not survive one."""
    chosen = multiprocessing.get_start_method(allow_none=True)
    is_safe = sys.platform != "darwin" and "fork" in multiprocessing.get_all_start_methods()
    return chosen == "fork" or (is_safe and chosen != "spawn")


class _DeferredPickle:
    """Pickles the epoch while a process is being spawned, the only time at which shared values and
    locks allow that, and arrives as `None`. The pickle follows on the channel, because `spawn`
    would wait forever to write a long one to a process that died while starting."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self.pickled = epoch, b""

    def __reduce__(self) -> tuple[Any, ...]:
        self.pickled = _pickled(self._epoch)
        return type(None), ()


def _pickled(epoch: Epoch) -> bytes:
    pickler = _pickler(file := io.BytesIO())
    try:
        pickler.dump(epoch)
    except Exception as error:
        fix = "open files and make locks in __getitem__"
        if isinstance(pickler, ForkingPickler):
            fix += ", pip install cloudpickle for lambdas and local classes"
        raise WorkerError(
            "Loader: workers are spawned here, so the dataset and collate must pickle "
            f"({error}): {fix}, or pass workers=0"
        ) from error
    return file.getvalue()


def _pickler(file: io.BytesIO) -> Any:
    """`cloudpickle` takes lambdas, local classes, and what a notebook defines. It is taught the
    shared values that the pickler of `multiprocessing` takes."""
    standard = ForkingPickler(file)
    try:
        base = importlib.import_module("cloudpickle").Pickler
    except ImportError:
        return standard
    table = {**base.dispatch_table, **standard.dispatch_table}
    return type("Pickler", (base,), {"dispatch_table": table})(file)


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """A new process inherits this until it has its handlers. So Ctrl-C cannot make it print a
    traceback as it starts, and an early request to stop is not lost."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, _worker.STOP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
