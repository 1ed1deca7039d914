"""Lowers captured operations to a graph of kernels, by running each once and watching its kernels.

The run is a rehearsal: an optimizer's step is noted and not done, and other writes are taken back.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad._backends.backend import ADD_INTO, ASSIGN, UPLOAD, Array, Backend, Kernel
from shapegrad._backends.memory import (
    ARRAY_TYPES,
    Backup,
    address_of,
    arrays_in,
    back_up,
    owner_of,
    put_back,
)
from shapegrad._backends.observer import Observer
from shapegrad._compile.graph import Buffer, Graph, Node, View
from shapegrad._compile.steps import HostStep, Operation, Step, Var
from shapegrad._core.context import Interpreter
from shapegrad._core.host import HostAction, with_cleanup
from shapegrad._core.storage import plain_array
from shapegrad._ops.arithmetic import ADD
from shapegrad._rules.trees import tree_map


class Action(NamedTuple):
    do: HostAction
    writes_before: int  # how many nodes that write state come before it


def lower(
    steps: Sequence[Step], inputs: Sequence[Var], results: Sequence[Var]
) -> tuple[Graph, list[Action]]:
    """The graph's inputs are these, and then the numbers of the actions."""
    builder, actions, returned = _GraphBuilder(), [], set(results)
    arrays = {var: builder.add_input(var.array) for var in inputs}
    operations = (step for step in steps if isinstance(step, Operation))
    last_uses = {var: op.outputs for op in operations for var in _vars_of(op)}

    def array_of(var: Var) -> Array:
        if var.is_constant and var.array is not None:
            builder.add_constant(var.array)
        return arrays.get(var, var.array)

    def rehearse() -> None:
        with Interpreter(), builder:
            for step in steps:
                if isinstance(step, HostStep):
                    actions.append(Action(step.action, builder.writes))
                    if step.numbers is not None:
                        builder.add_input(step.numbers.array)
                    continue
                arrays.update(step.run(array_of))
                for var in _vars_of(step):
                    if last_uses[var] is step.outputs and var not in returned:
                        arrays.pop(var, None)
            arrays.update({var: plain_array(array_of(var)) for var in results})

    with_cleanup(rehearse, builder.undo)
    outputs = tuple(builder.view(array_of(var)) for var in results)
    return Graph(tuple(builder.inputs), builder.nodes, outputs), actions


def _vars_of(operation: Operation) -> list[Var]:
    return [x for x in (*operation.inputs, *operation.outputs) if isinstance(x, Var)]


class _GraphBuilder(Observer):
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[View] = []
        self.writes = 0  # of state
        self._buffers: dict[int, tuple[Buffer, int, weakref.ref[Array]]] = {}  # and its address
        self._scalars: dict[object, Array] = {}
        self._overwritten: Backup = []

    def undo(self) -> None:
        put_back(self._overwritten)

    def add_input(self, array: Array) -> Array:
        """Registers an input of the graph. The array must be new, and must span all of its
        memory."""
        self.inputs.append(self._add(array, Buffer("input", array.nbytes)))
        return array

    def add_constant(self, array: Array) -> None:
        if id(owner_of(array)) not in self._buffers:
            self._add(array, Buffer("constant", array.nbytes, array))

    def view(self, array: Array) -> View:
        owner = owner_of(array)
        if id(owner) not in self._buffers:
            self._add(owner, Buffer("state", owner.nbytes, owner))
        buffer, address, _ = self._buffers[id(owner)]
        return View.of(buffer, 0 if array is owner else address_of(array) - address, array)

    def run(self, backend: Backend, kernel: Kernel, args: tuple[Any, ...]) -> Array:
        if kernel is UPLOAD:
            array, (host,) = super().run(backend, kernel, args), args
            if not host.shape:  # a fused kernel has room for only so many inputs
                array = self._scalars.setdefault((backend, host.dtype, host.tobytes()), array)
            self.add_constant(array)
            return array
        node = Node(backend, kernel, tree_map(self.view, args, tuple(ARRAY_TYPES)), ())
        self.writes += node.writes_state
        if node.writes_state and kernel is ASSIGN:  # a later check may need the value
            self._overwritten += back_up(args[:1])
        is_skipped = node.writes_state and kernel is not ASSIGN
        result = None if is_skipped else super().run(backend, kernel, args)
        if kernel.writes:
            self.nodes.append(self._without_write(node, args[0]) or node)
            return result

        arrays = arrays_in(result)
        if not kernel.is_check and all(id(owner_of(x)) in self._buffers for x in arrays):
            return result  # a view, or a fused kernel that was declined
        outputs = []
        for position, array in enumerate(arrays):
            owner = owner_of(array)
            is_whole = owner.nbytes == array.nbytes and address_of(owner) == address_of(array)
            if not is_whole or id(owner) in self._buffers or min(array.strides, default=0) < 0:
                arrays[position] = array = backend.xp.array(array, order="C")
            outputs.append(self._add(array, Buffer("temporary", array.nbytes)))
        self.nodes.append(Node(backend, kernel, node.args, tuple(outputs)))
        return tuple(arrays) if isinstance(result, tuple) else arrays[0] if arrays else result

    def _add(self, array: Array, buffer: Buffer) -> View:
        owner = owner_of(array)
        forget = functools.partial(self._buffers.pop, id(owner))  # another array may get that id
        self._buffers[id(owner)] = buffer, address_of(array), weakref.ref(owner, forget)
        return View.of(buffer, 0, array)

    def _without_write(self, node: Node, total: Array) -> Node | None:
        """A gradient that is added to as a whole becomes a plain sum, which passes understand."""
        target = node.args[0]
        if node.kernel is not ADD_INTO or node.writes_state or not target.is_contiguous:
            return None
        if target.size * target.dtype.itemsize != target.buffer.nbytes:
            return None
        output = self._add(total, Buffer("temporary", total.nbytes))
        assert ADD.kernel is not None
        return Node(node.backend, ADD.kernel, node.args, (output,))
