"""Reading `einsum`'s subscripts, and its shape rule."""

import functools
import re
from collections import Counter
from typing import NamedTuple, TypeAlias

from shapegrad._rules.errors import ShapeError
from shapegrad._rules.shapes import Shape, better_known, broadcast, show
from shapegrad._rules.symbols import Dim, differ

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
    """A label for every axis."""
    try:
        return _parsed(subscripts.replace(" ", ""), tuple(map(len, operands)))
    except ValueError as cause:
        raise ShapeError(f"einsum: {cause}: {subscripts} on {_show_all(operands)}") from None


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
