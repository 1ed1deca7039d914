"""Recurrent layers, as ONNX's `LSTM`, `GRU` and `RNN`, which take sequences of any length."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F32, I64, Graph, Wire
from shapegrad._onnx.shaping import (
    Sizes,
    concat,
    expand,
    flip,
    full,
    is_nan,
    narrow,
    reduce,
    take,
    transpose,
    unsqueeze,
    where,
)
from shapegrad._onnx.sizes import is_dynamic

# For each cell: the operator, where each of its gates is among ours, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
}


@form("recurrent")
def _recurrent(
    seen: Wire,
    initial: Wire,
    weight: Wire,
    bias: Wire | None,
    *,
    cell: str,
    out: Sizes,
    graph: Graph,
) -> Any:
    """The output has each part of the state at each time: `(parts, _, length, width)`."""
    parts, _, length, width = out
    if seen.dtype != F32 and not is_dynamic(length):  # the operators would lose its digits
        return None
    op, gates, settings = _CELLS[cell]
    order = (np.array(gates)[:, None] * width + np.arange(width)).ravel()

    def arranged(x: Wire | None) -> Any:
        rows = full(graph, order.shape, 0, seen.dtype) if x is None else x
        return unsqueeze(take(rows, order, 0) if len(gates) > 1 else rows, 0)

    x, own_weight, own_bias = _before_linear(seen, len(order))
    biases = concat([arranged(own_bias), arranged(bias)], 1)
    starts = [narrow(initial, 0, part, part + 1) for part in range(parts)]
    inputs = [
        transpose(x, [1, 0, 2]),
        arranged(own_weight),
        arranged(weight),
        biases,
        None,
        *starts,
    ]
    each, _, *last = graph.add_several(
        op, inputs, [None] * (parts + 1), settings | {"hidden_size": width}
    )
    hidden = transpose(each, [1, 2, 0, 3])
    # `LSTM` gives only its last cell state. No more is ever read: the backward pass computes the
    # earlier ones again, and a padded sequence keeps its cell state until the last step.
    states = concat([hidden, *(expand(unsqueeze(x, 2), (1, *out[1:])) for x in last)], 0)
    # The runtime clips the gates, which turns NaN into a number. Ours stays NaN from there on.
    nans = reduce("Sum", is_nan(x).astype(F32), [2], True).apply("CumSum", graph.constant(1, I64))
    nans += unsqueeze(reduce("Sum", is_nan(initial).astype(F32), [0, 2]), 1, 2)
    return states + where(nans > 0, math.nan, 0).astype(states.dtype)


def _before_linear(seen: Wire, width: int) -> tuple[Any, Any, Any]:
    """Our layers apply the input's weight first, and the operators apply it themselves. This gives
    the input, the weight and the bias of the linear layer that made `seen`, or else an identity."""
    graph = seen.graph
    if seen.name in graph.linear_layers:
        return graph.linear_layers[seen.name]
    if (node := graph.producer(seen)) and node.op == "Slice":
        forwards = Wire(graph, node.inputs[0], seen.dtype)
        if forwards.name in graph.linear_layers and flip(forwards, 1).name == seen.name:
            x, weight, bias = graph.linear_layers[forwards.name]
            return flip(x, 1), weight, bias
    return seen, graph.constant(np.eye(width), seen.dtype), None
