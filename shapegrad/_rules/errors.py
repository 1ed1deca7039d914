"""The exceptions, and the warning."""

import sys
import warnings
from collections.abc import Iterator
from types import FrameType

__all__ = [
    "AnomalyError", "CheckpointError", "CompileError", "DTypeError", "DeviceError",
    "DistributedError", "ExportError", "GradcheckError", "LinAlgError", "ShapeError",
    "ShapegradError", "ShapegradWarning", "TapeError",
]  # fmt: skip


class ShapegradError(Exception):
    """The base of shapegrad's own errors."""


class ShapeError(ShapegradError, ValueError):
    """Shapes or axes that an operation cannot take."""


class RankError(ShapeError):
    """The wrong number of axes."""


class NoLengthError(ShapeError, TypeError):
    """`len` or `iter` of a scalar. Other libraries tell a number from a sequence by `TypeError`."""


class OutOfRangeError(ShapeError, IndexError):
    """An index that its axis does not have."""


class DTypeError(ShapegradError, TypeError):
    """A dtype that an operation cannot take, or two that differ."""


class DeviceError(ShapegradError):
    """A device that is not available, or two that differ."""


class UndefinedError(ShapegradError, NotImplementedError):
    """Something that a kind of distribution does not have."""


class TapeError(ShapegradError):
    """A gradient that would be lost, stale or impossible to compute."""


class LinAlgError(ShapegradError, ValueError):
    """A matrix that is singular, not finite or not positive definite, where that matters."""


class AnomalyError(ShapegradError, FloatingPointError):
    """A NaN, found by `detect_anomaly`; or a loss that is not finite, found by `optim.LBFGS`."""


class GradcheckError(ShapegradError, AssertionError):
    """A derivative that disagrees with finite differences."""


class CheckpointError(ShapegradError):
    """Stored state that does not fit the model."""


class CompileError(ShapegradError):
    """Something in a compiled function that a replay could not repeat."""


class ExportError(ShapegradError):
    """Something in an exported function that an ONNX model cannot hold."""


class DistributedError(ShapegradError):
    """Ranks that disagree, or MPI that is not there."""


class ShapegradWarning(UserWarning):
    """A program that runs, and most likely does not do what it was meant to.

    The message names the cause and the fix, and Python shows it once for each line of your code.
    To make it an error:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", sg.ShapegradWarning)
    """


def users_frames() -> Iterator[tuple[FrameType, int]]:
    """The frames outside the library, innermost first, each with its `stacklevel` as the caller
    of this counts it."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("shapegrad._follow."):  # the user's code is not really running
            return
        if not module.startswith(("shapegrad.", "einops.")):
            yield frame, level
        frame, level = frame.f_back, level + 1


def users_line() -> str:
    """For a message: where the library was called from."""
    frame, _ = next(users_frames(), (None, 1))
    return "" if frame is None else f", at {frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[ShapegradWarning] = ShapegradWarning) -> None:
    """Warns on the line that called the library."""
    _, level = next(users_frames(), (None, 1))
    warnings.warn(message, category, stacklevel=level)


NO_ASSIGNMENT = (
    "x[key] = value: a tensor never changes: write x = x.at[key].set(value), "
    "or assign() a parameter"
)
