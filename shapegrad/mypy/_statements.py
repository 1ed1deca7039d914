"""Walking statements. mypy's own visitors are compiled, and cannot be subclassed."""

from collections.abc import Iterator, Sequence

from mypy import nodes, patterns
from mypy.nodes import Expression, Statement
from mypy.server.subexpr import get_subexpressions


def walk(statements: Sequence[Statement | None]) -> Iterator[Statement]:
    """In the order of the source, into every block, class and function."""
    for statement in statements:
        if statement is not None:
            yield statement
            yield from walk(inside(statement))


def inside(statement: Statement) -> Sequence[Statement | None]:
    match statement:
        case nodes.Block():  # mypy resolves no names in one for another platform or version
            return [] if statement.is_unreachable else statement.body
        case nodes.IfStmt():
            return [*statement.body, statement.else_body]
        case nodes.ForStmt() | nodes.WhileStmt():
            return [statement.body, statement.else_body]
        case nodes.WithStmt() | nodes.FuncDef():
            return [statement.body]
        case nodes.TryStmt():
            ends = statement.else_body, statement.finally_body
            return [statement.body, *statement.handlers, *ends]
        case nodes.MatchStmt():
            return statement.bodies
        case nodes.ClassDef():
            return [statement.defs]
        case nodes.Decorator():
            return [statement.func]
        case nodes.OverloadedFuncDef():
            return [*statement.items, statement.impl]
    return []


def assigned(statement: Statement) -> Iterator[tuple[Expression, Expression | None]]:
    """Each name or attribute that a statement binds, and its value where that is written out."""
    match statement:
        case nodes.AssignmentStmt():
            for target in statement.lvalues:
                yield from _paired(target, statement.rvalue)
        case nodes.OperatorAssignmentStmt():
            yield statement.lvalue, None
        case nodes.ForStmt():
            yield from _paired(statement.index, None)
        case nodes.WithStmt():
            for target in filter(None, statement.target):
                yield from _paired(target, None)
        case nodes.DelStmt():
            yield from _paired(statement.expr, None)
        case nodes.TryStmt():
            yield from ((name, None) for name in statement.vars if name)
        case nodes.MatchStmt():
            yield from ((name, None) for x in statement.patterns for name in _captured(x))


def _captured(pattern: patterns.Pattern | None) -> Iterator[nodes.NameExpr]:
    name: nodes.NameExpr | None = None
    parts: Sequence[patterns.Pattern | None] = ()
    match pattern:
        case patterns.AsPattern():
            name, parts = pattern.name, [pattern.pattern]
        case patterns.StarredPattern():
            name = pattern.capture
        case patterns.MappingPattern():
            name, parts = pattern.rest, pattern.values
        case patterns.OrPattern() | patterns.SequencePattern():
            parts = pattern.patterns
        case patterns.ClassPattern():
            parts = [*pattern.positionals, *pattern.keyword_values]
    yield from [name] if name else []
    for part in parts:
        yield from _captured(part)


def own_expressions(statement: Statement) -> list[Expression]:
    """The expressions that a statement evaluates itself, and not in one of its blocks."""
    written: Sequence[Expression | None] = ()
    match statement:
        case nodes.AssignmentStmt() | nodes.OperatorAssignmentStmt():
            written = [statement.rvalue]
        case nodes.IfStmt() | nodes.WithStmt():
            written = statement.expr
        case nodes.ExpressionStmt() | nodes.ReturnStmt() | nodes.AssertStmt():
            written = [statement.expr]
        case nodes.ForStmt() | nodes.WhileStmt():
            written = [statement.expr]
    return [part for x in written if x is not None for part in get_subexpressions(x)]


def _paired(
    target: Expression, value: Expression | None
) -> Iterator[tuple[Expression, Expression | None]]:
    if isinstance(target, nodes.StarExpr):
        yield target.expr, None
    elif not isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        yield target, value
    else:
        values = value.items if isinstance(value, nodes.TupleExpr) else []
        is_plain = not any(isinstance(x, nodes.StarExpr) for x in (*target.items, *values))
        for position, item in enumerate(target.items):
            is_paired = is_plain and len(values) == len(target.items)
            yield from _paired(item, values[position] if is_paired else None)
