"""The code in the manual and the examples runs, and checks, as it says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from mypy_caches import CHECK

import shapegrad as sg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.stem}{index}": block
    for page in PAGES
    for index, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}
EXAMPLES = {f"example{path.stem}": path.read_text() for path in ROOT.glob("examples/[0-9]*.py")}


def mark(block):
    """A line marked `# error:` fails to check and to run; `# raises:` only to run."""
    found = re.search(r"# (error|raises): (.*)", block) if "assert_checks" not in block else None
    return (*found.groups(), block[: found.end()].count("\n") + 1) if found else (None, None, None)


def is_plain(block):
    return bool(re.search(r"def \w+\([^:\n]*\):", block))


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_runs(name, mypy_caches, monkeypatch, tmp_path):
    if "shapegrad.testing" in BLOCKS[name]:
        monkeypatch.setenv("MYPY_CACHE_DIR", str(mypy_caches.copy(*CHECK)))
        monkeypatch.chdir(tmp_path)  # away from this project's settings, which the cache lacks
    _, message, _ = mark(BLOCKS[name])
    if message is None:
        exec(BLOCKS[name], {})
    elif "def center" in BLOCKS[name]:  # its point is that it runs
        exec(BLOCKS[name], names := {})
        assert names["center"](sg.tensor([[1.0, 1], [3, 3]])).tolist() == [[0, -2], [2, 0]]
    else:
        with pytest.raises(sg.ShapegradError, match=re.escape(message)):
            exec(BLOCKS[name], {})


def test_blocks_and_examples_check(checkers, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT / "stubs"))
    errors = checkers.with_plugin(BLOCKS | EXAMPLES)
    for name, block in (BLOCKS | EXAMPLES).items():
        kind, message, line = mark(block)
        found = [x for x in errors[name] if not (is_plain(block) and "[no-untyped-" in x[1])]
        expected = [(line, True)] if kind == "error" else []
        assert [(n, str(message) in text) for n, text in found] == expected, found


@pytest.mark.parametrize("checker", ["without_plugin", "pyright"])
def test_correct_programs_need_no_plugin(checker, checkers, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT / "stubs"))
    correct = {name: block for name, block in BLOCKS.items() if mark(block)[0] != "error"}
    assert "class Mlp" in correct["README2"]
    assert getattr(checkers, checker)(correct | EXAMPLES) == {}


def test_the_picture_of_a_tape_is_current():
    names = {}
    exec(BLOCKS["debugging0"], names)
    assert names["explanation"].to_svg() == (ROOT / "docs" / "tape.svg").read_text().strip()


def test_the_demo(mypy_caches, monkeypatch):
    monkeypatch.setenv("MYPY_CACHE_DIR", str(mypy_caches.copy(*CHECK)))
    result = subprocess.run(
        [sys.executable, ROOT / "examples" / "demo.py"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    console = re.search(r"```console\n(.*?)```", PAGES[0].read_text(), re.S)[1]
    assert all(x in result.stdout for x in (BLOCKS["README0"], console, BLOCKS["README1"]))
    assert "center.py:10: error: sub: shapes do not broadcast" in result.stdout
    assert "back end: native" in result.stdout
    assert float(re.search(r"held-out images: (\S+)", result.stdout)[1]) >= 0.96
    assert re.search(r"decoder\.weight .* no gradient", result.stdout)
    assert "never allocated: 4,210,688 bytes" in result.stdout
