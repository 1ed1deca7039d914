"""A call's arguments, read into the values that the rules take."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mypy.expandtype import expand_type
from mypy.nodes import CallExpr, Expression, OpExpr, StarExpr, TupleExpr, UnaryExpr
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.typeops import make_simplified_union
from mypy.types import (
    CallableType,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from shapegrad._rules import symbols
from shapegrad._rules.dtypes import DType, bool_, f32, i64
from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy import _names
from shapegrad.mypy._codec import (
    ANY,
    UNKNOWN_TENSOR,
    Codec,
    Static,
    as_base,
    is_any,
    read_device,
    read_dim,
    read_shape,
)
from shapegrad.mypy._patterns import ANYTHING, MOST_AXES, OneOf, Pattern, Run
from shapegrad.mypy._report import report

SignatureContext: TypeAlias = FunctionSigContext | MethodSigContext
Key: TypeAlias = int | str  # a position, in which `self` counts, or a parameter's name
Rule: TypeAlias = Callable[["Call"], Static | Type | None]  # None keeps the declared result

_OPERATORS = {"+": symbols.add, "-": symbols.subtract, "*": symbols.multiply}
_OPERATORS["//"] = symbols.floor_divide
_SCALARS: dict[str, type[DType]] = {
    "builtins.bool": bool_,
    "numpy.bool": bool_,
    "builtins.int": i64,
    "numpy.integer": i64,
    "builtins.float": f32,
    "numpy.floating": f32,
}


class NotUnderstood(Exception):
    """An argument is not of a type that the rule takes. mypy will say so itself."""


@dataclass(frozen=True)
class Number:
    dtype: type[DType]  # the one it would have alone


def apply(rule: Rule, ctx: SignatureContext, codec: Codec) -> CallableType:
    """The signature of this one call: its result is the rule's, and comes from the arguments
    alone. The rule has checked the tensors, so mypy is left to check the other arguments."""
    signature = ctx.default_signature
    if not is_plain(ctx):
        return signature
    call = Call(ctx, codec)
    results: list[Type] = []
    while call.next_case():
        try:
            result = rule(call)
        except NotUnderstood:
            return signature
        except ShapegradError as error:
            report(ctx.api, str(error), ctx.context)
            result = UNKNOWN_TENSOR if as_base(signature.ret_type, _names.TENSOR) else None
        declared = signature.ret_type if result is None else result
        results.append(codec.write_tensor(declared) if isinstance(declared, Static) else declared)

    bounds = {v.id: v.upper_bound for v in signature.variables}
    anything = codec.instance("builtins.object")
    return signature.copy_modified(
        arg_types=[
            anything if index in call.checked else expand_type(formal, bounds)
            for index, formal in enumerate(signature.arg_types)
        ],
        ret_type=expand_type(make_simplified_union(results), bounds if result is None else {}),
        variables=[],
    )


def is_plain(ctx: SignatureContext) -> bool:
    """Whether each parameter's argument is evident: none is missing, and none is unpacked."""
    if isinstance(ctx.context, CallExpr) and any(k.is_star() for k in ctx.context.arg_kinds):
        return False
    kinds = ctx.default_signature.arg_kinds
    return all(given or not kind.is_required() for given, kind in zip(ctx.args, kinds, strict=True))


def number_of(typ: Type) -> Number | None:
    typ = get_proper_type(typ)
    if isinstance(typ, LiteralType):
        typ = typ.fallback
    if isinstance(typ, UnionType):
        numbers = {number_of(item) for item in typ.items}
        return None if None in numbers else numbers.pop() if len(numbers) == 1 else Number(DType)
    return next((Number(d) for name, d in _SCALARS.items() if as_base(typ, name)), None)


