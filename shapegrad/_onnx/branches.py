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

from shapegrad._onnx.graph import I64, Graph, Wire
from shapegrad._onnx.guards import RELATIONS, Guard, Guards
from shapegrad._onnx.program import Port, Program, shown
from shapegrad._onnx.sizes import is_dynamic, variables
from shapegrad._rules.errors import ExportError, warn

_MAX_TRACES = 32  # the model checks a decision whose other side was not seen, like any guard
_NEARBY = 70  # how far from the example, and from 1, every length is tried


class Requirement(NamedTuple):
    guard: Guard
    otherwise: Sequence[Sequence[Guard]] = ()  # the guards of other traces with the same graph

    def __str__(self) -> str:
        others = (" and ".join(map(str, guards)) for guards in self.otherwise)
        return ", or ".join([str(self.guard), *others])


def requirements(
    program: Program, trace: Callable[[Mapping[str, int]], Program]
) -> list[Requirement]:
    """The graph is right wherever all the guards of one of its traces hold."""
    own, *others = _traces_of_one_graph(program, trace)
    required = []
    for text, guard in own.found.items():
        otherwise = [[*x.found.values()] for x in others if text not in x.found]
        if not any(all(_is_opposite(guard, x) for x in guards) for guards in otherwise):
            required.append(Requirement(guard, otherwise))
    own.refuse_fixed_axes([x.guard for x in required if not x.otherwise])
    for guard in (x.guard for x in required if not x.otherwise and _fixes_a_product(x.guard)):
        warn(
            f"export_onnx: the model works only where {guard}{guard.line}. If a size is written "
            "out there, take it from the tensor's shape, or write -1"
        )
    needed = [x for x in required if not any(_is_tighter(y, x) for y in required)]
    return [*_shared_names(program), *needed]


def _traces_of_one_graph(
    program: Program, trace: Callable[[Mapping[str, int]], Program]
) -> list[Guards]:
    traces, tried = [program.graph.guards], list[Mapping[str, int]]()
    for guards in traces:  # which grows
        found = [*guards.found.values()]
        for place, guard in enumerate(found):
            lengths = _other_side(guard, found[:place], guards.lengths) if guard.is_users else None
            if lengths is None or lengths in tried or len(tried) == _MAX_TRACES:
                continue
            if not any(all(x.holds(lengths) for x in known.found.values()) for known in traces):
                tried.append(lengths)
                if other := _traced_again(program, guard, lengths, trace):
                    traces.append(other.graph.guards)
    return traces


def _shared_names(program: Program) -> Iterator[Requirement]:
    """A runtime does not check that the axes of one name are equally long."""
    for name, (wire, shape) in program.inputs.items():
        for axis, size in enumerate(shape):
            if not isinstance(size, int) and variables(size)[0].source[::2] != (name, axis):
                source = name, wire.dtype, axis
                own = program.graph.guards.variable(f"axis {axis} of {name}", "axis", source)
                yield Requirement(Guard(own - size, "==", "", is_users=False))


def _fixes_a_product(guard: Guard) -> bool:
    """Whether the guard fixes a product of dynamic axes, as a reshape to the example's sizes does.
    A user's `assert` does not count, because it is deliberate."""
    products = [factors for _, factors in guard.size.terms if factors]
    return guard.relation == "==" and not guard.is_users and len(products) == 1 < len(products[0])


def _is_opposite(a: Guard, b: Guard) -> bool:
    if a.relation == b.relation == ">=":
        return str(-a.size - 1) == str(b.size)
    return {a.relation, b.relation} == {"==", "!="} and str(a.size) == str(b.size)


def _is_tighter(a: Requirement, b: Requirement) -> bool:
    if a.otherwise or not a.guard.relation == b.guard.relation == ">=":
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
    """Yields lengths to try. None is zero, so that code with a branch for empty input exports."""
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
        f"could hold only one side: it computes something else where {shown(lengths)}. As a rule, "
        "drop the `if`: a slice such as x[:, -n:], padding by 0, resizing to the same size and a "
        "causal mask for one token are all right at any size. Or else leave the axis out of "
        f"`dynamic`, or give up the other sizes with `assert {guard}` before that line"
    )


def _holds(graph: Graph, guard: Guard) -> Any:
    return RELATIONS[guard.relation](graph.computed(guard.size), 0)


def _checked(graph: Graph, required: Sequence[Requirement], x: Wire) -> Any:
    """`x`, once the requirements have been found to hold.

    ONNX has no assertion, so each is an index that is out of range when it fails. The runtime's
    message quotes the node's name.
    """
    shape = x.apply("Shape", dtype=I64)
    for requirement in required:
        holds = _holds(graph, requirement.guard)
        for guards in requirement.otherwise:
            holds |= functools.reduce(operator.and_, (_holds(graph, x) for x in guards))
        zero = graph.constant([0], I64).apply("Gather", (~holds).astype(I64))
        graph.name_node(zero, f"the model requires {requirement}")
        shape += zero
    return x.apply("Reshape", shape, allowzero=1)


def enforce(program: Program, required: Sequence[Requirement]) -> None:
    """The inputs pass through the checks, so that those fail before any other node does. A check
    on a length that values decide can only come last."""
    graph = program.graph
    late = [x for x in required if _has_count(x)]
    for name, (wire, shape) in program.outputs.items() if late else ():
        program.outputs[name] = Port(_checked(graph, late, wire), shape)
    if not (early := [x for x in required if not _has_count(x)]):
        return
    later = graph.start_afresh()
    dynamic = [x for x in program.inputs.values() if is_dynamic(x.shape)]
    passed = {x.wire.name: Port(_checked(graph, early, x.wire), x.shape) for x in dynamic}
    for node in later:
        node.redirect({name: x.wire.name for name, x in passed.items()})
    graph.nodes += later
    program.outputs = {name: passed.get(x.wire.name, x) for name, x in program.outputs.items()}
    program.known_shapes = [*passed.values()]


def _has_count(requirement: Requirement) -> bool:
    guards = [requirement.guard, *itertools.chain(*requirement.otherwise)]
    return any(x.kind == "count" for guard in guards for x in variables(guard.size))
