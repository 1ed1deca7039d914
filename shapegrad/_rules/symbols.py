"""Sizes that are not numbers yet. The checker runs the shape rules on these.

A symbolic size is a polynomial in named sizes, kept in one normal form, so that `4 * c` and
`c * 2 + 2 * c` are equal. Whatever reduces to a constant is a plain `int`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Unknown:
    """A size left to run time. It matches any other, and absorbs arithmetic."""

    label: str

    def __str__(self) -> str:
        return self.label


DYN = Unknown("?")
ELIDED = Unknown("...")  # one axis of a run whose length is unknown too


@dataclass(frozen=True)
class Name:
    label: str
    key: Hashable  # two sizes may print alike and still differ

    def __str__(self) -> str:
        return self.label


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not simplify."""

    dividend: Dim
    divisor: Dim

    def __str__(self) -> str:
        return f"({_grouped(self.dividend)} // {_grouped(self.divisor)})"


Factor: TypeAlias = Name | Quotient
Term: TypeAlias = tuple[int, tuple[Factor, ...]]  # a coefficient, and what it multiplies


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[Term, ...]

    def __str__(self) -> str:
        text = ""
        for coefficient, factors in self.terms:
            number = [] if abs(coefficient) == 1 and factors else [abs(coefficient)]
            text += " - " if coefficient < 0 else " + "
            text += " * ".join(map(str, [*number, *factors]))
        return text[3:] if text.startswith(" + ") else "-" + text[3:]


Dim: TypeAlias = int | Unknown | Polynomial


def named(label: str, key: Hashable) -> Dim:
    return Polynomial(((1, (Name(label, key),)),))


def differ(a: Dim, b: Dim) -> bool:
    """Whether two sizes cannot be taken as equal. Two different names never match."""
    return a != b and not isinstance(a, Unknown) and not isinstance(b, Unknown)


def is_below(a: Dim, b: Dim) -> bool:
    """Whether `a < b` is certain."""
    gap = subtract(a, b)
    return isinstance(gap, int) and gap < 0


def is_negative(size: Dim) -> bool:
    """Whether it is written as a negative number, as in `x[-n:]`."""
    return not isinstance(size, Unknown) and all(scale < 0 for scale, _ in _terms(size))


def is_rounded(size: Dim) -> bool:
    """Whether a floor division went into the size, so that products of it are inexact."""
    return isinstance(size, Polynomial) and any(
        isinstance(factor, Quotient) for _, factors in size.terms for factor in factors
    )


def add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return DYN
    return _normal(_terms(a) + _terms(b))


def subtract(a: Dim, b: Dim) -> Dim:
    return add(a, multiply(-1, b))


def multiply(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return DYN
    return _normal((c * d, f + g) for c, f in _terms(a) for d, g in _terms(b))


def product(sizes: Iterable[Dim]) -> Dim:
    sizes = tuple(sizes)
    result: Dim = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if not isinstance(size, int):
            result = multiply(result, size)
    return result


def floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Unknown) or isinstance(b, Unknown) or b == 0:
        return DYN
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    exact = divide_exactly(a, b)
    if exact is not None:
        return exact
    if not isinstance(b, int) or b < 0:
        return Polynomial(((1, (Quotient(a, b),)),))

    # Whole multiples come out, so that `(n - 2) // 2 + 1` is `n // 2`.
    whole = _normal((scale // b, by) for scale, by in _terms(a) if not by or scale % b == 0)
    rest = subtract(a, multiply(whole, b))
    if isinstance(rest, Polynomial):
        match rest.terms:  # and `n // 2 // 2` is `n // 4`
            case ((1, (Quotient(dividend, int(divisor)),)), *offset) if divisor > 0:
                if not any(by for _, by in offset):
                    inner = add(dividend, multiply(_normal(offset), divisor))
                    return add(whole, floor_divide(inner, divisor * b))
        return add(whole, Polynomial(((1, (Quotient(rest, b),)),)))
    return whole


def divide_exactly(a: int | Polynomial, b: int | Polynomial) -> Dim | None:
    """`a / b` if that is whole for every value of the names, or else `None`."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    divisor, removed = _terms(b)[0]
    quotient = _normal(
        (coefficient // divisor, tuple((Counter(factors) - Counter(removed)).elements()))
        for coefficient, factors in _terms(a)
        if divisor and coefficient % divisor == 0 and Counter(factors) >= Counter(removed)
    )
    return quotient if multiply(quotient, b) == a else None


def _terms(size: int | Polynomial) -> tuple[Term, ...]:
    return ((size, ()),) if isinstance(size, int) else size.terms


def _normal(terms: Iterable[Term]) -> int | Polynomial:
    coefficients: Counter[tuple[Factor, ...]] = Counter()
    for coefficient, factors in terms:
        coefficients[tuple(sorted(factors, key=str))] += coefficient
    kept = [(coefficient, factors) for factors, coefficient in coefficients.items() if coefficient]
    if not any(factors for _, factors in kept):
        return coefficients[()]
    kept.sort(key=lambda term: (-len(term[1]), [str(factor) for factor in term[1]]))
    return Polynomial(tuple(kept))


def _grouped(size: Dim) -> str:
    return f"({size})" if " " in str(size) else str(size)
