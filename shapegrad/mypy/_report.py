"""Reporting a mistake, once."""

from collections.abc import Iterator
from contextlib import contextmanager

from mypy.errorcodes import ErrorCode
from mypy.errors import Errors
from mypy.nodes import CallExpr, Context, MemberExpr
from mypy.plugin import CheckerPluginInterface

from shapegrad.mypy._internals import unwatched

SHAPE = ErrorCode("shape", "Check the shapes, dtypes, devices and tapes of tensors", "shapegrad")
AXIS_ORDER = ErrorCode("axis-order", "Check that no reshape reorders named axes", "shapegrad")

_collectors: list[list[Exception]] = []


def report(
    api: CheckerPluginInterface,
    error: Exception,
    context: Context,
    code: ErrorCode = SHAPE,
    is_excused: bool = False,
) -> None:
    """An error that is excused only goes to a `type: ignore`, which would otherwise be unused."""
    if _collectors and code is SHAPE:
        _collectors[-1].append(error)
        return
    if isinstance(context, CallExpr) and isinstance(context.callee, MemberExpr):
        last_line = context.callee.end_line  # in a chain of methods, the line of this one
        if last_line is not None and last_line != context.line:
            context = Context(last_line)
    errors = api.msg.errors
    if is_excused and not is_ignored(errors, context.line, code):
        return

    # mypy tries overloads and reflected operators with its errors held back, and if the attempts
    # fail it gives `Any`, which causes more errors. A broken rule is a mistake whichever is
    # chosen, so it goes straight past the watchers, and the attempt succeeds.
    place = context.line, context.column, code
    if any((x.line, x.column, x.code) == place for x in errors.error_info_map.get(errors.file, ())):
        return  # for another member of a union, or another turn of a loop
    with unwatched(errors):
        api.fail(str(error), context, code=code)


def is_ignored(errors: Errors, line: int, code: ErrorCode | None) -> bool:
    codes = errors.ignored_lines.get(errors.file, {}).get(line)
    return codes is not None and (not codes or (code is not None and code.code in codes))


def is_collecting() -> bool:
    return bool(_collectors)


@contextmanager
def collected() -> Iterator[list[Exception]]:
    """Gathers the mistakes made inside, in place of reporting them."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()
