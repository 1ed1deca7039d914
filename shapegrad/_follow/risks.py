"""Random indices that may fit once, but are all but sure not to fit on every turn of a loop."""

from shapegrad._follow.indices import NEGLIGIBLE, Overrun
from shapegrad._follow.paths import Raised, target_of
from shapegrad._follow.state import Risk, run


def note(overrun: Overrun) -> None:
    """The present operation takes these indices."""
    if not target_of(Raised(overrun.error)):
        finding = run.finding(str(overrun.error))
        run.risks[run.place] = Risk(finding, overrun.chance_to_fit, overrun.time, run.assumption)


class LoopRisks:
    """Multiplies the chances of the turns of one loop, for each operation."""

    def __init__(self) -> None:
        self._last: dict[int, Risk] = {}
        self._total: dict[int, Risk] = {}
        self._assumption = run.assumption

    def collect(self, start: int) -> None:
        """Takes the risks of the turn that began at this step. Indices that were drawn before it
        are no new chance, and an operation under an unknown condition may be skipped."""
        self._last = {
            place: run.risks.pop(place)
            for place, risk in list(run.risks.items())
            if risk.time >= start and risk.assumption is self._assumption
        }

    def count(self, turns: int) -> None:
        """There are this many turns like the last."""
        for place, risk in self._last.items():
            before = self._total[place].chance_to_fit if place in self._total else 1.0
            self._total[place] = risk._replace(chance_to_fit=before * risk.chance_to_fit**turns)

    def report(self) -> None:
        """Call it once every turn is known to run. The smaller risks go on to an outer loop."""
        for place, risk in self._total.items():
            if risk.chance_to_fit < NEGLIGIBLE:
                run.add(risk.finding)
            else:
                run.risks[place] = risk
