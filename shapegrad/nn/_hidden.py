"""Warns of layers that a module holds where its search does not look, as in a dataclass."""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

from shapegrad._core.origins import MODULE_TYPES
from shapegrad._rules.cases import is_exploring
from shapegrad._rules.errors import warn
from shapegrad.nn._state import Buffer, Parameter

if TYPE_CHECKING:
    from shapegrad.nn._module import Module

_MAX_OBJECTS, _MAX_DEPTH = 10_000, 6  # of the search in one attribute, which is only an aid
_SKIPPED = (type, ModuleType, FrameType, GeneratorType, int, float, str, bytes, type(None))

_warned: dict[int, set[str]] = {}  # for each living module that was checked, by its id


def check_once(module: Module) -> None:
    """`check`, for methods that every training step calls, where a search would be too slow."""
    if id(module) not in _warned:
        check(module)


def check(module: Module, known: Iterable[object] = ()) -> None:
    """`known` are the parameters that are taken care of in some other way."""
    if is_exploring():
        return
    if id(module) not in _warned:
        _warned[id(module)] = set()
        weakref.finalize(module, _warned.pop, id(module), None)
    found = [("", module), *module._find()]
    seen = {id(x) for x in known} | {id(x) for _, x in found}
    for prefix, owner in found:
        for name, value, holder in _attributes(owner) if _is_module(owner) else ():
            path = f"{prefix}.{name}".lstrip(".")
            if path not in _warned[id(module)] and (kind := _holder(value, holder, seen, module)):
                warn(
                    f"{type(module).__name__}.{path}: a layer or parameter inside {kind} is "
                    "neither trained nor saved with this module. Hold it in an attribute, or in "
                    "a list, tuple or dict; or freeze it, if nothing is to train it"
                )
                _warned[id(module)].add(path)


def _is_module(x: object) -> bool:
    return issubclass(type(x), tuple(MODULE_TYPES))


def _attributes(module: Any) -> Iterator[tuple[object, object, str]]:
    yield from ((name, value, "") for name, value in module._attributes())
    for cls in type(module).__mro__:
        values = (item for item in vars(cls).items() if not isinstance(item[1], FunctionType))
        yield from ((name, value, "its class") for name, value in values if name[:1] != "_")


def _reachable(
    value: object, skips: Callable[[object], bool] = lambda _: False, holder: str = ""
) -> Iterator[tuple[Any, str]]:
    """A bounded breadth-first search of `value`, which leaves out what it `skips`.

    Each object comes with its holder: the first object on the way to it that is no list, tuple or
    dict, in words. That is empty if there is none.
    """
    pending, visited = deque([(value, holder, 0)]), set[int]()
    while pending and len(visited) < _MAX_OBJECTS:
        x, holder, depth = pending.popleft()
        if id(x) in visited or issubclass(type(x), _SKIPPED) or skips(x):
            continue
        visited.add(id(x))
        yield x, holder
        if depth < _MAX_DEPTH:
            is_searched = issubclass(type(x), list | tuple | dict)
            holder = holder or ("" if is_searched else f"a {type(x).__name__}")
            pending += ((item, holder, depth + 1) for item in _parts(x)[:_MAX_OBJECTS])


def _holder(value: object, holder: str, seen: set[int], root: Module) -> str | None:
    """The kind of object that hides some state in `value`, if there is any."""
    for x, kind in _reachable(value, lambda x: id(x) in seen or _owns(x, root), holder):
        if kind and any(id(state) not in seen for state in _state_in(x, root)):
            return kind
    return None


def leads_to(value: object, states: set[int]) -> bool:
    """Whether a parameter or a buffer with one of these `id`s is found inside `value`."""
    return any(
        id(x) in states or (_is_module(x) and any(id(y) in states for _, y in x._find()))
        for x, _ in _reachable(value)
    )


def _owns(x: object, root: Module) -> bool:
    """Whether `x` is a plain object with `root` as an attribute, such as a trainer. Its other
    models are no part of `root`."""
    is_holder = isinstance(x, SimpleNamespace | MethodType | CellType | list | tuple | dict)
    is_holder = is_holder or _is_module(x)
    return not is_holder and any(item is root for item in getattr(x, "__dict__", {}).values())


def _state_in(x: Any, root: Module) -> Iterator[object]:
    if isinstance(x, Buffer) and x.persistent:
        yield x
    inside = [item for _, item in x._find()] if _is_module(x) else [x]
    if not any(item is root for item in inside):  # or it is a link to the module around this one
        yield from (item for item in inside if isinstance(item, Parameter) and item.requires_grad)


def _parts(x: object) -> list[object]:
    if isinstance(x, FunctionType):
        return [*(x.__closure__ or ()), *(x.__defaults__ or ())]
    if _is_module(x):
        return []
    home = str(type(x).__module__)
    is_closed = home.startswith("shapegrad.") and not home.startswith("shapegrad.distributions.")
    return [getattr(x, "__wrapped__", None)] if is_closed else gc.get_referents(x)
