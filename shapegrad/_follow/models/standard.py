"""Decorators, copies and markers from the standard library and from pytest."""

import copy
import functools
import sys
import types
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import handlers, heap, library, provenance
from shapegrad._follow.calls import Model, blank, call, is_users
from shapegrad._follow.foreign import KNOWN, stands_for
from shapegrad._follow.state import run
from shapegrad._follow.values import Either, Several, rebuilt
from shapegrad.nn._module import Module
from shapegrad.nn._state import Buffer, Parameter

KNOWN["typing.TYPE_CHECKING"] = False
_SAME = Model(lambda x: x)

for _name in ("final", "override", "no_type_check", "overload", "runtime_checkable", "reveal_type"):
    KNOWN[f"typing.{_name}"] = KNOWN[f"typing_extensions.{_name}"] = _SAME
for _name in (
    "abc.abstractmethod",
    "functools.cache",
    "functools.total_ordering",
    "builtins.reveal_type",
):
    KNOWN[_name] = _SAME
stands_for("typing.cast")(lambda kind, x: x)
stands_for("typing.assert_type", "typing_extensions.assert_type")(lambda x, kind: x)
stands_for("typing.NewType", "functools.wraps")(lambda *args, **kwargs: _SAME)
stands_for("functools.lru_cache")(lambda x=None, **kwargs: x if isinstance(x, Model) else _SAME)
stands_for("contextlib.contextmanager")(handlers.as_manager)
stands_for("enum.auto")(lambda: run.steps)


class _Partial(Model):
    def __get__(self, instance: object, owner: object = None) -> Any:
        """As the attribute of a class, a partial is a method only from Python 3.14."""
        return super().__get__(instance, owner) if sys.version_info >= (3, 14) else self


@stands_for("functools.partial")
def _partial(function: Any, /, *first: Any, **named: Any) -> Model:
    return _Partial(lambda *args, **kwargs: call(function, [*first, *args], named | kwargs))


def _marking(name: str, *args: Any, **kwargs: Any) -> Any:
    """A mark is kept on the test, where `entries` reads it."""

    def mark(test: Any) -> Any:
        if isinstance(test, Model):
            test.attributes.setdefault("pytestmark", []).append((name, args))
        return test

    return mark(args[0]) if len(args) == 1 and isinstance(args[0], Model) else Model(mark)


for _name in ("parametrize", "skip", "skipif", "xfail", "slow"):
    stands_for(f"pytest.mark.{_name}")(functools.partial(_marking, _name))
stands_for("pytest.fixture")(functools.partial(_marking, "fixture"))
stands_for("pytest.param")(
    lambda *values, **kwargs: (
        run.unknown() if "marks" in kwargs else values[0] if len(values) == 1 else values
    )
)


@stands_for("copy.copy")
def _copy(x: Any) -> Any:
    return _copied(x, lambda inner: inner, {})


@stands_for("copy.deepcopy")
def _deep_copy(x: Any) -> Any:
    copies: dict[int, Any] = {}

    def deep(inner: Any) -> Any:
        return copies[id(inner)] if id(inner) in copies else _copied(inner, deep, copies)

    return deep(x)


def _copied(x: Any, inside: Any, copies: dict[int, Any]) -> Any:
    run.spend()
    made: Any = x
    if isinstance(x, Parameter | Buffer):
        made = library.apply(
            type(x), [x.detach(), x.persistent if isinstance(x, Buffer) else x.requires_grad]
        )
    elif type(x) is Either:
        made = Either(x.fork, {case: inside(option) for case, option in x.options.items()})
    elif type(x) is Several:
        made = Several(inside(x.item), x.count)
    elif isinstance(x, tuple | list):
        made = heap.new(rebuilt(x, map(inside, x)))
    elif isinstance(x, dict):
        made = heap.new(copy.copy(x))
        made.update({key: inside(value) for key, value in x.items()})
    elif isinstance(x, set):
        made = heap.new(set(x))
    elif not isinstance(x, Value) and (
        is_users(type(x)) or isinstance(x, Module | types.SimpleNamespace)
    ):
        made = copies[id(x)] = provenance.remember(blank(type(x)), provenance.of(x))
        heap.new(vars(made)).update({name: inside(value) for name, value in vars(x).items()})
    copies[id(x)] = made
    return made
