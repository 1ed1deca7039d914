"""The call that a transform makes of the user's function, checked as if the user had written it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import CallExpr, Expression, LambdaExpr, TempNode
from mypy.server.subexpr import get_subexpressions
from mypy.types import CallableType, FunctionLike, Instance, Type, UnionType, get_proper_type

from shapegrad._rules.errors import ShapegradError
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, Hook, NotUnderstood
from shapegrad.mypy._codec import ANY, as_base
from shapegrad.mypy._containers import named
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._report import collected
from shapegrad.mypy._trees import Change, is_tensor, leaves


@dataclass
class _Lambda:
    expression: LambdaExpr
    module: str
    function: nodes.FuncItem | None  # the one that it is written in
    is_open: bool = False  # its body is being checked


# A lambda says nothing of what it takes, so its body is checked again at each call. Its type has
# a name that leads here.
_lambdas: dict[str, _Lambda] = {}


def function_type(written: Expression, typ: Type, checker: TypeChecker) -> Type:
    """The type under which a transform keeps the function that it is given."""
    expression, typ = unwrapped(written), get_proper_type(typ)
    if not isinstance(expression, LambdaExpr) or not isinstance(typ, CallableType):
        return typ
    module = checker.tree.fullname
    name = _lambda_name(module, expression.line, expression.column)
    _lambdas[name] = _Lambda(expression, module, checker.scope.top_level_function())
    return typ.copy_modified(name=name, arg_types=[ANY] * len(typ.arg_types), ret_type=ANY)


def is_transformed_lambda(module: str, line: int, column: int) -> bool:
    return _lambda_name(module, line, column) in _lambdas


def _lambda_name(module: str, line: int, column: int) -> str:
    return f"lambda of {module}:{line}:{column}"


class InnerCall:
    """Collects mistakes and goes on, so that the outer call still has a result of its kind."""

    def __init__(self, call: Call) -> None:
        self.call, self.codec, self.read = call, call.codec, call.read
        self.mistakes: list[ShapegradError] = []

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except ShapegradError as error:
            self.mistakes.append(error)

    def type_arguments(self, fullname: str) -> Sequence[Type]:
        """The type arguments of the transformed function that is being called."""
        instance = as_base(self.call.receiver or ANY, fullname)
        if instance is None:
            raise NotUnderstood
        return instance.args

    def arguments(self) -> tuple[list[Expression], dict[str, Expression]]:
        """The arguments of the transformed function, by position and by name."""
        ctx = self.call.ctx
        given = [x for formal in ctx.args for x in formal]
        if not isinstance(ctx.context, CallExpr) or {*given} != {*ctx.context.args}:
            raise NotUnderstood
        written = list(zip(ctx.context.arg_names, ctx.context.args, strict=True))
        return [x for name, x in written if not name], {name: x for name, x in written if name}

    def changed(self, argument: Expression, change: Change = lambda typ: typ) -> Expression:
        """An argument with another type. A list, tuple or dict that is written out stays one, so
        that it takes its type from the parameter."""
        made: Expression
        match written := unwrapped(argument):
            case nodes.ListExpr() | nodes.TupleExpr() if is_written_out(written):
                made = type(written)([self.changed(x, change) for x in written.items])
            case nodes.DictExpr(items=pairs) if all(key for key, _ in pairs):
                made = nodes.DictExpr([(key, self.changed(x, change)) for key, x in pairs])
            case _:
                typ = self.read.type_of(argument)
                other = change(typ)
                if other == typ and not any(map(is_tensor, leaves(typ))):
                    return argument  # such as a size, whose value is read from the source
                made = TempNode(other)
        made.set_line(argument)
        return made

    def result(
        self, f: Type, positional: Sequence[Expression], keywords: dict[str, Expression]
    ) -> Type:
        f = get_proper_type(f)
        if not _is_callable(f):
            return ANY
        if isinstance(f, CallableType) and f.implicit:  # it is no call of an untyped function
            f = f.copy_modified(implicit=False)
        kinds = [nodes.ARG_POS] * len(positional) + [nodes.ARG_NAMED] * len(keywords)
        names = [*[None] * len(positional), *keywords]
        call = CallExpr(named(f), [*positional, *keywords.values()], kinds, names)
        for node in (call, call.callee):
            node.set_line(self.call.ctx.context)
        result = self._type_of(call)
        if isinstance(f, CallableType) and (found := _lambdas.get(f.name or "")):
            return self._of_lambda(found, f, positional, keywords)
        return result

    def _type_of(self, expression: Expression, wanted: Type | None = None) -> Type:
        with collected() as mistakes:
            typ = self.read.checker.get_expression_type(expression, wanted)
        # No guard is looked at while mistakes are collected.
        if not isinstance(expression, LambdaExpr) or not _has_condition(expression):
            self.mistakes += [x for x in mistakes if isinstance(x, ShapegradError)]
        return typ

    def _of_lambda(
        self,
        found: _Lambda,
        f: CallableType,
        positional: Sequence[Expression],
        keywords: dict[str, Expression],
    ) -> Type:
        """A lambda's result. It is known only in the scope where the lambda is written."""
        checker, expression = self.read.checker, found.expression
        is_in_scope = found.module == checker.tree.fullname and found.function in (
            None,
            checker.scope.top_level_function(),
        )
        kinds, names = expression.arg_kinds, [x.variable.name for x in expression.arguments]
        if found.is_open or not is_in_scope or any(kind.is_star() for kind in kinds):
            return ANY
        given = dict(zip(names, positional, strict=False)) | keywords
        types = [self.read.type_of(given[x]) if x in given else ANY for x in names]
        types = [ANY if _is_vague(x) else x for x in types]
        anything = self.codec.instance("builtins.object")
        wanted = CallableType(types, kinds, expression.arg_names, anything, f.fallback)
        found.is_open = True
        try:
            with checker.msg.filter_errors():  # mypy has checked the body in its own way
                typ = get_proper_type(self._type_of(expression, wanted))
        finally:
            found.is_open = False
        return typ.ret_type if isinstance(typ, CallableType) else ANY


def transform_hook(answer: Callable[[InnerCall], Type]) -> Hook:
    def hook(call: Call) -> Type:
        inner = InnerCall(call)
        result = answer(inner)
        call.checked.update(range(len(call.ctx.args)))
        if inner.mistakes:
            call.after_mistake = result
            raise inner.mistakes[0]
        return result

    return hook


def is_written_out(x: Expression) -> bool:
    return isinstance(x, nodes.ListExpr | nodes.TupleExpr) and not any(
        isinstance(item, nodes.StarExpr) for item in x.items
    )


def _has_condition(function: LambdaExpr) -> bool:
    return any(
        isinstance(x, nodes.ConditionalExpr)
        or (isinstance(x, nodes.OpExpr) and x.op in ("and", "or"))
        for x in get_subexpressions(function)
    )


def _is_vague(typ: Type) -> bool:
    """Whether it is mypy's type for a container of unlike things."""
    return any(
        isinstance(x, Instance) and x.type.fullname in ("builtins.object", _names.METHODS)
        for x in map(get_proper_type, leaves(typ))
    )


def _is_callable(f: Type) -> bool:
    f = get_proper_type(f)
    if isinstance(f, UnionType):
        return all(map(_is_callable, f.items))
    return isinstance(f, FunctionLike) or (isinstance(f, Instance) and bool(f.type.get("__call__")))
