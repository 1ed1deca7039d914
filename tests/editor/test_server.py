"""`shapegrad lsp`, as an editor sees it. The tests share one server, and so mypy's cache."""

import asyncio
import multiprocessing
import random
import subprocess
import sys
from pathlib import Path

import pytest
from editor_client import Editor
from lsprotocol import types
from pygls.workspace import Workspace

from shapegrad._check.files import parse
from shapegrad._follow.findings import Site
from shapegrad._lsp import worker
from shapegrad._lsp.answers import Answer, Request
from shapegrad._lsp.check import _cache_folder
from shapegrad._lsp.half_written import with_finished_edits
from shapegrad._lsp.server import Server

ROOT = Path(__file__).parent.parent.parent
IMPORTS = "import shapegrad as sg\nfrom shapegrad import nn\n"
MODEL = f"""{IMPORTS}

class Net(nn.Module):
    def __init__(self, width):
        self.hidden = nn.Linear(width, 64)
        self.head = nn.Linear(64, 10)

    def __call__(self, x):
        h = self.hidden(x.flatten(1)).relu()
        return self.head(h)
"""
CALL = "labels = Net(16)(sg.zeros((32, 4, 4))).argmax(1)\n"
PLAIN = MODEL + CALL
MISTAKE = "Linear: expected 60 input features, got 64: (32, 64) into Linear(60, 10)"
HINTS = [
    "def __call__(self, x«: (32, 4, 4)»):",
    "h«: (32, 64)» = self.hidden(x.flatten(1)).relu()",
    "return self.head(h)« → (32, 10)»",
    "labels«: (32,) i64» = Net(16)(sg.zeros((32, 4, 4))).argmax(1)",
]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    root = tmp_path_factory.mktemp("a project é")
    (root / "own").mkdir()
    for name in ("random", "numpy", "selectors"):  # which the server must not take for its own
        (root / "own" / f"{name}.py").write_text("raise SystemExit('imported')\n")
    able = types.WorkspaceClientCapabilities(
        inlay_hint=types.InlayHintWorkspaceClientCapabilities(refresh_support=True),
        did_change_watched_files=types.DidChangeWatchedFilesClientCapabilities(True),
    )
    editor = Editor(root, types.ClientCapabilities(workspace=able), cwd=root / "own")
    yield editor
    status, log = editor.quit()
    assert (status, "Traceback" in log) == (0, False), log


@pytest.fixture
def editor(running):
    yield running
    for name in [x for x in running.texts if not x.startswith("cell:")]:
        running.close(name)
    assert running.messages == []
    for path in [*running.root.glob("*.*"), *running.root.glob("pkg/*")]:
        if path.is_file():
            path.unlink()


def test_an_error_comes_with_an_edit_and_goes_when_it_is_mended(editor):
    (editor.root / "net.py").write_text(PLAIN)
    editor.open("net.py")
    assert editor.errors("net.py") == []

    editor.edit("net.py", "Linear(64, 10)", "Linear(60, 10)")
    (error,) = editor.diagnostics("net.py")
    assert (editor.text_in("net.py", error.range), error.message) == ("self.head(h)", MISTAKE)
    assert (error.severity, error.code, error.source) == (1, "shape", "shapegrad")
    notes = error.related_information
    assert [(editor.text_in("net.py", x.location.range), x.message) for x in notes] == [
        ("nn.Linear(60, 10)", "the Linear is made here"),
        ("self.hidden(x.flatten(1))", "the (32, 64) f32 tensor comes from here"),
        ("Net(16)(sg.zeros((32, 4, 4)))", "called from here"),
    ]

    editor.edit("net.py", "Linear(60, 10)", "Linear(64, 10)")
    assert editor.errors("net.py") == []
    assert editor.hinted("net.py") == HINTS
    last_line = types.Range(editor.position("net.py", CALL), editor.position("net.py", CALL, 20))
    assert editor.hinted("net.py", last_line) == HINTS[-1:]
    assert editor.hover("net.py", "flatten") == (
        "x.flatten(1)",
        "Tensor[(32, 16), f32, Cpu, NoneTape]",
    )
    assert editor.hover("net.py", "x.flatten")[0] == "x"
    assert editor.hover("net.py", " = Net")[0] == "labels"
    assert editor.hover("net.py", "width") is None
    assert (editor.root / "net.py").read_text() == PLAIN
    assert {"workspace/inlayHint/refresh", "client/registerCapability"} == {*editor.requests}


