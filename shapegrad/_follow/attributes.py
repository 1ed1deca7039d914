"""Reading and setting attributes. Nothing private to Python or to the library can be reached."""

import enum
import types
from dataclasses import dataclass
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import foreign, heap, library, misuse, sequences
from shapegrad._follow.calls import METHODS, Model, call, facts_of, forget, is_open, is_users
from shapegrad._follow.classes import annotated
from shapegrad._follow.functions import Function
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.provenance import as_tensor
from shapegrad._follow.scopes import Source
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    OTHERS,
    Array,
    AttributeDict,
    Either,
    Opaque,
    Parts,
    Unknown,
)
from shapegrad._rules.errors import ShapegradError
from shapegrad._rules.symbols import Symbolic
from shapegrad._tensor.tensor import Tensor
from shapegrad.distributions import Distribution
from shapegrad.nn._module import Module, _check_plain_attribute
from shapegrad.optim import Optimizer

# In place of a real property, by a class and a name.
PROPERTIES: dict[tuple[type, str], Model] = {}

_SPECIAL = {"__init__", "__call__", "__len__", "__iter__", "__getitem__", "__setitem__"}
_SPECIAL |= {"__enter__", "__exit__", "__contains__", "_fields", "_replace", "_asdict"}
# No array, list or table has these methods, so what they are called on is a tensor.
_OF_TENSORS = {"relu", "gelu", "silu", "sigmoid", "softmax", "log_softmax", "unsqueeze", "permute"}
_OF_TENSORS |= {"retaped", "masked_fill", "realize", "leaky_relu", "one_hot", "topk", "trace"}
_MOSTLY_OF_TENSORS = {"reshape", "transpose", "flatten", "squeeze", "matmul", "gather", "backward"}


@dataclass
class Super:
    after: type
    receiver: Any


@dataclass
class Property:
    getter: Any
    setter: Any = None
    is_cached: bool = False


def get(x: Any, name: str, is_called: bool = False, error: type[Exception] = AttributeError) -> Any:
    if (found := find(x, name)) is not MISSING:
        return found
    if message := misuse.absence(settled(x), name, is_called):
        return misuse.report(error(message), "attr-defined")
    if isinstance(x, Value):
        run.count_unchecked(run.cause(f"this may be no tensor, as a tensor has no {name}"))
    return fail(error(f"there is no attribute {name}"))


def method(x: Any, name: str) -> Any:
    """An attribute that is about to be called."""
    if (
        type(x) is Unknown
        and name != "astype"
        and isinstance(getattr(Tensor, name, None), types.FunctionType)
    ):
        is_argument = x.is_free and "." not in x.name and not hasattr(str, name)
        is_tensor = name in _OF_TENSORS or "tensor" in x.memo or is_argument
        if is_tensor and not x.is_data and (x.is_free or not x.name) and name[0] != "_":
            x = as_tensor(x)
        elif not x.is_data and not x.name and name in _MOSTLY_OF_TENSORS:
            run.count_unchecked(x.cause)
    if name in ("size", "shape") and misuse.is_surely_tensor(x):
        message = f"{name}: it is not a method: write x.shape, or x.shape[axis] for one axis"
        return misuse.report(TypeError(message), "operator")
    return get(x, name, is_called=True)


