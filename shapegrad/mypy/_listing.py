"""`shapegrad check --shapes`: the inferred type of each tensor assignment."""

from collections.abc import Iterator, Mapping

from mypy import nodes
from mypy.build import BuildResult
from mypy.lookup import lookup_fully_qualified
from mypy.modulefinder import BuildSource
from mypy.nodes import Expression, Statement
from mypy.types import TupleType, Type, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._annotations import normalised
from shapegrad.mypy._codec import Codec, as_base, label, read_shape
from shapegrad.mypy._joins import cases
from shapegrad.mypy._statements import assigned, walk


def assignments(built: BuildResult, source: BuildSource) -> Iterator[tuple[int, str, list[str]]]:
    """The line, the target and the possible types of each."""
    codec = Codec(lambda name: lookup_fully_qualified(name, built.files))
    for statement in walk(built.files[source.module].defs):
        for target, typ in _typed_targets(statement, built.types):
            options = cases(get_proper_type(normalised(typ, codec)), is_from_loop=False)
            described = dict.fromkeys(filter(None, map(_described, options)))
            if described and (name := _written(target)):
                yield target.line, name, list(described)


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


def _unpacked(target: Expression, typ: Type | None) -> Iterator[tuple[Expression, Type]]:
    typ = get_proper_type(typ)
    if typ is not None and not isinstance(target, nodes.TupleExpr | nodes.ListExpr):
        yield target, typ
    elif isinstance(target, nodes.TupleExpr | nodes.ListExpr) and isinstance(typ, TupleType):
        for pair in zip(target.items, typ.items, strict=False):
            if isinstance(pair[0], nodes.StarExpr):
                break
            yield from _unpacked(*pair)


def _written(target: Expression) -> str | None:
    if isinstance(target, nodes.MemberExpr):
        return f"{_written(target.expr) or '...'}.{target.name}"
    return target.name if isinstance(target, nodes.NameExpr) else None


def _described(typ: Type) -> str | None:
    tensor = as_base(typ, _names.TENSOR)
    if tensor is None:
        return None
    return " ".join([str(read_shape(tensor.args[0])), *map(label, tensor.args[1:])])
