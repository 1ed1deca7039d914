"""`compile`, and its cache of captures."""

import functools
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Self,
    TypeVar,
    cast,
)

from shapegrad._autodiff.mode import DETECT, NO_GRAD, mode
from shapegrad._autodiff.value import TAPED, VIEW, Value
from shapegrad._backends.observer import current
from shapegrad._compile.capture import Capture
from shapegrad._compile.graph import Graph
from shapegrad._compile.guards import Guard
from shapegrad._compile.listing import Listing
from shapegrad._compile.passes import optimised
from shapegrad._compile.replay import Arena, Replay
from shapegrad._compile.signature import Arguments, Builder, builder, with_values
from shapegrad._compile.survey import Survey
from shapegrad._ops.random import is_journalled
from shapegrad._rules.errors import CompileError
from shapegrad._tensor.tensor import Tensor
from shapegrad.nn._module import Module, Wrapper

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_CAPTURES, _MOST_MISSES = 16, 20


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
            if (
                mode.flags & (DETECT | TAPED)
                or mode.is_replay
                or current.capture
                or is_journalled()
            ):
                return self.__wrapped__(*args, **kwargs)
            with self._lock:
                entry, values = self._entry(args, kwargs)
                return entry.build(iter(entry.replay([x.data for x in values])), values)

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
    ) -> tuple[_Entry, list[Value]]:
        given = Arguments((args, kwargs) if kwargs else (args,))
        key, entries = (given.key, mode.flags & NO_GRAD), self._entries
        for position, entry in enumerate(entries):
            if entry.key == key and entry.guard.holds():
                entries.insert(0, entries.pop(position))
                entry.guard.repeat_effects()
                self._misses = 0
                return entry, given.values
        self._count_miss(key, given)
        entries.insert(0, self._captured(key, given, args, kwargs))
        del entries[_MOST_CAPTURES:]
        return entries[0], given.values

    def _count_miss(self, key: Hashable, given: Arguments) -> None:
        """Warns if call after call is captured for a cause that its arguments do not show."""
        latest = self._entries[0] if self._entries else None
        if latest is None or (
            latest.key != key and [*map(id, latest.objects)] == [*map(id, given.objects)]
        ):
            return
        self._misses += 1
        if self._misses == _MOST_MISSES:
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
        graph, build, backends = self._rehearsed(capture, given.values, (args, kwargs))
        after = Survey(roots, capture.dependencies)
        if capture.has_leaked():
            places = (x for x in after.places.values() if isinstance(x.value, Tensor))
            where = next(
                (f"in {x.name}" for x in places if capture.is_own(x.value._value.data)), "behind"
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
        self.captures += 1
        guard = Guard(before, after, capture.largest_upload)
        replay = Replay(optimised(graph), capture.actions, backends, self._arena)
        return _Entry(key, given.objects, guard, graph, replay, build)

    def _rehearsed(
        self, capture: Capture, values: list[Value], tree: Any
    ) -> tuple[Graph, Builder, list[Any]]:
        """Nothing that it gives holds a tensor of the run."""
        inputs: list[Value] = []
        first: dict[int, Value] = {}  # two traces of one tensor share a gradient
        for value in values:
            own = Value(
                value.backend.xp.array(value.data, order="C"), value.backend, value.flags & ~VIEW
            )
            if first.setdefault(value.id, own) is own:
                own.ghost().is_traced = value.ghost().is_traced
                inputs.append(own)
            else:
                inputs.append(first[value.id].alias(own.flags, None))
            capture.add_input(own.data)
        args, kwargs = tree = with_values(tree, iter(inputs))
        structure, results = Arguments(tree).key, list[Value]()
        with capture:
            build = builder(self.__wrapped__(*args, **kwargs), inputs, results)
        if Arguments(tree).key != structure or Arguments(tree).values != inputs:
            raise CompileError(
                "compile: the function changed a container that was passed to it, which a replay "
                "cannot repeat: return a new one"
            )
        graph = Graph(
            tuple(capture.inputs), capture.nodes, tuple(capture.view(x.data) for x in results)
        )
        return graph, build, [x.backend for x in (*inputs, *results)]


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
