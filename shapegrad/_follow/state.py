"""Where the follower is, and what it has found. There is one run at a time."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

from shapegrad._follow.findings import AFTER_MISTAKE, DECLARED, Cause, Finding, Report, Site
from shapegrad._follow.values import Unknown

MAX_STEPS = 600_000  # for one entry point: a few seconds
OPERATION_STEPS = 10  # what a call of the library costs, where a statement costs 1
_LABEL = re.compile(r"\?\d+")  # of a hidden size


class OutOfSteps(BaseException):
    """Ends an entry point. What it has not reached by then is left unchecked."""


class Risk(NamedTuple):
    """A mistake that an operation makes only for some of its random indices."""

    finding: Finding
    chance_to_fit: float
    time: int  # the count of steps when they were drawn
    assumption: object


class Run:
    def __init__(self) -> None:
        self.report = Report()
        self.lists_shapes = False
        self.functions: list[Any] = []  # those defined at the top level of a module
        self.classes: list[type] = []
        self.path = ""
        self.node: Any = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        self.calls: list[tuple[str, Any]] = []  # the path and the node of each open call
        self.steps, self.limit = 0, MAX_STEPS
        self.quiet = 0  # above zero, mistakes are not reported
        self.summaries = 0  # how many open loops stand for all their remaining turns at once
        self.unknown_calls = 0  # each of which may have raised
        self.shape_reads = 0
        self.doubts_freezing = False  # whether it is not known which parameters are frozen
        self.doubts_recording = False  # whether code that is not followed may enable gradients
        # Whether the program has added to the library's classes, or may be telling them apart.
        self.doubts_classes = False
        # Two hashes of the library's calls so far. Only the first covers the operands' shapes.
        self.shapes_hash = self.calls_hash = 0
        self.passed: set[int] = set()  # each `place` at which an operation has succeeded
        self.assumption = object()  # replaced while the path rests on another unknown condition
        self.risks: dict[int, Risk] = {}  # by `place`, those that no loop has counted yet
        # By id, each list whose last tensor or layer was popped, and the assumption at the time.
        self.emptied: dict[int, tuple[list[Any], object]] = {}
        self.size_names: dict[str, str] = {}  # by the label of a hidden size
        # By a hidden size and an assumption: the values that it can still have, and what says so.
        self.needed: dict[tuple[object, object], tuple[frozenset[int], Site]] = {}

    def restart(self) -> None:
        vars(self).update(vars(Run()))

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > self.limit:
            raise OutOfSteps(self.site)

    @property
    def site(self) -> Site:
        return site_of(self.path, self.node)

    @property
    def place(self) -> int:
        """The present node, together with the calls that led to it."""
        return hash((self.node, *self.calls))

    def cause(self, text: str) -> Cause:
        return Cause(self.site, text)

    def unknown(self, text: str = "this value is not followed", **facts: Any) -> Unknown:
        return Unknown(self.cause(text), **facts)

    def finding(self, message: str, code: str = "shape") -> Finding:
        calls = [site_of(*call) for call in reversed(self.calls) if call[0]]
        if found := [x for x in dict.fromkeys(_LABEL.findall(message)) if x in self.size_names]:
            verb = "are" if found[1:] else "is"
            message = f"{message.rstrip('.')}. {' and '.join(found)} {verb} known only at run time"
        return Finding(self.site, self.named(message), code, calls, time=self.steps)

    def named(self, text: str) -> str:
        """The text with each hidden size under its name in the program, or else as `?`."""
        shown: dict[str, str] = {}
        for label in dict.fromkeys(_LABEL.findall(text)):
            name = self.size_names.get(label, "?")
            while name != "?" and name in shown.values():  # as in two calls of one function
                name += "'"
            shown[label] = name
        return _LABEL.sub(lambda label: shown[label[0]], text)

    def add(self, finding: Finding) -> None:
        if not self.quiet:
            self.report.findings.append(finding)

    def count_operation(self, *causes: Cause) -> None:
        """The present node is an operation, which was checked unless there are causes."""
        if self.path:
            self.report.operations.setdefault(self.site, set()).update({*causes} - {DECLARED})

    def count_unchecked(self, cause: Cause) -> None:
        if cause is not AFTER_MISTAKE or self.site not in self.report.operations:
            self.count_operation(cause)


def site_of(path: str, node: Any) -> Site:
    """In a chain of methods, a call stands on the line of its own method."""
    line, column = node.lineno, node.col_offset
    callee = node.func if type(node) is ast.Call else None
    if type(callee) is ast.Attribute and callee.end_lineno and callee.end_lineno != line:
        line, column = callee.end_lineno, (callee.end_col_offset or 0) - len(callee.attr)
    return Site(path, line, column, node.end_lineno, node.end_col_offset)


run = Run()
