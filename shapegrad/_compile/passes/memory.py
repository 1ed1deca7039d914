"""Places the inputs and temporaries in one arena, where those that never live together overlap."""

import bisect
from dataclasses import dataclass

from shapegrad._compile.graph import Buffer, Graph, Node
from shapegrad._compile.passes import formulas

_ALIGNMENT = 64


@dataclass(frozen=True)
class Plan:
    offsets: dict[Buffer, int]
    nbytes: int


def last_uses(graph: Graph) -> list[set[Buffer]]:
    """For each node, the inputs and temporaries that nothing needs after it."""
    seen, dying = {view.buffer for view in graph.results}, []
    for node in reversed(graph.nodes):
        touched = {
            view.buffer for view in (*node.inputs, *node.outputs) if view.buffer.array is None
        }
        dying.append(touched - seen)
        seen |= touched
    return dying[::-1]


def plan_memory(graph: Graph) -> Plan:
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int]] = []  # starts and ends, in order
    most = 0

    def place(buffer: Buffer) -> None:
        nonlocal most
        size, start = (buffer.nbytes // _ALIGNMENT + 1) * _ALIGNMENT, 0
        for begin, end in taken:
            if begin - start >= size:
                break
            start = end
        offsets[buffer], most = start, max(most, start + size)
        bisect.insort(taken, (start, start + size))

    for view in graph.inputs:
        place(view.buffer)
    for node, dying in zip(graph.nodes, last_uses(graph), strict=True):
        reused = _overwritable(node, dying)
        for view in node.outputs[: -1 if reused else None]:
            place(view.buffer)
        if reused:
            offsets[node.outputs[-1].buffer] = offsets[reused]
        for buffer in dying - {reused}:
            del taken[bisect.bisect_left(taken, (offsets[buffer],))]
    return Plan(offsets, most)


def _overwritable(node: Node, dying: set[Buffer]) -> Buffer | None:
    """The last step of elementwise work may write over an operand that it reads in step."""
    operands = node.inputs
    if node.kernel.name in (formulas.FUSED_ELEMENTWISE.name, formulas.FUSED_LINEAR.name):
        formula: formulas.Formula = node.args[-2]
        if formula.steps[-1].use is not formulas.Use.STORED:
            return None
        if node.kernel.name == formulas.FUSED_LINEAR.name:
            operands = [node.outputs[0]]  # other blocks of the product still read its own operands
    elif not formulas.space_of(node) or formulas.sum_of(node):
        return None
    output = node.outputs[-1]
    layout = 0, output.shape, output.strides, output.dtype, output.buffer.nbytes
    for buffer in (view.buffer for view in operands if view.buffer in dying):
        views = [x for x in operands if x.buffer is buffer]
        if all((x.offset, x.shape, x.strides, x.dtype, buffer.nbytes) == layout for x in views):
            return buffer
    return None