def test_annotated_code_has_its_own_names_and_only_errors_about_tensors(editor):
    source = """\
from typing import TypeVar
from shapegrad import Tensor
import not_installed

R = TypeVar("R", bound=int)
C = TypeVar("C", bound=int)
count: int = "the other language server reports this"

def center(x: Tensor[tuple[R, C]]) -> Tensor[tuple[R, C]]:
    mean = x.mean(axis=1)
    same: Tensor[tuple[C, R]] = x.T
    return x - mean
"""
    editor.open("typed.py", source)
    ((text, message),) = editor.errors("typed.py")
    assert text == "x - mean"
    assert "sizes C and R differ" in message
    editor.edit("typed.py", "axis=1", "axis=1, keepdims=True")
    assert editor.errors("typed.py") == []
    assert editor.hinted("typed.py") == [
        "mean«: (R, 1)» = x.mean(axis=1, keepdims=True)",
        "return x - mean« → (R, C)»",
    ]
    assert editor.hover("typed.py", "x: Tensor")[1] == "Tensor[(R, C), f32, Cpu, NoneTape]"
    assert editor.hover("typed.py", "T\n    return") == (
        "x.T",
        "Tensor[(C, R), f32, Cpu, NoneTape]",
    )


def test_a_file_that_was_never_saved(editor):
    name = "untitled:Untitled-1"
    editor.open(name, PLAIN.replace("(64, 10)", "(60, 10)"))
    assert editor.errors(name) == [("self.head(h)", MISTAKE)]


def test_a_file_and_a_package_whose_names_are_no_identifiers(editor):
    (editor.root / "my nets").mkdir()
    (editor.root / "my nets/__init__.py").touch()
    editor.open("my nets/07_net.py", PLAIN)
    assert editor.hinted("my nets/07_net.py") == HINTS


def test_a_project_that_cannot_hold_the_cache_has_one_elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (tmp_path / "file").touch()  # in which not even root can make a folder
    assert Path(_cache_folder("cache")) == Path("cache/editor")
    assert Path(_cache_folder("file/cache")).parent == tmp_path / "home/shapegrad"


def test_sizes_come_from_the_script_that_imports_a_model(editor):
    (editor.root / "pkg").mkdir(exist_ok=True)
    (editor.root / "pkg/__init__.py").write_text("from .model import Net\n")
    (editor.root / "pkg/model.py").write_text(MODEL)
    (editor.root / "train.py").write_text(f"{IMPORTS}from pkg import (\n    Net,\n)\n{CALL}")
    editor.open("pkg/model.py")
    assert editor.hinted("pkg/model.py") == HINTS[:3]

    editor.open("train.py")
    assert editor.errors("train.py") == []
    editor.edit("train.py", "(32, 4", "(7, 4")
    assert editor.hinted("pkg/model.py")[0] == "def __call__(self, x«: (7, 4, 4)»):"
    editor.edit("train.py", "(7, 4", "(32, 4")
    editor.edit("pkg/model.py", "(64, 10)", "(60, 10)")
    assert editor.errors("pkg/model.py") == [("self.head(h)", MISTAKE)]
    call = "Net(16)(sg.zeros((32, 4, 4)))"
    assert editor.errors("train.py") == [(call, f"pkg/model.py:12: {MISTAKE}")]

    editor.close("pkg/model.py")  # without saving
    assert editor.errors("train.py") == []
    (editor.root / "pkg/model.py").write_text(MODEL.replace("(64, 10)", "(600, 10)"))
    changed = types.FileEvent(editor.uri("pkg/model.py"), types.FileChangeType.Changed)
    editor.send("workspace_did_change_watched_files", types.DidChangeWatchedFilesParams([changed]))
    assert "expected 600 input features" in editor.errors("train.py")[0][1]


