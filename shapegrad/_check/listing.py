"""`--shapes`: the type of each tensor assignment, from whichever checker knows more of it."""

from collections.abc import Iterator, Sequence

from mypy.build import BuildResult
from mypy.modulefinder import BuildSource

from shapegrad._check.programs import path_of
from shapegrad._follow.findings import Report
from shapegrad.mypy._listing import assignments

_MAX_SHOWN = 4  # of the types that one assignment gives


def listing(built: BuildResult, source: BuildSource, reports: Sequence[Report]) -> Iterator[str]:
    typed = {(line, name): described for line, name, described in assignments(built, source)}
    followed: dict[tuple[int, str], dict[str, None]] = {}
    for report in reports:
        for (path, line, name), seen in report.shapes.items():
            if path == path_of(source):
                followed.setdefault((line, name), {}).update(seen)
    for key in sorted(typed | followed, key=lambda key: key[0]):
        known = [list(x[key]) for x in (typed, followed) if key in x]
        best = min(known, key=lambda options: max(map(_vagueness, options)))
        shown = best[:_MAX_SHOWN] + ["..."] * (len(best) > _MAX_SHOWN)
        yield f"{path_of(source)}:{key[0]}: {key[1]}: {' | '.join(shown)}"


def _vagueness(described: str) -> int:
    return described.count("?") + 8 * described.count("...")
