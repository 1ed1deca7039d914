"""Identities that hold exactly, also for infinities, NaN and the sign of zero."""

import math
from dataclasses import replace

from shapegrad._compile.graph import Buffer, Graph, Node, View

# The kernel, the position of its neutral operand, and that operand's value.
_NEUTRAL = [
    ("mul", 0, 1),
    ("mul", 1, 1),
    ("mul_backward", 0, 1),
    ("mul_backward", 1, 1),
    ("absorbing_mul", 0, 1),
    ("absorbing_mul", 1, 1),
    ("div", 1, 1),
    ("dividend_backward", 1, 1),
    ("pow", 1, 1),
    ("sub", 1, 0.0),
    ("add", 0, -0.0),
    ("add", 1, -0.0),
]


def _is_all(view: View, number: float) -> bool:
    if view.buffer.kind != "constant" or any(view.strides) or not view.size:
        return False
    if view.dtype.kind == "c":  # `z * 1` makes a NaN of an infinity's other part, so it must stay
        return False
    value = view.within(view.buffer.array)[(0,) * len(view.shape)].item()
    return bool(value == number) and (
        view.dtype.kind != "f" or math.copysign(1, value) == math.copysign(1, number)
    )


def simplify(graph: Graph) -> Graph:
    """Drops copies, `x * 1` and its like, and double negations."""
    negated: dict[View, View] = {}

    def equal_to(node: Node) -> View | None:
        name = node.kernel.name
        for kernel, position, number in _NEUTRAL:
            if name == kernel and _is_all(node.args[position], number):
                return node.inputs[1 - position]
        if name == "neg":
            negated[node.outputs[0]] = node.args[0]
            return negated.get(node.args[0]) if graph.is_stable(node.args[0].buffer) else None
        return node.inputs[0] if name == "copy" else None

    def simplified(node: Node) -> list[Node] | dict[Buffer, View]:
        if (same := equal_to(node)) is None:
            return [node]
        (output,) = node.outputs
        is_alike = (same.shape, same.strides) == (output.shape, output.strides)
        is_alike = is_alike and same.dtype == output.dtype  # which a mask times 1.0 has not
        if is_alike and graph.is_stable(same.buffer) and graph.is_stable(output.buffer):
            return {output.buffer: same}
        return [node]

    return graph.rewritten(simplified)


def pool_before_relu(graph: Graph) -> Graph:
    """Moves a ReLU after max pooling, where it has fewer elements. The two commute, and so do their
    derivatives."""
    changes: dict[Node, list[Node]] = {}

    def read_only_by(view: View, **positions: int) -> list[Node] | None:
        """The view's readers, if they are exactly these kernels and take it whole at these
        positions."""
        readers = [x for x in graph.readers[view.buffer] if x is not None]
        fits = [x.kernel.name for x in readers] == list(positions) and graph.is_stable(view.buffer)
        fits = fits and all(
            x.args[at] == view for x, at in zip(readers, positions.values(), strict=True)
        )
        return readers if fits and None not in graph.readers[view.buffer] else None

    for relu in (node for node in graph.nodes if node.kernel.name == "relu"):
        (x,), (y,) = relu.args, relu.outputs
        found = read_only_by(y, pool_extreme=0) or read_only_by(y, pool_extreme=0, relu_backward=1)
        if not found or not graph.is_stable(x.buffer):
            continue
        pool, *backward = found
        (_, window, largest), (best, places) = pool.args, pool.outputs
        if not largest or not graph.is_stable(best.buffer):
            continue
        if backward:
            (mask,), scatters = backward, read_only_by(places, pool_extreme_backward=1)
            if not scatters or read_only_by(scatters[0].outputs[0], relu_backward=0) != backward:
                continue
            (scatter,), masked = scatters, best.another()
            changes[scatter] = [replace(mask, args=(scatter.args[0], best), outputs=(masked,))]
            changes[mask] = [replace(scatter, args=(masked, places, window), outputs=mask.outputs)]
        elif graph.readers[places.buffer]:
            continue
        raw = best.another()
        changes[relu] = []
        changes[pool] = [
            replace(pool, args=(x, window, largest), outputs=(raw, places)),
            replace(relu, args=(raw,), outputs=(best,)),
        ]
    return graph.replaced(changes)
