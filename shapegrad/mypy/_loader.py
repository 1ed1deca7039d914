"""The hook for `sg.data.Loader`, whose batches are like its dataset's items, with a first axis."""

from dataclasses import replace

from mypy.plugin import AttributeContext
from mypy.subtypes import find_member, is_subtype
from mypy.typeops import make_simplified_union
from mypy.types import (
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypedDictType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from shapegrad._rules.dtypes import DType
from shapegrad._rules.symbols import DYN
from shapegrad.mypy import _names
from shapegrad.mypy._arrays import ARRAY, scalar_dtype, stated_dtype
from shapegrad.mypy._call import Call, Hook, NotUnderstood
from shapegrad.mypy._codec import ANY, Codec, Static, as_base, is_recursive, number_of, read_shape
from shapegrad.mypy._joins import widened
from shapegrad.mypy._patterns import Pattern, Run, joined
from shapegrad.mypy._trees import dataclass_fields, field_type


def _loader(call: Call) -> Type:
    dataset = call.given("dataset")
    if dataset is None or call.given("collate") is not None:
        raise NotUnderstood  # mypy takes the batch from the result of `collate`
    return call.codec.instance(_names.LOADER, _stacked(_item(dataset, call.codec), call.codec))


def field(ctx: AttributeContext, name: str, codec: Codec) -> Type:
    """An attribute of a batch of dataclasses or named tuples."""
    batch = get_proper_type(ctx.type)
    stacked = as_base(_as_instance(batch) or ANY, _names.STACKED)
    record = _as_instance(get_proper_type(stacked.args[0])) if stacked else None
    if record is None or name not in _field_names(record):
        return ctx.default_attr_type
    return _stacked(field_type(record, name), codec)


def _item(dataset: ProperType, codec: Codec) -> Type:
    """What an int picks from the dataset."""
    if isinstance(dataset, UnionType):
        return make_simplified_union([_item(get_proper_type(x), codec) for x in dataset.items])
    if (x := codec.read_tensor(dataset)) is not None:
        has_rows = x.shape.items and not isinstance(x.shape.items[0], Run)
        rest = x.shape.items[1:] if has_rows else (Run(),)
        return codec.write_tensor(replace(x, shape=Pattern(rest)))
    instance = _as_instance(dataset)
    method = get_proper_type(instance and find_member("__getitem__", instance, instance))
    if not isinstance(method, FunctionLike) or as_base(dataset, ARRAY):
        return ANY
    index = codec.instance("builtins.int")
    fitting = (x for x in method.items if x.arg_types and is_subtype(index, x.arg_types[0]))
    return next((ANY if x.variables else x.ret_type for x in fitting), ANY)


def _stacked(item: Type, codec: Codec) -> Type:
    """The type of a batch of these items."""
    if is_recursive(item):
        return ANY
    item = widened(get_proper_type(item))
    if (x := _as_tensor(item, codec)) is not None:
        shape = joined(Pattern((DYN,)), x.shape)
        return codec.write_tensor(replace(x, shape=shape, tape=codec.instance(_names.NONE_TAPE)))
    any_tuple = codec.instance("builtins.tuple", ANY)
    match item:
        case NoneType():
            return item
        case LiteralType(fallback=fallback):
            return _stacked(fallback, codec)
        case UnionType(items=options):
            # The type of `dict[str, Tensor | int]` does not say which key has which.
            found = {_stacked(x, codec) for x in options}
            return found.pop() if len(found) == 1 else ANY
        case UnpackType(type=items):
            return UnpackType(_stacked(as_base(items, "builtins.tuple") or any_tuple, codec))
        case TupleType(items=items, partial_fallback=fallback):
            is_named = fallback.type.is_named_tuple
            kind = codec.instance(_names.STACKED, item) if is_named else any_tuple
            return TupleType([_stacked(x, codec) for x in items], kind)
        case TypedDictType():
            fields = [_stacked(x, codec) for x in item.items.values()]
            return item.copy_modified(item_types=fields, fallback=item.create_anonymous_fallback())
        case Instance() if _field_names(item):
            return codec.instance(_names.STACKED, item)
        case Instance() if as_base(item, "builtins.str") or as_base(item, "builtins.bytes"):
            return codec.instance("builtins.list", item.copy_modified(last_known_value=None))
        case Instance(args=[*keys, value]) if item.type.fullname in _COLLECTIONS:
            return item.copy_modified(args=[*keys, _stacked(value, codec)])
    return ANY


_COLLECTIONS = {"builtins.tuple", "builtins.list", "builtins.dict", "typing.Mapping"}
_COLLECTIONS |= {"collections.OrderedDict", "collections.defaultdict"}


def _as_tensor(item: ProperType, codec: Codec) -> Static | None:
    """What `sg.tensor` would make of it."""
    if (x := codec.read_tensor(item)) is not None:
        return x
    cpu = codec.instance(_names.CPU)
    if array := as_base(item, ARRAY):
        return Static(read_shape(array.args[0]), stated_dtype(array), cpu, ANY)
    dtype: type[DType]
    if as_base(item, "numpy.number"):
        dtype = scalar_dtype(item)
    elif (number := number_of(item)) is not None:
        dtype = number.dtype
    else:
        return None
    return Static(Pattern(()), dtype, cpu, ANY)


def _as_instance(typ: ProperType) -> Instance | None:
    if isinstance(typ, TypeVarType):
        return _as_instance(get_proper_type(typ.upper_bound))
    if isinstance(typ, TupleType):
        return typ.partial_fallback
    return typ if isinstance(typ, Instance) else None


def _field_names(record: Instance) -> list[str]:
    for base in record.type.mro:
        if "namedtuple" in base.metadata:
            return list(base.metadata["namedtuple"]["fields"])
    return dataclass_fields(record) or []


HOOKS: dict[str, Hook] = {_names.LOADER: _loader}
