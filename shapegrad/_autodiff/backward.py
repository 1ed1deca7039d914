"""The backward pass."""

from shapegrad._autodiff.gradients import Add, GradientStore, Stats
from shapegrad._autodiff.mode import NO_GRAD, mode
from shapegrad._autodiff.tape import Node, operations
from shapegrad._autodiff.value import NEEDS_GRAD, TAPED, Value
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
    useful, wanted = (tape, None) if wrt is None else _prune(tape, wrt)
    plan = _reached(useful, loss.id)

    grads = GradientStore(add, wrt, wanted)
    if create_graph:
        grads.origin = loss.node or Node(())
        seed = seed.alias(TAPED, grads.origin)
    grads.put(loss.ghost(), seed)
    ran = 0
    before, mode.flags = mode.flags, TAPED if create_graph else NO_GRAD
    try:
        for node in plan:
            if not _has_gradient(node, grads):
                continue
            assert node.backward is not None
            node.backward(grads)
            ran += 1
            for output in node.outputs:
                grads.free(output)
            if not (retain or create_graph) and (not node.reusable or node is loss.node):
                node.release()

        grads.finish()
        grads.stats = Stats(grads.allocations, grads.peak_bytes, ran, len(tape) - ran)
        if into is None:
            return grads
        into.absorb(grads)
        return into
    finally:
        mode.flags = before


def _has_gradient(node: Node, grads: GradientStore) -> bool:
    for output in node.outputs:
        if grads.get(output) is not None:
            return True
    return not node.outputs  # a closure that was given no output cannot be ruled out


def _prune(tape: list[Node], wrt: set[int]) -> tuple[list[Node], set[int]]:
    """The operations that lead to `wrt`, and the ids whose gradients they need."""
    useful, wanted = [], set(wrt)
    for node in tape:
        if node.is_custom or not wanted.isdisjoint(node.inputs):
            useful.append(node)
            wanted.update(node.outputs)
    return useful, wanted


def _reached(tape: list[Node], loss: int) -> list[Node]:
    """The operations that a gradient can reach, newest first. Raises before any has run."""
    plan, ids = [], {loss}
    for node in reversed(tape):
        if not node.outputs or not ids.isdisjoint(node.outputs):
            node.check_runnable()
            plan.append(node)
            ids.update(node.inputs)
    return plan
