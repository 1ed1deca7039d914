"""Drops the kernels that lead to no result, no write of state, and no check."""

from dataclasses import replace

from shapegrad._compile.graph import Graph


def remove_dead_code(graph: Graph) -> Graph:
    needed, kept = {view.buffer for view in graph.results}, []
    for node in reversed(graph.nodes):
        changed = node.written | {view.buffer for view in node.outputs}
        if node.kernel.is_check or node.writes_state or not needed.isdisjoint(changed):
            kept.append(node)
            needed.update(view.buffer for view in node.inputs)
    return replace(graph, nodes=kept[::-1])
