"""The time from an edit to the language server's answer, beside `shapegrad check` after a save."""

import asyncio
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import targets
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from startup import EXAMPLES, compile_library, seconds_of
from timing import medians, milliseconds, show

RIGHT, WRONG = "nn.Linear(4 * WIDTH, WIDTH", "nn.Linear(3 * WIDTH, WIDTH"


async def _times(folder: Path, edits: int) -> dict[str, list[float]]:
    """Each edit makes a mistake or mends it, and gives a text that no cache has seen."""
    model, source = folder / "model.py", (EXAMPLES / "07_gpt.py").read_text()
    model.write_text(source)
    client, answers = LanguageClient("benchmark", "1"), asyncio.Queue[int]()

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def count_errors(params: types.PublishDiagnosticsParams) -> None:
        answers.put_nowait(len(params.diagnostics))

    start = time.perf_counter()
    await client.start_io(sys.executable, "-m", "shapegrad", "lsp")
    await client.initialize_async(
        types.InitializeParams(types.ClientCapabilities(), root_uri=folder.as_uri())
    )
    opened = types.TextDocumentItem(model.as_uri(), "python", 0, source)
    client.text_document_did_open(types.DidOpenTextDocumentParams(opened))
    assert await answers.get() == 0
    times = {"first": [time.perf_counter() - start], "server": [], "command": []}

    command = "-m", "shapegrad", "check", "--shapes", "saved.py"
    for version in range(edits + 1):
        is_wrong = version % 2 == 0
        text = source.replace(RIGHT, WRONG if is_wrong else RIGHT) + f"# {version}\n"
        edited = types.VersionedTextDocumentIdentifier(version + 1, model.as_uri())
        change = types.TextDocumentContentChangeWholeDocument(text)
        start = time.perf_counter()
        client.text_document_did_change(types.DidChangeTextDocumentParams(edited, [change]))
        assert bool(await answers.get()) == is_wrong
        times["server"].append(time.perf_counter() - start)

        (folder / "saved.py").write_text(f"{source}# {version}\n")
        times["command"].append(seconds_of(*command, folder=folder))
    del times["command"][0]  # which filled its cache

    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()  # type: ignore[no-untyped-call]
    return times


def run(options: Namespace) -> None:
    compile_library()
    with tempfile.TemporaryDirectory() as folder:
        times = asyncio.run(_times(Path(folder), 2 * options.rounds))
    _, ours, theirs = medians(times).values()
    slowest = targets.at_most(max(times["server"]), targets.EDITOR_SECONDS)
    header = ["first answer", "after an edit", "shapegrad check", "ratio", "slowest, in seconds"]
    row = [*map(milliseconds, times.values()), f"{ours / theirs:.2f}", slowest]
    show("Milliseconds until the editor has the errors of the GPT example.", header, [row])
