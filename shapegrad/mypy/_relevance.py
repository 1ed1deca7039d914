"""Which code has to do with tensors. The plugin leaves the rest exactly as mypy has it."""

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.types import CallableType, FunctionLike, Type, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._annotations import has_tensors, is_size_variable, is_tensor_or_module, mentions
from shapegrad.mypy._codec import ARITHMETIC
from shapegrad.mypy._statements import assigned, walk


def has_sizes(info: nodes.TypeInfo) -> bool:
    """Whether a class is a module, or is generic in a size as a configuration is."""
    return info.has_base(_names.MODULE) or any(map(is_size_variable, info.defn.type_vars))


def mentions_tensors(typ: Type | None) -> bool:
    return mentions(typ, lambda x: x.type.fullname in ARITHMETIC or has_tensors(x))


def concerns_sizes(formal: Type) -> bool:
    """Whether a parameter takes a tensor or what has sizes. A function is left to mypy."""
    is_function = isinstance(get_proper_type(formal), FunctionLike)
    return not is_function and mentions(
        formal, lambda x: is_tensor_or_module(x) or has_sizes(x.type)
    )


def may_concern_tensors(node: nodes.SymbolNode | None) -> bool:
    """Whether to claim a name. mypy asks no later plugin about a name that one has claimed."""
    if isinstance(node, nodes.TypeInfo):
        return has_sizes(node) or _has_tensors(node)
    return _has_tensors(node)


def _has_tensors(node: nodes.SymbolNode | None) -> bool:
    match node:
        case nodes.TypeInfo():
            initialiser = node.get("__init__")
            return node.has_base(_names.MODULE) or bool(
                initialiser and _has_tensors(initialiser.node)
            )
        case nodes.FuncDef() | nodes.Decorator() | nodes.Var():
            typ = get_proper_type(node.type)
            is_alias = isinstance(node, nodes.Var) and isinstance(typ, FunctionLike)
            return mentions_tensors(
                typ.items[0] if isinstance(typ, FunctionLike) and is_alias else typ
            )
        case nodes.TypeAlias():
            return mentions_tensors(node.target)
    return False


def concerns_tensors(signature: CallableType, checker: TypeChecker) -> bool:
    """For a call. A class that has only sizes counts as a configuration if it is made or defined
    beside tensors, and is either a record or is taken by what has tensors."""
    if mentions_tensors(signature):
        return True
    if not signature.is_type_obj():
        return False
    info = signature.type_object()
    is_record = "dataclass" in info.metadata or info.is_named_tuple
    for statement in walk(checker.tree.defs):
        for target, _ in assigned(statement):
            match target:  # a field that is given another value cannot be a size
                case nodes.MemberExpr(name=field, expr=nodes.NameExpr(name=owner)) if (
                    owner != "self"
                ):
                    if field in info.names:
                        return False
    for module in filter(None, (checker.tree, checker.modules.get(info.module_name))):
        for symbol in module.names.values():
            node = symbol.node
            if is_record and (symbol.fullname or "").partition(".")[0] == "shapegrad":
                return True
            if _has_tensors(node) and (is_record or _takes(node, info)):
                return True
    return False


def _takes(node: nodes.SymbolNode | None, info: nodes.TypeInfo) -> bool:
    function = node.get_method("__init__") if isinstance(node, nodes.TypeInfo) else node
    return isinstance(function, nodes.FuncDef | nodes.Decorator) and mentions(
        function.type, lambda x: x.type is info
    )
