"""What a capture records, and a trial run of it that leaves no trace."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.memory import Backup, arrays_in, back_up, put_back
from shapegrad._backends.observer import Observer
from shapegrad._core.evaluation import evaluate
from shapegrad._core.host import HostAction, Write
from shapegrad._core.primitive import Call
from shapegrad._core.status import DATA
from shapegrad._core.value import new_tensor


@dataclass(eq=False, slots=True)
class Var:
    """The data of a tensor, in the record."""

    array: Array = None  # set if no operation makes it: for state, a constant or an example
    is_constant: bool = False  # it is made of nothing but what the function itself wrote out
    may_be_kept: bool = False  # a tensor with this data is still valid after the call


class Operation(NamedTuple):
    call: Call
    inputs: list[Any]  # a `Var` for each tensor
    outputs: list[Var]

    def run(self, array_of: Callable[[Var], Array]) -> Iterable[tuple[Var, Array]]:
        tensors = [
            new_tensor(array_of(x), spec, DATA) if isinstance(x, Var) else x
            for x, spec in zip(self.inputs, self.call.inputs, strict=True)
        ]
        return zip(self.outputs, evaluate(self.call, tensors), strict=False)


class HostStep(NamedTuple):
    action: HostAction
    numbers: Var | None
    writes: Sequence[Write]  # that it made in the capture


Step: TypeAlias = Operation | HostStep


class Trial(Observer):
    """Runs the steps so far, for a function that needs values in the middle of a capture."""

    def __init__(self) -> None:
        self._arrays: dict[Var, Array] = {}
        self._done = 0
        self._overwritten: Backup = []

    def array_of(self, var: Var) -> Array:
        return self._arrays.get(var, var.array)

    def catch_up(self, steps: Sequence[Step], living: Iterable[Var]) -> None:
        with self:
            for step in steps[self._done :]:
                if isinstance(step, Operation):
                    self._arrays.update(step.run(self.array_of))
        self._done = len(steps)
        self._arrays = {var: self._arrays[var] for var in living if var in self._arrays}

    def run(self, backend: Backend, kernel: Kernel, args: tuple[Any, ...]) -> Array:
        written = arrays_in([args[position] for position in kernel.writes])
        self._overwritten += back_up(written)
        return super().run(backend, kernel, args)

    def undo(self) -> None:
        put_back(self._overwritten)
        self._overwritten.clear()
        self._arrays.clear()
