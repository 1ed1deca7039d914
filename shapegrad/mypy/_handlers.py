"""Whether the code around an operation expects it to fail."""

import itertools
from collections.abc import Iterator

from mypy import nodes
from mypy.nodes import CallExpr, Expression, MypyFile, TypeInfo
from mypy.types import Instance, get_proper_type

from shapegrad._rules.einops import PatternError
from shapegrad.mypy._bindings import Bindings, bindings
from shapegrad.mypy._places import Position, contains, enclosing_function, path, start
from shapegrad.mypy._statements import own_expressions, walk

_EXPECTING = {"raises", "assertRaises", "assertRaisesRegex", "assert_raises", "suppress"}
_EXPECTING_DECORATORS = {"xfail", "expectedFailure"}
_MAX_DEPTH = 4


def is_caught(error: type, tree: MypyFile, position: Position, depth: int = 0) -> bool:
    """Whether a handler around the place, or around every use of its function, takes the error."""
    if _is_handled(error, tree, position):
        return True
    function = enclosing_function(tree, position)
    if function is None or depth == _MAX_DEPTH:
        return False
    for statement in walk(tree.defs):
        if isinstance(statement, nodes.Decorator) and statement.func is function:
            names = (_name(getattr(x, "callee", x)) for x in statement.decorators)
            return not _EXPECTING_DECORATORS.isdisjoint(names)
    parts = (x for statement in walk(tree.defs) for x in own_expressions(statement))
    uses = [x for x in parts if isinstance(x, nodes.NameExpr) and x.node is function]
    return bool(uses) and all(is_caught(error, tree, start(x), depth + 1) for x in uses)


def _is_handled(error: type, tree: MypyFile, position: Position) -> bool:
    wanted = {f"{cls.__module__}.{cls.__qualname__}" for cls in error.__mro__} | {None}
    wanted |= {"einops.EinopsError"} if issubclass(error, PatternError) else set()
    steps = path(tree, position)

    def takes(classes: Expression | None) -> bool:
        return classes is None or not wanted.isdisjoint(_classes(classes, bindings(tree)))

    def expects(call: Expression) -> bool:
        if not isinstance(call, CallExpr) or (name := _name(call.callee)) not in _EXPECTING:
            return False
        return any(map(takes, call.args if name == "suppress" else call.args[:1]))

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
    functions = (x for x in given if isinstance(x, nodes.LambdaExpr | nodes.NameExpr))
    return any(contains(x, position) for x in functions)


def _name(callee: Expression) -> str:
    """The function's own name, if it was imported under another."""
    fullname: str = getattr(callee, "fullname", "") or getattr(callee, "name", "")
    return fullname.rpartition(".")[2]


def _classes(written: Expression, assignments: Bindings, depth: int = 0) -> Iterator[str | None]:
    """The name of each exception, or `None` for one that may be any."""
    match written:
        case nodes.TupleExpr():
            for item in written.items:
                yield from _classes(item, assignments, depth)
        case nodes.RefExpr(node=TypeInfo() as info):
            yield info.fullname
        case nodes.RefExpr(node=nodes.TypeAlias() as alias):
            if isinstance(target := get_proper_type(alias.target), Instance):
                yield target.type.fullname
        case _ if depth < _MAX_DEPTH and (binding := assignments.only(written)) and binding.value:
            yield from _classes(binding.value, assignments, depth + 1)
        case _:
            yield None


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
