"""The life of a worker process: it loads a batch whenever the caller allows one more."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import NoReturn

from threadpoolctl import ThreadpoolController

from shapegrad._backends import cpu
from shapegrad._core.bind import EAGER
from shapegrad._core.context import context
from shapegrad.data import _messages
from shapegrad.data._epoch import Epoch
from shapegrad.data._failures import Failure, WorkerError
from shapegrad.data._generators import OwnGenerators

# It asks a worker to stop. Schedulers send SIGTERM and SIGUSR1 to a whole job, for the caller to
# handle, and nothing sends this one. On Windows, any signal ends a process at once.
STOP = getattr(signal, "SIGURG", signal.SIGTERM)

_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2


class _Stopped(BaseException):
    """Unwinds the user's code, so that it releases the locks that it shares with the caller."""


def run(
    epoch: Epoch | None, numbers: range, channel: socket.socket, parent: int, is_from_main: bool
) -> NoReturn:
    """Without an `epoch`, its pickle comes first on the channel."""
    try:
        _take_over_signals()
        _end_with(parent, is_from_main)
        gc.freeze()  # collecting the caller's objects would copy their pages, and run finalizers
        cpu.set_num_threads(1)
        context.interpreter = EAGER  # a forked worker is still inside the caller's `with` blocks
        channel.settimeout(None)
        _serve(epoch, numbers, channel)
    except (_Stopped, ConnectionError):
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)  # the threads that a dataset may have started are not waited for


def _serve(epoch: Epoch | None, numbers: range, channel: socket.socket) -> None:
    outbox = queue.SimpleQueue[_messages.Message]()
    # A thread sends, so that the next batch is loaded while a large one waits for the caller.
    threading.Thread(target=_send, args=(outbox.get, channel), daemon=True).start()
    try:
        epoch = epoch or _received(channel)
        # GNU OpenMP, which other libraries bring, hangs on more than one thread after a fork.
        for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
            library.set_num_threads(1)
        generators = OwnGenerators(epoch.dataset, epoch.collate)
        for number in numbers:
            if not channel.recv(1):
                return
            _post(outbox, _encoded(epoch, number, generators))
    except _Stopped:
        raise
    except BaseException as error:
        _post(outbox, _messages.encode(Failure.of(error)))
    while channel.recv(1):  # so any exit before the caller hangs up is a death
        pass


def _received(channel: socket.socket) -> Epoch:
    with channel.makefile("rb", buffering=0) as stream:

        def fill(buffer: bytearray) -> None:
            rest = memoryview(buffer)
            while rest:
                if not (count := stream.readinto(rest)):
                    raise _Stopped
                rest = rest[count:]

        pickled = _messages.receive(fill)()
    epoch: Epoch = pickle.loads(pickled)
    return epoch


def _encoded(epoch: Epoch, number: int, generators: OwnGenerators) -> _messages.Message:
    batch = epoch.load(number)
    used = generators.used()
    try:
        return _messages.encode((batch, used))
    except Exception as error:
        raise WorkerError(
            f"Loader: a worker cannot send {epoch.describe(number)}, which does not pickle "
            f"({error}): make the batch of tensors, arrays and plain values, or pass workers=0"
        ) from error


def _post(outbox: "queue.SimpleQueue[_messages.Message]", message: _messages.Message) -> None:
    for stream in sys.stdout, sys.stderr:  # once the caller has the batch, it may end this process
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    outbox.put(message)


def _send(next_message: Callable[[], _messages.Message], channel: socket.socket) -> None:
    try:
        while True:
            for piece in next_message():
                channel.sendall(piece)
    except ConnectionError:  # the caller has hung up, and is about to stop this worker
        pass
    except BaseException:  # the caller must not be left waiting
        os._exit(1)


def _take_over_signals() -> None:
    """What is sent to the whole process group is for the caller to handle, and only once."""

    def stop(*_: object) -> None:
        raise _Stopped

    signal.set_wakeup_fd(-1)
    for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2":
        number = getattr(signal, name, None)
        if number and (name == "SIGINT" or callable(signal.getsignal(number))):
            signal.signal(number, lambda *_: None)  # a subprocess would inherit `SIG_IGN`
    signal.signal(STOP, stop)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, STOP])


def _end_with(parent: int, is_from_main: bool) -> None:
    """Ends this process when the caller's is killed."""

    def watch() -> None:
        process = multiprocessing.parent_process()
        while process and process.is_alive() and (os.name == "nt" or os.getppid() == parent):
            process.join(_POLL_SECONDS)
        os._exit(1)

    # Linux can do it even while an item holds the GIL, but it watches the thread that forked.
    if sys.platform == "linux" and is_from_main:
        is_set = ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) == 0
        if is_set and os.getppid() == parent:
            return
    threading.Thread(target=watch, daemon=True).start()
