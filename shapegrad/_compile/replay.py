"""Runs an optimised graph: in native code if it is all on `Cpu`, and otherwise kernel by kernel."""

import itertools
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapegrad._backends import cpu
from shapegrad._backends.backend import COPY, Array, Backend
from shapegrad._backends.memory import arrays_in, back_up, put_back
from shapegrad._backends.observer import current
from shapegrad._compile.callbacks import PYTHON
from shapegrad._compile.evaluation import arguments_of, array_of, evaluate, results_of
from shapegrad._compile.graph import Buffer, Graph, Node, View
from shapegrad._compile.lowering import Action
from shapegrad._compile.passes.memory import last_uses, plan_memory
from shapegrad._core.host import Write, apply, replaced_by, reverse_of, uninterrupted
from shapegrad._rules.trees import tree_map

_Undo: TypeAlias = tuple[Sequence[Write], list[object]]  # with the values that they replaced

_PAGE = 4096
_STARTED = (None,)


class _Binding(NamedTuple):
    """A graph whose views are arrays in the arena."""

    program: Any
    nodes: list[tuple[Any, ...]]  # the arguments and the outputs of each


class Arena:
    """Memory that the captures of one function share, since they never run at once.

    When it grows, every replay lets go of the old memory, and binds to the new on its next call.
    """

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        self._users: weakref.WeakSet[Replay] = weakref.WeakSet()

    def memory_for(self, replay: "Replay") -> Array:
        nbytes = replay.plan.nbytes
        if self._bytes.size <= nbytes:
            for user in self._users:
                user.unbind()
            # Spare room makes this rare where shapes keep growing, and is not touched until used.
            spare = self._bytes.size // 4
            memory = cpu.new_bytes(nbytes + spare + 2 * _PAGE)
            self._bytes = memory[-memory.ctypes.data % _PAGE :]
        self._users.add(replay)
        return self._bytes


def _only_returned(graph: Graph, in_python: Sequence[Node]) -> Iterator[tuple[int, int]]:
    """Each node whose last output is one large result and nothing else, with that result's place.
    The results get their memory only once the replay has left Python for the last time."""
    uses = Counter(view.buffer for view in graph.results)
    places = {
        view.buffer: place
        for place, view in enumerate(graph.results)
        if view.size * view.dtype.itemsize == view.buffer.nbytes >= _PAGE and view.is_contiguous
    }
    for position, node in reversed(list(enumerate(graph.nodes))):
        if in_python and node is in_python[-1]:
            return
        for view in node.outputs[-1:]:
            is_alone = uses[view.buffer] == 1 and graph.readers[view.buffer] == [None]
            if is_alone and view.is_contiguous and view.buffer in places:
                yield position, places[view.buffer]


