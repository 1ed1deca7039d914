"""A file or a notebook that is open in the editor, and what its last check said of it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlparse

from lsprotocol import types
from pygls.uris import to_fs_path
from pygls.workspace import Workspace

from shapegrad._check.files import parse
from shapegrad._check.notebooks import as_python
from shapegrad._follow.findings import Cause, Site
from shapegrad._lsp.answers import Answer, Request
from shapegrad._lsp.half_written import with_finished_edits
from shapegrad._lsp.positions import Positions


class Document:
    """A part of it is the whole of a file, or one cell of a notebook."""

    def __init__(self, uri: str, workspace: Workspace, is_notebook: bool) -> None:
        self.uri, self._workspace, self.is_notebook = uri, workspace, is_notebook
        self.root, self.path = _place_of(uri, workspace)
        self._uris: dict[str, str] = {}  # of each part, by its name in requests and answers
        self.texts: dict[str, str] = {}  # to check, in which a half-written line is as it was
        self.answer, self._checked = Answer(), dict[str, str]()

    @property
    def part_uris(self) -> list[str]:
        return list(self._uris.values())

    def refresh(self) -> bool:
        """Reads the editor's text, and returns whether there is anything new to check."""
        self._uris = {x: x for x in self._cells()} if self.is_notebook else {self.path: self.uri}
        before, self.texts = self.texts, {}
        for name in self._uris:
            text = re.sub(r"\r\n?", "\n", self._present(name)).removeprefix("\ufeff")
            last = before.get(name, text)
            if text != last and not self._is_valid(text) and self._is_valid(last):
                text = with_finished_edits(last, text, self._is_valid)
            self.texts[name] = text
        return list(self.texts.items()) != list(before.items())

    def request(self, texts: Mapping[str, str]) -> Request:
        """`texts` has those of all the open documents."""
        cells = list(self._uris) if self.is_notebook else None
        return Request(self.root, self.path, cells, dict(texts))

    def take(self, request: Request, answer: Answer) -> None:
        self.answer, self._checked = answer, request.texts

    def diagnostics(self, uri: str) -> Iterator[types.Diagnostic]:
        name, positions = self._part(uri)
        for x in self.answer.problems:
            if x.site.path == name and (where := positions.range_of(x.site)):
                severity = types.DiagnosticSeverity[x.severity]
                yield types.Diagnostic(
                    where,
                    x.message,
                    severity,
                    x.code,
                    source="shapegrad",
                    related_information=list(map(self._related, x.notes)) or None,
                )

    def hints(self, uri: str, shown: types.Range) -> Iterator[types.InlayHint]:
        for where, label in self._placed(uri, self.answer.hints):
            if shown.start <= where.end <= shown.end:
                yield types.InlayHint(where.end, label, types.InlayHintKind.Type)

    def hover(self, uri: str, at: types.Position) -> types.Hover | None:
        """Of the innermost tensor there, or else of one that ends there, as at a cursor."""
        near = [x for x in self._placed(uri, self.answer.hovers) if x[0].start <= at <= x[0].end]
        around = [x for x in near if at < x[0].end] or near
        if not around:
            return None
        start = max(where.start for where, _ in around)
        where, text = min((x for x in around if x[0].start == start), key=lambda x: x[0].end)
        return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), where)

    def _placed(self, uri: str, found: list[tuple[Site, str]]) -> Iterator[tuple[types.Range, str]]:
        name, positions = self._part(uri)
        for site, text in found:
            if site.path == name and (where := positions.range_of(site)):
                yield where, text

    def _related(self, note: Cause) -> types.DiagnosticRelatedInformation:
        name, line = note.site.path, types.Position(note.site.line - 1, 0)
        if name in self._uris:
            uri, where = self._uris[name], self._positions(name).range_of(note.site)
        else:  # another file, or a cell that is gone
            uri, where = Path(name).as_uri() if os.path.isabs(name) else name, None
        location = types.Location(uri, where or types.Range(line, line))
        return types.DiagnosticRelatedInformation(location, note.text)

    def _part(self, uri: str) -> tuple[str, Positions]:
        name = next(name for name, x in self._uris.items() if x == uri)
        return name, self._positions(name)

    def _positions(self, name: str) -> Positions:
        codec = self._workspace.position_codec
        return Positions(self._checked.get(name, ""), self._present(name), codec)

    def _present(self, name: str) -> str:
        return self._workspace.get_text_document(self._uris[name]).source

    def _cells(self) -> list[str]:
        """Those that come as text documents have no order but that in which they were opened."""
        if notebook := self._workspace.get_notebook_document(notebook_uri=self.uri):
            uris = [x.document for x in notebook.cells if x.kind == types.NotebookCellKind.Code]
        else:
            opened = (x.uri for x in self._workspace.text_documents.values())
            uris = [x for x in opened if notebook_of(x) == self.uri]
        return [x for x in uris if self._workspace.get_text_document(x).language_id == "python"]

    def _is_valid(self, text: str) -> bool:
        return parse(as_python(text) if self.is_notebook else text) is not None


def notebook_of(uri: str) -> str | None:
    """The URI of a cell that comes as a text document is its notebook's, with a fragment."""
    notebook, _, cell = uri.partition("#")
    return notebook if cell and urlparse(notebook).path.endswith(".ipynb") else None


def _place_of(uri: str, workspace: Workspace) -> tuple[str, str]:
    """The folder to check it from, and its path. One that was never saved is given a path there."""
    known = map(
        to_fs_path, [*(x.uri for x in workspace.folders.values()), workspace.root_uri or ""]
    )
    folders = [os.path.realpath(x) for x in known if x and os.path.isdir(x)]
    parts = urlparse(uri)
    if parts.scheme == "vscode-notebook-cell" and parts.path.startswith("/"):
        uri = f"file://{parts.path}"
    elif parts.scheme != "file":
        root, name = folders[0] if folders else os.getcwd(), re.sub(r"\W", "_", unquote(uri))
        return root, os.path.join(root, f"{name[-100:]}.py")
    path = Path(os.path.realpath(to_fs_path(uri) or ""))
    around = [x for x in folders if path.is_relative_to(x)]
    nearest = next(x for x in path.parents if x.is_dir())
    return max(around, key=len, default=str(nearest)), str(path)
