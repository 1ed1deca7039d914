"""What the optimizers share: finding parameters, checking gradients, and keeping state."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._backends.cpu import CPU
from shapegrad._backends.devices import device_of
from shapegrad._core.batched import is_batched
from shapegrad._core.bind import EAGER, bind
from shapegrad._core.context import changed, context
from shapegrad._core.host import Write
from shapegrad._core.spec import TensorSpec, spec_of
from shapegrad._core.status import DATA, PLAIN
from shapegrad._core.tape import VersionCounter, mark_written
from shapegrad._core.value import new_tensor
from shapegrad._ops import arguments
from shapegrad._ops.create import filled_like
from shapegrad._ops.rows import DenseRows, RowGradient
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.dtypes import f64
from shapegrad._rules.errors import ShapeError, TapeError, warn
from shapegrad._rules.shapes import show
from shapegrad._tensor.gradients import Gradient, Gradients, dense
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn import _hidden
from shapegrad.nn._module import AnyParameter, Module
from shapegrad.nn._state import Parameter
from shapegrad.optim import _custom
from shapegrad.optim._custom import Step
from shapegrad.optim._update import update_primitive

__all__ = ["Group", "Optimizer", "Rate", "Trainable"]

Rate: TypeAlias = float | Callable[[int], float]
"""A learning rate, which is a number or a schedule: a function of the steps taken so far.

>>> halving: optim.Rate = lambda steps: 0.5**steps
>>> optim.SGD(nn.Linear(3, 2), lr=halving).lr
1.0
"""

Unused: TypeAlias = Literal["error", "skip"]


class Group:
    """Parameters with a learning rate or a weight decay of their own.

    They may also be inside a module that the optimizer is given, as in
    `AdamW([model, Group(biases, weight_decay=0)])`. A parameter may be in only one group.

    Args:
        params: A module or a parameter, or an iterable of those.
        lr: Their learning rate or schedule, or `None` for the optimizer's.
        weight_decay: Their weight decay, or `None` for the optimizer's.

    >>> a, b = nn.Parameter(sg.tensor(1.0)), nn.Parameter(sg.tensor(1.0))
    >>> optim.SGD([a, optim.Group(b, lr=0.25)], lr=0.5).step((a + b).trace().backward())
    >>> a.item(), b.item()
    (0.5, 0.75)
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
        """The group's learning rate or schedule, or `None` for the optimizer's. It can be set."""
        context.interpreter.depend_on(self, "_lr")
        return self._lr

    @lr.setter
    def lr(self, value: Rate | None) -> None:
        is_number = value is not None and not callable(value)
        _set(self, "_lr", _checked("Group", "lr", value) if is_number else value)

    @property
    def weight_decay(self) -> float | None:
        """The group's weight decay, or `None` for the optimizer's. It can be set."""
        context.interpreter.depend_on(self, "_weight_decay")
        return self._weight_decay

    @weight_decay.setter
    def weight_decay(self, value: float | None) -> None:
        checked = None if value is None else _checked("Group", "weight_decay", value)
        _set(self, "_weight_decay", checked)


def _set(owner: "Group | Optimizer", name: str, value: object) -> None:
    """Sets an attribute so that a compiled function repeats it, in order with the steps."""
    context.interpreter.on_host(lambda: (None, [(owner, name, value)]))


Trainable: TypeAlias = Module | AnyParameter | Group | Iterable[Module | AnyParameter | Group]
"""What an optimizer trains: a module, a parameter or a `Group`, or an iterable of those.

>>> def make_optimizer(params: optim.Trainable) -> optim.Optimizer:
...     return optim.AdamW(params, lr=3e-4)
>>> make_optimizer([nn.Linear(3, 2), nn.Parameter(sg.ones(2))]).lr
0.0003
"""

Batches: TypeAlias = dict[tuple[Backend, Group | None], tuple[list[AnyParameter], list[Gradient]]]


@dataclass(slots=True)
class ParameterState:
    names: Sequence[str]
    arrays: list[Array]
    steps: int = 0


