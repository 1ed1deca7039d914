"""Translation between mypy's types and the values that the rules take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import SymbolTableNode, TypeInfo
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapegrad._rules import dtypes, symbols
from shapegrad._rules.dtypes import DType, bool_, f32, i64
from shapegrad._rules.symbols import DYN, Dim, Factor, Name, Unknown
from shapegrad.mypy import _names
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run

ANY = AnyType(TypeOfAny.special_form)

ARITHMETIC: dict[str, Callable[[Dim, Dim], Dim]] = {
    f"{_names.DIMS}.Add": symbols.add,
    f"{_names.DIMS}.Sub": symbols.subtract,
    f"{_names.DIMS}.Mul": symbols.multiply,
    f"{_names.DIMS}.Div": symbols.floor_divide,
}
_DTYPES = {f"{_names.DTYPES}.{d.__name__}": d for d in (*dtypes.CONCRETE, *dtypes.UNKNOWN)}
_SCALARS: dict[str, type[DType]] = {
    "builtins.bool": bool_,
    "numpy.bool": bool_,
    "builtins.int": i64,
    "numpy.integer": i64,
    "builtins.float": f32,
    "numpy.floating": f32,
    "builtins.complex": dtypes.c64,
    "numpy.complexfloating": dtypes.c64,
}


@dataclass(frozen=True)
class Number:
    dtype: type[DType]  # the one it would have alone


@dataclass(frozen=True)
class Static:
    """What the checker knows of a tensor. A device or tape that it does not know is `ANY`."""

    shape: Pattern
    dtype: type[DType]
    device: Type
    tape: Type


UNKNOWN_TENSOR = Static(ANY_SHAPE, DType, ANY, ANY)


# Keys for `assuming`, which stand for each size of that kind.
EVERY_NAME, EVERY_NUMBER = "every name", "every number"

_assumed: dict[Hashable, Dim] = {}


@contextmanager
def assuming(facts: Mapping[Hashable, Dim]) -> Iterator[None]:
    """Reads these names as these sizes. A variable for a shape or a dtype is read as unknown."""
    _assumed.update(facts)
    try:
        yield
    finally:
        _assumed.clear()


def is_assumed(typ: Type) -> bool:
    return get_proper_type(typ) in _assumed


def is_instance(typ: Type, fullname: str) -> bool:
    typ = get_proper_type(typ)
    return isinstance(typ, Instance) and typ.type.fullname == fullname


def is_any(typ: Type) -> bool:
    return isinstance(get_proper_type(typ), AnyType)


def as_base(typ: Type, fullname: str) -> Instance | None:
    """`typ` seen as its base class of this name, if it has one."""
    typ = get_proper_type(typ)
    if isinstance(typ, TypeVarType):
        return as_base(typ.upper_bound, fullname)
    if isinstance(typ, Instance):
        for base in typ.type.mro:
            if base.fullname == fullname:
                return map_instance_to_supertype(typ, base)
    return None


def label(typ: Type) -> str:
    """The short name of a dtype, device or tape."""
    typ = get_proper_type(typ)
    if isinstance(typ, Instance):
        return typ.type.name
    return typ.name if isinstance(typ, TypeVarType) else "?"


def is_recursive(typ: Type | None) -> bool:
    return isinstance(typ, TypeAliasType) and typ.is_recursive


def number_of(typ: Type) -> Number | None:
    typ = get_proper_type(typ)
    if isinstance(typ, LiteralType):
        typ = typ.fallback
    if isinstance(typ, UnionType):
        numbers = {number_of(item) for item in typ.items}
        return None if None in numbers else numbers.pop() if len(numbers) == 1 else Number(DType)
    return next((Number(d) for name, d in _SCALARS.items() if as_base(typ, name)), None)


def as_assumed(size: Dim) -> Dim:
    return _assumed.get(EVERY_NUMBER if isinstance(size, int) else EVERY_NAME, size)


def read_dim(typ: Type) -> Dim:
    return as_assumed(_read_dim(typ))


def _read_dim(typ: Type) -> Dim:
    if is_recursive(typ):
        return DYN
    typ = get_proper_type(typ)
    if isinstance(typ, Instance) and typ.last_known_value is not None:
        typ = typ.last_known_value
    if _assumed and typ in _assumed:
        return _assumed[typ]
    if isinstance(typ, LiteralType) and type(typ.value) is int:
        return typ.value
    if isinstance(typ, TypeVarType):
        return symbols.named(typ.name, typ)
    if isinstance(typ, Instance):
        if typ.type.fullname in ARITHMETIC and len(typ.args) == 2:
            return ARITHMETIC[typ.type.fullname](*map(_read_dim, typ.args))
        if typ.type.is_newtype:
            return symbols.named(typ.type.name, typ)
    return DYN


def read_shape(typ: Type) -> Pattern:
    if is_recursive(typ):
        return ANY_SHAPE
    typ = get_proper_type(typ)
    if isinstance(typ, TypeVarType | TypeVarTupleType):
        return ANY_SHAPE if typ in _assumed else Pattern((Run(f"*{typ.name}", typ),))
    if not isinstance(typ, TupleType):
        return ANY_SHAPE
    items: list[Dim | Run] = []
    for item in typ.items:
        items += read_shape(item.type).items if isinstance(item, UnpackType) else [read_dim(item)]
    return Pattern(tuple(items))


def read_dtype(typ: Type) -> type[DType]:
    typ = get_proper_type(typ)
    if isinstance(typ, TypeVarType):
        return DType if typ in _assumed else _generic_dtype(typ.name, typ)
    return _DTYPES.get(typ.type.fullname, DType) if isinstance(typ, Instance) else DType


@functools.cache
def _generic_dtype(name: str, variable: TypeVarType) -> type[DType]:
    """A dtype of its own, of whatever kind the variable's bound is."""
    return type(name, (read_dtype(variable.upper_bound),), {"variable": variable})


