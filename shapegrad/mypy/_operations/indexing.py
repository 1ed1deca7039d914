"""Rules for indexing."""

from collections.abc import Callable
from dataclasses import replace

from mypy.nodes import Expression, SliceExpr, StarExpr, TempNode, TupleExpr
from mypy.types import NoneType, TupleType, Type, UnionType

from shapegrad._rules import dtypes, indexing, shapes
from shapegrad._rules.dtypes import Bool, Int, bool_, i64
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._call import Call, NotUnderstood, Rule
from shapegrad.mypy._codec import ANY, Static, is_instance, number_of
from shapegrad.mypy._joins import widened
from shapegrad.mypy._operations.operands import alike, beside
from shapegrad.mypy._patterns import ANYTHING, OneOf, Pattern, infer


def _subscript(call: Call) -> Static:
    x, key = call.tensor(0), call.expression(1)
    assert key is not None
    written = key.items if isinstance(key, TupleExpr) else [key]
    if not isinstance(key, TupleExpr) and isinstance(typ := call.read.type_of(key), TupleType):
        written = [TempNode(item) for item in typ.items]
    items = [_item(call, item) for item in written]

    for item in items:
        if isinstance(item, Static):
            x = beside("index", x, item)
            dtypes.indices("index", item.dtype, or_mask=True)
    choices = [_choices(item) if isinstance(item, Static) else item for item in items]
    shape = infer(
        lambda shape, *key: indexing.index(shape, key),
        x.shape,
        *choices,
        runs_of=[item.shape for item in items if isinstance(item, Static)],
    )
    return replace(x, shape=shape)


def _item(call: Call, item: Expression) -> object:
    """An item of the rule's key, a tensor, or `ANYTHING`."""
    if isinstance(item, SliceExpr):
        bounds = (item.begin_index, item.end_index, item.stride)
        return slice(
            *(
                None
                if x is None or isinstance(call.read.type_of(x), NoneType)
                else call.read.size(x)
                for x in bounds
            )
        )
    if isinstance(item, StarExpr):
        return ANYTHING
    typ = call.read.type_of(item)
    if isinstance(typ, NoneType):
        return None
    if is_instance(typ, "types.EllipsisType") or is_instance(typ, "builtins.ellipsis"):
        return ...
    if is_instance(typ, "builtins.slice"):
        return slice(DYN, DYN)
    if tensor := call.codec.read_tensor(widened(typ)):
        return tensor
    if number := number_of(typ):
        if number.dtype is not i64:
            raise NotUnderstood
        return call.read.size(item)
    shape, dtype = call.read.written_out(item)
    if dtype in (i64, bool_) and not isinstance(typ, UnionType):
        return Static(shape, dtype, ANY, call.codec.instance(_names.NONE_TAPE))
    return ANYTHING


def _choices(index: Static) -> OneOf:
    kinds = [indexing.Indices] * (not issubclass(index.dtype, Bool)) + [indexing.Mask] * (
        not issubclass(index.dtype, Int)
    )
    return OneOf([kind(shape) for kind in kinds for shape in index.shape.cases()])


def _rows(call: Call) -> Type:
    x = call.tensor(0)
    row = replace(x, shape=infer(lambda shape: shapes.along("iter", shape, 0)[1:], x.shape))
    return call.codec.instance("typing.Iterator", call.codec.write_tensor(row))


def _narrow(call: Call) -> Static:
    x, sizes = call.tensor(0), (call.size("start"), call.size("length"))
    return replace(x, shape=infer(indexing.narrow, x.shape, call.axis("axis", 0), *sizes))


def _indexed(op: str, call: Call) -> tuple[Static, object, Pattern]:
    x, index = call.tensor(0), call.tensor("index")
    x = beside(op, x, index)
    dtypes.indices(op, index.dtype)
    return x, call.axis("axis", 0), index.shape


def _reading(op: str, shape_rule: Callable[..., Shape]) -> Rule:
    def rule(call: Call) -> Static:
        x, axis, index = _indexed(op, call)
        return replace(x, shape=infer(shape_rule, op, x.shape, axis, index))

    return rule


def _adding(op: str, shape_rule: Callable[..., Shape]) -> Rule:
    def rule(call: Call) -> Static:
        (x, axis, index), source = _indexed(op, call), call.tensor("src")
        infer(shape_rule, x.shape, axis, index, source.shape)
        both = alike(op, x, source)
        dtypes.numeric(op, both.dtype)
        return both

    return rule


def _one_hot(call: Call) -> Static:
    x = call.tensor(0)
    dtypes.indices("one_hot", x.dtype)
    shape = infer(indexing.one_hot, x.shape, call.size("num_classes"))
    return replace(x, shape=shape, dtype=call.dtype())


def _multinomial(call: Call) -> Static:
    x, replacement = call.tensor(0), call.choice("replacement", False, True)
    dtypes.floating("multinomial", x.dtype)
    return replace(
        x, dtype=i64, shape=infer(shapes.multinomial, x.shape, call.size("n"), replacement)
    )


METHODS: dict[str, Rule] = {"__getitem__": _subscript, "__iter__": _rows}
RULES: dict[str, Rule] = {
    "narrow": _narrow,
    "index_select": _reading("index_select", indexing.index_select),
    "gather": _reading("gather", indexing.gather),
    "index_add": _adding("index_add", indexing.index_add),
    "scatter_add": _adding("scatter_add", indexing.scatter_add),
    "one_hot": _one_hot,
    "multinomial": _multinomial,
}
