"""Reading `einsum`'s subscripts and `tensordot`'s axes, and their shape rules."""

import functools
import re
from collections import Counter
from typing import NamedTuple, TypeAlias

from shapegrad._rules.cases import Undecided
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape, Sizes, along, axis_index, better_known, broadcast, show
from shapegrad._rules.symbols import Dim, Symbolic, differ

Label: TypeAlias = str | int  # a letter, or an axis under `...`, counted back from -1
Term: TypeAlias = tuple[Label, ...]

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Equation(NamedTuple):
    inputs: tuple[Term, ...]
    output: Term


def einsum(subscripts: str, *operands: Shape) -> Shape:
    inputs, output = equation(subscripts, operands)
    sizes: dict[Label, Dim] = {}
    batch: Shape = ()
    for term, shape in zip(inputs, operands, strict=True):
        pairs = list(zip(term, shape, strict=True))
        batch = broadcast("einsum", batch, tuple(n for x, n in pairs if isinstance(x, int)))
        for label, size in pairs:
            known = sizes.setdefault(label, size)
            if isinstance(label, str) and differ(known, size):
                raise ShapeError(
                    f"einsum: label {label} has two sizes, {known} and {size}: "
                    f"{subscripts} on {_show_all(operands)}"
                )
            sizes[label] = better_known(known, size)
    return tuple(batch[label] if isinstance(label, int) else sizes[label] for label in output)


def equation(subscripts: str, operands: tuple[Shape, ...]) -> Equation:
    """Parses the subscripts, giving a label to every axis, including those under `...`."""
    try:
        return _parsed(subscripts.replace(" ", ""), tuple(map(len, operands)))
    except ValueError as cause:
        raise ShapeError(f"einsum: {cause}: {subscripts} on {_show_all(operands)}") from None


def tensordot(a: Shape, b: Shape, axes: int | tuple[Sizes, Sizes]) -> Equation:
    """Labels for the sum over pairs of axes, or over the last `axes` of `a` and first of `b`."""
    if isinstance(axes, Symbolic):
        raise Undecided
    operands = _show_all((a, b))
    if isinstance(axes, int):
        if not 0 <= axes <= min(len(a), len(b)):
            raise ShapeError(f"tensordot: cannot sum over {axes} axes of each of {operands}")
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = (
        tuple(axis_index("tensordot", shape, axis) for axis in own)
        for shape, own in zip((a, b), axes, strict=True)
    )
    along("tensordot", a, left)
    along("tensordot", b, right)
    if len(left) != len(right):
        raise ShapeError(
            f"tensordot: give as many axes of one tensor as of the other, got {left} and {right}"
        )
    for i, j in zip(left, right, strict=True):
        if differ(a[i], b[j]):
            raise ShapeError(
                f"tensordot: axes {i} and {j} differ in size, {a[i]} and {b[j]}: {operands}"
            )
    partners = dict(zip(right, left, strict=True))
    first, second = range(len(a)), [partners.get(j, len(a) + j) for j in range(len(b))]
    output = tuple(label for label in (*first, *second) if label not in left)
    return Equation((tuple(first), tuple(second)), output)


def _show_all(operands: tuple[Shape, ...]) -> str:
    return " and ".join(map(show, operands)) or "no tensor"


@functools.lru_cache(maxsize=256)
def _parsed(subscripts: str, ranks: tuple[int, ...]) -> Equation:
    left, arrow, right = subscripts.partition("->")
    texts = left.split(",")
    if len(texts) != len(ranks):
        raise ValueError(f"expected a tensor for each of {len(texts)} terms, got {len(ranks)}")
    inputs = []
    for text, rank in zip(texts, ranks, strict=True):
        inputs.append(_term(text, rank - len(text.replace(".", ""))))
        if len(inputs[-1]) != rank:
            raise ValueError(f"'{text}' must have one label for each of {rank} axes")

    counts = Counter(label for term in inputs for label in term)
    if not arrow:  # the labels that stand once, in alphabetical order
        right = "..." + "".join(sorted(x for x in counts if isinstance(x, str) and counts[x] == 1))
    output = _term(right, sum(isinstance(label, int) for label in counts))
    for label in output:
        if label not in counts or output.count(label) > 1:
            raise ValueError(f"label {label} of the result must stand once, and be in an input")
    return Equation(tuple(inputs), output)


def _term(text: str, elided: int) -> Term:
    parts = _TERM.fullmatch(text)
    if parts is None:
        raise ValueError(f"'{text}' must be letters, with at most one ...")
    return (*parts[1], *range(-elided if parts[2] else 0, 0), *parts[3])
