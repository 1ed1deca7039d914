"""Fuses elementwise kernels into the product before them, to run on each finished block."""

from dataclasses import replace

from shapegrad._compile.graph import Graph, Node, View
from shapegrad._compile.passes.formulas import (
    FUSED_ELEMENTWISE,
    FUSED_LINEAR,
    Formula,
    Use,
    fused_node,
    space_of,
    sum_of,
)


def fuse_epilogues(graph: Graph) -> Graph:
    changes: dict[Node, list[Node]] = {}

    def made_at(view: View) -> int:
        return graph.places[graph.producers[view.buffer]] if view.buffer in graph.producers else -1

    for node in graph.nodes:
        fused = fused_node([node], lambda _: True) if space_of(node) and not sum_of(node) else node
        if fused.kernel is not FUSED_ELEMENTWISE:
            continue
        formula, inputs = fused.args
        last = max(inputs, key=made_at)
        product = graph.producers.get(last.buffer)
        if product is None or product in changes or not (operands := _as_linear(product)):
            continue
        if (
            product.outputs == (last,)
            and last.is_contiguous
            and last.dtype.kind == "f"
            and set(formula.shapes) == {last.shape}
            and all(step.use <= Use.STORED for step in formula.steps)
            and all(view is last or view.buffer is not last.buffer for view in inputs)
            and not graph.writes_between(product, node)
        ):
            others = [view for view in inputs if view is not last]
            args = *operands, _with_first(formula, inputs.index(last)), others
            kernel = replace(FUSED_LINEAR, uses_bf16=product.kernel.uses_bf16)
            changes[product] = [Node(node.backend, kernel, args, (last, *fused.outputs))]
            changes[node] = []
    return graph.replaced(changes)


def _as_linear(node: Node) -> tuple[View | None, ...] | None:
    if node.kernel.name == "linear":
        return node.args
    if node.kernel.name != "matmul":
        return None
    a, b = node.args
    transposed = replace(b, shape=b.shape[::-1], strides=b.strides[::-1])
    return (a, transposed, None) if len(b.shape) == 2 else None


def _with_first(formula: Formula, first: int) -> Formula:
    """With the input `first` moved to the front."""

    def number(operand: int) -> int:
        return 0 if operand == first else operand + (operand < first)

    steps = (step._replace(operands=tuple(map(number, step.operands))) for step in formula.steps)
    return formula._replace(steps=tuple(steps))
