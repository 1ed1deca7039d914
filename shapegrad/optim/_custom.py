"""Running an update rule that a user wrote in tensor operations.

The rule changes nothing itself. Its results for all the parameters are checked, and only then
copied into place, which can be repeated after an interrupt.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, TypeVar

from shapegrad._backends.backend import Array
from shapegrad._core.bind import bind
from shapegrad._core.context import context
from shapegrad._core.memory import ASSIGN, SNAPSHOT, detach, from_array
from shapegrad._core.spec import same_device, same_type
from shapegrad._core.status import NO_GRAD
from shapegrad._core.tape import VersionCounter
from shapegrad._core.value import checked_tensor, type_name, view
from shapegrad._tensor.tensor import AnyTensor

__all__ = ["Step"]

T = TypeVar("T")

State: TypeAlias = dict[str, AnyTensor]
Assignment: TypeAlias = tuple[AnyTensor, AnyTensor]  # a weight or a part of its state, and a value


class Step(NamedTuple):
    """The numbers that `Optimizer.update` is given for one parameter.

    Each is a tensor of shape `()`, of the parameter's dtype and on its device, so that a compiled
    function replays the rule with new values.

    Args:
        lr: The learning rate of the parameter's group, by its schedule.
        weight_decay: The weight decay of the parameter's group, which `update` must apply itself.
        number: Which of this parameter's steps it is, counted from 1.

    >>> step = optim.Step(lr=sg.tensor(0.1), weight_decay=sg.tensor(0.0), number=sg.tensor(2.0))
    >>> (1 - 0.5**step.number).item()  # Adam's bias correction
    0.75
    """

    lr: AnyTensor
    """The learning rate of the parameter's group, by its schedule."""
    weight_decay: AnyTensor
    """The weight decay of the parameter's group, which `update` must apply itself."""
    number: AnyTensor
    """Which of this parameter's steps it is, from 1."""


def _unrecorded(function: Callable[..., T], *args: object) -> T:
    """Calls it under `no_grad`. An interrupt could strike inside a context manager's exit."""
    before = context.grad_mode
    try:
        context.grad_mode = NO_GRAD
        return function(*args)
    finally:
        context.grad_mode = before


def checked_state(op: str, initial_state: Callable[[AnyTensor], State], weight: AnyTensor) -> State:
    """Calls `initial_state`, checks its result, and copies each tensor in it."""
    given = _unrecorded(initial_state, view(weight))
    if not isinstance(given, dict) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{op}: return a dict from names to tensors, got {type_name(given)}")
    for name, x in given.items():
        same_device(f"{op}: {name}", checked_tensor(f"{op}: {name}", x)._spec, weight._spec)
    return {name: bind(SNAPSHOT, x) for name, x in given.items()}


def assignments(
    op: str,
    update: Callable[[AnyTensor, AnyTensor, State, Step], AnyTensor],
    parameter: AnyTensor,
    grad: AnyTensor,
    arrays: dict[str, Array],
    step: Step,
) -> list[Assignment]:
    """Calls `update` for one parameter, whose state is in `arrays`, and lists what to write."""
    before = {name: from_array(x, parameter._spec.backend) for name, x in arrays.items()}
    for x in before.values():
        x._version = VersionCounter()  # it will be written, so `detach` and `numpy` must copy it
    weight = _unrecorded(update, view(parameter), detach(grad), state := dict(before), step)
    if weight is None:
        raise TypeError(f"{op}: return the new weight, as in `return weight - step.lr * grad`")
    if state.keys() != before.keys():
        raise ValueError(
            f"{op}: the state must keep the names {list(before)}, got {list(state)}: "
            "give each part its first value in initial_state"
        )
    changed = [(f"state[{k!r}]", x, state[k]) for k, x in before.items() if state[k] is not x]
    return [
        (target, _fitting(f"{op}: the new {what}", target, value))
        for what, target, value in [("weight", parameter, weight), *changed]
    ]


def assign_all(planned: list[Assignment]) -> None:
    for target, value in planned:
        bind(ASSIGN, target, value)


def _fitting(op: str, target: AnyTensor, value: AnyTensor) -> AnyTensor:
    """Checks a new value against its target, and detaches it so that no later write changes it."""
    same_type(op, checked_tensor(op, value)._spec, target._spec)
    return detach(value)
