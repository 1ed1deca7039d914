"""Recomputing a function's operations in the backward pass, in place of saving what they read.

The function is recorded as usual and then forgotten, which finds all that it reads, however it
came by it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad._autodiff.backward import plan, run
from shapegrad._autodiff.gradients import GradientStore
from shapegrad._autodiff.mode import DETECT, changed
from shapegrad._autodiff.tape import Node, ancestors, merge, operations, tick
from shapegrad._autodiff.value import NEEDS_GRAD, TAPED, VIEW, Value, new_id
from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._ops.random import Journal
from shapegrad._rules.errors import TapeError


class Recording:
    """One run of the function, as a context manager."""

    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal or Journal()
        self._start, self._first_id = tick(), new_id()

    def __enter__(self) -> Recording:
        self._journal.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._journal.__exit__()

    def forget(
        self, results: list[Value], again: Callable[[], list[Value]], name: str
    ) -> list[Value]:
        """`results`, with one operation on their tape in place of all that this run made."""
        places = [i for i, x in enumerate(results) if self._made(x)]
        if not places:
            return results
        node = self._summary([results[i] for i in places])
        outputs = {results[i].id: _moved(results[i], node) for i in places}  # one may come twice
        node.outputs = tuple(x.id for x in outputs.values())
        node.results = [x.outline() for x in outputs.values()]
        node.hidden |= {outputs[id].id for id in node.hidden & outputs.keys()}

        first = {outputs[results[i].id].id: i for i in reversed(places)}
        expected = _fingerprints([results[i] for i in first.values()])
        older, inputs, cells = self._older(node), set(node.inputs), set(node.cells)

        def backward(grads: GradientStore) -> None:
            flags = DETECT if grads.is_watched else 0
            with changed(flags=flags, is_replay=True), Recording(self._journal) as second:
                everything = again()
            repeated = [x for i in first.values() for x in everything[i : i + 1] if second._made(x)]
            if _fingerprints(repeated) != expected:
                raise _unrepeatable(name, "gave another result")
            summary = second._summary(repeated)
            if not older <= second._older(summary) <= inputs or set(summary.cells) != cells:
                raise _unrepeatable(name, "read other tensors")
            second._run_backward(dict(zip(first, repeated, strict=True)), grads)

        node.backward = backward
        return [outputs.get(x.id, x) if self._made(x) else x for x in results]

    def _made(self, x: Value) -> bool:
        return bool(x.flags & TAPED) and x.node is not None and x.node.sequence > self._start

    def _older(self, summary: Node) -> set[int]:
        """Its inputs that were there before this run."""
        return {id for id in summary.inputs if id < self._first_id}

    def _summary(self, results: Sequence[Value]) -> Node:
        """A node with the outward links of all that this run made on the way to `results`."""
        inner = ancestors(merge(x.node for x in results), since=self._start)
        made = {id for node in inner for id in node.outputs}
        read = dict.fromkeys(id for node in inner for id in node.inputs)
        inputs = [id for id in read if id not in made]
        outlines = {x[0]: x for node in inner for x in node.operands}
        return Node(
            list({x: None for node in inner for x in node.parents if x.sequence < self._start}),
            "checkpoint",
            inputs=inputs,
            cells=list(dict.fromkeys(cell for node in inner for cell in node.cells)),
            operands=[outlines[id] for id in inputs if id in outlines],
            is_custom=any(node.is_custom for node in inner),
            hidden=frozenset(made & read.keys()).union(*(node.hidden for node in inner)),
        )

    def _run_backward(self, repeated: dict[int, Value], grads: GradientStore) -> None:
        """Runs this run's closures, from the gradients of the outputs that it repeats."""
        head = merge(x.node for x in repeated.values())
        tape = operations(head, since=self._start)
        nodes, grads.wanted = plan(tape, [x.id for x in repeated.values()], grads.wanted)
        if grads.origin is not None:
            grads.origin = merge([grads.origin, head])
        for output, x in repeated.items():
            grad = grads.get(output)
            if grad is not None and (slot := grads.try_alloc_for(x.ghost())):
                slot.add(grads.joined(grad), is_own=False)
        run(nodes, grads, release=set(nodes) if grads.origin is None else ())


def _moved(x: Value, node: Node) -> Value:
    new = x.view(x.data)
    new.flags, new.node, new.op = x.flags | VIEW, node, node.name if x.flags & NEEDS_GRAD else None
    return new


@kernel("fingerprint")
def _FINGERPRINT(xp: Namespace, x: Array) -> Array:
    """A sum of the bits, weighted by place. Kernels repeat exactly, so equal runs agree."""
    words = xp.ravel(x).view(f"u{x.itemsize}").astype(xp.uint64)
    mixed = words ^ (words >> 32)  # or pairs of changes to the top bit would cancel
    return xp.sum(mixed * xp.arange(1, 2 * x.size, 2, dtype=xp.uint64))


def _fingerprints(values: Sequence[Value]) -> list[object]:
    return [(x.shape, x.dtype, int(x.backend.run(_FINGERPRINT, x.data))) for x in values]


def _unrepeatable(name: str, what: str) -> TapeError:
    return TapeError(
        f"checkpoint: {name} {what} when backward ran it again: it must not depend on what changed "
        "in between, such as a loop variable, a cache, train() and eval(), freezing, or random "
        "numbers that are not shapegrad's"
    )
