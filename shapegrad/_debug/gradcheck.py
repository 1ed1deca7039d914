"""`gradcheck`."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapegrad._core.context import changed
from shapegrad._core.status import RECORDING
from shapegrad._core.tape import VersionCounter
from shapegrad._core.value import checked_tensor, type_name
from shapegrad._debug.explain import as_list
from shapegrad._ops import arguments, create
from shapegrad._ops.random import Journal, Rng
from shapegrad._ops.sampling import randn_like
from shapegrad._rules.dtypes import Complex, Float, f64
from shapegrad._rules.errors import DTypeError, GradcheckError
from shapegrad._tensor.derivatives import gradient
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import AnyState, Module
from shapegrad.nn._state import State

__all__ = ["gradcheck"]

Host = np.ndarray[Any, np.dtype[np.float64 | np.complex128]]


@dataclass
class _Variable:
    """An argument, a parameter or a buffer, and its `f64` or `c128` values."""

    name: str
    tensor: AnyTensor
    host: Host
    is_checked: bool

    def value(self) -> AnyTensor:
        return create.from_host("gradcheck", self.host, None, self.tensor._spec.backend)


def gradcheck(
    f: Callable[..., Any],
    *inputs: object,
    wrt: Module | AnyTensor | Iterable[Module | AnyTensor] | None = None,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-6,
) -> bool:
    """Compares the derivatives of `f(*inputs)` with central finite differences in `f64`.

    It checks the `Float` and `Complex` inputs, and the trainable parameters of each module that is
    `f`, an input or in `wrt`. All have 64-bit parts for the length of the check, and are left as
    they were. Dropout repeats its draw. `f` runs twice for each element, so keep the tensors small.

    Args:
        f: A function or a module that returns a tensor, or a tuple or a list of them.
        *inputs: The arguments of `f`. They need not be traced.
        wrt: Further modules and parameters to check. If it names inputs, the other inputs are not
            checked.
        order: The highest order of derivative to check.
        eps: The step of the finite differences.
        rtol: The relative tolerance. An element passes if it is within `atol + rtol * abs(d)` of
            its finite difference `d`.
        atol: The absolute tolerance.

    Returns:
        `True`. If a derivative is wrong, it raises a `GradcheckError` that names the worst element.

    >>> sg.gradcheck(nn.Linear(3, 2), sg.randn((4, 3)), order=2)
    True
    """
    if (
        arguments.integer("gradcheck", order, "order") < 1
        or not arguments.number("gradcheck", "eps", eps) > 0
    ):
        raise ValueError(f"gradcheck: order and eps must be positive, got {order} and {eps}")
    if not callable(f):
        raise TypeError(
            f"gradcheck: expected a function, as in gradcheck(f, x), got {type_name(f)}"
        )
    rtol = arguments.number("gradcheck", "rtol", rtol)
    atol = arguments.number("gradcheck", "atol", atol)
    inputs, named = _apart(inputs, [] if wrt is None else as_list(wrt))
    variables = _variables(f, inputs, named)
    checked = [variable for variable in variables if variable.is_checked]
    if not checked:
        raise ValueError(
            "gradcheck: there is nothing to check: call gradcheck(f, a, b), or pass wrt=model"
        )
    journal = Journal()

    @contextmanager
    def summed(depth: int) -> Iterator[tuple[AnyTensor, list[AnyTensor]]]:
        """A random sum of the derivatives of order `depth`, and what it is checked for."""
        rng = Rng(0)
        with _standing_in(variables) as tensors:
            sources = [tensors[variable.tensor] for variable in checked]
            with journal:
                result = f(*(_traced(x, tensors) for x in inputs))
            total = _weighted(result if isinstance(result, tuple | list) else [result], rng)
            for _ in range(depth):
                total = _weighted(gradient(total, sources, create_graph=True), rng)
            yield total, sources

    def scalar(depth: int) -> float:
        with summed(depth) as (total, _):
            return float(total)

    try:
        for depth in range(order):
            with summed(depth) as (total, sources):
                analytic = gradient(total, sources)
            for variable, grad in zip(checked, analytic, strict=True):
                numeric = _differences(functools.partial(scalar, depth), variable.host, eps)
                _compare(variable.name, depth + 1, grad.numpy(), numeric, rtol, atol)
    except DTypeError as error:
        advice = "gradcheck works in f64: make f's tensors inputs, and name its modules in wrt"
        raise DTypeError(f"{error}. {advice}") from error
    return True


def _apart(inputs: tuple[object, ...], named: list[Any]) -> tuple[tuple[object, ...], list[Any]]:
    """A tensor that is passed twice becomes two, since each argument has its own derivative."""
    own = [
        x.detach() if type(x) is Tensor and any(x is y for y in inputs[:i]) else x
        for i, x in enumerate(inputs)
    ]
    return tuple(own), named + [
        new for old, new in zip(inputs, own, strict=True) if any(old is x for x in named)
    ]


def _variables(f: object, inputs: Sequence[object], named: list[Any]) -> list[_Variable]:
    given = {x: i for i, x in enumerate(inputs) if isinstance(x, Tensor)}
    chosen = {x for x in named if isinstance(x, Tensor) and x in given}
    found = {x: (f"input {i}", not chosen or x in chosen) for x, i in given.items()}
    for source in [getattr(f, "__self__", f), *inputs, *named]:
        if isinstance(source, Module):
            for name, x in source._find():
                if isinstance(x, State):
                    found.setdefault(x, (name, True))
    for position, x in enumerate(named):
        if isinstance(x, State):
            found.setdefault(x, (f"wrt[{position}]", True))
        elif not isinstance(x, Module) and x not in chosen:
            raise TypeError(
                "gradcheck: wrt takes modules, parameters and inputs: pass that tensor as an input"
            )
    return [
        _Variable(
            name,
            x,
            np.array(x.detach(), np.complex128 if x._spec.is_complex else np.float64),
            wanted and (x.requires_grad or not isinstance(x, State)),
        )
        for x, (name, wanted) in found.items()
        if issubclass(x.dtype, Float | Complex)
    ]


@contextmanager
def _standing_in(variables: list[_Variable]) -> Iterator[dict[AnyTensor, AnyTensor]]:
    """Each variable's present values as a tensor. State is swapped, since `f` finds it itself."""
    originals: dict[AnyState, list[Any]] = {}
    tensors: dict[AnyTensor, AnyTensor] = {}
    try:
        with changed(grad_mode=RECORDING, is_internal=True):
            for variable in variables:
                x, value = variable.tensor, variable.value()
                if isinstance(x, State):
                    value._version = VersionCounter()
                    originals[x] = _replace_fields(x, [getattr(value, name) for name in _FIELDS])
                tensors[x] = x if isinstance(x, State) else value.trace()
            yield tensors
    finally:
        for x, original in originals.items():
            _replace_fields(x, original)


