"""A call, as a hook sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression
from mypy.plugin import FunctionSigContext, MethodSigContext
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

from shapegrad._rules.dtypes import DType, f32
from shapegrad._rules.errors import ShapeError, ShapegradError, TapeError
from shapegrad._rules.symbols import DYN, MAX_REPETITIONS, Dim
from shapegrad.mypy import _names
from shapegrad.mypy._branches import Branches
from shapegrad.mypy._codec import (
    ANY,
    UNKNOWN_TENSOR,
    Codec,
    Static,
    as_base,
    is_any,
    is_instance,
    read_device,
    read_dtype,
)
from shapegrad.mypy._joins import cases, widened
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern
from shapegrad.mypy._sizes import Reader

SignatureContext: TypeAlias = FunctionSigContext | MethodSigContext
Key: TypeAlias = int | str  # a position, in which `self` counts, or a parameter's name
Hook: TypeAlias = Callable[["Call"], Static | Type | None]  # None keeps the declared result


class NotUnderstood(Exception):
    """An argument is not of a type that the hook takes. mypy will say so itself."""


class Call:
    def __init__(self, ctx: SignatureContext, codec: Codec) -> None:
        assert isinstance(ctx.api, TypeChecker)
        self.ctx, self.codec, self.read = ctx, codec, Reader(ctx.api)
        self.receiver = ctx.type if isinstance(ctx, MethodSigContext) else None
        self.checked: set[int] = set()  # the parameters that the hook checks in place of mypy
        self.after_mistake: Type | None = None  # the result then, if not the declared one
        self._pending: list[dict[int, Type]] = [{}]
        self._case: dict[int, Type] = {}
        self._unions: set[int] = set()
        self._receivers: list[Type] = []

    def restart(self) -> None:
        self._pending = [{}]
        self.read.forget_sizes()

    def next_case(self) -> bool:
        """A hook runs once for each choice among the operands whose types are unions."""
        if not self._pending:
            return False
        self._case = self._pending.pop(0)
        return True

    def expression(self, key: Key) -> Expression | None:
        given = self.ctx.args[self._index(key)]
        return given[0] if given else None

    def given(self, key: Key) -> ProperType | None:
        """The argument's type, unless it was left out or is `None`."""
        expression = self.expression(key)
        typ = None if expression is None else self.read.type_of(expression)
        return None if isinstance(typ, NoneType) else typ

    def take_over(self, key: Key) -> None:
        """Keeps mypy from checking this argument itself."""
        self.checked.add(self._index(key))

    def tensor(self, key: Key) -> Static:
        return self.as_tensor(self.case_of(key))

    def tensors(self, key: Key) -> list[Static]:
        """The arguments of a starred parameter."""
        self.take_over(key)
        return [self.as_tensor(self.read.type_of(x)) for x in self.ctx.args[self._index(key)]]

    def collection(self, key: Key) -> tuple[list[Static], bool]:
        """The tensors in a list or a tuple, and whether those are all, or stand for any number."""
        self.take_over(key)
        expression = self.expression(key)
        assert expression is not None
        written = (
            expression.items
            if isinstance(expression, nodes.ListExpr | nodes.TupleExpr)
            else [nodes.StarExpr(expression)]
        )
        plain = (x for x in written if not isinstance(x, nodes.StarExpr))
        unions = [x for x in plain if isinstance(self.read.type_of(x), UnionType)]
        tensors, is_counted = [], True
        for item in written:
            typ = self.read.type_of(item.expr if isinstance(item, nodes.StarExpr) else item)
            if unions == [item]:  # several could be combined in ways that never happen
                tensors.append(self.as_tensor(self._chosen(self._index(key), self.options(item))))
            elif not isinstance(item, nodes.StarExpr):
                tensors.append(self.as_tensor(typ))
            elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
                tensors += map(self.as_tensor, typ.items)
            else:
                count = self._comprehended(item.expr)
                tensors += [self._element(typ)] * (count or 1)
                is_counted &= bool(count)
        return tensors, is_counted

    def _comprehended(self, items: Expression) -> int | None:
        """How many items a comprehension makes, if that is known and they are few."""
        binding = self.read.bindings.only(items)
        value = unwrapped(binding.value if binding and binding.value else items)
        count = self.read.length(items) if isinstance(value, nodes.ListComprehension) else None
        return count if count and count <= MAX_REPETITIONS else None

    def _element(self, typ: ProperType) -> Static:
        if is_any(typ) or isinstance(typ, UnionType | TupleType):
            return UNKNOWN_TENSOR
        sequence = as_base(typ, "typing.Sequence")
        if sequence is None:
            raise NotUnderstood
        # mypy's type for a list of tensors of different shapes is `list[object]`.
        is_mixed = is_instance(sequence.args[0], "builtins.object")
        return UNKNOWN_TENSOR if is_mixed else self.as_tensor(sequence.args[0])

    def as_tensor(self, typ: Type) -> Static:
        typ = widened(get_proper_type(typ))
        tensor = UNKNOWN_TENSOR if is_any(typ) else self.codec.read_tensor(typ)
        if tensor is None:
            raise NotUnderstood
        return tensor

    def size(self, key: Key) -> Dim:
        expression = self.expression(key)
        return DYN if expression is None else self.read.size(expression)

    def sizes(self, key: Key) -> Pattern:
        expression = self.expression(key)
        if isinstance(expression, nodes.TupleExpr) and key == "shape":
            for item in expression.items:
                if not isinstance(item, nodes.StarExpr) and as_base(
                    self.read.type_of(item), "builtins.float"
                ):
                    op = getattr(getattr(self.ctx.context, "callee", None), "name", "call")
                    raise ShapeError(f"{op}: a shape must be a tuple of ints: divide with //")
        if expression is not None and self.read.is_int(expression):
            return Pattern((self.read.size(expression),))
        return ANY_SHAPE if expression is None else self.read.shape(expression)

    def dtype(self, default: type[DType] = f32) -> type[DType]:
        typ = self.given("dtype")
        if isinstance(typ, CallableType) and typ.is_type_obj():
            return read_dtype(typ.ret_type)
        if isinstance(typ, TypeType):
            return read_dtype(typ.item)
        if isinstance(typ, UnionType):  # `type[E] | None`, where None stands for E's default
            classes = [x for x in map(get_proper_type, typ.items) if isinstance(x, TypeType)]
            if len(classes) == 1 and isinstance(classes[0].item, TypeVarType):
                return read_dtype(classes[0].item)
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

    def written_receiver(self) -> Expression | None:
        """The receiver's expression, if its type is a union whose members mypy calls in turn."""
        match self.ctx.context:
            case nodes.CallExpr(callee=callee):
                written = (
                    [callee, callee.expr] if isinstance(callee, nodes.MemberExpr) else [callee]
                )
            case nodes.OpExpr(left=left, right=right):
                written = [left, right]
            case nodes.ComparisonExpr(operands=written):
                pass
            case (
                nodes.IndexExpr(base=one)
                | nodes.UnaryExpr(expr=one)
                | nodes.OperatorAssignmentStmt(lvalue=one)
            ):
                written = [one]
            case _:
                return None
        arguments = [x for given in self.ctx.args for x in given]
        for expression in (x for x in written if x not in arguments):
            typ = get_proper_type(self.read.checker.lookup_type_or_none(expression))
            if isinstance(typ, UnionType) and self.receiver in typ.items:
                return expression
        return None

    def may_not_happen(self) -> bool:
        """In a loop over unlike layers, mypy pairs each with the others' inputs too."""
        is_layer = self.receiver is not None and not as_base(self.receiver, _names.TENSOR)
        written = self.written_receiver() if is_layer else None
        return written is not None and self.read.changes_in_loop(written)

    def is_mistake(self, errors: list[ShapegradError], successes: int) -> bool:
        """A wrong member of a union is a mistake, unless the code may well never take that path:
        where two unions can go together, or a tape is there only in training."""
        is_doubtful = len(self._unions) > 1 or all(isinstance(error, TapeError) for error in errors)
        return not (successes and is_doubtful) and not self.may_not_happen()

    def is_own_case(self) -> bool:
        """Whether the result belongs to this call, and not to another member of its receiver."""
        is_chosen = self._case.get(-1, self.receiver) == self.receiver
        return is_chosen or self.receiver not in self._receivers

    def options(self, expression: Expression) -> list[Type]:
        typ, written = self.read.type_of(expression), self.read.recorded_type(unwrapped(expression))
        if unwrapped(expression) is not expression and isinstance(written, UnionType):
            typ = written
        if isinstance(typ, UnionType) and as_base(widened(typ), _names.TENSOR):
            typ = Branches(self.read, self.codec).decided_type(expression) or typ
        return cases(typ, isinstance(typ, UnionType) and self.read.changes_in_loop(expression))

    def case_of(self, key: Key) -> Type:
        """An operand's type: of a union, the member that this case has."""
        index = self._index(key)  # the receiver is at -1
        if index < 0:
            assert self.receiver is not None
            written = self.written_receiver()
            self._receivers = self.options(written) if written else [self.receiver]
            return self._chosen(index, self._receivers)
        if not self.ctx.args[index]:
            raise NotUnderstood
        self.checked.add(index)
        return self._chosen(index, self.options(self.ctx.args[index][0]))

    def _chosen(self, index: int, options: list[Type]) -> Type:
        if index not in self._case:
            self._case[index], *others = options
            self._pending += [{**self._case, index: other} for other in others]
            self._unions |= {index} if others else set()
        return self._case[index]


def literal(typ: ProperType | None) -> object:
    if isinstance(typ, Instance):
        typ = typ.last_known_value
    return typ.value if isinstance(typ, LiteralType) else None
