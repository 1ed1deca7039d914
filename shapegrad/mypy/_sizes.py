"""Reading sizes from expressions. mypy types `4 * c` as `int`, so its types are not enough."""

from __future__ import annotations

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.literals import literal_hash
from mypy.nodes import Expression
from mypy.types import ProperType, TupleType, Type, find_unpack_in_list, get_proper_type

from shapegrad._rules import dtypes, symbols
from shapegrad._rules.dtypes import DType
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy._codec import as_base, number_of, read_dim, read_shape
from shapegrad.mypy._patterns import ANY_SHAPE, MAX_AXES, Pattern, Run
from shapegrad.mypy._statements import Binding, bindings

_OPERATORS = {
    "+": symbols.add,
    "-": symbols.subtract,
    "*": symbols.multiply,
    "//": symbols.floor_divide,
}
_MAX_BITS = 40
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

    def size(self, expression: Expression) -> Dim:
        if expression not in self._sizes:
            self._sizes[expression] = self._size(expression)
        return self._sizes[expression]

    def _size(self, expression: Expression) -> Dim:
        match expression:
            case nodes.IntExpr():
                return expression.value
            case nodes.FloatExpr(value=value) if value.is_integer():  # as in `arange(12.0)`
                return int(value)
            case nodes.OpExpr(op=op, left=left, right=right) if op in _OPERATORS:
                return _OPERATORS[op](self.size(left), self.size(right))
            case nodes.OpExpr(op="**", left=base, right=nodes.IntExpr(value=power)) if (
                power <= _MAX_BITS
            ):
                return symbols.product([self.size(base)] * power)
            case nodes.OpExpr(op="<<", left=base, right=nodes.IntExpr(value=power)) if (
                power <= _MAX_BITS
            ):
                return symbols.multiply(self.size(base), 2**power)
            case nodes.UnaryExpr(op="-"):
                return symbols.subtract(0, self.size(expression.expr))
        size = read_dim(self.type_of(expression))
        if size != DYN:
            return size
        match expression:  # a `Final` that is itself arithmetic has a value, but the type `int`
            case nodes.RefExpr(node=nodes.Var(final_value=int(constant))):
                return constant
        reader, value = self._defined(expression)
        return DYN if reader is self else reader.size(value)

    def distance(self, start: Expression, stop: Expression) -> Dim:
        """From `t` to `t + n` it is `n`, whatever `t` is."""
        if isinstance(stop, nodes.OpExpr) and stop.op == "+":
            for base, rest in ((stop.left, stop.right), (stop.right, stop.left)):
                if literal_hash(start) is not None and literal_hash(base) == literal_hash(start):
                    return self.size(rest)
        return symbols.subtract(self.size(stop), self.size(start))

    def shape(self, expression: Expression) -> Pattern:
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
        typ = reader.type_of(value)
        if isinstance(value, nodes.ListExpr | nodes.TupleExpr):
            items = value.items
        elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
            items = [nodes.TempNode(item) for item in typ.items]
        else:
            return reader.size(value) if number_of(typ) else None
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

    def changes_in_loop(self, expression: Expression) -> bool:
        """Whether it is, or is part of, a variable that a loop assigns."""
        while isinstance(expression, nodes.MemberExpr | nodes.IndexExpr):
            expression = (
                expression.expr if isinstance(expression, nodes.MemberExpr) else expression.base
            )
        return any(binding.is_in_loop for binding in self._bindings(expression))

    def _bindings(self, name: Expression) -> list[Binding]:
        if not isinstance(name, nodes.NameExpr) or not isinstance(name.node, nodes.Var):
            return []
        functions = [x for x in self.checker.scope.stack if isinstance(x, nodes.FuncItem)]
        scope = (
            [functions[0].body] if functions and name.kind != nodes.GDEF else self.checker.tree.defs
        )
        return [x for x in bindings(tuple(scope)).get(name.name, ()) if x.target.node is name.node]

    def _defined(self, expression: Expression) -> tuple[Reader, Expression]:
        """For a variable that is assigned once, to arithmetic or a tuple, that expression."""
        match expression, self._bindings(expression):
            case nodes.NameExpr(node=nodes.Var(is_argument=False)), [
                Binding(value=nodes.OpExpr() | nodes.TupleExpr() as value)
            ]:
                if self._depth < _MAX_DEFINITIONS:
                    self._earlier = self._earlier or Reader(self.checker, self._depth + 1)
                    return self._earlier, value
        return self, expression


def _of_lists(typ: Type, depth: int = 0) -> tuple[Pattern, type[DType]]:
    sequence = as_base(typ, "builtins.list")
    if sequence is not None and depth < MAX_AXES:  # the limit ends a recursive type
        return _of_lists(sequence.args[0], depth + 1)
    # A NumPy scalar or array keeps its dtype, which NumPy's stubs do not always know.
    is_python = any(as_base(typ, f"builtins.{name}") for name in ("int", "float"))
    number = number_of(typ) if is_python and not as_base(typ, "numpy.generic") else None
    return (ANY_SHAPE, DType) if number is None else (Pattern((DYN,) * depth), number.dtype)
