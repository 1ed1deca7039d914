"""Putting values and operations on a tape."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, overload

from shapegrad._autodiff.anomaly import check_forward
from shapegrad._autodiff.gradients import GradientStore, Patch
from shapegrad._autodiff.mode import DETECT, NO_GRAD, PROFILE, mode
from shapegrad._autodiff.tape import Cell, Node, merge, operations, touch
from shapegrad._autodiff.value import CONSTANT, INFERENCE, NEEDS_GRAD, TAPED, VIEW, Ghost, Value
from shapegrad._backends.backend import ASSIGN, Kernel
from shapegrad._backends.observer import current, on_host
from shapegrad._rules.dtypes import FRACTIONAL, Float
from shapegrad._rules.errors import TapeError

Rule: TypeAlias = Callable[[Value], Value | Patch]  # from the output's gradient to one input's
Edge: TypeAlias = tuple[Value, Rule | None]  # an input, and its rule if it has one


_Shared = TypeVar("_Shared")


@overload
def record(name: str, out: Value, *edges: Edge) -> Value: ...
@overload
def record(
    name: str,
    out: Value,
    *edges: tuple[Value, Callable[[_Shared], Value | None] | None],
    share: Callable[[Value], _Shared],
) -> Value: ...
def record(
    name: str, out: Value, *edges: Any, share: Callable[[Value], Any] | None = None
) -> Value:
    """Gives the new value `out` its tape: its inputs' tapes, merged, and then this operation.

    Only the rules of inputs that need a gradient are kept, so a closure holds just what those
    rules read. Rules that have work in common take `share(gradient)` in place of the gradient.
    A rule gives new memory, its argument, or a view.
    """
    seen = mode.flags
    site = _watched(name, out, [value for value, _ in edges]) if seen & (DETECT | PROFILE) else ""
    for value, _ in edges:
        seen |= value.flags
    if seen & NO_GRAD:
        out.flags |= seen & TAPED
        return out

    is_float = issubclass(out.dtype, FRACTIONAL)
    if seen & TAPED:
        check_not_inference(name, seen)
    elif seen & (CONSTANT | INFERENCE):
        if is_float and seen & (NEEDS_GRAD | INFERENCE):
            out.flags |= INFERENCE
        return out
    # From here `out` is on a tape, or is made of parameters alone and may meet one later.
    out.flags = out.flags & VIEW | seen & TAPED

    parents, rules, inputs, operands = [], [], [], []
    for value, rule in edges:
        operands.append(value.outline())
        if value.node is not None:
            parents.append(value.node)
        if value.flags & NEEDS_GRAD and is_float and rule is not None:
            rules.append((value.ghost(), rule))
            inputs.append(value.id)
    if not rules:
        out.node = merge(parents) if seen & TAPED else None
        return out

    cells = cells_read([value for value, _ in edges], out.cell)
    backward = _closure(out.id, rules, share)
    out.flags |= NEEDS_GRAD
    out.op = name
    # Tuples of plain values drop out of the garbage collector's sight, and a tape may be long.
    out.node = node = Node(
        (*parents,), name, backward, (*inputs,), (out.id,), cells, not seen & TAPED
    )
    node.operands, node.results, node.site = (*operands,), (out.outline(),), site
    return out


def _watched(name: str, out: Value, inputs: list[Value]) -> str:
    if current.observer is not None:
        current.observer.finished(name, out.data, [x.data for x in inputs])
    return check_forward(name, out, inputs) if mode.flags & DETECT else ""


def _closure(
    output: int,
    rules: list[tuple[Ghost, Callable[[Any], Value | Patch | None]]],
    share: Callable[[Value], Any] | None,
) -> Callable[[GradientStore], None]:
    def backward(grads: GradientStore) -> None:
        grad_out = grads.get(output)
        assert grad_out is not None  # an operation that nothing reached is skipped
        shared = grad_out if share is None else share(grad_out)
        for ghost, rule in rules:
            slot = grads.try_alloc_for(ghost)
            if slot is None or (grad := rule(shared)) is None:
                continue
            if isinstance(grad, Patch):
                slot.patch(grad)
            else:
                slot.add(grad, is_own=grad is not grad_out and not grad.flags & VIEW)

    return backward


def cells_read(inputs: Sequence[Value], viewed: Cell | None = None) -> list[Cell]:
    """What must not be written before the backward pass. A view follows writes, so may be."""
    return [x.cell for x in inputs if x.cell is not None and x.cell is not viewed]


def fused(kernel: Kernel, first: Value, *args: object) -> Value | None:
    """A fused kernel's result, or `None` where tensor operations must stand in for it: because they
    are to be recorded, or the back end lacks it."""
    if not mode.flags & NO_GRAD:
        return None
    data = first.backend.run(kernel, first.data, *args)
    return None if data is None else Value(data, first.backend)


class Fused(list[Value]):
    """The gradients of all of an operation's inputs, from one kernel."""

    @classmethod
    def of(cls, kernel: Kernel, grad: Value, *args: object) -> "Fused | None":
        """`None` where the rules in tensor operations must run."""
        arrays = grad.backend.run(kernel, grad.data, *args) if mode.flags & NO_GRAD else None
        return None if arrays is None else cls([Value(x, grad.backend) for x in arrays])


def unrecorded(compute: Callable[..., Value], *args: object) -> Value:
    """The result of several operations, as a new value that is yet to be recorded as one."""
    before, mode.flags = mode.flags, NO_GRAD
    try:
        result = compute(*args)
    finally:
        mode.flags = before
    return result.view(result.data)


def write(target: Value, source: Value) -> None:
    """Changes a parameter or a buffer, unless a checkpoint is repeating what already did."""
    cell = target.cell
    assert cell is not None
    if not mode.is_replay:
        on_host(lambda: (None, touch([cell])))
        target.backend.run(ASSIGN, target.data, source.data)


def onto_tape(op: str, x: Value, wants_grad: bool) -> Value:
    """`x` on an `OwnedTape`, with whatever it remembers of how it was made."""
    if x.flags & TAPED:
        return x
    if mode.flags & NO_GRAD:
        constant = x.view(x.data)
        constant.flags |= TAPED
        return constant
    check_not_inference(op, x.flags)
    if not wants_grad or not issubclass(x.dtype, Float):
        return x.alias(x.flags | TAPED, x.node)
    x.ghost().is_traced = True
    return x.alias(x.flags | TAPED | NEEDS_GRAD, x.node)


def has_orphan(x: Value) -> bool:
    """Whether `x` is an expression of a trainable parameter that nothing refers to any more."""
    if x.flags & (TAPED | NEEDS_GRAD) != NEEDS_GRAD:
        return False
    cells = [x.cell, *(cell for node in operations(x.node) for cell in node.cells)]
    return any(cell is not None and cell.is_orphan for cell in cells)


def check_not_inference(op: str, flags: int) -> None:
    if flags & INFERENCE and not flags & NO_GRAD:
        raise TapeError(
            f"{op}: this value was computed from a trainable parameter and an untraced tensor, "
            "off the tape, so that parameter's gradient would be lost. Put the input c of that "
            "computation on the tape, as in layer(c.trace()) or w * c.retaped(loss); "
            "or, if a constant was meant, detach() its result"
        )
