"""Fuses a step of message passing, which gathers rows, scales them and adds them to other rows.
A row for each edge is then never stored."""

from typing import Any

from shapegrad._backends.backend import Array, Kernel, Namespace
from shapegrad._backends.cpu import CPU
from shapegrad._compile.graph import Graph, Node, View

_PRODUCTS = ("mul", "mul_backward")
_MIN_COLUMNS = 16  # narrower rows are quicker in three passes


def fuse_messages(graph: Graph) -> Graph:
    changes: dict[Node, list[Node]] = {}
    for gather in (node for node in graph.nodes if node.kernel.name == "gather"):
        chain = _step_from(graph, gather)
        if (
            chain
            and changes.keys().isdisjoint(chain)
            and not graph.writes_between(gather, chain[-1])
        ):
            changes |= {node: [] for node in chain} | {chain[-1]: [_fused(chain)]}
    return graph.replaced(changes)


def _indexes_rows(node: Node) -> bool:
    """Whether it has one vector of indices, along the first axis."""
    (indices,) = (x for x in node.args if isinstance(x, list))
    axis, is_along = node.args[4:6] if node.kernel.name == "gather" else node.args[5:7]
    return (
        node.backend is CPU
        and [len(x.shape) for x in indices] == [1]
        and axis == 0
        and not is_along
    )


def _step_from(graph: Graph, gather: Node) -> list[Node]:
    """The gather, the product if there is one, and the scatter; or else nothing."""
    chain, (rows,) = [gather], gather.outputs
    shape, dtype = rows.shape, rows.dtype
    if len(shape) != 2 or shape[1] < _MIN_COLUMNS or not _indexes_rows(gather):
        return []
    node = graph.only_reader(rows)
    if node and node.kernel.name in _PRODUCTS:
        scales = _scales(node, rows)
        is_first = node.args[0] == rows or node.kernel.name == "mul"
        if not is_first or (scales.shape, scales.dtype) != ((shape[0], 1), dtype):
            return []
        chain.append(node)
        (rows,) = node.outputs
        node = graph.only_reader(rows)
    if node is None or node.kernel.name not in ("scatter", "scatter_add"):
        return []
    is_add = node.kernel.name == "scatter_add"
    fits = node.args[is_add] == rows and node.outputs[0].shape[1:] == shape[1:]
    fits = fits and _indexes_rows(node) and node.args[1 + is_add][0].shape == shape[:1]
    return [*chain, node] if fits and dtype.name in ("float32", "float64") else []


def _scales(product: Node, rows: View) -> View:
    return next(x for x in product.inputs if x != rows)


def _fused(chain: list[Node]) -> Node:
    gather, *products, scatter = chain
    table, (sources,) = gather.args[:2]
    is_add = scatter.kernel.name == "scatter_add"
    start, (targets,) = scatter.args[0] if is_add else None, scatter.args[1 + is_add]
    scales = _scales(products[0], gather.outputs[0]) if products else None
    product = products[0].kernel if products else None
    reading, writing = gather.args[2:], scatter.args[2 + is_add :]
    reading_kernel, writing_kernel = gather.kernel, scatter.kernel

    def one_by_one(xp: Namespace, table: Array, sources: Array, scales: Array, *rest: Any) -> Array:
        """The native kernel declines negative or wrong indices, and scales that are not finite."""
        targets, start, _ = rest
        rows = CPU.run(reading_kernel, table, [sources], *reading)
        rows = rows if product is None else CPU.run(product, rows, scales)
        operands = (start, rows) if is_add else (rows,)
        return CPU.run(writing_kernel, *operands, [targets], *writing)

    count = scatter.outputs[0].shape[0]
    args = table, sources, scales, targets, start, count
    return Node(CPU, Kernel("pass_messages", one_by_one), args, scatter.outputs)
