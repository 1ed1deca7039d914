"""What the plugin does to a module after mypy has resolved its names, and before it is checked."""

from collections.abc import Iterator, Sequence

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import MypyFile, Statement
from mypy.types import CallableType, TypeVarType

from shapegrad.mypy import (
    _choices,
    _constants,
    _conversions,
    _defaults,
    _inferred,
    _loops,
    _markers,
    _modules,
    _operands,
    _subclasses,
    _totals,
)
from shapegrad.mypy._bindings import bindings
from shapegrad.mypy._codec import Codec
from shapegrad.mypy._statements import inside, own_expressions


def schedule(tree: MypyFile, codec: Codec) -> None:
    """Puts a marker at the top of a module, since no hook runs when mypy starts to check one."""
    is_library = tree.fullname.partition(".")[0] == "shapegrad"
    if tree.is_stub or is_library or not tree.defs or _markers.is_marker(tree.defs[0]):
        return
    is_marked = False

    def prepare(checker: TypeChecker) -> None:
        nonlocal is_marked
        if not _imports_tensors(checker):
            checker.tree.defs[0] = nodes.PassStmt()
            if "site-packages" not in checker.tree.path:
                _constants.record(checker, codec, with_tensors=False)
            return
        _constants.record(checker, codec, with_tensors=True)
        _subclasses.fill_bases(checker, codec)
        _modules.check_forward(checker)
        if not is_marked:  # the daemon checks the same statements again
            is_marked = True
            _mark(checker, codec)

    tree.defs.insert(0, _markers.statement(prepare, nodes.Context(1, 0), codec))


def _imports_tensors(checker: TypeChecker) -> bool:
    modules = (checker.modules.get(name) for name in _imported(checker.tree))
    return "shapegrad._tensor.tensor" in checker.modules and any(
        x.fullname.partition(".")[0] == "shapegrad" or _constants.has_tensors(x)
        for x in modules
        if x is not None
    )


def _imported(tree: MypyFile) -> Iterator[str]:
    for statement in tree.imports:
        if isinstance(statement, nodes.Import) and not statement.is_unreachable:
            yield from (name for name, _ in statement.ids)
    # A relative import or a re-export is easier to follow by what it has bound.
    for symbol in tree.names.values():
        fullname = symbol.fullname or ""
        yield fullname if isinstance(symbol.node, MypyFile) else fullname.rpartition(".")[0]
    for statement in tree.imports:
        if isinstance(statement, nodes.ImportFrom) and not statement.relative:
            yield from [] if statement.is_unreachable else [statement.id]


def _mark(checker: TypeChecker, codec: Codec) -> None:
    tree = checker.tree
    assignments = bindings(tree)
    totals = _totals.accumulators(assignments)
    _defaults.mark(tree, codec)
    for block in (tree.defs, *_blocks(tree.defs)):
        marked: list[Statement] = []
        for statement in block:
            if not _markers.is_marker(statement) and not _is_special(statement):
                parts = own_expressions(statement)
                actions = (
                    _totals.before(parts, totals),
                    _conversions.before(statement, parts, codec),
                    _choices.before(statement, assignments),
                    _loops.before(statement, codec),
                )
                marked += [_markers.statement(x, statement, codec) for x in actions if x]
                _operands.mark(statement, parts, assignments, checker, codec)
                _subclasses.mark(parts, codec)
                _inferred.mark(statement, assignments, codec)
            marked.append(statement)
        block[:] = marked


def _blocks(statements: Sequence[Statement | None]) -> Iterator[list[Statement]]:
    for statement in statements:
        if statement is None or (isinstance(statement, nodes.FuncDef) and _is_copied(statement)):
            continue
        if isinstance(statement, nodes.Block) and not statement.is_unreachable:
            yield statement.body
        yield from _blocks(inside(statement))


def _is_copied(function: nodes.FuncDef) -> bool:
    """mypy checks a copy of it for each value of a type variable such as `AnyStr`. A marker in a
    copy would still act on the original."""
    own = function.type.variables if isinstance(function.type, CallableType) else ()
    variables = [*own, *(function.info.defn.type_vars if function.info else ())]
    return any(isinstance(x, TypeVarType) and x.values for x in variables)


def _is_special(statement: Statement) -> bool:
    """Whether mypy gives it a meaning by its very form, which a marker would hide."""
    match statement:
        case nodes.AssignmentStmt():
            return statement.is_alias_def or bool(getattr(statement.rvalue, "analyzed", None))
        case nodes.AssertStmt(expr=nodes.NameExpr(name="False")):
            return True
    return False
