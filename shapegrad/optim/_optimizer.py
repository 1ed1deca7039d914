"""What the optimizers share: finding parameters, checking gradients, and keeping state."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.cpu import CPU
from shapegrad._core.bind import EAGER, bind
from shapegrad._core.context import changed, context
from shapegrad._core.host import Write
from shapegrad._core.spec import spec_of
from shapegrad._core.status import PLAIN
from shapegrad._core.tape import VersionCounter, mark_written
from shapegrad._core.value import new_tensor
from shapegrad._ops import arguments
from shapegrad._ops.create import filled_like
from shapegrad._rules.dtypes import f64
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn import _hidden
from shapegrad.nn._module import AnyParameter, Module
from shapegrad.nn._state import Parameter
from shapegrad.optim._update import update_primitive

Rate: TypeAlias = float | Callable[[int], float]  # or a schedule: a function of the steps taken
Unused: TypeAlias = Literal["error", "skip"]


class Group:
    """Parameters with a learning rate or a weight decay of their own.

    They may also be inside a module that the optimizer is given, as in
    `AdamW([model, Group(biases, weight_decay=0)])`. Both can be set.
    """

    def __init__(
        self,
        params: Module | AnyParameter | Iterable[Module | AnyParameter],
        lr: Rate | None = None,
        weight_decay: float | None = None,
    ) -> None:
        self._sources = _listed("Group", params)
        self._lr: Rate | None = None
        self._weight_decay: float | None = None
        self.lr, self.weight_decay = lr, weight_decay

    @property
    def lr(self) -> Rate | None:
        context.interpreter.depend_on(self, "_lr")
        return self._lr

    @lr.setter
    def lr(self, value: Rate | None) -> None:
        is_number = value is not None and not callable(value)
        _set(self, "_lr", _checked("Group", "lr", value) if is_number else value)

    @property
    def weight_decay(self) -> float | None:
        context.interpreter.depend_on(self, "_weight_decay")
        return self._weight_decay

    @weight_decay.setter
    def weight_decay(self, value: float | None) -> None:
        checked = None if value is None else _checked("Group", "weight_decay", value)
        _set(self, "_weight_decay", checked)


def _set(owner: "Group | Optimizer", name: str, value: object) -> None:
    """A compiled function sets it on every call, in its turn among the steps."""
    context.interpreter.on_host(lambda: (None, [(owner, name, value)]))


Trainable: TypeAlias = Module | AnyParameter | Group | Iterable[Module | AnyParameter | Group]
Batches: TypeAlias = dict[tuple[Backend, Group | None], tuple[list[AnyParameter], list[AnyTensor]]]


@dataclass(slots=True)
class ParameterState:
    arrays: list[Array]
    steps: int = 0


class Optimizer:
    """The base of the optimizers, for annotations.

    A trainable parameter that has no gradient is an error. With `unused="skip"` it is left alone,
    and no state is kept for it.
    """

    # kernel(weights, grads, states, numbers, *settings) updates them in place. The numbers are on
    # the host: the learning rate, the weight decay, and each parameter's count of steps.
    _kernel: ClassVar[Kernel]
    _settings: tuple[float | bool, ...]
    _state_names: list[str]  # of the arrays that are kept for each parameter, as PyTorch has them

    def __init__(self, params: Trainable, lr: Rate, weight_decay: float, unused: Unused) -> None:
        self._name = type(self).__name__
        context.interpreter.refuse_capture(
            self._name, "a replay would keep its state. Make the optimizer outside"
        )
        if unused not in ("error", "skip"):
            raise ValueError(f"{self._name}: unused must be 'error' or 'skip', got {unused!r}")
        self._steps = 0
        self._lr: Rate = 0.0
        self._states: dict[AnyParameter, ParameterState] = {}
        self._unused, self._weight_decay = unused, self._checked("weight_decay", weight_decay)
        self.lr = lr
        given = _listed(self._name, params, Group)
        self._groups = [x for x in given if isinstance(x, Group)]
        self._sources = [x for x in given if not isinstance(x, Group)]
        sources = [*self._sources, *(x for group in self._groups for x in group._sources)]
        modules = [x for x in sources if isinstance(x, Module)]
        known = [*sources, *(x for module in modules for _, x in module._find())]
        for module in modules:
            _hidden.check(module, known)
        if not self._parameters():
            raise ValueError(f"{self._name}: there are no parameters: wrap tensors in nn.Parameter")

    @property
    def lr(self) -> float:
        """The learning rate of the next step. It can be set, to a number or a schedule; a group
        that has its own keeps that."""
        context.interpreter.depend_on(self, "_lr", *["_steps"] * callable(self._lr))
        return self._now(self._lr)

    @lr.setter
    def lr(self, value: Rate) -> None:
        self._now(value)
        _set(self, "_lr", value if callable(value) else float(value))

    @property
    def steps(self) -> int:
        """How many have been taken. A checkpoint keeps the count."""
        context.interpreter.depend_on(self, "_steps")
        return self._steps

    def step(self, grads: Gradients) -> None:
        """Updates every parameter that is trainable now. If one has no gradient, none changes.

        An interrupt, such as Ctrl-C, leaves the step wholly taken or not taken at all.
        """
        batches = self._matched(grads)

        # Whatever can fail comes before the first write: a schedule, or running out of memory.
        states = [[*map(self._state_of, parameters)] for parameters, _ in batches.values()]
        versions = [x._version for parameters, _ in batches.values() for x in parameters]
        groups = [group for _, group in batches]
        context.interpreter.depend_on(self, "_states", "_sources", "_groups")
        spec = spec_of((2 * len(groups) + len(versions),), f64, CPU)

        def update(host: Array) -> None:
            numbers, start = new_tensor(host, spec, PLAIN), 0
            for (parameters, gradients), own in zip(batches.values(), states, strict=True):
                arrays = [
                    new_tensor(array, parameter._spec, PLAIN)
                    for parameter, state in zip(parameters, own, strict=True)
                    for array in state.arrays
                ]
                settings = start, len(parameters), self._settings
                inputs = *parameters, *gradients, *arrays, numbers
                bind(update_primitive(self._kernel), *inputs, settings=settings)
                start += 2 + len(parameters)

        advance = functools.partial(self._advance, groups, states, versions)
        context.interpreter.atomically(advance, update)

    def _matched(self, grads: Gradients) -> Batches:
        """The trainable parameters and their gradients, by device and group."""
        if not isinstance(grads, Gradients):
            raise TypeError(f"{self._name}.step: pass the gradients, as in step(loss.backward())")
        batches: Batches = {}
        missing = []
        for parameter, (place, group) in self._parameters().items():
            if not parameter.requires_grad:
                continue
            grad = grads._store.get(parameter._id)
            if grad is None:
                listed = f"parameter {place} of shape {parameter.shape}"
                missing.append(place if isinstance(place, str) else listed)
                continue
            key = grad._spec.backend, group
            parameters, gradients = batches.get(key) or batches.setdefault(key, ([], []))
            parameters.append(parameter)
            gradients.append(grad)
        if missing and self._unused == "error":
            raise TapeError(
                f"{self._name}.step: no gradient reached {', '.join(missing)}, and nothing was "
                "changed. If that is meant, freeze them or pass unused='skip' to the optimizer"
            )
        return batches

    def _advance(
        self,
        groups: list[Group | None],
        states: list[list[ParameterState]],
        versions: list[VersionCounter],
    ) -> tuple[Array, list[Write]]:
        """Each kernel's numbers, one after another, and the writes that count the step."""
        numbers: list[float] = []
        writes = mark_written(versions)
        writes.append((self, "_steps", self._steps + 1))
        for group, own in zip(groups, states, strict=True):
            numbers += self._rates(group)
            for state in own:
                numbers.append(steps := state.steps + 1)
                writes.append((state, "steps", steps))
        return np.array(numbers, np.float64), writes

    def _rates(self, group: Group | None) -> tuple[float, float]:
        """The learning rate and the weight decay."""
        lr = self._lr if group is None or group._lr is None else group._lr
        lr = self._now(lr) if callable(lr) else lr  # a number was checked when it was set
        if group is None or group._weight_decay is None:
            return lr, self._weight_decay
        return lr, group._weight_decay

    def _now(self, lr: Rate) -> float:
        return self._checked("lr", lr(self._steps) if callable(lr) else lr)

    def _parameters(self) -> dict[AnyParameter, tuple[str | int, Group | None]]:
        """Each once, with its name or position. A module is searched anew, in case it changed."""
        found: dict[AnyParameter, tuple[str | int, Group | None]] = {}
        for group in (None, *self._groups):
            for index, source in enumerate(self._sources if group is None else group._sources):
                named = (
                    source.named_parameters() if isinstance(source, Module) else [(index, source)]
                )
                for name, parameter in named:
                    place, earlier = found.get(parameter, (name, None))
                    if earlier is not None and earlier is not group:
                        raise ValueError(
                            f"{self._name}: parameter {place} is in two groups: keep one"
                        )
                    found[parameter] = place, group
        return found

    def _state_of(self, parameter: AnyParameter) -> ParameterState:
        state = self._states.get(parameter)
        if state is None:
            with changed(interpreter=EAGER):  # the state outlives a capture
                arrays = [filled_like(self._name, parameter, 0)._array for _ in self._state_names]
            state = self._states[parameter] = ParameterState(arrays)
        return state

    def _checked(self, name: str, value: float, below: float = math.inf) -> float:
        return _checked(self._name, name, value, below)


def _checked(op: str, name: str, value: Any, below: float = math.inf) -> float:
    number = arguments.number(op, name, value)
    if not 0 <= number < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{op}: {name} must be at least 0 and {limit}, got {number}")
    return number


def _listed(op: str, params: object, *others: type) -> list[Any]:
    is_several = isinstance(params, Iterable) and not isinstance(params, Module | Tensor)
    sources = list(params) if is_several and isinstance(params, Iterable) else [params]
    for source in sources:
        if not isinstance(source, (Module, Parameter, *others)):
            fix = "wrap a tensor in nn.Parameter"
            if isinstance(source, dict):
                fix = "write optim.Group(params, lr=...)"
            raise TypeError(
                f"{op}: expected modules or parameters, got {type(source).__name__}: {fix}"
            )
    return sources
