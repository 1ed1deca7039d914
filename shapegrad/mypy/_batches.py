"""The hook for `sg.data.batches`, whose items are like its arguments, with fewer rows."""

from dataclasses import replace

from mypy.types import TupleType, Type

from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN, differ
from shapegrad.mypy import _names
from shapegrad.mypy._arrays import ARRAY
from shapegrad.mypy._call import Call, Hook
from shapegrad.mypy._codec import ANY, as_base
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, Run, infer


def _batches(call: Call) -> Type:
    codec, items = call.codec, list[Type]()
    given = [widened(call.read.type_of(x)) for x in call.ctx.args[0]]
    patterns = [x.shape for x in map(codec.read_tensor, given) if x is not None]
    for a, b in zip(patterns, [*patterns[1:], *patterns[:1]], strict=True):
        infer(_same_rows, *(ANY_SHAPE if Run in map(type, x.items) else x for x in (a, b)))
    for typ in given:
        if (x := codec.read_tensor(typ)) is not None:
            first, *rest = x.shape.items
            is_run = isinstance(first, Run)
            items.append(
                codec.write_tensor(replace(x, shape=Pattern((Run() if is_run else DYN, *rest))))
            )
        else:
            items.append(as_base(typ, ARRAY) or ANY)
    return codec.instance(
        f"{_names.BATCHES}.Batches", TupleType(items, codec.instance("builtins.tuple", ANY))
    )


def _same_rows(a: Shape, b: Shape) -> Shape:
    if not a or not b or differ(a[0], b[0]):
        shown = f"{shapes.show(a)} and {shapes.show(b)}" if a != b else shapes.show(a)
        raise ShapeError(f"batches: expected arrays with the same number of rows, got {shown}")
    return a


HOOKS: dict[str, Hook] = {f"{_names.BATCHES}.batches": _batches}