class Optimizer:
    """The base class of the optimizers.

    To write your own, define `update`, and `initial_state` if it keeps any state. It then takes
    groups and schedules, saves, resumes and compiles like the others. There is no `zero_grad`,
    because `step` takes the gradients as its argument.

    Args:
        params: A module, a parameter or a `Group`, or an iterable of those.
        lr: The learning rate, or a schedule: a function of the number of steps taken.
        weight_decay: The weight decay of the parameters whose group sets none. `update` applies it.
        unused: With `"error"`, a trainable parameter that has no gradient is a `TapeError`. With
            `"skip"` it is left alone, and no state is kept for it.

    >>> class SignSGD(optim.Optimizer):
    ...     def update(self, weight, grad, state, step):
    ...         return weight - step.lr * grad.sign()
    >>> w = nn.Parameter(sg.tensor([3.0, -3.0]))
    >>> SignSGD([w], 0.5, weight_decay=0, unused="error").step((w * w).sum().trace().backward())
    >>> w.tolist()
    [2.5, -2.5]
    """

    # kernel(weights, grads, states, numbers, *settings) updates them in place. The numbers are on
    # the host: the learning rate, the weight decay, and each parameter's count of steps.
    # An optimizer that has no kernel runs `update`.
    _kernel: ClassVar[Kernel | None] = None
    _needs_rows: ClassVar[bool] = False  # whether it tells unreached rows from rows of zeros
    _settings: tuple[float | bool, ...]
    _state_names: list[str]  # of the arrays that are kept for each parameter, as PyTorch has them
    _state_start = 0.0  # what those are filled with at first

    def __init__(self, params: Trainable, lr: Rate, weight_decay: float, unused: Unused) -> None:
        self._name = type(self).__name__
        if not is_exploring():  # the checker replays nothing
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
        if self._kernel is not None and _has_own_rule(type(self)):
            warn(
                f"{self._name}: its update is never called, because it inherits the kernel of a "
                "built-in optimizer: derive it from optim.Optimizer"
            )

    @property
    def lr(self) -> float:
        """The learning rate of the next step.

        It can be set to a number or a schedule. A group that has its own rate keeps that.
        """
        context.interpreter.depend_on(self, "_lr", *["_steps"] * callable(self._lr))
        return self._current_rate(self._lr)

    @lr.setter
    def lr(self, value: Rate) -> None:
        self._current_rate(value)
        _set(self, "_lr", value if callable(value) else float(value))

    @property
    def steps(self) -> int:
        """The number of steps taken so far, which a checkpoint keeps."""
        context.interpreter.depend_on(self, "_steps")
        return self._steps

    def initial_state(self, weight: AnyTensor) -> dict[str, AnyTensor]:
        """Makes the state that an optimizer of your own keeps for one parameter, by default none.

        Args:
            weight: The parameter's values, before its first step.

        Returns:
            Tensors of any shape and dtype on the parameter's device, by their names in a
            checkpoint.

        >>> class Momentum(optim.Optimizer):
        ...     def initial_state(self, weight):
        ...         return {"velocity": sg.zeros_like(weight)}
        ...     def update(self, weight, grad, state, step):
        ...         state["velocity"] = 0.5 * state["velocity"] + grad
        ...         return weight - step.lr * state["velocity"]
        >>> w = nn.Parameter(sg.tensor(0.0))
        >>> opt = Momentum([w], lr=1.0, weight_decay=0, unused="error")
        >>> for _ in range(2):
        ...     opt.step((w * 1).trace().backward())
        >>> w.item()
        -2.5
        """
        return {}

    def update(
        self, weight: AnyTensor, grad: AnyTensor, state: dict[str, AnyTensor], step: Step
    ) -> AnyTensor:
        """Computes one parameter's new values. Define it in an optimizer of your own.

        `step` calls it for each parameter, under `no_grad`. Nothing is written until it has
        returned for all the parameters.

        Args:
            weight: The parameter's values.
            grad: Its dense gradient, of the same shape.
            state: The tensors that `initial_state` named. Put the new value of each in this dict.
            step: The learning rate, the weight decay and the number of this step.

        Returns:
            The parameter's new values, of the same shape and dtype.

        >>> class ClippedSGD(optim.Optimizer):
        ...     def update(self, weight, grad, state, step):
        ...         return weight - step.lr * grad.clip(-1, 1)
        >>> w = nn.Parameter(sg.tensor([3.0, 0.25]))
        >>> opt = ClippedSGD([w], lr=0.5, weight_decay=0, unused="error")
        >>> opt.step((w * w).sum().trace().backward())
        >>> w.tolist()
        [2.5, 0.0]
        """
        cause = "it has no rule: define update(self, weight, grad, state, step) in a subclass"
        if self._kernel is not None:
            cause = "a built-in optimizer has a kernel in place of this method: call step(grads)"
        raise NotImplementedError(f"{self._name}.update: {cause}")

    def step(self, grads: Gradients) -> None:
        """Updates, in place, every parameter that is not frozen now.

        An interrupt, such as Ctrl-C, leaves the step wholly taken or not taken at all.

        Args:
            grads: What `loss.backward()` returned. It may hold other gradients too.

        Raises:
            TapeError: If a trainable parameter has no gradient, unless the optimizer was made with
                `unused="skip"`. No parameter changes then.

        >>> layer = nn.Linear(3, 2)
        >>> opt = optim.SGD(layer, lr=0.1)
        >>> opt.step(layer(sg.ones((4, 3)).trace()).square().mean().backward())
        >>> opt.steps
        1
        """
        batches = self._matched(grads)

        # Whatever can fail comes before the first write: a schedule, or running out of memory.
        states = [[*map(self._state_of, parameters)] for parameters, _ in batches.values()]
        versions = [x._version for parameters, _ in batches.values() for x in parameters]
        groups = [group for _, group in batches]
        context.interpreter.depend_on(self, "_states", "_sources", "_groups")
        spec = spec_of((2 * len(groups) + len(versions),), f64, CPU)
        if self._kernel is None:
            return self._run_rule(batches, states, versions, spec)
        primitive = update_primitive(self._kernel, self._skips_other_rows)

        def update(host: Array) -> None:
            numbers, start = new_tensor(host, spec, PLAIN), 0
            for (parameters, gradients), own in zip(batches.values(), states, strict=True):
                arrays = [
                    new_tensor(array, parameter._spec, PLAIN)
                    for parameter, state in zip(parameters, own, strict=True)
                    for array in state.arrays
                ]
                values, sparse, indices = _split_sparse(gradients)
                settings = start, len(parameters), sparse, self._settings
                bind(primitive, *parameters, *values, *arrays, *indices, numbers, settings=settings)
                start += 2 + len(parameters)

        def advance() -> tuple[Array, list[Write]]:
            return self._numbers(groups, states), self._counted(states, versions)

        return context.interpreter.atomically(advance, update)

    @staticmethod
    def _skips_other_rows(weight_decay: float, *settings: float) -> bool:
        """Whether the kernel leaves alone the rows that a gradient did not reach."""
        return False

    def _run_rule(
        self,
        batches: Batches,
        states: list[list[ParameterState]],
        versions: list[VersionCounter],
        spec: TensorSpec,
    ) -> None:
        """Computes every new value with `update`, and only then counts the step and writes them."""
        groups, found = [group for _, group in batches], list[Array]()
        # A compiled function knows that an atomic action may call the user's schedules.
        context.interpreter.atomically(lambda: (self._numbers(groups, states), ()), found.append)
        numbers, op, start = new_tensor(found[0], spec, DATA), f"{self._name}.update", 0
        planned: list[_custom.Assignment] = []

        @functools.cache
        def converted(like: TensorSpec) -> AnyTensor:
            return numbers.astype(like.dtype).to(device_of(like.backend))

        for (parameters, gradients), own in zip(batches.values(), states, strict=True):
            for at, (x, grad, state) in enumerate(zip(parameters, gradients, own, strict=True)):
                given = converted(x._spec.with_shape(()))
                step = Step(given[start], given[start + 1], given[start + 2 + at])
                arrays = dict(zip(state.names, state.arrays, strict=True))
                planned += _custom.assignments(op, self.update, x, dense(grad), arrays, step)
            start += 2 + len(parameters)
        context.interpreter.atomically(
            lambda: (None, self._counted(states, versions)), lambda _: _custom.assign_all(planned)
        )

    def _matched(self, grads: Gradients) -> Batches:
        """The trainable parameters and their gradients, by device and group."""
        if not isinstance(grads, Gradients):
            raise TypeError(
                f"{self._name}.step: pass the gradients, as in step(loss.backward()). For sg.grad "
                "to give one Gradients, hold all that is trained in one module"
            )
        batches: Batches = {}
        missing = []
        for parameter, (place, group) in self._parameters().items():
            parameter._check_writable(self._name)
            if not parameter.requires_grad:
                continue
            grad = grads._store.held(parameter._id)
            if grad is None:
                missing.append(_described(place, parameter))
                continue
            if type(grad) is DenseRows and not self._needs_rows:
                grad = grad.total
            spec = grad.table if isinstance(grad, RowGradient) else grad._spec
            if spec is not parameter._spec and spec.shape != parameter.shape:
                raise ShapeError(
                    f"{self._name}.step: the gradient of {_described(place, parameter)} has shape "
                    f"{show(spec.shape)}, not {show(parameter.shape)}, and nothing was changed: "
                    "if it has an axis of examples, take the sum or the mean over that first"
                )
            if not isinstance(grad, RowGradient) and is_batched(grad):
                raise TapeError(
                    f"{self._name}.step: inside vmap there is a gradient for each example, and "
                    "nothing was changed: return the gradients, and step with their mean"
                )
            key = spec.backend, group
            parameters, gradients = batches.get(key) or batches.setdefault(key, ([], []))
            parameters.append(parameter)
            gradients.append(grad)
        if missing and self._unused == "error":
            raise TapeError(
                f"{self._name}.step: no gradient reached {', '.join(missing)}, and nothing was "
                "changed. If that is meant, freeze them or pass unused='skip' to the optimizer"
            )
        return batches

    def _numbers(self, groups: list[Group | None], states: list[list[ParameterState]]) -> Array:
        """For each group in turn, its two rates and the number of each parameter's next step."""
        numbers: list[float] = []
        for group, own in zip(groups, states, strict=True):
            numbers += self._rates(group)
            for state in own:
                numbers.append(state.steps + 1)
        return np.array(numbers, np.float64)

    def _counted(
        self, states: list[list[ParameterState]], versions: list[VersionCounter]
    ) -> list[Write]:
        """The writes that count a step."""
        writes = mark_written(versions)
        writes.append((self, "_steps", self._steps + 1))
        writes += [(state, "steps", state.steps + 1) for own in states for state in own]
        return writes

    def _rates(self, group: Group | None) -> tuple[float, float]:
        """The learning rate and the weight decay."""
        lr = self._lr if group is None or group._lr is None else group._lr
        lr = self._current_rate(lr) if callable(lr) else lr  # a number was checked when it was set
        if group is None or group._weight_decay is None:
            return lr, self._weight_decay
        return lr, group._weight_decay

    def _current_rate(self, lr: Rate) -> float:
        return self._checked("lr", lr(self._steps) if callable(lr) else lr)

    def _parameters(self) -> dict[AnyParameter, tuple[str | int, Group | None]]:
        """Maps each parameter to its name or position, and its group. Modules are searched on every
        call, because they may have changed."""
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
                parts = self._state_like(parameter)
                if self._kernel is not None:
                    start = self._state_start
                    parts = {name: filled_like(self._name, x, start) for name, x in parts.items()}
            arrays = [x._array for x in parts.values()]
            state = self._states[parameter] = ParameterState(list(parts), arrays)
        return state

    def _state_like(self, parameter: AnyParameter) -> dict[str, AnyTensor]:
        """For each part of a parameter's state, a tensor of its shape and dtype."""
        if self._kernel is not None:
            return dict.fromkeys(self._state_names, parameter)
        return _custom.checked_state(f"{self._name}.initial_state", self.initial_state, parameter)

    def _saved_like(self, parameter: AnyParameter, count: int) -> dict[str, AnyTensor]:
        """Like `_state_like`, for a state that a checkpoint saved with this count of steps."""
        return self._state_like(parameter)

    def _checked_count(self, name: str, value: int, least: int = 1, below: float = math.inf) -> int:
        count: int = arguments.integer(self._name, value, name)
        if not least <= count < below:
            limit = "" if below == math.inf else f" and below {below}"
            raise ValueError(f"{self._name}: {name} must be at least {least}{limit}, got {count}")
        return count

    def _checked(self, name: str, value: float, below: float = math.inf) -> float:
        return _checked(self._name, name, value, below)


