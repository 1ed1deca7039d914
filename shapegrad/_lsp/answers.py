"""What the server asks of a check, and what it gets back. All of it is plain data."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shapegrad._follow.findings import Cause, Site


@dataclass(frozen=True)
class Request:
    """`texts` has what the editor holds: each file by its absolute path, and a cell by its URI."""

    root: str  # the folder of the project's settings
    path: str  # of the file or the notebook to check
    cells: list[str] | None  # a notebook's cells of code, in order
    texts: dict[str, str]

    @property
    def parts(self) -> list[str]:
        return [self.path] if self.cells is None else self.cells


class Problem(NamedTuple):
    site: Site
    message: str
    severity: Literal["Error", "Warning", "Information"] = "Error"
    code: str | None = None
    notes: tuple[Cause, ...] = ()


@dataclass
class Answer:
    """The path of each site is a key of the request's texts, or the absolute path of a file."""

    problems: list[Problem] = field(default_factory=list)
    hints: list[tuple[Site, str]] = field(default_factory=list)  # each is shown at its site's end
    hovers: list[tuple[Site, str]] = field(default_factory=list)
    depends_on: set[str] = field(default_factory=set)  # the project's files that it rests on


def unchecked(request: Request, why: str) -> Answer:
    """Says on the first line that there is no answer."""
    sites = [Site(part, 1, 0, 1, 0) for part in request.parts[:1]]
    problems = [Problem(x, f"shapes are not checked: {why}", "Warning") for x in sites]
    return Answer(problems, depends_on=set(request.texts))
