"""An editor for the tests: pygls's client, speaking to a real `shapegrad lsp` through pipes."""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

PATIENCE = 300  # seconds, after which a test fails and does not hang
EVERYWHERE = types.Range(types.Position(0, 0), types.Position(10**6, 0))


class Editor:
    def __init__(self, root, capabilities, cwd):
        self.root, self.texts, self._versions = root, {}, defaultdict(int)
        self.client, self._loop = LanguageClient("tests", "1"), asyncio.new_event_loop()
        self._published = defaultdict(asyncio.Queue)
        self.requests = []  # the methods that the server has called
        self.messages = []  # which pygls sends when a handler raises

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def receive(params):
            self._published[params.uri].put_nowait(params)

        @self.client.feature(types.WINDOW_SHOW_MESSAGE)
        def show(params):
            self.messages.append(params.message)

        for method in (types.WORKSPACE_INLAY_HINT_REFRESH, types.CLIENT_REGISTER_CAPABILITY):
            self.client.feature(method)(lambda _, method=method: self.requests.append(method))

        command = Path(sys.executable).with_name("shapegrad")
        self._run(self.client.start_io, str(command), "lsp", cwd=cwd)
        start = types.InitializeParams(capabilities, root_uri=root.as_uri())
        self.capabilities = self._run(self.client.initialize_async, start).capabilities
        self.send("initialized", types.InitializedParams())

    def _run(self, function, *args, **kwargs):
        async def call():
            result = function(*args, **kwargs)
            return None if result is None else await asyncio.wait_for(result, PATIENCE)

        return self._loop.run_until_complete(call())

    def send(self, method, params):
        return self._run(getattr(self.client, method), params)

    def quit(self):
        """Returns the server's exit status and its log."""
        process = self.client._server
        self.send("shutdown_async", None)
        self.send("exit", None)
        log = self._run(process.stderr.read)
        self._run(self.client.stop)
        self._loop.close()
        return process.returncode, log.decode()

    def kill(self, once_it_logs):
        """Fails unless the log is then closed, by every process that has inherited it."""
        process = self.client._server
        self._run(process.stderr.readuntil, once_it_logs.encode())
        process.kill()
        self._run(asyncio.wait_for, process.stderr.read(), 30)
        self._run(self.client.stop)
        self._loop.close()

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def item(self, name, text, language="python"):
        self.texts[name] = text
        return types.TextDocumentItem(self.uri(name), language, self.next_version(name), text)

    def next_version(self, name):
        self._versions[name] += 1
        self._published.pop(self.uri(name), None)
        return self._versions[name]

    def open(self, name, text=None):
        text = (self.root / name).read_text() if text is None else text
        self.send("text_document_did_open", types.DidOpenTextDocumentParams(self.item(name, text)))

    def close(self, name):
        del self.texts[name]
        self.send("text_document_did_close", types.DidCloseTextDocumentParams(self._named(name)))
        while (last := self._run(self._published[self.uri(name)].get)).version is not None:
            pass
        assert not last.diagnostics

    def change(self, name, old, new):
        """Replaces a piece of the text, and gives the document and the change to send."""
        edited = types.Range(self.position(name, old), self.position(name, old, len(old)))
        self.texts[name] = self.texts[name].replace(old, new, 1)
        document = types.VersionedTextDocumentIdentifier(self.next_version(name), self.uri(name))
        return document, [types.TextDocumentContentChangePartial(edited, new)]

    def edit(self, name, old, new):
        params = types.DidChangeTextDocumentParams(*self.change(name, old, new))
        self.send("text_document_did_change", params)

    def position(self, name, piece, offset=0):
        text = self.texts[name]
        *lines, last = text[: text.index(piece) + offset].split("\n")
        return types.Position(len(lines), len(last.encode("utf-16-le")) // 2)

    def diagnostics(self, name):
        """The next that the server publishes for the present version."""
        while True:
            found = self._run(self._published[self.uri(name)].get)
            if found.version == self._versions[name]:
                return list(found.diagnostics)

    def errors(self, name):
        """The text under each of the next diagnostics, and its message."""
        return [(self.text_in(name, x.range), x.message) for x in self.diagnostics(name)]

    def text_in(self, name, where):
        line = self.texts[name].split("\n")[where.start.line].encode("utf-16-le")
        end = 2 * where.end.character if where.end.line == where.start.line else None
        return line[2 * where.start.character : end].decode("utf-16-le")

    def hinted(self, name, where=EVERYWHERE):
        """Each line that has hints, as the user sees it."""
        params = types.InlayHintParams(self._named(name), where)
        hints = self.send("text_document_inlay_hint_async", params)
        lines = dict(enumerate(self.texts[name].split("\n")))
        for x in sorted(hints, key=lambda x: x.position, reverse=True):
            start = self.text_in(name, types.Range(types.Position(x.position.line, 0), x.position))
            lines[x.position.line] = f"{start}«{x.label}»{lines[x.position.line][len(start) :]}"
        return [line.strip() for line in lines.values() if "«" in line]

    def hover(self, name, piece):
        params = types.HoverParams(self._named(name), self.position(name, piece))
        found = self.send("text_document_hover_async", params)
        return found and (self.text_in(name, found.range), found.contents.value)

    def _named(self, name):
        return types.TextDocumentIdentifier(self.uri(name))
