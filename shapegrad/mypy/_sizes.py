"""Reading sizes from expressions. mypy types `4 * c` as `int`, so its types are not enough."""

from __future__ import annotations

import functools
from collections.abc import Callable

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.literals import literal_hash
from mypy.nodes import Expression
from mypy.types import (
    CallableType,
    Instance,
    ProperType,
    TupleType,
    Type,
    TypeType,
    TypeVarType,
    find_unpack_in_list,
    get_proper_type,
)

from shapegrad._rules import dtypes, symbols
from shapegrad._rules.dtypes import DType
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy import _constants, _names
from shapegrad.mypy._bindings import Bindings, bindings, is_variable
from shapegrad.mypy._codec import ANY, Number, as_assumed, as_base, number_of, read_dim, read_shape
from shapegrad.mypy._joins import widened
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import ANY_SHAPE, MAX_AXES, Pattern, Run

_MAX_DEFINITIONS = 16  # followed from one use, which also ends `n = n + 1`


class Reader:
    """Reads the expressions in one call."""

    def __init__(self, checker: TypeChecker, depth: int = 0) -> None:
        self.checker = checker
        self._depth = depth  # above zero, the expressions are those of an earlier assignment
        self._types: dict[Expression, ProperType] = {}
        self._sizes: dict[Expression, Dim] = {}
        self._earlier: Reader | None = None

    def type_of(self, expression: Expression) -> ProperType:
        if expression not in self._types:
            # A variable in an earlier assignment may have been given another size since.
            typ = self.checker.lookup_type_or_none(expression) if self._depth else None
            if typ is None:
                with self.checker.msg.filter_errors():  # mypy checks it again, and reports then
                    typ = self.checker.get_expression_type(expression)
            self._types[expression] = get_proper_type(typ)
        return self._types[expression]

    def recorded_type(self, expression: Expression) -> ProperType:
        """The type that mypy has already found, which is `Any` if it has not come there."""
        return get_proper_type(self.checker.lookup_type_or_none(expression) or ANY)

    @functools.cached_property
    def bindings(self) -> Bindings:
        return bindings(self.checker.tree)

    def forget_sizes(self) -> None:
        self._sizes, self._earlier = {}, None

    def is_int(self, expression: Expression) -> bool:
        return number_of(self.type_of(expression)) == Number(dtypes.i64)

    def size(self, expression: Expression) -> Dim:
        if expression not in self._sizes:
            self._sizes[expression] = self._size(unwrapped(expression))
        return self._sizes[expression]

    def _size(self, expression: Expression) -> Dim:
        match expression:
            case nodes.FloatExpr(value=value) if value.is_integer():  # as in `arange(12.0)`
                return int(value)
            case nodes.CallExpr(callee=nodes.NameExpr(fullname="builtins.len"), args=[x]):
                first = self._shape_of(x).items[:1]
                return first[0] if first and not isinstance(first[0], Run) else DYN
            case nodes.MemberExpr(name="size", expr=x) if not is_variable(expression):
                items = self._shape_of(x).items
                if sizes := [size for size in items if not isinstance(size, Run)]:
                    return symbols.product(sizes) if len(sizes) == len(items) else DYN
        if (size := _constants.arithmetic(expression, self.size)) is not None:
            return size
        size = read_dim(self.type_of(expression))
        if size != DYN:
            return size
        match expression:  # a `Final` that is itself arithmetic has a value, but the type `int`
            case nodes.RefExpr(node=nodes.Var(final_value=int(constant))):
                return constant
            case nodes.IndexExpr(base=base, index=index) if not isinstance(index, nodes.SliceExpr):
                items, at = self.shape(base).items, self.size(index)
                is_fixed = not any(isinstance(item, Run) for item in items)
                if is_fixed and isinstance(at, int) and -len(items) <= at < len(items):
                    return DYN if isinstance(item := items[at], Run) else item
        if typ := self._constant(expression):
            return read_dim(typ)
        reader, value = self._defined(expression)
        if reader is self:
            return DYN
        size, binding = reader.size(value), self.bindings.only(expression)
        return as_assumed(size) if binding and _constants.is_stated_by(binding, size) else DYN

    def _shape_of(self, tensor: Expression) -> Pattern:
        found = as_base(widened(self.type_of(tensor)), _names.TENSOR)
        return ANY_SHAPE if found is None else read_shape(found.args[0])

    def _constant(self, expression: Expression) -> Type | None:
        """The value of a global variable or an attribute, if nothing in sight changes it."""
        if isinstance(expression, nodes.RefExpr) and is_variable(expression):
            return _constants.of_global(self.checker, expression)
        if not isinstance(expression, nodes.MemberExpr):
            return None
        owner = self.type_of(expression.expr)
        if isinstance(owner, CallableType) and owner.is_type_obj():
            owner = get_proper_type(owner.ret_type)
        owner = owner.item if isinstance(owner, TypeType) else owner
        owner = get_proper_type(owner.upper_bound) if isinstance(owner, TypeVarType) else owner
        if not isinstance(owner, Instance):
            return None
        return _constants.of_attribute(self.checker, owner, expression.name)

    def distance(self, start: Expression, stop: Expression) -> Dim:
        """From `t` to `t + n` it is `n`, whatever `t` is."""
        if isinstance(stop, nodes.OpExpr) and stop.op == "+":
            left, right = unwrapped(stop.left), unwrapped(stop.right)
            for base, rest in ((left, right), (right, left)):
                if literal_hash(start) is not None and literal_hash(base) == literal_hash(start):
                    return self.size(rest)
        return symbols.subtract(self.size(stop), self.size(start))

    def shape(self, expression: Expression) -> Pattern:
        expression = unwrapped(expression)
        if typ := self._constant(expression):
            return read_shape(typ)
        reader, value = self._defined(expression)
        match value:
            case nodes.TupleExpr(items=written):
                parts = [
                    reader.shape(x.expr).items
                    if isinstance(x, nodes.StarExpr)
                    else (reader.size(x),)
                    for x in written
                ]
            case nodes.OpExpr(op="+", left=left, right=right):
                parts = [reader.shape(left).items, reader.shape(right).items]
            case _:
                return read_shape(self.type_of(expression))
        items: tuple[Dim | Run, ...] = sum(parts, ())
        return Pattern(items) if sum(isinstance(item, Run) for item in items) < 2 else ANY_SHAPE

    def nested(self, expression: Expression) -> object:
        """A size, or tuples of sizes to any depth; or `None`, if that is not what it is."""
        reader, value = self._defined(expression)
        typ = get_proper_type(self._constant(expression)) or reader.type_of(value)
        if isinstance(value, nodes.ListExpr | nodes.TupleExpr):
            items = value.items
        elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
            items = [nodes.TempNode(item) for item in typ.items]
        else:
            return self.size(expression) if number_of(typ) else None
        sizes = tuple(
            None if isinstance(item, nodes.StarExpr) else reader.nested(item) for item in items
        )
        return None if None in sizes else sizes

    def written_out(self, data: Expression) -> tuple[Pattern, type[DType]]:
        """The shape and dtype of nested lists, as far as the source shows them."""
        if not isinstance(data, nodes.ListExpr | nodes.TupleExpr) or any(
            isinstance(x, nodes.StarExpr) for x in data.items
        ):
            return _of_lists(self.type_of(data))
        if not data.items:
            return Pattern((0,)), dtypes.f32
        rows, kinds = zip(*map(self.written_out, data.items), strict=True)
        row = rows[0] if len(set(rows)) == 1 else ANY_SHAPE
        return Pattern((len(data.items), *row.items)), dtypes.of_scalars(*kinds)

    def length(self, items: Expression) -> int | None:
        """How many items a tuple or a list has, if the source shows it and nothing edits them."""
        match items := unwrapped(items):
            case nodes.ListExpr() if nodes.StarExpr not in map(type, items.items):
                return len(items.items)
            case nodes.ListComprehension(
                generator=nodes.GeneratorExpr(sequences=[source], condlists=[[]])
            ):
                return self.length(source)
        if isinstance(typ := self.type_of(items), TupleType):
            return len(typ.items) if find_unpack_in_list(typ.items) is None else None
        binding = self.bindings.only(items)
        if not binding or not binding.value or self._depth >= _MAX_DEFINITIONS:
            return None
        is_edited = self.bindings.may_be_edited(binding.target)
        return None if is_edited else Reader(self.checker, self._depth + 1).length(binding.value)

    def changes_in_loop(self, expression: Expression) -> bool:
        """Whether it is, or is part of, a variable that a loop assigns."""
        expression = unwrapped(expression)
        while isinstance(expression, nodes.MemberExpr | nodes.IndexExpr):
            expression = (
                expression.expr if isinstance(expression, nodes.MemberExpr) else expression.base
            )
        return any(binding.is_in_loop for binding in self.bindings.of(expression))

    def _defined(self, expression: Expression) -> tuple[Reader, Expression]:
        """For a variable that is assigned once, and not to a list, the expression of its value."""
        binding = self.bindings.only(expression) if isinstance(expression, nodes.NameExpr) else None
        if binding is None or binding.owner or self._depth >= _MAX_DEFINITIONS:
            return self, expression
        if binding.value is None or isinstance(binding.value, nodes.ListExpr | nodes.FloatExpr):
            return self, expression
        self._earlier = self._earlier or type(self)(self.checker, self._depth + 1)
        return self._earlier, binding.value


def known_slice(written: nodes.SliceExpr, value: Callable[[Expression], object]) -> slice | None:
    """The slice, if each bound that it has is a known number."""
    bounds: list[int | None] = []
    for end in (written.begin_index, written.end_index, written.stride):
        number = None if end is None else value(end)
        if not isinstance(number, int | None):
            return None
        bounds.append(number)
    return None if bounds[2] == 0 else slice(*bounds)


def _of_lists(typ: Type, depth: int = 0) -> tuple[Pattern, type[DType]]:
    sequence = as_base(typ, "builtins.list")
    if sequence is not None and depth < MAX_AXES:  # the limit ends a recursive type
        return _of_lists(sequence.args[0], depth + 1)
    # A NumPy scalar or array keeps its dtype, which NumPy's stubs do not always know.
    is_python = any(as_base(typ, f"builtins.{name}") for name in ("int", "float"))
    number = number_of(typ) if is_python and not as_base(typ, "numpy.generic") else None
    return (ANY_SHAPE, DType) if number is None else (Pattern((DYN,) * depth), number.dtype)