class Call:
    def __init__(self, ctx: SignatureContext, codec: Codec) -> None:
        self.ctx, self.codec = ctx, codec
        self.receiver = ctx.type if isinstance(ctx, MethodSigContext) else None
        self.checked: set[int] = set()  # the parameters that the rule has taken upon itself
        self._pending: list[dict[int, Type]] = [{}]
        self._case: dict[int, Type] = {}

    def next_case(self) -> bool:
        """A rule runs once for each choice among the operands whose types are unions."""
        if not self._pending:
            return False
        self._case = self._pending.pop(0)
        return True

    def type_of(self, expression: Expression) -> ProperType:
        with self.ctx.api.msg.filter_errors():  # mypy checks it again, and reports then
            return get_proper_type(self.ctx.api.get_expression_type(expression))

    def expression(self, key: Key) -> Expression | None:
        given = self.ctx.args[self._index(key)]
        return given[0] if given else None

    def given(self, key: Key) -> ProperType | None:
        """The argument's type, unless it was left out or is `None`."""
        expression = self.expression(key)
        typ = None if expression is None else self.type_of(expression)
        return None if isinstance(typ, NoneType) else typ

    def take_over(self, key: Key) -> None:
        """Keeps mypy from checking this argument itself."""
        self.checked.add(self._index(key))

    def operand(self, key: Key) -> Static | Number:
        typ = self.receiver if key == 0 and self.receiver else self._operand_type(self._index(key))
        operand = UNKNOWN_TENSOR if is_any(typ) else self.codec.read_tensor(typ) or number_of(typ)
        if operand is None:
            raise NotUnderstood
        return operand

    def tensor(self, key: Key) -> Static:
        operand = self.operand(key)
        if isinstance(operand, Number):
            raise NotUnderstood
        return operand

    def optional_tensor(self, key: Key) -> Static | None:
        if self.given(key) is None:
            return None
        is_none = isinstance(get_proper_type(self._operand_type(self._index(key))), NoneType)
        return None if is_none else self.tensor(key)

    def size(self, key: Key) -> Dim:
        expression = self.expression(key)
        return DYN if expression is None else self.evaluate(expression)

    def evaluate(self, expression: Expression) -> Dim:
        """mypy types `4 * c` as `int`, so arithmetic is read from the expression."""
        if isinstance(expression, OpExpr) and expression.op in _OPERATORS:
            left, right = self.evaluate(expression.left), self.evaluate(expression.right)
            return _OPERATORS[expression.op](left, right)
        if isinstance(expression, UnaryExpr) and expression.op == "-":
            return symbols.subtract(0, self.evaluate(expression.expr))
        return read_dim(self.type_of(expression))

    def sizes(self, key: Key) -> Pattern:
        expression = self.expression(key)
        if isinstance(expression, TupleExpr):
            items: list[Dim | Run] = []
            for item in expression.items:
                if isinstance(item, StarExpr):
                    items += read_shape(self.type_of(item.expr)).items
                else:
                    items.append(self.evaluate(item))
            if sum(isinstance(item, Run) for item in items) < 2:
                return Pattern(tuple(items))
        return read_shape(self.given(key) or ANY)

    def axes(self, key: Key, default: int | None = None) -> object:
        """An axis, a tuple of them, or `None`."""
        typ = self.given(key)
        if typ is None:
            return default
        if number_of(typ):
            return OneOf(_axis_values(self.size(key)))
        if isinstance(typ, TupleType):
            items = self.sizes(key).items
            if not any(isinstance(item, Run) for item in items):
                choices = [_axis_values(item) for item in items]
                if sum(len(choice) > 1 for choice in choices) <= 3:
                    return OneOf(list(itertools.product(*choices)))
        return ANYTHING

    def choice(self, key: Key, default: object, *others: object) -> OneOf:
        """A flag or an option: its literal value, or else all that it could be."""
        typ = self.given(key)
        if isinstance(typ, Instance):
            typ = typ.last_known_value or typ
        if isinstance(typ, LiteralType):
            if typ.value not in (default, *others):
                raise NotUnderstood
            return OneOf([typ.value])
        return OneOf([default] if typ is None else [default, *others])

    def dtype(self, default: type[DType] = f32) -> type[DType]:
        typ = self.given("dtype")
        if isinstance(typ, CallableType) and typ.is_type_obj():
            return self.codec.read_dtype(typ.ret_type)
        if isinstance(typ, TypeType):
            return self.codec.read_dtype(typ.item)
        if isinstance(typ, UnionType):  # `type[E] | None`, where None stands for E's default
            classes = [x for x in map(get_proper_type, typ.items) if isinstance(x, TypeType)]
            if len(classes) == 1 and isinstance(classes[0].item, TypeVarType):
                return self.codec.read_dtype(classes[0].item)
        return default if typ is None else DType

    def device(self) -> Type:
        typ = self.given("device")
        if isinstance(typ, UnionType):
            variables = [x for x in map(get_proper_type, typ.items) if isinstance(x, TypeVarType)]
            return variables[0] if len(variables) == 1 else ANY
        if typ is None:
            return self.codec.instance(_names.CPU)
        return read_device(typ) if as_base(typ, _names.DEVICE) else ANY

    def _index(self, key: Key) -> int:
        if isinstance(key, str):
            return self.ctx.default_signature.arg_names.index(key)
        return key - 1 if self.receiver else key

    def _operand_type(self, index: int) -> Type:
        self.checked.add(index)
        if index not in self._case:
            if not self.ctx.args[index]:
                raise NotUnderstood
            typ = self.type_of(self.ctx.args[index][0])
            first, *others = typ.items if isinstance(typ, UnionType) else [typ]
            self._pending += [{**self._case, index: other} for other in others]
            self._case[index] = first
        return self._case[index]


def _axis_values(axis: Dim | Run) -> Sequence[int]:
    return [axis] if isinstance(axis, int) else range(MOST_AXES + 1)
