"""Running mypy and the follower, and printing what they say."""

import io
import os
import re
import sys
import time
from collections.abc import Sequence

from mypy import defaults, util
from mypy.build import BuildResult
from mypy.fscache import FileSystemCache
from mypy.main import maybe_write_junit_xml, process_options, run_build, show_messages
from mypy.modulefinder import BuildSource
from mypy.options import Options

from shapegrad._check import mistakes, notebooks, plain_code, programs
from shapegrad._check.files import Files
from shapegrad._check.ignores import Ignores
from shapegrad._check.messages import Message, Writer, grouped, insert, respell
from shapegrad._check.notebooks import Notebook, NotebookError
from shapegrad._check.programs import path_of
from shapegrad._follow.findings import Report, Site
from shapegrad.mypy._internals import build_result

_PLUGIN = "shapegrad.mypy"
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
    sources, options = _options(rest, disk, bool(books))
    books = [x for x in books if not any(re.search(y, x.file) for y in options.exclude)]
    for at, book in enumerate(books):
        folder = os.path.dirname(os.path.abspath(book.file))
        sources.append(BuildSource(book.path, f"notebook_{at}", book.typed_text, folder))
    given = {path_of(x): x.text for x in sources if x.text is not None}
    files = Files(given | {x.path: x.text for x in books})
    if lists_shapes:
        _keep_types(sources, options, files)

    followed = programs.Programs(options, files, lists_shapes)
    with followed.prepared(sources):
        built, lines, is_blocked = _run_mypy(sources, options, disk)
    messages, listed, count = grouped(lines, options), list[str](), None
    if built is not None:
        for source in sources:  # one that is given with `-m` has no path until mypy finds it
            state = built.graph.get(source.module)
            source.path = source.path or (state.path if state else None)
        users = programs.users_of_shapegrad(sources, built.graph)
        reports = followed.reports(users)
        count = _add_findings(messages, reports, built, files, requires_shapes)
        if lists_shapes:
            from shapegrad._check.listing import listing

            listed = [line for source in sources for line in listing(built, source, reports)]
    _note_skipped_cells(messages, books, Writer(options, files))

    for book in books:
        listed = [*map(book.relocated, listed)]
        for message in messages:
            message.lines = [*map(book.relocated, message.lines)]
    if count and options.junit_xml:
        _write_junit(messages, options, time.time() - start)
    status = _print(messages, listed, options, len(sources), is_blocked)
    if count and options.error_summary and not options.output:
        print(count)
    if may_exit and options.fast_exit:  # as mypy does: freeing all that it built takes a while
        util.hard_exit(status)
    return status


def _options(
    arguments: list[str], disk: FileSystemCache, has_notebooks: bool
) -> tuple[list[BuildSource], Options]:
    """mypy has no flag for a plugin, so its options are parsed and then amended."""
    sources, options = process_options(
        ["--allow-redefinition", "--local-partial-types", *arguments],
        require_targets=not has_notebooks,
        fscache=disk,
        program="shapegrad check",
    )
    options.allow_redefinition_old = False
    options.num_workers = 0  # a worker would read the configuration again, without the plugin
    options.config_file = options.config_file or os.devnull  # with none, mypy loads no plugin
    options.pretty &= not has_notebooks  # which would quote lines of JSON
    if _PLUGIN not in options.plugins:
        options.plugins = [*options.plugins, _PLUGIN]
    return sources, options


def _keep_types(sources: list[BuildSource], options: Options, files: Files) -> None:
    options.export_types = options.preserve_asts = True
    options.incremental &= all(source.path or source.text for source in sources)
    for source in sources:  # given its text, mypy checks a file even if the cache has it
        if source.text is None and source.path:
            source.text = files.text(path_of(source))


def _run_mypy(
    sources: list[BuildSource], options: Options, disk: FileSystemCache
) -> tuple[BuildResult | None, list[str], bool]:
    """What it would print is held back, so that the follower's errors can go among its own."""
    serious = io.StringIO()
    built, lines, is_blocked = run_build(
        sources, options, disk, time.time(), io.StringIO(), serious
    )
    sys.stderr.write(serious.getvalue())
    result = build_result(built)
    if result is None and not is_blocked:
        print(
            "shapegrad check: this mypy does not give its results as expected, so only annotated "
            "code was checked: upgrade shapegrad, or install an earlier mypy",
            file=sys.stderr,
        )
    return result, [] if is_blocked and serious.getvalue() else lines, is_blocked


def _add_findings(
    messages: list[Message],
    reports: list[Report],
    built: BuildResult,
    files: Files,
    requires_shapes: bool,
) -> str | None:
    """Returns the line that says how much was checked."""
    options = built.manager.options
    modules = {programs.shown(x.xpath): name for name, x in built.graph.items()} if reports else {}
    respell(messages, modules)
    ignores, writer = Ignores(options, files, modules), Writer(options, files)
    messages[:] = plain_code.without_requests(messages, reports, options, files)
    mistakes.add_mistakes(messages, reports, ignores, writer)
    operations = mistakes.operations(reports)
    for loss in mistakes.losses(operations):
        if not ignores.hides(loss) and requires_shapes:
            insert(messages, writer.error(loss))
    messages[:] = [
        x for x in messages if (x.path, x.line) not in ignores.used or "Unused " not in x.lines[0]
    ]
    checked = sum(not causes for causes in operations.values())
    return f"shapes: {checked} of {len(operations)} operations checked" if operations else None


def _note_skipped_cells(messages: list[Message], books: list[Notebook], writer: Writer) -> None:
    for book in books:
        for line in book.skipped:
            site = Site(book.path, line, 0, line, 0)
            note = writer.lines(site, "note", "this cell is not valid Python, so it is not checked")
            insert(messages, Message(book.path, line, False, note))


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
