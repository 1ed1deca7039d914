"""Whether the code around an operation expects it to fail."""

import itertools
from collections.abc import Iterator, Sequence

from mypy import nodes
from mypy.nodes import CallExpr, Expression, TypeInfo
from mypy.types import Instance, get_proper_type

from shapegrad.mypy._bindings import Bindings
from shapegrad.mypy._places import Position, Step, contains
from shapegrad.mypy._statements import own_expressions

_EXPECTING = {"raises", "assertRaises", "assertRaisesRegex", "assert_raises", "suppress"}


def is_caught(error: type, steps: Sequence[Step], position: Position, bindings: Bindings) -> bool:
    wanted = {f"{cls.__module__}.{cls.__qualname__}" for cls in error.__mro__}

    def takes(classes: Expression | None) -> bool:
        return classes is None or not wanted.isdisjoint(_classes(classes, bindings))

    def expects(call: Expression) -> bool:
        if not isinstance(call, CallExpr) or _name(call.callee) not in _EXPECTING:
            return False
        return any(map(takes, call.args))

    for step, inner in itertools.pairwise(steps):
        match step.statement:
            case nodes.TryStmt() as attempt if inner.block is attempt.body:
                handlers = zip(attempt.types, attempt.vars, attempt.handlers, strict=True)
                first = next(((name, body) for x, name, body in handlers if takes(x)), None)
                if first and not _raises_again(*first):
                    return True
            case nodes.WithStmt(expr=managers) if any(map(expects, managers)):
                return True
    # As in `self.assertRaises(ShapeError, lambda: a + b)`.
    calls = filter(expects, own_expressions(steps[-1].statement) if steps else ())
    given = (x for call in calls if isinstance(call, CallExpr) for x in call.args)
    return any(isinstance(x, nodes.LambdaExpr) and contains(x, position) for x in given)


def _name(callee: Expression) -> str:
    """The function's own name, if it was imported under another."""
    fullname: str = getattr(callee, "fullname", "") or getattr(callee, "name", "")
    return fullname.rpartition(".")[2]


def _classes(written: Expression, bindings: Bindings, depth: int = 0) -> Iterator[str]:
    match written:
        case nodes.TupleExpr():
            for item in written.items:
                yield from _classes(item, bindings, depth)
        case nodes.RefExpr(node=TypeInfo() as info):
            yield info.fullname
        case nodes.RefExpr(node=nodes.TypeAlias() as alias):
            if isinstance(target := get_proper_type(alias.target), Instance):
                yield target.type.fullname
        case _ if depth < 4 and (binding := bindings.only(written)) and binding.value:
            yield from _classes(binding.value, bindings, depth + 1)


def _raises_again(name: nodes.NameExpr | None, handler: nodes.Block) -> bool:
    """Whether the same error leaves the handler, whatever else the handler does first."""
    if any(isinstance(x, nodes.IfStmt) for x in handler.body):
        return False
    match handler.body[-1] if handler.body else None:
        case nodes.RaiseStmt(expr=None):
            return True
        case nodes.RaiseStmt(expr=nodes.NameExpr(name=raised)):
            return name is not None and raised == name.name
    return False
