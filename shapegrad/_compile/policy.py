"""Decides whether a call that cannot be replayed is captured, or runs eagerly.

A capture costs tens of eager calls, so it pays only for a signature that comes back. A *phase* is a
run of calls that has only a few signatures. Once the calls have settled into one, its signatures
are captured at once. Any other capture must wait until a budget covers its cost. That budget grows
by a small share of each call and by what replays save, and every capture is taken from it, so it
may be negative. A second budget limits the lookups that find no capture. Everything here follows
from the order of the calls, and nothing from a clock.
"""

from collections.abc import Callable
from dataclasses import dataclass

from shapegrad._compile.costs import Costs

MAX_PHASE_SIGNATURES = 16
MAX_SIGNATURES = 4096  # The counts start afresh when there are this many.

_CAPTURE_SHARE, _LOOKUP_SHARE = 0.04, 0.02  # of the time that the calls would take eagerly
_MAX_SAVED_CAPTURES, _MAX_SAVED_LOOKUPS = 4, 8
_MAX_OWED_LOOKUPS = 8
_MIN_CALL_MICROSECONDS = (
    20.0  # Shorter ones count as this long, so that a steady phase is soon noticed.
)
_MIN_STREAK = 8


@dataclass(slots=True)
class _History:
    """The calls of one signature that ran eagerly."""

    first: int  # the number of the first one, among all calls
    count: int = 0
    is_refused: bool = False


class Policy:
    """A signature is known by its hash, so that a history keeps nothing alive."""

    def __init__(self) -> None:
        self.calls = self.replays = self.eager_calls = 0
        # This many of the next calls run eagerly without a lookup. They are counted already.
        self.to_skip = 0
        self._histories: dict[int, _History] = {}
        # The objects among the arguments stay alive here, so that new ones do not get their ids.
        self._phase: dict[int, object] = {}
        self._is_first_phase, self._has_alternated = True, False
        self._latest: int | None = None
        self._streak = 0  # of calls whose signatures the phase had already
        self._needed_streak = _MIN_STREAK
        self._costs: Costs | None = None  # of the latest capture, which stands for any call
        self._budget = 0.0
        self._lookups = float(_MAX_SAVED_LOOKUPS)  # how many may fail before calls skip them

    @property
    def is_new(self) -> bool:
        """Whether the latest call's signature is not among the recent ones."""
        return not self._streak

    def add_call(self, signature: int, objects: object) -> bool:
        """Counts a call, and returns whether its signature differs from that of the previous
        call."""
        self.calls += 1
        has_changed, self._latest = signature != self._latest, signature
        if signature in self._phase:
            self._streak += 1
            self._has_alternated |= has_changed
        else:
            if len(self._phase) == MAX_PHASE_SIGNATURES:
                self._phase, self._is_first_phase = {}, False
            self._phase[signature], self._streak = objects, 0
        return has_changed

    def add_replays(self, costs: Costs, repeats: int = 0) -> None:
        """Counts the replay of the latest call, or else so many `repeats` of it."""
        self.calls, self._streak = self.calls + repeats, self._streak + repeats
        count = repeats or 1
        self.replays += count
        self._earn(costs, count, count * costs.saving)

    def add_eager_call(self, signature: int) -> None:
        """Counts an eager call. If failed lookups cost too much, the next calls skip theirs."""
        if signature not in self._histories:
            if len(self._histories) == MAX_SIGNATURES:
                self._histories.clear()
            self._histories[signature] = _History(self.calls)
        self._histories[signature].count += 1
        if costs := self._costs:
            if not self._is_first_phase:
                self._lookups = max(self._lookups - 1, -_MAX_OWED_LOOKUPS)
            if self._lookups < 0 and self.is_new:
                allowed = _LOOKUP_SHARE * max(costs.eager, _MIN_CALL_MICROSECONDS)
                self.to_skip = int(-self._lookups * costs.lookup / allowed)
                self._lookups += self.to_skip * allowed / costs.lookup
                self.calls += self.to_skip
                self._budget += _CAPTURE_SHARE * costs.eager * self.to_skip
            self._earn(costs, 1, 0.0)
        self.eager_calls += 1 + self.to_skip

    def stop_skipping(self) -> None:
        skipped, self.to_skip = self.to_skip, 0
        self.calls, self.eager_calls = self.calls - skipped, self.eager_calls - skipped

    def add_capture(self, costs: Costs) -> None:
        self._costs = costs
        self._budget -= costs.capture

    def add_refusal(self, signature: int) -> bool:
        """Notes a refused capture. It returns whether calls of this signature have run eagerly
        before, in which case they keep doing so."""
        history = self._histories.get(signature)
        if history is not None and self._costs is not None:
            history.is_refused = True
            self._budget -= self._costs.capture
        return history is not None

    def is_refused(self, signature: int) -> bool:
        return signature in self._histories and self._histories[signature].is_refused

    def grants_capture(
        self, signature: int, was_captured: bool, min_rate: Callable[[int], float]
    ) -> bool:
        """Whether to capture the latest call.

        Args:
            signature: That of the call.
            was_captured: Whether the signature has a capture, for other Python state.
            min_rate: Given the number of the call, how often a signature must come for the cache
                to make room for it.
        """
        costs, history = self._costs, self._histories.get(signature)
        if costs is None:
            return True
        if history is not None and history.is_refused:
            return False
        if self._is_first_phase and (was_captured or self._has_settled()):
            return True
        if self._budget >= 0:
            self._needed_streak = _MIN_STREAK
        if self._streak >= self._needed_streak:
            self._needed_streak *= 2  # So such captures grow only with the log of the calls.
            return True
        if history is None or self._budget < costs.capture or not costs.saving:
            return False
        return history.count >= max(2, min_rate(self.calls) * (self.calls - history.first))

    def _has_settled(self) -> bool:
        """A second signature is as a rule a short batch, evaluation, or the end of a warm-up.
        Any more must have shown that they take turns, and that new ones have stopped coming."""
        count = len(self._phase)
        if count <= 2 and (self.replays or self._streak):
            return True
        return self._has_alternated and self._streak > max(count // 3, 1)

    def _earn(self, costs: Costs, calls: int, saved: float) -> None:
        """Both budgets have a limit, so that a long steady run cannot pay for a slow phase."""
        eager, most = calls * costs.eager, _MAX_SAVED_CAPTURES * (self._costs or costs).capture
        self._budget = min(self._budget + _CAPTURE_SHARE * eager + saved, most)
        lookups = (_LOOKUP_SHARE * eager + saved) / costs.lookup
        self._lookups = min(self._lookups + lookups, _MAX_SAVED_LOOKUPS)
