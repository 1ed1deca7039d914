"""`checked`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from shapegrad._checked.scopes import Enclosing, enclosing_scopes
from shapegrad._checked.signature import Signature
from shapegrad._core.value import type_name

__all__ = ["checked"]

Function = TypeVar("Function", bound=Callable[..., Any])


def checked(f: Function) -> Function:
    """Makes a function check its tensor annotations at each call, for its arguments and its result.

    It checks the shape, dtype, device and tape of each tensor, also inside unions, tuples, lists,
    dicts, named tuples and dataclasses. Within one call, each `NewType` and each type variable
    stands for one value, which an `int` argument may give too. A class's type variables are bound
    anew in each call of a method. Annotations that hold no tensor and no size are not checked.

    A mismatch raises `ShapeError`, `DTypeError`, `DeviceError` or `TapeError`. The annotations are
    read at the first call, which warns of any that it cannot evaluate. Among several decorators,
    write this one nearest to the `def`. Of a generator, only the arguments are checked.

    Args:
        f: A function or a method, such as a module's `__call__`.

    Returns:
        A function with the same signature, name and docstring.

    >>> from typing import TypeVar
    >>> N = TypeVar("N", bound=int)
    >>> @sg.checked
    ... def dot(a: sg.Tensor[tuple[N]], b: sg.Tensor[tuple[N]]) -> sg.Tensor[tuple[()]]:
    ...     return (a * b).sum()
    >>> dot(sg.ones(3), sg.ones(3)).item()
    3.0
    >>> try:
    ...     dot(sg.ones(3), sg.ones(1))
    ... except sg.ShapeError as error:
    ...     print(error)
    dot: argument b: expected shape (N,), got (1,): N is 3, from axis 0 of argument a
    """
    given: Any = f
    if isinstance(given, staticmethod | classmethod):
        return cast(Function, type(given)(checked(given.__func__)))
    if isinstance(given, MethodType):
        return cast(Function, MethodType(checked(given.__func__), given.__self__))
    _check_function(given)
    lazy = _LazySignature(enclosing_scopes(inspect.unwrap(f).__code__, sys._getframe(1)))
    return cast(Function, functools.wraps(f)(_wrapper(f, lazy)))


def _wrapper(f: Callable[..., Any], lazy: _LazySignature) -> Callable[..., Any]:
    """It is the same kind of function as `f`, since decorators such as `no_grad` ask."""

    def call(*args: object, **kwargs: object) -> object:
        bound = lazy.read(f).match_arguments(args, kwargs)
        result = f(*args, **kwargs)
        lazy.read(f).match_result(result, bound)
        return result

    async def coroutine(*args: object, **kwargs: object) -> object:
        bound = lazy.read(f).match_arguments(args, kwargs)
        result = await f(*args, **kwargs)
        lazy.read(f).match_result(result, bound)
        return result

    def generator(*args: object, **kwargs: object) -> Any:
        lazy.read(f).match_arguments(args, kwargs)
        return (yield from f(*args, **kwargs))

    async def async_generator(*args: object, **kwargs: object) -> Any:
        lazy.read(f).match_arguments(args, kwargs)
        inner = f(*args, **kwargs)
        step = inner.asend(None)
        with contextlib.suppress(StopAsyncIteration):
            while True:  # what `yield from` does
                item = await step
                try:
                    step = inner.asend((yield item))
                except BaseException as error:
                    step = inner.athrow(error)

    if inspect.isgeneratorfunction(f):
        return generator
    if inspect.isasyncgenfunction(f):
        return async_generator
    return coroutine if inspect.iscoroutinefunction(f) else call


def _check_function(f: Any) -> None:
    if not isinstance(f, FunctionType) or not isinstance(inspect.unwrap(f), FunctionType):
        found = f"the class {f.__name__}" if isinstance(f, type) else type_name(f)
        raise TypeError(
            f"checked: expected a function, got {found}: write @sg.checked directly above a def, "
            "such as a module's __call__, and below any other decorator"
        )
    if f.__globals__.get("__name__", "").startswith("shapegrad._transforms."):
        raise TypeError(
            f"checked: the annotations of {f.__name__} do not describe its transformed form: "
            "check the function itself, as in sg.vmap(sg.checked(f))"
        )


class _LazySignature:
    """The annotations are read at the first call, when forward references have their values.

    It has slots so that `compile` does not look inside, and take that reading for a side effect.
    """

    __slots__ = ("_enclosing", "_signature")

    def __init__(self, enclosing: list[Enclosing]) -> None:
        self._enclosing = enclosing
        self._signature: Signature | None = None

    def read(self, function: object) -> Signature:
        """Threads that come at once each read the same, so it needs no lock."""
        enclosing = self._enclosing  # taken first, since it is dropped after `_signature` is set
        if self._signature is None:
            self._signature = Signature(function, enclosing)
            self._enclosing = []
        return self._signature

    def __reduce__(self) -> tuple[Any, ...]:
        """For cloudpickle, which copies a function's closure, and cannot copy a frame."""
        return _LazySignature, ([],)
