"""Written types, put in the form that the rules' results have, so that equal types compare equal.

`int` becomes `Dyn`, arithmetic takes its normal form, and a dtype, device or tape that is known
only as its base class is left to run time.
"""

from collections.abc import Callable, Sequence

from mypy.nodes import COVARIANT, Argument, Decorator, FuncDef, OverloadedFuncDef, TypeInfo, Var
from mypy.plugin import AnalyzeTypeContext, ClassDefContext
from mypy.plugins.common import add_method_to_class
from mypy.semanal_shared import has_placeholder
from mypy.typeanal import TypeAnalyser
from mypy.types import (
    CallableType,
    Instance,
    TupleType,
    Type,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapegrad._rules import dtypes
from shapegrad.mypy import _names
from shapegrad.mypy._codec import ANY, ARITHMETIC, Codec, is_instance, is_recursive, read_dim

HOOKED = {_names.TENSOR, _names.PARAMETER, _names.BUFFER, *ARITHMETIC}

_VAGUE = {
    "builtins.int",
    _names.DEVICE,
    _names.TAPE,
    *(f"{_names.DTYPES}.{d.__name__}" for d in dtypes.UNKNOWN),
}
_JOINED = ("builtins.int", "builtins.tuple", f"{_names.DTYPES}.DType", _names.DEVICE, _names.TAPE)


def analyze(fullname: str, ctx: AnalyzeTypeContext, codec: Codec) -> Type:
    assert isinstance(ctx.api, TypeAnalyser)
    info, written = codec.instance(fullname).type, ctx.type
    if not written.args and not written.empty_tuple_index and info.has_base(_names.TENSOR):
        return Instance(info, [ANY] * len(info.defn.type_vars), written.line, written.column)
    typ = ctx.api.analyze_type_with_type_info(
        info, written.args, written, written.empty_tuple_index
    )
    return typ if has_placeholder(typ) else normalised(typ, codec)


def normalised(typ: Type, codec: Codec, in_tensor: bool = False) -> Type:
    """`in_tensor` is true among the type arguments of a tensor or a module."""
    if is_recursive(typ):
        return typ

    def each(types: Sequence[Type], inside: bool = in_tensor) -> list[Type]:
        return [normalised(item, codec, inside) for item in types]

    match get_proper_type(typ):
        case Instance() as t if t.type.fullname in ARITHMETIC and len(t.args) == 2:
            return codec.write_dim(read_dim(t))
        case Instance() as t if in_tensor and t.type.fullname in _VAGUE:
            return ANY
        case Instance() as t if t.args:
            is_shape = in_tensor and t.type.fullname == "builtins.tuple"
            return t.copy_modified(args=each(t.args, is_shape or has_tensors(t)))
        case TupleType() as t:
            return t.copy_modified(items=each(t.items))
        case UnpackType() as t:
            return UnpackType(each([t.type])[0])
        case UnionType() as t:
            return UnionType(each(t.items, inside=False), t.line, t.column)
        case CallableType() as t:
            result, *formals = each([t.ret_type, *t.arg_types], inside=False)
            return t.copy_modified(arg_types=formals, ret_type=result)
    return typ


def is_tensor_or_module(typ: Instance) -> bool:
    return typ.type.has_base(_names.TENSOR) or typ.type.has_base(_names.MODULE)


def has_tensors(typ: Instance) -> bool:
    """A tensor, a module, or a record of tensors that is generic in a size, such as a cache."""
    if is_tensor_or_module(typ) or typ.type.has_base(_names.DISTRIBUTION):
        return True
    fields = (x.node for x in typ.type.names.values() if isinstance(x.node, Var))
    is_generic = any(map(is_size_variable, typ.type.defn.type_vars))
    return is_generic and any(mentions(field.type, is_tensor_or_module) for field in fields)


def is_size_variable(typ: Type) -> bool:
    return isinstance(typ, TypeVarType) and is_instance(typ.upper_bound, "builtins.int")


def has_arithmetic(typ: Type | None) -> bool:
    return mentions(typ, lambda instance: instance.type.fullname in ARITHMETIC)


def mentions(typ: Type | None, is_wanted: Callable[[Instance], bool]) -> bool:
    if is_recursive(typ):
        return False
    inside: Sequence[Type]
    match get_proper_type(typ):
        case Instance() as t if is_wanted(t):
            return True
        case Instance(args=inside) | TupleType(items=inside) | UnionType(items=inside):
            pass
        case CallableType() as t:
            inside = [t.ret_type, *t.arg_types]
        case _:
            return False
    return any(mentions(item, is_wanted) for item in inside)


def let_sizes_join(ctx: ClassDefContext) -> None:
    """Makes the class covariant in its sizes, dtype, device and tape.

    mypy then types a list of unlike tensors or layers by what they share, and not as `object`.
    No size is a subtype of another, so nothing else changes; plain checkers keep it invariant.
    """
    variables = ctx.cls.type_vars
    for position, variable in enumerate(variables):
        if isinstance(variable, TypeVarType) and mentions(
            variable.upper_bound, lambda bound: any(map(bound.type.has_base, _JOINED))
        ):
            variables[position] = covariant = variable.copy_modified()
            covariant.variance = COVARIANT


def set_overloads_aside(ctx: ClassDefContext, hooked: set[str]) -> bool:
    """Gives each method that has a hook one signature, which takes any tensor as `self`.

    mypy matches `self` before it asks the plugin, and would report a mistake in its own words.
    """
    let_sizes_join(ctx)
    info = ctx.cls.info
    for name, symbol in list(info.names.items()):
        if name not in hooked or symbol.plugin_generated:
            continue
        node = symbol.node.impl if isinstance(symbol.node, OverloadedFuncDef) else symbol.node
        function = node.func if isinstance(node, Decorator) else node
        assert isinstance(function, FuncDef)
        assert isinstance(function.type, CallableType)
        if function is not symbol.node or not function.is_trivial_self:
            _redefine(ctx, info, name, function.type)
    return True


def _redefine(ctx: ClassDefContext, info: TypeInfo, name: str, signature: CallableType) -> None:
    arguments = [
        Argument(Var(formal or f"_{index}", typ), typ, None, kind, pos_only=formal is None)
        for index, (formal, typ, kind) in enumerate(
            zip(signature.arg_names, signature.arg_types, signature.arg_kinds, strict=True)
        )
    ]
    any_tensor = Instance(info, [ANY] * len(info.defn.type_vars))
    add_method_to_class(ctx.api, ctx.cls, name, arguments[1:], signature.ret_type, any_tensor)