def _has_own_rule(cls: type[Optimizer]) -> bool:
    """Whether the class overrides `update` as an update rule. A method of that name with another
    number of arguments is taken to mean something else."""
    if cls.update is Optimizer.update or not inspect.isfunction(cls.update):
        return False
    return cls.update.__code__.co_argcount == Optimizer.update.__code__.co_argcount


def _described(place: str | int, parameter: AnyParameter) -> str:
    return place if isinstance(place, str) else f"parameter {place} of shape {parameter.shape}"


def _split_sparse(gradients: list[Gradient]) -> tuple[list[Any], tuple[int, ...], list[AnyTensor]]:
    """The values of each gradient; and the positions and the indices of those held as rows."""
    values: list[Any] = list(gradients)
    sparse, indices = [], []
    for position, gradient in enumerate(gradients):
        if isinstance(gradient, RowGradient):
            index, values[position] = gradient.tensors()
            sparse.append(position)
            indices.append(index)
    return values, tuple(sparse), indices


def _checked(op: str, name: str, value: Any, below: float = math.inf) -> float:
    number = arguments.number(op, name, value)
    if not 0 <= number < below:
        limit = "finite" if below == math.inf else f"below {below}"
        raise ValueError(f"{op}: {name} must be at least 0 and {limit}, got {number}")
    return number


def _listed(op: str, params: object, *others: type) -> list[Any]:
    if isinstance(params, Module | Tensor) or not isinstance(params, Iterable):
        params = [params]
    sources = list(params)
    for source in sources:
        if not isinstance(source, (Module, Parameter, *others)):
            fix = "wrap a tensor in nn.Parameter"
            if isinstance(source, dict):
                fix = "write optim.Group(params, lr=...)"
            raise TypeError(
                f"{op}: expected modules or parameters, got {type(source).__name__}: {fix}"
            )
    return sources
