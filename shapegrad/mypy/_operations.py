"""The hooks of the library's operations and layers, which evaluate the library itself."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from mypy.types import (
    Instance,
    LiteralType,
    NoneType,
    TupleType,
    Type,
    flatten_nested_unions,
    get_proper_type,
)

from shapegrad._core.abstract import evaluate_abstractly
from shapegrad._core.formals import Formal, formals
from shapegrad._ops import update
from shapegrad._rules import shapes
from shapegrad._rules.cases import Outcomes, Undecided, choose
from shapegrad._rules.dtypes import DType
from shapegrad._rules.symbols import DYN, Polynomial
from shapegrad._tensor.tensor import Tensor
from shapegrad._types.annotations import DeviceT, DTypeT
from shapegrad.mypy import _arrays, _names, _reshapes
from shapegrad.mypy._arguments import ANYTHING, index_key, possibilities, read, read_all, with_nones
from shapegrad.mypy._call import Call, NotUnderstood
from shapegrad.mypy._codec import (
    ANY,
    Codec,
    Static,
    as_base,
    read_device,
    read_dim,
    read_dtype,
    read_shape,
)
from shapegrad.mypy._evaluation import Made, OnDevice, OneOf, evaluate
from shapegrad.mypy._hooks import resolve
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run, infer
from shapegrad.nn._containers import add_alike
from shapegrad.nn._layer import shape_arguments
from shapegrad.nn._module import Module

Answer: TypeAlias = Static | Type | None

_NOT_OPERATIONS = {"seed", "summary", "checkpoint", "add_lora", "merge_lora"}


def call_by_name(function: Callable[..., object], arguments: tuple[tuple[str, Any], ...]) -> object:
    bound = inspect.BoundArguments(_signature(function), dict(arguments))
    return function(*bound.args, **bound.kwargs)


_signature = functools.cache(inspect.signature)


def _evaluated(
    call: Call, function: Callable[..., object], arguments: dict[str, Hashable]
) -> Answer:
    def run(changes: Mapping[str, Hashable]) -> Answer:
        return evaluate(call.codec, call_by_name, function, tuple({**arguments, **changes}.items()))

    x, shape = arguments.get("x"), arguments.get("shape")
    if function.__name__ != "reshape" or not isinstance(x, Static):
        return run({})
    if isinstance(shape, Pattern):
        source, shape = _reshapes.with_own_sizes_named(call, x.shape, shape)
        answer = run({"x": replace(x, shape=source), "shape": shape})
    else:
        answer = run({})
    if isinstance(answer, Static):
        _reshapes.check(call, x.shape, answer.shape)
    return answer


def _arguments(call: Call, function: Callable[..., object]) -> dict[str, Hashable]:
    """A cache is made from its type, as a layer is."""
    arguments = read_all(call, function)
    if arguments.get("cache") is not None:
        options = flatten_nested_unions([call.given("cache") or ANY])
        arguments["cache"] = OneOf(tuple(map(_cache, options)))
    return arguments


def _cache(typ: Type) -> Made | None:
    """A stack takes a list of them, and gives each layer one."""
    if isinstance(get_proper_type(typ), NoneType):
        return None
    several = as_base(typ, "typing.Sequence")
    if (instance := as_base(several.args[0] if several else typ, _names.KV_CACHE)) is None:
        raise NotUnderstood
    return _made(_names.KV_CACHE, instance)


def function_call(call: Call, fullname: str) -> Answer:
    function = resolve(fullname)
    if function.__name__ in ("tensor", "from_dlpack"):
        return _from_data(call, function.__name__)
    if function.__name__ in _NOT_OPERATIONS:
        raise NotUnderstood
    arguments = _arguments(call, function)
    has_ends = function.__name__ == "arange" and {"start", "stop"} <= arguments.keys()
    start, stop = (call.expression(x) if has_ends else None for x in ("start", "stop"))
    if start and stop and DYN in arguments.values():
        distance = call.read.distance(start, stop)  # which may be known where neither end is
        arguments |= {} if distance == DYN else {"start": 0, "stop": distance}
    return _evaluated(call, function, arguments)


def _from_data(call: Call, op: str) -> Static:
    """Only the source can tell the shape of Python's data."""
    data = call.expression(0)
    shape, natural = call.read.written_out(data) if data and op == "tensor" else (ANY_SHAPE, DType)
    if data and natural is DType:
        natural = _arrays.dtype_of(data, call.read)
    if call.given("shape") is not None:
        wanted = call.sizes("shape")
        if all(isinstance(size, int) for size in wanted.items):
            infer(shapes.expected, op, shape, wanted)
        infer(shapes.created, op, shape := wanted)
    return Static(shape, call.dtype(natural), call.device(), call.codec.instance(_names.NONE_TAPE))


def _indexed(call: Call, x: Static) -> Answer:
    key = index_key(call)
    if ANYTHING in key:
        is_traced = any(isinstance(item, Static) for item in key)
        return replace(x, shape=ANY_SHAPE, tape=ANY if is_traced else x.tape)
    return evaluate(call.codec, Tensor.__getitem__, x, key)


