"""Attributes and lists that hold one layer or another.

mypy fixes the type of a variable at its first value. Where it holds layers, the plugin widens it.
"""

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.join import join_types
from mypy.literals import literal_hash
from mypy.nodes import Expression, MemberExpr, Statement, Var
from mypy.plugin import MethodSigContext
from mypy.subtypes import is_subtype
from mypy.typeops import make_simplified_union
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    NoneType,
    PartialType,
    Type,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import symbols
from shapegrad._rules.errors import ShapeError
from shapegrad.mypy import _names
from shapegrad.mypy._bindings import Bindings, bindings, class_of_self, is_self, key_of
from shapegrad.mypy._call import Call
from shapegrad.mypy._codec import ANY, Codec, as_base, is_instance
from shapegrad.mypy._containers import SEQUENTIAL, Caller
from shapegrad.mypy._guards import compares_sizes
from shapegrad.mypy._joins import widened
from shapegrad.mypy._markers import Action
from shapegrad.mypy._patterns import Run
from shapegrad.mypy._sizes import Reader

GROWING = {f"builtins.list.{name}" for name in ("append", "insert", "extend", "__iadd__")}


def before(statement: Statement, assignments: Bindings) -> Action | None:
    """Lets a later assignment in the same method give an attribute another kind of layer."""
    match statement:
        case nodes.AssignmentStmt(lvalues=[MemberExpr() as target], unanalyzed_type=None):
            if not is_self(target.expr) or len(assignments.by_name[target.name]) < 2:
                return None
        case _:
            return None

    def action(checker: TypeChecker) -> None:
        variable = _being_inferred(target, checker)
        if variable is None or variable.type is None or not _holds_layers(variable.type):
            return
        value = Reader(checker).type_of(statement.rvalue)
        both = make_simplified_union([variable.type, value])
        if _holds_layers(both) and not is_subtype(value, variable.type):
            _retype(target, variable, both, checker)

    return action


def grown(ctx: MethodSigContext, codec: Codec) -> CallableType:
    """A list of layers takes any other, and then has the type that they share."""
    signature, held = ctx.default_signature, as_base(ctx.type, "builtins.list")
    if held is None or not as_base(held.args[0], _names.MODULE) or len(ctx.args[-1]) != 1:
        return signature
    assert isinstance(ctx.api, TypeChecker)
    match ctx.context:
        case nodes.CallExpr(callee=MemberExpr(expr=target, name=name)):
            is_one = name != "extend"
        case nodes.OperatorAssignmentStmt(lvalue=target):
            is_one = False
        case _:
            return signature
    found, added = bindings(ctx.api.tree).of(target), Reader(ctx.api).type_of(ctx.args[-1][0])
    several = (
        None if is_one else as_base(getattr(added, "partial_fallback", added), "typing.Iterable")
    )
    items = [added] if is_one else getattr(added, "items", several.args if several else [])
    if not found or not all(map(_is_layer, items)) or any(x.is_annotated for x in found):
        return signature
    variable = _being_inferred(target, ctx.api)
    if isinstance(target, nodes.NameExpr) and variable is None:
        return signature
    element = held.args[0]
    for item in items:
        element = element if is_subtype(item, element) else join_types(element, item)
    if element == held.args[0]:
        return signature
    if variable is not None:
        wide = held.copy_modified(args=[element if as_base(element, _names.MODULE) else ANY])
        _retype(target, variable, wide, ctx.api)
        if isinstance(ctx.context, nodes.OperatorAssignmentStmt):
            signature = signature.copy_modified(ret_type=ANY)
    anything = codec.instance("builtins.object")
    return signature.copy_modified(arg_types=[*signature.arg_types[:-1], anything])


def either(ctx: MethodSigContext, codec: Codec) -> CallableType | None:
    """The call of one of several layers, of which the code has picked the one that fits."""
    call = Call(ctx, codec)
    written = call.written_receiver()
    if written is None or not key_of(written) or len(getattr(ctx.context, "args", ())) != 1:
        return None
    union, given = call.read.recorded_type(written), [x for formal in ctx.args for x in formal]
    x = call.read.type_of(given[0]) if len(given) == 1 else ANY
    if not isinstance(union, UnionType) or not as_base(widened(x), _names.TENSOR):
        return None
    by_sizes = compares_sizes(written, Reader(call.read.checker, depth=1))
    caller, results = Caller("Residual", ctx.api, codec, ctx.context), {}
    for layer in union.items:
        try:
            results[layer] = caller.call(0, layer, x)
        except ShapeError:
            if not by_sizes:
                return None
    # A shortcut is left empty only where the projection would change nothing.
    kept = [y for layer, y in results.items() if not (by_sizes and _is_empty(layer))]
    result = get_proper_type(make_simplified_union(kept or [*results.values()]))
    if not results or not (by_sizes or (isinstance(written, MemberExpr) and _is_generic(x, codec))):
        return None
    formals = [codec.instance("builtins.object")] * len(ctx.args)
    return ctx.default_signature.copy_modified(
        arg_types=formals, ret_type=widened(result), variables=[]
    )


def _is_empty(layer: Type) -> bool:
    sequential = as_base(layer, SEQUENTIAL)
    return is_instance(layer, _names.IDENTITY) or (sequential is not None and not sequential.args)


def _is_generic(x: Type, codec: Codec) -> bool:
    """Whether a class's type variable is among the sizes, so that its maker picks them too."""
    tensor = codec.read_tensor(widened(get_proper_type(x)))
    sizes = [size for size in tensor.shape.items if not isinstance(size, Run)] if tensor else []
    keys = (name.key for size in sizes for name in symbols.names(size))
    return any(getattr(getattr(key, "id", None), "raw_id", 0) > 0 for key in keys)


def _is_layer(typ: Type) -> bool:
    return bool(as_base(typ, _names.MODULE)) or isinstance(get_proper_type(typ), FunctionLike)


def _holds_layers(typ: Type) -> bool:
    typ = get_proper_type(typ)
    members = typ.items if isinstance(typ, UnionType) else [typ]
    present = [x for x in members if not isinstance(get_proper_type(x), NoneType)]
    return all(map(_is_layer, present)) and any(as_base(x, _names.MODULE) for x in present)


def _being_inferred(target: Expression, checker: TypeChecker) -> Var | None:
    """The variable, if it has no annotation and the code that is being checked defines it.

    mypy may have stored its type before it checks any other code.
    """
    variable = target.node if isinstance(target, nodes.NameExpr) else None
    if isinstance(target, MemberExpr) and (info := class_of_self(target.expr)):
        variable = info.names[target.name].node if target.name in info.names else None
    function, found = checker.scope.top_level_function(), bindings(checker.tree).of(target)
    if not isinstance(variable, Var) or not variable.is_inferred or variable.is_argument:
        return None
    is_local = isinstance(target, nodes.NameExpr) and target.kind == nodes.LDEF
    first = found[0].function if found else None
    is_here = getattr(first, "line", None) == getattr(function, "line", None)
    is_ready = not isinstance(get_proper_type(variable.type), PartialType)
    return variable if is_ready and (is_local or is_here) else None


def _retype(target: Expression, variable: Var, typ: Type, checker: TypeChecker) -> None:
    variable.type = typ
    if (key := literal_hash(target)) in checker.binder.declarations and key is not None:
        checker.binder.declarations[key] = typ
    if isinstance(get_proper_type(typ), Instance):  # every mention of a list has the new type
        checker.binder.cleanse(target)
