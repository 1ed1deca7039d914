"""Moving a tensor onto a tape and off it. The data stays where it is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapegrad._core.context import context
from shapegrad._core.forward import has_tangent, keep_tangents
from shapegrad._core.origins import result_status
from shapegrad._core.status import DATA, NEEDS_GRAD, TAPED, Status
from shapegrad._core.tape import operations
from shapegrad._core.value import Value, alias, variable_of, view
from shapegrad._rules import tapes
from shapegrad._rules.dtypes import Complex, Float
from shapegrad._rules.errors import TapeError

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


def onto_tape(op: str, x: Value, wants_grad: bool) -> AnyTensor:
    """An alias of `x` on an `OwnedTape`, which starts with any nodes that `x` already has."""
    mode, status = context.grad_mode, x._status
    if status.is_taped:
        return _with_status(x, status)
    if not mode.is_enabled:
        return keep_tangents(x, view(x, DATA | TAPED))
    status |= TAPED
    if status.is_inference:
        result_status(mode, op, status, True, [x])  # which raises
    if wants_grad and issubclass(x._spec.dtype, Float | Complex):
        if context.new_traces is not None and not status.needs_grad:
            context.new_traces.add(x._id)
        variable_of(x).is_traced, status = True, status | NEEDS_GRAD
    return _with_status(x, status)


def without_tape(x: Value) -> AnyTensor:
    """An alias of `x` typed `NoneTape`. It keeps its nodes, as an expression of parameters does."""
    status = x._status
    if status.is_taped:
        status = status.but(is_taped=False, is_data=False) if status.needs_grad else DATA
    return _with_status(x, status)


def _with_status(x: Value, status: Status) -> AnyTensor:
    twin = alias(x, status, x._node)
    if status.has_origin:
        twin._origin = getattr(x, "_origin", None)
    return twin


def check_leaves_nothing(op: str, x: Value) -> None:
    """Raises if giving the values of `x` to another library would lose a gradient or a tangent."""
    tapes.untraced(op, x._status.is_taped)
    if x._status.needs_grad and context.grad_mode.remembers:
        raise TapeError(
            f"{op}: under enable_grad, this value depends on a trainable parameter, whose "
            "gradient would be lost: detach() it first"
        )
    if context.forwards and has_tangent(x):
        raise TapeError(f"{op}: inside jvp, this value's tangent would be lost: detach() it first")


def has_orphan(x: Value) -> bool:
    """Whether `x` is an expression of a trainable parameter that nothing refers to any more."""
    if x._status.is_transient or not x._status.needs_grad:
        return False
    versions = [x._version, *(v for node in operations(x._node) for v in node.versions)]
    return any(version is not None and version.is_orphan for version in versions)
