"""Watches one run of a function, and tells a survey of each line before it runs."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType
from typing import Any, TypeVar

from shapegrad._compile import kinds, streams
from shapegrad._compile.survey import Survey
from shapegrad._core.host import with_cleanup

T = TypeVar("T")

_HANDLE_ARRAYS = tuple(
    f"shapegrad.{name}"
    for name in ("_backends", "_ops", "_core.evaluation", "_core.memory", "_compile.capture")
)


class Watch:
    """Python's tracing hook reports each line. If a debugger has taken that, its profiling hook
    reports each call, and then all the lines of a function count."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.roots = tuple(roots)
        self.survey = Survey(self.roots)
        # Code that every replay calls anew, with what it could read when this run called it.
        self.live: list[Survey] = []
        self._ours: dict[int, CodeType] = {}  # by its id, which these keep from being used again
        self._seen: dict[int, CodeType] = {}
        self._unexplained: list[CodeType] = []
        self._is_paused = self._hears_lines = False

    def run(self, work: Callable[[], T]) -> T:
        hooks = (sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile)
        free = next((pair for pair in hooks if pair[0]() is None), None)
        reason = "a debugger or a profiler kept it from seeing which code ran"
        if free is None:
            self.survey.add_doubt(reason)
            return work()
        get_hook, set_hook = free
        self._hears_lines = set_hook is sys.settrace
        collects = gc.isenabled()

        def watched() -> T:
            gc.disable()  # a collection runs finalizers and callbacks that are not the function's
            set_hook(self._on_event)
            result = _probe(work)
            if get_hook() != self._on_event or id(_probe.__code__) not in self._ours:
                self.survey.add_doubt(reason)
            return result

        def unhook() -> None:
            if get_hook() == self._on_event:
                set_hook(None)
            if collects:
                gc.enable()

        result = with_cleanup(watched, unhook)
        for code in self._unexplained:
            if id(code) not in self.survey.functions:
                self.survey.add_doubt(f"it runs {code.co_qualname} by a way that cannot be watched")
        return result

    def paused(self, work: Callable[[], T], calls: Sequence[object] = ()) -> T:
        """Runs what is no part of the function. `calls` is the user's code among it."""
        before, found = self._is_paused, self.survey.streams
        try:
            self._is_paused = True
            if not calls:
                return work()
            self.live.append(Survey(calls, ran=()))
            unmoved = [at for at, stream in enumerate(found) if not stream.has_moved()]
            result = work()
            for at in unmoved:  # that code takes from them anew in each replay
                found[at] = streams.Stream.of(found[at].source, found[at].name)
            return result
        finally:
            self._is_paused = before

    def consumed(self) -> str | None:
        """The name of an iterator, or of random numbers that are not ours, that the run took from.

        Where that is not certain, it is only a doubt: another thread may have taken from it.
        """
        survey = self.survey
        for stream in survey.streams:
            generator = getattr(stream.source, "gi_code", None)
            if stream.has_moved() or id(generator) in survey.running:
                if threading.active_count() == 1:
                    return stream.name
                survey.add_doubt(f"it may take from {stream.name}")
            elif survey.takes_all or not streams.PEEKS.isdisjoint(survey.read.names):
                survey.add_doubt(f"it may read where {stream.name} stands")
        return None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        """As a tracing hook, it returns itself to hear of each line of the frame."""
        code = frame.f_code
        if self._is_paused or id(code) in self._ours:
            return None
        if event == "line" and frame.f_lineno not in self.survey.running[id(code)]:
            self.survey.enter(code, [frame.f_lineno])
        elif event == "call" and kinds.package_of(frame.f_globals) == "shapegrad":
            self._ours[id(code)] = code
            return None
        elif event == "call":
            if id(code) not in self._seen:
                self._seen[id(code)] = code
                lines = () if self._hears_lines else (line for _, _, line in code.co_lines())
                self.survey.enter(code, [None, code.co_firstlineno, *lines])
            if id(code) not in self.survey.functions and not kinds.is_standard(frame.f_globals):
                self._unexplained += () if _is_incidental(frame) else (code,)
        return self._on_event


def _probe(work: Callable[[], T]) -> T:
    """Makes a call that a working hook must report. At a debugger's prompt, for one, none does."""
    return work()


def _is_incidental(frame: FrameType | None) -> bool:
    """Whether it serves `print`, as a notebook's output stream does, or our work on arrays."""
    methods = (getattr(type(sys.stdout), name, None) for name in ("write", "flush"))
    printing = {id(getattr(method, "__code__", None)) for method in methods}
    while frame is not None and kinds.package_of(frame.f_globals) != "shapegrad":
        if id(frame.f_code) in printing:
            return True
        frame = frame.f_back
    return frame is not None and frame.f_globals["__name__"].startswith(_HANDLE_ARRAYS)