def find(x: Any, name: str) -> Any:
    """The attribute, or `MISSING`."""
    x = settled(x)
    if isinstance(x, Opaque):
        return _of_opaque(x, name)
    if type(x) is Source:
        return _of_module(x, name)
    if isinstance(x, Model):
        return x.attributes[name] if name in x.attributes else run.unknown()
    if type(x) is Super:
        cls = x.receiver if isinstance(x.receiver, type) else type(x.receiver)
        found = _in_classes(cls.__mro__[cls.__mro__.index(x.after) + 1 :], name)
        is_unsure = is_open(cls) and not isinstance(found, Model | Property)
        return (
            run.unknown("a base class is not known")
            if is_unsure
            else _bound(found, x.receiver, name)
        )
    if isinstance(x, type):
        return _of_class(x, name)
    if isinstance(x, Symbolic | types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return run.unknown(is_data=isinstance(x, Symbolic))
    return _of_instance(x, name)


def _of_opaque(x: Any, name: str) -> Any:
    if type(x) is Unknown:
        if name == "shape" and not x.is_data and (x.is_free or "tensor" in x.memo):
            return find(as_tensor(x), name)
        return MISSING if misuse.package_lacks(x, name) else foreign.member(x, name)
    if type(x) is Either:
        is_method = isinstance(getattr(Tensor, name, None), types.FunctionType) and name[0] != "_"
        if (is_method or name == "at") and all(type(y) is Tensor for y in options_of(x)):
            return getattr(Tensor, name).__get__(x)
        return for_each_case(lambda option: get(option, name), x)
    if type(x) is Array and (model := PROPERTIES.get((Array, name))):
        return model(x)
    if type(x) is Array and (model := METHODS.get((Array, name))):
        return types.MethodType(model, x)
    return Unknown(x.cause if type(x) is Array else run.unknown().cause, "numpy.ndarray")


def _of_module(source: Source, name: str) -> Any:
    if name in source.names:
        return source.names[name]
    if source.is_package:
        return source.load(source, f"{source.name}.{name}", 0)
    return run.unknown(f"{source.name} has no {name}")


def _of_class(cls: type, name: str) -> Any:
    if name in ("__name__", "__qualname__"):
        return cls.__name__
    if name == "__annotations__" and is_users(cls):
        return heap.new({field: run.unknown() for field, _ in annotated(facts_of(cls)[0].node)})
    if isinstance(cls, enum.EnumType) and name in cls.__members__:
        return cls.__members__[name]
    if model := foreign.KNOWN.get(f"builtins.{cls.__name__}.{name}"):
        return model
    found = _in_classes(cls.__mro__, name)
    if isinstance(found, staticmethod | classmethod):
        return _bound(found, cls, name)
    return run.unknown("a base class is not known") if found is MISSING and is_open(cls) else found


def _of_instance(x: Any, name: str) -> Any:
    cls = type(x)
    own = getattr(x, "__dict__", {}) if name[0] != "_" or _is_plain_object(x) else {}
    if name in own:
        return own[name]
    if OTHERS in own and not isinstance(
        _in_classes(cls.__mro__, name), Model | Property | types.FunctionType
    ):
        return foreign.member(own[OTHERS], name)
    if name == "shape" and isinstance(x, Value):
        run.shape_reads += 1
        return Parts(map(sequences.axis, x._spec.shape))
    if name == "__class__":
        misuse.doubt_classes(x, Value)
        return cls
    if name == "__dict__" and _is_plain_object(x):
        return vars(x)
    for base in cls.__mro__:
        if model := PROPERTIES.get((base, name)):
            return model(x)
    found = _in_classes(cls.__mro__, name)
    if found is not MISSING:
        return _bound(found, x, name)
    if cls is AttributeDict:
        return x[name] if name in x else run.unknown(f"the setting {name} is not known")
    if (fallback := hook(cls, "__getattr__")) is not None:
        return call(fallback, [x, name])
    return run.unknown("a base class is not known") if is_open(cls) else MISSING


def _is_plain_object(x: Any) -> bool:
    return is_users(type(x)) or isinstance(x, types.SimpleNamespace)


def hook(cls: type, name: str) -> Any:
    """A special method of the user's that is kept out of the real class, or `None`."""
    return next((facts.hooks[name] for facts in facts_of(cls) if name in facts.hooks), None)


def _in_classes(classes: tuple[type, ...], name: str) -> Any:
    for cls in classes:
        facts = vars(cls).get("__followed__")
        if facts and name in facts.hooks:
            return facts.hooks[name]
        if (cls, name) in METHODS and name not in vars(cls):
            return METHODS[cls, name]
        if name in vars(cls):
            found = vars(cls)[name]
            is_public = name[0] != "_" or name in _SPECIAL or (facts and name[-2:] != "__")
            if is_public or isinstance(found, Model | Property):
                return found
            return METHODS.get((cls, name)) or run.unknown(f"{name} is not followed")
    return MISSING


def _bound(found: Any, x: Any, name: str) -> Any:
    if type(found) is Property:
        value = call(found.getter, [x])
        if found.is_cached:
            heap.assign(vars(x), name, value)
        return value
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return types.MethodType(found.__func__, x if isinstance(x, type) else type(x))
    if isinstance(found, Model | types.FunctionType):
        return found.__get__(x, type(x))
    if isinstance(found, property) and isinstance(x, Distribution) and name[-5:] != "shape":
        return library.apply(found.fget, [x])  # type: ignore[arg-type]
    if isinstance(found, property) and isinstance(x, Value):
        is_operation = name in ("T", "real", "imag")
        return library.apply(found.fget, [x]) if is_operation else getattr(x, name)  # type: ignore[arg-type]
    if isinstance(found, Opaque | type) or is_users(type(found)) or not hasattr(found, "__get__"):
        is_descriptor = is_users(type(found)) and hook(type(found), "__get__")
        return run.unknown("a descriptor is not followed") if is_descriptor else found
    try:
        return found.__get__(x, type(x))
    except Exception:
        return run.unknown(f"{name} is not known")


def put(x: Any, name: str, value: Any) -> None:
    """`x.name = value`."""
    x = settled(x)
    if type(x) is Either:
        for_each_case(lambda option: put(option, name, value), x)
    elif isinstance(x, Opaque | type) or (setter := hook(type(x), "__setattr__")) is None:
        put_plainly(x, name, value)
    else:
        call(setter, [x, name, value])


def put_plainly(x: Any, name: str, value: Any) -> None:
    if name == "requires_grad":
        run.doubts_freezing |= bool(run.summaries) or type(x) is Unknown
        # New hashes make a loop take every turn.
        run.shapes_hash = run.calls_hash = hash((run.shapes_hash, id(x)))
    if type(x) is Unknown:
        foreign.set_member(x, name, value)
    elif type(x) is Array:
        heap.put(Kind.FIELD, x, "shape", None)
    elif type(x) is AttributeDict:
        heap.put(Kind.ITEM, x, name, value)
    elif type(x) is Source:
        heap.assign(x.names, name, value)
    elif type(x) is Function:
        heap.assign(x.attributes, name, value)
    elif isinstance(x, type):
        if is_users(x) and name[:2] != "__":
            heap.put(Kind.FIELD, x, name, value)
        run.doubts_classes |= not is_users(x)
    elif isinstance(x, Value):
        if name == "requires_grad" and x._status.is_parameter:
            heap.will_change(Kind.FIELD, x, "_status")
            x.requires_grad = value is True  # type: ignore[attr-defined]
    elif type(found := _in_classes(type(x).__mro__, name)) is Property and found.setter:
        call(found.setter, [x, value])
    elif name == "__class__" and is_users(type(x)) and isinstance(value, type) and is_users(value):
        heap.put(Kind.FIELD, x, name, value)
    elif _is_plain_object(x) or (isinstance(x, Module) and name[0] != "_"):
        if is_users(type(found)) and hook(type(found), "__set__"):
            value = run.unknown("a descriptor is not followed")
        if isinstance(x, Module) and type(value) is Tensor:
            _check_attribute(x, name, value)
        if hasattr(x, "__dict__"):
            heap.assign(
                vars(x), name, False if name == "training" and isinstance(value, Opaque) else value
            )
    elif isinstance(x, Optimizer):
        run.doubts_classes |= found is MISSING


def put_anywhere(x: Any) -> None:
    """Sets an attribute whose name is not known."""
    cause = run.cause("an attribute is set by a name that is not known")
    forget(x, cause)
    run.doubts_classes |= misuse.is_package(x) or (isinstance(x, type) and not is_users(x))
    if _is_plain_object(x):
        heap.assign(vars(x), OTHERS, Unknown(cause, is_stable=True))


def _check_attribute(module: Module, name: str, value: Any) -> None:
    try:
        _check_plain_attribute(module, name, value)
    except ShapegradError as error:
        library.refuse(error, [])
    except TypeError as error:
        fail(error)
