"""Arranging the weights so that ONNX Runtime's tools find them.

Its quantiser takes a product only if the weight is an initializer, and not a view of one. And it
transposes the weight of a `Gemm` in place, which would spoil it for any other node that reads it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from shapegrad._onnx.graph import Graph, HostArray, Initializer, Node

_WEIGHT_PLACES = {"MatMul": [1], "Gemm": [1], "LSTM": [1, 2], "GRU": [1, 2], "RNN": [1, 2]}


def arrange(graph: Graph, outputs: Collection[str]) -> None:
    while _store_views(graph, outputs):
        pass
    readers = _readers(graph)
    for node in [*graph.nodes]:
        is_shared = (
            node.op == "Gemm" and len(readers[node.inputs[1]]) + (node.inputs[1] in outputs) > 1
        )
        if is_shared and node.inputs[1] in graph.initializers:
            _transpose_apart(graph, node)
    _store_views(graph, outputs)


def _readers(graph: Graph) -> dict[str, list[Node]]:
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in node.reads():
            readers[name].append(node)
    return readers


def _transpose_apart(graph: Graph, product: Node) -> None:
    weight = product.inputs[1]
    product.inputs[1], product.attributes = f"{weight}.T", {}
    if not any(node.outputs == [f"{weight}.T"] for node in graph.nodes):
        transposed = Node("Transpose", [weight], [f"{weight}.T"], {"perm": [1, 0]})
        graph.nodes.insert(graph.nodes.index(product), transposed)


def _store_views(graph: Graph, outputs: Collection[str]) -> bool:
    """Where only views of an initializer are read, and a product takes one of them for its weight,
    the file holds the views in its place. They must be no larger together than it is."""
    readers, weights = _readers(graph), set[str]()
    for node in reversed(graph.nodes):
        weights.update(node.inputs[at] for at in _WEIGHT_PLACES.get(node.op, ()))
        if node.op in _VIEWS and node.outputs[0] in weights:
            weights.add(node.inputs[0])
    folded: dict[str, Initializer] = {}
    for name in (weights & graph.initializers.keys()) - {*outputs}:
        views = {node.outputs[0]: _view(graph, node, name) for node in readers[name]}
        stored = {key: view for key, view in views.items() if view is not None}
        size = sum(math.prod(view.shape) for view in stored.values())
        if len(stored) == len(views) and size <= math.prod(graph.initializers[name].shape):
            folded |= stored
    graph.initializers |= folded
    graph.nodes = [node for node in graph.nodes if node.outputs[0] not in folded]
    return bool(folded)


def _slice(node: Node, starts: Any, stops: Any, axes: Any, steps: Any) -> tuple[str, Any]:
    key = [slice(None)] * (axes[0] + 1) if len(axes) == 1 and axes[0] >= 0 else None
    if key is None or steps[0] != 1:
        return "", None
    key[-1] = slice(starts[0], stops[0])
    return f"[{':, ' * axes[0]}{starts[0]}:{stops[0]}]", lambda x: x[tuple(key)]


# For each operator: the end of the view's name, and how to take the view.
_VIEWS: dict[str, Callable[..., tuple[str, Any]]] = {
    "Transpose": lambda node: (".T", lambda x: x.transpose(node.attributes["perm"])),
    "Unsqueeze": lambda node, axes: ("", lambda x: np.expand_dims(x, tuple(axes))),
    "Gather": lambda node, rows: (".rows", lambda x: x.take(rows, node.attributes.get("axis", 0))),
    "Slice": _slice,
}


def _view(graph: Graph, node: Node, name: str) -> Initializer | None:
    are_fixed = all(x in graph.initializers for x in node.inputs)
    if node.op not in _VIEWS or node.inputs[0] != name or not are_fixed:
        return None
    suffix, view = _VIEWS[node.op](node, *(graph.initializers[x].read() for x in node.inputs[1:]))
    if view is None:
        return None
    source = graph.initializers[name]

    def read() -> HostArray:
        return np.asarray(view(source.read()))

    shape = view(np.broadcast_to(np.False_, source.shape)).shape
    return Initializer(shape, source.dtype, read, source.state_name and source.state_name + suffix)
