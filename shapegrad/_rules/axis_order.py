"""Finds a `reshape` that stands where a transpose was needed.

A reshape keeps the order of the elements, so it can only split axes and merge neighbours. One that
puts named axes in another order runs without an error, and mixes up the values. Numbers say
nothing about what an axis means, so only symbolic sizes are evidence.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

from shapegrad._rules.shapes import Shape, show
from shapegrad._rules.symbols import (
    Dim,
    Name,
    Polynomial,
    Quotient,
    Unknown,
    divide_exactly,
    exact_ratio,
    names,
    product,
)

Atom: TypeAlias = Name | Polynomial  # a name, or a sum that is not taken apart


def moved_axis(source: Shape, target: Shape) -> Dim | None:
    """An axis that would have to move for `source` to become `target`, which has no -1.

    The answer is `None` for splits and merges, and wherever the sizes do not decide it.
    """
    if 0 in source or 0 in target:
        return None
    top, bottom = exact_ratio(product(source), product(target))
    is_known = not isinstance(top, Unknown)
    if is_known and top != bottom:  # the counts agree only if some names are equal
        return None
    moved = _displaced(source, target, is_known)
    return _crossed(source, target) if moved is None and is_known else moved


def message(axis: Dim | str, source: Shape, target: Shape) -> str:
    return (
        f"reshape: axis {axis} would have to move, but a reshape keeps the order of the elements: "
        f"{show(source)} to {show(target)}. Reorder the axes with transpose() or permute(), "
        "and reshape only to split or merge neighbours"
    )


def _displaced(source: Shape, target: Shape, is_known: bool) -> Dim | None:
    """An axis that stands whole in both shapes, with another number of elements to one side."""
    for axis in source:
        here, there = _only_place(axis, source), _only_place(axis, target)
        if here is None or there is None:
            continue
        for a, b in ((source[:here], target[:there]), (source[here + 1 :], target[there + 1 :])):
            top, bottom = exact_ratio(product(a), product(b))
            if isinstance(top, Unknown) or isinstance(bottom, Unknown) or top == bottom:
                continue
            # Beside an unknown size, `C` may be `H * D`, but it cannot be `H * C`.
            if is_known or divide_exactly(top, bottom) or divide_exactly(bottom, top):
                return axis
    return None


def _only_place(axis: Dim, shape: Shape) -> int | None:
    """Where a symbolic axis stands, if no other axis shares a name with it."""
    places = [place for place, size in enumerate(shape) if names(size) & names(axis)]
    return places[0] if len(places) == 1 and shape[places[0]] == axis else None


def _crossed(source: Shape, target: Shape) -> Dim | None:
    """An axis that is merged across another, as `T` is from `(B, H, T, D)` to `(B * T, H * D)`.

    After splits and merges, of any two leading parts of the shapes one contains the other.
    """
    whole = _exponents(source)
    if whole != _exponents(target):
        return None
    quotients = [x for size in (*source, *target) for x in _quotients(size)]
    atoms = {atom for size in (*source, *target) for atom in _exponents((size,))}
    # `T` and `T + 1` change places on purpose in the shift of relative positions.
    distinct = {a for a in atoms if not any(_names(a) & _names(b) for b in atoms - {a})}
    for here, there in itertools.product(range(1, len(source)), range(1, len(target))):
        ratio = _exponents(source[:here])
        ratio.subtract(_exponents(target[:there]))
        present = {name for atom, power in ratio.items() if power for name in _names(atom)}
        # `H` is no axis of its own beside the `C` that it splits into `H` and `C // H`.
        parts = {
            name
            for x in quotients
            if not names(x.dividend) or names(x.dividend) & present
            for name in names(x.divisor)
        }
        powers = {x: ratio[x] for x in ratio if x in distinct and not _names(x) & parts}
        behind = [atom for atom, power in powers.items() if power > 0]
        ahead = [atom for atom, power in powers.items() if power < 0]
        for atom in (*ahead, *behind) if ahead and behind else ():
            for axis in source:
                if _exponents((axis,))[atom] > 0:
                    return axis
    return None


def _exponents(sizes: Shape) -> Counter[Atom]:
    """The power of each atom in the product of the sizes, with every division taken as exact."""
    powers = Counter[Atom]()
    for size in sizes:
        if not isinstance(size, Polynomial):
            continue
        if len(size.terms) > 1:
            powers[size] += 1
            continue
        for factor in size.terms[0][1]:
            if isinstance(factor, Name):
                powers[factor] += 1
            else:
                powers.update(_exponents((factor.dividend,)))
                powers.subtract(_exponents((factor.divisor,)))
    return powers


def _quotients(size: Dim) -> Iterator[Quotient]:
    for _, factors in size.terms if isinstance(size, Polynomial) else ():
        for factor in factors:
            if isinstance(factor, Quotient):
                yield factor
                yield from _quotients(factor.dividend)
                yield from _quotients(factor.divisor)


def _names(atom: Atom) -> set[Name]:
    return {atom} if isinstance(atom, Name) else names(atom)
