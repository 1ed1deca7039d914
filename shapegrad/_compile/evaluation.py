"""Runs a node through its back end, as eager code would."""

from collections.abc import Mapping
from typing import Any

from shapegrad._backends.backend import Array
from shapegrad._backends.memory import arrays_in
from shapegrad._compile.graph import Buffer, Node, View
from shapegrad._rules.trees import tree_map


def array_of(view: View, memory: Mapping[Buffer, Array]) -> Array:
    whole = memory.get(view.buffer, view.buffer.array)
    return whole if View.of(view.buffer, 0, whole) == view else view.within(whole)


def results_of(node: Node, args: tuple[Any, ...]) -> list[Array]:
    result = node.backend.run(node.kernel, *args)
    return [] if node.written else arrays_in(result)


def arguments_of(node: Node, memory: Mapping[Buffer, Array]) -> tuple[Any, ...]:
    """`memory` has the inputs and temporaries."""
    args: tuple[Any, ...] = tree_map(lambda view: array_of(view, memory), node.args, View)
    return args


def evaluate(node: Node, memory: Mapping[Buffer, Array]) -> list[Array]:
    """Its outputs, each laid out as the graph has it."""
    outputs, xp = results_of(node, arguments_of(node, memory)), node.backend.xp
    for position, (view, array) in enumerate(zip(node.outputs, outputs, strict=True)):
        if View.of(view.buffer, 0, array) != view:
            outputs[position] = view.within(xp.empty(view.size, view.dtype))
            xp.copyto(outputs[position], array)
    return outputs
