"""The examples of `docs/architecture.md` work as it says, in a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "architecture.md").read_text()
BLOCKS = re.findall(r'```\w+ title="(.*?)"\n(.*?)```', PAGE, re.S)
LISTS = {  # the line that opens the list in each file that an example adds a line to
    "tests/cases/elementwise.py": "CASES = [\n",
    "tests/cases/along_axes.py": "CASES = [\n",
    "tests/cases/layers.py": "LAYER_CASES = [\n",
    "native/simd/elementwise.h": "SG_UNARY(identity, x, x),\n",
}
NEW = "softsign or pair_sums or Gate"

USE = """\
from typing import Literal as L, NewType, assert_type
from shapegrad import Tensor, nn

Seq = NewType("Seq", int)

def f(x: Tensor[tuple[Seq, L[5]]]) -> None:
    assert_type(nn.Gate(4)(x.softsign().pair_sums()), Tensor[tuple[Seq, L[4]]])
    x[:, :1].pair_sums()
    nn.Gate(4)(x)
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        for name in ("shapegrad", "native", "tools", "tests", "docs", "stubs"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("pyproject.toml", "CMakeLists.txt", "README.md", "LICENSE", "mypy.ini"):
            shutil.copy(ROOT / name, folder)

    def add(self, prefix):
        for name, text in BLOCKS:
            path = self.folder / name
            if name.startswith(prefix) and name in LISTS:
                item = text.rstrip(",\n") + ",\n"
                path.write_text(path.read_text().replace(LISTS[name], LISTS[name] + item))
            elif name.startswith(prefix):
                path.write_text(text)

    def python(self, *arguments, status=0):
        # Without `site`, an editable install of the real project cannot take the copy's place.
        paths = [str(self.folder), sysconfig.get_path("platlib")]
        result = subprocess.run(
            [sys.executable, "-S", *arguments],
            cwd=self.folder,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout

    def generate(self):
        self.python("tools/generate.py")
        self.python("tests/test_interface.py")

    def failures(self, *arguments, status=0):
        output = self.python("-m", "pytest", "-q", *arguments, status=status)
        return re.findall(r"^FAILED \S+::(\w+)", output, re.M)

    def passes(self, *arguments):
        """The ids of the tests that pass. None may fail."""
        return " ".join(
            re.findall(r"^PASSED .*", self.python("-m", "pytest", "-rp", *arguments), re.M)
        )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.slow
def test_one_file_and_one_row_each(project):
    completeness = "tests/test_completeness.py", "tests/test_interface.py"
    project.add("shapegrad/")
    assert project.failures(*completeness, status=1) == ["test_the_generated_files_are_current"]

    project.generate()
    assert project.failures(*completeness, status=1) == [
        "test_every_public_operation_has_a_row",
        "test_every_public_layer_has_a_row",
    ]

    project.add("tests/")
    assert project.failures(*completeness, "tests/test_docstrings.py") == []
    suites = (f"tests/test_{name}.py" for name in ("operations", "layers", "bind"))
    passed = project.passes("-k", NEW, *suites)
    assert all(name in passed for name in NEW.split(" or "))

    (project.folder / "use.py").write_text(USE)
    output = project.python("-m", "shapegrad", "check", "use.py", status=1)
    assert re.findall(r"^(\S+): error: (.*?)  \[", output, re.M) == [
        ("use.py:8", "pair_sums: the last axis of (Seq, 1) holds no pair: pad it"),
        ("use.py:9", "Gate: expected shape (Seq, 4), got (Seq, 5)"),
    ]


@pytest.mark.slow
def test_with_a_native_kernel_and_against_pytorch(project):
    project.add("")
    project.generate()
    project.python("-m", "pip", "install", "--no-deps", "--target", "built", ".")
    (extension,) = project.folder.glob("built/_shapegrad_native*")
    shutil.copy(extension, project.folder)
    project.python("-c", "from shapegrad._backends.cpu import CPU; CPU.native_kernels['softsign']")
    suites = (f"tests/test_{name}.py" for name in ("operations", "compile", "torch"))
    passed = project.passes("-m", "not slow", "-k", f"{NEW} or kernel_is_reached", *suites)
    assert all(re.search(rf"test_torch.py::\S*{name}", passed) for name in NEW.split(" or "))