def read_device(typ: Type) -> Type:
    typ = get_proper_type(typ)
    known = isinstance(typ, Instance | TypeVarType) and not is_instance(typ, _names.DEVICE)
    return typ if known and typ not in _assumed else ANY


class Codec:
    """The translations that need to look up a class."""

    def __init__(self, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self._lookup = lookup

    def instance(self, fullname: str, *args: Type) -> Instance:
        symbol = self._lookup(fullname)
        assert symbol is not None
        assert isinstance(symbol.node, TypeInfo)
        return Instance(symbol.node, args)

    def any_tensor(self) -> Instance:
        return self.instance(_names.TENSOR, ANY, ANY, ANY, ANY)

    def read_tensor(self, typ: Type) -> Static | None:
        tensor = as_base(typ, _names.TENSOR)
        if tensor is None or len(tensor.args) != 4:
            return None
        shape, dtype, device, tape = tensor.args
        tape = get_proper_type(tape)
        is_exact = is_instance(tape, _names.NONE_TAPE) or is_instance(tape, _names.OWNED_TAPE)
        tape = tape if is_exact or isinstance(tape, TypeVarType) else ANY
        return Static(read_shape(shape), read_dtype(dtype), read_device(device), tape)

    def write_dim(self, size: Dim) -> Type:
        if isinstance(size, Unknown):
            return ANY
        if isinstance(size, int):
            return LiteralType(size, self.instance("builtins.int"))
        total: Type | None = None
        for coefficient, factors in sorted(size.terms, key=lambda term: term[0] < 0):
            scale = coefficient if total is None else abs(coefficient)
            parts = [self.write_dim(scale)] if scale != 1 or not factors else []
            parts += map(self._write_factor, factors)
            term = functools.reduce(functools.partial(self._combine, "Mul"), parts)
            sign = "Add" if coefficient > 0 else "Sub"
            total = term if total is None else self._combine(sign, total, term)
        assert total is not None
        return total

    def _write_factor(self, factor: Factor) -> Type:
        if isinstance(factor, Name):
            return factor.key if isinstance(factor.key, Type) else ANY
        return self._combine("Div", self.write_dim(factor.dividend), self.write_dim(factor.divisor))

    def _combine(self, name: str, a: Type, b: Type) -> Type:
        return ANY if is_any(a) or is_any(b) else self.instance(f"{_names.DIMS}.{name}", a, b)

    def write_shape(self, shape: Pattern) -> Type:
        any_tuple = self.instance("builtins.tuple", ANY)
        if shape == ANY_SHAPE:
            return ANY  # `tuple[Any, ...]` would not pass for a shape that is a type variable
        items: list[Type] = []
        for item in shape.items:
            if not isinstance(item, Run):
                items.append(self.write_dim(item))
            elif isinstance(item.key, TypeVarTupleType):
                items.append(UnpackType(item.key))
            elif isinstance(item.key, TypeVarType) and len(shape.items) == 1:
                return item.key
            else:
                items.append(UnpackType(any_tuple))
        return TupleType(items, any_tuple)

    def write_dtype(self, dtype: type[DType]) -> Type:
        if dtype in dtypes.CONCRETE:
            return self.instance(f"{_names.DTYPES}.{dtype.__name__}")
        return getattr(dtype, "variable", ANY)

    def write_tuple(self, tensors: Sequence[Static]) -> TupleType:
        return TupleType([*map(self.write_tensor, tensors)], self.instance("builtins.tuple", ANY))

    def write_record(self, fullname: str, items: list[Type]) -> TupleType:
        """A tuple, or a named one of tensors, which has the type arguments of its first."""
        first = as_base(items[0], _names.TENSOR) if items and fullname != "builtins.tuple" else None
        return TupleType(items, self.instance(fullname, *(first.args if first else [ANY])))

    def write_tensor(self, x: Static) -> Instance:
        shape, dtype = self.write_shape(x.shape), self.write_dtype(x.dtype)
        return self.instance(_names.TENSOR, shape, dtype, x.device, x.tape)
