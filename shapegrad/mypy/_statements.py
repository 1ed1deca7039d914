"""Walking statements. mypy's own visitors are compiled, and cannot be subclassed."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mypy import nodes
from mypy.nodes import Expression, Statement
from mypy.server.subexpr import get_subexpressions


def walk(statements: Sequence[Statement | None]) -> Iterator[Statement]:
    """In the order of the source, into every block, class and function."""
    for statement in statements:
        if statement is not None:
            yield statement
            yield from walk(_inside(statement))


def _inside(statement: Statement) -> Sequence[Statement | None]:
    match statement:
        case nodes.Block():
            return statement.body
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
            value = statement.rvalue if statement.unanalyzed_type is None else None
            for target in statement.lvalues:
                yield from _paired(target, value)
        case nodes.OperatorAssignmentStmt():
            yield statement.lvalue, None
        case nodes.ForStmt():
            yield from _paired(statement.index, None)
        case nodes.WithStmt():
            for target in filter(None, statement.target):
                yield from _paired(target, None)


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


@dataclass
class Binding:
    target: nodes.NameExpr
    value: Expression | None
    is_in_loop: bool


@functools.lru_cache(maxsize=16)
def bindings(scope: tuple[Statement, ...]) -> dict[str, list[Binding]]:
    """Every assignment to each name."""
    statements = list(walk(scope))
    looped = set(walk([x for x in statements if isinstance(x, nodes.ForStmt | nodes.WhileStmt)]))
    pairs = [(*pair, x in looped) for x in statements for pair in assigned(x)]
    inside = (x for statement in scope for x in get_subexpressions(statement))
    pairs += [(x.target, None, False) for x in inside if isinstance(x, nodes.AssignmentExpr)]
    found: dict[str, list[Binding]] = {}
    for target, value, is_in_loop in pairs:
        if isinstance(target, nodes.NameExpr):
            found.setdefault(target.name, []).append(Binding(target, value, is_in_loop))
    return found
