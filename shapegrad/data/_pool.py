"""The workers of one epoch, as the caller sees them.

They take the batches in turn, and each has a socket of its own, so batches arrive in order and no
lock is shared that a killed worker could hold.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

from shapegrad._rules.errors import warn
from shapegrad.data import _messages, _starting, _worker
from shapegrad.data._epoch import Epoch
from shapegrad.data._failures import Failure, WorkerError

_PREFETCH = 2  # batches for each worker
_POLL_SECONDS = 0.1  # how often a caller that waits looks for dead workers
_GRACE_SECONDS = 0.5  # how long a worker has to stop before it is killed
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class _Worker(NamedTuple):
    process: BaseProcess
    channel: socket.socket


class Pool:
    """The workers start when the first batch is asked for."""

    def __init__(self, epoch: Epoch, numbers: range, count: int) -> None:
        self._epoch, self._numbers, self._count = epoch, numbers, min(count, len(numbers))
        self._workers: list[_Worker] = []
        self._due = numbers.start
        self._owner = os.getpid()
        self._at_exit = Finalize(self, _stop, [self._workers], exitpriority=0)

    def stop(self) -> None:
        """Stops the workers. It is safe to call twice, which happens if Ctrl-C interrupts it."""
        if os.getpid() == self._owner:  # and not a forked process, which has a copy of the pool
            _stop(self._workers)
            self._at_exit.cancel()

    def take(self, number: int) -> Any:
        """The next batch, which has this number."""
        if not self._workers:
            self._start()
        self._due = number
        worker = self._workers[self._numbers.index(number) % self._count]
        unpickle = _messages.receive(lambda buffer: self._fill(worker, buffer))
        if number == self._numbers[-1]:  # the caller need not ask again for the workers to end
            self.stop()
        else:
            self._send(worker, b"+")
        try:
            received = unpickle()
        except Exception as error:
            raise WorkerError(
                f"Loader: {self._epoch.describe(number)} does not unpickle ({error}): "
                "make the batch of tensors, arrays and plain values, or pass workers=0"
            ) from error
        if isinstance(received, Failure):
            raise received.exception()
        batch, used_generators = received
        for name in used_generators:
            warn(
                f"Loader: each worker has its own copy of the generator {name}, so its numbers "
                "repeat between workers and epochs: draw from sg, np.random or random, or make "
                "one for each item with np.random.default_rng(random.getrandbits(64))"
            )
        return batch

    def _start(self) -> None:
        pickles = []
        for place in range(self._count):
            with _interrupts_deferred():
                ours, theirs = socket.socketpair()
                try:
                    numbers = self._numbers[place :: self._count]
                    process, pickled = _starting.start(self._epoch, numbers, theirs)
                except BaseException:
                    ours.close()
                    raise
                finally:
                    theirs.close()
                ours.settimeout(_POLL_SECONDS)
                self._workers.append(_Worker(process, ours))
            pickles.append(pickled)
        for worker, pickled in zip(self._workers, pickles, strict=True):
            first = b"" if pickled is None else _messages.to_bytes(pickled)
            self._send(worker, first + b"+" * _PREFETCH)

    def _send(self, worker: _Worker, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[worker.channel.send(rest, _NO_SIGPIPE) :]
            except TimeoutError:
                self._check_alive()
            except ConnectionError:  # its death is reported when its next batch is missed
                return

    def _fill(self, worker: _Worker, buffer: Any) -> None:
        rest = memoryview(buffer)
        while rest:
            try:
                count = worker.channel.recv_into(rest)
            except TimeoutError:
                self._check_alive()
                continue
            except ConnectionError:
                count = 0
            if not count:
                worker.process.join(_GRACE_SECONDS)
                raise self._death(worker)
            rest = rest[count:]

    def _check_alive(self) -> None:
        for worker in self._workers:
            if worker.process.exitcode is not None:
                raise self._death(worker)

    def _death(self, worker: _Worker) -> WorkerError:
        status, hint = worker.process.exitcode, "pass workers=0 to see the failure in this process"
        if status is None:
            ending = "closed its connection"
        elif status >= 0:
            ending = f"exited with status {status}"
        else:
            name = next((x.name for x in signal.Signals if x == -status), f"signal {-status}")
            ending = f"was killed by {name}"
            if name == "SIGKILL":
                hint = "if memory ran out, use fewer workers or smaller batches"
        return WorkerError(
            f"Loader: worker {self._workers.index(worker)} (pid {worker.process.pid}) died: it "
            f"{ending}, while {self._epoch.describe(self._due)} was due: {hint}"
        )


def _stop(running: list[_Worker]) -> None:
    if not running:
        return
    with _interrupts_deferred():
        workers, running[:] = running[:], []
        for process, channel in workers:
            if process.pid and process.exitcode is None:
                with contextlib.suppress(OSError):
                    os.kill(process.pid, _worker.STOP)
            with contextlib.suppress(OSError):  # `close` is not enough: later forks hold this end
                channel.shutdown(socket.SHUT_RDWR)
            channel.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process, _ in workers:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()
            with contextlib.suppress(ValueError):  # where SIGCHLD is ignored, no exit is ever seen
                process.close()


@contextlib.contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Ctrl-C in the middle of starting or stopping a worker would leave it behind."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(signal.SIGINT, None)
