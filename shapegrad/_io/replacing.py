"""Replacing a file whole, or not at all."""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from shapegrad._rules.errors import CheckpointError

PathLike: TypeAlias = str | os.PathLike[str]

_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}
_FIXES = {
    errno.ENAMETOOLONG: "Choose a shorter name",
    errno.EACCES: "Choose a folder that you may write to",
    errno.EROFS: "Choose a folder that you may write to",
}


class FileWriteError(CheckpointError, OSError):
    """A file could not be written, and was left as it was."""


@contextlib.contextmanager
def replacing(op: str, given: PathLike, failure: type[Exception] = OSError) -> Iterator[Path]:
    """The path of a draft to write, which takes the file's place if the block ends well.

    `failure` is the error, beside `OSError`, by which the writer says that it cannot write.
    """
    path = Path(os.path.realpath(given))
    _check_replaceable(op, given)
    # A name may have 255 bytes, and a character takes up to four.
    draft = path.with_name(f".{path.name[:24]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.touch(exist_ok=False)
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    except FileWriteError:  # of another file, which is replaced together with this one
        raise
    except (OSError, failure) as error:
        cause = getattr(error, "strerror", None) or error
        fix = _FIXES.get(getattr(error, "errno", 0), "Check that its folder exists and has room")
        raise _unwritable(op, given, cause, fix) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _check_replaceable(op: str, path: PathLike) -> None:
    """Renaming the draft needs only the folder's permission, and would replace anything at all."""
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return  # there is no such file, or else the write reports the cause
    if not stat.S_ISREG(mode):
        kind = _SPECIAL_FILES.get(stat.S_IFMT(mode), "a device")
        raise _unwritable(op, path, f"it is {kind}", "Give the path of a regular file")
    if not mode & 0o222 or not os.access(path, os.W_OK):  # root has access to any file
        raise _unwritable(op, path, "it is read-only", "Make it writable, or choose another path")


def _unwritable(op: str, path: PathLike, cause: object, fix: str) -> CheckpointError:
    return FileWriteError(f"{op}: cannot write {path}, which is left as it was: {cause}. {fix}")
