"""mypy's own messages about tensors, in the user's terms.

No hook sees a `return` or an assignment, so their errors are read as they are reported. One that
the shape rules do not share is dropped, and one that is not understood stays as mypy wrote it.
"""

import ast
import re

from mypy import errorcodes, nodes
from mypy.checker import TypeChecker
from mypy.checker_state import checker_state
from mypy.errors import ErrorInfo, Errors
from mypy.lookup import lookup_fully_qualified
from mypy.types import Instance, Type

from shapegrad._rules.errors import NO_ASSIGNMENT, ShapeError
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._codec import Codec, label
from shapegrad.mypy._conditions import tensor_members
from shapegrad.mypy._constants import has_tensors
from shapegrad.mypy._guards import Guards
from shapegrad.mypy._inferred import has_inferred_number
from shapegrad.mypy._inner_call import is_transformed_lambda
from shapegrad.mypy._internals import filter_kept_errors
from shapegrad.mypy._places import path
from shapegrad.mypy._printed import Comparison, differ_in_numbers, members
from shapegrad.mypy._report import SHAPE, is_ignored
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._statements import assigned, own_expressions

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
_ASSIGNED = r'Unsupported target for indexed assignment \("(Tensor|Parameter|Buffer)\[.*'
_OVERRIDDEN = re.compile(r'of "__call__" .*supertype "shapegrad\.nn\.')
_SIZED = re.compile(r"\b(?!Literal)[A-Z]\w*\[")  # a tensor, a module or a configuration
_TENSOR = re.compile(r"\b(Tensor|Parameter|Buffer)\[")

_dropped: list[ErrorInfo] = []  # the last one, whose notes go with it


def watch(errors: Errors) -> None:
    filter_kept_errors(errors, _filter)


def _filter(file: str, info: ErrorInfo) -> bool:
    if info.severity == "note":
        return info.parent_error in _dropped
    checker = checker_state.type_checker
    if not isinstance(checker, TypeChecker):
        return False
    is_wrong = _reword(info, checker) and not _is_our_doing(info, checker)
    if is_wrong or is_ignored(checker.errors, info.line, info.code):
        return False
    _dropped[:] = [info]
    return True


def _reword(info: ErrorInfo, checker: TypeChecker) -> bool:
    """Changes the message, and tells whether the error stands."""
    if found := re.fullmatch(_COMPUTED, info.message):
        info.message += f": write it as {found[1]}(a, b), since mypy takes arithmetic to be an int"
    if re.fullmatch(_ASSIGNED, info.message):
        info.message = NO_ASSIGNMENT
    for place, pattern in _MESSAGES.items():
        found = re.fullmatch(pattern, info.message)
        if not found or found["got"] == found["wanted"]:
            continue
        try:
            got, wanted = (ast.parse(found[side], mode="eval").body for side in ("got", "wanted"))
        except SyntaxError:
            break
        if _is_inferred(got, wanted, info, checker):
            return False
        if not _TENSOR.search(found["got"]):
            break
        if difference := Comparison().difference(got, wanted):
            owner, function = info.local_ctx
            function = owner if function == "__call__" else function
            info.message = place.format(function=function, **found.groupdict()) + difference
            if found.groupdict().get("callee") == "append" and "shape" in difference:
                info.message += ": annotate the list, with Dyn for the sizes that differ"
            info.code = SHAPE
        if Comparison().fits(got, wanted):
            return False
        return not (difference and _is_guarded(got, wanted, info, checker, "callee" in place))
    return True


def _is_inferred(got: ast.expr, wanted: ast.expr, info: ErrorInfo, checker: TypeChecker) -> bool:
    """Whether the types differ only in numbers that the plugin may have inferred."""
    if not has_tensors(checker.tree) or not _SIZED.search(ast.unparse(got)):
        return False
    steps, read = path(checker.tree, (info.line, info.column)), Reader(checker, depth=1)
    statement = steps[-1].statement if steps else nodes.PassStmt()
    # What another module has inferred for an attribute binds no assignment here.
    targets = [x for x, _ in assigned(statement) if isinstance(x, nodes.MemberExpr)]
    if info.code == errorcodes.ASSIGNMENT and has_inferred_number(targets, read):
        return differ_in_numbers(got, wanted, against_numbers=True)
    parts = (x for part in own_expressions(statement) for x in read.bindings.sources(part))
    return differ_in_numbers(got, wanted) and has_inferred_number(parts, read)


def _is_guarded(
    got: ast.expr, wanted: ast.expr, info: ErrorInfo, checker: TypeChecker, is_call: bool
) -> bool:
    codec = Codec(lambda name: lookup_fully_qualified(name, checker.modules))
    guards = Guards(checker, codec, (info.line, info.column))
    known = {
        label(key): size if isinstance(size, int) else DYN
        for key, size in guards.facts.items()
        if isinstance(key, Type)
    }
    multiples = {
        label(key): size for key, size in guards.multiples.items() if isinstance(key, Type)
    }
    some_fit = any(Comparison().fits(x, wanted) for x in members(got))
    # A wrong result or assignment raises nothing, so no handler expects it.
    error = ShapeError() if is_call else None
    return guards.excuses(error, some_fit) or any(
        Comparison(sizes, guards.is_from_loop).fits(got, wanted) for sizes in (known, multiples)
    )


def _is_our_doing(info: ErrorInfo, checker: TypeChecker) -> bool:
    """Whether mypy objects only to something that the plugin has made vague, added or allows."""
    if info.code == errorcodes.EXPLICIT_OVERRIDE_REQUIRED:
        return '"__call__"' in info.message and _names.MODULE in info.message
    if info.code == errorcodes.OVERRIDE:  # as for `Module`, a subclass decides what it takes
        return bool(_OVERRIDDEN.search(info.message))
    if info.message == "Cannot infer type of lambda":  # from mypy 2.0, for `grad(grad(lambda ...))`
        return is_transformed_lambda(checker.tree.fullname, info.line, info.column)
    steps = (
        path(checker.tree, (info.line, info.column))
        if info.code == errorcodes.NO_ANY_RETURN
        else []
    )
    if not steps or not isinstance(statement := steps[-1].statement, nodes.ReturnStmt):
        return False
    read = Reader(checker)
    sources = read.bindings.sources(statement.expr) if statement.expr else ()
    return any(_may_be_vague(x, read) for x in sources)


def _may_be_vague(x: nodes.Expression, read: Reader) -> bool:
    """The item and the sizes of a bare `Tensor` are numbers of unknown type. So is the type of a
    record to which a transform has added an axis."""
    if isinstance(x, nodes.MemberExpr) and x.name in ("item", "device", "shape"):
        return bool(tensor_members(read.recorded_type(x.expr)))
    callee = read.recorded_type(x.callee) if isinstance(x, nodes.CallExpr) else None
    return isinstance(callee, Instance) and callee.type.module_name == _names.SIGNATURES
