"""Plain mypy with the plugin, on programs that are also run to see whether it is right.

In each file of `programs/`, a function named `right_*` runs, and one named `wrong_*` raises. A line
that ends in `# error: ...` has an error that starts so, and no other line has any.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType

import pytest
from checkers import PRELUDE

import shapegrad as sg

SETTINGS = "[mypy]\nplugins = shapegrad.mypy\nallow_redefinition = true\nstrict = true\n"
PROGRAMS = {
    f"of_{path.stem}": PRELUDE + path.read_text()
    for path in sorted((Path(__file__).parent / "programs").glob("*.txt"))
}


def mypy(folder, files, *flags, settings=SETTINGS):
    """The line and the message of each error, by module."""
    (folder / "mypy.ini").write_text(settings)
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source)
    command = [sys.executable, "-m", "mypy", "--show-traceback", *flags, "."]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert re.search(r"(checked|found in) \d+ source file", result.stdout), result
    errors = defaultdict(list)
    for name, line, message in re.findall(r"^(.*?)\.py:(\d+): error: (.*)$", result.stdout, re.M):
        errors[name].append((int(line), message))
    return errors


def assert_as_marked(source, errors):
    lines = source.splitlines()
    found = [(lines[number - 1].strip(), message) for number, message in sorted(errors)]
    marked = re.findall(r"^\s*(.*# error: (.*))$", source, re.M)
    assert [line for line, _ in found] == [line for line, _ in marked], found
    for (_, message), (_, start) in zip(found, marked, strict=True):
        assert message.startswith(start)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    return mypy(tmp_path_factory.mktemp("programs"), PROGRAMS)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_errors_are_the_marked_ones(name, errors):
    assert_as_marked(PROGRAMS[name], errors[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_is_rejected_raises_and_the_rest_runs(name, monkeypatch):
    module = ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)  # where a dataclass looks for its names
    exec(compile(PROGRAMS[name], name, "exec"), vars(module))
    for case, function in vars(module).items():
        if case.startswith("right_"):
            function()
        elif case.startswith("wrong_"):
            with pytest.raises((sg.ShapegradError, TypeError)):
                function()
