"""Recomputing a function's operations in the backward pass, in place of saving what they read."""

from collections.abc import Callable, Sequence

from shapegrad._autodiff.backward import plan, run
from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import DETECT, changed
from shapegrad._autodiff.tape import Node, merge, operations, tick
from shapegrad._autodiff.value import NEEDS_GRAD, TAPED, VIEW, Value
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops.random import Journal
from shapegrad._rules.errors import TapeError


@kernel("fingerprint")
def _FINGERPRINT(xp: Namespace, x: Array) -> Array:
    """A sum of the bits, weighted by place. Kernels repeat exactly, so equal runs agree."""
    words = xp.ravel(x).view(f"u{x.itemsize}").astype(xp.uint64)
    return xp.sum(words * xp.arange(1, 2 * x.size, 2, dtype=xp.uint64))


def _fingerprints(values: Sequence[Value]) -> list[object]:
    return [(x.shape, x.dtype, int(x.backend.run(_FINGERPRINT, x.data))) for x in values]


def checkpoint(name: str, compute: Callable[[], Sequence[Value]]) -> list[Value]:
    """The results of `compute`, with one operation on their tape in place of all that it made.

    It is recorded as usual and then forgotten, which finds all that it reads, however it got it.
    """
    journal, start = Journal(), tick()
    with journal.from_the_start():
        results = list(compute())
    made = [
        i for i, x in enumerate(results) if x.flags & TAPED and x.node and x.node.sequence > start
    ]
    head = merge(results[i].node for i in made)
    inner = operations(head, since=start)
    if head is None or not inner:
        return results

    node = _standing_for(inner, head, start)
    replaced: dict[int, Value] = {}  # by id, since one value may be returned twice
    for i in made:
        old = results[i]
        new = replaced.get(old.id) or replaced.setdefault(old.id, old.view(old.data))
        new.flags, new.node, new.op = old.flags | VIEW, node, old.op and node.name
        results[i] = new
    first = {results[i].id: i for i in reversed(made) if results[i].flags & NEEDS_GRAD}
    node.results = [x.outline() for x in replaced.values()]
    node.outputs = tuple(x.id for x in replaced.values())
    expected = _fingerprints([results[i] for i in first.values()])

    def backward(grads: GradientStore) -> None:
        again = tick()
        with (
            changed(flags=DETECT if grads.is_watched else 0, is_replay=True),
            journal.from_the_start(),
        ):
            everything = compute()
        repeated = [everything[i] for i in first.values() if i < len(everything)]
        if _fingerprints(repeated) != expected or not all(x.flags & TAPED for x in repeated):
            raise TapeError(
                f"checkpoint: {name} gave another result when backward ran it again: it must not "
                "depend on what changed in between, such as a loop variable, train() and eval(), "
                "or random numbers that are not shapegrad's"
            )
        _continue_through(dict(zip(first, repeated, strict=True)), again, grads)

    node.backward = backward
    return results


def _standing_for(inner: list[Node], head: Node, start: int) -> Node:
    """A node with the outward links of all those in `inner`."""
    parents: list[Node] = []
    pending, seen = [head], {head}
    while pending:
        for parent in pending.pop().parents:
            if parent not in seen:
                seen.add(parent)
                (pending if parent.sequence > start else parents).append(parent)
    own = {id for node in inner for id in node.outputs}
    inputs = dict.fromkeys(id for node in inner for id in node.inputs if id not in own)
    return Node(
        parents,
        "checkpoint",
        inputs=list(inputs),
        cells=list(dict.fromkeys(cell for node in inner for cell in node.cells)),
        operands=list(
            {x[0]: x for node in inner for x in node.operands if x[0] in inputs}.values()
        ),
        is_custom=any(node.is_custom for node in inner),
    )


def _continue_through(repeated: dict[int, Value], start: int, grads: GradientStore) -> None:
    """Runs the closures recorded since `start`, from the gradients of the outputs they repeat."""
    head = merge(x.node for x in repeated.values())
    nodes, wanted = plan(
        operations(head, since=start), [x.id for x in repeated.values()], grads.wanted
    )
    grads.wanted = wanted
    if grads.origin is not None:  # `Value.saved` relies on each gradient's tape holding its own
        grads.origin = merge([grads.origin, head])
    for output, x in repeated.items():
        grad = grads.get(output)
        if grad is not None and (slot := grads.try_alloc_for(x.ghost())):
            on_tape = (
                grad if grads.origin is None else grad.alias(grad.flags, merge([grad.node, head]))
            )
            slot.add(on_tape, is_own=False)
    run(nodes, grads, release=grads.origin is None)
