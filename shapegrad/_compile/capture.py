"""Records the operations of one run of a function, which make tensors that have no data.

Nothing is written, and what the run does on the host is taken back. Since the function may read no
value, it cannot tell.
"""

import functools
import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from shapegrad._backends.backend import SAME, Array
from shapegrad._compile.callbacks import CALLBACK, Callback
from shapegrad._compile.places import Item
from shapegrad._compile.steps import HostStep, Operation, Step, Trial, Var
from shapegrad._compile.survey import Survey
from shapegrad._compile.watching import Watch
from shapegrad._core.abstract import Abstract
from shapegrad._core.bind import bind_several
from shapegrad._core.context import Interpreter, changed
from shapegrad._core.evaluation import Placeholder, no_data, shares_memory
from shapegrad._core.gradients import GradientStore
from shapegrad._core.host import HostAction, Write, apply, replaced_by, reverse_of
from shapegrad._core.primitive import Call
from shapegrad._core.status import NO_GRAD
from shapegrad._core.storage import Narrow
from shapegrad._core.tape import Node, tick
from shapegrad._core.value import Value
from shapegrad._rules.errors import CompileError, users_line
from shapegrad._rules.trees import tree_leaves


class Capture(Abstract):
    def __init__(self, watch: Watch) -> None:
        self.steps: list[Step] = []
        self.dependencies: dict[tuple[int, str], Item] = {}  # of the library's own state
        self.callbacks: list[Callback] = []
        self.refusal: CompileError | None = None  # the latest, in case the function catches it
        self._watch, self._start, self._trial = watch, tick(), Trial()
        self._vars: dict[int, tuple[Var, weakref.ref[Array]]] = {}  # by the id of living data
        self._inputs: set[Var] = set()
        self._undos: list[Write] = []
        self._is_final = False

    def undo(self) -> None:
        """Takes back what the run did on the host. It may be called again."""
        if not self._is_final:
            apply(reversed(self._undos))
            self._trial.undo()

    def run_so_far(self) -> None:
        """The function has raised, so what it did before that must happen, as in eager code."""
        if any(isinstance(step, HostStep) for step in self.steps):  # or nothing is written
            with Interpreter():
                self._trial.catch_up(self.steps, ())
            self._is_final = True

    def add_input(self, data: Array, example: Array) -> Var:
        """Registers data that is an input of the graph, and so differs from call to call."""
        self._inputs.add(var := self._add(data, Var(example)))
        return var

    def var(self, data: Array) -> Var:
        if id(data) in self._vars:
            return self._vars[id(data)][0]
        if type(data) is Placeholder:  # from another capture
            raise no_data("compile")
        if type(data) is Narrow:  # its values move when it is unfrozen or written
            self.depend_on(data.whole, "array")
        return self._add(data, Var(data, may_be_kept=True))

    def is_own(self, data: Array) -> bool:
        """Whether the data belongs to this call alone, so that a replay would compute it again."""
        return id(data) in self._vars and not self.var(data).may_be_kept

    def has_leaked(self) -> bool:
        def is_any_alive() -> bool:
            living = (var for var, _ in list(self._vars.values()))
            return not all(var.may_be_kept or var in self._inputs for var in living)

        if is_any_alive():
            gc.collect()
        return is_any_alive()

    def evaluate(self, call: Call, inputs: Sequence[Any]) -> Sequence[Array]:
        primitive = call.primitive
        if primitive.kernel is SAME:
            return [inputs[0]._array]
        operands = [self.var(x._array) if isinstance(x, Value) else x for x in inputs]
        given = [x for x in operands if isinstance(x, Var)]
        if primitive.writes_first and given[0].array is None:
            given[0].is_constant = given[0].may_be_kept = False

        # The function may keep a constant, such as a mask, or a view of a parameter. So those
        # have real data, and are recorded too.
        is_constant = bool(call.outputs) and all(x.is_constant for x in given)
        is_constant &= primitive is not CALLBACK
        is_real = is_constant or (primitive.is_view and all(x.may_be_kept for x in given))
        if is_real:
            with changed(interpreter=self.outer):
                arrays = self.outer.evaluate(call, inputs)
            is_real = is_constant or all(
                shares_memory(call.backend, x, inputs[0]._array) for x in arrays
            )
        if not is_real:
            arrays = super().evaluate(call, inputs)
        outputs = [self._add(x, Var(None, is_constant, is_real)) for x in arrays if x is not None]
        self.steps.append(Operation(call, operands, outputs))
        return arrays

    def differentiate(self, node: Node, grads: GradientStore) -> None:
        """A node that was recorded before this call can be replayed only until it is released or
        its input is written, so the capture depends on both."""
        if node.sequence < self._start:
            if not node.is_reusable or node.is_custom:
                self._watch.survey.add_doubt(f"it differentiates {node.name}, which ran before it")
            self.depend_on(node, "backward")
            for version in node.versions:
                self.depend_on(version, "written")
        super().differentiate(node, grads)

    def add_constant(self, array: Array) -> None:
        self._add(array, Var(array, is_constant=True, may_be_kept=True))

    def on_host(self, action: HostAction) -> Any:
        numbers, writes = self._watch.paused(action)
        self._apply(writes)
        data = None if numbers is None else Placeholder()
        var = None if data is None else self._add(data, Var(numbers))
        self.steps.append(HostStep(action, var, writes))
        return data

    def atomically(self, action: HostAction, work: Callable[[Any], None]) -> None:
        """Records an optimizer's step. Its schedules are the user's code, which every replay
        calls."""
        work(self._watch.paused(lambda: self.on_host(action), self._watch.survey.schedules()))

    def call_user(self, name: str, function: Callable[..., Any], *args: object) -> Any:
        """It is captured like any other code, unless it reads a value. Then what it has done so
        far is taken back, and it is called again, with values."""
        steps, undos, refusal = len(self.steps), len(self._undos), self.refusal
        before = self._watch.paused(lambda: Survey([function], ran=()))
        try:
            return function(*args)
        except CompileError as error:
            if error is not self.refusal or not tree_leaves(args, Value):
                raise
        self.refusal = refusal
        self._watch.paused(lambda: before.take_back(before.places.values()))
        apply(reversed(self._undos[undos:]))
        self.steps[steps:] = filter(_makes_constants, self.steps[steps:])
        callback, tensors = Callback(name, function, args), tree_leaves(args, Value)
        calls = function, callback.args
        return self._watch.paused(lambda: self._call_back(callback, tensors), calls)

    def _call_back(self, callback: Callback, tensors: Sequence[Value]) -> Any:
        inputs, name = [self.var(x._array) for x in tensors], callback.name
        with changed(interpreter=self.outer):
            with Interpreter():
                self._trial.catch_up(self.steps, [var for var, _ in list(self._vars.values())])
            with _InPython(self, name):
                results = callback.call([*map(self._trial.array_of, inputs)])
        callback.first = [x._array for x in results if x is not None]
        self.callbacks.append(callback)
        with changed(grad_mode=NO_GRAD):
            outputs = iter(bind_several(CALLBACK, *tensors, name=name, callback=callback))
        return [None if x is None else next(outputs) for x in results]

    def depend_on(self, state: object, *names: str) -> None:
        for name in names:
            if (id(state), name) not in self.dependencies:
                earlier = (x for owner, key, x in self._undos if owner is state and key == name)
                value = next(earlier, getattr(state, name))
                self.dependencies[id(state), name] = Item(getattr, state, name, name, value)

    def refuse_capture(self, op: str, cause: str) -> NoReturn:
        self.refusal = CompileError(f"{op}: inside a compiled function{users_line()}: {cause}")
        raise self.refusal

    def _apply(self, writes: Sequence[Write]) -> None:
        self._undos += reverse_of(writes, replaced_by(writes))
        apply(writes)

    def _add(self, data: Array, var: Var) -> Var:
        forget = functools.partial(self._vars.pop, id(data))  # other data may get that id
        self._vars[id(data)] = var, weakref.ref(data, forget)
        return var


class _InPython(Interpreter):
    """A callback runs eagerly. A replay could not keep its draws or writes in their order."""

    def __init__(self, capture: Capture, name: str) -> None:
        self._capture, self._name = capture, name

    def on_host(self, action: HostAction) -> Any:
        capture = self._capture
        capture._watch.survey.add_doubt(f"{self._name} reads values, and draws or writes too")
        numbers, writes = action()
        capture._apply(writes)
        capture.steps.append(HostStep(action, None, writes))
        return numbers


def _makes_constants(step: Step) -> bool:
    return isinstance(step, Operation) and any(var.may_be_kept for var in step.outputs)
