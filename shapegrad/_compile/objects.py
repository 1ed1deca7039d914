"""For each kind of object that a survey reaches: the places in it, and where it leads."""

from __future__ import annotations

import abc
import dataclasses
import functools
import gc
import operator
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Set
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any

import numpy as np

from shapegrad._compile import kinds, streams
from shapegrad._compile.names import ANY, ITEM_UPDATE, LENGTH, UPDATE
from shapegrad._compile.places import Contents, Item, Keys, class_attribute, refiller
from shapegrad._homes import HOMES
from shapegrad._tensor.gradients import Gradients
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module
from shapegrad.nn._state import Parameter
from shapegrad.optim._optimizer import Group, Optimizer

if TYPE_CHECKING:
    from shapegrad._compile.survey import Survey

_LOGS = (list, deque, set, dict, defaultdict, OrderedDict, Counter)
_ADDS = {"append", "appendleft", "extend", "insert", "add", "update", ITEM_UPDATE}  # give nothing
_LAYOUT = {LENGTH, "shape", "ndim", "size", "dtype"}
_CALLED_BY_US: dict[type, set[str]] = {
    Module: {name for name in dir(Module) if not kinds.is_special(name)},
    Optimizer: {"initial_state", "update"},
}
# An optimizer tells a capture when it depends on these, also where its class is the user's.
_OPTIMIZER_STATE = {"_lr", "_states", "_steps"}
# Special names that Python never looks up by itself, so they count only where code names them.
_BOOKKEEPING = {"__dict__", "__weakref__", "__wrapped__", "__orig_class__", "__replace__"}
_BOOKKEEPING |= {"__annotate__", "__annotate_func__"}
_DESCRIPTIONS = {"__name__", "__qualname__", "__doc__", "__defaults__", "__kwdefaults__"}
_READ_WHOLE = ("numpy", "shapegrad.distributions")  # their objects, by code that is not looked into
_CACHED = type(functools.cache(int))


def visit(survey: Survey, x: Any, uses: Set[str], name: str, is_first: bool) -> None:
    """For namespaces, arrays and containers, the `uses` matter. Others are visited only once."""
    kind = type(x)
    if kind is ModuleType or kind is SimpleNamespace:
        _namespace(survey, x, uses, name)
    elif kind is np.ndarray or kind is bytearray:
        _array(survey, x, uses, name)
    elif kind in _LOGS and uses <= {LENGTH}:
        survey.note(Item(_length, x, None, name))
    elif kind in _LOGS:
        if not (survey.looks_ahead and _is_only_added_to(x, uses)):
            _object(survey, x, name)
    elif is_first:
        _object(survey, x, name)


def _is_only_added_to(log: Any, uses: Set[str]) -> bool:
    values = log.values() if isinstance(log, dict) else log
    return uses <= _ADDS and (ITEM_UPDATE not in uses or all(map(kinds.is_constant, values)))


def _object(survey: Survey, x: Any, name: str) -> None:
    kind = type(x)
    if issubclass(kind, Tensor):
        _tensor(survey, x, name)
    elif kind is Gradients:
        _gradients(survey, x, name)
    elif kind is FunctionType:
        _function(survey, x, name)
    elif issubclass(kind, type):
        _class(survey, x, name)
    elif streams.is_random(x) or streams.is_iterator(x):
        _stream(survey, x, name)
    elif kind is _CACHED:
        survey.follow(name, survey.note(Contents(_cached, x, name)).value)
        _attributes(survey, x, name)
    elif kinds.is_alias(x):
        survey.follow(
            name, [getattr(x, part, ()) for part in ("__origin__", "__args__", "__metadata__")]
        )
    elif kind in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
        survey.follow(name, x.__reduce__())
    elif kinds.is_native_function(x):
        _native_function(survey, x, name)
    elif not kinds.hides_state(kind):
        _parts(survey, x, name)
        if not kinds.is_native(kind) and kind not in kinds.PARTS:
            _instance(survey, x, name)
        elif kind.__dictoffset__ and kind is not functools.cached_property:  # which has a lock
            _attributes(survey, x, name)
    elif not (survey.looks_ahead and callable(x)):
        survey.add_doubt(f"through {name} it reaches a {kind.__name__}, which cannot be watched")


# Data


def _namespace(survey: Survey, x: object, uses: Set[str], name: str) -> None:
    """Visits a module or a namespace. It has no methods, so only the attributes that the code takes
    directly from it count."""
    own = vars(x)
    if type(x) is ModuleType and own.get("__name__") in HOMES:
        dir(x)  # which loads its names, so that no import runs in a capture
    elif type(x) is ModuleType and "__getattr__" in own:
        survey.follow(name, [own["__getattr__"]])
    if uses.isdisjoint({ANY, UPDATE, *kinds.REFLECTIVE_ATTRIBUTES}):
        for key in uses & survey.attributes.keys():
            survey.take(Item(dict.get, own, key, key))
    else:  # `==` and `repr` read all of a `SimpleNamespace`
        _attributes(survey, x, name, is_whole=type(x) is SimpleNamespace)


