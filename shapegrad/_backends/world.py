"""The processes of an MPI job.

Every exchange starts with a meeting, of one fixed size, at which each rank says what it has come
for; a rank that exits comes to say that. So ranks that disagree get an error, and never a hang.
A rank that fails ends the job, since the others may be waiting for it in MPI calls of their own.
"""

import atexit
import functools
import hashlib
import importlib
import os
import sys
import time
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from shapegrad._backends import cpu, exit_status, launch
from shapegrad._rules.errors import DistributedError

_EXIT = "its exit"
_FORWARDING_SECONDS = 1  # at an abort, a launcher drops the output that it has not yet passed on
_GRACE_SECONDS = 3.0  # how long a rank that exits with an error waits for the others to exit too


class World:
    """With no launcher, or in a child of a rank, it is a world of one, and MPI is not loaded."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        if not launch.is_child() and (launch.may_have_other_ranks() or "mpi4py.MPI" in sys.modules):
            self._join(launch.size())

    def _join(self, launched: int) -> None:
        try:
            self._mpi = mpi = importlib.import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            raise DistributedError(
                f"distributed: this is an MPI job, but mpi4py did not load ({error}): "
                "pip install 'shapegrad[mpi]', and an MPI such as mpich"
            ) from error
        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        if self.size == 1 < launched:
            raise DistributedError(
                f"distributed: {launched} ranks were launched, but each is alone: "
                "use the mpiexec of the MPI that mpi4py loads"
            )
        if self.size == 1:
            return
        self._comm = mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self._process, self._has_lost_a_rank = os.getpid(), False
        neighbours = self._comm.Split_type(mpi.COMM_TYPE_SHARED).allgather(cpu.cores())
        cpu.share_cores(sum(bool(theirs & cpu.cores()) for theirs in neighbours))
        sys.excepthook = functools.partial(self._report_and_abort, sys.excepthook)
        exit_status.watch()
        atexit.register(self._leave)

    def meet(
        self, op: str, facts: Sequence[str] = (), number: float = 0, timeout: float | None = None
    ) -> list[float]:
        """Checks that every rank has come for `op`, with the same facts. Gives their numbers."""
        if self.size == 1:
            return [number]
        if self._has_lost_a_rank:
            raise DistributedError(f"{op}: a rank has exited, so the job cannot go on")
        digest = hashlib.blake2s("\n".join([op, *facts]).encode(), digest_size=6).digest()
        own, everyone = np.array([int.from_bytes(digest), number], float), np.empty((self.size, 2))
        request = self._comm.Iallgather(own, everyone)
        if timeout is not None and not _completes(request, timeout):
            raise DistributedError(f"{op}: the other ranks did not come within {timeout} seconds")
        request.Wait()
        if (everyone[:, 0] != everyone[0, 0]).any():
            accounts = self._comm.allgather((op, facts))
            self._has_lost_a_rank = any(theirs == _EXIT for theirs, _ in accounts)
            raise DistributedError(f"{op}: {_disagreement(accounts)}")
        return list(everyone[:, 1].tolist())

    # These follow a meeting. The first two work in place, on contiguous NumPy arrays.

    def all_reduce_sum(self, array: np.ndarray[Any, Any]) -> None:
        for piece in _pieces(array):
            self._comm.Allreduce(self._mpi.IN_PLACE, piece)

    def broadcast(self, array: np.ndarray[Any, Any]) -> None:
        for piece in _pieces(array.reshape(-1).view(np.uint8)) if self.size > 1 else ():
            self._comm.Bcast(piece)

    def all_gather(self, value: Any) -> list[Any]:
        """Each rank's value, on every rank."""
        return list(self._comm.allgather(value)) if self.size > 1 else [value]

    def broadcast_object(self, value: Any) -> Any:
        return self._comm.bcast(value) if self.size > 1 else value

    def _is_in_the_job(self) -> bool:
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _report_and_abort(self, report: Any, *exception: object) -> None:
        report(*exception)
        if self._is_in_the_job():
            self._abort(1)

    def _leave(self) -> None:
        if not self._is_in_the_job():
            return
        status = exit_status.status()
        try:
            self.meet(_EXIT, timeout=_GRACE_SECONDS if status else None)
        except DistributedError:  # if this rank has not failed, it is the others who report it
            if status:
                self._abort(status)

    def _abort(self, status: int) -> None:
        try:
            print(f"rank {self.rank} of {self.size} failed, which ends the job", file=sys.stderr)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(_FORWARDING_SECONDS)
        finally:  # the program may have closed its output
            self._mpi.COMM_WORLD.Abort(status % 256 or 1)


def _completes(request: Any, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (is_done := request.Test()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return bool(is_done)


def _pieces(array: np.ndarray[Any, Any]) -> list[np.ndarray[Any, Any]]:
    """Splits an array into messages, because MPI before version 4 counts elements in 32 bits."""
    return [array[start : start + 2**30] for start in range(0, len(array), 2**30)]


def _disagreement(accounts: list[tuple[str, Sequence[str]]]) -> str:
    first = accounts[0]
    rank, other = next((rank, x) for rank, x in enumerate(accounts) if x != first)
    if other[0] != first[0]:
        return (
            f"rank 0 has come to {first[0]}, and rank {rank} to {other[0]}: every rank must make "
            "the same calls, and take the same number of steps"
        )
    pairs = zip_longest(first[1], other[1], fillvalue="nothing")
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    return f"the ranks differ: where rank 0 has {ours}, rank {rank} has {theirs}. Make them alike"


world = functools.cache(World)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=world.cache_clear)


def has_joined() -> bool:
    """Whether `world()` would answer at once, without waiting for other ranks."""
    return world.cache_info().currsize > 0


# Under `python -m mpi4py` every rank joins at once, so that even an early failure ends the job.
if "mpi4py.run" in sys.modules:
    world()
