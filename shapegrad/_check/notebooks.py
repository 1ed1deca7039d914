"""Notebooks, each as one module whose lines lead back to its cells."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shapegrad._check.files import parse

# Cells run in any order, and magics define names.
_HEADER = '# mypy: disable-error-code="name-defined, no-redef, used-before-def, top-level-await"'
_TIMING = re.compile(r"(?m)^(\s*)%time +(?!-)|\A\s*%%(time|timeit|capture|prun)\b.*")
_MAGIC = re.compile(r"(?m)^([ \t]*)([\w, ]+= *)?(?:[%!?](?:.*\\\n)*.*|[\w.]+\?+ *$)")
_FLAGS_WITH_NAMES = ("--exclude", "--cache-dir", "-p", "--package", "-m", "--module")
_UNFINISHED = 'exec("")'  # after which the follower trusts no variable


class NotebookError(Exception): ...


class Notebook:
    def __init__(self, file: str, cells: Iterable[tuple[int, str]]) -> None:
        """`cells` has the number and the text of each cell of code."""
        self.file = file
        self.path = f"{file}:cell"  # given the path of a real file, mypy may parse that instead
        self.skipped: list[int] = []  # the first line of each cell that is not Python
        self._places = [(1, 1)]  # for each line, its cell and its line there
        lines, defined, end_of_types = [_HEADER], set[str](), None
        for number, text in cells:
            code = as_python(text)
            tree = parse(code)
            if tree is None:
                code, tree = _UNFINISHED, ast.Module([], [])
                self.skipped.append(len(lines) + 1)
            names = {x.name for x in tree.body if isinstance(x, ast.FunctionDef | ast.ClassDef)}
            if names & defined:  # mypy would go on with the first definition
                end_of_types = end_of_types or len(lines)
            defined |= names
            lines += code.split("\n")
            self._places += [(number, line) for line in range(1, code.count("\n") + 2)]
        self.text = "\n".join(lines) + "\n"
        self.typed_text = "\n".join(lines[:end_of_types]) + "\n"

    def relocated(self, line: str) -> str:
        """A line of output, with the cell in its place."""
        if line.startswith("{") and (found := json.loads(line))["file"].endswith(self.path):
            cell, number = self.place(found["line"])
            last = self.place(found.get("end_line") or found["line"])[1]
            file = found["file"].removesuffix(":cell")
            return json.dumps(
                found | {"file": file, "cell": cell, "line": number, "end_line": last}
            )
        if start := re.match(rf"(.*?{re.escape(self.path)}):(\d+)(?:(:\d+:)(\d+)(?=:))?", line):
            cell, number = self.place(int(start[2]))
            end = f"{start[3]}{self.place(int(start[4]))[1]}" if start[3] else ""
            return f"{start[1]} {cell}:{number}{end}{line[start.end() :]}"
        return line.replace(f"{self.path}:", f"{self.file}:")

    def place(self, line: int) -> tuple[int, int]:
        """The number of a line's cell, and its line there."""
        return self._places[min(line, len(self._places)) - 1]


def _read(path: str) -> Notebook:
    """Cells are counted from 1, with those of text."""
    try:
        cells = enumerate(json.loads(Path(path).read_bytes())["cells"], 1)
        code = [(number, "".join(x["source"])) for number, x in cells if x["cell_type"] == "code"]
    except OSError as error:
        raise NotebookError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise NotebookError(
            f"{path} is not a notebook of format 4 ({cause}): save it again from Jupyter"
        ) from None
    return Notebook(path, code)


def as_python(cell: str) -> str:
    cell = re.sub(r"\r\n?", "\n", cell)
    if parse(cell) is None:
        cell = _TIMING.sub(lambda x: x[1] or "", cell)
    if parse(cell) is not None or cell.lstrip().startswith("%%"):
        return "" if cell.lstrip().startswith("%%") else cell
    return _MAGIC.sub(lambda x: x[1] + (x[2] or "") + "_magic" + "\n" * x[0].count("\n"), cell)


def taken_from(arguments: Sequence[str]) -> tuple[list[Notebook], list[str]]:
    """The notebooks among the arguments or in folders there, and the arguments that are mypy's."""
    notebooks, rest = [], []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_target = not argument.startswith("-") and before not in _FLAGS_WITH_NAMES
        if is_target and argument.endswith(".ipynb"):
            notebooks.append(_read(os.path.relpath(argument)))
            continue
        inside = list(_files_in(argument)) if is_target else []
        found = [x for x in inside if x.endswith(".ipynb") and b"shapegrad" in Path(x).read_bytes()]
        notebooks += [_read(os.path.relpath(x)) for x in found]
        if not found or any(x.endswith((".py", ".pyi")) for x in inside):
            rest.append(argument)
    return notebooks, rest


def _files_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            x for x in folders if x[0] != "." and x not in ("site-packages", "node_modules")
        )
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(names)))
