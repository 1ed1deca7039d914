"""Python's built-in functions on classes, attributes and text."""

import numbers
import re
import types
from collections import abc
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import attributes, comparisons, misuse
from shapegrad._follow.attributes import Property, Super
from shapegrad._follow.calls import METHODS, Model, is_open, models, pure, unknown_result
from shapegrad._follow.conditions import maybe, truth
from shapegrad._follow.foreign import KNOWN, stands_for
from shapegrad._follow.functions import Function
from shapegrad._follow.joins import settled
from shapegrad._follow.paths import Dead, for_each_case
from shapegrad._follow.scopes import Source
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    SCALARS,
    Array,
    Either,
    Opaque,
    Parts,
    Size,
    Stream,
    Unknown,
    is_size,
)
from shapegrad._rules.symbols import Symbolic
from shapegrad.nn._module import Module

_CLASSES = (bool, int, float, complex, str, bytes, tuple, list, dict, set, frozenset, range, slice)
KNOWN |= {f"builtins.{cls.__name__}": cls for cls in (*_CLASSES, type, object)}
_ABSTRACT: dict[str, Any] = {
    f"{home}.{name}": getattr(abc, name)
    for home in ("collections.abc", "typing")
    for name in ("Iterable", "Sequence", "Mapping", "Sized", "Collection", "MutableMapping")
} | {f"numbers.{name}": getattr(numbers, name) for name in ("Number", "Real", "Integral")}
KNOWN |= {"builtins.Ellipsis": ..., "builtins.__debug__": True}


@models(type)
def _asked_type(x: Any) -> Any:
    misuse.doubt_classes(x, Value)  # the class may be compared with an unknown one
    return _type(x)


def _type(x: Any) -> Any:
    x = settled(x)
    if type(x) is Either:
        return for_each_case(_type, x)
    if isinstance(x, Symbolic):
        return int if is_size(x) else float
    if isinstance(x, Opaque | Model | Stream | Source | types.MethodType):
        return unknown_result("type", [x], is_data=False)
    return {Size: int, Parts: tuple}.get(type(x), type(x))


@stands_for("builtins.isinstance")
def _isinstance(x: Any, kinds: Any) -> Any:
    x = settled(x)
    if type(x) is Either:
        return for_each_case(_isinstance, x, kinds)
    if isinstance(kinds, tuple):
        return comparisons.some(_isinstance(x, kind) for kind in kinds)
    if type(x) is Unknown:
        x.is_free = False
        return comparisons.fact(x, ("isinstance", id(kinds)))
    if type(kinds) is Unknown and kinds.name == "numpy.ndarray":
        return type(x) is Array and (x.shape != () or maybe())
    if type(kinds) is Unknown and kinds.name in _ABSTRACT:
        is_known = _type(x) in (*_CLASSES, type(None)) or isinstance(x, Value)
        return issubclass(_type(x), _ABSTRACT[kinds.name]) if is_known else maybe()
    if type(x) is Array and isinstance(kinds, type):
        return not issubclass(kinds, Value | Module | tuple | list | dict | str) and maybe()
    if not isinstance(kinds, type | types.UnionType):
        misuse.doubt_classes(x)
    return _issubclass(_type(x), kinds)


@stands_for("builtins.issubclass")
def _issubclass(cls: Any, kinds: Any) -> Any:
    if not isinstance(cls, type) or not isinstance(kinds, type | types.UnionType):
        return maybe()
    return issubclass(cls, kinds) or (is_open(cls) and maybe())


@stands_for("builtins.callable")
def _callable(x: Any) -> Any:
    return maybe() if isinstance(x, Opaque) else callable(x)


@stands_for("inspect.isfunction")
def _is_function(x: Any) -> Any:
    return maybe() if isinstance(x, Opaque) else type(x) is Function


@stands_for("builtins.getattr")
def _getattr(x: Any, name: Any, default: Any = MISSING) -> Any:
    x = settled(x)
    if Either in (type(x), type(name)):
        return for_each_case(_getattr, x, name, default)
    if not isinstance(name, str):
        return unknown_result("getattr", [name], is_data=False)
    if default is MISSING:
        return attributes.get(x, name)
    found = attributes.find(x, name)
    return default if found is MISSING else found


@stands_for("builtins.hasattr")
def _hasattr(x: Any, name: Any) -> Any:
    if type(x) is Either:
        return for_each_case(_hasattr, x, name)
    if not isinstance(name, str):
        run.doubts_classes |= misuse.is_package(x)
        misuse.doubt_classes(x)
        return maybe()
    if isinstance(x, Opaque):
        return not misuse.package_lacks(x, name) and maybe()
    found = attributes.find(x, name)
    is_unsure = type(found) is Unknown and name not in getattr(x, "__dict__", ())
    return maybe() if is_unsure else found is not MISSING


@stands_for("builtins.setattr")
def _setattr(x: Any, name: Any, value: Any) -> None:
    if isinstance(name, str):
        attributes.put(x, name, value)
    else:
        attributes.put_anywhere(x)


def _set_plainly(x: Any, name: Any, value: Any) -> None:
    attributes.put_plainly(x, name, value) if isinstance(name, str) else attributes.put_anywhere(x)


METHODS[object, "__setattr__"] = METHODS[Module, "__setattr__"] = Model(_set_plainly)
stands_for("builtins.vars")(lambda x: attributes.get(x, "__dict__"))
stands_for("builtins.super")(lambda cls, x: Super(cls, x) if isinstance(x, cls) else run.unknown())
stands_for("builtins.staticmethod")(lambda function: staticmethod(Model.of(function)))
stands_for("builtins.classmethod")(lambda function: classmethod(Model.of(function)))
stands_for("builtins.property")(lambda fget, fset=None: Property(fget, fset))
stands_for("functools.cached_property")(lambda getter: Property(getter, is_cached=True))
METHODS[Property, "setter"] = Model(lambda old, setter: Property(old.getter, setter))
stands_for("builtins.print")(lambda *args, **kwargs: None)
models(bool)(lambda x=False: truth(x))


@stands_for("builtins.exit", "builtins.quit", "sys.exit", "os._exit", "pytest.skip", "pytest.xfail")
def _exit(*args: Any, **kwargs: Any) -> None:
    raise Dead


@models(str)
def _str(x: Any = "") -> Any:
    return str(x) if type(x) in SCALARS else run.unknown("this text is not known", is_data=True)


def _format(template: str, *args: Any, **kwargs: Any) -> Any:
    if re.search(r"\d{3}|:[^}]*\{|\{[^}]*[.\[]", template):  # which could ask for any width
        return run.unknown("this text is not known", is_data=True)
    return pure(template.format, args, kwargs)


METHODS[str, "format"] = Model(_format)
METHODS[str, "format_map"] = Model(lambda *args: run.unknown(is_data=True))
for _function in (ord, chr):
    stands_for(f"builtins.{_function.__name__}")(lambda x, function=_function: pure(function, [x]))
