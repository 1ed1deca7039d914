"""`try` and `with`: code whose errors may be caught, and so are no mistakes."""

import ast
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shapegrad._core.context import enable_grad, no_grad
from shapegrad._core.precision import matmul_precision
from shapegrad._follow import attributes, heap
from shapegrad._follow.calls import Model, call
from shapegrad._follow.functions import Function
from shapegrad._follow.heap import Changes
from shapegrad._follow.joins import settled
from shapegrad._follow.paths import (
    Exit,
    Outcome,
    Raised,
    branch,
    for_each_case,
    loose_fork,
    merge,
    set_aside,
    target,
)
from shapegrad._follow.state import run
from shapegrad._follow.values import Either, Unknown

EXPECTS_ERROR = re.compile("raises|suppress|fails|expect", re.IGNORECASE)


class Handler(NamedTuple):
    kinds: Any
    act: Callable[[Raised], object]


def catches(kinds: Any, error: Any) -> bool:
    if isinstance(kinds, tuple):
        return any(catches(kind, error) for kind in kinds)
    if isinstance(kinds, type):
        return isinstance(error, kinds) or type(error) is Unknown
    root = kinds.name.partition(".")[0] if type(kinds) is Unknown else ""
    return not (root in sys.stdlib_module_names or root == "numpy") or type(error) is Unknown


def attempt(
    body: Callable[[], object], handlers: Sequence[Handler], after: Callable[[], object]
) -> None:
    """`try`, `except` and `else`."""

    def handler_of(exit: Exit) -> Handler | None:
        fitting = (x for x in handlers if isinstance(exit, Raised) and catches(x.kinds, exit.value))
        return next(fitting, None)

    unknown_calls, left = run.unknown_calls, None
    with target(lambda exit: handler_of(exit) is not None) as here:
        try:
            body()
        except Exit as exit:
            left = exit
            if handler_of(exit):
                set_aside(exit)

    def finish() -> None:
        if left:
            raise left
        after()

    def handle(exit: Any) -> Callable[[], object]:
        if exit.finding:  # it is expected
            run.report.raising -= exit.finding.lines
        return lambda: next(filter(None, [handler_of(exit)])).act(exit)

    sides: list[tuple[Changes | None, Callable[[], object]]] = []
    if not (left and handler_of(left)):
        if not here.waiting and run.unknown_calls == unknown_calls:
            return finish()
        sides.append((heap.capture(here.start), finish))
    sides += [(changes, handle(exit)) for exit, changes in here.waiting]
    if run.unknown_calls != unknown_calls:  # any of those may have raised
        sides += [(None, lambda x=x: _quietly(x)) for x in handlers]
    heap.roll_back(here.start)

    def resume(changes: Changes | None, act: Callable[[], object]) -> None:
        if changes:
            merge(None, [Outcome([0], None, changes)])
        act()

    if len(sides) == 1:
        return resume(*sides[0])
    fork = loose_fork("it is not known whether this raises", *range(len(sides)))
    branch(fork, [(frozenset([at]), lambda x=x: resume(*x)) for at, x in enumerate(sides)])
    return None


def _quietly(handler: Handler) -> None:
    """It is not known how far the body got, so a mistake here may not be one."""
    run.quiet += 1
    try:
        handler.act(Raised(run.unknown("this exception is not known"), is_guard=True))
    except Raised as raised:
        raised.finding = None
        raise
    finally:
        run.quiet -= 1


@dataclass
class Managed:
    """A call of a `@contextmanager` function, which has not started yet."""

    function: Function
    args: Sequence[Any]
    kwargs: dict[str, Any]


def within(manager: Any, node: ast.With, item: ast.withitem, body: Callable[[Any], object]) -> None:
    """Runs the body of a `with`, which is given the value after `as`."""
    manager, written = settled(manager), item.context_expr
    if type(manager) is Either:
        for_each_case(lambda option: within(option, node, item, body), manager)
    elif isinstance(manager, no_grad | enable_grad | matmul_precision):
        with manager:
            body(None)
    elif type(manager) is Managed and not any(isinstance(x, ast.Return) for x in ast.walk(node)):
        _at_the_yield(manager, body)
    elif isinstance(leave := getattr(type(manager), "__exit__", None), Function):
        value = call(attributes.get(manager, "__enter__"))
        may_catch = any(
            isinstance(x, ast.Return) and x.value and ast.unparse(x.value) not in ("None", "False")
            for x in ast.walk(leave.node)
        )
        _catching(lambda: body(value), may_catch)
        call(leave, [manager, None, None, None])
    else:
        name = ast.unparse(written.func if isinstance(written, ast.Call) else written)
        may_catch = type(manager) is Managed or bool(EXPECTS_ERROR.search(name))
        may_catch |= type(manager) is Unknown and isinstance(written, ast.Name)  # made elsewhere
        value = manager if type(manager) is Unknown else run.unknown()
        _catching(lambda: body(manager if isinstance(manager, list) else value), may_catch)


def _catching(body: Callable[[], object], may_catch: bool) -> None:
    if may_catch:
        attempt(body, [Handler(BaseException, lambda _: None)], lambda: None)
    else:
        body()


def _at_the_yield(manager: Managed, body: Callable[[Any], object]) -> None:
    outer, entries = (run.path, list(run.calls)), []

    def resume(value: Any) -> None:
        inner = run.path, run.calls
        run.path, run.calls = outer
        entries.append(value)
        try:
            body(value)
        finally:
            run.path, run.calls = inner

    manager.function.invoke(manager.args, manager.kwargs, on_yield=resume)
    if not entries:
        body(run.unknown())


def as_manager(function: Any) -> Any:
    """`contextmanager(function)`."""
    if type(function) is not Function:
        return run.unknown()
    return Model(lambda *args, **kwargs: Managed(function, args, kwargs))
