"""Plain mypy with the plugin, on programs that are also run to see whether it is right.

In each file of `programs/`, a function named `right_*` runs, and one named `wrong_*` raises. A line
that ends in `# error: ...` has an error that starts so, and no other line has any.
"""

import re
import subprocess
import sys
import sysconfig
from collections import defaultdict
from pathlib import Path
from types import ModuleType

import pytest
from checkers import PRELUDE
from mypy_caches import CHECK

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
def errors(tmp_path_factory, mypy_caches):
    cache = mypy_caches.copy(*CHECK, "--strict")  # whose options are those of SETTINGS
    return mypy(tmp_path_factory.mktemp("programs"), PROGRAMS, f"--cache-dir={cache}")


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


PROJECT = {
    "sizes": "WIDTH = 4\nCLASSES = 2\n",
    "model": """
from sizes import CLASSES, WIDTH
from shapegrad import grad, nn, vmap, zeros

SAMPLE = zeros((CLASSES, WIDTH))
MAPPED = vmap(nn.Linear(3, 2), in_axes=(-1,))
SLOPE = grad(lambda x: x.sum())

class Model(nn.Module):
    def __init__(self) -> None:
        self.head = nn.Linear(WIDTH, CLASSES)
""",
    "train": PRELUDE
    + """
import sizes
from model import MAPPED, SAMPLE, SLOPE, Model

def takes(x: Tensor[tuple[Batch, Seq]]) -> None: ...

def tune(model: Model) -> None:
    model.head = nn.Linear(sizes.WIDTH, 10)

takes(SAMPLE)
assert_type(MAPPED(SLOPE(zeros((3, 7)))), Tensor[tuple[L[7], L[2]]])
zeros((sizes.WIDTH,)) + zeros((5,))  # error: add: shapes do not broadcast, sizes 4 and 5
""",
}


def test_constants_reach_other_modules_through_the_cache(tmp_path):
    """The settings would keep mypy from reading shapegrad, and so from finding anything."""
    settings = SETTINGS + "follow_imports = skip\n"
    for edit in ("", "\n"):
        errors = mypy(tmp_path, PROJECT | {"train": PROJECT["train"] + edit}, settings=settings)
        assert list(errors) == ["train"]
        assert_as_marked(PROJECT["train"], errors["train"])
    assert mypy(tmp_path, {"sizes": "WIDTH = 5\nCLASSES = 10\n"}, settings=settings) == {}


def test_a_package_without_tensors_gets_mypys_own_errors(tmp_path):
    library = Path(sysconfig.get_path("stdlib"))
    files = {f"copy_of_{x}": (library / f"{x}.py").read_text() for x in ("fractions", "pprint")}
    files["ignored"] = "# type: ignore\nx: int = ''\n"
    files["older"] = "import sys\nif sys.version_info < (3,):\n    class Old:\n        size = 1\n"
    flags = "--warn-unreachable", "--disallow-any-expr", "--enable-error-code=possibly-undefined"
    plain = mypy(tmp_path, files, *flags, settings=SETTINGS.replace("plugins", "# plugins"))
    assert len(plain["copy_of_pprint"]) > 100
    assert mypy(tmp_path, files, *flags) == plain
