"""`compile`, and its cache of captures."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from shapegrad._compile.entry import Attempt, Entry
from shapegrad._compile.guards import Guard, Verdict
from shapegrad._compile.listing import Listing
from shapegrad._compile.replay import Arena
from shapegrad._compile.results import without_views
from shapegrad._compile.signature import Arguments
from shapegrad._compile.watching import Watch
from shapegrad._core.context import context
from shapegrad._core.status import HIGHER_ORDER
from shapegrad._ops.random import is_journalled
from shapegrad._rules.errors import ShapegradWarning, warn
from shapegrad._types.annotations import MYPY
from shapegrad.nn._module import Module, Wrapper

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_CAPTURES = 16
# A capture costs many eager calls. This many that replays have not made up for are too many.
_MAX_MISSES, _REPLAYS_FOR_A_MISS = 20, 10
# What a kernel raises for a bad index, label or divisor. If nothing was written, the call is made
# again eagerly, so that the error comes at its own moment, where the function may catch it.
_BAD_VALUES = LookupError, ArithmeticError, ValueError


class _SlowWarning(ShapegradWarning, RuntimeWarning):
    """A filter for either class takes it."""


@dataclass(eq=False)
class _Fallback:
    """Calls that run eagerly. Now and then one is watched, in case the cause has gone."""

    listing: Listing
    objects: object  # alive, so that no other gets an id that is in the key
    calls: int
    is_active: bool = True
    guard: Guard | None = None  # from the latest watched call. If it holds, a capture is worth it.


class Compiled(Generic[F]):
    """What `compile` gives. It is called as the function is."""

    def __init__(self, function: F) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._misses = 0.0
        self._entries: list[Entry] = []  # the most recently used first
        self._fallbacks: dict[Hashable, _Fallback] = {}
        self._arena, self._lock = Arena(), threading.RLock()
        _ALL.add(self)
        self.captures = 0
        """How many times the function has been captured."""

    # mypy would bind an attribute as a method, and pyright takes no property for a `Callable`.
    if MYPY:

        @property
        def __call__(self) -> F: ...

    elif TYPE_CHECKING:
        __call__: F

    else:

        def __call__(self, /, *args: object, **kwargs: object) -> object:
            # These need to see each operation, its tape, or its random numbers.
            is_watched = (
                not context.interpreter.allows_replay() or context.grad_mode is HIGHER_ORDER
            )
            if is_watched or context.is_transformed or context.is_replay or is_journalled():
                return self.__wrapped__(*args, **kwargs)
            with self._lock:
                given = Arguments(args, kwargs)
                if entry := self._lookup(given):
                    return self._replay(entry, given)
                return self._call_python(given)

    def __get__(self, instance: object, owner: type) -> "Compiled[Callable[..., Any]]":
        """As a method, it shares its captures among the instances. The plugin binds its type."""
        is_method = instance is not None and hasattr(self.__wrapped__, "__get__")
        return cast(Compiled[Any], _Bound(self, instance) if is_method else self)

    @property
    def _uncompiled(self) -> object:
        return self.__wrapped__

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    def explain(self, /, *args: object, **kwargs: object) -> Listing:
        """The graph for these arguments, before and after its passes. It takes no step.

        The last line says whether calls are replayed or run eagerly, and why. The text has the
        attributes `kernels_before`, `kernels` and `planned_bytes`.
        """
        with self._lock:
            given = Arguments(args, kwargs)
            entry = self._lookup(given)
            if entry is None and self._eager(given.key) is None:
                attempt = Attempt(self.__wrapped__, given, is_call=False)
                entry = self._capture(attempt)
                attempt.withdraw()
            return self._fallbacks[given.key].listing if entry is None else Listing(entry)

    def _lookup(self, given: Arguments) -> Entry | None:
        entries, key = self._entries, given.key
        for entry in entries:
            if entry.key == key and entry.takes(given):
                if entry is not entries[0]:
                    self._entries = [entry, *(x for x in entries if x is not entry)]
                return entry
        return None

    def _eager(self, key: Hashable) -> _Fallback | None:
        fallback = self._fallbacks.get(key)
        if fallback is None or not fallback.is_active:
            return None
        return None if fallback.guard and fallback.guard.holds() else fallback

    def _replay(self, entry: Entry, given: Arguments) -> object:
        entry.was_replayed = True
        if self._misses > 0:
            self._misses -= 1 / _REPLAYS_FOR_A_MISS
        entry.guard.repeat_effects()
        try:
            return entry.run(given, entry.replay.actions)
        except _BAD_VALUES:
            if entry.replay.has_written:
                raise
        entry.guard.undo_effects()
        return self._call_eagerly(given)

    def _call_eagerly(self, given: Arguments) -> object:
        return without_views(self.__wrapped__(*given.args, **given.kwargs))

    def _call_python(self, given: Arguments) -> object:
        """Runs the function: to capture it, or else eagerly."""
        self._count_miss(given)
        fallback = self._eager(given.key)
        if fallback is None:
            attempt = Attempt(self.__wrapped__, given, is_call=True)
            try:
                entry = self._capture(attempt)
            except _BAD_VALUES:
                if attempt.verdict is None or attempt.verdict.doubt:
                    raise
                attempt.withdraw()
            else:
                return attempt.replay(entry)
            return self._call_eagerly(given)
        fallback.calls += 1
        if fallback.calls.bit_count() > 1:  # the 1st, 2nd, 4th and so on are watched
            return self._call_eagerly(given)
        watch = Watch((self.__wrapped__, *given.objects))
        result = watch.run(lambda: self._call_eagerly(given))
        is_clean = watch.consumed() is None and not (verdict := Verdict(watch, ())).doubt
        fallback.guard = verdict.guard() if is_clean else None
        return result

    def _capture(self, attempt: Attempt) -> Entry:
        entry = attempt.entry(self._arena)
        self.captures += 1
        self._warn_of_skipped(entry)
        if entry.doubt is not None:
            self._fall_back(entry)
        else:
            self._entries = [entry, *self._entries[: _MAX_CAPTURES - 1]]
            if entry.key in self._fallbacks:
                self._fallbacks[entry.key].is_active = False
        return entry

    def _fall_back(self, entry: Entry) -> None:
        # If the cause has come back, it waits as long as it did before.
        earlier = self._fallbacks.pop(entry.key, None)
        is_old = earlier is not None and (earlier.is_active or self._misses > _MAX_MISSES / 2)
        calls = earlier.calls if earlier is not None and is_old else 0
        self._fallbacks[entry.key] = _Fallback(Listing(entry), entry.objects, calls)
        for key in [*self._fallbacks][:-_MAX_CAPTURES]:
            del self._fallbacks[key]

    def _count_miss(self, given: Arguments) -> None:
        """Gives up if calls are captured too often, for a cause that its arguments do not show."""
        fallback = self._fallbacks.get(given.key)
        if not self._entries or (fallback is not None and fallback.is_active):
            return
        alike = next((x for x in self._entries if x.key == given.key), None)
        if alike is None and [*map(id, self._entries[0].objects)] == [*map(id, given.objects)]:
            return
        before, self._misses = self._misses, min(self._misses + 1, _MAX_MISSES + 1)
        if alike is None:
            if before < _MAX_MISSES <= self._misses:
                _warn_of_changes("an argument")
        elif self._misses >= _MAX_MISSES:
            changed = next(alike.guard.changed(), None)
            name = "an argument" if changed is None else changed.name
            alike.doubt = f"{name} keeps changing"
            self._entries = [x for x in self._entries if x.key != given.key]
            self._fall_back(alike)
            if changed is None or not alike.guard.writes(changed):
                _warn_of_changes(name)

    def _warn_of_skipped(self, new: Entry) -> None:
        """Code that was put in place after a capture may read a count that its replays skipped."""
        skipped = {
            k: x for old in self._entries if old.was_replayed for k, x in old.skipped.items()
        }
        for key, place in skipped.items():
            if key in new.read:
                warn(
                    f"compile: the function now reads {place.name}, which earlier replays did not "
                    "update, since nothing in it read that then: update it outside the function"
                )


def _warn_of_changes(name: str) -> None:
    warn(
        f"compile: the function cannot be replayed, which is slow, because {name} keeps "
        "changing: pass it as a tensor, or keep it outside",
        _SlowWarning,
    )


_ALL: weakref.WeakSet[Compiled[Any]] = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child has none of the threads that held them."""
    for function in _ALL:
        function._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class _CompiledModule(Compiled[Any], Wrapper):
    """Its state is the module's, under the same names."""

    def __init__(self, module: Any) -> None:
        Compiled.__init__(self, module)
        self.module = module

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return self.module._attributes()

    def _around(self, module: Module) -> Module:
        return module  # a capture would cost more than its few calls

    def train(self, mode: bool = True) -> Self:
        self.module.train(mode)
        return self


class _Bound(functools.partial[Any]):
    func: Compiled[Any]

    @property
    def captures(self) -> int:
        return self.func.captures

    @property
    def _uncompiled(self) -> object:
        return MethodType(self.func.__wrapped__, *self.args)

    def explain(self, /, *args: object, **kwargs: object) -> Listing:
        return self.func.explain(*self.args, *args, **kwargs)


def compile(f: Function) -> Compiled[Function]:
    """Captures `f` on its first call, backward pass and optimizer step included, and replays it.

    It captures again when shapes, dtypes, Python arguments, or the Python state that `f` reads have
    changed. Where it cannot watch that state, it runs `f` eagerly, and `explain` says why. `f` may
    not read a tensor's value, and a side effect that nothing in it reads happens only at capture.

    >>> slope = sg.compile(sg.grad(lambda x: (x * x).sum()))
    >>> slope(sg.tensor([1.0, 2.0])).tolist(), slope(sg.tensor([3.0, 4.0])).tolist()
    ([2.0, 4.0], [6.0, 8.0])
    """
    if not callable(f):
        raise TypeError(f"compile: expected a function, got {type(f).__name__}")
    return _CompiledModule(f) if isinstance(f, Module) else Compiled(f)
