"""`shapegrad check`: reading its arguments, and printing what the two checkers say."""

import re
import sys
import time
from collections.abc import Sequence

from mypy import defaults, util
from mypy.fscache import FileSystemCache
from mypy.main import maybe_write_junit_xml, show_messages
from mypy.options import Options

from shapegrad._check import notebooks
from shapegrad._check.analysis import analyse, note_skipped_cells, notebook_source, parse_options
from shapegrad._check.files import Files
from shapegrad._check.messages import Message, Writer
from shapegrad._check.notebooks import NotebookError
from shapegrad._check.programs import path_of

_OWN_FLAGS = ("--shapes", "--require-shapes")


def check(arguments: Sequence[str], may_exit: bool) -> int:
    start = time.time()
    sys.setrecursionlimit(defaults.RECURSION_LIMIT)
    lists_shapes, requires_shapes = (flag in arguments for flag in _OWN_FLAGS)
    try:
        books, rest = notebooks.taken_from([x for x in arguments if x not in _OWN_FLAGS])
    except NotebookError as error:
        print(f"shapegrad check: {error}", file=sys.stderr)
        return 2
    disk = FileSystemCache()
    sources, options = parse_options(rest, disk, bool(books))
    books = [x for x in books if not any(re.search(y, x.file) for y in options.exclude)]
    sources += [notebook_source(book, f"notebook_{at}") for at, book in enumerate(books)]
    given = {path_of(x): x.text for x in sources if x.text is not None}
    files = Files(given | {x.path: x.text for x in books})
    outcome = analyse(sources, options, disk, files, lists_shapes, requires_shapes)
    messages, listed, count = outcome.messages, list[str](), outcome.count
    if lists_shapes and (built := outcome.built):
        from shapegrad._check.listing import listing

        listed = [line for x in sources for line in listing(built, x, outcome.reports, files)]
    note_skipped_cells(messages, books, Writer(options, files))

    for book in books:
        listed = [*map(book.relocated, listed)]
        for message in messages:
            message.lines = [*map(book.relocated, message.lines)]
    if count and options.junit_xml:
        _write_junit(messages, options, time.time() - start)
    status = _print(messages, listed, options, len(sources), outcome.is_blocked)
    if count and options.error_summary and not options.output:
        print(count)
    if may_exit and options.fast_exit:  # as mypy does: freeing all that it built takes a while
        util.hard_exit(status)
    return status


def _write_junit(messages: list[Message], options: Options, seconds: float) -> None:
    """In place of mypy's report, which lacks the follower's errors."""
    by_file: dict[str | None, list[str]] = {}
    for message in messages:
        by_file.setdefault(message.path or None, []).extend(message.lines)
    lines = [line for message in messages for line in message.lines]
    maybe_write_junit_xml(seconds, False, lines, by_file, options)


def _print(
    messages: list[Message], listed: list[str], options: Options, checked: int, is_blocked: bool
) -> int:
    """Returns the exit status."""
    lines = [line for message in messages for line in message.lines]
    errors, _, failed = util.count_stats(lines)
    is_clean = not is_blocked and not errors and not any(x.is_error for x in messages)
    style = util.FancyFormatter(
        sys.stdout, sys.stderr, options.hide_error_codes, hide_success=bool(options.output)
    )
    show_messages(lines, sys.stdout, style, options)
    sys.stdout.writelines(f"{line}\n" for line in listed)
    color = options.color_output
    if options.error_summary and errors:
        print(style.format_error(errors, failed, checked, blockers=is_blocked, use_color=color))
    elif options.error_summary and is_clean:
        print(style.format_success(checked, color))
    return 0 if is_clean else 2 if is_blocked else 1
