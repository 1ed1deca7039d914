"""Stacks the steps of an unrolled loop into one product for each weight's gradient.

A recurrent cell adds a term to its weight's gradient at every step. Each term is a product over the
few rows of one batch, so writing it and adding it costs more than computing it. The sum of those
terms is a single product over the rows of all the steps. The same holds for a bias and its sums.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapegrad._backends.cpu import CPU
from shapegrad._compile.graph import Buffer, Graph, Node, View
from shapegrad._ops.join import CONCATENATE

_MAX_TERM_ROWS = 128  # A product over more rows than this is efficient already.
_MAX_STACKED_ROWS = 512  # This bounds the memory, since the operands live until they are stacked.
_MIN_TERMS = 4


class _Addition(NamedTuple):
    """`node` adds the result of `term` to a running total."""

    node: Node
    term: Node


def stack_gradient_terms(graph: Graph) -> Graph:
    changes: dict[Node, list[Node]] = {}
    stacks: dict[tuple[View, ...], View] = {}  # A weight and its bias share theirs.
    for chain in _chains(graph):
        if len(chain) < _MIN_TERMS:
            continue
        first, last = chain[0], chain[-1]
        nodes, operands = [], []
        for parts in zip(*(addition.term.inputs for addition in chain), strict=True):
            if parts not in stacks:
                nodes.append(_concatenation(parts))
                (stacks[parts],) = nodes[-1].outputs
            operands.append(stacks[parts])
        nodes.append(replace(last.term, args=(*operands, *last.term.args[len(operands) :])))
        nodes.append(replace(last.node, args=(first.node.args[0], *last.term.outputs)))
        changes |= {node: [] for addition in chain for node in addition} | {last.node: nodes}
    return graph.replaced(changes)


def _chains(graph: Graph) -> list[list[_Addition]]:
    """Runs of additions of like terms to one total, in the order in which they end."""
    last_writes = {buffer: graph.places[node] for node in graph.nodes for buffer in node.written}

    def can_wait(node: Node) -> bool:
        """Whether it would read the same values if it ran later."""
        return all(
            graph.is_stable(x.buffer)
            or (x.buffer.kind != "state" and last_writes[x.buffer] < graph.places[node])
            for x in node.inputs
        )

    chains: dict[Buffer, list[_Addition]] = {}  # by the total so far
    for node in graph.nodes:
        term = _term_of(graph, node)
        if term is None or not (can_wait(node) and can_wait(term)):
            continue
        total, addition = node.args[0], _Addition(node, term)
        extends = total.buffer in chains and graph.only_reader(total) is node
        extends = extends and _can_extend(chains[total.buffer], addition)
        chain = chains.pop(total.buffer) if extends else []
        chains[node.outputs[0].buffer] = [*chain, addition]
    return list(chains.values())


def _term_of(graph: Graph, node: Node) -> Node | None:
    """The sum over a few rows that this node alone reads, and adds to a total of the same shape."""
    if node.kernel.name != "add" or node.backend is not CPU or len(node.inputs) != 2:
        return None
    total, addend = node.inputs
    term = graph.producers.get(addend.buffer)
    if term is None or term.outputs != (addend,) or graph.only_reader(addend) is not node:
        return None
    sums_rows = term.kernel.name == "linear_weight_backward" or (
        term.kernel.name == "sum" and tuple(term.args[1]) == (0,)
    )
    is_short = all(len(x.shape) == 2 and 0 < x.shape[0] <= _MAX_TERM_ROWS for x in term.inputs)
    is_float = addend.dtype in (np.float32, np.float64)
    return term if sums_rows and is_short and is_float and total.shape == addend.shape else None


def _can_extend(chain: list[_Addition], addition: _Addition) -> bool:
    return (
        addition.node.args[0] == chain[-1].node.outputs[0]
        and addition.term.kernel == chain[-1].term.kernel
        and sum(x.term.inputs[0].shape[0] for x in (*chain, addition)) <= _MAX_STACKED_ROWS
    )


def _concatenation(parts: tuple[View, ...]) -> Node:
    shape = sum(x.shape[0] for x in parts), parts[0].shape[1]
    layout = np.empty(shape, parts[0].dtype)
    stacked = View.of(Buffer("temporary", layout.nbytes), 0, layout)
    return Node(CPU, CONCATENATE, (list(parts), 0), (stacked,))
