"""The functions of the `einops` package, whose annotations give a result the type of its input."""

from collections.abc import Hashable

from mypy import nodes
from mypy.expandtype import expand_type
from mypy.types import TupleType, Type, UnionType, get_proper_type

from shapegrad._ops import einops, join
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, NotUnderstood, literal
from shapegrad.mypy._codec import UNKNOWN_TENSOR, Static, as_base, is_instance
from shapegrad.mypy._evaluation import Made, Repeated, evaluate
from shapegrad.mypy._joins import widened


def call_of(call: Call, op: str) -> Static | Type | None:
    """A call that is not known to have one of our tensors is left to mypy."""
    written = call.ctx.context
    first = call.expression(0)
    if not isinstance(written, nodes.CallExpr) or first is None or not _has_tensor(call, first):
        raise NotUnderstood
    call.take_over(0)
    if op in ("pack", "unpack"):
        return _with_unknown_tensors(call)
    try:
        if any(kind.is_star() for kind in written.arg_kinds):
            raise NotUnderstood
        return _einsum(call, written) if op == "einsum" else _transform(call, op, written)
    except NotUnderstood:
        for position in range(len(call.ctx.args) - 1) if op == "einsum" else ():
            call.take_over(position)
        return UNKNOWN_TENSOR


def _has_tensor(call: Call, expression: nodes.Expression) -> bool:
    if isinstance(expression, nodes.ListExpr | nodes.TupleExpr):
        items = (x.expr if isinstance(x, nodes.StarExpr) else x for x in expression.items)
        return any(_has_tensor(call, item) for item in items)
    typ = call.read.type_of(expression)
    if isinstance(typ, TupleType):
        return any(_has_tensor(call, nodes.TempNode(item)) for item in typ.items)
    sequence = None if isinstance(typ, UnionType) else as_base(typ, "typing.Sequence")
    item = get_proper_type(sequence.args[0]) if sequence else typ
    return as_base(widened(item), _names.TENSOR) is not None


def _with_unknown_tensors(call: Call) -> Type:
    signature = call.ctx.default_signature
    unknown = {variable.id: call.codec.any_tensor() for variable in signature.variables}
    return expand_type(signature.ret_type, unknown)


def _text(call: Call, expression: nodes.Expression | None) -> str:
    found = expression and literal(call.read.type_of(expression))
    if not isinstance(found, str):
        raise NotUnderstood
    return found


def _transform(call: Call, op: str, written: nodes.CallExpr) -> Static | Type | None:
    x: Hashable
    first = call.expression(0)
    assert first is not None
    if is_instance(call.read.type_of(first), "builtins.list"):
        tensors, is_counted = call.collection(0)
        x = Made(join.stack, (tuple(tensors) if is_counted else Repeated(tuple(tensors)),))
    else:
        x = call.tensor(0)
    pattern = _text(call, call.expression("pattern"))
    reduction = _text(call, call.expression("reduction")) if op == "reduce" else op
    lengths = call.ctx.args[-1]
    names = tuple(written.arg_names[written.args.index(length)] for length in lengths)
    sizes = map(call.read.size, lengths)
    return evaluate(call.codec, einops.transform, op, x, pattern, reduction, names, *sizes)


def _einsum(call: Call, written: nodes.CallExpr) -> Static | Type | None:
    if len(written.args) != len(call.ctx.args) or not all(call.ctx.args):  # another overload fits
        raise NotUnderstood
    operands = [call.tensor(position) for position in range(len(written.args) - 1)]
    return evaluate(call.codec, einops.einsum, _text(call, written.args[-1]), *operands)
