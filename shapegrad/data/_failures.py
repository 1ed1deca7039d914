"""Carrying an exception from a worker to the caller."""

import contextlib
import traceback
from dataclasses import dataclass
from typing import Any

from shapegrad._rules.errors import ShapegradError
from shapegrad.data import _messages


class WorkerError(ShapegradError, RuntimeError):
    """A worker that has died, or something that cannot pass between it and the caller."""


@dataclass
class Failure:
    """What a worker sends in place of a batch."""

    summary: str
    notes: list[str]
    pickled: bytes | None  # the exception, if it can be rebuilt with its type and its text

    @staticmethod
    def of(error: BaseException) -> "Failure":
        notes = list(map(str, vars(error).pop("__notes__", ())))
        report = "".join(traceback.format_exception(error)).rstrip()
        summary = "".join(traceback.format_exception_only(error)).strip()
        notes.append(f"In the loader's worker:\n{report}")
        if isinstance(error, SystemExit):  # raised again, it would end the caller without a word
            return Failure(summary, notes, None)
        text = _text(error)
        attributes = {name: x for name, x in vars(error).items() if _survives(x)}
        # Pickle calls `__init__` with `args`, which many classes do not take, or word again.
        bare = (_Bare(type(error), args, attributes) for args in (error.args, (text,)))
        for candidate in (error, *bare):  # a `KeyError` shows its argument in quotes
            with contextlib.suppress(Exception):
                copy = _messages.from_bytes(message := _messages.to_bytes(candidate))
                if type(copy) is type(error) and _text(copy) in (text, repr(text)):
                    return Failure(summary, notes, message)
        return Failure(summary, notes, None)

    def exception(self) -> BaseException:
        error: BaseException = WorkerError(f"Loader: a worker raised {self.summary}")
        if self.pickled is not None:
            with contextlib.suppress(Exception):  # its class may exist only in the worker
                error = _messages.from_bytes(self.pickled)
        for note in self.notes:
            error.add_note(note)
        return error


@dataclass
class _Bare:
    """Unpickles as an exception on which its own `__init__` has not run."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _bare, (self.kind, self.args, self.attributes)


def _bare(
    kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _survives(value: object) -> bool:
    with contextlib.suppress(Exception):
        _messages.from_bytes(_messages.to_bytes(value))
        return True
    return False


def _text(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return str(error)
    return ""
