"""Loops over layers that are listed in the source. Each turn is checked with its own layer."""

from collections.abc import Sequence

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.errors import IterationDependentErrors, IterationErrorWatcher
from mypy.nodes import Expression, ForStmt, NameExpr, Statement
from mypy.server.subexpr import get_subexpressions
from mypy.types import TupleType, Type, UnionType, UnpackType, get_proper_type

from shapegrad.mypy import _markers, _names
from shapegrad.mypy._bindings import keys_of
from shapegrad.mypy._codec import ANY, Codec, as_base
from shapegrad.mypy._containers import SEQUENTIAL, is_spelled_out
from shapegrad.mypy._guards import one_turn
from shapegrad.mypy._joins import widened
from shapegrad.mypy._places import leaves
from shapegrad.mypy._sizes import Reader, known_slice
from shapegrad.mypy._statements import assigned, walk

_MAX_TURNS = 32
_MAX_DEPTH = 8


def before(loop: Statement, codec: Codec) -> _markers.Action | None:
    if not isinstance(loop, ForStmt) or loop.is_async or loop.else_body or leaves(loop.body):
        return None
    names = {x.name for x, _ in assigned(loop) if isinstance(x, NameExpr)}
    calls = (x for x in get_subexpressions(loop.body) if isinstance(x, nodes.CallExpr))
    if not any(isinstance(x.callee, NameExpr) and x.callee.name in names for x in calls):
        return None

    def action(checker: TypeChecker) -> None:
        if not checker.options.allow_redefinition:
            return
        items = _Items(checker, codec).of(loop.expr, 0) or ()
        is_ready = not checker.current_node_deferred
        if is_ready and len(items) <= _MAX_TURNS and any(map(_has_layer, items)):
            _unroll(loop, items, checker, codec)

    return action


def _has_layer(typ: Type) -> bool:
    typ = get_proper_type(typ)
    parts = typ.items if isinstance(typ, TupleType) else [typ]
    return any(as_base(x, _names.MODULE) for x in parts)


def _unroll(loop: ForStmt, items: Sequence[Type], checker: TypeChecker, codec: Codec) -> None:
    """Does what mypy does for a loop, except that no turn can be skipped or repeated."""
    binder, body, errors = checker.binder, loop.body, IterationDependentErrors()
    targets = [target for x in walk([loop]) for target, _ in assigned(x)]
    with one_turn(keys_of(targets)), binder.frame_context(can_skip=False, conditional_frame=True):
        for item in items:
            with binder.frame_context(can_skip=False, break_frame=2, continue_frame=1):
                checker.analyze_index_variables(loop.index, item, loop.index_type is None, loop)
                with IterationErrorWatcher(checker.errors, errors):
                    checker.accept(body)
    checker.msg.iteration_dependent_errors(errors)
    # A union here comes from a branch that only some turns take.
    for name in (x for x in targets if isinstance(x, NameExpr)):
        typ = get_proper_type(binder.get(name))
        if isinstance(typ, UnionType) and (wide := widened(typ)) is not typ:
            binder.put(name, wide)

    def restore(_: TypeChecker) -> None:
        loop.body = body

    if not binder.is_unreachable():  # mypy comes to the loop next, and must find nothing to do
        loop.body = nodes.Block([_markers.statement(restore, loop, codec)])


class _Items:
    """Finds the type of each item of an iterable, where the source or the type lists them."""

    def __init__(self, checker: TypeChecker, codec: Codec) -> None:
        self._now, self._earlier, self._codec = Reader(checker), Reader(checker, depth=1), codec

    def of(self, iterable: Expression, depth: int) -> Sequence[Type] | None:
        read, iterable = self._earlier if depth else self._now, _markers.unwrapped(iterable)
        match iterable:
            case nodes.ListExpr() | nodes.TupleExpr():
                parts = [
                    self.of(x.expr, depth) if isinstance(x, nodes.StarExpr) else [read.type_of(x)]
                    for x in iterable.items
                ]
                return None if None in parts else [x for part in parts for x in part or ()]
            case nodes.OpExpr(op="+"):
                left, right = self.of(iterable.left, depth), self.of(iterable.right, depth)
                return None if left is None or right is None else [*left, *right]
            case nodes.IndexExpr(index=nodes.SliceExpr() as part):
                items, known = self.of(iterable.base, depth), known_slice(part, read.size)
                return items[known] if items and known else None
            case nodes.CallExpr(callee=NameExpr(fullname=name)) if name.startswith("builtins."):
                return self._of_builtin(name.removeprefix("builtins."), iterable, depth)
        typ = read.type_of(iterable)
        if isinstance(typ, TupleType):
            return None if UnpackType in map(type, typ.items) else typ.items
        if (sequential := as_base(typ, SEQUENTIAL)) is not None:
            return sequential.args if is_spelled_out(sequential.args) else None
        binding = read.bindings.only(iterable)
        if binding and binding.value and depth < _MAX_DEPTH and as_base(typ, "typing.Sequence"):
            return None if read.bindings.is_edited(iterable) else self.of(binding.value, depth + 1)
        return None

    def _of_builtin(self, name: str, call: nodes.CallExpr, depth: int) -> Sequence[Type] | None:
        given = [
            x for x, kind in zip(call.args, call.arg_kinds, strict=True) if not kind.is_named()
        ]
        if not given or any(kind.is_star() for kind in call.arg_kinds):
            return None
        columns = [self.of(x, depth) for x in (given if name == "zip" else given[:1])]
        known = [column for column in columns if column is not None]
        if len(known) < len(columns):
            return None
        if name == "enumerate":
            known.insert(0, [self._codec.instance("builtins.int")] * len(known[0]))
        if name in ("zip", "enumerate"):
            fallback = self._codec.instance("builtins.tuple", ANY)
            return [TupleType(list(row), fallback) for row in zip(*known, strict=False)]
        return {"list": known[0], "tuple": known[0], "reversed": known[0][::-1]}.get(name)
