"""The messages for a gradient that would be lost, which name the line that lost it.

A value that is computed off the tape from a trainable parameter holds an `Origin`, and passes it on
to what is computed from it. That keeps no tensor alive.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import CodeType
from typing import Any, TypeAlias

from shapegrad._core.status import GradMode, Status
from shapegrad._core.tape import Operand, operations
from shapegrad._core.value import Value
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import TapeError, users_frames, warn

# The parameter's id, and the user's innermost calls, each as code and an offset in it.
Origin: TypeAlias = tuple[int | None, list[tuple[CodeType, int]]]

_MAX_CALLS = 4
_UNNAMED = "the parameters"
MODULE_TYPES: list[type] = []  # `nn.Module`, which is built on this


def origin_of(inputs: Sequence[Any], status: Status) -> Origin | None:
    """The origin of a result with this status: that of an input, or else the running line."""
    source = None
    for x in inputs:
        if isinstance(x, Value) and x._status is status:
            return getattr(x, "_origin", None)
        if source is None and isinstance(x, Value) and x._status.needs_grad:
            source = x
    if source is None or source._status.is_parameter:
        return _here(None if source is None else source._id)
    return origin_among(x for node in operations(source._node) for x in node.operands)


def origin_among(operands: Iterable[Operand]) -> Origin | None:
    """An origin at the running line, for the first trainable parameter among the operands."""
    trainable = (id for id, _, status in operands if status.is_parameter and status.needs_grad)
    return _here(next(trainable, None))


def result_status(
    mode: GradMode, op: str, seen: Status, is_float: bool, inputs: Sequence[Any]
) -> Status:
    """The status of a result, from `seen`, which is the union of the inputs' statuses. It raises
    or warns if a gradient would be lost."""
    status = mode.outcomes[2 * seen.bits + is_float]
    if status is not None:
        return status
    tensors = [x for x in inputs if isinstance(x, Value)]
    if seen.is_inference:
        parameter, place = _described(x for x in tensors if x._status.is_inference)
        made = f"It was made{place}, from {parameter}. " if place else ""
        made = made or (f"It was made from {parameter}. " if parameter != _UNNAMED else "")
        raise TapeError(
            f"{op}: this value was computed from a trainable parameter and an untraced tensor, "
            f"off the tape, so that parameter's gradient would be lost. {made}"
            "Call trace() or retaped(a_traced_tensor) on the untraced tensor before it meets the "
            "parameter, even if it holds indices; or compute the value under sg.enable_grad(); "
            "or, if a constant was meant, detach() its result"
        )
    if not is_exploring():
        parameter, place = _described(x for x in tensors if x._status.is_constant_gradient)
        warn(
            f"{op}: this value comes from sg.grad of an untraced tensor{place}, so it is a "
            f"constant and trains nothing: no gradient reaches {parameter} through it. "
            "Write sg.grad(f)(x.trace()); or, if a constant was meant, detach() the result"
        )
    return result_status(mode, op, seen.but(is_constant_gradient=False), is_float, ())


def _here(parameter: int | None) -> Origin | None:
    if is_exploring():  # the checker knows the lines itself
        return None
    frames = itertools.islice(users_frames(), _MAX_CALLS)
    return parameter, [(frame.f_code, frame.f_lasti) for frame, _ in frames]


def _described(values: Iterable[Value]) -> tuple[str, str]:
    """The parameter, and the calls that made the value, out to one that is still running."""
    origins: list[Origin | None] = [getattr(x, "_origin", None) for x in values]
    parameter, calls = next(filter(None, origins), (None, []))
    running, lines = [frame.f_code for frame, _ in users_frames()], []
    for code, offset in calls:
        line = next(line for start, end, line in code.co_lines() if start <= offset < end)
        lines.append(f"{code.co_filename}:{line}")
        if any(code is other for other in running) and code is not calls[0][0]:
            break
        if code.co_name == "<module>" or (running and code is running[0]):
            break
    return _name_of(parameter), f" at {', called from '.join(lines)}" if lines else ""


def _name_of(parameter: int | None) -> str:
    if parameter is None:
        return _UNNAMED
    return name_of_state(lambda x: x._id == parameter) or "a parameter"


def name_of_state(is_meant: Callable[[Value], bool]) -> str | None:
    """Describes the tensor that `is_meant`, for a message. A parameter does not know its name, so
    this searches each living module and then the variables of the running code, which is slow."""

    def is_it(x: Any) -> bool:
        return issubclass(type(x), Value) and hasattr(x, "_id") and is_meant(x)

    def kind_of(x: Value) -> str:
        return "parameter" if x._status.is_parameter else "tensor"

    objects = gc.get_objects()
    paths = []
    for module in (x for x in objects if issubclass(type(x), tuple(MODULE_TYPES))):
        with contextlib.suppress(AttributeError):  # its constructor may not have finished
            paths += [(name, module, x) for name, x in module._find() if is_it(x)]
    if paths:
        # A wrapper has the names of the module that it holds, which is the one that users know.
        name, owner, x = max(
            paths, key=lambda path: (len(path[0]), not hasattr(path[1], "_around"))
        )
        return f"the {kind_of(x)} {name} of {type(owner).__name__}"
    for frame, _ in users_frames():
        for name, x in (*frame.f_locals.items(), *frame.f_globals.items()):
            if is_it(x):
                return f"the {kind_of(x)} {name}"
    return next((f"a {kind_of(x)} of shape {x._spec.shape}" for x in filter(is_it, objects)), None)
