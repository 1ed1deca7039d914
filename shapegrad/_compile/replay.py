"""Runs an optimised graph: in native code if it is all on `Cpu`, and otherwise kernel by kernel."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapegrad._backends import cpu
from shapegrad._backends.backend import COPY, Array, Backend
from shapegrad._backends.observer import current
from shapegrad._compile.evaluation import array_of, evaluate, results_of
from shapegrad._compile.graph import Graph, Node, View
from shapegrad._compile.lowering import Action
from shapegrad._compile.passes.memory import last_uses, plan_memory
from shapegrad._rules.trees import tree_map

_PAGE = 4096


class Arena:
    """Memory that the captures of one function share, since they never run at once."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def of_size(self, nbytes: int) -> Array:
        if self._bytes.size <= nbytes:
            memory = cpu.new_bytes(nbytes + 2 * _PAGE)
            self._bytes = memory[-memory.ctypes.data % _PAGE :]
        return self._bytes


class Replay:
    def __init__(
        self, graph: Graph, actions: Sequence[Action], backends: Sequence[Backend], arena: Arena
    ) -> None:
        """`backends` are those of the arguments, and then those of the results."""
        self.graph, self.plan = graph, plan_memory(graph)
        self.in_python: list[Node] = []  # for which a native replay comes back to Python
        self._actions, self._backends, self._dying = actions, backends, last_uses(graph)
        self._writes = [0, *itertools.accumulate(node.writes_state for node in graph.nodes)]
        self._reached = 0  # the first node that may not have run
        self._program: Any = None
        if cpu.IS_NATIVE and {*backends, *(node.backend for node in graph.nodes)} <= {cpu.CPU}:
            self._bind(arena.of_size(self.plan.nbytes))

    @property
    def is_native(self) -> bool:
        return self._program is not None

    def __call__(self, inputs: list[Array]) -> Sequence[Array]:
        """If it fails, the counts of steps and of draws are left as eager code would leave them."""
        undos: list[Callable[[], None]] = []
        self._reached = 0
        try:
            for action in self._actions:
                numbers, undo = action.do()
                undos.append(undo)
                if numbers is not None:
                    inputs.append(numbers)
            if self._program is None or current.observer is not None:
                return self._interpret(inputs)
            outcome = self._program.run(0, inputs)
            while type(outcome) is int:
                self._run_in_python(outcome)
                outcome = self._program.run(outcome + 1, ())
            results: Sequence[Array] = outcome
            return results
        except Exception:
            for action, undo in reversed(list(zip(self._actions, undos, strict=False))):
                if action.writes_before >= self._writes[self._reached]:
                    undo()
            raise

    def _bind(self, arena: Array) -> None:
        def placed(view: View) -> Array:
            start = self.plan.offsets.get(view.buffer)
            return array_of(view, {}) if start is None else view.within(arena, start)

        graph = self.graph
        self._bound = [tree_map(placed, (node.args, node.outputs), View) for node in graph.nodes]
        self._program = cpu.new_program(*tree_map(placed, (graph.inputs, graph.results), View))
        for node, (args, outputs) in zip(graph.nodes, self._bound, strict=True):
            floats = node.kernel.name not in cpu.FUSIBLE or any(
                x.dtype.kind == "f" for x in node.inputs
            )
            if not self._program.add(node.kernel.name, args, outputs) or not floats:
                self.in_python.append(node)

    def _run_in_python(self, position: int) -> None:
        self._reached, (args, outputs) = position, self._bound[position]
        for output, result in zip(
            outputs, results_of(self.graph.nodes[position], args), strict=True
        ):
            np.copyto(output, result)
        self._reached += 1

    def _interpret(self, inputs: list[Array]) -> list[Array]:
        graph, count = self.graph, len(self._backends) - len(self.graph.results)
        for position, backend in enumerate(self._backends[:count]):
            inputs[position] = backend.run(COPY, inputs[position])  # in the layout of the capture
        memory = {view.buffer: array for view, array in zip(graph.inputs, inputs, strict=True)}
        for self._reached, node in enumerate(graph.nodes):
            memory.update(
                zip((view.buffer for view in node.outputs), evaluate(node, memory), strict=True)
            )
            for buffer in self._dying[self._reached]:
                del memory[buffer]
        self._reached = len(graph.nodes)
        pairs = zip(self._backends[count:], graph.results, strict=True)
        return [backend.run(COPY, array_of(view, memory)) for backend, view in pairs]
