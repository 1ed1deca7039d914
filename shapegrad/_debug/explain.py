"""`explain`: what is on a tape, and what a backward pass would do with it."""

import functools
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from shapegrad._backends.memory import owner_of
from shapegrad._core.abstract import is_abstract
from shapegrad._core.backward import plan
from shapegrad._core.batched import whole_array
from shapegrad._core.record import variables_of
from shapegrad._core.tape import Node, merge, operations
from shapegrad._core.value import checked_tensor
from shapegrad._debug.explanation import Explanation, Leaf, Operation
from shapegrad._ops.random import DRAW
from shapegrad._ops.rows import held_bytes, rows_held
from shapegrad._rules import tapes
from shapegrad._tensor.gradients import HasParameters, ids_of
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._copying import cell_value
from shapegrad.nn._module import Module

__all__ = ["explain"]


def explain(
    loss: AnyTensor,
    wrt: AnyTensor | HasParameters | Iterable[AnyTensor | HasParameters] | None = None,
    also: AnyTensor | Iterable[AnyTensor] = (),
) -> Explanation:
    """Describes the tape of `loss`, and what `loss.backward(wrt)` would reach. It runs nothing.

    Print the result for a table, or leave it last in a notebook's cell for a picture.

    Args:
        loss: A traced tensor.
        wrt: Modules and tensors, as for `backward`. A module gives its parameters their names.
        also: Other outputs whose tapes are shown too, such as unused heads.

    Returns:
        An object whose `operations`, oldest first, and `leaves` have the shapes, the saved bytes
        and the gradients' bytes. Its `to_svg()` and `to_dot()` draw the graph.

    >>> report = sg.explain(sg.ones((256,)).trace().exp().sum())
    >>> [(op.name, op.saved_bytes) for op in report.operations]
    [('exp', 1024), ('sum', 0)]
    """
    out = checked_tensor("explain", loss)
    tapes.traced("explain", out._status.is_taped)
    others = [checked_tensor("explain", x) for x in as_list(also)]
    chosen = as_list(wrt)
    kept = None if wrt is None else ids_of(chosen)
    names = {
        x._id: name for m in chosen if isinstance(m, Module) for name, x in m.named_parameters()
    }

    reached, wanted = plan(operations(out._node), [out._id], kept)
    allocated = {id for node in reached for id in node.inputs if wanted is None or id in wanted}
    nodes, will_run = operations(merge(x._node for x in (out, *others))), set(reached)
    makers = {id: position for position, node in enumerate(nodes) for id in node.outputs}

    lookups = _lookup_counts(reached)
    leaves: dict[int, Leaf] = {}
    counted: set[int] = set()
    rows = []
    for node in nodes:
        # A random operation's draw is an input to `bind`, but none to the user.
        operands = [x for x in node.operands if x[1] is not DRAW]
        for id, spec, status in operands:
            if id not in makers and id not in leaves and (status.needs_grad or status.is_parameter):
                name = names.get(id, "parameter" if status.is_parameter else "input")
                count = lookups.get(id)
                nbytes = spec.nbytes if count is None else held_bytes(spec, min(count, spec.length))
                leaves[id] = Leaf(name, spec.shape, id in allocated, nbytes * (id in allocated))
        results = list(zip(node.outputs, node.results, strict=False))
        rows.append(
            Operation(
                name=str(node.name),
                inputs=tuple(spec.shape for _, spec, _ in operands),
                outputs=tuple(spec.shape for _, spec in results),
                saved_bytes=_saved_bytes(node, counted),
                reached=node in will_run,
                released=node.backward is None,
                gradient_bytes=sum(spec.nbytes for id, spec in results if id in allocated),
                after=tuple(dict.fromkeys(makers[id] for id, *_ in operands if id in makers)),
                reads=tuple(
                    leaves[id] for id in dict.fromkeys(x[0] for x in operands) if id in leaves
                ),
            )
        )
    return Explanation(tuple(rows), tuple(leaves.values()))


def as_list(given: object) -> list[Any]:
    """An argument that is one item or several. A tensor or a module is one, though it iterates."""
    if isinstance(given, Tensor | Module) or not isinstance(given, Iterable):
        return [given]
    return list(given)


def _lookup_counts(nodes: list[Node]) -> dict[int, int | None]:
    """By id, how many rows of a tensor these operations look up, or `None` after any other use."""
    counts: dict[int, int | None] = {}
    for node in nodes:
        if variables_of(node) is None or not isinstance(node.backward, functools.partial):
            counts |= dict.fromkeys(node.inputs)
            continue
        for variable, rule, saved in node.backward.args[1]:
            before, count = counts.get(variable.id, 0), rows_held(rule, saved)
            counts[variable.id] = None if before is None or count is None else before + count
    return counts


def _saved_bytes(node: Node, counted: set[int]) -> int:
    """The memory that the closure keeps alive, and that no earlier one does. Parameters, buffers
    and scalars cost nothing."""
    total = 0
    for x in _held(node.backward):
        if x._version is not None or x._spec is DRAW or is_abstract(x):
            continue
        if id(owner := owner_of(whole_array(x))) not in counted:
            counted.add(id(owner))
            total += owner.nbytes
    return total


def _held(closure: object) -> Iterator[AnyTensor]:
    """The tensors that a closure holds. They are looked up here, so that recording costs
    nothing."""
    pending, seen = [closure], {id(closure)}
    while pending:
        inside: Iterable[object] = ()
        match pending.pop():
            case Tensor() as x:
                yield x
            case FunctionType() as function:
                inside = [*map(cell_value, function.__closure__ or ()), function.__defaults__]
            case functools.partial() as function:
                inside = [function.func, function.args]
            case tuple() | list() as items:
                inside = items
            case dict() as items:
                inside = items.values()
        fresh = [item for item in inside if id(item) not in seen]
        seen.update(map(id, fresh))
        pending += fresh
