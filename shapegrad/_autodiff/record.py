"""Putting values and operations on a tape."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import NO_GRAD, mode
from shapegrad._autodiff.tape import Cell, Node, merge, operations
from shapegrad._autodiff.value import CONSTANT, INFERENCE, NEEDS_GRAD, TAPED, VIEW, Ghost, Value
from shapegrad._backends.backend import Kernel
from shapegrad._rules.dtypes import Float
from shapegrad._rules.errors import TapeError

Rule: TypeAlias = Callable[[Value], Value]  # from the output's gradient to one input's
Edge: TypeAlias = tuple[Value, Rule | None]  # an input, and its rule if it has one


def record(name: str, out: Value, *edges: Edge) -> Value:
    """Gives the new value `out` its tape: its inputs' tapes, merged, and then this operation.

    Only the rules of inputs that need a gradient are kept, so a closure holds just what those
    rules read.
    """
    seen = mode.flags
    for value, _ in edges:
        seen |= value.flags
    if seen & NO_GRAD:
        out.flags |= seen & TAPED
        return out

    is_float = issubclass(out.dtype, Float)
    if seen & TAPED:
        check_not_inference(name, seen)
    elif seen & (CONSTANT | INFERENCE):
        if is_float and seen & (NEEDS_GRAD | INFERENCE):
            out.flags |= INFERENCE
        return out
    # From here `out` is on a tape, or is made of parameters alone and may meet one later.
    out.flags = out.flags & VIEW | seen & TAPED

    parents, rules, inputs = [], [], []
    for value, rule in edges:
        if value.node is not None:
            parents.append(value.node)
        if value.flags & NEEDS_GRAD and is_float and rule is not None:
            rules.append((value.ghost(), rule))
            inputs.append(value.id)
    if not rules:
        out.node = merge(parents) if seen & TAPED else None
        return out

    cells = cells_read([value for value, _ in edges], out.cell)
    backward = _closure(out.id, rules)
    out.node = Node(parents, name, backward, tuple(inputs), (out.id,), cells, not seen & TAPED)
    out.flags |= NEEDS_GRAD
    out.op = name
    return out


def _closure(output: int, rules: list[tuple[Ghost, Rule]]) -> Callable[[GradientStore], None]:
    def backward(grads: GradientStore) -> None:
        grad_out = grads.get(output)
        assert grad_out is not None  # an operation that nothing reached is skipped
        for ghost, rule in rules:
            slot = grads.try_alloc_for(ghost)
            if slot is not None:
                grad = rule(grad_out)
                slot.add(grad, is_own=grad is not grad_out and not grad.flags & VIEW)

    return backward


def cells_read(inputs: Sequence[Value], viewed: Cell | None = None) -> list[Cell]:
    """What must not be written before the backward pass. A view follows writes, so may be."""
    return [x.cell for x in inputs if x.cell is not None and x.cell is not viewed]


def fused(kernel: Kernel, grad: Value, *args: object) -> Value | None:
    """A backward kernel's result, or `None` where the rule in tensor operations must run."""
    if not mode.flags & NO_GRAD:
        return None
    data = grad.backend.run(kernel, grad.data, *args)
    return None if data is None else Value(data, grad.backend)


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
