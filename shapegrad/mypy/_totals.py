"""Sums of tensors or gradients that start from a number. They are taken not to be empty."""

import functools
from collections.abc import Sequence

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.nodes import Expression, NameExpr, TempNode
from mypy.plugin import FunctionContext
from mypy.server.subexpr import get_subexpressions
from mypy.types import TupleType, Type, UnionType, find_unpack_in_list, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._bindings import Binding, Bindings
from shapegrad.mypy._codec import as_base, number_of
from shapegrad.mypy._conditions import tensor_members
from shapegrad.mypy._markers import Action
from shapegrad.mypy._sizes import Reader

SUM = "builtins.sum"


def summed(ctx: FunctionContext) -> Type:
    """The result of `sum`, which mypy gives as a tensor or the start."""
    given = get_proper_type(ctx.default_return_type)
    for member in given.items if isinstance(given, UnionType) else ():
        if as_base(member, _names.GRADIENTS):
            return member
    result = _without_numbers(ctx.default_return_type)
    if result is None or not ctx.args or len(ctx.args[0]) != 1:
        return result or ctx.default_return_type
    assert isinstance(ctx.api, TypeChecker)
    read, written = Reader(ctx.api), ctx.args[0][0]
    typ = read.type_of(written)
    if isinstance(written, nodes.ListExpr) and nodes.StarExpr not in map(type, written.items):
        terms: Sequence[Type] = [read.type_of(item) for item in written.items]
    elif isinstance(typ, TupleType) and find_unpack_in_list(typ.items) is None:
        terms = typ.items
    else:
        terms = tensor_members(get_proper_type(result))

    def add(a: Type, b: Type) -> Type:
        addition = nodes.OpExpr("+", TempNode(a), TempNode(b))
        addition.set_line(ctx.context)
        return read.type_of(addition)

    is_listed = isinstance(written, nodes.ListExpr) or isinstance(typ, TupleType)
    start = [x for given in ctx.arg_types[1:] for x in given]
    return functools.reduce(add, [*start, *terms]) if is_listed and terms else result


def accumulators(bindings: Bindings) -> set[NameExpr]:
    """The first assignment of each variable that starts as a number and is then added to."""
    found = set()
    for assignments in bindings.by_name.values():
        for first in assignments:
            is_number = isinstance(first.value, nodes.IntExpr | nodes.FloatExpr)
            name = first.target
            if is_number and isinstance(name, NameExpr) and any(map(_updates, bindings.of(name))):
                found.add(name)
    # Code that tells the two cases apart itself needs both.
    return {x for x in found if not any(x.node is y.node for y in bindings.narrowed)}


def before(parts: Sequence[Expression], totals: set[NameExpr]) -> Action | None:
    """Drops the number from the type of each total that a statement reads."""
    variables = {x.node for x in totals}
    read = {x.name: x for x in parts if isinstance(x, NameExpr) and x.node in variables}

    def action(checker: TypeChecker) -> None:
        for name in read.values():
            typ = checker.binder.get(name) or getattr(name.node, "type", None)
            if tensors := typ and _without_numbers(typ):
                checker.binder.put(name, tensors, from_assignment=False)

    return action if read else None


def _updates(binding: Binding) -> bool:
    if binding.value is None:
        return isinstance(binding.statement, nodes.OperatorAssignmentStmt)
    parts = get_subexpressions(binding.value)
    return any(isinstance(x, NameExpr) and x.node is binding.target.node for x in parts)


def _without_numbers(typ: Type) -> Type | None:
    """The tensors of a type that has nothing else but numbers."""
    typ = get_proper_type(typ)
    tensors = tensor_members(typ)
    members = typ.items if isinstance(typ, UnionType) else [typ]
    if tensors and all(x in tensors or number_of(x) for x in members):
        return UnionType.make_union(tensors)
    return None
