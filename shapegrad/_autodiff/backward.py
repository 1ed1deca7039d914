"""The backward pass."""

import functools
from collections.abc import Container, Iterable

from shapegrad._autodiff.anomaly import check_backward
from shapegrad._autodiff.gradients import Add, GradientStore, Stats
from shapegrad._autodiff.mode import DETECT, NO_GRAD, mode
from shapegrad._autodiff.tape import Node, operations
from shapegrad._autodiff.value import NEEDS_GRAD, TAPED, Value
from shapegrad._backends.observer import current
from shapegrad._rules.errors import TapeError


def backward(
    loss: Value,
    seed: Value,
    add: Add,
    *,
    wrt: set[int] | None,
    into: GradientStore | None,
    retain: bool,
    create_graph: bool,
) -> GradientStore:
    """Runs the closures that `loss` reaches, newest first, starting from the gradient `seed`."""
    if not loss.flags & NEEDS_GRAD:
        raise TapeError(
            "backward: the loss depends on nothing that needs a gradient: it was computed under "
            "no_grad(), or only from constants, detached values and frozen parameters"
        )
    tape = operations(loss.node)
    nodes, wanted = plan(tape, [loss.id], wrt)

    grads = GradientStore(add, wrt, wanted)
    grads.is_watched = bool(mode.flags & DETECT)
    if create_graph:
        grads.origin = loss.node or Node(())
        seed = seed.alias(TAPED, grads.origin)
    grads.put(loss.ghost(), seed)
    before, mode.flags = mode.flags, TAPED if create_graph else NO_GRAD
    try:
        ran = run(nodes, grads, () if retain or create_graph else _spent(nodes, wrt))
        grads.finish()
        grads.stats = Stats(grads.allocations, grads.peak_bytes, ran, len(tape) - ran)
        if into is None:
            return grads
        into.absorb(grads)
        return into
    finally:
        mode.flags = before


def plan(
    tape: list[Node], outputs: Iterable[int], wrt: set[int] | None
) -> tuple[list[Node], set[int] | None]:
    """The operations that a gradient can reach from `outputs` and that lead to `wrt`, newest
    first, and the ids whose gradients they need."""
    wanted = None
    if wrt is not None:
        useful, wanted = [], set(wrt)
        for node in tape:
            if node.hidden and not wrt.isdisjoint(node.hidden):
                raise TapeError(
                    "backward: a gradient is asked for a value that is used inside a checkpoint, "
                    "which keeps none for it: compute that value outside, and pass it in"
                )
            if node.is_custom or not wanted.isdisjoint(node.inputs):
                useful.append(node)
                wanted.update(node.outputs)
        tape = useful

    reached, ids = [], set(outputs)
    for node in reversed(tape):
        if not node.outputs or not ids.isdisjoint(node.outputs):
            reached.append(node)
            ids.update(node.inputs)
    return reached, wanted


def _spent(nodes: list[Node], wrt: set[int] | None) -> set[Node]:
    """What a pass releases. Expressions of parameters serve again, unless one is the loss; and so
    does whatever runs only because a user's closure cannot be ruled out."""
    spent = {node for node in nodes if not node.reusable or node is nodes[0]}
    if wrt is not None and any(node.is_custom for node in nodes):
        leading = set(wrt)
        for node in reversed(nodes):
            if leading.isdisjoint(node.inputs):
                spent.discard(node)
            else:
                leading.update(node.outputs)
    return spent


def run(nodes: list[Node], grads: GradientStore, release: Container[Node]) -> int:
    """Gives how many closures ran. If one is released or stale, it raises before any has."""
    for node in nodes:
        node.check_runnable()
    ran, observer = 0, current.observer
    for node in nodes:
        if not _has_gradient(node, grads):
            continue
        assert node.backward is not None
        if observer is None:
            node.backward(grads)
        else:
            observer.differentiate(str(node.name), functools.partial(node.backward, grads))
        ran += 1
        if grads.is_watched:
            check_backward(node, grads)
        for output in node.outputs:
            grads.free(output)
        if node in release:
            node.release()
    return ran


def _has_gradient(node: Node, grads: GradientStore) -> bool:
    for output in node.outputs:
        if grads.get(output) is not None:
            return True
    return not node.outputs  # a closure that was given no output cannot be ruled out
