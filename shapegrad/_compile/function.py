"""`compile`, which replays a call, captures it, or runs it eagerly."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from shapegrad._compile.cache import MIN_CAPTURES, Cache
from shapegrad._compile.cache_info import CacheInfo, difference
from shapegrad._compile.entry import Attempt, Entry
from shapegrad._compile.guards import Guard, Verdict
from shapegrad._compile.listing import Listing
from shapegrad._compile.policy import Policy
from shapegrad._compile.replay import Arena
from shapegrad._compile.results import has_views, without_views
from shapegrad._compile.signature import Arguments, Key
from shapegrad._compile.watching import Watch
from shapegrad._core.context import context
from shapegrad._core.status import HIGHER_ORDER
from shapegrad._ops.random import is_journalled
from shapegrad._rules.errors import CompileError, ShapegradWarning, warn
from shapegrad._types.annotations import MYPY
from shapegrad.nn._module import Module, Wrapper

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])

# A capture costs many eager calls. This many that replays have not made up for are too many.
_MAX_MISSES, _REPLAYS_FOR_A_MISS = 20, 10
# What a kernel raises for a bad index, label or divisor. If nothing was written, the call is made
# again eagerly, so that the error comes at its own moment, where the function may catch it.
_BAD_VALUES = LookupError, ArithmeticError, ValueError


class RecaptureWarning(ShapegradWarning, RuntimeWarning):
    """A function is captured too often to gain from it. A filter on either base matches it."""


@dataclass(eq=False)
class _Fallback:
    """Calls that run eagerly. Now and then one is watched, in case the cause has gone."""

    listing: Listing
    doubt: str | None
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
        self._cache, self._policy = Cache(), Policy()
        self._fallbacks: dict[Key, _Fallback] = {}
        # A steady call only counts itself here, and the policy hears of it later.
        self._latest: Entry | None = None  # if the latest call was a replay
        self._repeats = 0
        self._objects: list[int] = []  # the ids of those among the latest capture's arguments
        self._keys: tuple[Key, Key] = (), ()  # the latest two that differ
        self._cause: str | tuple[Key, Key] | None = None  # of the latest eager call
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
            policy = self._policy
            if policy.to_skip:
                with self._lock:
                    if policy.to_skip:
                        policy.to_skip -= 1
                        result = self._call_inlined(args, kwargs)
                        if has_views(result) and _may_replay():
                            return without_views(result)
                        return result
            if not _may_replay():
                return self.__wrapped__(*args, **kwargs)
            with self._lock:
                given, entry = Arguments(args, kwargs), self._latest
                if entry is not None and entry.key == given.key and entry.takes(given):
                    self._repeats += 1
                    return self._replay(entry, given)
                return self._dispatch(given)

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
        """Lists the kernels of a call with these arguments, before and after they are optimized.

        It captures the function without taking an optimizer's step. It keeps the capture, so it
        also prepares a shape whose calls would run eagerly for now.

        Args:
            *args: The positional arguments of the function.
            **kwargs: Its keyword arguments.

        Returns:
            A string whose last line says whether such calls are replayed or run eagerly, and why.
            It also has the attributes `kernels_before`, `kernels` and `planned_bytes`.

        >>> listing = sg.compile(lambda x: x.exp() + x.exp()).explain(sg.ones((8,)))
        >>> listing.kernels_before, listing.kernels < listing.kernels_before
        (3, True)
        """
        with self._lock:
            self._end_repeats()
            self._policy.stop_skipping()
            given = Arguments(args, kwargs)
            entry = self._lookup(given, hash(given.key))
            if entry is None and self._eager(given.key) is None:
                attempt = Attempt(self.__wrapped__, given, is_call=False)
                entry = self._capture(attempt)
                attempt.withdraw()
            return self._fallbacks[given.key].listing if entry is None else Listing(entry)

    def cache_info(self) -> CacheInfo:
        """Counts the calls that were captured, replayed and run eagerly.

        Returns:
            A named tuple of `captures`, `replays`, `eager_calls`, the number of captures that are
            `kept` in the cache now, and the `reason` for the latest eager call, or `None`.

        >>> total = sg.compile(lambda x: x.sum())
        >>> sums = [total(sg.ones((length,))) for length in (1, 2, 3, 1)]
        >>> total.cache_info()[:4]  # captures, replays, eager_calls, kept
        (1, 1, 2, 1)
        >>> total.cache_info().reason
        'the shape of x changes between calls'
        """
        with self._lock:
            policy, cause = self._policy, self._cause
            return CacheInfo(
                captures=self.captures,
                replays=policy.replays + self._repeats,
                eager_calls=policy.eager_calls - policy.to_skip,
                kept=len(self._cache),
                reason=difference(self.__wrapped__, *cause) if isinstance(cause, tuple) else cause,
            )

    def _dispatch(self, given: Arguments) -> object:
        """A call that is not a repeat of the latest replay."""
        self._end_repeats()
        policy, key, signature = self._policy, given.key, hash(given.key)
        if policy.add_call(signature, given.objects):
            self._keys = self._keys[1], key
        if entry := self._lookup(given, signature):
            self._latest = entry
            policy.add_replays(entry.costs)
            return self._replay(entry, given)
        fallback = self._fallbacks.get(key) if self._fallbacks else None
        if fallback is None or self._eager(key) is None:
            was_captured = fallback is not None or self._alike(key, signature) is not None
            if not was_captured and policy.is_new:
                self._count_new_objects(given)
            if not policy.grants_capture(signature, was_captured, self._cache.min_rate):
                self._cause = self._cause_of_waiting(signature, was_captured)
                policy.add_eager_call(signature)
                return self._call_eagerly(given)
            self._count_recapture(given, signature)
            if (fallback := self._eager(key)) is None:
                return self._capture_call(given, signature)
        self._cause = fallback.doubt
        policy.add_eager_call(signature)
        return self._call_fallback(fallback, given)

    def _end_repeats(self) -> None:
        entry, repeats, self._latest, self._repeats = self._latest, self._repeats, None, 0
        if entry is not None and repeats:
            self._policy.add_replays(entry.costs, repeats)
            self._cache.mark_used(entry, self._policy.calls)

    def _lookup(self, given: Arguments, signature: int) -> Entry | None:
        for entry in self._cache.candidates(signature):
            if entry.key == given.key and entry.takes(given):
                self._cache.mark_used(entry, self._policy.calls)
                return entry
        return None

    def _alike(self, key: Key, signature: int) -> Entry | None:
        """A capture for these arguments, even if Python's state has changed since."""
        return next((x for x in self._cache.candidates(signature) if x.key == key), None)

    def _cause_of_waiting(self, signature: int, was_captured: bool) -> str | tuple[Key, Key]:
        if self._policy.is_refused(signature):
            return "its capture was refused"
        return "Python state that it reads has changed" if was_captured else self._keys

    def _eager(self, key: Key) -> _Fallback | None:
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
        return without_views(self._call_inlined(given.args, given.kwargs))

    def _call_inlined(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """As in a capture, the compiled functions that it calls run their own Python."""
        before = context.inlines_compiled
        try:
            context.inlines_compiled = True
            return self.__wrapped__(*args, **kwargs)
        finally:
            context.inlines_compiled = before

    def _capture_call(self, given: Arguments, signature: int) -> object:
        attempt = Attempt(self.__wrapped__, given, is_call=True)
        try:
            entry = self._capture(attempt)
        except CompileError as error:
            # Calls that have worked must not start to fail at a moment that the policy chose.
            if not self._policy.add_refusal(signature):
                raise
            warn(f"compile: calls with these arguments go on running eagerly: {error}")
        except _BAD_VALUES:
            if attempt.verdict is None or attempt.verdict.doubt:
                raise
            attempt.withdraw()
        else:
            return attempt.replay(entry)
        return self._call_eagerly(given)

    def _call_fallback(self, fallback: _Fallback, given: Arguments) -> object:
        def call() -> object:
            """Runs the function eagerly. The compiled functions that it calls may still be
            replayed."""
            return without_views(self.__wrapped__(*given.args, **given.kwargs))

        fallback.calls += 1
        if fallback.calls.bit_count() > 1:  # the 1st, 2nd, 4th and so on are watched
            return call()
        watch = Watch((self.__wrapped__, *given.objects))
        result = watch.run(call)
        is_clean = watch.consumed() is None and not (verdict := Verdict(watch, ())).doubt
        fallback.guard = verdict.guard() if is_clean else None
        return result

    def _capture(self, attempt: Attempt) -> Entry:
        entry = attempt.entry(self._arena)
        self.captures += 1
        self._policy.add_capture(entry.costs)
        self._objects = [*map(id, entry.objects)]
        self._warn_of_skipped(entry)
        if entry.doubt is not None:
            self._fall_back(entry)
        else:
            self._cache.add(entry, self._policy.calls)
            if entry.key in self._fallbacks:
                self._fallbacks[entry.key].is_active = False
        return entry

    def _fall_back(self, entry: Entry) -> None:
        # If the cause has come back, it waits as long as it did before.
        earlier = self._fallbacks.pop(entry.key, None)
        is_old = earlier is not None and (earlier.is_active or self._misses > _MAX_MISSES / 2)
        calls = earlier.calls if earlier is not None and is_old else 0
        self._fallbacks[entry.key] = _Fallback(Listing(entry), entry.doubt, entry.objects, calls)
        for key in [*self._fallbacks][:-MIN_CAPTURES]:
            del self._fallbacks[key]

    def _count_new_objects(self, given: Arguments) -> None:
        """Warns if an argument that counts by identity is another one on every call."""
        if given.objects and self._cache and self._objects != [*map(id, given.objects)]:
            before, self._misses = self._misses, min(self._misses + 1, _MAX_MISSES + 1)
            if before < _MAX_MISSES <= self._misses:
                _warn_of_changes("an argument")

    def _count_recapture(self, given: Arguments, signature: int) -> None:
        """Gives up if calls are captured too often, for a cause that its arguments do not show."""
        fallback = self._fallbacks.get(given.key)
        alike = self._alike(given.key, signature)
        if alike is None or (fallback is not None and fallback.is_active):
            return
        self._misses = min(self._misses + 1, _MAX_MISSES + 1)
        if self._misses >= _MAX_MISSES:
            changed = next(alike.guard.changed(), None)
            name = "an argument" if changed is None else changed.name
            alike.doubt = f"{name} keeps changing"
            self._cache.remove(signature)
            self._fall_back(alike)
            if changed is None or not alike.guard.writes(changed):
                _warn_of_changes(name)

    def _warn_of_skipped(self, new: Entry) -> None:
        """Code that was put in place after a capture may read a count that its replays skipped."""
        skipped = {k: x for old in self._cache if old.was_replayed for k, x in old.skipped.items()}
        for key, place in skipped.items():
            if key in new.read:
                warn(
                    f"compile: the function now reads {place.name}, which earlier replays did not "
                    "update, since nothing in it read that then: update it outside the function"
                )


def _may_replay() -> bool:
    """False under whatever needs to see each operation, its tape, or its random numbers."""
    mode = context.grad_mode
    is_watched = not context.interpreter.allows_replay() or mode is HIGHER_ORDER or mode.remembers
    is_inside = context.is_transformed or context.is_replay or context.inlines_compiled
    return not (is_watched or is_inside or is_journalled())


def _warn_of_changes(name: str) -> None:
    warn(
        f"compile: the function cannot be replayed, which is slow, because {name} keeps "
        "changing: pass it as a tensor, or keep it outside",
        RecaptureWarning,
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

    def cache_info(self) -> CacheInfo:
        return self.func.cache_info()


def compile(f: Function) -> Compiled[Function]:
    """Captures the kernels that `f` runs on its first call, and replays them on later calls.

    A capture includes any backward pass and optimizer step. It captures again for other shapes,
    dtypes or Python arguments once they recur, and when the Python state that `f` reads has
    changed. It runs `f` eagerly while arguments keep changing, and where it cannot watch that
    state: `cache_info` counts such calls, and says why.

    Args:
        f: A function, a method or a module. Reading a tensor's value in it, as with `item()` or
            `if`, raises `CompileError`. A replay skips any side effect that nothing in `f` reads.

    Returns:
        An object that is called as `f` is, and has `explain`, `cache_info` and the count
        `captures`. For a module it is a module, with the same state under the same names.

    >>> slope = sg.compile(sg.grad(lambda x: (x * x).sum()))
    >>> slope(sg.tensor([1.0, 2.0])).tolist(), slope(sg.tensor([3.0, 4.0])).tolist()
    ([2.0, 4.0], [6.0, 8.0])
    """
    if not callable(f):
        raise TypeError(f"compile: expected a function, got {type(f).__name__}")
    return _CompiledModule(f) if isinstance(f, Module) else Compiled(f)
