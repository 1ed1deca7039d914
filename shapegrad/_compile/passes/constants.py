"""Runs, once and for all, the kernels that read only constants."""

from dataclasses import replace

from shapegrad._compile.callbacks import PYTHON
from shapegrad._compile.evaluation import evaluate
from shapegrad._compile.graph import Buffer, Graph, Node, View

_MAX_BYTES = 4 << 20  # a larger result would hold memory that the plan could have shared


def fold_constants(graph: Graph) -> Graph:
    def folded(node: Node) -> list[Node] | dict[Buffer, View]:
        if (
            node.written
            or node.kernel is PYTHON
            or any(view.buffer.kind != "constant" for view in node.inputs)
            or not all(graph.is_stable(view.buffer) for view in (*node.inputs, *node.outputs))
            or sum(view.buffer.nbytes for view in node.outputs) > _MAX_BYTES
        ):
            return [node]
        return {
            view.buffer: replace(view, buffer=Buffer("constant", array.nbytes, array))
            for view, array in zip(node.outputs, evaluate(node, {}), strict=True)
        }

    return graph.rewritten(folded)
