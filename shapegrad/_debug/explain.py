"""`explain`: what is on a tape, and what a backward pass would do with it."""

import functools
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any

from shapegrad._autodiff.backward import plan
from shapegrad._autodiff.tape import Node, merge, operations
from shapegrad._autodiff.value import NEEDS_GRAD, PARAMETER, TAPED, Value
from shapegrad._backends.memory import owner_of
from shapegrad._debug.explanation import Explanation, Leaf, Operation
from shapegrad._rules import tapes
from shapegrad._tensor.gradients import HasParameters, ids_of
from shapegrad._tensor.tensor import AnyTensor, Tensor, unwrap
from shapegrad.nn._module import Module


def explain(
    loss: AnyTensor,
    wrt: AnyTensor | HasParameters | Iterable[AnyTensor | HasParameters] | None = None,
    also: AnyTensor | Iterable[AnyTensor] = (),
) -> Explanation:
    """The tape of `loss`, and what `loss.backward(wrt)` would reach. It runs nothing.

    `also` adds the tapes of other outputs, such as unused heads. A module in `wrt` gives its
    parameters their names. Print the result, or leave it last in a notebook's cell.

    >>> [op.name for op in sg.explain(sg.ones((2,)).trace().exp().sum()).operations]
    ['exp', 'sum']
    """
    out = unwrap("explain", loss)
    tapes.traced("explain", bool(out.flags & TAPED))
    others = [unwrap("explain", x) for x in ([also] if isinstance(also, Tensor) else also)]
    chosen: list[Any] = (
        [wrt] if isinstance(wrt, Tensor | Module) or not isinstance(wrt, Iterable) else list(wrt)
    )
    kept = None if wrt is None else ids_of(chosen)
    names = {
        x._value.id: name
        for m in chosen
        if isinstance(m, Module)
        for name, x in m.named_parameters()
    }

    reached, wanted = plan(operations(out.node), [out.id], kept)
    allocated = {id for node in reached for id in node.inputs if wanted is None or id in wanted}
    nodes, will_run = operations(merge(x.node for x in (out, *others))), set(reached)
    makers = {id: position for position, node in enumerate(nodes) for id in node.outputs}

    leaves: dict[int, Leaf] = {}
    counted: set[int] = set()
    rows = []
    for node in nodes:
        operands = [x for x in node.operands if x[1] or x[3]]  # all but Python's scalars
        for id, shape, size, flags in operands:
            if id not in makers and id not in leaves and flags & (NEEDS_GRAD | PARAMETER):
                name = names.get(id, "parameter" if flags & PARAMETER else "input")
                leaves[id] = Leaf(name, shape, id in allocated, size if id in allocated else 0)
        rows.append(
            Operation(
                name=str(node.name),
                inputs=tuple(shape for _, shape, _, _ in operands),
                outputs=tuple(shape for _, shape, _, _ in node.results),
                saved_bytes=_saved_bytes(node, counted),
                reached=node in will_run,
                released=node.backward is None,
                gradient_bytes=sum(size for id, _, size, _ in node.results if id in allocated),
                after=tuple(dict.fromkeys(makers[id] for id, *_ in operands if id in makers)),
                reads=tuple(
                    leaves[id] for id in dict.fromkeys(x[0] for x in operands) if id in leaves
                ),
            )
        )
    return Explanation(tuple(rows), tuple(leaves.values()))


def _saved_bytes(node: Node, counted: set[int]) -> int:
    """The memory that the closure keeps alive, and that no earlier one does. Parameters, buffers
    and scalars cost nothing."""
    total = 0
    for x in _held(node.backward):
        owner = owner_of(x.data)
        if x.cell is None and (x.shape or x.flags) and id(owner) not in counted:
            counted.add(id(owner))
            total += owner.nbytes
    return total


def _held(closure: object) -> Iterator[Value]:
    """Found by looking into the closure, so that recording costs nothing and no count is stale."""
    pending, seen = [closure], {id(closure)}
    while pending:
        inside: Iterable[object] = ()
        match pending.pop():
            case Value() as x:
                yield x
            case Tensor() as x:
                yield x._value
            case FunctionType() as function:
                inside = [*map(_contents, function.__closure__ or ()), function.__defaults__]
            case functools.partial() as function:
                inside = [function.func, function.args]
            case tuple() | list() as items:
                inside = items
            case dict() as items:
                inside = items.values()
        fresh = [item for item in inside if id(item) not in seen]
        seen.update(map(id, fresh))
        pending += fresh


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the name is not bound
        return None
