"""Checking one file or notebook as `shapegrad check` does, for what an editor shows of it."""

import contextlib
import gc
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from mypy import defaults

import shapegrad
from shapegrad._check.analysis import analyse, notebook_source, parse_options
from shapegrad._check.files import Files
from shapegrad._check.listing import tensors
from shapegrad._check.messages import Message
from shapegrad._check.notebooks import Notebook
from shapegrad._check.programs import path_of, shown
from shapegrad._follow.findings import Cause, Site
from shapegrad._lsp.answers import Answer, Problem, Request, unchecked
from shapegrad._lsp.hints import hints, hover
from shapegrad._lsp.project import Project, source_of
from shapegrad._lsp.unsaved import UnsavedFiles

_FLAGS = "--output=json", "--no-pretty", "--hide-absolute-path", "--hide-error-context"


def answer_to(request: Request) -> Answer:
    """This changes the folder and other settings of the process, which is to end after it."""
    document = Path(request.path)
    if "site-packages" in document.parts or document.is_relative_to(shapegrad.__path__[0]):
        return Answer()
    gc.set_threshold(200_000, 30, 30)
    sys.setrecursionlimit(defaults.RECURSION_LIMIT)
    os.chdir(request.root)

    book = None
    if request.cells is not None:
        book = Notebook(shown(request.path), enumerate(request.texts[x] for x in request.cells))
    disk = UnsavedFiles(request.texts)
    # Given no target, mypy would list all the `files` of the project's settings.
    _, options = parse_options([*_FLAGS, "--module=builtins"], disk, bool(book))
    source = notebook_source(book, "notebook") if book else source_of(request.path, options, disk)
    path = path_of(source)
    texts = {shown(name): text for name, text in request.texts.items()}
    files = Files(texts | ({path: book.text} if book else {}))

    project = Project(source, options, files)
    programs = project.programs()
    involved = project.imported_by(programs)
    answer = Answer(depends_on=set(map(os.path.abspath, involved)))
    if not any(map(project.imports_shapegrad, involved)):
        return answer

    options.native_parser = False  # which would read the saved files by itself
    options.junit_xml, options.report_dirs = None, {}
    if options.cache_dir != os.devnull:
        options.cache_dir = _cache_folder(options.cache_dir)
    outcome = analyse([source], options, disk, files, True, programs_to_follow=programs)
    if outcome.built is None:
        errors = [_text_of(x) for x in outcome.messages if x.is_error]
        return unchecked(request, errors[0] if errors else "run `shapegrad check` to see why")

    placed = _placing(request, book)
    mistakes = [x for x in outcome.messages if x.is_about_tensors or x.is_confirmed]
    answer.problems = [x for message in mistakes for x in _problem(message, path, placed)]
    for line in book.skipped if book else ():
        why = "this cell is not valid Python, so its shapes are not checked"
        answer.problems.append(Problem(placed(Site(path, line, 0, line, 0)), why, "Information"))
    found = tensors(outcome.built, source, outcome.reports, files)
    answer.hovers = [(placed(site), hover(x)) for site, x in found.items()]
    if tree := files.tree(path):
        answer.hints = [(placed(site), label) for site, label in hints(path, tree, found)]
    return answer


def _cache_folder(configured: str) -> str:
    """It is apart from mypy's, which serves other options. A read-only project's is the user's."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    project = hashlib.sha256(os.fsencode(os.getcwd())).hexdigest()[:16]
    for folder in (os.path.join(configured, "editor"), os.path.join(home, "shapegrad", project)):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(folder), exist_ok=True)
            if os.access(folder if os.path.isdir(folder) else os.path.dirname(folder), os.W_OK):
                return folder  # mypy makes it, and only then gives it a `.gitignore`
    return os.devnull


def _problem(message: Message, path: str, placed: Callable[[Site], Site]) -> Iterator[Problem]:
    """An error in another file is shown at the call in this one that led there, if there is one."""
    error, *notes = map(_cause, message.lines)
    text = error.text
    if error.site.path != path:
        calls = [x for x in notes if x.site.path == path and x.text == "called from here"]
        if not calls:
            return
        text = f"{error.site.path}:{error.site.line}: {text}"
        error, notes = calls[0], [error, *(x for x in notes if x is not calls[0])]
    related = tuple(Cause(placed(x.site), x.text) for x in notes)
    yield Problem(placed(error.site), text, "Error", json.loads(message.lines[0])["code"], related)


def _cause(line: str) -> Cause:
    found = json.loads(line)
    start = max(found["line"], 1), max(found["column"], 0)
    end = max(start, (found.get("end_line") or 0, found.get("end_column") or 0))
    text = "\n".join(filter(None, [found["message"], found["hint"]]))
    return Cause(Site(shown(found["file"]), *start, *end), text)


def _text_of(message: Message) -> str:
    if not message.lines[0].startswith("{"):
        return message.lines[0]
    site, text, _ = _cause(message.lines[0])
    return f"{site.path}:{site.line}: {text}"


def _placing(request: Request, book: Notebook | None) -> Callable[[Site], Site]:
    """Gives a site its file's absolute path, or its cell and its place there."""
    checked = book.text.split("\n") if book else []

    def in_cell(book: Notebook, line: int, column: int) -> tuple[str, int, int]:
        cell, number = book.place(max(line, 2))  # the first line is no cell's
        written = request.texts[request.parts[cell]].split("\n")[number - 1]
        is_timed = written.lstrip().startswith("%time ")  # which was taken off the line
        shift = len(written) - len(checked[line - 1]) if is_timed else 0
        return request.parts[cell], number, column + shift

    def placed(site: Site) -> Site:
        if book is None or site.path != book.path:
            return site._replace(path=os.path.abspath(site.path))
        end = in_cell(book, site.end_line, site.end_column)
        return Site(*in_cell(book, site.line, site.column), *end[1:])

    return placed
