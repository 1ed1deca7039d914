"""Reads a call's arguments for `_evaluation`, guided by the library's own annotations."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import NoneType as PythonNone
from typing import Literal, get_args, get_origin

import numpy as np
from mypy.nodes import Expression, ListExpr, SliceExpr, StarExpr, TempNode, TupleExpr
from mypy.types import NoneType, ProperType, TupleType, UnionType, get_proper_type

from shapegrad._core.formals import SHAPE_NAMES, Formal, formals
from shapegrad._core.value import Value
from shapegrad._rules.dtypes import DType, bool_, c64, f32, i64
from shapegrad._rules.symbols import DYN, UNKNOWN_FLOAT
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Key, NotUnderstood, literal
from shapegrad.mypy._codec import ANY, Static, as_base, is_instance, number_of
from shapegrad.mypy._evaluation import Made, OnDevice, OneOf, Repeated
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run

ANYTHING = OneOf(())
_FLAG = OneOf((False, True))
_NUMBERS: dict[type[DType], Hashable] = {bool_: True, i64: DYN, f32: UNKNOWN_FLOAT, c64: 1j}
_NUMBERS[DType] = OneOf((DYN, UNKNOWN_FLOAT))
_POSSIBLE: dict[type, list[Hashable]] = {
    PythonNone: [None],
    bool: [_FLAG],
    int: [DYN],
    float: [_NUMBERS[DType]],
}


def possibilities(formal: Formal) -> OneOf:
    """All that an argument of unknown type could be."""
    name, options = formal.parameter.name, list[Hashable]()
    for kind in formal.kinds:
        if get_origin(kind) is Literal:
            options += get_args(kind)
        elif get_origin(kind) is not tuple:
            options += _POSSIBLE.get(kind, [])
        elif name.endswith("axis"):
            options += [(), (DYN, DYN)]
        elif int not in formal.kinds or name.endswith(SHAPE_NAMES):
            options.append(ANY_SHAPE)
    return OneOf(tuple(options))


def read_all(call: Call, function: Callable[..., object]) -> dict[str, Hashable]:
    """The arguments that were given, by name. The receiver is the first parameter's."""
    declared, names = formals(function), list(formals(function))
    arguments: dict[str, Hashable] = {names[0]: call.tensor(0)} if _is_tensor_method(call) else {}
    for position, name in enumerate(call.ctx.default_signature.arg_names, bool(call.receiver)):
        if call.expression(position) is not None:
            name = name if name in declared else names[position]
            arguments[name] = read(call, position, declared[name])
    return arguments


def _is_tensor_method(call: Call) -> bool:
    return as_base(call.receiver or ANY, _names.TENSOR) is not None


def read(call: Call, key: Key, formal: Formal) -> Hashable:
    expression, name = call.expression(key), formal.parameter.name
    assert expression is not None
    if call.given(key) is None:
        if formal.takes(Value) and PythonNone not in formal.kinds:
            raise NotUnderstood  # mypy knows whether the code is reached, as after `x is None or`
        return None
    if formal.parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        return tuple(call.tensors(key))
    if formal.tensors_within(Sequence):
        tensors, is_counted = call.collection(key)
        return tuple(tensors) if is_counted else Repeated(tuple(tensors))
    if Sequence[int] in formal.kinds and _is_ints(get_proper_type(call.case_of(key))):
        return setting(call, expression, formal)
    is_size = name in ("repeats", "positions")
    if is_size and not as_base(widened(call.read.type_of(expression)), _names.TENSOR):
        return setting(call, expression, formal)  # a size, and not a scalar operand
    if formal.takes(Value) or object in formal.kinds or formal.tensors_within(tuple):
        typ = get_proper_type(call.case_of(key))
        return _listed_numbers(call, expression, formal) or _operand(call, typ, formal)
    if name in ("dtype", "device"):
        return call.dtype() if name == "dtype" else OnDevice(call.device())
    if name == "shape" and (isinstance(expression, TupleExpr) or call.read.is_int(expression)):
        return call.sizes(name)
    return setting(call, expression, formal)


def _listed_numbers(call: Call, expression: Expression, formal: Formal) -> Static | None:
    """A list in place of a tensor, which takes the dtype and the device of those that it meets."""
    typ = call.read.type_of(expression)
    is_list = isinstance(typ, TupleType) or as_base(typ, "typing.Sequence")
    if Sequence[float] not in formal.kinds or not is_list:
        return None
    shape = call.read.written_out(expression)[0]
    shape = Pattern((DYN,)) if shape.has_unknown_rank else shape
    return Static(shape, DType, ANY, call.codec.instance(_names.NONE_TAPE))


