"""Reporting a mistake, once."""

from collections.abc import Iterator
from contextlib import contextmanager

from mypy.errorcodes import ErrorCode
from mypy.nodes import CallExpr, Context, MemberExpr
from mypy.plugin import CheckerPluginInterface

SHAPE = ErrorCode("shape", "Check the shapes, dtypes, devices and tapes of tensors", "shapegrad")

_collectors: list[list[str]] = []


def report(api: CheckerPluginInterface, message: str, context: Context) -> None:
    if _collectors:
        _collectors[-1].append(message)
        return
    if isinstance(context, CallExpr) and isinstance(context.callee, MemberExpr):
        last_line = context.callee.end_line  # in a chain of methods, the line of this one
        if last_line is not None and last_line != context.line:
            context = Context(last_line)

    # mypy tries overloads and reflected operators with its errors held back, and if the attempts
    # fail it gives `Any`, which causes more errors. A broken rule is a mistake whichever is
    # chosen, so it goes straight past the watchers, and the attempt succeeds.
    errors = api.msg.errors
    place = context.line, context.column, SHAPE
    if any((x.line, x.column, x.code) == place for x in errors.error_info_map.get(errors.file, ())):
        return  # for another member of a union, or another turn of a loop
    watchers, errors._watchers = errors._watchers, []
    try:
        api.fail(message, context, code=SHAPE)
    finally:
        errors._watchers = watchers


@contextmanager
def collected() -> Iterator[list[str]]:
    """Gathers the mistakes made inside, in place of reporting them."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()
