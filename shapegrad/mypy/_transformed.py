"""The type of a transformed function, which keeps the user's function for the hooks of its calls.

These hooks change the result of a call and not its signature, so they see decorators too.
"""

from collections.abc import Callable, Mapping

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression
from mypy.plugin import FunctionContext
from mypy.types import (
    CallableType,
    Instance,
    TupleType,
    Type,
    TypeVarId,
    TypeVarType,
    get_proper_type,
)

from shapegrad._rules.errors import ShapegradError
from shapegrad.mypy import _derivatives, _names, _vmap
from shapegrad.mypy._codec import ANY, Codec
from shapegrad.mypy._guards import report_unless_guarded
from shapegrad.mypy._inner_call import function_type
from shapegrad.mypy._sizes import Reader
from shapegrad.mypy._trees import is_module

PARTIAL = "functools.partial"
TRANSFORMS = {
    f"{_names.TRANSFORMS}.{module}.{name}": name
    for module, names in (
        ("grad", _derivatives.GRADIENTS),
        ("jacobian", _derivatives.JACOBIANS),
        ("vmap", ["vmap"]),
    )
    for name in names
}


def made(op: str, ctx: FunctionContext, codec: Codec) -> Type:
    """The result of `op(f, ...)`."""
    assert isinstance(ctx.api, TypeChecker)
    given = zip(ctx.callee_arg_names, ctx.args, strict=True)
    settings = {name: x[0] for name, x in given if name and x}
    if "f" not in settings or any(kind.is_star() for kinds in ctx.arg_kinds for kind in kinds):
        return ctx.default_return_type
    f = get_proper_type(function_type(settings["f"], ctx.arg_types[0][0], ctx.api))
    read = Reader(ctx.api)
    has_aux = _derivatives.reads_aux(settings, read) if op in _derivatives.GRADIENTS else None
    if isinstance(f, CallableType) and has_aux is not None:
        try:
            _derivatives.checked_loss(op, f.ret_type, has_aux, codec)
        except ShapegradError as error:
            if has_aux or not isinstance(get_proper_type(f.ret_type), TupleType):  # or mypy does
                report_unless_guarded(ctx.api, codec, error, ctx.context)
            f = f.copy_modified(ret_type=ANY)  # so that its calls do not report this again
    return _transformed(op, f, settings, read, codec) or ctx.default_return_type


def partial(
    ctx: FunctionContext, otherwise: Callable[[FunctionContext], Type] | None, codec: Codec
) -> Type:
    """`partial(vmap, in_axes=...)`, which is how a decorator gets its settings."""
    assert isinstance(ctx.api, TypeChecker)
    if isinstance(call := ctx.context, nodes.CallExpr) and call.args:
        op = TRANSFORMS.get(getattr(call.args[0], "fullname", ""))
        settings = {name: x for name, x in zip(call.arg_names, call.args, strict=True) if name}
        if op and len(settings) == len(call.args) - 1 and "f" not in settings:
            anything = codec.instance("builtins.object")
            f = TypeVarType("F", "F", TypeVarId(-1, namespace=op), [], anything, ANY)
            result = _transformed(op, f, settings, Reader(ctx.api), codec) or ANY
            function = codec.instance("builtins.function")
            return CallableType([f], [nodes.ARG_POS], ["f"], result, function, op, variables=[f])
    return otherwise(ctx) if otherwise else ctx.default_return_type


def _transformed(
    op: str, f: Type, settings: Mapping[str, Expression], read: Reader, codec: Codec
) -> Instance | None:
    if op == "vmap":
        axes = (_vmap.axes_type(settings.get(x), read, codec) for x in ("in_axes", "out_axes"))
        return codec.instance(_vmap.MAPPED_LAYER if is_module(f) else _vmap.MAPPED, f, *axes)
    if op in _derivatives.JACOBIANS:
        return codec.instance(_derivatives.JACOBIANS[op], f)
    if (has_aux := _derivatives.reads_aux(settings, read)) is None:
        return None
    # The hooks check the other arguments and work out the auxiliary result, so both are unknown.
    return codec.instance(_derivatives.GRADIENTS[op][has_aux], f, *[ANY] * (1 + has_aux))
