"""`compile`, and its cache of captures."""

import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from shapegrad._backends.backend import Backend
from shapegrad._compile.capture import Capture, Var
from shapegrad._compile.graph import Graph
from shapegrad._compile.guards import Guard
from shapegrad._compile.listing import Listing
from shapegrad._compile.lowering import lower
from shapegrad._compile.passes import optimised
from shapegrad._compile.replay import Arena, Replay
from shapegrad._compile.signature import Arguments, Builder, builder, with_tensors
from shapegrad._compile.survey import Survey
from shapegrad._core.context import context
from shapegrad._core.status import HIGHER_ORDER
from shapegrad._core.value import alias, new_tensor, variable_of
from shapegrad._ops.random import is_journalled
from shapegrad._rules.errors import CompileError
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad.nn._module import Module, Wrapper

__all__ = ["compile"]

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_CAPTURES, _MAX_MISSES = 16, 20


@dataclass(frozen=True, eq=False)
class _Entry:
    key: Hashable
    objects: Sequence[object]  # alive, so that no other gets an id that is in the key
    guard: Guard
    captured: Graph
    replay: Replay
    build: Builder


class Compiled(Generic[F]):
    """What `compile` gives. It is called as the function is."""

    def __init__(self, function: F) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._misses = 0
        self._entries: list[_Entry] = []  # the most recently used first
        self._arena, self._lock = Arena(), threading.RLock()
        self.captures = 0
        """How many times the function has been captured."""

    if TYPE_CHECKING:

        @property
        def __call__(self) -> F: ...

    else:

        def __call__(self, /, *args: object, **kwargs: object) -> object:
            # These need to see each operation, or its random numbers.
            is_watched = (
                not context.interpreter.allows_replay() or context.grad_mode is HIGHER_ORDER
            )
            if is_watched or context.is_replay or is_journalled():
                return self.__wrapped__(*args, **kwargs)
            with self._lock:
                entry, values = self._entry(args, kwargs)
                return entry.build(iter(entry.replay([x._data for x in values])), values)

    def __get__(self, instance: object, owner: type) -> "Compiled[Callable[..., Any]]":
        """As a method, it shares its captures among the instances. The plugin binds its type."""
        is_method = instance is not None and hasattr(self.__wrapped__, "__get__")
        return cast(Compiled[Any], _Bound(self, instance) if is_method else self)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self.__wrapped__,)

    def explain(self, /, *args: object, **kwargs: object) -> Listing:
        """The graph for these arguments, before and after its passes. It changes no state.

        The text has the attributes `kernels_before`, `kernels` and `planned_bytes`.
        """
        with self._lock:
            entry, _ = self._entry(args, kwargs)
        return Listing(entry.captured, entry.replay)

    def _entry(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> tuple[_Entry, list[AnyTensor]]:
        given = Arguments((args, kwargs) if kwargs else (args,))
        key, entries = (given.key, context.grad_mode.is_enabled), self._entries
        for position, entry in enumerate(entries):
            if entry.key == key and entry.guard.holds():
                entries.insert(0, entries.pop(position))
                entry.guard.repeat_effects()
                self._misses = 0
                return entry, given.values
        self._count_miss(key, given)
        entries.insert(0, self._captured(key, given, args, kwargs))
        del entries[_MAX_CAPTURES:]
        return entries[0], given.values

    def _count_miss(self, key: Hashable, given: Arguments) -> None:
        """Warns if call after call is captured for a cause that its arguments do not show."""
        latest = self._entries[0] if self._entries else None
        if latest is None or (
            latest.key != key and [*map(id, latest.objects)] == [*map(id, given.objects)]
        ):
            return
        self._misses += 1
        if self._misses == _MAX_MISSES:
            changed = next(latest.guard.changed(), "state") if latest.key == key else "an argument"
            warnings.warn(
                f"compile: the function is captured on every call, which is slow, because "
                f"{changed} keeps changing: pass it as a tensor, or keep it outside",
                RuntimeWarning,
                stacklevel=4,
            )

    def _captured(
        self, key: Hashable, given: Arguments, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> _Entry:
        roots, capture = (self.__wrapped__, *given.objects), Capture()
        before = Survey(roots)
        build, inputs, results, backends = self._record(capture, given.values, (args, kwargs))
        after = Survey(roots, capture.dependencies)
        if capture.has_leaked():
            places = (x for x in after.places.values() if isinstance(x.value, Tensor))
            where = next(
                (f"in {x.name}" for x in places if capture.is_own(x.value._data)), "behind"
            )
            raise CompileError(
                f"compile: the function left a tensor of its own {where}, which a replay cannot "
                "renew: return it, in a tuple, dict or dataclass; or assign() it to an nn.Buffer. "
                "Make buffers and layers outside"
            )
        if source := before.consumed():
            raise CompileError(
                f"compile: the function takes from {source}, and a replay would repeat what it "
                "took: pass the batch in, and draw with sg.randn() and its like"
            )
        graph, actions = lower(capture.steps, inputs, results)
        self.captures += 1
        guard = Guard(before, after, capture.largest_upload)
        replay = Replay(optimised(graph), actions, backends, self._arena)
        return _Entry(key, given.objects, guard, graph, replay, build)

    def _record(
        self, capture: Capture, values: list[AnyTensor], tree: Any
    ) -> tuple[Builder, list[Var], list[Var], list[Backend]]:
        """Returns how to build the result, the arguments, the results, and the devices of both.
        None of those holds a tensor of the run."""
        inputs: list[AnyTensor] = []
        first: dict[int, AnyTensor] = {}  # two traces of one tensor share a gradient
        for x in values:
            data = capture.placeholder_for(x._spec.backend.xp.array(x._data, order="C"))
            own = new_tensor(data, x._spec, x._status)
            if first.setdefault(x._id, own) is own:
                variable_of(own).is_traced = variable_of(x).is_traced
            else:
                own = alias(first[x._id], x._status, None)
                own._data = data
            inputs.append(own)
        args, kwargs = tree = with_tensors(tree, iter(inputs))
        structure, results = Arguments(tree).key, list[AnyTensor]()
        with capture:
            build = builder(self.__wrapped__(*args, **kwargs), inputs, results)
        after = Arguments(tree)
        if after.key != structure or [*map(id, after.values)] != [*map(id, inputs)]:
            raise CompileError(
                "compile: the function changed a container that was passed to it, which a replay "
                "cannot repeat: return a new one"
            )
        given, made = ([capture.var(x._data) for x in some] for some in (inputs, results))
        return build, given, made, [x._spec.backend for x in (*inputs, *results)]


class _CompiledModule(Compiled[Any], Wrapper):
    """Its state is the module's, under the same names."""

    def __init__(self, module: Any) -> None:
        Compiled.__init__(self, module)
        self.module = module

    def _attributes(self) -> Iterable[tuple[Any, object]]:
        return self.module._attributes()

    def train(self, mode: bool = True) -> Self:
        self.module.train(mode)
        return self


class _Bound(functools.partial[Any]):
    func: Compiled[Any]

    @property
    def captures(self) -> int:
        return self.func.captures

    def explain(self, /, *args: object, **kwargs: object) -> Listing:
        return self.func.explain(*self.args, *args, **kwargs)


def compile(f: Function) -> Compiled[Function]:
    """Captures `f` on its first call, backward pass and optimizer step included, and replays it.

    It captures again when shapes, dtypes, Python arguments, or the Python state that `f` reads have
    changed. `f` may not read a tensor's value, and its Python side effects happen only at capture.

    >>> slope = sg.compile(sg.grad(lambda x: (x * x).sum()))
    >>> slope(sg.tensor([1.0, 2.0])).tolist(), slope(sg.tensor([3.0, 4.0])).tolist()
    ([2.0, 4.0], [6.0, 8.0])
    """
    if not callable(f):
        raise TypeError(f"compile: expected a function, got {type(f).__name__}")
    return _CompiledModule(f) if isinstance(f, Module) else Compiled(f)
