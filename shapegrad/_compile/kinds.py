"""The kinds of object that a guard understands. Anything that is not listed here is in doubt."""

import datetime
import functools
import operator
import re
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Protocol

import numpy as np

from shapegrad._core.status import Status

_SCALARS = {bool, int, float, complex, str, bytes, range, types.NoneType, types.EllipsisType}
_SCALARS |= {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
SCALARS = frozenset(_SCALARS)

# What never changes, and leads to nothing that does.
_INERT = SCALARS | {object, Status, re.Pattern, types.CodeType, types.NotImplementedType}
_INERT |= {datetime.date, datetime.datetime, datetime.timedelta, datetime.time, types.UnionType}
_INERT |= {types.MemberDescriptorType, np.ufunc}
# Their functions are not looked into, though they are written in Python.
TRUSTED_PACKAGES = {"numpy", "einops", "re", "fnmatch", "typing", "typing_extensions"}
INERT_MODULES = {"typing", "typing_extensions", "_abc"}

# How to iterate each container without running the code of a subclass, the more special first.
ITERATORS: dict[type, tuple[Callable[[Any], Iterable[object]], ...]] = {
    OrderedDict: (OrderedDict.keys, OrderedDict.values),
    dict: (dict.keys, dict.values),
    **{kind: (kind.__iter__,) for kind in (list, deque, set, frozenset, tuple)},
}

# The attributes that never change, through which these lead to other objects.
PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset", "fdel"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_BASES: set[object] = {*_INERT, *ITERATORS, *PARTS, defaultdict, types.SimpleNamespace}
_BASES |= {Generic, Protocol, type, types.FunctionType, types.ModuleType}

# These read attributes that no bytecode names.
REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, dir, operator.attrgetter)
REFLECTIVE += (operator.methodcaller,)
REFLECTIVE_ATTRIBUTES = {"__dict__", "__getattribute__", "__getstate__"}
# These lead into the interpreter's own state.
INTROSPECTIVE_ATTRIBUTES = {"__globals__", "__closure__", "__builtins__", "__subclasses__"}
INTROSPECTIVE_ATTRIBUTES |= {"tb_frame", "gi_frame", "cr_frame", "cache_info", "cache_clear"}
INTROSPECTIVE_ATTRIBUTES |= {"__annotations__"}  # which are computed on demand since Python 3.14

_PURE_MODULES = {"builtins", "math", "cmath", "itertools", "operator", "_operator", "functools"}
_PURE_MODULES |= {"_functools", "collections", "_collections", "types", "_bisect", "_heapq"}
_PURE_MODULES |= {"_warnings", "re", "fnmatch", *INERT_MODULES}
_IMPURE = {"input", "eval", "exec", "globals", "locals", "__import__", "breakpoint"}
_IMPURE_IN_NUMPY = re.compile("load|save|file|fromregex|genfrom|memmap|datetime|^[gs]et")
_IS_IMMUTABLE_TYPE = 1 << 8  # of a class's flags. No class that Python code defines has it.


def is_constant(x: object) -> bool:
    """Whether an equal value would do as well, so that it can be written again on each call."""
    return (
        type(x) in SCALARS or type(x) is Status or (type(x) is tuple and all(map(is_constant, x)))
    )


def is_inert(x: object) -> bool:
    kind = type(x)
    if kind in _INERT or issubclass(kind, np.dtype):
        return True
    if module_of(kind) in INERT_MODULES:
        return not (is_alias(x) or isinstance(x, type))  # a user's protocol has its metaclass there
    return kind.__name__ == "_tuplegetter"  # a field of a named tuple


def is_alias(x: object) -> bool:
    """Whether it is a generic alias such as `Block[int]`, which forwards attributes to its
    class."""
    is_typing = type(x) is types.GenericAlias or module_of(type(x)) in INERT_MODULES
    return is_typing and not isinstance(x, type) and hasattr(x, "__origin__")


def module_of(cls: type) -> str:
    return str(cls.__module__)  # which is a descriptor in a few native classes


def is_native(cls: type) -> bool:
    return bool(cls.__flags__ & _IS_IMMUTABLE_TYPE)


def is_special(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def is_code(x: object) -> bool:
    return callable(x) or hasattr(type(x), "__get__")


def is_native_function(x: object) -> bool:
    kind = type(x)
    is_known = is_native(kind) and module_of(kind) in ("builtins", "numpy")
    return is_known and kind not in PARTS and is_code(x)


def hides_state(cls: type) -> bool:
    """Whether its instances hold something in native code, where it cannot be watched."""
    return any(
        is_native(base) and base not in _BASES and not issubclass(base, tuple)
        for base in cls.__mro__
    )


def is_pure(module: str, name: str) -> bool:
    """Whether a native function or class, or a trusted package's, reads its arguments alone."""
    if module.partition(".")[0] == "numpy":
        return not module.startswith("numpy.random") and not _IMPURE_IN_NUMPY.search(name)
    if module.partition(".")[0] == "einops":  # which only caches what it has parsed
        return True
    return module in _PURE_MODULES and name not in _IMPURE


def package_of(namespace: Mapping[str, object]) -> str:
    """The top-level package that owns the globals of a module, a function or a frame."""
    return str(namespace.get("__name__")).partition(".")[0]


def is_ours(cls: type) -> bool:
    return module_of(cls).startswith("shapegrad.")


def is_standard(namespace: Mapping[str, object]) -> bool:
    """Whether it belongs to Python itself, to einops, or to a library that our own code calls."""
    package = package_of(namespace)
    is_pythons = package in sys.stdlib_module_names and package != "__main__"
    is_pythons |= package.startswith("namedtuple_")  # what `namedtuple` generates
    return is_pythons or package in ("numpy", "einops", "typing_extensions")


def is_foreign(namespace: Mapping[str, object]) -> bool:
    """Whether it belongs to Python, or to an installed module that does not import shapegrad."""
    if not re.search("(site|dist)-packages", str(namespace.get("__file__"))):
        return is_standard(namespace)
    modules = (x for x in list(namespace.values()) if isinstance(x, types.ModuleType))
    return all(package_of(vars(module)) != "shapegrad" for module in modules)