def _is_ints(typ: ProperType) -> bool:
    """For a parameter that takes a tensor too."""
    return isinstance(typ, TupleType) or any(
        as_base(typ, name) for name in ("typing.Sequence", "builtins.int")
    )


def _operand(call: Call, typ: ProperType, formal: Formal) -> Hashable:
    if isinstance(typ, NoneType) and PythonNone in formal.kinds:
        return None
    if count := formal.tensors_within(tuple):
        if isinstance(typ, TupleType):
            return tuple(map(call.as_tensor, typ.items))
        return (call.as_tensor(typ),) * count
    if (number := number_of(typ)) and (float in formal.kinds or object in formal.kinds):
        return _NUMBERS[number.dtype]
    if as_base(typ, "numpy.ndarray"):  # left to mypy, an operator would ask the array, which agrees
        return Made(np.zeros, (0,))
    return call.as_tensor(typ)


def setting(call: Call, expression: Expression, formal: Formal) -> Hashable:
    """An argument that is not a tensor. mypy checks its type itself."""
    typ = call.read.type_of(expression)
    if isinstance(typ, UnionType) and not (
        number_of(typ) and literal(get_proper_type(typ.items[0])) is None
    ):
        return OneOf(tuple(setting(call, TempNode(item), formal) for item in typ.items))
    if isinstance(typ, NoneType) or isinstance(literal(typ), bool | str):
        return literal(typ)
    if number := number_of(typ):
        size = call.read.size(expression)
        if number.dtype is f32 and isinstance(size, int):
            return float(size)
        if number.dtype is i64:
            return size
        return _FLAG if number.dtype is bool_ else _NUMBERS[number.dtype]
    if isinstance(typ, TupleType) and formal.takes_none_within_tuple:
        sizes = call.read.shape(expression).items
        if len(sizes) == len(typ.items) and not any(isinstance(size, Run) for size in sizes):
            return with_nones(typ, sizes)
    nested = call.read.nested(expression)
    if isinstance(nested, tuple) and (
        isinstance(expression, ListExpr) or tuple in map(type, nested)
    ):
        return nested
    shape = call.read.shape(expression)
    return possibilities(formal) if shape == ANY_SHAPE else shape


def with_nones(typ: TupleType, sizes: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """The sizes that were read from a tuple, of which some items may be `None`."""
    items = zip(map(get_proper_type, typ.items), sizes, strict=True)
    return tuple(None if isinstance(item, NoneType) else size for item, size in items)


def index_key(call: Call) -> tuple[Hashable, ...]:
    """What stands between the brackets of `x[...]`."""
    key = call.expression(1)
    assert key is not None
    written = key.items if isinstance(key, TupleExpr) else [key]
    if not isinstance(key, TupleExpr) and isinstance(typ := call.read.type_of(key), TupleType):
        written = [TempNode(item) for item in typ.items]
    return tuple(_index_item(call, item) for item in written)


def _index_item(call: Call, item: Expression) -> Hashable:
    def bound(x: Expression | None) -> Hashable:
        return (
            None if x is None or isinstance(call.read.type_of(x), NoneType) else call.read.size(x)
        )

    if isinstance(item, SliceExpr):
        return Made(slice, tuple(map(bound, (item.begin_index, item.end_index, item.stride))))
    if isinstance(item, StarExpr):
        return ANYTHING
    typ = call.read.type_of(item)
    if isinstance(typ, NoneType):
        return None
    if is_instance(typ, "types.EllipsisType") or is_instance(typ, "builtins.ellipsis"):
        return ...
    if is_instance(typ, "builtins.slice"):
        return Made(slice, (DYN, DYN))
    if tensor := call.codec.read_tensor(widened(typ)):
        return tensor
    if number := number_of(typ):
        if number.dtype is not i64:
            raise NotUnderstood
        return call.read.size(item)
    shape, dtype = call.read.written_out(item)
    if dtype in (i64, bool_) and not isinstance(typ, UnionType):
        return Static(shape, dtype, ANY, call.codec.instance(_names.NONE_TAPE))
    return ANYTHING
