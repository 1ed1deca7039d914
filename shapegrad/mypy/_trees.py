"""The types of trees: tuples, lists, dicts and records, as the transforms take them."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from mypy.expandtype import expand_type_by_instance
from mypy.nodes import Var
from mypy.typeops import make_simplified_union
from mypy.types import (
    Instance,
    ProperType,
    TupleType,
    Type,
    TypedDictType,
    UnionType,
    UnpackType,
    find_unpack_in_list,
    get_proper_type,
)

from shapegrad.mypy import _names
from shapegrad.mypy._codec import ANY, Codec, as_base, is_any, is_recursive

Change: TypeAlias = Callable[[Type], Type]
Test: TypeAlias = Callable[[Type], bool]

_MAX_DEPTH = 4  # of records, which ends one that holds others of its own class


def map_leaves(typ: Type, change: Change, is_kept: Test) -> Type:
    """The type of a tree after each of its leaves has been changed.

    A record's class declares its fields, so its type cannot show a change. It stays if `is_kept`
    holds for each of its leaves, and is otherwise unknown.
    """
    if is_recursive(typ):
        return ANY
    typ = get_proper_type(typ)
    if _fields(typ) is not None:
        return typ if all(map(is_kept, leaves(typ))) else ANY

    def each(types: Sequence[Type]) -> list[Type]:
        return [map_leaves(x, change, is_kept) for x in types]

    match typ:
        case TupleType(items=items):
            return typ.copy_modified(items=each(items))
        case UnpackType(type=items_type):
            return UnpackType(map_leaves(items_type, change, is_kept))
        case UnionType(items=items):
            return make_simplified_union(each(items))
        case Instance(args=[*keys, item]) if _is_collection(typ):
            return typ.copy_modified(args=[*keys, map_leaves(item, change, is_kept)])
    return change(typ)


def leaves(typ: Type, depth: int = 0) -> Iterator[Type]:
    """All that a tree may hold."""
    if is_recursive(typ) or depth > _MAX_DEPTH:
        yield ANY
        return
    typ = get_proper_type(typ)
    inside = _fields(typ)
    depth += inside is not None
    match typ:
        case _ if inside is not None:
            pass
        case TupleType(items=inside) | UnionType(items=inside):
            pass
        case UnpackType(type=item):
            inside = [item]
        case Instance(args=[*_, item]) if _is_collection(typ):
            inside = [item]
        case _:
            yield typ
    for item in inside or ():
        yield from leaves(item, depth)


def items_of(typ: Type) -> list[Type] | None:
    """The item types of a plain tuple whose length is known."""
    typ = get_proper_type(typ)
    if not isinstance(typ, TupleType) or _fields(typ) is not None:
        return None
    return typ.items if find_unpack_in_list(typ.items) is None else None


def is_tensor(typ: Type) -> bool:
    return as_base(typ, _names.TENSOR) is not None


def is_module(typ: Type) -> bool:
    return as_base(typ, _names.MODULE) is not None


def merged_tape(trees: Sequence[Type], codec: Codec) -> Type:
    """The tape of what is computed from all the tensors in these trees."""
    owned, none = codec.instance(_names.OWNED_TAPE), codec.instance(_names.NONE_TAPE)
    found = [x for tree in trees for x in leaves(tree)]
    tapes = {x.tape for x in map(codec.read_tensor, found) if x} - {none}
    tapes |= {ANY} if any(map(is_any, found)) else set()
    if any(isinstance(get_proper_type(x), UnionType) for x in trees) and tapes:
        return ANY
    return owned if owned in tapes else ANY if len(tapes) > 1 else next(iter(tapes), none)


def _is_collection(typ: Instance) -> bool:
    """Whether it is one of Python's own, whose last type argument is that of its items."""
    is_builtin = typ.type.module_name in ("builtins", "typing", "collections")
    return is_builtin and any(as_base(typ, f"typing.{x}") for x in ("Sequence", "Mapping"))


def _fields(typ: ProperType) -> list[Type] | None:
    """The fields of a record: a dataclass, a named tuple or a typed dict."""
    match typ:
        case TypedDictType():
            return list(typ.items.values())
        case TupleType() if typ.partial_fallback.type.is_named_tuple:
            return typ.items
        case Instance() if not is_module(typ) and (names := dataclass_fields(typ)) is not None:
            return [field_type(typ, name) for name in names]
    return None


def dataclass_fields(record: Instance) -> list[str] | None:
    """The names of the fields, or `None` if it is no dataclass."""
    for base in record.type.mro:
        if "dataclass" in base.metadata:
            return [x["name"] for x in base.metadata["dataclass"].get("attributes", ())]
    return None


def field_type(record: Instance, name: str) -> Type:
    field = getattr(record.type.get(name), "node", None)
    if not isinstance(field, Var) or field.type is None:
        return ANY
    owner = as_base(record, field.info.fullname)
    return expand_type_by_instance(field.type, owner) if owner else ANY
