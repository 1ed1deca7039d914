"""The user's functions: binding their arguments, and entering them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad._follow import heap, listing, sequences
from shapegrad._follow.calls import Model, forget, is_users
from shapegrad._follow.findings import Cause
from shapegrad._follow.joins import one_of
from shapegrad._follow.paths import Dead, Return, fail, until
from shapegrad._follow.scopes import Scope
from shapegrad._follow.state import run
from shapegrad._follow.values import MISSING, OTHERS, Several, Stream, Unknown, is_whole

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

MAX_DEPTH = 60  # of open calls
_MAX_GUESSES = 2  # how often a function enters itself under conditions that are not known
_RECURSION_STEPS = 20_000


class Function(Model):
    def __init__(
        self, node: Definition, scope: Scope, defaults: dict[str, Any], body: Callable[[Scope], Any]
    ) -> None:
        self.node, self.scope, self.defaults, self._body = node, scope, defaults, body
        self.name = getattr(node, "name", "<lambda>")
        self.definition = scope.source.path, node.lineno * (self.name != "<lambda>")
        self.attributes: dict[str, Any] = {"__name__": self.name}
        self.is_wrapped = False  # whether a decorator has put something else in its place
        self._open: list[tuple[object, int]] = []  # the assumption and the steps at each entry

    def invoke(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        on_yield: Callable[[Any], object] | None = None,
    ) -> Any:
        """A generator runs to its end at once, and gives a `Stream`."""
        run.report.entered.add(self.definition)
        if isinstance(self.node, ast.AsyncFunctionDef) or self._is_too_deep():
            cause = run.cause(f"{self.name}() is not followed this far")
            for x in (*args, *kwargs.values()):
                if isinstance(x, list | dict | set):
                    forget(x, cause)
            return Unknown(cause)
        scope = self.scope.inner(receiver=args[0] if args else MISSING, on_yield=on_yield)
        if not _bind(self.node.args, self.defaults, args, kwargs, scope.names):
            return fail(TypeError(f"{self.name}() does not take these arguments"))
        if on_yield or not is_generator(self.node):
            return self._enter(scope)
        stream = heap.new(Stream())
        scope.on_yield = lambda item: heap.append(stream, item)
        try:
            self._enter(scope)
        except Dead:  # it never ends
            if not stream:
                return run.unknown(f"the items of {self.name}() are not known")
        return stream

    def escape(self, receiver: Any, cause: Cause) -> None:
        """Makes unknown each outer variable and attribute that the body may change."""
        own = [x.arg for x in parameters(self.node.args)]
        for node in ast.walk(self.node):
            if isinstance(node, ast.Global | ast.Nonlocal):
                for scope in self.scope.outwards():
                    for name in scope.names.keys() & node.names:
                        scope.write(name, Unknown(cause))
            match _changed_by(node):
                case ast.Name(id=name) if name not in own:
                    forget(self.scope.read(name), cause)
                case ast.Attribute(value=ast.Name(id=name), attr=attribute):
                    owner = receiver if name in own else self.scope.read(name)
                    if is_users(type(owner)) and hasattr(owner, "__dict__"):
                        forget(vars(owner).get(attribute), cause)
                        heap.assign(vars(owner), attribute, Unknown(cause))

    def _enter(self, scope: Scope) -> Any:
        caller = run.path, run.node
        run.calls.append(caller)
        self._open.append((run.assumption, run.steps))
        run.path = scope.source.path
        try:
            run.node = self.node
            run.spend()
            for parameter in parameters(self.node.args) if run.lists_shapes else ():
                listing.record(parameter, scope.names[parameter.arg])
            return until(Return, lambda: self._body(scope))
        finally:
            self._open.pop()
            run.calls.pop()
            run.path, run.node = caller

    def _is_too_deep(self) -> bool:
        if len(run.calls) >= MAX_DEPTH:
            return True
        if len(self._open) < _MAX_GUESSES + 1:
            return False
        guesses = len({id(assumption) for assumption, _ in self._open})
        return guesses > _MAX_GUESSES or run.steps - self._open[0][1] > _RECURSION_STEPS


def _changed_by(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Attribute(attr="append" | "extend" | "insert" | "add" | "update" | "pop"):
            return node.value
        case ast.Subscript(ctx=ast.Store()):
            return node.value
        case ast.Attribute(ctx=ast.Store()):
            return node
    return None


@functools.cache
def is_generator(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom)
        or (not isinstance(child, Definition | ast.ClassDef) and is_generator.__wrapped__(child))
        for child in ast.iter_child_nodes(node)
    )


def parameters(declared: ast.arguments) -> list[ast.arg]:
    return [*declared.posonlyargs, *declared.args, *declared.kwonlyargs]


def _bind(
    declared: ast.arguments,
    defaults: dict[str, Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    names: dict[str, Any],
) -> bool:
    """Fills `names`, and returns whether the arguments fit."""
    positional = [x.arg for x in (*declared.posonlyargs, *declared.args)]
    args, rest = sequences.spelled(args), dict(kwargs)
    others = rest.pop(OTHERS, MISSING)
    known = next((at for at, x in enumerate(args) if type(x) is Several), len(args))
    names.update(zip(positional, args[:known], strict=False))
    extra = args[min(known, len(positional)) :]
    for parameter in parameters(declared)[len(declared.posonlyargs) :]:
        if parameter.arg in rest:
            if parameter.arg in names:
                return False
            names[parameter.arg] = rest.pop(parameter.arg)
    for name in (x.arg for x in parameters(declared) if x.arg not in names):
        if name in positional and not is_whole(extra):
            is_optional = name in defaults
            names[name] = run.unknown() if is_optional else sequences.any_item(extra)
        elif others is not MISSING:
            names[name] = one_of(others) if type(others) is Unknown else run.unknown()
        elif name in defaults:
            names[name] = defaults[name]
        else:
            return False
    if declared.vararg:
        is_exact = known >= len(positional) or not extra
        loose = None if is_exact else Several(sequences.any_item(extra), sequences.any_index())
        names[declared.vararg.arg] = tuple(extra) if is_exact else (loose,)
    elif known > len(positional):
        return False
    if declared.kwarg:
        names[declared.kwarg.arg] = heap.new(rest | ({} if others is MISSING else {OTHERS: others}))
    return bool(declared.kwarg) or not rest
