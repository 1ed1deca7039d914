"""Fuses a norm with the activation after it, and a convolution with all that follows it in
inference. Each spares passes over an array that is seldom small enough for the cache."""

from dataclasses import replace
from typing import Any, TypeAlias

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._backends.cpu import CPU, FUSIBLE
from shapegrad._compile.graph import Graph, Node, View

Changes: TypeAlias = dict[Node, list[Node]]
Activation: TypeAlias = tuple[str, float]  # an elementwise kernel, and its constant

_READ_THEIR_OUTPUT = ("relu", "relu6")  # whose backward kernels give the same from the input


def fuse_norm_activations(graph: Graph) -> Graph:
    """The backward kernel computes the activation's input again, so that is never stored."""
    changes: Changes = {}
    for norm in (node for node in graph.nodes if node.kernel.name == "norm"):
        normalised, moments = norm.outputs
        first, *others = graph.readers[normalised.buffer] or [None]
        if first is None or not (activation := _activation(graph, first, normalised)):
            continue
        (out,) = first.outputs
        saved = out if first.kernel.name in _READ_THEIR_OUTPUT else normalised
        backward = _fused_backward(graph, norm, first, saved, activation)
        if all(node in backward for node in others):
            fused = replace(norm, args=(*norm.args, activation), outputs=(out, moments))
            changes |= {norm: [fused], first: []} | backward
    return graph.replaced(changes)


def _fused_backward(
    graph: Graph, norm: Node, forward: Node, saved: View, activation: Activation
) -> Changes:
    for node in graph.readers[saved.buffer]:
        if node is None or node.kernel.name != f"{forward.kernel.name}_backward":
            continue
        (grad, *rest), (slope,) = node.args, node.outputs
        after = graph.only_reader(slope)
        if (
            after is not None
            and after.kernel.name == "norm_backward"
            and rest == [saved, *forward.args[1:]]
            and after.args[:4] == (slope, *norm.args[:2], norm.outputs[1])
            and (grad.shape, grad.dtype) == (slope.shape, slope.dtype)
            and graph.is_stable(grad.buffer)
        ):
            args = grad, *after.args[1:], norm.args[2], activation
            return {node: [], after: [replace(after, args=args)]}
    return {}


def fuse_convolution_epilogues(graph: Graph) -> Graph:
    changes: Changes = {}
    for conv in (node for node in graph.nodes if node.kernel.name == "conv"):
        if conv.backend is CPU and conv.outputs[0].dtype.name in ("float32", "float64"):
            chain, parts = _epilogue(graph, conv, changes)
            if len(chain) > 1 and not graph.writes_between(conv, chain[-1]):
                fused = _chain_kernel(conv.kernel), (*conv.args, *parts), chain[-1].outputs
                changes |= {node: [] for node in chain} | {chain[-1]: [Node(CPU, *fused)]}
    return graph.replaced(changes)


def _epilogue(graph: Graph, conv: Node, taken: Changes) -> tuple[list[Node], tuple[Any, ...]]:
    """The convolution and the nodes after it, and those as the arguments of `conv_chain`."""
    chain = [conv]
    norm: tuple[Any, ...] = (None, None, None, None, 0.0)
    residual = activation = None

    def following() -> tuple[Node | None, View]:
        (out,) = chain[-1].outputs
        node = graph.only_reader(out)
        fits = node and node not in taken and [x.strides for x in node.outputs] == [out.strides]
        return node if fits and out.is_contiguous else None, out

    node, out = following()
    if node and node.kernel.name == "norm_given" and node.args[0] == out:
        chain.append(node)
        norm = node.args[1:]
        node, out = following()
    if node and node.kernel.name == "add":
        (other,) = (x for x in node.inputs if x != out)
        if (other.shape, other.dtype) == (out.shape, out.dtype):
            chain.append(node)
            residual = other
            node, out = following()
    if node and (activation := _activation(graph, node, out)):
        chain.append(node)
    return chain, (*norm, residual, activation)


def _chain_kernel(conv: Kernel) -> Kernel:
    def one_by_one(xp: Namespace, *args: Any) -> Array:
        """For a convolution that the native kernel declines."""
        out, norm, (residual, activation) = CPU.run(conv, *args[:5]), args[5:10], args[10:]
        out = out if norm[0] is None else CPU.run(Kernel("norm_given"), out, *norm)
        out = out if residual is None else out + residual
        return out if activation is None else CPU.run(Kernel(activation[0]), out, activation[1])

    return replace(conv, name="conv_chain", reference=one_by_one)


def _activation(graph: Graph, node: Node, x: View) -> Activation | None:
    if FUSIBLE.get(node.kernel.name) != 1 or node.backend is not CPU or node.inputs != [x]:
        return None
    (out,), (constant,) = node.outputs, node.args[1:] or (0.0,)
    is_alike = (out.dtype, out.strides) == (x.dtype, x.strides) and x.dtype.itemsize >= 4
    return (node.kernel.name, constant) if is_alike and graph.is_stable(x.buffer) else None
