"""One capture of a function: from a call's arguments to a replay and its guard."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shapegrad._backends.backend import Array, Backend
from shapegrad._backends.observer import current
from shapegrad._compile.capture import Capture
from shapegrad._compile.costs import Costs, estimate
from shapegrad._compile.graph import Graph
from shapegrad._compile.guards import Guard, Verdict
from shapegrad._compile.lowering import Action, lower
from shapegrad._compile.passes import optimised
from shapegrad._compile.places import Item, Keys, Place, refiller
from shapegrad._compile.replay import Arena, Replay
from shapegrad._compile.results import Builder, builder
from shapegrad._compile.signature import Arguments, Key
from shapegrad._compile.steps import HostStep, Var
from shapegrad._compile.survey import Survey
from shapegrad._compile.watching import Watch
from shapegrad._core.context import context
from shapegrad._core.host import with_cleanup
from shapegrad._rules.errors import CompileError, warn
from shapegrad._tensor.tensor import AnyTensor, Tensor


@dataclass(eq=False)
class Entry:
    key: Key
    signature: int  # the hash of the key
    objects: Sequence[object]  # alive, so that no other gets an id that is in the key
    guard: Guard
    doubt: str | None  # why it may not be replayed again
    skipped: dict[Hashable, Place]  # what the function changes, and a replay does not
    read: set[Hashable]  # what it changes, and may read
    reached: dict[int, object]  # what the function can reach in other ways than as an argument
    shared: list[tuple[int, int]]  # the arguments among that
    positions: list[int]  # of the tensors that are the graph's inputs
    captured: Graph
    replay: Replay
    build: Builder
    costs: Costs
    arrays: dict[int, int]  # the bytes of each array that it keeps alive, by its id
    was_replayed: bool = False

    def takes(self, given: Arguments) -> bool:
        """Whether it may be replayed for arguments that have its key."""
        if self.shared or not self.reached.keys().isdisjoint(given.positions):
            return _shared(given, self.reached) == self.shared and self.guard.holds()
        return self.guard.holds()

    def run(self, given: Arguments, actions: Sequence[Action]) -> object:
        values = given.values
        arrays = self.replay([values[at]._array for at in self.positions], actions)
        return self.build(iter(arrays), values)


def _shared(given: Arguments, reached: dict[int, object]) -> list[tuple[int, int]]:
    return [(key, at) for key, at in given.positions.items() if key in reached]


def _held_arrays(graph: Graph) -> dict[int, int]:
    return {id(x.array): x.nbytes for x in graph.readers if x.array is not None}


class Attempt:
    """Captures one call. If that is refused, nothing has changed."""

    def __init__(self, function: Callable[..., object], given: Arguments, is_call: bool) -> None:
        """`is_call` is false for `explain`, which captures the function without running it."""
        self._is_call = is_call
        self.verdict: Verdict | None = None
        self._call, self._given = functools.partial(function, *given.args, **given.kwargs), given
        self._watch = Watch((function, *given.objects))
        self._capture = Capture(self._watch)

    def entry(self, arena: Arena) -> Entry:
        """Captures the call. The thread's context is restored even if this is interrupted."""
        settings, observer = dict(vars(context)), current.observer
        modes = list(context.outer_modes)

        def restore() -> None:
            self._capture.undo()
            vars(context).clear()
            vars(context).update(settings, outer_modes=list(modes))
            current.observer = observer

        return with_cleanup(lambda: self._entry(arena), restore)

    def replay(self, entry: Entry) -> object:
        """The replay that completes this call. The user's code has run once, and is not run again:
        a schedule and a callback give what they gave in the capture."""
        steps = [step for step in self._capture.steps if isinstance(step, HostStep)]
        actions = [
            action._replace(do=functools.partial(_as_captured, step))
            for action, step in zip(entry.replay.actions, steps, strict=True)
        ]
        return with_cleanup(lambda: entry.run(self._given, actions), self._forget_results)

    def withdraw(self) -> None:
        """Undoes what the function did to Python's state, when no replay will follow. For
        `explain`, a side effect that nothing reads is kept, because it happens only at capture."""
        self._forget_results()
        if self.verdict is not None:
            self.verdict.undo(everything=self._is_call)

    def _forget_results(self) -> None:
        for callback in self._capture.callbacks:
            callback.first = None

    def _entry(self, arena: Arena) -> Entry:
        given, capture, watch = self._given, self._capture, self._watch
        refills = [refiller(container) for container in given.containers]
        try:
            build, inputs, results, backends = self._record()
            self._check()
        except CompileError:
            capture.undo()
            Verdict(watch, ()).undo(everything=True)
            for refill in refills:
                refill()
            raise
        except Exception:
            if self._is_call:
                capture.run_so_far()
            raise
        capture.undo()
        self.verdict = verdict = Verdict(watch, given.positions)
        graph, actions = lower(capture.steps, list(inputs.values()), results)
        replay = Replay(optimised(graph), actions, backends, arena)

        # A replay calls whichever schedule there is then, and a new one may read what `f` writes.
        rates = [Item(_schedule, x, None, "a schedule") for x in watch.survey.optimizers]
        for place in rates:
            place.value = place.now()
        guard = verdict.guard([*capture.dependencies.values(), *(rates if verdict.writes else ())])
        reached = verdict.reached()
        return Entry(
            key=given.key,
            signature=hash(given.key),
            objects=given.objects,
            guard=guard,
            doubt=verdict.doubt,
            skipped=verdict.skipped,
            read=verdict.read,
            reached=reached,
            shared=_shared(given, reached),
            positions=list(inputs),
            captured=graph,
            replay=replay,
            build=build,
            costs=estimate(graph, len(capture.steps), len(guard.places), given),
            arrays=_held_arrays(graph) | _held_arrays(replay.graph),
        )

    def _record(self) -> tuple[Builder, dict[int, Var], list[Var], list[Backend]]:
        """Returns how to build the result, the inputs by their position, the results, and the
        devices of both. None of those holds a tensor of the run."""
        capture, given, survey = self._capture, self._given, self._watch.survey
        inputs: dict[int, Var] = {}
        for at, x in enumerate(given.values):
            if given.positions[id(x._array)] == at:
                inputs[at] = capture.add_input(
                    x._array, x._spec.backend.xp.array(x._array, order="C")
                )
        found: list[AnyTensor] = []
        with capture:
            build = builder(self._watch.run(self._call), given.values, found, survey)
        self._keep_views(inputs)
        backends = [x._spec.backend for x in (*(given.values[at] for at in inputs), *found)]
        return build, inputs, [capture.var(x._array) for x in found], backends

    def _keep_views(self, inputs: dict[int, Var]) -> None:
        """An argument that is the memory of a parameter or a buffer must follow its writes. If the
        function also knows that memory as state, it is read in place, and is no input."""
        survey, steps = self._watch.survey, self._capture.steps
        written = {id(write[0]) for x in steps if isinstance(x, HostStep) for write in x.writes}
        for at in list(inputs):
            x = self._given.values[at]
            is_state = x._version is not None and id(x._array) in survey.objects
            if is_state or id(x._version) in written:
                inputs.pop(at).array = x._array
                if not is_state:
                    survey.add_doubt("it writes a parameter or buffer, and is given a view of it")

    def _check(self) -> None:
        capture, given, survey = self._capture, self._given, self._watch.survey
        if capture.refusal is not None:
            warn(f"compile: the function caught this error, so it runs eagerly: {capture.refusal}")
            survey.add_doubt("it reads a value, and catches the error")
            capture.refusal = None
        after = Arguments(given.args, given.kwargs)
        if after.key != given.key or after.positions != given.positions:
            raise CompileError(
                "compile: the function changed a container that was passed to it, which a replay "
                "cannot repeat: return a new one"
            )
        if capture.has_leaked():
            own = (f"in {name}" for name, x in _held(survey) if capture.is_own(x._array))
            raise CompileError(
                f"compile: the function left a tensor of its own {next(own, 'behind')}, which a "
                "replay cannot renew: return it, in a tuple, dict or dataclass; or assign() it to "
                "an nn.Buffer. Make buffers and layers outside"
            )
        if source := self._watch.consumed():
            raise CompileError(
                f"compile: the function takes from {source}, and a replay would repeat what it "
                "took: pass the batch in, and draw with sg.randn() and its like"
            )


def _held(survey: Survey) -> Iterator[tuple[object, AnyTensor]]:
    """The tensors that its places hold now, each with a name."""
    for place in survey.places.values():
        is_new = isinstance(place, Keys) and isinstance(place.owner, dict)
        for name, x in place.owner.items() if is_new else [(place.name, place.now())]:
            if isinstance(x, Tensor):
                yield name, x


def _as_captured(step: HostStep) -> tuple[Array, Any]:
    return None if step.numbers is None else step.numbers.array, step.writes


def _schedule(owner: Any, key: None, default: object) -> object:
    return owner._lr if callable(owner._lr) else None
