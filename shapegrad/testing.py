"""Tests that a wrong use of your model is rejected, and a right one accepted, before either runs.

Both functions run `shapegrad check` on a piece of source. It may import whatever the test can.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

__all__ = ["CheckError", "assert_checks", "check"]


@dataclass(frozen=True)
class CheckError:
    """One error of the checker. `code` is `"shape"` or `"axis-order"` for shapegrad's own."""

    line: int
    message: str
    code: str


def check(source: str, *flags: str) -> list[CheckError]:
    """The errors in `source` itself, and not those that its imports have of their own.

    A mistake that shows only inside an imported function is given the line of `source` that calls
    it. The source may be indented as a whole. `flags` are those of `shapegrad check`.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checked_source.py")
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        command = ["check", "--output=json", *flags, str(path)]
        result = subprocess.run(
            [sys.executable, "-m", "shapegrad", *command],
            env=os.environ | {"MYPYPATH": _search_path()},
            capture_output=True,
            encoding="utf-8",
        )
    if result.returncode not in (0, 1) or (result.returncode and not result.stdout.startswith("{")):
        raise RuntimeError(
            f"check: the source could not be checked:\n{result.stdout}{result.stderr}"
        )
    reported = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    errors, elsewhere = [], None
    for found in reported:
        is_here = Path(found["file"]).name == path.name
        if found["severity"] == "error":
            elsewhere = None if is_here else found
            errors += [CheckError(found["line"], found["message"], found["code"])] * is_here
        elif elsewhere and is_here and found["message"] == "called from here":
            errors.append(CheckError(found["line"], elsewhere["message"], elsewhere["code"]))
            elsewhere = None
    return sorted(errors, key=lambda error: error.line)


def assert_checks(source: str, *flags: str) -> None:
    """Asserts that `source` has just the errors that it marks.

    A line that ends in `# error: text` must have one error, which contains that text.
    """
    __tracebackhide__ = True
    lines, errors = textwrap.dedent(source).split("\n"), check(source, *flags)
    problems = []
    for number, line in enumerate(lines, 1):
        marker = re.search(r"# error:(.*)", line)
        found = [error.message for error in errors if error.line == number]
        if [marker is not None and marker[1].strip() in text for text in found] != [True] * bool(
            marker
        ):
            problems.append(
                f"line {number}: {line.strip()}\n  got: {'; '.join(found) or 'no error'}"
            )
    if problems:
        raise AssertionError("the checker disagrees with the source:\n" + "\n".join(problems))


def _search_path() -> str:
    """The folders of this process's own code. mypy finds installed packages by itself."""
    standard = sysconfig.get_path("stdlib")
    own = [
        folder
        for folder in map(os.path.abspath, sys.path)
        if not {"site-packages", "dist-packages"} & {*Path(folder).parts}
        and not folder.endswith(".zip")
        and not folder.startswith(standard)
    ]
    return os.pathsep.join(filter(None, [os.environ.get("MYPYPATH"), *own]))
