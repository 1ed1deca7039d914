"""Fuses elementwise kernels with each other, and with the sums of their results.

A node's level is how many edges that cannot be fused lie on the way to it. Only nodes of one level
are fused, so nothing outside a group can both follow it and lead to it. No node moves past a write.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shapegrad._compile.graph import Buffer, Graph, Node, View
from shapegrad._compile.passes import formulas


def fuse_elementwise(graph: Graph) -> Graph:
    def fused(group: list[Node]) -> Node:
        def is_needed(view: View) -> bool:
            return any(reader not in group for reader in graph.readers[view.buffer])

        return formulas.fused_node(group, is_needed) if len(group) > 1 else group[0]

    nodes: list[Node] = []
    for writes, stretch in itertools.groupby(graph.nodes, lambda node: bool(node.written)):
        run = list(stretch)
        nodes += run if writes else _in_order(list(map(fused, _groups(run))))
    return replace(graph, nodes=nodes)


def _groups(nodes: list[Node]) -> list[list[Node]]:
    """All the nodes, in groups that are ordered by their last members."""
    producers = {view.buffer: node for node in nodes for view in node.outputs}
    spaces = {node: formulas.space_of(node) for node in nodes}
    levels: dict[Node, int] = {}
    periods: dict[object, int] = {}  # a fused kernel has only one
    leaders = {node: node for node in nodes}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    def can_fuse(producer: Node, view: View, node: Node) -> bool:
        if not spaces[node] or spaces[node] != spaces[producer] or formulas.sum_of(producer):
            return False
        _, period = formulas.sum_of(node) or (None, 1)
        fits = period == 1 or periods.setdefault((levels[producer], spaces[node]), period) == period
        return fits and view == producer.outputs[0]

    for node in nodes:
        edges = [(producers[view.buffer], view) for view in node.inputs if view.buffer in producers]
        reached = (
            levels[producer] + (not can_fuse(producer, view, node)) for producer, view in edges
        )
        levels[node] = max(reached, default=0)
        for producer, _ in edges:
            if levels[producer] == levels[node]:
                leaders[leader(producer)] = leader(node)

    members: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        members[leader(node)].append(node)
    places = {node: place for place, node in enumerate(nodes)}
    pieces = (piece for group in members.values() for piece in _within_limits(group))
    return sorted(pieces, key=lambda piece: places[piece[-1]])


def _within_limits(group: list[Node]) -> Iterator[list[Node]]:
    piece: list[Node] = []
    for node in group:
        inputs = formulas.outside_inputs([*piece, node])
        if piece and (len(piece) == formulas.MAX_STEPS or len(inputs) > formulas.MAX_INPUTS):
            yield piece
            piece = []
        piece.append(node)
    yield piece


def _in_order(nodes: Sequence[Node]) -> Iterator[Node]:
    """Sorts the nodes topologically, and otherwise keeps their order."""
    made = {view.buffer for node in nodes for view in node.outputs}
    missing = [{view.buffer for view in node.inputs} & made for node in nodes]
    waiting: dict[Buffer, list[int]] = defaultdict(list)
    for place, buffers in enumerate(missing):
        for buffer in buffers:
            waiting[buffer].append(place)
    ready = [place for place, buffers in enumerate(missing) if not buffers]
    while ready:
        yield (node := nodes[heapq.heappop(ready)])
        for view in node.outputs:
            for place in waiting[view.buffer]:
                missing[place].remove(view.buffer)
                if not missing[place]:
                    heapq.heappush(ready, place)
