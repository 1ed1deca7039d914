"""Lets a number be the default of a generic size, as in `width: C = 8`."""

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression, MypyFile
from mypy.types import Type

from shapegrad.mypy import _constants, _markers, _names
from shapegrad.mypy._codec import ANY, Codec, as_base
from shapegrad.mypy._relevance import mentions_tensors


def mark(tree: MypyFile, codec: Codec) -> None:
    for default in _constants.size_defaults(tree):
        function, info = default.function, default.info
        is_record = info and ("dataclass" in info.metadata or info.is_named_tuple)
        is_module = info and info.has_base(_names.MODULE)
        if not (is_record or is_module or (function and mentions_tensors(function.type))):
            continue
        if isinstance(default.node, nodes.Argument):
            default.node.initializer = _accepted(default.value, codec)
        elif isinstance(default.node, nodes.CallExpr):
            position = default.node.args.index(default.value)
            default.node.args[position] = _accepted(default.value, codec)
        else:
            default.node.rvalue = _accepted(default.value, codec)


def _accepted(value: Expression, codec: Codec) -> Expression:
    def action(checker: TypeChecker) -> Type:
        typ = _markers.checked(value, checker)
        return (checker.type_context[-1] or ANY) if as_base(typ, "builtins.int") else typ

    return _markers.around(value, action, codec)
