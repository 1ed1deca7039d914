"""Runs the real checkers. Many programs go into each run, since starting one takes seconds."""

import functools
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from mypy_caches import CHECK, PLAIN_MYPY

# Where PyTorch is installed, the libraries that the examples import lead mypy into it.
WITHOUT_TORCH = "[mypy]\n[mypy-torch.*]\nfollow_imports = skip\n"
# Where pandas is installed, pyright infers that scikit-learn may return a data frame.
WITH_STUBS = {"stubPath": str(Path(__file__).parent.parent / "stubs")}


class Checkers:
    """Each method takes programs by name, and gives the `(line, message)` of each one's errors."""

    def __init__(self, tmp_path_factory, mypy_caches):
        self._folders = tmp_path_factory
        self._cache = functools.cache(mypy_caches.copy)

    def with_plugin(self, programs):
        return self._mypy(programs, *CHECK)

    def without_plugin(self, programs):
        return self._mypy(programs, *PLAIN_MYPY)

    def pyright(self, programs):
        output = self._run(programs, "pyright", "--outputjson", "--pythonpath", sys.executable)
        report = json.loads(output[output.index("{") :])
        assert report["summary"]["filesAnalyzed"] == len(programs)
        errors = defaultdict(list)
        for found in report["generalDiagnostics"]:
            if found["severity"] == "error":
                name = re.search(r"(\w+)\.py$", found["file"])[1]
                errors[name].append((found["range"]["start"]["line"] + 1, found["message"]))
        return errors

    def _mypy(self, programs, *command):
        cache = self._cache(*command, "--strict")
        output = self._run(
            programs, *command, "--strict", "--show-traceback", f"--cache-dir={cache}"
        )
        assert re.search(rf"(checked|found in) {len(programs)} source file", output), output
        errors = defaultdict(list)
        for name, line, message in re.findall(r"^(.*?)\.py:(\d+): error: (.*)$", output, re.M):
            assert name in programs, output
            errors[name].append((int(line), message))
        return errors

    def _run(self, programs, *command):
        folder = self._folders.mktemp("programs")
        (folder / "mypy.ini").write_text(WITHOUT_TORCH)
        (folder / "pyrightconfig.json").write_text(json.dumps(WITH_STUBS))
        for name, source in programs.items():
            (folder / f"{name}.py").write_text(source)
        result = subprocess.run(
            [sys.executable, "-m", *command, "."], cwd=folder, capture_output=True, text=True
        )
        assert result.returncode in (0, 1), (result.stdout + result.stderr)[-3000:]
        return result.stdout


PRELUDE = """\
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic, NewType, TypeAlias, TypeVar, TypeVarTuple, assert_type
from typing import Literal as L

import shapegrad as sg
from shapegrad import Cpu, Dyn, NoneTape, OwnedTape, Tensor, bool_, f32, f64, i64, nn, zeros

Batch = NewType("Batch", int)
Seq = NewType("Seq", int)
B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
S = TypeVar("S", bound=tuple[Any, ...])
E = TypeVar("E", bound=sg.Float)
T = TypeVar("T", bound=sg.Tape)
Bs = TypeVarTuple("Bs")
"""

# Code for the checker alone, much of it wrong on purpose.
SNIPPETS = {
    path.stem: PRELUDE + path.read_text()
    for path in sorted((Path(__file__).parent / "checker" / "snippets").glob("*.txt"))
}
