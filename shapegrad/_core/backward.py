"""The backward pass."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING

from shapegrad._core.batched import check_open, levels_of
from shapegrad._core.bind import EAGER
from shapegrad._core.context import context
from shapegrad._core.gradients import GradientStore, Stats
from shapegrad._core.origins import result_status
from shapegrad._core.status import HIGHER_ORDER, RECORDING, TAPED, UNRECORDED
from shapegrad._core.tape import Node, merge, operations
from shapegrad._core.value import variable_of
from shapegrad._rules.errors import TapeError

if TYPE_CHECKING:
    from shapegrad._tensor.tensor import AnyTensor


def backward(
    loss: AnyTensor, seed: AnyTensor, grads: GradientStore, retain: bool, create_graph: bool
) -> None:
    """Fills the new store `grads`, by running the closures that `loss` reaches, newest first.
    `seed` is the gradient of `loss` itself."""
    if not loss._status.needs_grad:
        raise TapeError(
            "backward: the loss depends on nothing that needs a gradient: it was computed under "
            "no_grad(), or only from constants, detached values and frozen parameters"
        )
    if loss._status.has_origin:
        result_status(RECORDING, "backward", loss._status | TAPED, True, [loss])  # for its warning
    backward_through(operations(loss._node), [loss], [seed], grads, retain, create_graph)


def backward_through(
    tape: list[Node],
    outputs: Sequence[AnyTensor],
    seeds: Sequence[AnyTensor],
    grads: GradientStore,
    retain: bool,
    create_graph: bool,
) -> None:
    """A backward pass from several outputs, each with its seed, through just these operations."""
    levels = levels_of((*outputs, *seeds))
    check_open("backward", levels)
    nodes, grads.wanted = plan(tape, [x._id for x in outputs], grads.wrt)
    if create_graph:
        grads.origin = merge(x._node for x in outputs) or Node(())

    before = context.grad_mode, context.pass_levels, context.products_in_bf16
    try:
        context.grad_mode = HIGHER_ORDER if create_graph else UNRECORDED
        context.pass_levels, context.products_in_bf16 = levels, False
        for output, seed in zip(outputs, seeds, strict=True):
            earlier, seed = grads.get(output._id), grads.joined(seed)
            grads.put(variable_of(output), seed if earlier is None else earlier + seed)
        ran = run(nodes, grads, () if retain or create_graph else _to_release(nodes, grads.wrt))
        grads.finish()
    finally:
        context.grad_mode, context.pass_levels, context.products_in_bf16 = before
    grads.stats = Stats(grads.allocations, grads.meter.peak, ran, len(tape) - ran)


def run(nodes: list[Node], grads: GradientStore, release: Container[Node]) -> int:
    """Runs the closure of each node whose output has a gradient, and returns how many ran.

    If any was released, or read a parameter that has changed, it raises before the first one runs.
    """
    for node in nodes:
        if node.versions or node.backward is None:
            node.check_runnable()
    ran, interpreter = 0, context.interpreter
    for node in nodes:
        if not _has_gradient(node, grads):
            continue
        if interpreter is EAGER and node.backward is not None:
            node.backward(grads)
        else:
            interpreter.differentiate(node, grads)
        ran += 1
        for output in node.outputs:
            grads.free(output)
        if node in release:  # which frees all that the closure saved
            node.backward = node.recompute = None
    return ran


def _has_gradient(node: Node, grads: GradientStore) -> bool:
    for output in node.outputs:
        if grads.get(output) is not None:
            return True
    return not node.outputs  # a closure that was given no output cannot be ruled out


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


def _to_release(nodes: list[Node], wrt: set[int] | None) -> set[Node]:
    """The nodes whose saved tensors the pass frees: all that it runs, with two exceptions.

    An expression of parameters, such as `w.T`, is kept for later passes, unless it is the loss.
    So is a node that runs only because a user's closure might reach `wrt`.
    """
    released = {node for node in nodes if not node.is_reusable}.union(nodes[:1])
    if wrt is not None and any(node.is_custom for node in nodes):
        from_wrt = set(wrt)  # the ids of `wrt`, and of what was computed from them
        for node in reversed(nodes):
            if from_wrt.isdisjoint(node.inputs):
                released.discard(node)
            else:
                from_wrt.update(node.outputs)
    return released
