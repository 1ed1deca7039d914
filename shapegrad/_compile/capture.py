"""Records the operations of one run of a function, on tensors that have no data.

Nothing is written, and what the run does on the host is taken back. Since the function may read no
value, it cannot tell.
"""

import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from shapegrad._backends.backend import SAME, Array
from shapegrad._core.abstract import Abstract
from shapegrad._core.context import HostAction, changed
from shapegrad._core.evaluation import Placeholder, no_data
from shapegrad._core.primitive import Call
from shapegrad._core.value import Value
from shapegrad._rules.errors import CompileError, users_line


@dataclass(eq=False, slots=True)
class Var:
    """The data of a tensor, in the record."""

    array: Array = None  # set if no operation makes it: for state, a constant or an example
    is_constant: bool = False  # it is made of nothing but what the function itself wrote out
    may_be_kept: bool = False  # a tensor with this data stays right after the call


class Operation(NamedTuple):
    call: Call
    inputs: list[Any]  # a `Var` for each tensor
    outputs: list[Var]


class HostStep(NamedTuple):
    action: HostAction
    numbers: Var | None


class Capture(Abstract):
    def __init__(self) -> None:
        self.steps: list[Operation | HostStep] = []
        self.dependencies: list[tuple[object, str]] = []
        self.largest_upload = 0
        self._vars: dict[int, tuple[Var, weakref.ref[Array]]] = {}  # by the id of living data
        self._undos: list[Callable[[], None]] = []

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        while self._undos:
            self._undos.pop()()

    def placeholder_for(self, example: Array) -> Array:
        """Data that is given anew on each call."""
        self._add(data := Placeholder(), Var(example))
        return data

    def var(self, data: Array) -> Var:
        if id(data) in self._vars:
            return self._vars[id(data)][0]
        if type(data) is Placeholder:  # from another capture
            raise no_data("compile")
        return self._add(data, Var(data, may_be_kept=True))

    def is_own(self, data: Array) -> bool:
        """Whether a replay would have to renew it."""
        return id(data) in self._vars and not self.var(data).may_be_kept

    def has_leaked(self) -> bool:
        def is_any_alive() -> bool:
            return not all(var.may_be_kept for var, _ in list(self._vars.values()))

        if is_any_alive():
            gc.collect()
        return is_any_alive()

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        primitive = call.primitive
        if primitive.kernel is SAME:
            return [inputs[0]._data]
        operands = [self.var(x._data) if isinstance(x, Value) else x for x in inputs]
        given = [x for x in operands if isinstance(x, Var)]
        if primitive.writes_first and given[0].array is None:
            given[0].is_constant = given[0].may_be_kept = False

        # The function may keep a constant, such as a mask, or a view of a parameter. So those
        # have real data, and are recorded too.
        is_constant = bool(call.outputs) and all(x.is_constant for x in given)
        is_real = is_constant or (primitive.is_view and all(x.may_be_kept for x in given))
        if is_real:
            with changed(interpreter=self.outer):
                arrays = self.outer.evaluate(call, inputs)
            shares = call.backend.xp.may_share_memory
            is_real = is_constant or all(shares(x, inputs[0]._data) for x in arrays)
        if not is_real:
            arrays = super().evaluate(call, inputs)
        outputs = [self._add(x, Var(None, is_constant, is_real)) for x in arrays if x is not None]
        self.steps.append(Operation(call, operands, outputs))
        return arrays

    def add_constant(self, array: Array) -> None:
        self.largest_upload = max(self.largest_upload, array.size)
        self._add(array, Var(array, is_constant=True, may_be_kept=True))

    def on_host(self, action: HostAction) -> Any:
        numbers, undo = action()
        self._undos.append(undo)
        data = None if numbers is None else self.placeholder_for(numbers)
        self.steps.append(HostStep(action, None if data is None else self.var(data)))
        return data

    def depend_on(self, state: object, *names: str) -> None:
        self.dependencies += [(state, name) for name in names]

    def refuse_capture(self, op: str, cause: str) -> NoReturn:
        raise CompileError(f"{op}: inside a compiled function{users_line()}: {cause}")

    def _add(self, data: Array, var: Var) -> Var:
        forget = functools.partial(self._vars.pop, id(data))  # other data may get that id
        self._vars[id(data)] = var, weakref.ref(data, forget)
        return var
