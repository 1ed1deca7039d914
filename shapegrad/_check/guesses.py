"""mypy's errors that following the program has disproved.

In a file that states no shapes, mypy guesses a type from the first value that it sees: a list of
tensors has the shape of its first item, and a layer keeps its sizes when it is replaced. The
follower has the real values, so it has the last word wherever it checked a statement in full.
"""

import ast
import functools
import re
from collections.abc import Sequence

from shapegrad._check.files import Files
from shapegrad._check.messages import Message
from shapegrad._follow.findings import Report

_STATES_SHAPES = re.compile(r"\b(Tensor|NDArray|Parameter|Buffer|nn\.\w+|Rank\d)\[|assert_type\(")
_CANNOT_FAIL = r"\W(assignment: |append: |Cannot assign to a (type|method)"
_CANNOT_FAIL += r'|Signature of "(forward|__call__)")|types in assignment.*(Cpu|Cuda|Module|None)'
_ABOUT_VALUES = r'\[shape\]|"shape"|Tensor|Module|Cpu|"None"| \| |Literal\[|(overload).*"str"'
_ABOUT_A_SIGNATURE = r": (argument [a-z_]|return value)|\[return-value\]"


def states_shapes(source: str) -> bool:
    return bool(_STATES_SHAPES.search(source))


def is_disproved(error: Message, reports: Sequence[Report], files: Files) -> bool:
    text, source = " ".join(error.lines).replace('\\"', '"'), files.text(error.path) or ""
    if states_shapes(source) or re.search(_ABOUT_A_SIGNATURE, text):
        return False
    line = files.lines(error.path)[error.line - 1]
    is_declared = re.match(r"\s*(?!else\b)[\w.]+ *:[^=]+=", line)
    if is_declared or any(_covers(x, error) for report in reports for x in report.raising):
        return False
    if re.search(_CANNOT_FAIL, text):
        return True
    if missing := re.search(r'(\S+) has no attribute "(\w+)', text):
        owner = re.search(rf"(\w+)\W*\.{missing[2]}\b( *=[^=])?", line)
        if owner and owner[2]:
            return True
        is_of_a_package = owner and owner[1] in _imported(files.tree(error.path))
        if is_of_a_package or '"Tensor[' in text or not re.search(_ABOUT_VALUES, text):
            return False
    operations = [
        causes
        for report in reports
        for site, causes in report.operations.items()
        if _covers((site.path, site.line, site.end_line), error)
    ]
    is_reached = any(_covers(x, error) for report in reports for x in report.reached)
    is_shown = operations or (is_reached and not re.search(r'\[shape\]|"shape"', text))
    return bool(is_shown and not any(operations) and re.search(_ABOUT_VALUES, text))


def _covers(lines: tuple[str, int, int], error: Message) -> bool:
    return lines[0] == error.path and lines[1] <= error.line <= lines[2]


@functools.cache
def _imported(tree: ast.Module | None) -> set[str]:
    nodes = ast.walk(tree) if tree else ()
    return {(x.asname or x.name).partition(".")[0] for x in nodes if isinstance(x, ast.alias)}
