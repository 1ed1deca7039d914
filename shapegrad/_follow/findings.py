"""What following a program gives. It is plain data, which can be read without NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias


class Site(NamedTuple):
    path: str
    line: int
    column: int
    end_line: int
    end_column: int

    @classmethod
    def of(cls, path: str, node: Any) -> Site:
        """The whole of a node of Python's syntax tree. Its columns count bytes of UTF-8."""
        return cls(path, node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


class Description(NamedTuple):
    """A tensor's type, as it is shown to the user."""

    shape: str
    dtype: str
    device: str
    tape: str

    def __str__(self) -> str:
        return " ".join(self)


class Cause(NamedTuple):
    """A place, and what happens there: as a rule, why something became unknown."""

    site: Site
    text: str
    fix: str = ""  # if the text is a whole message, and not the reason why shapes are lost


# What a reported mistake leaves behind. It is no further fault that this is unknown.
AFTER_MISTAKE = Cause(Site("", 0, 0, 0, 0), "")
# An argument whose annotation states its sizes. The plugin checks what is done with it.
DECLARED = Cause(Site("", 0, 0, 0, 0), "declared")

RAISES = "this raises"  # starts the text of a cause that stating a shape would not remove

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
    remarks: set[Cause] = field(default_factory=set)  # on code that runs, but may not be meant
    # Each place where an operation is written, and what kept it from being checked, if anything.
    operations: dict[Site, set[Cause]] = field(default_factory=dict)
    # The tensors that each expression, target and parameter stood for, if they were asked for.
    tensors: dict[Site, list[Description]] = field(default_factory=dict)
    # By path, first line and last line: the count of steps when each statement was first reached.
    reached: dict[tuple[str, int, int], int] = field(default_factory=dict)
    # Those at which something raised, if only in a case that may never happen.
    raising: set[tuple[str, int, int]] = field(default_factory=set)
    entered: set[Definition] = field(default_factory=set)
    # What was tried on unknown arguments, for want of a call.
    trials: dict[Definition, Report] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # the follower's own exceptions, for tests