def test_a_save_finds_a_new_script(editor):
    (editor.root / "model.py").write_text(MODEL)
    editor.open("model.py")
    assert editor.hinted("model.py") != HINTS[:3]
    (editor.root / "train.py").write_text(f"{IMPORTS}from model import Net\n{CALL}")
    saved = types.TextDocumentIdentifier(editor.uri("model.py"))
    editor.send("text_document_did_save", types.DidSaveTextDocumentParams(saved))
    assert editor.hinted("model.py") == HINTS[:3]


def test_mypy_sees_the_unsaved_text_of_an_imported_file_and_forgets_it(editor):
    header = "from typing import Literal as L\nfrom shapegrad import Tensor\n"
    (editor.root / "layers.py").write_text(f"{header}def f(x: Tensor[tuple[L[3]]]) -> None: ...\n")
    uses = f"{header}from layers import f\ndef g(x: Tensor[tuple[L[3]]]) -> None:\n    f(x)\n"
    editor.open("uses.py", uses)
    assert editor.errors("uses.py") == []
    editor.open("layers.py", (editor.root / "layers.py").read_text().replace("3", "4"))
    assert "(4,)" in editor.errors("uses.py")[0][1]
    editor.edit("layers.py", "4", "5")
    assert "(5,)" in editor.errors("uses.py")[0][1]
    editor.close("layers.py")
    assert editor.errors("uses.py") == []


def test_a_model_that_nothing_calls_shows_what_its_layers_give(editor):
    editor.open("alone.py", MODEL.replace(".flatten(1)", ""))
    assert editor.hinted("alone.py") == [
        "h«: (..., 64)» = self.hidden(x).relu()",
        "return self.head(h)« → (..., 10)»",
    ]


def test_columns_and_lines_are_counted_as_the_editor_counts_them(editor):
    lines = ["# \f\u2028", "s = '😀é'; größe = sg.zeros((2, 3)); y = größe @ größe", ""]
    editor.open("wide.py", IMPORTS + "\r\n".join(lines))
    assert [text for text, _ in editor.errors("wide.py")] == ["größe @ größe"]
    editor.edit("wide.py", "@ größe", "@ größe.T")
    assert editor.hinted("wide.py") == [
        "s = '😀é'; größe«: (2, 3)» = sg.zeros((2, 3)); y«: (2, 2)» = größe @ größe.T"
    ]
    editor.open("marked.py", "\ufeffimport shapegrad as sg; x = sg.zeros(3)\n")
    assert editor.hinted("marked.py") == ["\ufeffimport shapegrad as sg; x«: (3,)» = sg.zeros(3)"]


def test_a_half_written_line_keeps_the_answer_for_the_other_lines(editor):
    editor.open("net.py", PLAIN.replace("(64, 10)", "(60, 10)"))
    assert editor.errors("net.py") == [("self.head(h)", MISTAKE)]
    editor.edit("net.py", "        h = self.hidden(x.flatten(1)).relu()", "\n        h = self.(")
    assert editor.errors("net.py") == [("self.head(h)", MISTAKE)]
    assert editor.hinted("net.py") == HINTS[:1]

    editor.edit("net.py", "(60, 10)", "(64, 10)")
    assert editor.errors("net.py") == []
    assert editor.hinted("net.py") == [HINTS[0], *HINTS[2:]]


@pytest.mark.parametrize(
    ("present", "checked"),
    [
        ("a = 1\nb = 5\nc = (", "a = 1\nb = 5"),
        ("a = 1\nif a\nb = 5", "a = 1\nb = 5"),
        ("a = 1 +\nb = 5", "a = 1\nb = 5"),
        ("a = 1\nz = 0\nb = 2 +", "a = 1\nz = 0\nb = 2"),
        ("'", "a = 1\nb = 2"),
    ],
)
def test_an_edit_next_to_a_half_written_line_is_checked(present, checked):
    assert with_finished_edits("a = 1\nb = 2", present, lambda x: bool(parse(x))) == checked


