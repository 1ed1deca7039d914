"""`compile`, and its cache of captures."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    overload,
)

from shapegrad._autodiff.mode import DETECT, NO_GRAD, mode
from shapegrad._autodiff.value import TAPED, VIEW, Value
from shapegrad._backends.observer import current
from shapegrad._compile.capture import Capture
from shapegrad._compile.graph import Graph
from shapegrad._compile.guards import Guard, Survey
from shapegrad._compile.listing import Listing
from shapegrad._compile.passes import optimised
from shapegrad._compile.replay import Arena, Replay
from shapegrad._compile.signature import Arguments, Builder, builder, with_values
from shapegrad._ops.random import is_journalled
from shapegrad._rules.errors import CompileError

F = TypeVar("F", bound=Callable[..., Any], covariant=True)
Function = TypeVar("Function", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

_MOST_CAPTURES = 16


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
        self._function = function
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
                return self._function(*args, **kwargs)
            with self._lock:
                entry, values = self._entry(args, kwargs)
                return entry.build(iter(entry.replay([x.data for x in values])), values)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Compiled[Callable[Concatenate[Any, P], R]]", instance: object, owner: type
    ) -> "Compiled[Callable[P, R]]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        """As a method, it shares its captures among the instances."""
        is_method = instance is not None and hasattr(self._function, "__get__")
        return _Bound(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return compile, (self._function,)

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
                return entry, given.values
        entries.insert(0, self._captured(key, given, args, kwargs))
        del entries[_MOST_CAPTURES:]
        return entries[0], given.values

    def _captured(
        self, key: Hashable, given: Arguments, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> _Entry:
        roots = self._function, *given.objects
        before = Survey(roots)
        if before.calls_next and before.iterators:
            raise CompileError(
                f"compile: the function takes from a {type(before.iterators[0]).__name__} with "
                "next(), which a replay cannot repeat: do that outside, and pass the batch in"
            )
        capture = Capture()
        graph, build, backends = self._rehearsed(capture, given.values, (args, kwargs))
        if capture.has_leaked():
            raise CompileError(
                "compile: the function left a tensor of its own in an attribute, a container or "
                "an outer variable, which a replay cannot renew: return it, or assign() it to an "
                "nn.Buffer that was made outside"
            )
        if before.has_drawn():
            raise CompileError(
                "compile: the function draws from NumPy's or Python's random numbers, and a replay "
                "would repeat that draw: use sg.randn() and its like, or draw outside"
            )
        self.captures += 1
        guard = Guard(before, Survey(roots, capture.dependencies), capture.has_uploads)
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
            build = builder(self._function(*args, **kwargs), inputs, results)
        if Arguments(tree).key != structure or Arguments(tree).values != inputs:
            raise CompileError(
                "compile: the function changed a container that was passed to it, which a replay "
                "cannot repeat: return a new one"
            )
        graph = Graph(
            tuple(capture.inputs), capture.nodes, tuple(capture.view(x.data) for x in results)
        )
        return graph, build, [x.backend for x in (*inputs, *results)]


class _Bound(functools.partial[Any]):
    def explain(self, /, *args: object, **kwargs: object) -> Listing:
        return cast(Compiled[Any], self.func).explain(*self.args, *args, **kwargs)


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
    return Compiled(f)
