"""`shapegrad check`, and the plugin in a project's own configuration."""

import subprocess
import sys

import pytest
from mypy_caches import CHECK

WRONG = "import shapegrad as sg\n\ndef untyped(): ...\n\nsg.zeros((2, 3)) @ sg.zeros((4, 5))\n"
ERROR = "model.py:5: error: matmul: inner dimensions differ, 3 and 4: (2, 3) @ (4, 5)  [shape]"


@pytest.fixture
def run(tmp_path, mypy_caches, monkeypatch):
    monkeypatch.setenv("MYPY_CACHE_DIR", str(mypy_caches.copy(*CHECK)))
    (tmp_path / "model.py").write_text(WRONG)

    def run(*command):
        result = subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True
        )
        return result.returncode, (result.stdout + result.stderr).splitlines()

    return run


def test_it_needs_no_configuration_and_answers_alike_from_the_cache(run):
    summary = [
        "Found 1 error in 1 file (checked 1 source file)",
        "shapes: 3 of 3 operations checked",
    ]
    for _ in range(2):
        assert run("shapegrad", "check", "model.py") == (1, [ERROR, *summary])


def test_it_passes_flags_on_and_exits_as_mypy_does(run, tmp_path, mypy_caches):
    command = *CHECK, "--disable-error-code=shape"
    assert run(*command, f"--cache-dir={mypy_caches.copy(*command)}", "model.py")[0] == 0
    assert run("shapegrad", "check", "absent.py")[0] == 2
    (tmp_path / "model.py").write_text("def (")
    assert run("shapegrad", "check", "model.py")[0] == 2


def test_it_honours_a_projects_configuration(run, tmp_path):
    settings = '[tool.mypy]\nfiles = ["model.py"]\n'
    settings += 'overrides = [{module = "model", disallow_untyped_defs = true}]\n'
    (tmp_path / "pyproject.toml").write_text(settings)
    status, lines = run("shapegrad", "check")
    assert (status, ERROR in lines) == (1, True)
    assert lines[0].endswith("[no-untyped-def]")


def test_plain_mypy_loads_the_plugin(run, tmp_path):
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nplugins = shapegrad.mypy\nallow_redefinition = true"
    )
    assert run("mypy", "model.py")[1][0] == ERROR


LISTED = """\
import shapegrad as sg

class Holder:
    def __init__(self, n: int) -> None:
        self.w = sg.nn.Parameter(sg.zeros((n, 4), sg.f64))

x, count = sg.zeros((2, 6)), 3
x = x.T.trace()
a, b = x.split(2)
for row in a:
    x += row
wrong = x @ x
"""


def test_it_lists_shapes_by_line_also_from_the_cache(run, tmp_path):
    (tmp_path / "listed.py").write_text(LISTED)
    for _ in range(2):
        status, (error, _note, *shapes, _, _count) = run(
            "shapegrad", "check", "--shapes", "listed.py"
        )
        assert (status, error.split(": ")[:3]) == (1, ["listed.py:12", "error", "matmul"])
        assert [line.removeprefix("listed.py:") for line in shapes] == [
            "5: self.w: (?, 4) f64 Cpu NoneTape",
            "7: x: (2, 6) f32 Cpu NoneTape",
            "8: x: (6, 2) f32 Cpu OwnedTape",
            "9: a: (3, 2) f32 Cpu OwnedTape",
            "9: b: (3, 2) f32 Cpu OwnedTape",
            "10: row: (2,) f32 Cpu OwnedTape",
            "11: x: (6, 2) f32 Cpu OwnedTape",
            "12: wrong: (...) ? ? ?",
        ]
