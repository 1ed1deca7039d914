"""Calls that the plugin adds to mypy's syntax tree, at places for which mypy has no hook.

A marker is a call of an object of a class of its own, so mypy asks the plugin about it, and the
plugin runs the marker's action. It names nothing, so it survives the daemon's second analysis.
"""

from collections.abc import Callable
from typing import TypeAlias

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import CallExpr, Context, Expression, Statement, TempNode
from mypy.plugin import MethodContext, MethodSigContext
from mypy.types import CallableType, Instance, Type

from shapegrad.mypy._codec import ANY, Codec

_CLASS = "builtins.<shapegrad marker>"
CALL = f"{_CLASS}.__call__"

Action: TypeAlias = Callable[[TypeChecker], Type | None]


def statement(action: Action, place: Context, codec: Codec) -> Statement:
    """A statement that runs the action, each time that mypy's checker comes to it."""
    marker = nodes.ExpressionStmt(_call(action, [], place, codec))
    marker.set_line(place)
    return marker


def around(inner: Expression, action: Action, codec: Codec) -> Expression:
    """An expression whose type is the action's result. The action has to check `inner`."""
    return _call(action, [inner], inner, codec)


def checked(inner: Expression, checker: TypeChecker) -> Type:
    """Checks the expression inside a marker, as mypy would have in the marker's place."""
    return checker.get_expression_type(inner, checker.type_context[-1])


def is_marker(node: nodes.Node) -> bool:
    match node:
        case nodes.ExpressionStmt():
            return is_marker(node.expr)
        case CallExpr(callee=TempNode(type=Instance() as callee)):
            return callee.type.fullname == _CLASS
    return False


def unwrapped(expression: Expression) -> Expression:
    """The expression as the user wrote it."""
    if isinstance(expression, CallExpr) and is_marker(expression) and expression.args:
        callee = expression.callee
        assert isinstance(callee, TempNode)
        return unwrapped((_state(callee.type)["arguments"] or expression.args)[0])
    return expression


def hide_arguments(ctx: MethodSigContext) -> CallableType:
    """Keeps mypy from checking the inner expression as an argument. `run` puts it back."""
    assert isinstance(ctx.context, CallExpr)
    arguments = ctx.context.args
    _state(ctx.type)["arguments"] = list(arguments)
    arguments[:] = [TempNode(ANY) for _ in arguments]
    return ctx.default_signature


def run(ctx: MethodContext) -> Type:
    assert isinstance(ctx.context, CallExpr)
    assert isinstance(ctx.api, TypeChecker)
    state = _state(ctx.type)
    ctx.context.args[:], state["arguments"] = state["arguments"], []
    result: Type | None = state["action"](ctx.api)
    return ctx.default_return_type if result is None else result


def _state(callee: Type) -> nodes.JsonDict:
    assert isinstance(callee, Instance)
    return callee.type.metadata["shapegrad"]


def _call(action: Action, arguments: list[Expression], place: Context, codec: Codec) -> CallExpr:
    anything = codec.instance("builtins.object")
    definition = nodes.ClassDef(_CLASS.partition(".")[2], nodes.Block([]))
    definition.fullname = _CLASS
    info = definition.info = nodes.TypeInfo(nodes.SymbolTable(), definition, "builtins")
    info.bases, info.mro = [anything], [info, anything.type]
    info.metadata["shapegrad"] = {"action": action, "arguments": []}

    kinds, names = [nodes.ARG_POS] * len(arguments), [None] * len(arguments)
    function = codec.instance("builtins.function")
    method = nodes.Var(
        "__call__", CallableType([anything] * len(arguments), kinds, names, anything, function)
    )
    method.info = info
    info.names["__call__"] = nodes.SymbolTableNode(nodes.MDEF, method)

    call = CallExpr(TempNode(Instance(info, []), context=place), arguments, kinds, list(names))
    call.set_line(place)
    return call
