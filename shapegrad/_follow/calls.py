"""Calling a value. This alone decides which real code may run.

That is the library's own operations and layers, a `Model`, and the methods of plain values such as
strings. No other real function is ever among the values that a program can reach.
"""

from __future__ import annotations

import enum
import functools
import re
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shapegrad._core.context import enable_grad
from shapegrad._core.value import Value
from shapegrad._follow import heap, library, misuse, provenance
from shapegrad._follow.findings import Cause
from shapegrad._follow.heap import Kind
from shapegrad._follow.joins import options_of
from shapegrad._follow.paths import fail, for_each_case
from shapegrad._follow.provenance import TapeDoubt
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MAX_ITEMS,
    OTHERS,
    Array,
    Either,
    Opaque,
    Several,
    Unknown,
    hidden_size,
    is_concrete,
    is_huge,
)
from shapegrad._rules.cases import Undecided
from shapegrad._rules.symbols import Symbolic
from shapegrad._tensor.gradients import Gradients
from shapegrad.nn._module import Module


class Model:
    """A function of the follower's own, which stands for a real one and takes unknown values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.attributes: dict[str, Any] = {}

    @staticmethod
    def of(function: Any) -> Model:
        """Wraps any followed callable, so that real Python code can call it."""
        return Model(lambda *args, **kwargs: call(function, args, kwargs))

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def invoke(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            return self._function(*args, **kwargs)
        except Exception:  # the arguments are not of the kinds that it takes
            return unknown_result("", [*args, *kwargs.values()], is_data=False)

    def escape(self, receiver: Any, cause: Cause) -> None:
        """Notes that code which is not followed may call this, any number of times."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke(args, kwargs)


# By the identity of a real function or class, and by a class and the name of its method.
_models: dict[int, tuple[object, Model]] = {}
METHODS: dict[tuple[type, str], Model] = {}


