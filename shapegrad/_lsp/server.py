"""The protocol: which message starts a check, and what the editor is told."""

import asyncio
import contextlib
import os
import sys
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from shapegrad import __version__
from shapegrad._lsp import worker
from shapegrad._lsp.answers import Answer
from shapegrad._lsp.documents import Document, notebook_of
from shapegrad._lsp.positions import split_lines

_PAUSE_SECONDS = 0.05  # before a check, so that a burst of edits starts one
_MAX_WAIT_SECONDS = 20  # for a check to end, before a hint or a hover is answered without it
_NOTEBOOKS = types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])
_WATCHED = types.FileSystemWatcher("**/{*.py,mypy.ini,.mypy.ini,pyproject.toml,setup.cfg}")


class Server(LanguageServer):
    def __init__(self) -> None:
        notebooks = types.NotebookDocumentSyncOptions([_NOTEBOOKS])
        super().__init__("shapegrad", __version__, notebook_document_sync=notebooks)
        self.documents: dict[str, Document] = {}  # The last is the one that was edited last.
        self._waiting: list[Document] = []  # for a check. The last is next.
        self._running: Document | None = None
        self._answer: asyncio.Task[Answer] | None = None  # of the check that is running
        self._checks: asyncio.Task[None] | None = None
        self._has_checked = asyncio.Condition()

    def edited(self, uri: str, is_notebook: bool = False) -> None:
        document = self.documents.pop(uri, None) or Document(uri, self.workspace, is_notebook)
        self.documents[uri] = document
        before = document.part_uris
        is_new = document.refresh()
        self._clear([x for x in before if x not in document.part_uris])
        if is_new:
            self.schedule([*filter(None, [self._running]), *self._dependents(document), document])
        elif self._is_current(document):
            self._publish(document)

    def closed(self, uri: str) -> None:
        if document := self.documents.pop(uri, None):
            self._waiting = [x for x in self._waiting if x is not document]
            self._clear(document.part_uris)
            self.schedule(self._dependents(document))

    def notebook_with(self, cell: str) -> str | None:
        holder = self._holder(cell)
        return holder.uri if holder and holder.is_notebook else notebook_of(cell)

    def schedule(self, documents: list[Document]) -> None:
        documents = list(dict.fromkeys(reversed(documents)))[::-1]
        self._waiting = [x for x in self._waiting if x not in documents] + documents
        # A check that is outdated would only delay the next, unless it is filling the cache.
        if self._answer and self._running in documents and self._running.answer.hovers:
            self._answer.cancel()
        if self._checks is None or self._checks.done():
            self._checks = asyncio.create_task(self._check_all())

    async def checked(self, uri: str, seconds: float | None) -> Document | None:
        """The document of this file or cell, once its answer is that of its present text."""
        document = self._holder(uri)
        if document is None:
            return None
        if document in self._waiting:  # the user is looking at it, so it goes first
            self.schedule([document])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), self._has_checked:
                await self._has_checked.wait_for(lambda: self._is_current(document))
        return self._holder(uri)  # it may have been closed since

    async def _check_all(self) -> None:
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            if not self._waiting:
                return
            document = self._running = self._waiting.pop()
            texts = {name: x for y in self.documents.values() for name, x in y.texts.items()}
            request = document.request(texts)
            answer = self._answer = asyncio.create_task(worker.check(request))
            await asyncio.wait([answer])
            self._running = self._answer = None
            if not answer.cancelled():
                document.take(request, answer.result())
            if self._is_current(document) and self.documents.get(document.uri) is document:
                self._publish(document)
                if self.can_refresh_hints:
                    self.workspace_inlay_hint_refresh(None)
            async with self._has_checked:
                self._has_checked.notify_all()

    def _dependents(self, document: Document) -> list[Document]:
        return [x for x in self.documents.values() if document.path in x.answer.depends_on]

    def _holder(self, uri: str) -> Document | None:
        return next((x for x in self.documents.values() if uri in x.part_uris), None)

    def _is_current(self, document: Document) -> bool:
        return document not in self._waiting and document is not self._running

    def _publish(self, document: Document) -> None:
        for uri in document.part_uris:
            found = list(document.diagnostics(uri))
            version = self.workspace.get_text_document(uri).version
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, found, version)
            )

    def _clear(self, uris: list[str]) -> None:
        for uri in uris:
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    @property
    def can_refresh_hints(self) -> bool:
        able = self.client_capabilities.workspace
        return bool(able and able.inlay_hint and able.inlay_hint.refresh_support)


server = Server()


@server.feature(types.INITIALIZED)
def _watch_files(_: types.InitializedParams) -> None:
    able = server.client_capabilities.workspace
    if (
        able
        and able.did_change_watched_files
        and able.did_change_watched_files.dynamic_registration
    ):
        options = types.DidChangeWatchedFilesRegistrationOptions([_WATCHED])
        watch = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        server.client_register_capability(types.RegistrationParams([watch]))


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _file_edited(params: Any) -> None:
    notebook = server.notebook_with(uri := params.text_document.uri)
    server.edited(notebook or uri, is_notebook=bool(notebook))


@server.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
@server.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
def _notebook_edited(params: Any) -> None:
    server.edited(params.notebook_document.uri, is_notebook=True)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _file_closed(params: types.DidCloseTextDocumentParams) -> None:
    notebook = server.notebook_with(uri := params.text_document.uri)
    if notebook in server.documents and server.documents[notebook].part_uris != [uri]:
        server.edited(notebook)
    else:
        server.closed(notebook or uri)


@server.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
def _notebook_closed(params: types.DidCloseNotebookDocumentParams) -> None:
    server.closed(params.notebook_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _disk_changed(_: Any) -> None:
    """Any document may have gained a file that imports it, or other settings."""
    server.schedule(list(server.documents.values()))


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _hints(params: types.InlayHintParams) -> list[types.InlayHint]:
    seconds = _MAX_WAIT_SECONDS if server.can_refresh_hints else None  # or it would not ask again
    document = await server.checked(uri := params.text_document.uri, seconds)
    return list(document.hints(uri, params.range)) if document else []


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(params: types.HoverParams) -> types.Hover | None:
    document = await server.checked(uri := params.text_document.uri, _MAX_WAIT_SECONDS)
    return document.hover(uri, params.position) if document else None


def serve() -> None:
    """Speaks on standard input and output, until the editor ends it."""
    # pygls also ends a line at a form feed or U+2028, and would then apply edits to the wrong one.
    TextDocument.lines = property(lambda x: split_lines(x.source))  # type: ignore[method-assign, assignment]
    with open(os.dup(sys.stdout.fileno()), "wb") as protocol:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever is printed goes to the log
        server.start_io(stdout=protocol)
