"""A call's arguments, read into the values that the rules take."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from mypy.expandtype import expand_type
from mypy.nodes import (
    CallExpr,
    Expression,
    ListExpr,
    OpExpr,
    StarExpr,
    TempNode,
    TupleExpr,
    UnaryExpr,
)
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.subtypes import is_subtype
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
    find_unpack_in_list,
    get_proper_type,
)

from shapegrad._rules import symbols
from shapegrad._rules.dtypes import DType, bool_, f32, i64, of_scalars
from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy import _names
from shapegrad.mypy._codec import (
    ANY,
    UNKNOWN_TENSOR,
    Codec,
    Static,
    as_base,
    is_any,
    is_instance,
    read_device,
    read_dim,
    read_shape,
)
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import ANY_SHAPE, ANYTHING, MOST_AXES, OneOf, Pattern, Run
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
            is_declared = result is None
        except NotUnderstood:
            return signature
        except ShapegradError as error:
            report(ctx.api, str(error), ctx.context)
            result, is_declared = forgotten(signature.ret_type, codec), True
        declared = signature.ret_type if result is None else result
        results.append(codec.write_tensor(declared) if isinstance(declared, Static) else declared)

    bounds = {v.id: v.upper_bound for v in signature.variables}
    anything = codec.instance("builtins.object")
    return signature.copy_modified(
        arg_types=[
            anything if index in call.checked else expand_type(formal, bounds)
            for index, formal in enumerate(signature.arg_types)
        ],
        ret_type=expand_type(make_simplified_union(results), bounds if is_declared else {}),
        variables=[],
    )


def forgotten(declared: Type, codec: Codec) -> Type:
    """A result after a mistake: nothing is known of its tensors, so they cause no more errors."""
    typ = get_proper_type(declared)
    if as_base(typ, _names.TENSOR):
        return codec.write_tensor(UNKNOWN_TENSOR)
    if isinstance(typ, TupleType):
        return typ.copy_modified(items=[forgotten(item, codec) for item in typ.items])
    if isinstance(typ, Instance) and typ.args:
        return typ.copy_modified(args=[forgotten(item, codec) for item in typ.args])
    return typ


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

    def optional_operand(self, key: Key) -> Static | Number | None:
        if self.given(key) is None:
            return None
        is_none = isinstance(get_proper_type(self._operand_type(self._index(key))), NoneType)
        return None if is_none else self.operand(key)

    def optional_tensor(self, key: Key) -> Static | None:
        return None if self.optional_operand(key) is None else self.tensor(key)

    def tensors(self, key: Key) -> list[Static]:
        """The arguments of a starred parameter."""
        self.take_over(key)
        return [self._as_tensor(self.type_of(x)) for x in self.ctx.args[self._index(key)]]

    def collection(self, key: Key) -> tuple[list[Static], bool]:
        """The tensors in a list or a tuple, and whether those are all, or stand for any number."""
        self.take_over(key)
        expression = self.expression(key)
        assert expression is not None
        written = (
            expression.items
            if isinstance(expression, ListExpr | TupleExpr)
            else [StarExpr(expression)]
        )
        tensors, is_counted = [], True
        for item in written:
            typ = self.type_of(item.expr if isinstance(item, StarExpr) else item)
            if not isinstance(item, StarExpr):
                tensors.append(self._as_tensor(typ))
            elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
                tensors += map(self._as_tensor, typ.items)
            else:
                tensors.append(self._element(typ))
                is_counted = False
        return tensors, is_counted

    def _element(self, typ: ProperType) -> Static:
        if is_any(typ) or isinstance(typ, UnionType | TupleType):
            return UNKNOWN_TENSOR
        sequence = as_base(typ, "typing.Sequence")
        if sequence is None:
            raise NotUnderstood
        # mypy's type for a list of tensors of different shapes is `list[object]`.
        is_mixed = is_instance(sequence.args[0], "builtins.object")
        return UNKNOWN_TENSOR if is_mixed else self._as_tensor(sequence.args[0])

    def _as_tensor(self, typ: Type) -> Static:
        typ = widened(get_proper_type(typ))
        tensor = UNKNOWN_TENSOR if is_any(typ) else self.codec.read_tensor(typ)
        if tensor is None:
            raise NotUnderstood
        return tensor

    def may_be_none(self, key: Key) -> bool:
        typ = self.given(key)
        return typ is None or is_subtype(NoneType(), typ)

    def text(self, key: Key) -> str | None:
        value = _literal(self.given(key))
        return value if isinstance(value, str) else None

    def size(self, key: Key) -> Dim:
        expression = self.expression(key)
        return DYN if expression is None else self.evaluate(expression)

    def per_axis(self, key: Key, default: int | None = None) -> Dim | Shape | str | None:
        """A setting such as a stride: one size, one for each axis, or a name."""
        typ = self.given(key)
        if typ is None:
            return default
        if not isinstance(typ, TupleType):
            return self.text(key) or self.size(key)
        sizes = [item for item in self.sizes(key).items if not isinstance(item, Run)]
        return tuple(sizes) if len(sizes) == len(self.sizes(key).items) else DYN

    def nested_sizes(self, key: Key) -> object:
        """A size, or tuples of sizes to any depth. What cannot be read is one unknown size."""

        def read(expression: Expression) -> object:
            typ = self.type_of(expression)
            if isinstance(expression, ListExpr | TupleExpr):
                items = expression.items
            elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
                items = [TempNode(item) for item in typ.items]
            else:
                return self.evaluate(expression) if number_of(typ) else None
            sizes = tuple(None if isinstance(item, StarExpr) else read(item) for item in items)
            return None if None in sizes else sizes

        expression = self.expression(key)
        sizes = None if expression is None else read(expression)
        return DYN if sizes is None else sizes

    def written_out(self, data: Expression) -> tuple[Pattern, type[DType]]:
        """The shape and dtype of nested lists, as far as the source shows them."""
        if not isinstance(data, ListExpr | TupleExpr) or any(
            isinstance(x, StarExpr) for x in data.items
        ):
            return _of_lists(self.type_of(data))
        if not data.items:
            return Pattern((0,)), f32
        rows, kinds = zip(*map(self.written_out, data.items), strict=True)
        row = rows[0] if len(set(rows)) == 1 else ANY_SHAPE
        return Pattern((len(data.items), *row.items)), of_scalars(*kinds)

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

    def axis(self, key: Key, default: int | None) -> object:
        return self.axes(key, default, only=int)

    def axes(self, key: Key, default: int | None = None, only: type = object) -> object:
        """An axis, a tuple of them, or `None`. `only` rules out `int` or `tuple`."""
        typ = self.given(key)
        if typ is None and only is not tuple:
            return default
        if (
            typ is None
            or (number_of(typ) and only is tuple)
            or (isinstance(typ, TupleType) and only is int)
        ):
            raise NotUnderstood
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
        if (value := _literal(typ)) is not None:
            if value not in (default, *others):
                raise NotUnderstood
            return OneOf([value])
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


def _literal(typ: ProperType | None) -> object:
    if isinstance(typ, Instance):
        typ = typ.last_known_value
    return typ.value if isinstance(typ, LiteralType) else None


def _of_lists(typ: Type, depth: int = 0) -> tuple[Pattern, type[DType]]:
    sequence = as_base(typ, "builtins.list")
    if sequence is not None and depth < MOST_AXES:  # the limit ends a recursive type
        return _of_lists(sequence.args[0], depth + 1)
    # A NumPy scalar or array keeps its dtype, which NumPy's stubs do not always know.
    is_python = any(as_base(typ, f"builtins.{name}") for name in ("int", "float"))
    number = number_of(typ) if is_python and not as_base(typ, "numpy.generic") else None
    return (ANY_SHAPE, DType) if number is None else (Pattern((DYN,) * depth), number.dtype)


def _axis_values(axis: Dim | Run) -> Sequence[int]:
    return [axis] if isinstance(axis, int) else range(MOST_AXES + 1)
