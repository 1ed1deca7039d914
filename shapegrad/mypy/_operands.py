"""Operands that mypy would settle without asking the plugin.

An operator with an operand of type `Any` gives `Any`, which erases the tensor beside it. `a < b`
with a union on the right is read as `b > a`, with no hook. And a comparison of two shapes is an
error to mypy if their types differ, though that is why it is made.
"""

from collections.abc import Sequence

from mypy import errorcodes, nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression, MemberExpr, NameExpr, Statement
from mypy.types import Instance, Type, UnionType, get_proper_type

from shapegrad.mypy import _markers, _names
from shapegrad.mypy._bindings import Bindings
from shapegrad.mypy._codec import Codec, as_base, is_any, is_instance, number_of
from shapegrad.mypy._conditions import tensor_members
from shapegrad.mypy._joins import widened
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._report import is_ignored
from shapegrad.mypy._sizes import Reader

_ORDERS = {"<", "<=", ">", ">="}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "&", "^", "<<", ">>", *_ORDERS}
_EQUALITIES = {"==", "!=", "is", "is not", "in", "not in"}
_COMPUTED = (
    nodes.RefExpr
    | nodes.IndexExpr
    | nodes.CallExpr
    | nodes.OpExpr
    | nodes.UnaryExpr
    | nodes.ConditionalExpr
)
_MAX_DEPTH = 16


def mark(
    statement: Statement,
    parts: Sequence[Expression],
    bindings: Bindings,
    checker: TypeChecker,
    codec: Codec,
) -> None:
    def pair(op: str, left: Expression, right: Expression) -> list[Expression]:
        if op not in _ARITHMETIC or not (
            _may_be_any_or_tensor(left) and _may_be_any_or_tensor(right)
        ):
            return [left, right]
        return [_kept(op, left, right, True, codec), _kept(op, right, left, False, codec)]

    if isinstance(statement, nodes.OperatorAssignmentStmt):
        statement.rvalue = pair(statement.op, statement.lvalue, statement.rvalue)[1]
    for part in parts:
        if isinstance(part, nodes.OpExpr):
            part.left, part.right = pair(part.op, part.left, part.right)
        elif not isinstance(part, nodes.ComparisonExpr):
            continue
        elif not _EQUALITIES.issuperset(part.operators):
            if len(part.operators) == 1:
                part.operands[:] = pair(part.operators[0], *part.operands)
        elif not is_ignored(checker.errors, part.line, errorcodes.COMPARISON_OVERLAP):
            last = len(part.operands) - ("in" in part.operators[-1].split())
            part.operands[:last] = [_compared(x, bindings, codec) for x in part.operands[:last]]


def _may_be_any_or_tensor(operand: Expression) -> bool:
    match operand:
        case nodes.CallExpr(callee=NameExpr(fullname="builtins.len")):
            return False
        case nodes.RefExpr(node=nodes.Var(type=Type() as typ) as variable):
            declared = get_proper_type(typ)
            if isinstance(declared, Instance) and (variable.is_final or number_of(declared)):
                return declared.type.has_base(_names.TENSOR)
    return isinstance(operand, _COMPUTED)


def _kept(
    op: str, operand: Expression, other: Expression, is_left: bool, codec: Codec
) -> Expression:
    def action(checker: TypeChecker) -> Type:
        typ = _markers.checked(operand, checker)
        wide = widened(get_proper_type(typ))
        is_reflected = op in _ORDERS and not is_left and wide is not get_proper_type(typ)
        if not (is_any(typ) or is_reflected) or checker.current_node_deferred:
            return typ
        read = Reader(checker)
        beside = read.type_of(other) if is_left else read.recorded_type(other)
        if not as_base(widened(beside), _names.TENSOR):
            return typ
        if is_reflected:  # the hook finds the union behind the marker
            return wide
        if op not in ("&", "^") and _is_number(operand, Reader(checker, depth=1), 0):
            return codec.instance("builtins.int")  # which goes with every numeric dtype
        # It may be a tensor that broadcasts, or on the left of `%`, a format.
        return typ if is_left and op == "%" else codec.any_tensor()

    return _markers.around(operand, action, codec)


def _is_number(expression: Expression, read: Reader, depth: int) -> bool:
    """Whether it is certainly no tensor, even if mypy types it `Any`, as it does `d ** -0.5`."""
    expression = unwrapped(expression)
    typ = read.type_of(expression)
    if not is_any(typ) or depth > _MAX_DEPTH:
        members = typ.items if isinstance(typ, UnionType) else [typ]
        return all(number_of(x) or is_any(x) for x in members) and not is_any(typ)
    parts: Sequence[Expression | None] = ()
    match expression:
        case nodes.OpExpr():
            parts = [expression.left, expression.right]
        case nodes.UnaryExpr():
            parts = [expression.expr]
        case nodes.ConditionalExpr():
            parts = [expression.if_expr, expression.else_expr]
        case nodes.CallExpr(callee=nodes.RefExpr(fullname=name) as callee):
            if name.startswith("numpy.") or callee.name == "item":  # type: ignore[attr-defined]
                return True
            parts = expression.args if name.startswith("builtins.") else ()
        case MemberExpr(expr=owner) if is_instance(read.type_of(owner), "argparse.Namespace"):
            return True
        case NameExpr(node=nodes.Var(is_argument=True)):
            return False
        case MemberExpr(expr=owner) if isinstance(instance := read.type_of(owner), Instance):
            found = read.bindings.of(expression)
            parts = [
                x.value for x in found or read.bindings.of_attribute(instance.type, expression.name)
            ]
        case nodes.RefExpr():
            parts = [x.value for x in read.bindings.of(expression)]
    return bool(parts) and all(x and _is_number(x, read, depth + 1) for x in parts)


def _compared(operand: Expression, bindings: Bindings, codec: Codec) -> Expression:
    tensor = _measured(operand, bindings, 0)
    if tensor is None:
        return operand

    def action(checker: TypeChecker) -> Type:
        typ = _markers.checked(operand, checker)
        is_ours = tensor_members(Reader(checker).recorded_type(tensor))
        is_plain = is_ours and not as_base(typ, _names.TENSOR)
        return codec.instance("builtins.object") if is_plain else typ

    return _markers.around(operand, action, codec)


def _measured(expression: Expression, bindings: Bindings, depth: int) -> Expression | None:
    """What the expression is the shape, a size, the dtype or the device of."""
    parts: Sequence[Expression] = ()
    match expression:
        case MemberExpr(name="shape" | "dtype" | "device"):
            return expression.expr
        case nodes.IndexExpr():
            parts = [expression.base]
        case nodes.TupleExpr():
            parts = expression.items
        case NameExpr() if depth < _MAX_DEPTH // 4:
            statements = (x.statement for x in bindings.of(expression))
            parts = [x.rvalue for x in statements if isinstance(x, nodes.AssignmentStmt)]
    return next(filter(None, (_measured(x, bindings, depth + 1) for x in parts)), None)
