"""What the source of a `reshape` says beyond the types of its arguments."""

from mypy import nodes
from mypy.literals import literal_hash
from mypy.nodes import Expression, MemberExpr, NameExpr

from shapegrad._rules import axis_order, shapes, symbols
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, Dim
from shapegrad.mypy._bindings import key_of
from shapegrad.mypy._call import Call
from shapegrad.mypy._guards import Guards
from shapegrad.mypy._markers import unwrapped
from shapegrad.mypy._patterns import Pattern, Run
from shapegrad.mypy._places import start
from shapegrad.mypy._report import AXIS_ORDER, report
from shapegrad.mypy._sizes import Reader

_OWN = "own size"
_PLAIN = "plain int"


def with_own_sizes_named(call: Call, source: Pattern, target: Pattern) -> tuple[Pattern, Pattern]:
    """In `x.reshape((len(x), -1))` an unknown size stands in both shapes. With a name it cancels,
    and so the -1 is known. The name is no type, so the result has `Dyn` again."""
    callee = getattr(call.ctx.context, "callee", None)
    tensor = getattr(callee, "expr", None) if call.receiver else call.expression(0)
    written, old, new = call.expression("shape"), list(source.items), list(target.items)
    if tensor is None or not isinstance(written, nodes.TupleExpr):
        return source, target
    if -1 not in new or Run in map(type, old) or nodes.StarExpr in map(type, written.items):
        return source, target
    for place, size in enumerate(written.items):
        axis = _measured_axis(size, tensor, call.read)
        if axis is not None and -len(old) <= axis < len(old) and old[axis] == new[place] == DYN:
            old[axis] = new[place] = symbols.named("?", (_OWN, place))
    return Pattern(tuple(old)), Pattern(tuple(new))


def _measured_axis(size: Expression, tensor: Expression, read: Reader) -> int | None:
    """Which axis of the tensor the expression is the size of."""
    key = literal_hash(tensor)
    match size := unwrapped(size):
        case nodes.CallExpr(callee=NameExpr(fullname="builtins.len"), args=[x]):
            return 0 if key and literal_hash(x) == key else None
        case nodes.IndexExpr(base=MemberExpr(name="shape", expr=x), index=index):
            axis = read.size(index) if key and literal_hash(x) == key else None
            return axis if isinstance(axis, int) else None
    # A variable counts only if the tensor cannot have changed since it was measured.
    assignments = read.bindings.of(tensor)
    if not isinstance(tensor, NameExpr) or not isinstance(tensor.node, nodes.Var):
        return None
    if len(assignments) + tensor.node.is_argument > 1 or any(x.is_in_loop for x in assignments):
        return None
    match read.bindings.of(size):
        case [binding] if isinstance(binding.value, nodes.CallExpr | nodes.IndexExpr):
            return _measured_axis(binding.value, tensor, read)
        case [binding] if isinstance(statement := binding.statement, nodes.AssignmentStmt):
            match statement.lvalues, statement.rvalue:
                case [nodes.TupleExpr(items=[first, *_])], MemberExpr(name="shape", expr=x):
                    return 0 if first is binding.target and literal_hash(x) == key else None
    return None


class _NamingReader(Reader):
    """Reads a plain `int` that never changes, such as `heads`, as a name."""

    def size(self, expression: Expression) -> Dim:
        expression = unwrapped(expression)
        size, key = super().size(expression), key_of(expression)
        if size != DYN or key is None or not isinstance(expression, NameExpr | MemberExpr):
            return size
        found = self.bindings.of(expression)
        count = len(found) + getattr(key, "is_argument", False)
        is_fixed = count == 1 and not any(x.is_in_loop for x in found)
        return symbols.named(expression.name, (_PLAIN, key)) if is_fixed else DYN


def check(call: Call, before: Pattern, after: Pattern) -> None:
    """The checks of a reshape that has passed with the types of its arguments."""
    source, target = _sizes(before), _sizes(after)
    is_fixed = Run not in map(type, before.items)
    if is_fixed and DYN in target and (named := _with_plain_ints_named(call)):
        shapes.reshape(source, named)
        target = named
    _check_axis_order(call, source, target)


def _with_plain_ints_named(call: Call) -> Shape | None:
    """The shape that is asked for, if its unknown sizes cancel as `heads` and `c // heads` do."""
    written = call.expression("shape")
    items = _NamingReader(call.read.checker).shape(written).items if written else ()
    sizes = tuple(x for x in items if not isinstance(x, Run))
    if len(sizes) < len(items) or DYN in sizes or -1 in sizes:
        return None
    count = symbols.floor_divide(*symbols.exact_ratio(symbols.product(sizes), 1))
    return None if _has_name(count, _PLAIN) else sizes


def _check_axis_order(call: Call, source: Shape, target: Shape) -> None:
    """The reshape itself succeeds, so its result stays, and no handler can expect the mistake."""
    if (axis := axis_order.moved_axis(source, target)) is None:
        return
    guards = Guards(call.read.checker, call.codec, start(call.ctx.context))
    ones = {key for key, size in guards.facts.items() if size == 1}  # which may stand anywhere
    has_one = any(name.key in ones for size in source for name in symbols.names(size))
    error = ShapeError(axis_order.message(axis, source, target))
    is_excused = has_one or guards.is_never_reached
    report(call.ctx.api, error, call.ctx.context, AXIS_ORDER, is_excused)


def _sizes(shape: Pattern) -> Shape:
    return tuple(DYN if _has_name(x, _OWN) else x for x in shape.cases(1)[-1])


def _has_name(size: Dim, kind: str) -> bool:
    return any(isinstance(x.key, tuple) and x.key[0] == kind for x in symbols.names(size))
