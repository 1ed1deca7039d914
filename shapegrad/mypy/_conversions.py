"""Where Python turns a tensor into a bool or a number, which takes exactly one element."""

import functools
from collections.abc import Iterator, Sequence

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Context, Expression, Statement
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import NoneType, PartialType, Type, UnionType, get_proper_type

from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad.mypy._codec import Codec
from shapegrad.mypy._guards import report_unless_guarded
from shapegrad.mypy._markers import Action, unwrapped
from shapegrad.mypy._patterns import infer
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._statements import own_expressions, walk

FORMAT = "builtins.str.format"
_MATH = "sqrt exp log log2 log10 sin cos tan tanh fabs isnan isinf isfinite".split()  # noqa: SIM905
FUNCTIONS = {
    **{f"builtins.{name}": name for name in ("float", "int", "bool", "len")},
    **{f"math.{name}": "float" for name in _MATH},
}


def in_function(op: str, ctx: FunctionContext, codec: Codec) -> Type:
    if ctx.arg_types and ctx.arg_kinds[0] == [nodes.ARG_POS]:
        _check(op, ctx.arg_types[0][0], ctx.api, ctx.context, codec)
    return ctx.default_return_type


def in_format(ctx: MethodContext, codec: Codec) -> Type:
    """mypy reads `f"{x:.3f}"` as `"{:{}}".format(x, ".3f")`."""
    match ctx.context:
        case nodes.CallExpr(
            callee=nodes.MemberExpr(expr=nodes.StrExpr(value="{:{}}")),
            args=[_, nodes.StrExpr(value=specification)],
        ) if specification and ctx.arg_types[0]:
            _check("format", ctx.arg_types[0][0], ctx.api, ctx.context, codec)
    return ctx.default_return_type


def check_result(result: Type, checker: TypeChecker, call: Context, codec: Codec) -> None:
    """For the result of an operation, if that stands where a truth value is needed."""
    if call in _all_tested(tuple(checker.tree.defs)):
        _check("bool", result, checker, call, codec)


def before(statement: Statement, parts: Sequence[Expression], codec: Codec) -> Action | None:
    """Checks the variables that a statement tests, for which no operation is called."""
    tested = [x for x in _tested(statement, parts) if isinstance(x, nodes.RefExpr)]

    def action(checker: TypeChecker) -> None:
        for variable in filter(_has_type, tested):
            _check("bool", Reader(checker).type_of(variable), checker, variable, codec)

    return action if tested else None


def _has_type(variable: Expression) -> bool:
    """One that the statement itself binds has none yet."""
    while isinstance(variable, nodes.MemberExpr):
        variable = variable.expr
    node = variable.node if isinstance(variable, nodes.NameExpr) else None
    typ = get_proper_type(node.type) if isinstance(node, nodes.Var) else None
    return typ is not None and not isinstance(typ, PartialType)


def _check(op: str, typ: Type, api: object, context: Context, codec: Codec) -> None:
    assert isinstance(api, TypeChecker)
    typ = get_proper_type(typ)
    errors = []
    for member in typ.items if isinstance(typ, UnionType) else [typ]:
        if isinstance(get_proper_type(member), NoneType):
            continue
        if (x := codec.read_tensor(member)) is None:
            return
        try:
            if op == "len":
                infer(shapes.with_length, x.shape)
            else:
                infer(shapes.single, op, x.shape)
        except ShapeError as error:
            errors.append(error)
        else:
            return
    if errors and not api.tree.fullname.startswith("shapegrad."):
        report_unless_guarded(api, codec, errors[0], context)


@functools.lru_cache(maxsize=16)
def _all_tested(statements: tuple[Statement, ...]) -> set[Context]:
    return {x for one in walk(statements) for x in _tested(one, own_expressions(one))}


def _tested(statement: Statement, parts: Sequence[Expression]) -> Iterator[Expression]:
    tests: list[Expression] = []
    if isinstance(statement, nodes.IfStmt):
        tests += statement.expr
    elif isinstance(statement, nodes.WhileStmt | nodes.AssertStmt):
        tests.append(statement.expr)
    for part in parts:
        if isinstance(part, nodes.ConditionalExpr):
            tests.append(part.cond)
        elif isinstance(part, nodes.OpExpr) and part.op in ("and", "or"):
            tests.append(part.left)
        elif isinstance(part, nodes.UnaryExpr) and part.op == "not":
            tests.append(part.expr)
        elif isinstance(part, nodes.ComparisonExpr) and len(part.operators) > 1:
            tests.append(part)
        elif isinstance(part, nodes.GeneratorExpr | nodes.DictionaryComprehension):
            tests += (test for written in part.condlists for test in written)
    while tests:
        test = unwrapped(tests.pop())
        if isinstance(test, nodes.OpExpr) and test.op in ("and", "or"):
            tests.append(test.right)
        else:
            yield test