@pytest.mark.parametrize("count", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_half_written_code_never_stops_the_server(count, editor):
    source, rng = (ROOT / "examples" / "05_attention.py").read_text(), random.Random(0)
    odd = ["\0", "(" * 500, "break", "while True: sg.ones(2)"]
    texts = [IMPORTS + text for text in odd]
    for _ in range(count):
        at = rng.randrange(len(source))
        end = source.index("\n", at)
        texts.append(source[:at] + rng.choice([source[end:], source[at + 1 :], "\n"]))
    for text in texts:
        editor.open("half.py", text)
        for _, message in editor.errors("half.py"):
            assert not message.startswith("shapes are not checked") or " half.py:" in message
        editor.hinted("half.py")
        editor.close("half.py")
    editor.open("net.py", f"{PLAIN}x = {'1 + ' * 9000}1")  # which is too deep for mypy
    assert editor.errors("net.py")[0][1].startswith("shapes are not checked")
    editor.edit("net.py", "1 + " * 9000, "")
    assert editor.hinted("net.py") == HINTS


def test_it_says_why_it_cannot_check(editor):
    (editor.root / "broken.py").write_text("def f(:\n")
    editor.open("net.py", f"import broken\n{PLAIN}")
    (warning,) = editor.diagnostics("net.py")
    assert warning.message.startswith("shapes are not checked: broken.py:1: ")
    assert warning.severity == types.DiagnosticSeverity.Warning


def test_a_file_without_shapegrad_is_left_to_the_other_server(editor):
    editor.open("other.py", "import numpy as np\nx: int = ''\nnp.ones(2) + np.ones(3)\n")
    assert (editor.errors("other.py"), editor.hinted("other.py")) == ([], [])


def test_a_notebook(editor):
    def cell(name, kind=types.NotebookCellKind.Code):
        return types.NotebookCell(kind, name)

    def change(**cells):
        notebook = types.VersionedNotebookDocumentIdentifier(editor.next_version("book"), uri)
        event = types.NotebookDocumentChangeEvent(cells=types.NotebookDocumentCellChanges(**cells))
        params = types.DidChangeNotebookDocumentParams(notebook, event)
        editor.send("notebook_document_did_change", params)

    def edit(name, old, new):
        edited = types.NotebookDocumentCellContentChanges(*editor.change(name, old, new))
        change(text_content=[edited])

    uri = editor.uri("book.ipynb")
    items = [
        editor.item("cell:text", "# A title (", "markdown"),
        editor.item("cell:model", f"%matplotlib inline\n{MODEL}"),
        editor.item("cell:call", f"!ls\n%time {CALL}"),
    ]
    cells = [
        cell("cell:text", types.NotebookCellKind.Markup),
        cell("cell:model"),
        cell("cell:call"),
    ]
    notebook = types.NotebookDocument(uri, "jupyter-notebook", 1, cells)
    editor.send("notebook_document_did_open", types.DidOpenNotebookDocumentParams(notebook, items))
    assert editor.hinted("cell:model") == HINTS[:3]
    assert editor.hinted("cell:call") == [f"%time {HINTS[3]}"]

    edit("cell:model", "(64, 10)", "(60, 10)")
    (error,) = editor.diagnostics("cell:model")
    assert (editor.text_in("cell:model", error.range), error.message) == ("self.head(h)", MISTAKE)
    called = error.related_information[-1].location
    assert editor.text_in(called.uri, called.range) == "Net(16)(sg.zeros((32, 4, 4)))"
    edit("cell:model", "(60, 10)", "(64, 10)")
    assert editor.errors("cell:model") == []

    added = types.NotebookCellArrayChange(3, 0, [cell("cell:new")])
    opened = [editor.item("cell:new", "labels.reshape((5, -1))")]
    change(structure=types.NotebookDocumentCellChangeStructure(added, opened))
    assert [text for text, _ in editor.errors("cell:new")] == ["labels.reshape((5, -1))"]
    edit("cell:new", "5", "4")
    assert editor.hover("cell:new", "reshape")[1] == "Tensor[(4, 8), i64, Cpu, NoneTape]"

    named = [types.TextDocumentIdentifier(x.document) for x in cells]
    closing = types.DidCloseNotebookDocumentParams(types.NotebookDocumentIdentifier(uri), named)
    editor.send("notebook_document_did_close", closing)
    assert editor.hinted("cell:model") == []


def test_cells_that_come_as_text_documents(editor):
    (editor.root / "pkg").mkdir(exist_ok=True)
    (editor.root / "pkg/nets.py").write_text(MODEL)
    book = editor.uri("pkg/book.ipynb").replace("file://", "vscode-notebook-cell:")
    editor.open(f"{book}#b", f"%matplotlib inline\n{IMPORTS}from nets import Net")
    editor.open(f"{book}#a", CALL)
    editor.open(f"{book}#c", "labels.reshape((5, -1))")
    assert editor.hinted(f"{book}#a") == HINTS[3:]
    assert [text for text, _ in editor.errors(f"{book}#c")] == ["labels.reshape((5, -1))"]
    editor.close(f"{book}#a")
    assert editor.errors(f"{book}#c") == []


@pytest.mark.parametrize(
    ("body", "seconds", "why"),
    [
        ("import os; os._exit(1)", 300, "the check died"),
        ("import time; time.sleep(300)", 0, "the check was stopped after 0 seconds"),
    ],
)
def test_a_check_that_dies_or_hangs_is_a_warning(body, seconds, why, monkeypatch, tmp_path):
    (tmp_path / "plugin.py").write_text(body)
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = plugin.py\n")
    monkeypatch.setattr(worker, "MAX_SECONDS", seconds)
    monkeypatch.setattr(worker, "_context", lambda: multiprocessing.get_context("spawn"))
    path = str(tmp_path / "net.py")
    (problem,) = asyncio.run(
        worker.check(Request(str(tmp_path), path, None, {path: PLAIN}))
    ).problems
    assert problem.message.startswith(f"shapes are not checked: {why}")


def test_an_edit_stops_the_check_that_it_outdates(monkeypatch, tmp_path):
    uri, started, checked = (tmp_path / "net.py").as_uri(), asyncio.Event(), []

    async def check(request):
        (text,) = request.texts.values()
        if text == "slow":
            started.set()
            await asyncio.Event().wait()
        checked.append(text)
        return Answer(hovers=[(Site(request.path, 1, 0, 1, 1), text)])

    async def type_in():
        server = Server()
        server.protocol._workspace = Workspace(None)
        server.protocol.client_capabilities = types.ClientCapabilities()
        for text in ("first", "slow", "last"):
            server.workspace.put_text_document(types.TextDocumentItem(uri, "python", 1, text))
            server.edited(uri)
            await (started.wait() if text == "slow" else server.checked(uri, 30))

    monkeypatch.setattr(worker, "check", check)
    asyncio.run(type_in())
    assert checked == ["first", "last"]


def test_no_process_outlives_a_server_that_is_killed(tmp_path):
    plugin = "import os, time\nos.fork()\nprint('started', flush=True)\ntime.sleep(100)\n"
    (tmp_path / "plugin.py").write_text(plugin)
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = plugin.py\n")
    editor = Editor(tmp_path, types.ClientCapabilities(), cwd=tmp_path)
    editor.open("net.py", PLAIN)
    editor.kill(once_it_logs="started")


def test_without_pygls_the_command_names_the_extra():
    program = "import sys; sys.modules['pygls'] = None; from shapegrad._cli import main; "
    result = subprocess.run(
        [sys.executable, "-c", program + "sys.exit(main(['lsp']))"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "install the extra `editor`" in result.stderr
