"""Running one check in a process of its own."""

import asyncio
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from shapegrad._lsp.answers import Answer, Request, unchecked

MAX_SECONDS = 300  # The first check reads every package that the file imports.
_PRELOADED = ["shapegrad._lsp.check", "shapegrad._follow.entries", "shapegrad.mypy"]


async def check(request: Request) -> Answer:
    receiver, sender = _context().Pipe(duplex=False)
    process = _context().Process(target=_work, args=(request, sender), daemon=True)
    with sender:
        process.start()
    try:
        if not await asyncio.to_thread(receiver.poll, MAX_SECONDS):
            return unchecked(request, f"the check was stopped after {MAX_SECONDS} seconds")
        answer: Answer = receiver.recv()
        return answer
    except (EOFError, OSError):
        return unchecked(request, "the check died: run `shapegrad check` on this file to see why")
    finally:
        process.kill()
        _kill_group(process.pid)


def _kill_group(worker: int) -> None:
    """A worker's process group has the process that it forks to follow the program."""
    with contextlib.suppress(OSError):  # it may have ended, or have no group yet
        if sys.platform != "win32":
            os.killpg(worker, signal.SIGKILL)


def _end_with_the_server() -> None:
    """An editor may kill the server, which then cannot stop its check."""
    if server := multiprocessing.parent_process():
        server.join()
        _kill_group(os.getpid())
        os._exit(1)


@functools.cache
def _context() -> Any:
    """Where it can, each process is forked from one that has already imported the checkers."""
    os.environ["PYTHONSAFEPATH"] = "1"  # or a `random.py` of the user's would be imported
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    multiprocessing.set_forkserver_preload(_PRELOADED)
    return multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")


def _work(request: Request, sender: Connection) -> None:
    from shapegrad._lsp.check import answer_to

    if sys.platform != "win32":
        os.setpgid(0, 0)
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    try:
        answer = answer_to(request)
    except SystemExit:  # as mypy ends after a bad setting, or an error of its own
        answer = unchecked(request, "mypy stopped, and the server's log says why")
    except Exception as error:
        traceback.print_exc()
        answer = unchecked(request, f"{error!r}: the server's log has the traceback")
    sys.stdout.flush()
    sender.send(answer)
