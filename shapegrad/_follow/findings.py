"""What following a program gives. It is plain data, which can be read without NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


class Site(NamedTuple):
    path: str
    line: int
    column: int
    end_line: int
    end_column: int


class Cause(NamedTuple):
    """A place, and what happens there: as a rule, why something became unknown."""

    site: Site
    text: str


# What a reported mistake leaves behind. It is no further fault that this is unknown.
AFTER_MISTAKE = Cause(Site("", 0, 0, 0, 0), "")
# An argument whose annotation states its sizes. The plugin checks what is done with it.
DECLARED = Cause(Site("", 0, 0, 0, 0), "declared")

Definition: TypeAlias = tuple[str, int]  # the path and the line of a function or a class


@dataclass
class Finding:
    site: Site
    message: str
    code: str = "shape"
    calls: list[Site] = field(default_factory=list)  # those that led there, innermost first
    notes: list[Cause] = field(default_factory=list)
    layer: Site | None = None  # where the layer that refused its input was made
    time: int = 0  # the count of steps when it was found

    @property
    def lines(self) -> set[tuple[str, int, int]]:
        return {(x.path, x.line, x.end_line) for x in (self.site, *self.calls)}


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    # Each place where an operation is written, and what kept it from being checked, if anything.
    operations: dict[Site, set[Cause]] = field(default_factory=dict)
    # By path, line and target: what each assignment of a tensor gave.
    shapes: dict[tuple[str, int, str], dict[str, None]] = field(default_factory=dict)
    # By path, first line and last line: the count of steps when each statement was first reached.
    reached: dict[tuple[str, int, int], int] = field(default_factory=dict)
    # Those at which something raised, if only in a case that may never happen.
    raising: set[tuple[str, int, int]] = field(default_factory=set)
    entered: set[Definition] = field(default_factory=set)
    # What was tried on unknown arguments, for want of a call.
    trials: dict[Definition, Report] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # the follower's own exceptions, for tests
