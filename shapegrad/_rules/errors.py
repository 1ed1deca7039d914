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
    """The base of shapegrad's own errors. A message names the operation, the cause and the fix.

    Many subclasses are also the built-in error that fits, such as `ValueError` or `TypeError`.

    >>> try:
    ...     sg.ones((2,)) + sg.ones((3,))
    ... except sg.ShapegradError as error:
    ...     print(type(error).__name__)
    ShapeError
    """


class ShapeError(ShapegradError, ValueError):
    """Raised for a shape or an axis that an operation cannot take. It is also a `ValueError`.

    >>> try:
    ...     sg.ones((2, 3)) @ sg.ones((4, 5))
    ... except sg.ShapeError as error:
    ...     print(error)
    matmul: inner dimensions differ, 3 and 4: (2, 3) @ (4, 5)
    """


class RankError(ShapeError):
    """The wrong number of axes."""


class NoLengthError(ShapeError, TypeError):
    """`len` or `iter` of a scalar. Other libraries tell a number from a sequence by `TypeError`."""


class OutOfRangeError(ShapeError, IndexError):
    """An index that its axis does not have."""


class DTypeError(ShapegradError, TypeError):
    """Raised for a dtype that an operation cannot take, or for two that differ.

    It is also a `TypeError`, and is raised too for an argument that should be a tensor and is not.

    >>> try:
    ...     sg.ones((3,)) + sg.arange(3)
    ... except sg.DTypeError as error:
    ...     print(error)
    add: dtypes differ, f32 and i64: convert one with astype()
    """


class DeviceError(ShapegradError):
    """Raised for a device that is not available, or for operands on different devices.

    >>> try:
    ...     sg.ones((3,)) + sg.ones((3,), device=sg.Reference())
    ... except sg.DeviceError as error:
    ...     print(error)
    add: devices differ, Cpu and Reference: move one with to()
    """


class UndefinedError(ShapegradError, NotImplementedError):
    """Something that a kind of distribution does not have."""


class TapeError(ShapegradError):
    """Raised where a gradient would be lost, stale or impossible to compute.

    >>> try:
    ...     sg.ones((3,)).sum().backward()
    ... except sg.TapeError as error:
    ...     print(error)
    backward: the value was never traced, its tape is NoneTape: compute it from a traced input, ...
    """


class LinAlgError(ShapegradError, ValueError):
    """Raised for a matrix that an operation of `linalg` cannot take. It is also a `ValueError`.

    Depending on the operation, that is one that is singular, not finite or not positive definite.

    >>> try:
    ...     sg.linalg.inv(sg.zeros((2, 2)))
    ... except sg.LinAlgError as error:
    ...     print(error)
    inv: the matrix is singular...
    """


class AnomalyError(ShapegradError, FloatingPointError):
    """Raised by `detect_anomaly` for a NaN, and by `optim.LBFGS` for a loss that is not finite.

    It is also a `FloatingPointError`.

    >>> try:
    ...     with sg.detect_anomaly():
    ...         sg.tensor([-1.0]).sqrt()
    ... except sg.AnomalyError as error:
    ...     print(error)
    sqrt: made a NaN from finite input of shape (1,), at ...
    """


class GradcheckError(ShapegradError, AssertionError):
    """Raised by `gradcheck` for a derivative that disagrees with finite differences.

    It is also an `AssertionError`, so a test runner reports it as a failure.

    >>> try:
    ...     sg.gradcheck(lambda x: x * x.detach(), sg.ones((2,)))
    ... except sg.GradcheckError as error:
    ...     print(error)
    gradcheck: the derivative of order 1 for input 0 is wrong at 2 of 2 elements: ...
    """


class CheckpointError(ShapegradError):
    """Raised for state that does not fit the model, or that a file cannot hold or give back.

    >>> try:
    ...     nn.Linear(3, 2).load_state_dict(nn.Linear(4, 2).state_dict())
    ... except sg.CheckpointError as error:
    ...     print(error)
    load_state_dict: the state does not fit, and the model is unchanged ...
    """


class CompileError(ShapegradError):
    """Raised when a compiled function does something that a replay could not repeat.

    The usual cause is that it reads a tensor's value in Python, as `item()` and `if` do.

    >>> try:
    ...     sg.compile(lambda x: x if x.sum() > 0 else -x)(sg.ones((3,)))
    ... except sg.CompileError as error:
    ...     print(error)
    bool: ...a tensor's value is read in Python, which a replay cannot repeat...
    """


class ExportError(ShapegradError):
    """Raised by `export_onnx` when the function does something that an ONNX model cannot hold.

    >>> try:
    ...     sg.export_onnx("model.onnx", lambda x: None, sg.ones((3,)))
    ... except sg.ExportError as error:
    ...     print(error)
    export_onnx: the function returns no tensor: return what the model should give
    """


class DistributedError(ShapegradError):
    """Raised when the ranks of an MPI job disagree, one has exited, or MPI does not load.

    Ranks that make different collective calls get this error instead of waiting for ever. A process
    that runs alone never does:

    >>> try:
    ...     sg.distributed.barrier()  # raises if another rank is in broadcast_parameters
    ... except sg.DistributedError as error:
    ...     print(error)
    """


class ShapegradWarning(UserWarning):
    """Warns of a program that runs, but most likely does not do what it was meant to.

    The message names the cause and the fix, and Python shows it once for each line of your code.
    A filter makes it an error:

    >>> import warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", sg.ShapegradWarning)
    ...     try:
    ...         nn.Parameter(sg.ones((2,)).trace() * 2)
    ...     except sg.ShapegradWarning as warning:
    ...         print(warning)
    Parameter: ...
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
