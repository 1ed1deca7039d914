"""`shapegrad check`, and the plugin in a project's own configuration."""

import subprocess
import sys

import pytest

WRONG = "import shapegrad as sg\n\ndef untyped(): ...\n\nsg.zeros((2, 3)) @ sg.zeros((4, 5))\n"
ERROR = "model.py:5: error: matmul: inner dimensions differ, 3 and 4: (2, 3) @ (4, 5)  [shape]"


@pytest.fixture
def run(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MYPY_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "command_cache"))
    (tmp_path / "model.py").write_text(WRONG)

    def run(*command):
        result = subprocess.run(
            [sys.executable, "-m", *command], cwd=tmp_path, capture_output=True, text=True
        )
        return result.returncode, (result.stdout + result.stderr).splitlines()

    return run


def test_it_needs_no_configuration_and_answers_alike_from_the_cache(run):
    summary = "Found 1 error in 1 file (checked 1 source file)"
    for _ in range(2):
        assert run("shapegrad", "check", "model.py") == (1, [ERROR, summary])


def test_it_passes_flags_on_and_exits_as_mypy_does(run, tmp_path):
    assert run("shapegrad", "check", "--disable-error-code=shape", "model.py")[0] == 0
    assert run("shapegrad", "check", "absent.py")[0] == 2
    (tmp_path / "model.py").write_text("def (")
    assert run("shapegrad", "check", "model.py")[0] == 2


def test_it_honours_a_projects_configuration(run, tmp_path):
    settings = '[tool.mypy]\nfiles = ["model.py"]\ndisallow_untyped_defs = true\n'
    (tmp_path / "pyproject.toml").write_text(settings)
    status, lines = run("shapegrad", "check")
    assert (status, ERROR in lines) == (1, True)
    assert lines[0].endswith("[no-untyped-def]")


def test_plain_mypy_loads_the_plugin(run, tmp_path):
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nplugins = shapegrad.mypy\nallow_redefinition = true"
    )
    assert run("mypy", "model.py")[1][0] == ERROR