_FIELDS = "_array", "_spec", "_id", "_variable", "_version"


def _replace_fields(x: AnyState, values: list[Any]) -> list[Any]:
    before = [getattr(x, name) for name in _FIELDS]
    for name, value in zip(_FIELDS, values, strict=True):
        setattr(x, name, value)
    return before


def _traced(x: object, variables: dict[AnyTensor, AnyTensor]) -> object:
    """Indices go on the tape too: they may be all that an embedding meets."""
    if not isinstance(x, Tensor):
        return x
    return variables[x] if x in variables else x.trace()


def _weighted(outputs: Sequence[AnyTensor], rng: Rng) -> AnyTensor:
    """Random weights, since with equal ones a transposed derivative would pass."""
    what = "gradcheck: the result of f"
    floats = [x for x in outputs if issubclass(checked_tensor(what, x).dtype, Float | Complex)]
    floats = [part for x in floats for part in ((x.real, x.imag) if x._spec.is_complex else (x,))]
    if not floats:
        raise ValueError("gradcheck: f gives no Float tensor, so it has no derivative")
    first, *rest = [
        (x.trace(False).astype(f64) * randn_like(x.astype(f64), rng=rng)).sum() for x in floats
    ]
    return sum(rest, first)


def _differences(scalar: Callable[[], float], host: Host, eps: float) -> Host:
    if host.dtype.kind == "c":
        return _differences(scalar, host.real, eps) + 1j * _differences(scalar, host.imag, eps)
    slopes = np.empty(host.shape)
    for index in np.ndindex(host.shape):
        middle = host[index]
        host[index] = above = middle + eps
        rise = scalar()
        host[index] = below = middle - eps
        with np.errstate(all="ignore"):
            slopes[index] = (rise - scalar()) / (above - below)
        host[index] = middle
    return slopes


def _compare(
    name: str, order: int, analytic: Host, numeric: Host, rtol: float, atol: float
) -> None:
    with np.errstate(all="ignore"):
        excess = np.abs(analytic - numeric) - (atol + rtol * np.abs(numeric))
    wrong = np.count_nonzero(~(excess <= 0))
    if wrong:
        worst = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
        raise GradcheckError(
            f"gradcheck: the derivative of order {order} for {name} is wrong at {wrong} of "
            f"{excess.size} elements: at {list(worst)} it is {analytic[worst]:.8g}, and finite "
            f"differences give {numeric[worst]:.8g}. Check the backward function, a detach(), "
            "or whether the point lies on a kink"
        )
