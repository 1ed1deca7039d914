"""What `explain` shows of a compiled function."""

from collections.abc import Container
from typing import Self

from shapegrad._backends.backend import DTYPES
from shapegrad._compile.entry import Entry
from shapegrad._compile.graph import Buffer, Graph, Node, View
from shapegrad._compile.passes.formulas import Formula, Use


class Listing(str):
    """The graph before and after its passes, as text; with its counts."""

    kernels_before: int
    kernels: int
    planned_bytes: int

    def __new__(cls, entry: Entry) -> Self:
        captured, replay = entry.captured, entry.replay
        graph, planned = replay.graph, replay.plan.nbytes
        apart = sum(
            buffer.nbytes for buffer in (*captured.producers, *(x.buffer for x in captured.inputs))
        )
        way = "kernel by kernel"
        if replay.is_native:
            way = "in one native call"
            if replay.in_python:
                way = f"in native code, but for {len(replay.in_python)} on NumPy"
        verdict = (
            f"It is replayed while {len(entry.guard.places):,} places in Python are unchanged."
        )
        if entry.doubt is not None:
            way, verdict = "only once", f"It runs eagerly, because {entry.doubt}."
        lines = [
            f"before: {len(captured.nodes)} kernels, with {apart:,} bytes of inputs and results",
            *_lines(captured, ()),
            f"after: {len(graph.nodes)} kernels, in {planned:,} planned bytes, replayed {way}",
            *_lines(graph, set(replay.in_python)),
            verdict,
        ]
        self = super().__new__(cls, "\n".join(lines))
        self.kernels_before, self.kernels = len(captured.nodes), len(graph.nodes)
        self.planned_bytes = planned
        return self

    def __repr__(self) -> str:
        return str(self)


def _lines(graph: Graph, on_numpy: Container[Node]) -> list[str]:
    names: dict[Buffer, str] = {}
    counts = dict.fromkeys("itsc", 0)

    def name(view: View) -> str:
        """An input, a temporary, state or a constant."""
        buffer, letter = view.buffer, view.buffer.kind[0]
        if buffer.kind == "constant" and not view.shape:
            return f"{view.within(buffer.array).item():.6g}"
        if buffer not in names:
            names[buffer], counts[letter] = f"{letter}{counts[letter]}", counts[letter] + 1
        return names[buffer]

    def described(view: View) -> str:
        return f"{name(view)}: {DTYPES.get(view.dtype, view.dtype)}{list(view.shape)}"

    lines = [f"  given {', '.join(map(described, graph.inputs))}"] if graph.inputs else []
    for node in graph.nodes:
        steps = [step for x in node.args if isinstance(x, Formula) for step in x.steps]
        inside = ", ".join("sum" if step.use > Use.STORED else step.name for step in steps)
        operands = list(map(name, node.inputs))
        operands[8:] = [f"and {len(operands) - 8} more"] if len(operands) > 8 else []
        call = f"{node.kernel.native_name}{f'[{inside}]' if inside else ''}({', '.join(operands)})"
        made = f"{', '.join(map(described, node.outputs))} = " if node.outputs else ""
        lines.append(f"  {made}{call}{'  # on NumPy' * (node in on_numpy)}")
    return [*lines, f"  return {', '.join(map(name, graph.results))}".rstrip()]