def method_call(call: Call, name: str) -> Answer:
    if name == "__getitem__":
        return _indexed(call, call.tensor(0))
    if name == "__iter__":
        x = call.tensor(0)
        row = replace(x, shape=infer(lambda shape: shapes.along("iter", shape, 0)[1:], x.shape))
        return call.codec.instance("typing.Iterator", call.codec.write_tensor(row))
    function = getattr(Tensor, name)
    return _evaluated(call, function, read_all(call, function))


# The type of `x.at[key]` has the arguments of that of `x`, with the tapes of the key merged in, and
# then the shape of `x[key]`.


def _receiver_arguments(call: Call, fullname: str) -> tuple[Type, ...]:
    if (instance := as_base(call.receiver or ANY, fullname)) is None:
        raise NotUnderstood
    return instance.args


def selection(call: Call) -> Type:
    codec, arguments = call.codec, _receiver_arguments(call, _names.AT)
    part = _indexed(call, call.as_tensor(codec.instance(_names.TENSOR, *arguments)))
    assert isinstance(part, Static)
    return codec.instance(
        _names.SELECTION, *arguments[:3], part.tape, codec.write_shape(part.shape)
    )


def update_call(call: Call, name: str) -> Answer:
    *arguments, selected = _receiver_arguments(call, _names.SELECTION)
    x = call.as_tensor(call.codec.instance(_names.TENSOR, *arguments))
    values = read(call, 1, formals(getattr(update.Selection, name))["values"])
    part = replace(x, shape=read_shape(selected))
    result = evaluate(call.codec, update.updated, name, part, ..., values)
    return replace(result, shape=x.shape) if isinstance(result, Static) else result


def added(codec: Codec, container: str, a: Static, b: Static) -> Answer:
    return evaluate(codec, add_alike, container, a, b)


# A layer's constructor writes the arguments that decide shapes into its type. A call reads them
# back, makes such a layer without data, and calls that.


def new_layer(call: Call, fullname: str) -> Type:
    cls, codec = resolve(fullname), call.codec
    declared = formals(cls.__init__) if shape_arguments(cls) else {}
    written: dict[Any, Type] = {}
    for name, default, _, variable in shape_arguments(cls):
        value = default if call.expression(name) is None else read(call, name, declared[name])
        # `None` may stand for an earlier argument, as `kdim=None` does for `embed_dim`.
        earlier = written.get(variable.__default__) if value is None else None
        written[variable] = earlier or _written(value, codec)
    if "dtype" in declared:
        written |= {DTypeT: codec.write_dtype(call.dtype()), DeviceT: call.device()}
    types = [written[x] for x in getattr(cls, "__parameters__", ()) if x in written]
    with contextlib.suppress(NotUnderstood):  # it is made for the error that it may raise
        evaluate(codec, _some_layer, cls, _constructor_arguments(cls, types))
    return codec.instance(fullname, *types)


def layer_call(call: Call, fullname: str, held: Type | None = None) -> Answer:
    """`held` is the layer, if the receiver only passes its arguments on to that."""
    cls, instance = resolve(fullname), as_base(held or call.receiver or ANY, fullname)
    if instance is None:
        raise NotUnderstood
    return _evaluated(
        call, cls.__call__, {"self": _made(fullname, instance)} | _arguments(call, cls.__call__)
    )


def _made(fullname: str, instance: Instance) -> Made:
    cls = resolve(fullname)
    return Made(_some_layer, (cls, _constructor_arguments(cls, list(instance.args))))


def _some_layer(cls: Any, arguments: tuple[tuple[str, Any], ...]) -> Any:
    outcomes = _layers(cls, arguments, repr(arguments))  # to the cache, `1` would equal `True`
    if not outcomes.results:
        raise outcomes.mistake() or Undecided
    return choose(outcomes.results)


@functools.lru_cache(maxsize=256)
def _layers(cls: Any, arguments: tuple[tuple[str, Any], ...], _: str) -> Outcomes[Any]:
    def make() -> Any:
        made = cls(**dict(arguments))
        return made.freeze().eval() if isinstance(made, Module) else made

    return evaluate_abstractly(make)


def _constructor_arguments(cls: Any, types: list[Type]) -> tuple[tuple[str, Hashable], ...]:
    written = dict(zip(getattr(cls, "__parameters__", ()), types, strict=False))
    arguments = {
        x.name: _read(written[x.variable], formals(cls.__init__)[x.name])
        for x in shape_arguments(cls)
    }
    if DTypeT in written:
        device = OnDevice(read_device(written[DeviceT]))
        arguments |= {"dtype": read_dtype(written[DTypeT]), "device": device}
    return tuple(arguments.items())


def _written(value: object, codec: Codec) -> Type:
    match value:
        case None:
            return NoneType()
        case bool() | str():
            return LiteralType(value, codec.instance(f"builtins.{type(value).__name__}"))
        case int() | Polynomial():
            return codec.write_dim(value)
        case Pattern(items) | (tuple() as items) if not any(isinstance(x, Run) for x in items):
            return codec.write_record("builtins.tuple", [_written(x, codec) for x in items])
    return ANY


def _read(typ: Type, formal: Formal) -> Hashable:
    match get_proper_type(typ):
        case NoneType():
            return None
        case LiteralType(value=bool() | str() as value):
            return value
        case TupleType() as sizes:
            return with_nones(sizes, map(read_dim, sizes.items))
    return possibilities(formal) if read_dim(typ) == DYN else read_dim(typ)
