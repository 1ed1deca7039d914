"""Rules for the layers in the table of `_rules/layers.py`.

A constructor writes its arguments into the layer's type, and a call reads them back.
"""

from dataclasses import replace

from mypy.types import LiteralType, NoneType, TupleType, Type, UnionType, get_proper_type

from shapegrad._rules import dtypes
from shapegrad._rules.layers import LAYERS, PER_AXIS, recurrent_state
from shapegrad._rules.symbols import DYN, Polynomial, Unknown
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, NotUnderstood, Rule
from shapegrad.mypy._codec import (
    ANY,
    UNKNOWN_TENSOR,
    Codec,
    Static,
    as_base,
    read_device,
    read_dim,
)
from shapegrad.mypy._joins import widened
from shapegrad.mypy._operations.operands import alike, beside, shape_of
from shapegrad.mypy._patterns import ANY_SHAPE, MOST_AXES, OneOf, infer


def _given(call: Call, name: str, default: object) -> object:
    if isinstance(default, bool):
        flags = call.choice(name, default, not default).values
        return flags[0] if len(flags) == 1 else DYN
    if call.given(name) is None:
        return default
    return call.per_axis(name, may_be_named=name == "padding")


def _written(value: object, codec: Codec) -> Type:
    match value:
        case bool() | str():
            return LiteralType(value, codec.instance(f"builtins.{type(value).__name__}"))
        case tuple():
            return TupleType(
                [_written(x, codec) for x in value], codec.instance("builtins.tuple", ANY)
            )
        case int() | Polynomial() | Unknown():
            return codec.write_dim(value)
    return NoneType()


def _read(typ: Type, op: str, name: str) -> object:
    """An argument as the rule takes it. One that is not known is each thing that it could be."""
    typ, default = get_proper_type(typ), LAYERS[op].arguments[name]
    if isinstance(default, bool):
        return typ.value if isinstance(typ, LiteralType) else OneOf([False, True])
    if isinstance(typ, NoneType) and default is None:
        return None
    if isinstance(typ, LiteralType) and isinstance(typ.value, str) and op in ("Conv1d", "Conv2d"):
        return typ.value if name == "padding" else DYN
    if isinstance(typ, TupleType) and name in PER_AXIS:
        return tuple(map(read_dim, typ.items))
    size = read_dim(typ)
    if name == "sizes" and size == DYN:
        return OneOf([(DYN,) * count for count in range(1, MOST_AXES)])
    if name.endswith("axis") and not isinstance(size, int):
        return OneOf(range(MOST_AXES))
    return OneOf([None, DYN]) if size == DYN and default is None else size


def _new(fullname: str, op: str) -> Rule:
    layer = LAYERS[op]

    def rule(call: Call) -> Type:
        types = [_written(_given(call, *item), call.codec) for item in layer.arguments.items()]
        arguments = [_read(typ, op, name) for typ, name in zip(types, layer.arguments, strict=True)]
        infer(layer.shape, op, ANY_SHAPE, *arguments, *[None] * len(layer.inputs))
        if layer.has_state:
            types += [call.codec.write_dtype(dtypes.requested(op, call.dtype())), call.device()]
        return call.codec.instance(fullname, *types)

    return rule


def _state(call: Call) -> Static | None:
    """An LSTM's is a pair, which is checked to be alike and then stands as one."""
    given = call.given("state")
    options = [
        get_proper_type(x) for x in (given.items if isinstance(given, UnionType) else [given])
    ]
    pairs = [x.items for x in options if isinstance(x, TupleType) and len(x.items) == 2]
    if not pairs:
        return None if given is None else UNKNOWN_TENSOR
    h, c = (
        call.codec.read_tensor(widened(get_proper_type(UnionType.make_union(parts))))
        or UNKNOWN_TENSOR
        for parts in zip(*pairs, strict=True)
    )
    return replace(alike("LSTM", h, c), shape=h.shape)


def _called(fullname: str, op: str) -> Rule:
    layer = LAYERS[op]

    def rule(call: Call) -> Static | Type:
        codec, instance = call.codec, as_base(call.receiver or ANY, fullname)
        if instance is None:
            raise NotUnderstood
        x = together = call.tensor(1)
        if layer.has_state:
            dtype, device = codec.read_dtype(instance.args[-2]), read_device(instance.args[-1])
            own = Static(ANY_SHAPE, dtype, device, codec.instance(_names.NONE_TAPE))
            is_indexed = layer.takes is dtypes.indices
            together = replace(beside(op, x, own), dtype=dtype) if is_indexed else alike(op, x, own)
        layer.takes(op, x.dtype)

        inputs = [_state(call)] if op == "LSTM" else list(map(call.optional_tensor, layer.inputs))
        for name, other in zip(layer.inputs, inputs, strict=True):
            if other is not None and name.endswith("mask"):
                together = beside(op, together, other)
                dtypes.layer_mask(op, name, together.dtype, other.dtype)
            elif other is not None:
                together = alike(op, together, other)

        arguments = [
            _read(typ, op, name) for typ, name in zip(instance.args, layer.arguments, strict=False)
        ]
        out = replace(
            together, shape=infer(layer.shape, op, x.shape, *arguments, *map(shape_of, inputs))
        )
        if "state" not in layer.inputs:
            return out
        state = codec.write_tensor(
            replace(out, shape=infer(recurrent_state, out.shape, *arguments[1:]))
        )
        pair = TupleType([state, state], codec.instance(_names.LSTM_STATE, *state.args))
        results: list[Type] = [codec.write_tensor(out), pair if op == "LSTM" else state]
        return TupleType(results, codec.instance("builtins.tuple", ANY))

    return rule


RULES: dict[str, Rule] = {
    **{
        fullname: _new(fullname, op)
        for fullname, op in _names.LAYERS.items()
        if LAYERS[op].arguments
    },
    **{f"{fullname}.__call__": _called(fullname, op) for fullname, op in _names.LAYERS.items()},
}
