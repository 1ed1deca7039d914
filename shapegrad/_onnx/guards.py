"""The decisions that one trace made on its dynamic sizes, and the ranges that follow from them."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from shapegrad._onnx.bounds import Range, bounds, direction
from shapegrad._onnx.sizes import Relation, Size, Variable, substituted, variables
from shapegrad._rules.errors import ExportError, users_frames

MAX_LENGTH = 2**31 - 2  # the library's own limits on sizes start above this, and need no guard
RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def users_line() -> str:
    """Like `errors.users_line`, but it also skips NumPy, which may have been given a dynamic
    size."""
    frames = (
        x for x, _ in users_frames() if not x.f_globals.get("__name__", "").startswith("numpy")
    )
    frame = next(frames, None)
    return "" if frame is None else f", at {frame.f_code.co_filename}:{frame.f_lineno}"


@dataclass(frozen=True, eq=False)
class Guard:
    """`size >= 0`, or another relation, which must hold for the traced graph to be right."""

    size: Any
    relation: Relation
    line: str  # as `users_line` gives it
    is_users: bool  # the user's code decided it, and not a rule of the library

    def holds(self, lengths: Mapping[str, int]) -> bool:
        """Whether the guard holds for these lengths. A guard on a count is assumed to hold."""
        if any(x.kind == "count" for x in variables(self.size)):
            return True
        try:
            value = substituted(self.size, lambda axis: lengths[axis.label])
        except (ArithmeticError, TypeError):  # as from a root of a negative number
            return False
        return bool(RELATIONS[self.relation](value, 0))

    def __str__(self) -> str:
        left: Any = sum(Size((x,)) for x in self.size.terms if x[1] and x[0] > 0)
        right = left - self.size
        if isinstance(left, int):
            return f"{right + (end := _offset(self.size))} {_MIRRORED[self.relation]} {end}"
        return f"{left} {self.relation} {right}"


_MIRRORED = {">=": "<=", "==": "==", "!=": "!="}


def _offset(size: Size) -> int:
    return sum(scale for scale, factors in size.terms if not factors)


class Guards:
    def __init__(self, lengths: Mapping[str, int]) -> None:
        self.lengths = lengths  # of each dynamic axis in the example
        self.found: dict[str, Guard] = {}
        self.refusal: ExportError | None = None  # the first, in case the function catches it
        self._variables: dict[tuple[str, str], Variable] = {}
        self._ranges: dict[Variable, Range] = {}

    def variable(self, label: str, kind: Any, source: Any) -> Any:
        return self._variables.setdefault((label, kind), Variable(self, label, kind, source)).size

    def count(self, op: str, source: str) -> Any:
        """The length that is held in the graph's value of this name."""
        counts = [x for x in self._variables.values() if x.kind == "count"]
        known = (x.label for x in counts if x.source == source)
        return self.variable(next(known, f"{op}_count_{len(counts)}"), "count", source)

    def derived(self, kind: Literal["positive", "floor"], operand: Any) -> Any:
        if kind == "floor":
            return self.variable(f"floor({operand})", kind, operand)
        low, high = self.bounds(operand)
        if low >= 0 or high <= 0:
            self._rely_on(operand, lambda low, high: low >= 0 or high <= 0)
            return operand if low >= 0 else 0
        if operand.terms[0][0] < 0:  # so that `max(4 - n, 0)` and `max(n - 4, 0)` share a name
            return self.derived(kind, -operand) + operand
        return self.variable(f"max({operand}, 0)", kind, operand)

    def bounds(self, size: Any, is_users: bool = False) -> Range:
        """The range of a size. Unless the user's code asks, no axis counts as empty, because
        otherwise `x[:, :1]` would not have the length 1."""

        def range_of(variable: Variable) -> Range:
            low, high = self._ranges.get(variable, (0, math.inf))
            return max(low, int(variable.kind == "axis" and not is_users)), high

        return bounds(size, range_of)

    def _rely_on(self, size: Any, is_decided: Callable[[float, float], bool]) -> None:
        """Where a result holds only because no axis is empty, that becomes a guard."""
        if not is_decided(*self.bounds(size, is_users=True)):
            for axis in variables(size):
                if axis.kind == "axis" and self.bounds(axis.size, is_users=True)[0] == 0:
                    self._require(axis.size - 1, ">=", is_users=False)

    def simplified(self, size: Any) -> Any:
        """The size without each `max` that the guards have decided since the size was made."""
        return substituted(size, lambda variable: variable.size)

    def are_equal(self, a: Any, b: Any) -> bool:
        """Whether the guards so far make two sizes equal. It adds none."""
        if not self.found:
            return False
        gap = self.simplified(a - b)
        if isinstance(gap, int):
            return gap == 0
        return any(str(Guard(x, "==", "", False)) in self.found for x in (gap, -gap))

    def decide(self, size: Any, relation: Relation, is_users: bool, usual: bool | None) -> bool:
        """Whether the relation holds. `usual` is the answer for a size that has no example."""
        size = self.simplified(size)
        low, high = self.bounds(size, is_users)
        if high < 0 or low >= (0 if relation == ">=" else 1) or low == high:
            if usual is None and not is_users:  # the others only ask whether to raise an error
                self._rely_on(size, lambda low, high: low >= 0 or high < 0)
            return bool(RELATIONS[relation](low, 0))
        if any(x.kind == "count" for x in variables(size)):
            if usual is None:
                self.refuse(size, "the code decides on it. Choose with sg.where() in place of `if`")
            answer = usual
        else:
            answer = Guard(size, relation, "", is_users).holds(self.lengths)
        if not answer:
            size, relation = (-size - 1, ">=") if relation == ">=" else (size, "!=")
        if is_users or abs(_offset(size)) <= MAX_LENGTH:
            self._require(size, relation, is_users)
        return answer

    def _require(self, size: Any, relation: Relation, is_users: bool) -> None:
        axis, *others = variables(size)
        is_monotonic = not others and direction(size)
        if relation == "==" and is_monotonic:
            for side in (size, -size):
                if self.bounds(side, is_users)[0] < 0:
                    self._require(side, ">=", is_users)
            return
        if relation == ">=" and is_monotonic:
            size = self._narrow(axis, Guard(size, relation, "", is_users))
        elif relation != ">=" and size.terms[0][0] < 0:
            size = -size
        if relation == "!=" and self.bounds(size, is_users)[0] == 0:
            return self._require(size - 1, ">=", is_users)
        guard = Guard(size, relation, users_line(), is_users)
        self.found.setdefault(str(guard), guard)
        return None

    def _narrow(self, axis: Variable, guard: Guard) -> Any:
        """The same guard as a least or a greatest length, which later decisions can rely on."""
        low, high = self._ranges.get(axis, (0, math.inf))
        is_rising = direction(guard.size) > 0
        edge = bisect.bisect(
            range(2**62), False, key=lambda n: guard.holds({axis.label: n}) == is_rising
        )
        self._ranges[axis] = (max(low, edge), high) if is_rising else (low, min(high, edge - 1))
        return axis.size - edge if is_rising else edge - 1 - axis.size

    def refuse_fixed_axes(self, required: Sequence[Guard]) -> None:
        by_text = {str(guard): guard for guard in required}
        for label, length in self.lengths.items():
            guard = by_text.get(f"{label} <= {length}")
            if guard and (length == 1 or f"{label} >= {length}" in by_text):
                raise ExportError(
                    f"export_onnx: the axis {label!r} is dynamic, but the code works only where it "
                    f"is {length}{guard.line}. Leave the axis out of `dynamic`, give its name to "
                    "the axes that must match it, or make the code take any size"
                )

    def refuse(self, number: Any, cause: str) -> NoReturn:
        sources = variables(number)
        axes = " and ".join(repr(x.label) for x in sources if x.kind == "axis")
        what = f"the dynamic axis {axes}" if axes else "a length that a tensor's values decide"
        if str(number) != sources[0].label:
            what = f"{number}, which comes from {what},"
        other_fix = "; or leave the axis out of `dynamic`" if axes else ""
        self.fail(f"{what} has no fixed value{users_line()}: {cause}{other_fix}")

    def fail(self, message: str) -> NoReturn:
        error = ExportError(f"export_onnx: {message}")
        self.refusal = self.refusal or error
        raise error
