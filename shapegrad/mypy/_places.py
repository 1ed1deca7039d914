"""What surrounds a place in the source: its statements, and the conditions on the way there.

A place is found by its line and column, because mypy checks some operations on nodes of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mypy import nodes, patterns
from mypy.nodes import Block, Context, Expression, Statement

from shapegrad.mypy._statements import inside, own_expressions, walk

Position: TypeAlias = tuple[int, int]


@dataclass
class Step:
    """A statement around the place, the block that it stands in, and those before it there."""

    statement: Statement
    block: Block | None
    earlier: Sequence[Statement]


def start(node: Context) -> Position:
    return node.line, node.column


def contains(node: Context, position: Position) -> bool:
    return start(node) <= position < (node.end_line or node.line, node.end_column or 10**6)


def path(tree: nodes.MypyFile, position: Position) -> list[Step]:
    """From the outside in, and only within the innermost function, which runs at another time."""
    steps: list[Step] = []
    block, statements = None, tree.defs
    while before := [x for x in statements if _first(x) <= position]:
        statement = before[-1]
        steps.append(Step(statement, block, before[:-1]))
        if isinstance(statement, nodes.FuncDef):
            steps.clear()
        parts = [x for x in inside(statement) if x is not None and _first(x) <= position]
        if not parts:
            break
        block = parts[-1] if isinstance(parts[-1], Block) else None
        statements = block.body if block else parts[-1:]
    return steps


def enclosing_function(tree: nodes.MypyFile, position: Position) -> nodes.FuncDef | None:
    functions = (x for x in walk(tree.defs) if isinstance(x, nodes.FuncDef))
    return max((x for x in functions if contains(x, position)), key=start, default=None)


def _first(statement: Statement) -> Position:
    if isinstance(statement, Block):
        return _first(statement.body[0]) if statement.body else (10**9, 0)
    return start(statement)


def conditions(steps: Sequence[Step], position: Position) -> Iterator[tuple[Expression, bool]]:
    """Each condition that was tested on the way, and whether it held."""
    for step, inner in zip(steps, [*steps[1:], None], strict=False):
        for statement in step.earlier:
            yield from _passed(statement)
        match step.statement:
            case nodes.IfStmt(expr=[test], body=[body]) if inner:
                yield test, inner.block is body
            case nodes.WhileStmt(expr=test, body=body) if inner and inner.block is body:
                yield test, True
            case nodes.ForStmt(expr=iterable, body=body) if inner and inner.block is body:
                yield from _entered(iterable)
            case nodes.MatchStmt() as match if inner and inner.block:
                yield from _matched(match, match.bodies.index(inner.block))
    for expression in own_expressions(steps[-1].statement) if steps else ():
        match expression:
            case nodes.ConditionalExpr(cond=test):
                for branch, holds in ((expression.if_expr, True), (expression.else_expr, False)):
                    if contains(branch, position):
                        yield test, holds
            case nodes.OpExpr(op="and" | "or") if contains(expression.right, position):
                yield expression.left, expression.op == "and"
            case nodes.GeneratorExpr() if contains(expression.left_expr, position):
                yield from ((x, True) for tests in expression.condlists for x in tests)
            case nodes.DictionaryComprehension() if contains(expression.value, position):
                yield from ((x, True) for tests in expression.condlists for x in tests)


def _entered(iterable: Expression) -> Iterator[tuple[Expression, bool]]:
    """A loop over a range is entered only if the range is not empty."""
    match iterable:
        case nodes.CallExpr(callee=nodes.NameExpr(fullname="builtins.range"), args=[_] | [_, _]):
            yield nodes.ComparisonExpr(["<"], [nodes.IntExpr(0), *iterable.args][-2:]), True


def _passed(statement: Statement) -> Iterator[tuple[Expression, bool]]:
    """What is known of the code that follows a statement."""
    match statement:
        case nodes.AssertStmt():
            yield statement.expr, True
        case nodes.IfStmt(expr=[test], body=[body], else_body=otherwise):
            for leaving, staying, holds in ((body, otherwise, False), (otherwise, body, True)):
                if leaving and leaves(leaving):
                    yield test, holds
                    yield from (
                        x for kept in (staying.body if staying else ()) for x in _passed(kept)
                    )
        case nodes.WithStmt():
            yield from (x for inner in statement.body.body for x in _passed(inner))
        case nodes.ExpressionStmt(
            expr=nodes.CallExpr(callee=nodes.MemberExpr(name=name), args=arguments)
        ):
            if name in ("assertEqual", "assertTupleEqual") and len(arguments) > 1:
                yield nodes.ComparisonExpr(["=="], arguments[:2]), True
            elif name == "assertTrue" and arguments:
                yield arguments[0], True


def _matched(match: nodes.MatchStmt, taken: int) -> Iterator[tuple[Expression, bool]]:
    def value(pattern: patterns.Pattern) -> Expression:
        if isinstance(pattern, patterns.SequencePattern) and not any(
            isinstance(x, patterns.StarredPattern) for x in pattern.patterns
        ):
            return nodes.TupleExpr([value(x) for x in pattern.patterns])
        return pattern.expr if isinstance(pattern, patterns.ValuePattern) else nodes.EllipsisExpr()

    for case, (pattern, guard) in enumerate(zip(match.patterns, match.guards, strict=True)):
        if case == taken or (case < taken and guard is None):
            yield nodes.ComparisonExpr(["=="], [match.subject, value(pattern)]), case == taken
        if case == taken and guard:
            yield guard, True


def leaves(block: Block) -> bool:
    """Whether the statement after the block is never reached through it."""
    match block.body[-1] if block.body else None:
        case nodes.RaiseStmt() | nodes.ReturnStmt() | nodes.ContinueStmt() | nodes.BreakStmt():
            return True
        case nodes.AssertStmt(expr=nodes.NameExpr(name="False")):
            return True
        case nodes.ExpressionStmt(expr=nodes.CallExpr(callee=callee)):
            return getattr(callee, "name", "") in ("exit", "skip", "fail", "error", "abort")
        case nodes.IfStmt(body=[body], else_body=Block() as otherwise):
            return leaves(body) and leaves(otherwise)
    return False
