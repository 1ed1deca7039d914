"""What lies outside the project: the few names that are understood, and unknowns for the rest.

A foreign module is an `Unknown` that has its dotted name. Nothing is ever imported for it.
"""

import builtins
import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

import shapegrad
from shapegrad._follow import heap
from shapegrad._follow.calls import Model, is_source_of_data
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, Unknown

F = TypeVar("F", bound=Callable[..., Any])

KNOWN: dict[str, Any] = {
    f"builtins.{name}": x
    for name, x in vars(builtins).items()
    if isinstance(x, type) and issubclass(x, BaseException)
}
_modules: dict[str, Unknown] = {}

# The parts of the library that only compute. The others write files, start processes or print.
_COMPUTING = (
    "_ops.",
    "distributions.",
    "fft.",
    "linalg.",
    "nn.",
    "optim.",
    "_tensor.",
    "_transforms.",
    "_types.",
    "_rules.",
    "_backends.devices",
    "_core.context",
)
_PACKAGES = ("nn", "optim", "data", "distributed", "distributions", "fft", "linalg")
_REAL_MODULES = {"", "distributions", "fft", "linalg", "nn", "nn.init", "optim"}


def stands_for(*names: str) -> Callable[[F], F]:
    """The decorated function is the value of these dotted names."""

    def register(function: F) -> F:
        KNOWN.update(dict.fromkeys(names, Model(function)))
        return function

    return register


def clear() -> None:
    _modules.clear()


def module(name: str) -> Unknown:
    if name not in _modules:
        cause = run.cause(f"{name} is not followed")
        _modules[name] = Unknown(cause, name, is_source_of_data(name), is_stable=True)
    return _modules[name]


def known(name: str) -> Any:
    """The value of a dotted name, or `MISSING`."""
    if name in KNOWN or not name.startswith("shapegrad."):
        return KNOWN.get(name, MISSING)
    *path, last = name.split(".")[1:]
    if (not path and last in _PACKAGES) or name == "shapegrad.nn.init":
        return module(name)
    if last.startswith("_") or ".".join(path) not in _REAL_MODULES:
        return MISSING
    owner = functools.reduce(getattr, path, shapegrad)
    found = getattr(owner, last) if last in owner.__all__ and last != "summary" else None
    home = getattr(found, "__module__", "").removeprefix("shapegrad.")
    is_real = home.startswith(_COMPUTING) and isinstance(found, type | types.FunctionType)
    return KNOWN.setdefault(name, found if is_real else MISSING)


def is_builtin(name: str) -> bool:
    return hasattr(builtins, name)


def builtin(name: str) -> Any:
    found = KNOWN.get(f"builtins.{name}", MISSING)
    if found is not MISSING:
        return found
    if is_builtin(name):
        return run.unknown(f"{name} is not followed", name=name, is_data=is_source_of_data(name))
    return run.unknown(f"{name} is not defined")


def member(x: Unknown, name: str) -> Any:
    """An attribute of an unknown value."""
    key = f".{name}"
    if key in x.memo:
        return x.memo[key]
    dotted = x.name and x.name + key
    if dotted and not x.is_free and (found := known(dotted)) is not MISSING:
        return found
    if not x.is_stable:
        return x.derived(dotted)
    return x.cached(key, lambda: x.derived(dotted))


def set_member(x: Unknown, name: str, value: Any) -> None:
    heap.assign(x.memo, f".{name}", value)  # type: ignore[arg-type]
