"""The tensors of annotated code, for `--shapes` and for editors."""

from collections.abc import Iterator, Mapping

from mypy import nodes
from mypy.build import BuildResult
from mypy.lookup import lookup_fully_qualified
from mypy.nodes import Context, Expression, Statement
from mypy.types import CallableType, Instance, TupleType, Type, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._annotations import normalised
from shapegrad.mypy._codec import Codec, as_base, label, read_shape
from shapegrad.mypy._joins import cases
from shapegrad.mypy._statements import assigned, own_expressions, walk


def tensors(built: BuildResult, module: str) -> Iterator[tuple[Context, list[list[str]]]]:
    """Each target, parameter and expression that is a tensor, with the four parts of its types.

    Where several have one place, as a marker and what it wraps do, the first is the right one.
    """
    codec = Codec(lambda name: lookup_fully_qualified(name, built.files))
    for statement in walk(built.files[module].defs):
        parts = [(x, built.types[x]) for x in own_expressions(statement) if x in built.types]
        named = *_typed_targets(statement, built.types), *_parameters(statement)
        for expression, typ in (*named, *parts):
            options = cases(get_proper_type(normalised(typ, codec)), is_from_loop=False)
            if found := list(filter(None, (as_base(x, _names.TENSOR) for x in options))):
                yield expression, list(map(_described, found))


def _typed_targets(
    statement: Statement, types: Mapping[Expression, Type]
) -> Iterator[tuple[Expression, Type]]:
    """By the value, where possible: a variable's own type covers all that it is ever given."""
    values: dict[Expression, Type] = {}
    if isinstance(statement, nodes.AssignmentStmt):
        value = statement.type if statement.unanalyzed_type is not None else None
        for target in statement.lvalues:
            values.update(_unpacked(target, value or types.get(statement.rvalue)))
    for target, _ in assigned(statement):
        if typ := values.get(target) or types.get(target):
            yield target, typ


def _parameters(statement: Statement) -> Iterator[tuple[Context, Type]]:
    if isinstance(statement, nodes.FuncDef) and isinstance(statement.type, CallableType):
        pairs = zip(statement.arguments, statement.type.arg_types, strict=False)
        yield from ((x, typ) for x, typ in pairs if not x.kind.is_star())


def _unpacked(target: Expression, typ: Type | None) -> Iterator[tuple[Expression, Type]]:
    typ = get_proper_type(typ)
    if typ is not None and not isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        yield target, typ
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr) and isinstance(typ, TupleType):
        for pair in zip(target.items, typ.items, strict=False):
            if isinstance(pair[0], nodes.StarExpr):
                break
            yield from _unpacked(*pair)


def _described(tensor: Instance) -> list[str]:
    return [str(read_shape(tensor.args[0])), *map(label, tensor.args[1:])]
