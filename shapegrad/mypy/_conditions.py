"""What a condition on shapes or dtypes says, given the types of the tensors in it."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from mypy import nodes
from mypy.nodes import Expression, MemberExpr, NameExpr
from mypy.types import (
    CallableType,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import dtypes, symbols
from shapegrad._rules.symbols import DYN, Dim, Polynomial, Symbolic
from shapegrad.mypy import _names
from shapegrad.mypy._bindings import key_of
from shapegrad.mypy._codec import ANY, Codec, Static, as_base, is_any, read_dtype
from shapegrad.mypy._constants import arithmetic
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import Pattern, Run
from shapegrad.mypy._sizes import Reader, known_slice

PROPERTIES = ("shape", "ndim", "size", "dtype", "device")
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MAX_DEPTH = 8

# The value that each type variable or named size is known to have, or `DYN` for any value.
Facts: TypeAlias = dict[Hashable, Dim]


@dataclass(frozen=True)
class _Open:
    """A value that is not known, and the variables that it depends on."""

    keys: frozenset[Hashable] = frozenset()
    is_remainder: bool = False  # which says something of them even where it is not zero


class Condition:
    """Evaluates conditions for one choice among the members of the unions in them."""

    def __init__(self, reader: Reader, codec: Codec, chosen: dict[object, Type]) -> None:
        self._read, self._codec, self._chosen = reader, codec, chosen
        self._depth = 0

    def facts(self, test: Expression, holds: bool) -> Facts | None:
        """What follows from the test having this outcome, or `None` if it never has."""
        test = unwrapped(test)
        match test:
            case nodes.UnaryExpr(op="not"):
                return self.facts(test.expr, not holds)
            case nodes.OpExpr(op="and" | "or"):
                parts = [self.facts(x, holds) for x in (test.left, test.right)]
                return _all(parts) if holds == (test.op == "and") else _any(parts)
            case nodes.ComparisonExpr():
                parts = [self._compared(*pair, holds) for pair in test.pairwise()]
                return _all(parts) if holds else _any(parts)
            case nodes.CallExpr(
                callee=NameExpr(name="all" | "any"), args=[nodes.GeneratorExpr() as each]
            ):
                return self.facts(each.left_expr, holds)
            case NameExpr() if (value := self._definition(test)) and self._depth < _MAX_DEPTH:
                self._depth += 1
                return self.facts(value, holds)
        number = self._value(test)
        is_number = isinstance(number, int | Symbolic) or _is_remainder(number)
        return _equal(number, 0, not holds) if is_number else {}

    def _compared(self, op: str, left: Expression, right: Expression, holds: bool) -> Facts | None:
        a, b = self._value(left), self._value(right)
        if op in ("==", "is", "!=", "is not"):
            return _equal(a, b, holds == (op in ("==", "is")))
        if op in ("in", "not in") and isinstance(b, tuple):
            is_in = holds == (op == "in")
            return (_any if is_in else _all)([_equal(a, x, is_in) for x in b])
        if op == "in" and holds:
            return dict.fromkeys(_keys(a), DYN)
        if op in _ORDERS and isinstance(a, int | Polynomial) and isinstance(b, int | Polynomial):
            gap = symbols.subtract(a, b)
            return None if isinstance(gap, int) and _ORDERS[op](gap, 0) != holds else {}
        # A size is taken to fit wherever it must be large enough, but a rank is not.
        return dict.fromkeys((k for x in (a, b) if isinstance(x, _Open) for k in x.keys), DYN)

    def _value(self, expression: Expression) -> object:
        """A size, a string, a dtype, a device, a tuple of those, or `_Open`."""
        expression = unwrapped(expression)
        match expression:
            case nodes.IntExpr() | nodes.StrExpr():
                return expression.value
            case NameExpr(fullname="builtins.True" | "builtins.False"):
                return int(expression.name == "True")
            case nodes.EllipsisExpr():
                return _Open()
            case MemberExpr(name=name) if name in PROPERTIES and (
                x := self._tensor(expression.expr)
            ):
                return _property(x, name)
            case nodes.CallExpr(callee=NameExpr(name="len" | "tuple" | "list" | "int") as callee):
                return self._converted(callee.name, expression.args)
            case nodes.TupleExpr() | nodes.ListExpr() | nodes.SetExpr():
                parts = [
                    self._value(x.expr) if isinstance(x, nodes.StarExpr) else (self._value(x),)
                    for x in expression.items
                ]
                return _joined(parts)
            case nodes.IndexExpr():
                return self._item(self._value(expression.base), expression)
            case nodes.OpExpr(op=op, left=left, right=right):
                a, b = self._value(left), self._value(right)
                if op == "+" and isinstance(a, tuple):
                    return _joined([a, b])
                sizes = {left: a, right: b}
                size = arithmetic(expression, lambda x: _as_size(sizes[x]))
                return _Open(_keys((a, b)), op == "%") if size is None or size == DYN else size
        value = self._definition(expression) if self._depth < _MAX_DEPTH else None
        if value and not isinstance(value, nodes.ListExpr | nodes.SetExpr):
            self._depth += 1
            found = self._value(value)
            self._depth -= 1
            if found not in (DYN, _Open()):
                return found
        typ = self._type(expression)
        if isinstance(typ, CallableType) and typ.is_type_obj():
            return _dtype(read_dtype(typ.ret_type))
        if as_base(typ, "builtins.tuple") or isinstance(typ, TupleType):
            return _shape(self._read.shape(expression))
        return (
            self._read.size(expression)
            if as_base(typ, "builtins.int") or _is_literal_int(typ)
            else _Open()
        )

    def _converted(self, function: str, arguments: list[Expression]) -> object:
        if len(arguments) != 1:
            return _Open()
        if function == "len" and (x := self._tensor(arguments[0])):
            shape = _shape(x.shape)
            return shape[0] if isinstance(shape, tuple) and shape else _Open(_keys(shape))
        value = self._value(arguments[0])
        if function == "len":
            return len(value) if isinstance(value, tuple) else _Open(_runs(value))
        return value

    def _item(self, whole: object, expression: nodes.IndexExpr) -> object:
        index = expression.index
        if isinstance(whole, tuple) and isinstance(index, nodes.SliceExpr):
            if part := known_slice(index, self._value):
                return whole[part]
        elif isinstance(whole, tuple):
            at = self._value(index)
            if isinstance(at, int) and -len(whole) <= at < len(whole):
                return whole[at]
        size = DYN if isinstance(index, nodes.SliceExpr) else self._read.size(expression)
        return _Open(_keys(whole)) if size == DYN else size

    def _definition(self, expression: Expression) -> Expression | None:
        binding = self._read.bindings.only(expression)
        # A class's attribute may be only a default, so the reader has the last word on those.
        return binding.value if binding and not binding.owner else None

    def _type(self, expression: Expression) -> ProperType:
        typ = self._chosen.get(key_of(expression))
        return get_proper_type(typ) if typ else self._read.recorded_type(expression)

    def _tensor(self, expression: Expression) -> Static | None:
        return self._codec.read_tensor(self._type(expression))


def _is_literal_int(typ: ProperType) -> bool:
    return isinstance(typ, LiteralType) and type(typ.value) is int


def tensor_members(typ: ProperType) -> list[Type]:
    members = typ.items if isinstance(typ, UnionType) else [typ]
    return [x for x in members if as_base(x, _names.TENSOR)]


def _property(x: Static, name: str) -> object:
    shape = _shape(x.shape)
    match name:
        case "shape":
            return shape
        case "ndim":
            return len(shape) if isinstance(shape, tuple) else _Open(_runs(shape))
        case "size":
            return symbols.product(shape) if isinstance(shape, tuple) else shape
        case "dtype":
            return _dtype(x.dtype)
    device = get_proper_type(x.device)
    return _Open() if is_any(device) else getattr(device, "type", _Open(frozenset([device])))


def _shape(pattern: Pattern) -> object:
    sizes = tuple(x for x in pattern.items if not isinstance(x, Run))
    if len(sizes) == len(pattern.items):
        return sizes
    return _Open(_keys(sizes) | {x.key for x in pattern.items if isinstance(x, Run) and x.key})


def _dtype(dtype: type) -> object:
    return (
        dtype if dtype in dtypes.CONCRETE else _Open(frozenset([getattr(dtype, "variable", ANY)]))
    )


def _is_remainder(value: object) -> bool:
    return isinstance(value, _Open) and value.is_remainder


def _as_size(value: object) -> Dim:
    return value if isinstance(value, int | Polynomial) else DYN


def _joined(parts: list[object]) -> object:
    tuples = [x for x in parts if isinstance(x, tuple)]
    return sum(tuples, ()) if len(tuples) == len(parts) else _Open(_keys(tuple(parts)))


def _keys(value: object) -> frozenset[Hashable]:
    if isinstance(value, tuple):
        return frozenset().union(*map(_keys, value))
    if isinstance(value, Polynomial):
        return frozenset(name.key for name in symbols.names(value))
    return value.keys if isinstance(value, _Open) else frozenset()


def _runs(value: object) -> frozenset[Hashable]:
    """The variables that stand for several axes, and so decide a rank."""
    keys = (x for x in _keys(value) if isinstance(x, Type))
    return frozenset(x for x in keys if not as_base(x, "builtins.int"))


def _equal(a: object, b: object, holds: bool) -> Facts | None:
    if isinstance(a, tuple) and isinstance(b, tuple):
        if len(a) != len(b):
            return None if holds else {}
        return (_all if holds else _any)([_equal(*pair, holds) for pair in zip(a, b, strict=True)])
    is_open = any(isinstance(x, _Open | symbols.Unknown) for x in (a, b))
    if not is_open and (a == b or not _keys((a, b))):
        return {} if (a == b) == holds else None
    if not holds and not any(map(_is_remainder, (a, b))):
        return {}
    for name, value in ((a, b), (b, a)) if not is_open else ():
        match name:
            case Polynomial(terms=((1, (symbols.Name(key=key),)),)) if key not in _keys(value):
                return {key: _as_size(value)}
    return dict.fromkeys(_keys((a, b)), DYN)


def _all(parts: Iterable[Facts | None]) -> Facts | None:
    merged: Facts = {}
    for facts in parts:
        if facts is None:
            return None
        for key, value in facts.items():
            if merged.setdefault(key, value) != value or _keys(value) & merged.keys():
                # One name with two values ties those together, and no table says that.
                merged |= dict.fromkeys({key} | _keys((value, merged[key])), DYN)
    return merged


def _any(parts: Iterable[Facts | None]) -> Facts | None:
    possible = [facts for facts in parts if facts is not None]
    if len(possible) < 2:
        return possible[0] if possible else None
    return {key: DYN for facts in possible for key in facts}


def tied(facts: Facts) -> frozenset[Hashable]:
    """The names on either side of the facts."""
    return frozenset(facts) | _keys(tuple(facts.values()))


def together(parts: Iterable[Facts]) -> Facts:
    return _all(parts) or {}