def _array(survey: Survey, x: Any, uses: Set[str], name: str) -> None:
    survey.note(Item(_layout, x, None, name))
    if uses <= _LAYOUT or id(x) in survey.refills:
        return
    array = np.asarray(x)
    if array.dtype.hasobject or "base" in uses:
        survey.add_doubt(f"it reads {name}, a NumPy array that leads to other objects")
    elif survey.afford(name, nbytes=array.nbytes):
        values = survey.note(Item(_bytes, x, None, name)).value
        survey.refills[id(x)] = functools.partial(_refill_array, x, values)


def _parts(survey: Survey, x: Any, name: str) -> None:
    """What an instance of a built-in type holds, apart from attributes."""
    kind = type(x)
    for base, parts in kinds.PARTS.items():
        if issubclass(kind, base):
            survey.follow(name, [getattr(x, part) for part in parts])
    if issubclass(kind, defaultdict):
        survey.use(Item(getattr, x, "default_factory", name))
    container: Any = next((base for base in kinds.ITERATORS if issubclass(kind, base)), None)
    if container and id(x) not in survey.refills and survey.afford(name, container.__len__(x)):
        survey.refills[id(x)] = refiller(x)
        for read in kinds.ITERATORS[container]:
            is_fixed = container in (tuple, frozenset)
            survey.follow(name, read(x) if is_fixed else survey.note(Contents(read, x, name)).value)


def _tensor(survey: Survey, x: Any, name: str) -> None:
    survey.objects[id(x._array)] = x._array
    if isinstance(x, Parameter):
        survey.note(Item(getattr, x, "_status", name))
    if not kinds.is_ours(type(x)):
        _instance(survey, x, name)


def _gradients(survey: Survey, x: Gradients, name: str) -> None:
    survey.note(Item(getattr, x._store, "stats", name))
    slots = survey.note(Item(getattr, x._store, "slots", name)).value
    survey.refills.setdefault(id(slots), refiller(slots))
    for slot in survey.note(Contents(dict.values, slots, name)).value:
        survey.use(Item(getattr, slot, "value", name))
        if (rows := survey.note(Item(getattr, slot, "rows", name)).value) is not None:
            survey.follow(name, [getattr(rows, x.name) for x in dataclasses.fields(rows)[1:]])


def _stream(survey: Survey, x: object, name: str) -> None:
    if survey.has_entered_foreign_code or not streams.is_random(x):
        survey.add_doubt(f"it reads {name}, which changes as it is read")
    if not survey.has_entered_foreign_code:  # or it may be a library's own, and no mistake
        survey.streams.append(streams.Stream.of(x, name))


# Code


def _function(survey: Survey, function: FunctionType, name: str) -> None:
    package = kinds.package_of(function.__globals__)
    if package not in kinds.TRUSTED_PACKAGES:
        _attributes(survey, function, name)
    if package == "shapegrad":  # it reads none of the user's state but what it was given
        cells = (Item(getattr, x, "cell_contents", name) for x in function.__closure__ or ())
        survey.follow(name, [cell.now() for cell in cells])
        if function.__name__ == "get_num_threads":
            survey.add_doubt("it reads the number of threads")
    elif package in kinds.TRUSTED_PACKAGES:
        _trust(survey, function, function.__globals__["__name__"])
    else:
        survey.add_owner(
            _DESCRIPTIONS, lambda key: Item(getattr, function, key, key), unlisted=_DESCRIPTIONS
        )
        survey.add_function(function)


def _native_function(survey: Survey, x: Any, name: str) -> None:
    """A function, a method that is bound to its object, or one that belongs to a class."""
    owner = getattr(x, "__self__", None)
    is_bound = type(x) in (BuiltinFunctionType, MethodWrapperType) or streams.is_random(owner)
    if is_bound and owner is not None and type(owner) is not ModuleType:
        survey.follow(name, [owner])
    else:
        _trust(survey, x, str(getattr(getattr(x, "__objclass__", x), "__module__", None)))


def _trust(survey: Survey, x: object, module: str) -> None:
    """Code that is not looked into must be known to read its arguments alone."""
    name = getattr(x, "__name__", "")
    if any(x is known for known in kinds.REFLECTIVE):
        survey.take_all()
    elif module == "_abc":  # `isinstance` changes when a class is registered
        survey.note(Item(_registrations, None, None, "the subclasses of an abstract class"))
    elif not kinds.is_pure(module, name) and not survey.looks_ahead:
        survey.add_doubt(f"it uses {module}.{name}, which may read state that cannot be watched")


# Classes and their instances


