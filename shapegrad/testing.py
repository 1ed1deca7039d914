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
    """One error that `check` found. It is a record, and not an exception.

    Args:
        line: The line of the source, counted from 1.
        message: The checker's message.
        code: mypy's error code, which is `"shape"` or `"axis-order"` for shapegrad's own errors.

    >>> from shapegrad.testing import CheckError
    >>> error = CheckError(3, "sub: shapes do not broadcast", "shape")
    >>> error.line, error.code
    (3, 'shape')
    """

    line: int
    message: str
    code: str


def check(source: str, *flags: str) -> list[CheckError]:
    """Runs `shapegrad check` on a piece of source, and returns its errors. The source is not run.

    Errors that its imports have of their own are left out. A mistake that shows only inside an
    imported function is given the line of `source` that calls it. Each call starts mypy, which is
    slow until its cache is filled.

    Args:
        source: Python code, which may be indented as a whole. It may import whatever the caller
            can.
        *flags: Options of `shapegrad check`, such as `"--strict"`.

    Returns:
        The errors, in the order of their lines.

    Raises:
        RuntimeError: If the checker could not run.

    >>> from shapegrad.testing import check
    >>> errors = check("import shapegrad as sg; sg.ones((2, 3)) @ sg.ones((2, 3))")
    >>> [(error.line, error.code) for error in errors]
    [(1, 'shape')]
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
            if is_here:
                errors.append(CheckError(found["line"], found["message"], found["code"]))
        elif elsewhere and is_here and found["message"] == "called from here":
            errors.append(CheckError(found["line"], elsewhere["message"], elsewhere["code"]))
            elsewhere = None
    return sorted(errors, key=lambda error: error.line)


def assert_checks(source: str, *flags: str) -> None:
    """Asserts that `shapegrad check` finds exactly the errors that `source` marks in comments.

    A line that ends in `# error: text` must have one error, which contains that text. Any other
    line must have none.

    Args:
        source: Python code, as for `check`. It is not run.
        *flags: Options of `shapegrad check`, such as `"--strict"`.

    Raises:
        AssertionError: With each line on which the checker disagrees.

    >>> from shapegrad.testing import assert_checks
    >>> assert_checks('''
    ...     import shapegrad as sg
    ...     sg.ones((2, 3)) @ sg.ones((3, 4))
    ...     sg.ones((2, 3)) - sg.ones((2, 4))  # error: shapes do not broadcast
    ... ''')
    """
    __tracebackhide__ = True
    lines, errors = textwrap.dedent(source).split("\n"), check(source, *flags)
    problems = []
    for number, line in enumerate(lines, 1):
        marker = re.search(r"# error:(.*)", line)
        found = [error.message for error in errors if error.line == number]
        is_expected = len(found) == 1 and marker[1].strip() in found[0] if marker else not found
        if not is_expected:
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
