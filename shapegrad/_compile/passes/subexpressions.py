"""Common subexpressions: a kernel that was run on the same values before is not run again."""

from collections.abc import Hashable
from typing import Any

from shapegrad._compile.graph import Buffer, Graph, Node, View


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    seen: dict[Hashable, Node] = {}
    writes = 0

    def key(x: Any) -> Hashable:
        if isinstance(x, View):
            if x.buffer.kind == "constant" and not x.shape:  # each use of a scalar has its own
                return x.dtype, repr(x.within(x.buffer.array).item())
            return x, graph.is_stable(x.buffer) or writes
        if isinstance(x, tuple | list):
            return tuple(map(key, x))
        return repr(x) if isinstance(x, int | float | slice) else x  # 0.0 is not -0.0, nor 1 True

    def merged(node: Node) -> list[Node] | dict[Buffer, View]:
        nonlocal writes
        writes += bool(node.written)
        if node.written or not all(graph.is_stable(view.buffer) for view in node.outputs):
            return [node]
        first = seen.setdefault((node.backend, node.kernel, key(node.args)), node)
        if first is node:
            return [node]
        return {ours.buffer: its for ours, its in zip(node.outputs, first.outputs, strict=True)}

    return graph.rewritten(merged)
