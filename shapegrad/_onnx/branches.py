"""Telling a guard from a branch, and making the model check its guards.

A trace follows one side of each decision on a dynamic size. To see the other side, the function is
traced again for sizes that fall there. If it then raises, as after `assert length <= 512`, the
model refuses those sizes too. If it computes something else, no one graph is right, and the export
fails.
"""

from __future__ import annotations

import functools
import itertools
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shapegrad._onnx.graph import I64, Graph, Node, Wire
from shapegrad._onnx.guards import Guard
from shapegrad._onnx.program import Port, Program, shown
from shapegrad._onnx.sizes import variables
from shapegrad._rules.errors import ExportError

_NEARBY = 70  # how far from the example, and from 1, every length is tried


class Requirement(NamedTuple):
    guard: Guard
    otherwise: Sequence[Guard] | None  # under all of these, the graph is right without the guard

    def __str__(self) -> str:
        others = f", or {' and '.join(map(str, self.otherwise))}" if self.otherwise else ""
        return f"{self.guard}{others}"


def requirements(
    program: Program, trace: Callable[[Mapping[str, int]], Program]
) -> list[Requirement]:
    guards = program.graph.guards
    found, required = [*guards.found.values()], []
    for place, guard in enumerate(found):
        lengths = _other_side(guard, found[:place], guards.lengths) if guard.is_users else None
        other = lengths and _traced_again(program, guard, lengths, trace)
        if not other:
            required.append(Requirement(guard, None))
            continue
        theirs = [*other.graph.guards.found.values()]
        if not all(_is_opposite(guard, x) for x in theirs):
            required.append(Requirement(guard, theirs))
    guards.refuse_fixed_axes([x.guard for x in required if x.otherwise is None])
    return [x for x in required if not any(_is_tighter(y, x) for y in required)]


def _is_opposite(a: Guard, b: Guard) -> bool:
    if a.relation == b.relation == ">=":
        return str(-a.size - 1) == str(b.size)
    return {a.relation, b.relation} == {"==", "!="} and str(a.size) == str(b.size)


def _is_tighter(a: Requirement, b: Requirement) -> bool:
    if a.otherwise is not None or not a.guard.relation == b.guard.relation == ">=":
        return False
    slack = b.guard.size - a.guard.size
    return isinstance(slack, int) and slack > 0


def _other_side(
    guard: Guard, earlier: Sequence[Guard], example: Mapping[str, int]
) -> Mapping[str, int] | None:
    """Lengths that reach the same decision and fall on its other side, if any are found."""
    for lengths in _candidates(guard, example):
        if not guard.holds(lengths) and all(x.holds(lengths) for x in earlier):
            return lengths
    return None


def _candidates(guard: Guard, example: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """No axis is empty in these: code that treats an empty input apart still gets its export."""
    labels = [x.label for x in variables(guard.size)]
    ends = [abs(scale) + step for scale, by in guard.size.terms if not by for step in (1, -1, 0)]
    for moved in (*([label] for label in labels), labels, [*example]):
        own = example[moved[0]]
        near = (own + sign * n for n in range(1, _NEARBY) for sign in (1, -1))
        others = itertools.chain(example.values(), range(1, _NEARBY), (2**n for n in range(7, 31)))
        for length in itertools.chain(ends, near, others):
            if length > 0:
                yield {**example, **dict.fromkeys(moved, length)}


def _traced_again(
    program: Program,
    guard: Guard,
    lengths: Mapping[str, int],
    trace: Callable[[Mapping[str, int]], Program],
) -> Program | None:
    """The same graph, or `None` if the function refuses these lengths."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about sizes that the user did not give
            other = trace(lengths)
    except ExportError:
        other = None
    except Exception:
        return None
    if other is not None and program.computes_as(other):
        return other
    axes = " and ".join(repr(x.label) for x in variables(guard.size))
    raise ExportError(
        f"export_onnx: the code branches on the dynamic axis {axes}{guard.line}, and the model "
        f"could hold only one side: {guard} in the example, and it computes something else where "
        f"{shown(lengths)}. Write one path for all sizes (a slice such as x[:, -n:] needs no `if` "
        f"or min()), rule the other side out with `assert {guard}` before that line, or leave the "
        "axis out of `dynamic`"
    )


def _holds(graph: Graph, guard: Guard) -> Any:
    size = graph.computed(guard.size)
    return {">=": operator.ge, "==": operator.eq, "!=": operator.ne}[guard.relation](size, 0)


def enforce(program: Program, required: Sequence[Requirement]) -> None:
    """ONNX has no assertion, so each is an index that is out of range when it fails. The runtime's
    message quotes the node's name. The outputs depend on these nodes, so that none is dropped."""
    graph, zeros = program.graph, []
    for requirement in required:
        holds = _holds(graph, requirement.guard)
        if requirement.otherwise:
            holds |= functools.reduce(
                operator.and_, (_holds(graph, x) for x in requirement.otherwise)
            )
        inputs = [graph.constant([0], I64).name, (~holds).astype(I64).name]
        zeros.append(zero := graph.wire("check", I64))
        graph.append(Node("Gather", inputs, [zero.name], name=f"the model requires {requirement}"))
    if zeros:
        total: Wire = functools.reduce(operator.add, zeros)
        for name, (wire, shape) in program.outputs.items():
            own = wire.apply("Shape", dtype=I64) + total
            program.outputs[name] = Port(wire.apply("Reshape", own, allowzero=1), shape)
