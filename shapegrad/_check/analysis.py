"""Running mypy and the follower, and merging what they say."""

import io
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from mypy.build import BuildResult
from mypy.fscache import FileSystemCache
from mypy.main import process_options, run_build
from mypy.modulefinder import BuildSource
from mypy.options import Options

from shapegrad._check import mistakes, plain_code, programs
from shapegrad._check.files import Files
from shapegrad._check.ignores import Ignores
from shapegrad._check.messages import Message, Writer, grouped, insert, respell
from shapegrad._check.notebooks import Notebook
from shapegrad._check.programs import path_of
from shapegrad._follow.findings import Report, Site
from shapegrad.mypy._internals import build_result

_PLUGIN = "shapegrad.mypy"


@dataclass
class Outcome:
    messages: list[Message]
    built: BuildResult | None
    is_blocked: bool  # mypy stopped early, as it does at a syntax error
    reports: list[Report] = field(default_factory=list)
    count: str | None = None  # the line that says how much was checked


def analyse(
    sources: list[BuildSource],
    options: Options,
    disk: FileSystemCache,
    files: Files,
    lists_shapes: bool,
    requires_shapes: bool = False,
    programs_to_follow: Sequence[BuildSource] | None = None,
) -> Outcome:
    """By default, it follows those of the sources that lead to shapegrad."""
    if lists_shapes:
        _keep_types(sources, options, files)
    followed = programs.Programs(options, files, lists_shapes)
    with followed.prepared(programs_to_follow or programs.likely_users(sources, files)):
        built, lines, is_blocked = _run_mypy(sources, options, disk)
    outcome = Outcome(grouped(lines, options), built, is_blocked)
    if built is not None:
        for source in sources:  # one that is given with `-m` has no path until mypy finds it
            state = built.graph.get(source.module)
            source.path = source.path or (state.path if state else None)
        users = programs_to_follow or programs.users_of_shapegrad(sources, built.graph)
        reports = outcome.reports = followed.reports(users)
        outcome.count = _add_findings(outcome.messages, reports, built, files, requires_shapes)
    return outcome


def parse_options(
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


def notebook_source(book: Notebook, module: str) -> BuildSource:
    folder = os.path.dirname(os.path.abspath(book.file))
    return BuildSource(book.path, module, book.typed_text, folder)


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
    mistakes.add_remarks(messages, reports, ignores, writer)
    operations = mistakes.operations(reports)
    for loss in mistakes.losses(operations):
        if not ignores.hides(loss) and requires_shapes:
            insert(messages, writer.error(loss))
    messages[:] = [
        x for x in messages if (x.path, x.line) not in ignores.used or "Unused " not in x.lines[0]
    ]
    checked = sum(not causes for causes in operations.values())
    return f"shapes: {checked} of {len(operations)} operations checked" if operations else None


def note_skipped_cells(messages: list[Message], books: list[Notebook], writer: Writer) -> None:
    for book in books:
        for line in book.skipped:
            site = Site(book.path, line, 0, line, 0)
            note = writer.lines(site, "note", "this cell is not valid Python, so it is not checked")
            insert(messages, Message(book.path, line, False, note))
