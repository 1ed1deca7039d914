"""Rules for the layers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from mypy.errorcodes import ARG_TYPE
from mypy.nodes import ARG_POS, CallExpr, Context, TempNode
from mypy.plugin import CheckerPluginInterface, FunctionContext
from mypy.types import Type, UnionType, UnpackType, get_proper_type

from shapegrad._rules import dtypes, shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.layers import in_sequence
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, NotUnderstood, Rule
from shapegrad.mypy._codec import ANY, UNKNOWN_TENSOR, Codec, Static, as_base, read_device, read_dim
from shapegrad.mypy._operations import functional
from shapegrad.mypy._patterns import Pattern
from shapegrad.mypy._report import collected, report


def _arguments(call: Call, fullname: str) -> Sequence[Type]:
    """The type arguments of the layer that is being called."""
    layer = as_base(call.receiver or ANY, fullname)
    if layer is None:
        raise NotUnderstood
    return layer.args


def _new_linear(call: Call) -> Type:
    codec, sizes = call.codec, (call.size("in_features"), call.size("out_features"))
    shapes.created("Linear", sizes)
    dtype = codec.write_dtype(dtypes.requested("Linear", call.dtype()))
    return codec.instance(_names.LINEAR, *map(codec.write_dim, sizes), dtype, call.device())


def _call_linear(call: Call) -> Static:
    inputs, outputs, dtype, device = _arguments(call, _names.LINEAR)
    weight = Static(
        Pattern((read_dim(outputs), read_dim(inputs))),
        call.codec.read_dtype(dtype),
        read_device(device),
        call.codec.instance(_names.NONE_TAPE),
    )
    return functional.linear("Linear", call.tensor(1), weight, None)


class _Misfit(ShapeError):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(in_sequence(index, message))
        self.index = index


def _pass_through(
    layers: Sequence[Type], x: Static, api: CheckerPluginInterface, codec: Codec, context: Context
) -> Static:
    """Checks a call of each layer in turn, as if the user had written them out."""
    for index, layer in enumerate(layers):
        # Layers of unknown number keep the shape, so one of them stands for all.
        several = as_base(layer.type if isinstance(layer, UnpackType) else layer, "typing.Sequence")
        callee = several.args[0] if several else layer
        if isinstance(get_proper_type(callee), UnpackType | UnionType):  # in an unknown order
            callee = ANY
        call = CallExpr(TempNode(callee), [TempNode(codec.write_tensor(x))], [ARG_POS], [None])
        for node in (call, call.callee, *call.args):
            node.set_line(context)
        with collected() as mistakes, api.msg.filter_errors(save_filtered_errors=True) as others:
            result = api.get_expression_type(call)
        if not several:
            mistakes += [x.message for x in others.filtered_errors() if x.code == ARG_TYPE]
        if mistakes:
            raise _Misfit(index, mistakes[0])
        x = codec.read_tensor(result) or replace(UNKNOWN_TENSOR, tape=x.tape)
    return x


def new_sequential(ctx: FunctionContext, codec: Codec) -> Type:
    """Neighbours that disagree are a mistake on any input, so it is reported where they meet."""
    if any(kind != ARG_POS for kind in chain(*ctx.arg_kinds)):
        return ctx.default_return_type
    layers, expressions = list(chain(*ctx.arg_types)), list(chain(*ctx.args))
    try:
        _pass_through(layers, UNKNOWN_TENSOR, ctx.api, codec, ctx.context)
    except _Misfit as misfit:
        report(ctx.api, str(misfit), Context(expressions[misfit.index].line))
        return codec.instance(_names.SEQUENTIAL, UnpackType(codec.instance("builtins.tuple", ANY)))
    return codec.instance(_names.SEQUENTIAL, *layers)


def _call_sequential(call: Call) -> Static:
    layers = _arguments(call, _names.SEQUENTIAL)
    return _pass_through(layers, call.tensor(1), call.ctx.api, call.codec, call.ctx.context)


def _layer_at(call: Call) -> Type:
    layers, index = _arguments(call, _names.SEQUENTIAL), call.size(1)
    is_spelled_out = not any(
        isinstance(layer, UnpackType) or as_base(layer, "typing.Sequence") for layer in layers
    )
    if is_spelled_out and isinstance(index, int) and -len(layers) <= index < len(layers):
        return layers[index]
    return ANY


RULES: dict[str, Rule] = {
    _names.LINEAR: _new_linear,
    f"{_names.LINEAR}.__call__": _call_linear,
    f"{_names.SEQUENTIAL}.__call__": _call_sequential,
    f"{_names.SEQUENTIAL}.__getitem__": _layer_at,
}
