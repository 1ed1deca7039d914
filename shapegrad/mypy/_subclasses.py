"""The sizes that a subclass of a layer or a module passes to its base, and gets from it."""

from collections.abc import Sequence

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.expandtype import expand_type, expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import CallExpr, Expression, SuperExpr, TypeInfo
from mypy.server.subexpr import get_subexpressions
from mypy.typeops import get_all_type_vars
from mypy.types import CallableType, Instance, Type, TypeVarType, get_proper_type
from mypy.typevars import fill_typevars

from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import DYN, differ
from shapegrad.mypy import _constants, _hooks, _markers, _names
from shapegrad.mypy._annotations import normalised
from shapegrad.mypy._call import Call, Hook
from shapegrad.mypy._codec import ANY, Codec, as_base, is_any, read_dim
from shapegrad.mypy._guards import report_unless_guarded
from shapegrad.mypy._modules import module_classes
from shapegrad.mypy._sizes import Reader


def fill_bases(checker: TypeChecker, codec: Codec) -> None:
    for info in module_classes(checker):
        _fill_base(info, checker, codec)


def _fill_base(info: TypeInfo, checker: TypeChecker, codec: Codec) -> None:
    """Gives a layer that is a base without sizes those that `super().__init__` passes to it."""
    method, base = info.names.get("__init__"), info.bases[0]
    if not _hooks.is_layer(base.type) or not method or not isinstance(method.node, nodes.FuncDef):
        return
    calls = [x for x in get_subexpressions(method.node) if _is_super_call(x, "__init__")]
    if len(calls) != 1 or not isinstance(call := calls[0], CallExpr):
        return
    arguments = list(base.args)
    for position, argument in enumerate(call.args):
        variable = get_proper_type(_formal(base.type, "__init__", call, position))
        if isinstance(variable, TypeVarType) and variable in base.type.defn.type_vars:
            at = base.type.defn.type_vars.index(variable)
            size = _constants.in_method(checker, codec, argument, info.defn, method.node)
            arguments[at] = size if size and is_any(arguments[at]) else arguments[at]
    info.bases[0] = base.copy_modified(args=arguments)


def constructor(node: nodes.SymbolNode | None) -> Hook | None:
    """For a subclass of a layer that keeps the layer's `__init__`."""
    if not isinstance(node, TypeInfo) or not node.has_base(_names.BUILTIN):
        return None
    layer, owner = (
        next(filter(_hooks.is_layer, node.mro), None),
        node.get_containing_type_info("__init__"),
    )
    if layer is None or owner not in layer.mro:
        return None

    def hook(call: Call) -> Type:
        made, own = _hooks.library().new_layer(call, layer.fullname), fill_typevars(node)
        declared = as_base(own, layer.fullname)
        assert declared is not None
        values = {variable.id: ANY for variable in node.defn.type_vars}
        pairs = list(zip(map(get_proper_type, declared.args), made.args, strict=False))
        values |= {x.id: value for x, value in reversed(pairs) if isinstance(x, TypeVarType)}
        for formal, value in pairs:
            if differ(wanted := read_dim(expand_type(formal, values)), read_dim(value)):
                raise ShapeError(f"{node.name}: expected size {wanted}, got {read_dim(value)}")
        return expand_type(own, values)

    return hook


def mark(parts: Sequence[Expression], codec: Codec) -> None:
    """mypy asks the plugin nothing about a method that is reached through `super()`."""
    for call in parts:
        if not isinstance(call, CallExpr) or not isinstance(callee := call.callee, SuperExpr):
            continue
        if not callee.info or not callee.info.has_base(_names.MODULE):
            continue
        if callee.name == "__call__":
            call.callee = _as_base(callee, codec)
        elif not any(kind.is_star() for kind in call.arg_kinds):
            call.args[:] = [_size(call, callee, at, codec) for at in range(len(call.args))]


def _is_super_call(expression: Expression, name: str) -> bool:
    callee = expression.callee if isinstance(expression, CallExpr) else None
    return isinstance(callee, SuperExpr) and callee.name == name


def _parent(callee: SuperExpr) -> Instance | None:
    """`self`, seen as the first base that has the method."""
    own = fill_typevars(callee.info) if callee.info else None
    if not isinstance(own, Instance):
        return None
    named = callee.call.args[:1]
    if named and getattr(named[0], "node", None) is not own.type:
        return None
    for base in own.type.mro[1:]:
        if callee.name in base.names or _hooks.is_layer(base):
            return map_instance_to_supertype(own, base)
    return None


def _as_base(callee: SuperExpr, codec: Codec) -> Expression:
    def action(checker: TypeChecker) -> Type:
        method, parent = _markers.checked(callee, checker), _parent(callee)
        is_ours = parent and isinstance(get_proper_type(method), CallableType)
        return parent if parent and is_ours and parent.type.has_base(_names.MODULE) else method

    return _markers.around(callee, action, codec)


def _formal(base: TypeInfo, method: str, call: CallExpr, position: int) -> Type | None:
    """The type of the parameter that takes an argument. A layer has it on an attribute."""
    owner = base.get_containing_type_info(method)
    signature = get_proper_type(owner.names[method].type) if owner else None
    if not isinstance(signature, CallableType) or call.arg_kinds[position].is_star():
        return None
    if nodes.ARG_STAR in call.arg_kinds[:position]:
        return None
    name = call.arg_names[position]
    formal = (
        signature.argument_by_name(name) if name else signature.argument_by_position(position + 1)
    )
    if formal is None or not _hooks.is_layer(base):
        return formal.typ if formal else None
    attribute = base.get(formal.name or "")
    if attribute is None or attribute.implicit or not isinstance(attribute.node, nodes.Var):
        return None
    instance = fill_typevars(base)
    assert isinstance(instance, Instance)
    declared = map_instance_to_supertype(instance, attribute.node.info)
    return attribute.type and expand_type_by_instance(attribute.type, declared)


def _size(call: CallExpr, callee: SuperExpr, position: int, codec: Codec) -> Expression:
    argument = call.args[position]

    def action(checker: TypeChecker) -> Type:
        typ, parent = _markers.checked(argument, checker), _parent(callee)
        formal = parent and _formal(parent.type, callee.name, call, position)
        if not parent or not formal or not as_base(typ, "builtins.int"):
            return typ
        if any(x.id.raw_id < 0 for x in get_all_type_vars(formal)):  # mypy solves the method's own
            return typ
        formal = expand_type_by_instance(formal, parent)
        wanted, size = read_dim(normalised(formal, codec)), Reader(checker).size(argument)
        if differ(wanted, size):
            which = call.arg_names[position] or position + 1
            message = f"{parent.type.name}: argument {which}: expected size {wanted}, got {size}"
            report_unless_guarded(checker, codec, ShapeError(message), argument)
        return typ if wanted == DYN or _hooks.is_layer(parent.type) else formal

    return _markers.around(argument, action, codec)
