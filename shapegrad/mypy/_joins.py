"""One tensor type for a union of them, as after `x.trace() if training else x`."""

from collections.abc import Sequence
from typing import TypeGuard

from mypy.types import ProperType, TupleType, Type, UnionType, UnpackType, get_proper_type

from shapegrad.mypy import _names
from shapegrad.mypy._codec import ANY, as_base, read_shape


def widened(typ: ProperType) -> ProperType:
    """Unknown wherever the tensors differ. Any other type is left as it is."""
    options = typ.items if isinstance(typ, UnionType) else []
    tensors = [tensor for option in options if (tensor := as_base(option, _names.TENSOR))]
    if not tensors or len(tensors) != len(options):
        return typ
    return tensors[0].copy_modified(args=_agreed([tensor.args for tensor in tensors]))


def cases(typ: ProperType, is_from_loop: bool) -> list[Type]:
    """What an operand may be. Each member of a union is checked, unless a loop made the union:
    mypy follows only a few turns of one, so a size that changes there is not known."""
    if not isinstance(typ, UnionType):
        return [typ]
    wide = as_base(widened(typ), _names.TENSOR)
    tensors = [as_base(x, _names.TENSOR) for x in typ.items]
    shapes = [read_shape(x.args[0]) for x in tensors if x is not None]
    if (
        wide is None
        or len(set(shapes)) == 1
        or not (is_from_loop or read_shape(wide.args[0]) in shapes)
    ):
        return typ.items
    return [wide]


def _agreed(rows: Sequence[Sequence[Type]]) -> list[Type]:
    return [_common(column) for column in zip(*rows, strict=True)]


def _common(types: Sequence[Type]) -> Type:
    first, *others = map(get_proper_type, types)
    if all(other == first for other in others):
        return first
    if not isinstance(first, TupleType):
        return ANY
    shapes = [x.items for x in (first, *others) if _has_rank(x, first.length())]
    return first.copy_modified(items=_agreed(shapes)) if len(shapes) == len(types) else ANY


def _has_rank(shape: ProperType, rank: int) -> TypeGuard[TupleType]:
    items = shape.items if isinstance(shape, TupleType) else None
    if items is None or len(items) != rank:
        return False
    return not any(isinstance(x, UnpackType) for x in items)
