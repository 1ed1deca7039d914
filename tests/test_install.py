"""Builds and installs, each into a clean environment outside the checkout: `make test-slow`."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXAMPLES_NEED = PROJECT["optional-dependencies"]["examples"]


def run(*command, cwd, status=0, **variables):
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@pytest.fixture
def scripts(tmp_path):
    """The `bin` folder of a new virtual environment."""
    run(sys.executable, "-m", "venv", "environment", cwd=tmp_path)
    return tmp_path / "environment" / "bin"


def train_and_check(scripts, folder):
    """Gives what training printed, and then what `shapegrad info` did."""
    model = (ROOT / "examples" / "01_digits.py").read_text()
    (folder / "right.py").write_text(model)
    (folder / "wrong.py").write_text(model.replace("Linear(128, 10)", "Linear(120, 10)"))
    shutil.copytree(ROOT / "stubs" / "sklearn", folder / "sklearn-stubs" / "sklearn")

    check, stubs = (scripts / "shapegrad", "check", "--strict"), {"MYPYPATH": "sklearn-stubs"}
    run(*check, "right.py", cwd=folder, **stubs)
    assert "expected 120 input features" in run(*check, "wrong.py", cwd=folder, status=1, **stubs)
    training = run(scripts / "python", "right.py", cwd=folder)
    assert float(re.search(r"held-out images: (\S+)", training)[1]) >= 0.96
    return training, run(scripts / "shapegrad", "info", cwd=folder)


def test_a_wheel(scripts, tmp_path):
    run(scripts / "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("shapegrad-*.whl")
    run(scripts / "pip", "install", f"{wheel}[examples]", cwd=tmp_path)
    training, info = train_and_check(scripts, tmp_path)
    assert "slow path" not in training
    assert "back end: native" in info


def test_the_latest_commit_from_git(scripts, tmp_path):
    run(scripts / "pip", "install", f"git+{ROOT.as_uri()}", *EXAMPLES_NEED, cwd=tmp_path)
    assert "back end: native" in train_and_check(scripts, tmp_path)[1]


def test_without_a_compiler(scripts, tmp_path):
    """Nothing is on the path but the new environment: no compiler, and no CMake either."""
    bare = {"PATH": str(scripts), "CC": "", "CXX": ""}
    run(scripts / "pip", "install", f"{ROOT}[examples]", cwd=tmp_path, **bare)
    training, info = train_and_check(scripts, tmp_path)
    assert training.count("shapegrad is on the slow path") == 1
    assert "back end: reference kernels" in info


def test_the_kernels_under_sanitizers(scripts, tmp_path):
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=all -O1"
    setting = f"--config-settings=cmake.define.CMAKE_CXX_FLAGS_RELEASE={flags}"
    run(scripts / "pip", "install", setting, ROOT, "pytest", "hypothesis", cwd=tmp_path, CXX="g++")
    runtimes = [
        run("g++", f"-print-file-name={name}", cwd=tmp_path).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    names = ("kernels", "operations", "values", "errors", "random_programs", "exchange")
    suites = [ROOT / "tests" / f"test_{name}.py" for name in names]
    run(
        *(scripts / "pytest", "--capture=no", *suites),
        cwd=tmp_path,
        LD_PRELOAD=" ".join(runtimes),
        ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1",
    )


def test_the_plugin_on_the_oldest_mypy(scripts, tmp_path):
    """`make test` has the newest."""
    (oldest,) = (x.replace(">=", "==") for x in PROJECT["dependencies"] if x.startswith("mypy"))
    run(scripts / "pip", "install", ROOT, oldest, "pytest", "hypothesis", cwd=tmp_path)
    run(scripts / "pytest", "-k", "not pyright", ROOT / "tests" / "checker", cwd=tmp_path)
