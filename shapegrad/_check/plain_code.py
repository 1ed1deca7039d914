"""mypy's errors that only ask for annotations, which followed code can do without.

They are all kept for whoever asks mypy to check untyped functions, as `--strict` does.
"""

import ast
import functools
import re
from collections.abc import Sequence

from mypy.options import Options

from shapegrad._check.files import Files
from shapegrad._check.guesses import is_disproved
from shapegrad._check.messages import Message, Writer
from shapegrad._follow.findings import Report, Site

_ALWAYS = r"Need type annotation|Incompatible default .*default has type \W*None"
_ALWAYS += r"|Library stubs not installed|missing library stubs or py.typed"
_ALWAYS += r'|incompatible type \W*"\*\*dict\['  # settings of several types, passed by name
_ALWAYS += r'|"DType\\?".*type\[|type\[.*"DType\\?"'  # as in `dtype: sg.DType = sg.f32`
_NOT_FOUND = (
    r'Cannot find implementation or library stub for module named \\?"(?!shapegrad)([\w.]+)'
)


def without_requests(
    messages: Sequence[Message], reports: Sequence[Report], options: Options, files: Files
) -> list[Message]:
    if options.check_untyped_defs or options.disallow_untyped_defs or options.enable_error_code:
        return list(messages)
    followed = {path for report in reports for path, _, _ in report.reached}
    trees = [tree for tree in map(files.tree, followed if messages else ()) if tree]
    kept = []
    for message in messages:
        text = " ".join(message.lines[0].split())
        if message.path not in followed or not message.is_error:
            kept.append(message)
        elif missing := re.search(_NOT_FOUND, text):
            site = Site(message.path, message.line, 0, message.line, 0)
            note = f"{missing[1]} is not found, so what comes from it is not checked"
            kept.append(
                Message(
                    site.path, site.line, False, Writer(options, files).lines(site, "note", note)
                )
            )
        elif not (
            re.search(_ALWAYS, text)
            or _wants_an_annotation(message, files, trees)
            or is_disproved(message, reports, files)
        ):
            kept.append(message)
    return kept


def _wants_an_annotation(error: Message, files: Files, trees: Sequence[ast.Module]) -> bool:
    """mypy has inferred one type for a variable, or for all the values of a dict of settings."""
    text, line = error.lines[0], files.lines(error.path)[error.line - 1]
    if re.search(r'"object\\?"|\bobject\]', text):
        return not any("object" in " ".join(_annotations(tree).values()) for tree in trees)
    is_float = re.search(r'"float\\?"|\[str, float\]', text)
    if is_float and not re.search(r"\d\.|\de|/|float", line) and any(map(_mixes_numbers, trees)):
        return True
    tree, target = files.tree(error.path), re.match(r"\s*(?:\w+\.)*(\w+) *[-+*/@]?= ", line)
    is_assignment = "Incompatible types in assignment" in text
    if not (tree and target and is_assignment) or re.search(
        r'variable has type \\?"(Tensor|Parameter|Buffer)', text
    ):
        return False
    return not any(target[1] in _annotations(tree) for tree in trees)


@functools.cache
def _annotations(tree: ast.Module) -> dict[str, str]:
    """By the last name of each variable, attribute and parameter that has one."""
    found: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign | ast.arg) and node.annotation:
            name = (
                node.arg
                if isinstance(node, ast.arg)
                else ast.unparse(node.target).rpartition(".")[2]
            )
            found[name] = f"{found.get(name, '')} {ast.unparse(node.annotation)}"
    return found


@functools.cache
def _mixes_numbers(tree: ast.Module) -> bool:
    for node in ast.walk(tree):
        values = node.values if isinstance(node, ast.Dict) else []
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "dict":
            values = [keyword.value for keyword in node.keywords]
        if {int, float} <= {type(x.value) for x in values if isinstance(x, ast.Constant)}:
            return True
    return False
