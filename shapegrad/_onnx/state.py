"""The modules that a function uses: the names of their state, and keeping them as they were."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

from shapegrad._compile.names import codes_in
from shapegrad._core.abstract import is_abstract
from shapegrad._core.bind import EAGER
from shapegrad._core.context import changed
from shapegrad._core.memory import to_host
from shapegrad._core.status import NO_GRAD
from shapegrad._core.value import Value
from shapegrad._onnx.tracing import Tracer
from shapegrad._ops.random import Journal, Rng
from shapegrad._rules.errors import ExportError
from shapegrad._rules.trees import tree_leaves
from shapegrad.nn._module import Module

_MAX_DEPTH = 6
_MAX_ITEMS = 1000  # a longer container holds data, and not layers


class State:
    """What is found from the function and its arguments. A parameter that is not found is exported
    all the same, under a name with a number."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.changed: str | None = None  # the first thing in a module that a call has changed
        self._seen: set[int] = set()
        found = [item for name, x in roots for item in self._search(name, x, 0)]
        modules = [(name, x) for name, x in found if isinstance(x, Module)]
        inner = {id(y) for _, x in modules for y in x.modules()[1:] if y is not x}
        modules = [(name, x) for name, x in modules if id(x) not in inner] or modules
        self._modules = [*{id(y): y for _, x in modules for y in x.modules()}.values()]

        owners = [
            (name, x) for name, x in modules if any(isinstance(y, Value) for _, y in x._find())
        ]
        named = [
            (f"{prefix}.{name}" if prefix and len(owners) > 1 else name, x)
            for prefix, module in owners
            for name, x in module._find()
        ]
        self.names: dict[int, str] = {}  # by the id of the data
        for name, x in (*named, *found):
            if isinstance(x, Value) and x._version is not None and not x._is_view:
                self.names.setdefault(id(x._array), name)

    def _search(self, name: str, x: Any, depth: int) -> Iterator[tuple[str, Module | Value]]:
        if id(x) in self._seen or depth > _MAX_DEPTH:
            return
        self._seen.add(id(x))
        if isinstance(x, Module | Value):
            yield name, x
            return
        for key, part in _parts(name, x):
            yield from self._search(key, part, depth + 1)

    @contextlib.contextmanager
    def preserved(self) -> Iterator[list[dict[str, Any]]]:
        """Takes back what the block does to the modules' attributes, and to lists and dicts there.
        A module would otherwise be left holding tensors that have no values. It gives the
        attributes that each module had."""
        holders = [x for module in self._modules for x in _holders(module)]
        before = [(name, holder, _contents(holder)) for name, holder in holders]
        try:
            yield [dict(vars(module)) for module in self._modules]
        finally:
            for name, holder, contents in before:
                if _identities(now := _contents(holder)) != _identities(contents):
                    self.changed = self.changed or name or _changed_attribute(contents, now)
                    holder.clear()
                    (holder.extend if isinstance(holder, list) else holder.update)(contents)

    def check_unread(self, before: list[dict[str, Any]], tracer: Tracer) -> None:
        """Refuses a tensor that a trace has read and then replaced."""
        for module, attributes in zip(self._modules, before, strict=True):
            for name, old in attributes.items():
                new = vars(module).get(name)
                was_read = new is not old and any(map(tracer.has_read, tree_leaves(old, Value)))
                if was_read and any(map(is_abstract, tree_leaves(new, Value))):
                    raise _stateful(f"{type(module).__name__}.{name} is read and then replaced")

    def check_repeatable(self, call: Callable[[], object]) -> None:
        """If tracing changed a module, it checks that two real calls agree. The change is then only
        a cache or a log, and not state."""
        if self.changed is None:
            return
        results, draws = [], Journal(Rng(0))
        with self.preserved(), changed(interpreter=EAGER, grad_mode=NO_GRAD):
            for _ in range(2):
                with draws:
                    results.append([to_host(x) for x in tree_leaves(call(), Value)])
        first, second = ([(x.shape, x.tobytes()) for x in arrays] for arrays in results)
        if first != second:
            raise _stateful(f"a call changes {self.changed}, and a second gives another result")


def _stateful(cause: str) -> ExportError:
    return ExportError(
        f"export_onnx: {cause}, so one call affects the next, and an ONNX model has no state. Take "
        "it as an input, and return its new value"
    )


def _holders(module: Module) -> Iterator[tuple[str, Any]]:
    """Its attributes, and each container among those, under the name of its attribute."""
    yield "", vars(module)
    pending = [(f"the attribute {name}", x, 0) for name, x in vars(module).items()]
    for name, x, depth in pending:  # which grows
        if isinstance(x, list | dict | set):
            yield name, x
        if isinstance(x, list | dict | tuple) and depth < _MAX_DEPTH and len(x) <= _MAX_ITEMS:
            pending += ((name, y, depth + 1) for y in (x.values() if isinstance(x, dict) else x))


def _changed_attribute(old: dict[str, Any], new: dict[str, Any]) -> str:
    names = (x for x in old | new if x not in old or x not in new or old[x] is not new[x])
    return f"the attribute {next(names, '')}"


def _contents(holder: Any) -> Any:
    return dict(holder.items()) if isinstance(holder, dict) else [*holder]


def _identities(contents: Any) -> list[int]:
    return [*map(id, [*contents, *contents.values()] if isinstance(contents, dict) else contents)]


def _parts(name: str, x: Any) -> Iterator[tuple[str, object]]:
    if isinstance(x, MethodType):
        yield from ((name, x.__self__), (name, x.__func__))
    elif isinstance(x, functools.partial):
        yield from ((name, x.func), (name or "args", x.args), *x.keywords.items())
    elif isinstance(x, FunctionType):
        yield from _variables(x)
    elif isinstance(x, list | tuple | dict) and len(x) <= _MAX_ITEMS:
        items = x.items() if isinstance(x, dict) else enumerate(x)
        yield from ((f"{name}.{key}", item) for key, item in items)
    elif not (inspect.ismodule(x) or isinstance(x, type)):
        attributes = getattr(x, "__dict__", {})
        if "__wrapped__" in attributes:
            yield name, attributes["__wrapped__"]
        else:
            held = (item for item in attributes.items() if isinstance(item[1], Module | Value))
            yield from ((f"{name}.{key}".lstrip("."), item) for key, item in held)


def _variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has not been assigned yet
            yield name, cell.cell_contents
    parameters = reversed(code.co_varnames[: code.co_argcount])
    yield from zip(parameters, reversed(function.__defaults__ or ()), strict=False)
    if not str(function.__globals__.get("__name__")).startswith("shapegrad."):
        known = function.__globals__
        names = (name for inner in codes_in(code) for name in inner.co_names)
        yield from ((name, known[name]) for name in names if name in known)