def _class(survey: Survey, cls: type, name: str) -> None:
    own = vars(cls)
    if kinds.is_native(cls) or kinds.module_of(cls) in kinds.INERT_MODULES:
        return _trust(survey, cls, kinds.module_of(cls))
    if own.get("_is_runtime_protocol"):  # `isinstance` looks for its members
        survey.take_all()
    unlisted = {x for x in own if kinds.is_special(x)}
    if kinds.is_ours(cls):  # the user may replace a method
        survey.follow(name, cls.__bases__)
        names, always = {x for x in own if x[0] != "_" or x == "__call__"}, {"__call__"}
    else:
        survey.follow(name, [type(cls), *survey.note(Item(getattr, cls, "__mro__", name)).value])
        survey.note_keys(Keys(vars, cls, name))
        survey.add_owner({"__name__", "__qualname__"}, lambda key: Item(getattr, cls, key, key))
        methods = {x for x in own if kinds.is_special(x) and kinds.is_code(own[x])} - _BOOKKEEPING
        names = own.keys() - {"__dict__", "__weakref__"}
        always = methods.union(*(x for base, x in _CALLED_BY_US.items() if issubclass(cls, base)))
    return survey.add_owner(
        names, lambda key: Item(class_attribute, cls, key, key), always, unlisted
    )


def _instance(survey: Survey, x: Any, name: str) -> None:
    cls = type(x)
    if any("__getattribute__" in vars(c) for c in cls.__mro__ if not kinds.is_native(c)):
        return survey.add_doubt(f"it reads {name}, whose class defines __getattribute__")
    survey.follow(name, [cls])
    is_ours, is_module = kinds.is_ours(cls), issubclass(cls, Module)
    if issubclass(cls, Optimizer | Group):
        # It tells a capture what else it depends on, and a replay calls its schedule anew.
        survey.optimizers.append(x)
        survey.follow(name, [*x._sources, *getattr(x, "_groups", ()), x._lr])
    if is_ours and hasattr(x, "__wrapped__"):  # it is compiled itself
        survey.follow(name, [x.__wrapped__])
        is_module = False

    # A layer of the library reads all its attributes, and other modules are searched for layers.
    is_layer = is_module and any(kinds.is_ours(c) and c is not Module for c in cls.__mro__)
    if is_module:
        survey.use(Item(getattr, x, "training", "training"))
    if is_module and not is_layer:
        survey.follow(name, survey.note(Contents(_children, x, name)).value)
    if not is_ours:
        survey.note(Item(getattr, x, "__class__", name))
    # Code that is not looked into reads these, as it does a layer.
    is_whole = is_layer or issubclass(cls, SimpleNamespace)
    is_whole |= any(kinds.module_of(c).startswith(_READ_WHOLE) for c in cls.__mro__)
    members = (item for c in cls.__mro__ if not kinds.is_ours(c) for item in vars(c).items())
    slots = {k for k, v in members if type(v) is MemberDescriptorType and not kinds.is_special(k)}
    if slots:
        survey.add_owner(slots, lambda key: Item(getattr, x, key, key))
    return _attributes(survey, x, name, is_whole) if cls.__dictoffset__ else None


def _attributes(survey: Survey, x: object, name: str, is_whole: bool = False) -> None:
    own = survey.note(Item(getattr, x, "__dict__", name)).value
    ignored = "training" if issubclass(type(x), Module) else None
    names = {*survey.note_keys(Keys(iter, own, name, ignored=ignored), is_whole).value}
    special = {*filter(kinds.is_special, names)}
    always, unlisted = names if is_whole else special - _BOOKKEEPING, special
    if type(x) is ModuleType:
        always = set()
        if kinds.package_of(own) == "shapegrad":  # its functions read no state of the user's
            survey.note(Contents(dict.values, own, name))
            unlisted = names
    elif not is_whole and kinds.is_ours(type(x)):
        unlisted = {key for key in names if str(key).startswith("_") or key == "captures"}
    elif issubclass(type(x), Optimizer):
        unlisted = special | _OPTIMIZER_STATE
    survey.add_owner(names, lambda key: Item(dict.get, own, key, key), always, unlisted)


# How to read what is no variable or attribute


def _registrations(owner: None, key: None, default: object) -> object:
    return abc.get_cache_token()


def _length(owner: Any, key: None, default: object) -> int:
    return len(owner)


def _layout(owner: Any, key: None, default: object) -> object:
    array = np.asarray(owner)
    return array.shape, array.dtype, array.dtype.names, array.flags.writeable


def _bytes(owner: Any, key: None, default: object) -> bytes:
    return np.asarray(owner).tobytes()


def _refill_array(owner: Any, values: bytes) -> None:
    if isinstance(owner, bytearray):
        owner[:] = values
    elif owner.flags.writeable:
        owner.flat = np.frombuffer(values, owner.dtype)


def _children(module: Module) -> Iterator[object]:
    for name, child in module._find(nested=False):
        yield sys.intern(name)
        yield child


def _cached(function: Any) -> list[object]:
    """What `functools.cache` holds, which only the garbage collector can list: its function, and
    a dict of its results. A bounded cache has its keys and results apart, and a dict of links."""
    held = (x for x in gc.get_referents(function) if x is not vars(function) and x is not _CACHED)
    if function.cache_parameters()["maxsize"] is None:
        return list(held)
    return [x for x in held if type(x) is not dict or not any(map(_is_link, x.values()))]


def _is_link(x: object) -> bool:
    return type(x).__name__ == "_lru_list_elem"
