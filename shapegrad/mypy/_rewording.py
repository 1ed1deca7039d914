"""mypy's own messages about tensors, in the user's terms.

No hook sees a `return` or an assignment, so their errors are read as they are reported. One that
is not understood stays as mypy wrote it.
"""

import ast
import re
from collections.abc import Sequence

from mypy.errors import ErrorInfo, Errors, ErrorWatcher

from shapegrad._rules import shapes, symbols
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, ELIDED, Dim
from shapegrad.mypy._codec import ARITHMETIC
from shapegrad.mypy._report import SHAPE

_GOT, _WANTED = '"(?P<got>[^"]*)"', '"(?P<wanted>[^"]*)"'
_MISFIT = f"has incompatible type {_GOT}; expected {_WANTED}"
_MESSAGES = {
    "{function}: return value": rf".* return value type \(got {_GOT}, expected {_WANTED}\)",
    "{function}: yield": rf".* in .yield. \(actual type {_GOT}, expected type {_WANTED}\)",
    "assignment": rf".* in assignment \(expression has type {_GOT}, \w+ has type {_WANTED}\)",
    "{callee}: argument {which}": rf'Argument "?(?P<which>\w+)"? to "(?P<callee>\w+)".* {_MISFIT}',
    "list item {which}": rf"List item (?P<which>\d+) {_MISFIT}",
}
_COMPUTED = r'.*(?:got|expression has type) "int", (?:expected|\w+ has type) "(Add|Sub|Mul|Div)\[.*'
_ARITHMETIC = {name.rpartition(".")[2]: operation for name, operation in ARITHMETIC.items()}
_PARTS = ("shape", "dtype", "device", "tape")


def watch(errors: Errors) -> None:
    """Lies beneath mypy's own watchers, so it sees only the errors that are kept."""
    if not any(watcher._filter is _reword for watcher in errors._watchers[:1]):
        errors._watchers.insert(0, ErrorWatcher(errors, filter_errors=_reword))


def _reword(file: str, info: ErrorInfo) -> bool:
    if found := re.fullmatch(_COMPUTED, info.message):
        info.message += f": write it as {found[1]}(a, b), since mypy takes arithmetic to be an int"
    for place, pattern in _MESSAGES.items():
        if found := re.fullmatch(pattern, info.message):
            try:
                got, wanted = (
                    ast.parse(found[side], mode="eval").body for side in ("got", "wanted")
                )
            except SyntaxError:
                break
            if difference := _difference(got, wanted):
                owner, function = info.local_ctx
                function = owner if function == "__call__" else function
                info.message = place.format(function=function, **found.groupdict()) + difference
                if found.groupdict().get("callee") == "append" and "shape" in difference:
                    info.message += ": annotate the list, with Dyn for the sizes that differ"
                info.code = SHAPE
    return False


def _generic(typ: ast.expr) -> tuple[str, Sequence[ast.expr]]:
    if not isinstance(typ, ast.Subscript):
        return ast.unparse(typ), ()
    arguments = typ.slice.elts if isinstance(typ.slice, ast.Tuple) else [typ.slice]
    return ast.unparse(typ.value), arguments


def _members(typ: ast.expr) -> list[ast.expr]:
    return [*_members(typ.left), *_members(typ.right)] if isinstance(typ, ast.BinOp) else [typ]


def _difference(got: ast.expr, wanted: ast.expr) -> str | None:
    """The first thing that is wrong with a tensor, also inside a tuple, a list or a union."""
    expected = [x for x in _members(wanted) if ast.unparse(x) != "None"]
    if len(expected) != 1:
        return None
    kind, theirs = _generic(expected[0])
    for name, ours in map(_generic, _members(got)):
        if {name, kind} <= {"Tensor", "Parameter", "Buffer"} and min(len(ours), len(theirs)) >= 3:
            found = [
                _part(*pair)
                for pair in zip(_PARTS, (*ours, _OFF_TAPE), (*theirs, _OFF_TAPE), strict=False)
            ]
        elif name == kind == "tuple" and len(ours) == len(theirs):
            inner = map(_difference, ours, theirs)
            found = [x and f", item {position}{x}" for position, x in enumerate(inner)]
        elif name == "list" and kind in ("list", "Sequence"):
            found = list(map(_difference, ours, theirs))
        else:
            return None
        if difference := next(filter(None, found), None):
            return difference
    return None


_OFF_TAPE = ast.Name("NoneTape")


def _part(part: str, got: ast.expr, wanted: ast.expr) -> str | None:
    ours, theirs = ast.unparse(got), ast.unparse(wanted)
    if ours == theirs or "Any" in (ours, theirs):
        return None
    if part == "shape":
        if shapes.agree(_shape(got), _shape(wanted)) or "tuple[Any, ...]" in (ours, theirs):
            return None
        ours, theirs = shapes.show(_shape(got)), shapes.show(_shape(wanted))
    return f": expected {part} {theirs}, got {ours}"


def _shape(typ: ast.expr) -> Shape:
    name, items = _generic(typ)
    if name != "tuple":
        return (symbols.named(f"*{name}", name),)
    return (ELIDED,) if items and ast.unparse(items[-1]) == "..." else tuple(map(_size, items))


def _size(typ: ast.expr) -> Dim:
    name, arguments = _generic(typ)
    if name == "Literal" and (number := ast.unparse(arguments[0])).lstrip("-").isdecimal():
        return int(number)
    if name in _ARITHMETIC and len(arguments) == 2:
        return _ARITHMETIC[name](*map(_size, arguments))
    return (
        DYN if name == "Any" else ELIDED if name.startswith("*tuple") else symbols.named(name, name)
    )
