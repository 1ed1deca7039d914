"""Reading the patterns of the `einops` package, and their shape rule. Only the checkers use it."""

import re
import string
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from shapegrad._rules import shapes
from shapegrad._rules.cases import Undecided
from shapegrad._rules.errors import RankError, ShapeError
from shapegrad._rules.shapes import Shape, show
from shapegrad._rules.symbols import Dim, cancelled, product

# A name; a number with its place in the pattern, since two equal numbers are two axes; or an axis
# under `...`, counted from 0.
Axis: TypeAlias = str | tuple[int, str] | int
Side: TypeAlias = list[list[Axis]]  # for each axis of a tensor, the axes that it is composed of

_TOKEN = re.compile(r"\.\.\.|[()]|\w+|[^ ]")
_MAX_RANK = 6  # the follower tries no higher one for a tensor whose rank it does not know


class PatternError(ShapeError, RuntimeError):
    """A pattern that does not fit. At run time it is an `EinopsError`, and so a `RuntimeError`."""


class PatternRankError(PatternError, RankError):
    """A pattern for another rank. If the rank is unknown, the checker prefers any other error."""


class Plan(NamedTuple):
    """The axes that a pattern names, before and after, and the size of each."""

    left: Side
    right: Side
    sizes: dict[Axis, Dim]

    @property
    def shape(self) -> Shape:
        parts = ([self.sizes[axis] for axis in group] for group in self.right)
        return tuple(x[0] if len(x) == 1 else cancelled(product(x)) for x in parts)


def plan(op: str, shape: Shape, pattern: str, lengths: Mapping[str, Dim]) -> Plan:
    """For `rearrange`, `reduce` or `repeat`, with the sizes that were given by keyword."""
    try:
        left, right = _sides(pattern, shape)
        _check_axes(op, flat(left), flat(right), lengths)
        sizes: dict[Axis, Dim] = {x: x[0] for x in flat(left + right) if isinstance(x, tuple)}
        sizes.update(lengths.items())
        for group, size in zip(left, shape, strict=True):
            sizes |= _parts(group, size, sizes)
    except PatternError as cause:
        raise type(cause)(f"{op}: {cause}: '{pattern}' on {show(shape)}") from None
    return Plan(left, right, sizes)


def flat(side: Side) -> list[Axis]:
    return [axis for group in side for axis in group]


def _sides(pattern: str, shape: Shape) -> tuple[Side, Side]:
    if not pattern.isascii():
        raise Undecided
    if pattern.count("->") != 1:
        raise PatternError("a pattern must have one ->")
    before, _, after = pattern.partition("->")
    if "..." in after and "..." not in before:
        raise PatternError("... is on the right, but not on the left")
    if re.search(r"\([^)]*\.\.\.", before):
        raise PatternError("on the left, ... cannot be in parentheses")
    named = len(_side(before, "left", 0))
    if len(shape) < named or (len(shape) > named and "..." not in before):
        if named > _MAX_RANK and not all(isinstance(size, int) for size in shape):
            raise Undecided
        raise PatternRankError(f"the pattern is for rank {named}{' or more' * ('...' in before)}")
    return _side(before, "left", len(shape) - named), _side(after, "right", len(shape) - named)


def _side(text: str, which: str, elided: int) -> Side:
    side: Side = []
    is_open, tokens = False, _TOKEN.findall(text)
    for place, token in enumerate(tokens):
        if token in "()":
            if is_open == (token == "("):
                raise PatternError("parentheses must be balanced, and cannot be nested")
            is_open = not is_open
            side += [[]] if is_open else []
            continue
        axes: list[list[Axis]]
        if token.isdecimal() and int(token):
            axes = [[(int(token), f"{which} {place}")] if int(token) > 1 else []]
        elif tokens.count(token) > 1:
            raise PatternError(f"{token} stands twice on the {which}")
        elif token == "...":
            axes = [[axis] for axis in range(elided)]
        elif token.isidentifier() and token == token.strip("_"):
            axes = [[token]]
        else:
            raise PatternError(f"'{token}' is not a name for an axis")
        if is_open:
            side[-1] += flat(axes)
        else:
            side += axes
    if is_open:
        raise PatternError("a parenthesis is not closed")
    return side


def _check_axes(op: str, left: list[Axis], right: list[Axis], lengths: Mapping[str, Dim]) -> None:
    if op != "reduce" and (lost := [axis for axis in left if axis not in right]):
        raise PatternError(f"{_shown(lost)} is only on the left, which needs reduce()")
    added = [axis for axis in right if axis not in left]
    if op != "repeat" and added:
        raise PatternError(f"{_shown(added)} is only on the right, which needs repeat()")
    if missing := [axis for axis in added if isinstance(axis, str) and axis not in lengths]:
        raise PatternError(f"give the size of the new axis, as in {missing[0]}=2")
    if unused := [name for name in lengths if name not in left + right]:
        raise PatternError(f"{unused[0]} has a size, but is not in the pattern")


def _parts(group: list[Axis], size: Dim, known: dict[Axis, Dim]) -> dict[Axis, Dim]:
    """The sizes of the axes that make up one of `size`. One of them may follow from the others."""
    unknown = [axis for axis in group if axis not in known]
    if len(unknown) > 1:
        raise PatternError(f"give the size of all but one of ({_shown(unknown)})")
    if unknown and len(group) == 1:
        return {group[0]: size}
    given = tuple(known.get(axis, -1) for axis in group)
    try:
        parts = shapes.reshape((size,), given)
    except ShapeError:
        sizes = " * ".join(str(known.get(axis, axis)) for axis in group) or "1"
        raise PatternError(f"size {size} is not ({_shown(group)}) = {sizes}") from None
    if len(group) == 1:
        return {group[0]: shapes.better_known(size, given[0])}
    return {axis: part for axis, part in zip(group, parts, strict=True) if axis in unknown}


def _shown(axes: list[Axis]) -> str:
    names = (x if isinstance(x, str) else "..." if isinstance(x, int) else str(x[0]) for x in axes)
    return " ".join(dict.fromkeys(names))


def subscripts(pattern: str) -> str:
    """The pattern of einops' `einsum`, with a letter for each name."""
    names = list(dict.fromkeys(re.findall(r"\w+", pattern)))
    if "->" not in pattern or "(" in pattern or len(names) > len(string.ascii_letters):
        raise Undecided
    own = {name: name for name in names if name in set(string.ascii_letters)}
    spare = (letter for letter in string.ascii_letters if letter not in own)
    letters = {name: own.get(name) or next(spare) for name in names}
    return re.sub(r"\w+", lambda name: letters[name[0]], pattern)
