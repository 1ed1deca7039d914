"""Numbers that the plugin infers, such as `WIDTH` after `WIDTH = 4`, whose type is only `int`.

Nobody declared such a number, so it is evidence against another number and nothing more: it may
stand where a name is declared, and it does not fix the type of what is assigned again.
"""

from collections.abc import Iterable

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression, MemberExpr, NameExpr, Statement, Var
from mypy.types import Instance, LiteralType, TupleType, Type, UnionType, get_proper_type

from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _constants, _markers
from shapegrad.mypy._annotations import is_tensor_or_module
from shapegrad.mypy._bindings import Bindings, is_variable, key_of
from shapegrad.mypy._codec import ANY, Codec, is_instance, is_recursive, read_dim
from shapegrad.mypy._places import start
from shapegrad.mypy._relevance import has_sizes
from shapegrad.mypy._sizes import Reader

_BUILT = (
    nodes.CallExpr
    | nodes.OpExpr
    | nodes.ListExpr
    | nodes.DictExpr
    | nodes.ListComprehension
    | nodes.DictionaryComprehension
    | NameExpr
)


def has_inferred_number(parts: Iterable[Expression], read: Reader) -> bool:
    """Whether an inferred number went into these expressions, or an attribute that they read."""
    pending, seen = list(parts), set[Expression]()
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if _is_inferred_number(part, read) or _is_made_beside_numbers(part, read):
            return True
        if isinstance(part, MemberExpr):
            values = (x.value for x in read.bindings.by_name.get(part.name, ()))
            pending += (x for value in values if value for x in read.bindings.sources(value))
    return False


def _is_inferred_number(part: Expression, read: Reader) -> bool:
    if getattr(getattr(part, "callee", None), "fullname", "") == "builtins.len":
        return isinstance(read.size(part), int)
    if not isinstance(part, nodes.RefExpr) or getattr(part.node, "is_final", False):
        return False
    binding = read.bindings.only(part) if part.kind == nodes.LDEF else None
    if binding and binding.value and isinstance(_markers.unwrapped(binding.value), nodes.OpExpr):
        return False  # it is as exact as its operands, which are looked at in their turn
    typ = read.recorded_type(part)
    if isinstance(typ, TupleType):
        return read.shape(part).items != tuple(map(read_dim, typ.items))
    is_plain = is_instance(typ, "builtins.int") and read_dim(typ) == DYN
    return is_plain and isinstance(read.size(part), int)


def _is_made_beside_numbers(part: Expression, read: Reader) -> bool:
    """Only the type of another module's variable is at hand, and not where its sizes came from."""
    node, module = None, ""
    if isinstance(part, nodes.RefExpr) and is_variable(part):
        node, module = part.node, part.fullname.rpartition(".")[0]
    elif isinstance(part, MemberExpr):
        owner = read.recorded_type(part.expr)
        info = (
            owner.type.get_containing_type_info(part.name) if isinstance(owner, Instance) else None
        )
        node, module = (info.names[part.name].node, info.module_name) if info else (None, "")
    if not isinstance(node, Var) or not node.is_inferred or module == read.checker.tree.fullname:
        return False
    return _constants.has_numbers(read.checker, module)


def mark(statement: Statement, assignments: Bindings, codec: Codec) -> None:
    """Keeps inferred numbers out of the type of a variable that may hold other sizes later."""
    match statement:
        case nodes.AssignmentStmt(lvalues=[target], unanalyzed_type=None):
            if _is_filled_again(target, assignments):
                statement.rvalue = _forgetting(statement.rvalue, codec)
        case nodes.OperatorAssignmentStmt(lvalue=held, rvalue=nodes.ListExpr() as items):
            if not any(x.is_annotated for x in assignments.of(held)):
                statement.rvalue = _forgetting(items, codec)
        case nodes.ExpressionStmt(expr=nodes.CallExpr(callee=MemberExpr() as method) as call):
            is_declared = any(x.is_annotated for x in assignments.of(method.expr))
            if method.name in ("append", "extend") and len(call.args) == 1 and not is_declared:
                call.args[0] = _forgetting(call.args[0], codec)


def _is_filled_again(target: Expression, assignments: Bindings) -> bool:
    if isinstance(target, nodes.IndexExpr):
        return not any(x.is_annotated for x in assignments.of(target.base))
    if not isinstance(target, NameExpr | MemberExpr):
        return False
    found = assignments.of(target) or assignments.by_name.get(target.name, [])
    if any(x.is_annotated for x in found):
        return False
    if key_of(target) and assignments.is_edited(target):
        return True
    if len(found) < 2 or isinstance(target, MemberExpr):
        return len(found) > 1
    # A variable takes a new type at each assignment, but only within its own function.
    added = (x.statement for x in found if isinstance(x.statement, nodes.OperatorAssignmentStmt))
    is_extended = any(isinstance(_markers.unwrapped(x.rvalue), nodes.ListExpr) for x in added)
    users = (x for x, name in assignments.mentions[target.name] if name.node is target.node)
    home = found[0].function
    return is_extended or any(home is None or start(x) > start(home) for x in users)


def _forgetting(value: Expression, codec: Codec) -> Expression:
    def action(checker: TypeChecker) -> Type:
        typ, read = _markers.checked(value, checker), Reader(checker, depth=1)
        vague = _without_numbers(typ)
        is_needed = vague != typ and has_inferred_number(read.bindings.sources(value), read)
        return vague if is_needed else typ

    is_empty = isinstance(value, nodes.ListExpr | nodes.DictExpr) and not value.items
    is_built = isinstance(value, _BUILT) and getattr(value, "name", "") != "None"
    return _markers.around(value, action, codec) if is_built and not is_empty else value


def _without_numbers(typ: Type, has_size: bool = False) -> Type:
    match None if is_recursive(typ) else get_proper_type(typ):
        case LiteralType(value=value) if has_size and type(value) is int:
            return ANY
        case Instance() as t if t.args:
            inside = is_tensor_or_module(t) or has_sizes(t.type)
            return t.copy_modified(args=[_without_numbers(x, inside) for x in t.args])
        case TupleType() as t:
            return t.copy_modified(items=[_without_numbers(x, has_size) for x in t.items])
        case UnionType() as t:
            return UnionType([_without_numbers(x) for x in t.items])
    return typ