class Replay:
    """A call that is interrupted before its first write of state stops there. One that is
    interrupted later goes on to its end, so each method can resume from where it stopped."""

    def __init__(
        self, graph: Graph, actions: Sequence[Action], backends: Sequence[Backend], arena: Arena
    ) -> None:
        """`backends` are those of the arguments, and then those of the results."""
        self.graph, self.plan, self.actions = graph, plan_memory(graph), actions
        self.in_python: list[Node] = []  # the nodes for which a native replay returns to Python
        self._backends, self._dying = backends, last_uses(graph)
        self._writes = [0, *itertools.accumulate(node.writes_state for node in graph.nodes)]
        self._done = 0  # how many nodes of this call are known to have run
        self._stops: list[Any] = []  # `None` as each native run starts, and then its outcome
        self._memory: dict[Buffer, Array] = {}
        self.has_written = False  # in the latest call that failed
        self._arena = arena
        self._binding: _Binding | None = None
        used = {*backends, *(node.backend for node in graph.nodes)}
        self.is_native = cpu.IS_NATIVE and used <= {cpu.CPU}
        if self.is_native:
            self._bind()

    def unbind(self) -> None:
        self._binding = None

    def __call__(self, inputs: list[Array], actions: Sequence[Action]) -> Sequence[Array]:
        """If it fails, the counts of steps and of draws are left as eager code would leave them."""
        undos: list[_Undo] = []
        try:
            for action in actions:
                numbers, writes = action.do()
                undos.append((writes, replaced_by(writes)))
                apply(writes)
                if numbers is not None:
                    inputs.append(numbers)
            if self.is_native and current.observer is None:
                binding = self._binding or self._bind()
                return uninterrupted(lambda: self._run_natively(binding, inputs), self._may_resume)
            self._load(inputs)
            return uninterrupted(self._interpret, self._may_resume)
        except BaseException:
            uninterrupted(lambda: self._take_back(actions, undos))
            raise
        finally:
            self._done, self._stops, self._memory = 0, [], {}

    def _reached(self) -> int:
        """The first node that has not run."""
        stop = self._stops[-1] if self._stops else None
        if stop is None or type(stop) is int:
            return max(self._done, stop or 0)
        return len(self.graph.nodes)

    def _may_resume(self) -> bool:
        """Whether an interrupted call should run to its end. It never does after native code has
        failed, or inside the user's own code, which may not terminate."""
        nodes, reached = self.graph.nodes, self._reached()
        has_failed = bool(self._stops) and self._stops[-1] is None
        if has_failed or (reached < len(nodes) and nodes[reached].kernel is PYTHON):
            return False
        return self._may_have_written(reached)

    def _may_have_written(self, reached: int) -> bool:
        """Whether that node, or one before it, writes state."""
        return self._writes[min(reached + 1, len(self.graph.nodes))] > 0

    def _take_back(self, actions: Sequence[Action], undos: list[_Undo]) -> None:
        reached = self._reached()
        self.has_written = self._may_have_written(reached)
        if reached < len(self.graph.nodes) or not self._writes[reached]:
            for action, undo in reversed(list(zip(actions, undos, strict=False))):
                if action.writes_before >= self._writes[reached]:
                    apply(reverse_of(*undo))

    def _bind(self) -> _Binding:
        graph, arena = self.graph, self._arena.memory_for(self)

        def placed(view: View) -> Array:
            start = self.plan.offsets.get(view.buffer)
            return array_of(view, {}) if start is None else view.within(arena, start)

        bound = [tree_map(placed, (node.args, node.outputs), View) for node in graph.nodes]
        program = cpu.new_program(*tree_map(placed, (graph.inputs, graph.results), View))
        in_python = []
        for node, (args, outputs) in zip(graph.nodes, bound, strict=True):
            floats = node.kernel.name not in cpu.FUSIBLE or any(
                x.dtype.kind == "f" for x in node.inputs
            )
            if not program.add(node.kernel.native_name, args, outputs) or not floats:
                in_python.append(node)
        for position, result in _only_returned(graph, in_python):
            program.write_directly(position, result)
        self.in_python, self._binding = in_python, _Binding(program, bound)
        return self._binding

    def _run_natively(self, binding: _Binding, inputs: Sequence[Array]) -> Sequence[Array]:
        try:
            return self._run_program(binding, inputs)
        except TypeError:
            if self._stops != [None]:
                raise
        # The program refused to start, because an argument from `from_dlpack` is misaligned, or
        # is a view of a parameter that is held in 16 bits.
        self._stops.clear()
        return self._run_program(binding, [x.copy() for x in inputs])

    def _run_program(self, binding: _Binding, inputs: Sequence[Array]) -> Sequence[Array]:
        stops = self._stops
        while not stops or type(stops[-1]) is int:
            if stops and self._done <= stops[-1]:
                self._done = stops[-1]
                self._run_in_python(binding, self._done)
            # No bytecode runs between the start, the run and the note of its outcome.
            run = map(binding.program.run, (self._done,), (() if stops else inputs,))
            stops.extend(itertools.chain(_STARTED, run))
        results: Sequence[Array] = stops[-1]
        return results

    def _run_in_python(self, binding: _Binding, position: int) -> None:
        node, (args, outputs) = self.graph.nodes[position], binding.nodes[position]
        if node.written:
            return self._write(node, args)
        buffers = [view.buffer for view in node.outputs]
        if not buffers or buffers[0] not in self._memory:  # an output may overwrite an input
            self._memory = dict(zip(buffers, results_of(node, args), strict=True))
        for output, result in zip(outputs, self._memory.values(), strict=True):
            np.copyto(output, result)
        self._done = position + 1
        return None

    def _load(self, inputs: list[Array]) -> None:
        count = len(self._backends) - len(self.graph.results)
        for position, backend in enumerate(self._backends[:count]):
            inputs[position] = backend.run(COPY, inputs[position])  # in the layout of the capture
        self._memory = {x.buffer: array for x, array in zip(self.graph.inputs, inputs, strict=True)}

    def _interpret(self) -> list[Array]:
        graph, memory = self.graph, self._memory
        for position in range(self._done, len(graph.nodes)):
            node = graph.nodes[position]
            if node.written:
                self._write(node, arguments_of(node, memory))
            else:
                buffers = (view.buffer for view in node.outputs)
                memory.update(zip(buffers, evaluate(node, memory), strict=True))
                self._done = position + 1
            for buffer in self._dying[position]:
                del memory[buffer]
        pairs = zip(self._backends[-len(graph.results) :], graph.results, strict=False)
        return [backend.run(COPY, array_of(view, memory)) for backend, view in pairs]

    def _write(self, node: Node, args: tuple[Any, ...]) -> None:
        """Runs a node that writes. If it could be run again, it must first be taken back."""
        position, saved = self._done, []
        if self._writes[position + 1] and not node.kernel.is_resumable:
            saved = back_up(arrays_in([args[at] for at in node.kernel.writes]))
        try:
            results_of(node, args)
            self._done = position + 1
        except BaseException:
            if self._done == position:
                put_back(saved)
            raise