def models(*real: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function is called in place of each of these."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _models.update({id(x): (x, Model(function)) for x in real})
        return function

    return register


def method(cls: type, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The decorated function is called in place of this method."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        METHODS[cls, name] = Model(function)
        return function

    return register


def over_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, taking an `Either` for any positional argument or in a tuple there."""
    return lambda *args, **kwargs: for_each_case(
        functools.partial(function, **kwargs), *args, depth=1
    )


def call(function: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
    kwargs = kwargs or {}
    if isinstance(function, Model):
        return function.invoke(args, kwargs)
    if type(function) is types.MethodType:
        return call(function.__func__, [function.__self__, *args], kwargs)
    if type(function) is Unknown:
        return _call_unknown(function, [*args, *kwargs.values()])
    if type(function) is Either:
        return for_each_case(lambda option: call(option, args, kwargs), function)
    if _is_librarys(function) and (problem := misuse.unbound(function, args, kwargs)):
        return misuse.report(TypeError(problem), "call-arg")
    if found := _models.get(id(function)):
        return found[1].invoke(args, kwargs)
    if isinstance(function, type):
        return _instantiate(function, args, kwargs)
    if type(function) is types.FunctionType:
        if function.__globals__.get("__name__", "").startswith("shapegrad."):
            return library.apply(function, args, kwargs)
        return _store(function, args, kwargs)  # a dataclass or a named tuple has made it
    if isinstance(function, _NATIVE):
        return _call_native(function, args, kwargs)
    if not callable(function) or isinstance(function, Opaque):
        return fail(TypeError("this is not callable"))
    if is_users(type(function)) or isinstance(function, Module):
        if is_open(type(function)) and not isinstance(type(function).__call__, Model):
            return _call_unknown(run.unknown("a base of this class is not known"), args)
        return call(function.__call__, args, kwargs)
    return call(type(function).__call__, [function, *args], kwargs)


def _is_librarys(function: Any) -> bool:
    is_code = type(function) is types.FunctionType or isinstance(function, type)
    home = (function.__module__ or "") if is_code else ""
    return home.startswith("shapegrad.") and not home.startswith(__package__)


_NATIVE = (
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
)


@dataclass
class ClassFacts:
    """What is known of a class of the user's."""

    path: str
    node: Any
    is_open: bool  # a base is unknown, so it may have any attribute
    instances: list[Any]  # the first few that were made, of it or of a subclass
    # Special methods such as `__getattr__`, which Python would call if the real class had them.
    hooks: dict[str, Any]


def is_users(cls: type) -> bool:
    return hasattr(cls, "__followed__")


def facts_of(cls: type) -> list[ClassFacts]:
    """Those of the class and of each of its bases that is the user's."""
    return [vars(base)["__followed__"] for base in cls.__mro__ if "__followed__" in vars(base)]


def is_open(cls: type) -> bool:
    return any(facts.is_open for facts in facts_of(cls))


def _instantiate(cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if issubclass(cls, BaseException):
        return cls.__new__(cls, *args)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _store(cls, args, kwargs)
    if isinstance(cls, enum.EnumType):
        return pure(cls, args[:1])
    if not is_users(cls):
        if not cls.__module__.startswith("shapegrad.") or cls.__module__.startswith(__package__):
            return pure(cls, args, kwargs) if cls in _PURE_CLASSES else run.unknown()
        return _born(library.apply(cls, args, kwargs))
    if (
        issubclass(cls, Value)
        or any("__new__" in x.hooks for x in facts_of(cls))
        or type(cls) is not type
    ):
        return run.unknown(f"{cls.__name__} makes its instances in its own way")
    instance = _born(heap.new(blank(cls)))
    for facts in facts_of(cls):
        run.report.entered.add((facts.path, facts.node.lineno))
        facts.instances += [instance] * (len(facts.instances) < 2)
    library.annotate(instance, source=run.site)
    call(instance.__init__, args, kwargs)
    return instance


_PURE_CLASSES = (object, complex, slice)


def blank(cls: Any) -> Any:
    """An instance on which `__init__` has not run."""
    return cls.__new__(cls)


def _born(x: Any) -> Any:
    for option in options_of(x):
        if isinstance(option, Module) or is_users(type(option)):
            heap.new(vars(option))
    return x


def _store(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """For code that only keeps its arguments, and so takes unknown ones."""
    if Several in map(type, args):
        return run.unknown("it is not known what arguments this has")
    kwargs = dict(kwargs)
    if (others := kwargs.pop(OTHERS, None)) is not None:
        fields = getattr(function, "_fields", None) or [None, *args[0].__dataclass_fields__]
        cause = others.cause if type(others) is Unknown else run.unknown().cause
        for name in fields[len(args) :]:
            kwargs.setdefault(name, Unknown(cause, is_data=_is_data(others)))
    try:
        return function(*args, **kwargs)
    except Exception:
        return run.unknown("this call could not be followed")


def _call_native(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if hasattr(function, "__self__"):
        owner, rest = function.__self__, args
    else:  # as in `str.lower(text)`
        owner, *rest = args or [None]
    for cls in type(owner).__mro__:
        if model := METHODS.get((cls, name)):
            return model.invoke([owner, *rest], kwargs)
    if name == "__init__":
        return None
    is_plain = isinstance(owner, str | bytes | int | float | tuple | frozenset | range | slice)
    if is_plain or name == "_idfunc" or getattr(owner, "__name__", None) == "math":
        if not is_concrete(owner):
            return unknown_result(name, [owner], is_data=False)
        return pure(function, args, kwargs)
    return unknown_result(name, args, is_data=False)


_GROWING = {"ljust", "rjust", "center", "zfill", "expandtabs", "to_bytes", "factorial", "comb"}
_GROWING |= {"perm", "round"}


def pure(function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """Calls one of Python's own functions, which changes nothing, if its arguments are known."""
    values = [*args, *(kwargs or {}).values()]
    if Either in map(type, args):
        return for_each_case(lambda *given: pure(function, given, kwargs), *args)
    is_large = function.__name__ in _GROWING and any(
        isinstance(x, int) and abs(x) > 1000 for x in values[function is round :]
    )
    if is_large or not is_concrete(values) or any(_is_long_range(x) for x in values):
        return unknown_result(function.__name__, values, is_data=True)
    try:
        result = function(*args, **(kwargs or {}))
    except Undecided:
        return unknown_result(function.__name__, values, is_data=True)
    except Exception as error:
        return fail(error)
    if is_huge(result):
        return run.unknown("this value is too large to follow", is_data=True)
    return heap.new(result) if isinstance(result, list | dict | set) else result


def _is_long_range(x: object) -> bool:
    return isinstance(x, range) and bool(x[MAX_ITEMS:])


def unknown_result(name: str, values: Sequence[Any], is_data: bool) -> Unknown:
    """The result of a known function, which is unknown for the reason that an argument is."""
    for x in values:
        if type(x) is Unknown or type(x) is Array:
            return Unknown(x.cause, is_data=is_data)
    return run.unknown(f"the result of {name or 'this call'} is not known", is_data=is_data)


def _is_data(x: Any) -> bool:
    if type(x) is Unknown:
        return x.is_data
    return isinstance(x, Symbolic | int | float | str | None)


# Beside the standard library, these never change what they are given.
_READERS = {"numpy", "matplotlib", "tqdm", "wandb", "tensorboard", "tensorboardX", "mlflow", "yaml"}
_READERS |= {"pandas", "sklearn", "scipy", "rich", "loguru", "pytest", "shapegrad", "PIL", "print"}
_WRITERS = {"heapq", "bisect", "operator", "runpy", "ctypes", "threading", "unittest"}
# What these give is never a tensor.
_SOURCES_OF_DATA = {"json", "yaml", "tomllib", "os", "sys", "time", "math", "re", "csv", "pathlib"}
_SOURCES_OF_DATA |= {"configparser", "open", "input", "glob", "datetime", "statistics"}
_CLASS_TEST = re.compile("is(?!nan|inf|finite|close|lice)|dir$")  # as `torch.is_tensor` is


def is_source_of_data(name: str) -> bool:
    return name.partition(".")[0] in _SOURCES_OF_DATA


def _call_unknown(function: Unknown, values: Sequence[Any]) -> Unknown:
    run.unknown_calls += 1
    root = function.name.partition(".")[0]
    is_reader = root in _READERS or (root in sys.stdlib_module_names and root not in _WRITERS)
    changed = run.cause("code that is not followed may have changed this")
    is_test = _CLASS_TEST.match(function.name.rpartition(".")[2])
    for x in values:
        if is_test:
            misuse.doubt_classes(x)
        run.doubts_recording |= isinstance(x, enable_grad)  # as `ExitStack.enter_context` does
        if not is_reader and not function.is_data:
            forget(x, changed)
        if isinstance(callback := x.__func__ if type(x) is types.MethodType else x, Model):
            callback.escape(getattr(x, "__self__", None), changed)
    is_import = bool(function.name) and not function.is_free and "(" not in function.name
    cause = run.cause(f"{function.name}() is not followed") if is_import else function.cause
    if not is_reader and any(isinstance(y, Value) for x in values for y in options_of(x)):
        run.count_unchecked(cause)  # it may well be a layer
    name = f"{function.name}()" if is_reader else ""
    is_data = function.is_data and not function.is_free
    return Unknown(cause, name, is_data, is_stable=is_data and root != "time")


def forget(x: Any, cause: Cause) -> None:
    """Makes all that a container or an object holds unknown."""
    for option in options_of(x):
        run.doubts_freezing |= isinstance(option, Module)
        if isinstance(option, Gradients):
            provenance.doubt_tape(option, TapeDoubt.OPERATIONS)
        elif isinstance(option, list | set):
            heap.put(Kind.CONTENT, option, None, [Several(Unknown(cause), hidden_size(cause))])
        elif isinstance(option, dict):
            for key in (*option, OTHERS):
                heap.put(Kind.ITEM, option, key, Unknown(cause))
        elif is_users(type(option)) or isinstance(option, types.SimpleNamespace):
            for name in list(vars(option)):
                heap.assign(vars(option), name, Unknown(cause))
        elif isinstance(option, Module) and hasattr(option, "_layers"):
            heap.assign(vars(option), "_layers", (Several(Unknown(cause), hidden_size(cause)),))
