"""Recomputing a function's operations in the backward pass, in place of saving what they read.

The function is recorded as usual and then forgotten, which finds all that it reads, however it
came by it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from shapegrad._backends.backend import Array, Namespace, kernel
from shapegrad._core.backward import plan, run
from shapegrad._core.bind import bind
from shapegrad._core.context import changed, context
from shapegrad._core.forward import keep_tangents
from shapegrad._core.gradients import GradientStore
from shapegrad._core.memory import inspect_values
from shapegrad._core.primitive import Primitive
from shapegrad._core.status import ENABLE_GRAD, RECORDING
from shapegrad._core.tape import Node, ancestors, merge, operations, tick
from shapegrad._core.value import variable_of, view
from shapegrad._ops.random import Journal
from shapegrad._rules.dtypes import i64
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.tensor import AnyTensor


class Recording:
    """One run of the function, as a context manager."""

    def __init__(self, journal: Journal | None = None) -> None:
        self._journal = journal or Journal()
        self._start = tick()

    def __enter__(self) -> Recording:
        self._journal.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._journal.__exit__()

    def forget(
        self, results: list[AnyTensor], again: Callable[[], list[AnyTensor]], name: str
    ) -> list[AnyTensor]:
        """`results`, with one operation on their tape in place of all that this run made."""
        places = [i for i, x in enumerate(results) if self._made(x)]
        if not places:
            return results
        node = self._summary([results[i] for i in places])
        outputs = {results[i]._id: _moved(results[i], node) for i in places}  # one may come twice
        node.outputs = tuple(x._id for x in outputs.values())
        node.results = [x._spec for x in outputs.values()]
        node.hidden |= {outputs[id]._id for id in node.hidden & outputs.keys()}

        first = {outputs[results[i]._id]._id: i for i in reversed(places)}
        expected = [_fingerprint(results[i]) for i in first.values()]
        kinds = [(results[i].shape, results[i].dtype) for i in first.values()]
        older, inputs, versions = self._older(node), set(node.inputs), set(node.versions)
        mode = ENABLE_GRAD if context.grad_mode.remembers else RECORDING
        settings = {"grad_mode": mode, "products_in_bf16": context.products_in_bf16}

        def backward(grads: GradientStore) -> None:
            replaying = changed(**settings, is_internal=False, is_replay=True)
            with replaying, Recording(self._journal) as second:
                everything = again()
            repeated = [x for i in first.values() for x in everything[i : i + 1] if second._made(x)]
            if [(x.shape, x.dtype) for x in repeated] != kinds:
                raise _unrepeatable(name, "gave another result")
            for pair in zip(expected, map(_fingerprint, repeated), strict=True):
                inspect_values(functools.partial(_check_equal, name), *pair)
            summary = second._summary(repeated)
            if not older <= second._older(summary) <= inputs or set(summary.versions) != versions:
                raise _unrepeatable(name, "read other tensors")
            second._run_backward(dict(zip(first, repeated, strict=True)), grads)

        node.backward = backward
        return [outputs.get(x._id, x) if self._made(x) else x for x in results]

    def _made(self, x: AnyTensor) -> bool:
        return x._status.is_transient and x._node is not None and x._node.sequence > self._start

    def _older(self, summary: Node) -> set[int]:
        """Its inputs that were there before this run."""
        return {id for id in summary.inputs if id < self._start}

    def _summary(self, results: Sequence[AnyTensor]) -> Node:
        """A node with the outward links of all that this run made on the way to `results`."""
        inner = ancestors(merge(x._node for x in results), since=self._start)
        made = {id for node in inner for id in node.outputs}
        read = dict.fromkeys(id for node in inner for id in node.inputs)
        inputs = [id for id in read if id not in made]
        operands = {x[0]: x for node in inner for x in node.operands}
        return Node(
            list({x: None for node in inner for x in node.parents if x.sequence < self._start}),
            "checkpoint",
            inputs=inputs,
            versions=list(dict.fromkeys(x for node in inner for x in node.versions)),
            operands=[operands[id] for id in inputs if id in operands],
            is_custom=any(node.is_custom for node in inner),
            hidden=frozenset(made & read.keys()).union(*(node.hidden for node in inner)),
        )

    def _run_backward(self, repeated: dict[int, AnyTensor], grads: GradientStore) -> None:
        """Runs this run's closures, from the gradients of the outputs that it repeats."""
        head = merge(x._node for x in repeated.values())
        tape = operations(head, since=self._start)
        nodes, grads.wanted = plan(tape, [x._id for x in repeated.values()], grads.wanted)
        if grads.origin is not None:
            grads.origin = merge([grads.origin, head])
        for output, x in repeated.items():
            grad = grads.get(output)
            if grad is not None and (slot := grads.try_alloc_for(variable_of(x))):
                slot.add(grads.joined(grad), is_own=False)
        run(nodes, grads, release=set(nodes) if grads.origin is None else ())


def _moved(x: AnyTensor, node: Node) -> AnyTensor:
    new = view(x, x._status)
    new._node = node
    return keep_tangents(x, new)


@kernel("fingerprint")
def _FINGERPRINT_KERNEL(xp: Namespace, x: Array) -> Array:
    """A sum of the bits, weighted by place. Kernels repeat exactly, so equal runs agree."""
    words = xp.ravel(x).view(f"u{x.itemsize}").astype(xp.uint64)
    mixed = words ^ (words >> 32)  # or pairs of changes to the top bit would cancel
    return xp.sum(mixed * xp.arange(1, 2 * x.size, 2, dtype=xp.uint64)).astype(xp.int64)


_FINGERPRINT: Primitive = Primitive(
    "fingerprint",
    lambda op, x: x.with_shape(()).with_dtype(i64),
    _FINGERPRINT_KERNEL,
    batch=lambda batch, x: bind(_FINGERPRINT, x).broadcast_to((batch.size,)),
    makes_data=True,
)
_fingerprint = functools.partial(bind, _FINGERPRINT)


def _check_equal(name: str, first: AnyTensor, second: AnyTensor) -> None:
    if (first._array != second._array).any():
        raise _unrepeatable(name, "gave another result")


def _unrepeatable(name: str, what: str) -> TapeError:
    return TapeError(
        f"checkpoint: {name} {what} when backward ran it again: it must not depend on what changed "
        "in between, such as a loop variable, a cache, train() and eval(), freezing, or random "
        "numbers that are not shapegrad's"
    )
