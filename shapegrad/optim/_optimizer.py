"""What the optimizers share: finding parameters, checking gradients, and keeping state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from shapegrad._backends.backend import Array, Backend, Kernel
from shapegrad._ops import operands
from shapegrad._rules.errors import TapeError
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import AnyParameter, Module
from shapegrad.nn._state import Parameter

Trainable: TypeAlias = Module | AnyParameter | Iterable[Module | AnyParameter]
Unused: TypeAlias = Literal["error", "skip"]

_ZEROS_LIKE = Kernel("zeros_like", lambda xp, x: xp.zeros_like(x))


@dataclass(slots=True)
class _State:
    arrays: list[Array]
    steps: int = 0


class Optimizer(ABC):
    """The base of the optimizers, for annotations."""

    # kernel(weights, grads, states, steps, lr, *settings) updates all parameters in place.
    _kernel: ClassVar[Kernel]

    def __init__(self, params: Trainable, lr: float, unused: Unused) -> None:
        self._name = type(self).__name__
        if unused not in ("error", "skip"):
            raise ValueError(f"{self._name}: unused must be 'error' or 'skip', got {unused!r}")
        self.lr = lr
        self._unused = unused
        self._sources = (
            list(params)
            if isinstance(params, Iterable) and not isinstance(params, Module | Tensor)
            else [params]
        )
        for source in self._sources:
            if not isinstance(source, Module | Parameter):
                raise TypeError(
                    f"{self._name}: expected modules or parameters, got {type(source).__name__}: "
                    "wrap a tensor in nn.Parameter"
                )
        if not self._parameters():
            raise ValueError(f"{self._name}: there are no parameters: wrap tensors in nn.Parameter")
        self._states: dict[AnyParameter, _State] = {}

    @property
    def lr(self) -> float:
        """The learning rate. It can be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = self._checked("lr", value)

    def step(self, grads: Gradients) -> None:
        """Updates every parameter that is trainable now. If one has no gradient, none changes."""
        if not isinstance(grads, Gradients):
            raise TypeError(f"{self._name}.step: pass the gradients, as in step(loss.backward())")
        by_backend: dict[Backend, tuple[list[AnyParameter], list[Array]]] = {}
        missing = []
        for parameter, place in self._parameters().items():
            if not parameter.requires_grad:
                continue
            grad = grads._store.get(parameter._value.id)
            if grad is None:
                listed = f"parameter {place} of shape {parameter.shape}"
                missing.append(place if isinstance(place, str) else listed)
                continue
            group = by_backend.get(grad.backend) or by_backend.setdefault(grad.backend, ([], []))
            group[0].append(parameter)
            group[1].append(grad.data)
        if missing and self._unused == "error":
            raise TapeError(
                f"{self._name}.step: no gradient reached {', '.join(missing)}, and nothing was "
                "changed. If that is meant, freeze them or pass unused='skip' to the optimizer"
            )

        # All state is allocated before the first write, in case memory runs out.
        states = [[self._state_of(p) for p in parameters] for parameters, _ in by_backend.values()]
        for (backend, (parameters, arrays)), own in zip(by_backend.items(), states, strict=True):
            for parameter, state in zip(parameters, own, strict=True):
                parameter._cell.touch()
                state.steps += 1
            backend.run(
                self._kernel,
                [parameter._value.data for parameter in parameters],
                arrays,
                [state.arrays for state in own],
                [state.steps for state in own],
                self._lr,
                *self._settings(),
            )

    @abstractmethod
    def _settings(self) -> tuple[float | bool, ...]:
        """The kernel's arguments after the learning rate."""

    @abstractmethod
    def _state_count(self) -> int:
        """How many arrays are kept for each parameter."""

    def _parameters(self) -> dict[AnyParameter, str | int]:
        """Each once, with its name or position. A module is searched anew, in case it changed."""
        named: dict[AnyParameter, str | int] = {}
        for index, source in enumerate(self._sources):
            if isinstance(source, Module):
                for name, parameter in source.named_parameters():
                    named.setdefault(parameter, name)
            else:
                named.setdefault(source, index)
        return named

    def _state_of(self, parameter: AnyParameter) -> _State:
        state = self._states.get(parameter)
        if state is None:
            value = parameter._value
            arrays = [
                value.backend.run(_ZEROS_LIKE, value.data) for _ in range(self._state_count())
            ]
            state = self._states[parameter] = _State(arrays)
        return state

    def _checked(self, name: str, value: float, below: float = math.inf) -> float:
        value = operands.number(self._name, name, value)
        if not 0 <= value < below:
            limit = "finite" if below == math.inf else f"below {below}"
            raise ValueError(f"{self._name}: {name} must be at least 0 and {limit}, got {value}")
        return value
