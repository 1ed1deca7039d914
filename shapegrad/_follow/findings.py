"""What following a program gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from shapegrad._follow.values import Cause, Site


@dataclass
class Finding:
    site: Site
    message: str
    code: str = "shape"
    calls: list[Site] = field(default_factory=list)  # those that led there, innermost first
    notes: list[Cause] = field(default_factory=list)
    layer: Site | None = None  # where the layer that refused its input was made
    time: int = 0  # the count of steps when it was found


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    # Each place where an operation is written, and what kept it from being checked, if anything.
    operations: dict[Site, set[Cause]] = field(default_factory=dict)
    # By path, line and target: what each assignment of a tensor gave.
    shapes: dict[tuple[str, int, str], dict[str, None]] = field(default_factory=dict)
    # By path, first line and last line: the count of steps when each statement was first reached.
    reached: dict[tuple[str, int, int], int] = field(default_factory=dict)
    entered: set[object] = field(default_factory=set)  # the syntax of each function called
    functions: list[Any] = field(default_factory=list)  # defined at the top level of a module
    classes: list[type] = field(default_factory=list)
    gave_up: list[Site] = field(default_factory=list)  # where an entry point ran out of steps
    trials: list[tuple[object, Report]] = field(
        default_factory=list
    )  # by the syntax of what was tried
    failures: list[str] = field(default_factory=list)  # the follower's own exceptions, for tests
