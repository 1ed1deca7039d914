"""Random draws. The runtime makes them from its own stream, so only their distribution is ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._core.primitive import Call
from shapegrad._onnx import namespace as xp
from shapegrad._onnx.forms.table import form
from shapegrad._onnx.graph import F64, I64, DType, Graph, Wire
from shapegrad._onnx.shaping import Sizes, full, minimum, narrow, reduce, unsqueeze, where
from shapegrad._rules.errors import users_line


def _drawn(op: str, draw: Wire, shape: Sizes, dtype: DType) -> Any:
    graph = draw.graph
    if draw.name not in graph.draws:
        graph.guards.fail(
            f"an Rng that is made inside the function draws the same numbers on each call"
            f"{users_line()}, which ONNX cannot repeat for a dynamic shape or for inputs. Draw "
            "outside the function, or leave out rng="
        )
    # Each draw has an input of its own, or two of one shape would be merged into one node.
    like = full(graph, shape, graph.draws.index(draw.name), dtype)
    return like.apply(f"Random{op}Like")


@form("random normal_noise")
def _random(draw: Wire, *, call: Call, out: Sizes) -> Any:
    if call.primitive.name == "randint":
        low, high = call.params["bounds"]
        offsets = (_drawn("Uniform", draw, out, F64) * (high - low)).astype(I64)
        return minimum(offsets + low, high - 1)
    op = "Uniform" if call.primitive.name == "rand" else "Normal"
    return _drawn(op, draw, out, ARRAY_DTYPES[call.outputs[0].dtype])


def _smallest(graph: Graph, keys: Wire, count: Any) -> Any:
    return graph.add_several("TopK", [keys, [count]], [None, I64], {"largest": 0})[1]


@form("randperm")
def _permutation(draw: Wire, *, out: Sizes, graph: Graph) -> Any:
    return _smallest(graph, _drawn("Uniform", draw, out, F64), out[-1])


@form("multinomial")
def _multinomial(
    probs: Wire, draw: Wire, *, n: Any, replacement: bool, shapes: Sequence[Sizes], out: Sizes
) -> Any:
    graph, weights = probs.graph, probs.astype(F64)
    if not replacement:  # the classes in the order in which their exponential clocks ring
        clocks = -xp.log1p(-_drawn("Uniform", draw, shapes[0], F64)) / weights
        return _smallest(graph, where(weights > 0, clocks, math.inf), n)
    ends = weights.apply("CumSum", graph.constant(-1, I64))
    shares, chances = ends / narrow(ends, -1, -1), _drawn("Uniform", draw, out, F64)
    return reduce("Sum", (unsqueeze(shares, -2) <= unsqueeze(chances, -1)).astype(I64), [-1])
