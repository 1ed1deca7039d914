"""Watches one run of a function, and writes down its kernels.

The run is a rehearsal: an optimizer's step is noted and not done, and whatever else it writes, or
does on the host, is taken back. Since the function may read no value, it cannot tell.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

from shapegrad._backends.backend import ADD_INTO, ASSIGN, UPLOAD, Array, Backend, Kernel
from shapegrad._backends.memory import ARRAY_TYPES, address_of, arrays_in, owner_of
from shapegrad._backends.observer import HostAction, Observer, current
from shapegrad._compile.graph import Buffer, Node, View, mapped
from shapegrad._ops.arithmetic import ADD
from shapegrad._rules.errors import CompileError, users_line


class Action(NamedTuple):
    do: HostAction
    writes_before: int  # how many nodes that write state come before it


class Capture(Observer):
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: list[View] = []  # the arguments, and then the numbers of the actions
        self.actions: list[Action] = []
        self.dependencies: list[tuple[object, str]] = []
        self._buffers: dict[int, tuple[Buffer, int, weakref.ref[Array]]] = {}  # and its address
        self._fixed: set[Buffer] = set()  # the same on every call
        self._undos: list[Callable[[], None]] = []
        self._writes = 0
        self.largest_upload = 0

    def __enter__(self) -> Self:
        current.capture = self
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        current.capture = None
        while self._undos:
            self._undos.pop()()

    def add_input(self, array: Array) -> None:
        """It must be all of its memory, and new."""
        self.inputs.append(self._add(array, Buffer("input", array.nbytes)))

    def view(self, array: Array) -> View:
        owner = owner_of(array)
        if id(owner) not in self._buffers:
            self._add(owner, Buffer("state", owner.nbytes, owner))
        buffer, address, _ = self._buffers[id(owner)]
        return View.of(buffer, 0 if array is owner else address_of(array) - address, array)

    def has_leaked(self) -> bool:
        """Whether something still holds a value that a replay would have to renew."""

        def is_any_alive() -> bool:
            alive = [entry[0] for entry in list(self._buffers.values())]
            return any(x.kind != "state" and x not in self._fixed for x in alive)

        return is_any_alive() and (gc.collect(), is_any_alive())[1]

    def is_own(self, array: Array) -> bool:
        """Whether the run made it, from something that may change."""
        buffer, *_ = self._buffers.get(id(owner_of(array)), [None])
        return buffer is not None and buffer.kind != "state" and buffer not in self._fixed

    def run(self, backend: Backend, kernel: Kernel, args: tuple[Any, ...]) -> Array:
        if kernel is UPLOAD:
            array = super().run(backend, kernel, args)
            self.largest_upload = max(self.largest_upload, array.size)
            self._fixed.add(self._add(array, Buffer("constant", array.nbytes, array)).buffer)
            return array
        node = Node(backend, kernel, mapped(self.view, args, tuple(ARRAY_TYPES)), ())
        self._writes += node.writes_state
        if node.writes_state and kernel is ASSIGN:  # a later check may need the value
            self._undos.append(functools.partial(backend.xp.copyto, args[0], args[0].copy()))
        is_skipped = node.writes_state and kernel is not ASSIGN
        result = None if is_skipped else super().run(backend, kernel, args)
        if kernel.writes:
            self._fixed -= node.written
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
        if all(view.buffer in self._fixed for view in node.inputs):
            self._fixed.update(view.buffer for view in outputs)
        self.nodes.append(Node(backend, kernel, node.args, tuple(outputs)))
        return tuple(arrays) if isinstance(result, tuple) else arrays[0] if arrays else result

    def on_host(self, action: HostAction) -> Any:
        numbers, undo = action()
        self._undos.append(undo)
        self.actions.append(Action(action, self._writes))
        if numbers is not None:
            self.add_input(numbers)
        return numbers

    def depend_on(self, state: object, *names: str) -> None:
        self.dependencies += [(state, name) for name in names]

    def refuse(self, op: str, cause: str) -> NoReturn:
        raise CompileError(f"{op}: inside a compiled function{users_line()}: {cause}")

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
        return Node(node.backend, ADD, node.args, (output,))
