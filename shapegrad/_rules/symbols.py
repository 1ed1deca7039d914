"""Sizes that are not numbers yet. The checker runs the shape rules on these.

A symbolic size is a polynomial in named sizes, kept in one normal form, so that `4 * c` and
`c * 2 + 2 * c` are equal. Whatever reduces to a constant is a plain `int`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from shapegrad._rules.cases import Undecided, assume, choose, is_exploring


class Symbolic:
    """A number that abstract evaluation does not know. It has the arithmetic of an int, and a
    comparison that cannot be decided is tried both ways. `==` is true only for the same size."""

    def __add__(self: Any, other: Any) -> Any:
        return _arithmetic(add, self, other)

    def __sub__(self: Any, other: Any) -> Any:
        return _arithmetic(subtract, self, other)

    def __rsub__(self: Any, other: Any) -> Any:
        return _arithmetic(subtract, other, self)

    def __mul__(self: Any, other: Any) -> Any:
        return _arithmetic(multiply, self, other)

    def __floordiv__(self: Any, other: Any) -> Any:
        return _arithmetic(floor_divide, self, other)

    def __rfloordiv__(self: Any, other: Any) -> Any:
        return _arithmetic(floor_divide, other, self)

    def __neg__(self: Any) -> Any:
        return 0 - self

    def __truediv__(self, other: Any) -> Any:
        return UNKNOWN_FLOAT

    def __lt__(self: Any, other: Any) -> bool:
        return _decided(self - other, operator.lt)

    def __le__(self: Any, other: Any) -> bool:
        return _decided(self - other, operator.le)

    def __gt__(self: Any, other: Any) -> bool:
        return _decided(self - other, operator.gt)

    def __ge__(self: Any, other: Any) -> bool:
        return _decided(self - other, operator.ge)

    def __index__(self) -> int:
        raise Undecided(str(self))

    __radd__, __rmul__, __rtruediv__, __pow__ = __add__, __mul__, __truediv__, __truediv__


def _arithmetic(function: Any, *operands: object) -> Any:
    if any(isinstance(x, float | UnknownFloat) for x in operands):
        return UNKNOWN_FLOAT
    are_sizes = all(isinstance(x, int | Symbolic) for x in operands)
    return function(*operands) if are_sizes else NotImplemented


def _decided(difference: object, compare: Any) -> bool:
    return bool(compare(difference, 0)) if isinstance(difference, int) else choose([True, False])


@dataclass(frozen=True)
class Unknown(Symbolic):
    """A size left to run time. It matches any other, and absorbs arithmetic."""

    label: str

    def __str__(self) -> str:
        return self.label


class UnknownFloat(Unknown):
    """A setting, such as a probability, whose value is left to run time."""


UNKNOWN_FLOAT = UnknownFloat("?")
DYN = Unknown("?")
ELIDED = Unknown("...")  # one axis of a run whose length is unknown too


@dataclass(frozen=True)
class Name:
    label: str
    key: Hashable  # two sizes may print alike and still differ
    kind: type[Polynomial] | None = field(default=None, compare=False)  # of the sizes that hold it

    def __str__(self) -> str:
        return self.label


@dataclass(eq=False)
class Hidden:
    """The key of a name whose value the program fixes out of the checker's sight, as the length of
    a file does. Such a size may equal any other, unless arithmetic rules that out."""

    is_free: bool = False  # a caller may choose it, whatever the other free sizes are
    limits: tuple[int, int] | None = None  # its least and greatest value, if it is drawn at random


@dataclass(frozen=True)
class Quotient:
    """A floor division that does not simplify."""

    dividend: Known
    divisor: Known

    @property
    def kind(self) -> type[Polynomial]:
        return next(type(x) for x in (self.dividend, self.divisor) if isinstance(x, Polynomial))

    def __str__(self) -> str:
        return f"{_grouped(self.dividend)} // {_grouped(self.divisor)}"


Factor: TypeAlias = Name | Quotient
Term: TypeAlias = tuple[int, tuple[Factor, ...]]  # a coefficient, and what it multiplies


@dataclass(frozen=True)
class Polynomial(Symbolic):
    terms: tuple[Term, ...]

    def __str__(self) -> str:
        text = ""
        for coefficient, factors in self.terms:
            number = [] if abs(coefficient) == 1 and factors else [abs(coefficient)]
            text += " - " if coefficient < 0 else " + "
            parts = [*number, *factors]
            text += str(parts[0]) if len(parts) == 1 else " * ".join(map(_grouped, parts))
        return text[3:] if text.startswith(" + ") else "-" + text[3:]

    __repr__ = __str__  # for a message that shows a shape as a tuple


class ExactSize(Polynomial):
    """A size in an exported model, which must be right for every value of its names.

    For the checker, the rules take a division to leave no remainder and a slice to lie within its
    axis. Of these sizes they assume nothing. A question is answered as it is for the example, and
    the answer becomes a condition that the model checks when it runs.
    """

    def is_zero(self) -> bool:
        raise NotImplementedError

    def is_below_zero(self) -> bool:
        raise NotImplementedError

    def at_least_zero(self) -> Known:
        raise NotImplementedError


Known: TypeAlias = int | Polynomial
Dim: TypeAlias = Known | Unknown


MAX_REPETITIONS = 64


def named(label: str, key: Hashable, kind: type[Polynomial] | None = None) -> Dim:
    return _polynomial(((1, (Name(label, key, kind),)),))


def is_exact(*sizes: object) -> bool:
    return any(isinstance(size, ExactSize) for size in sizes)


def at_least_zero(size: Any) -> Any:
    """`max(size, 0)`. The checker takes a symbolic size not to be negative."""
    if isinstance(size, ExactSize):
        return size.at_least_zero()
    return size if isinstance(size, Symbolic) else max(size, 0)


def has_remainder(size: Any, divisor: Any) -> bool:
    """Whether a remainder is certain. The checker takes a symbolic size to divide evenly."""
    are_known = is_exact(size, divisor) or (isinstance(size, int) and isinstance(divisor, int))
    return are_known and differ(size % divisor, 0)


def larger(a: Any, b: Any) -> Any:
    """`max(a, b)`, for ints and exact sizes, without deciding which of the two it is."""
    return b + at_least_zero(a - b)


def smaller(a: Any, b: Any) -> Any:
    return a - at_least_zero(a - b)


def repetitions(count: Dim) -> int:
    """How many of something to make. In abstract evaluation, one or two stand for a count that
    is symbolic, or too large to spell out."""
    is_known = isinstance(count, int) and (count <= MAX_REPETITIONS or not is_exploring())
    return operator.index(count) if is_known else choose([1, 2])


class Assumption(NamedTuple):
    """Two sizes that were taken as equal, only because a part of them is hidden."""

    a: Dim
    b: Dim
    is_needed: bool  # the rule has no other way to succeed
    broadcasts: bool  # or else one of the two is 1


def differ(a: Dim, b: Dim, is_needed: bool = False, broadcasts: bool = False) -> bool:
    """Whether two sizes cannot be taken as equal. Two different names never match. The other
    arguments describe the `Assumption` that is noted if only a run can tell."""
    if a == b or isinstance(a, Unknown) or isinstance(b, Unknown):
        return False
    if isinstance(a, int) and isinstance(b, int):
        return True
    if is_exact(a, b):
        gap = subtract(a, b)
        return not (gap.is_zero() if isinstance(gap, ExactSize) else gap == 0)
    if _agree_if_divisible(a, b):
        return False
    gap = subtract(a, b)
    if not any(isinstance(name.key, Hidden) for name in names(gap)) or _are_free_names(a, b):
        return True
    if names(gap) <= names(a) & names(b) and (is_negative(gap) or is_negative(-gap)):
        return True  # as `2 * n` and `n` do
    if (ends := limits(gap)) and not ends[0] <= 0 <= ends[1]:
        return True
    assume(Assumption(a, b, is_needed, broadcasts))
    return False


def limits(size: Dim) -> tuple[int, int] | None:
    """The least and the greatest value of a sum of sizes, each of which has limits."""
    if isinstance(size, Unknown):
        return None
    low = high = 0
    for scale, factors in _terms(size):
        match factors:
            case ():
                ends = [scale]
            case (Name(key=Hidden(limits=(least, greatest))),):
                ends = [scale * least, scale * greatest]
            case _:
                return None
        low, high = low + min(ends), high + max(ends)
    return low, high


def _agree_if_divisible(a: Known, b: Known) -> bool:
    """Whether they are equal where each name divides as the code takes it to: `k * (h // k)` and
    `h`, or the `(d + 1) // 2` even places and the `d // 2` odd ones."""
    if not any(isinstance(x, Quotient) for size in (a, b) for _, by in _terms(size) for x in by):
        return False
    x, y = (_cancelled(rounded_down(size), by_numbers=False) for size in (a, b))
    return x == y


def _are_free_names(*sizes: Known) -> bool:
    for size in sizes:
        match _terms(size):
            case ((1, (Name(key=Hidden(is_free=True)),)),):
                continue
        return False
    return True


def is_below(a: Dim, b: Dim) -> bool:
    """Whether `a < b` is certain."""
    gap = subtract(a, b)
    if isinstance(gap, int):
        return gap < 0
    return isinstance(gap, ExactSize) and gap.is_below_zero()


def is_negative(size: Dim) -> bool:
    """Whether it is written as a negative number, as in `x[-n:]`."""
    return not isinstance(size, Unknown) and all(scale < 0 for scale, _ in _terms(size))


def add(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        return DYN
    return _normal(_terms(a) + _terms(b))


def subtract(a: Dim, b: Dim) -> Dim:
    return a - b if type(a) is int and type(b) is int else add(a, multiply(-1, b))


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
    if (quotient := divide_exactly(a, b)) is not None:
        return quotient
    a, b = _in_lowest_terms(a, b)

    # Whole multiples come out, so that `(n - 2) // 2 + 1` is `n // 2`.
    whole: Known = 0
    if isinstance(b, int) and b > 0:
        parts = [(scale // b, by) for scale, by in _terms(a) if not by or scale % b == 0]
        whole, a = _normal(parts), _normal([*_terms(a), *((-scale * b, by) for scale, by in parts)])
    if isinstance(a, int) and isinstance(b, int):
        return add(whole, a // b)
    if isinstance(b, Polynomial):  # and so that `(n - p) // p + 1` is `n // p`
        for term in _terms(a):
            if (times := divide_exactly(_normal([term]), b)) is not None:
                return add(times, floor_divide(subtract(a, _normal([term])), b))
    match _terms(a):  # and `n // 2 // 2` is `n // 4`
        case ((1, (Quotient(dividend, divisor),)), *offset) if not any(by for _, by in offset):
            if not is_negative(divisor) and not is_negative(b):
                inner = add(dividend, multiply(_normal(offset), divisor))
                return add(whole, floor_divide(inner, multiply(divisor, b)))
    return add(whole, _polynomial(((1, (Quotient(a, b),)),)))


def _in_lowest_terms(a: Known, b: Known) -> tuple[Known, Known]:
    terms = _terms(a) + _terms(b)
    scale = math.gcd(*(scale for scale, _ in terms))
    shared = functools.reduce(operator.and_, (Counter(by) for _, by in terms))

    def reduced(size: Known) -> Known:
        return _normal(
            (c // scale, tuple((Counter(by) - shared).elements())) for c, by in _terms(size)
        )

    return reduced(a), reduced(b)


def exact_ratio(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """`a / b` as a numerator and a denominator, if every division in them leaves no remainder."""
    (a, under_a), (b, under_b) = _fraction(a), _fraction(b)
    return multiply(a, under_b), multiply(b, under_a)


def _fraction(size: Dim) -> tuple[Dim, Dim]:
    if not isinstance(size, Polynomial) or is_exact(size):
        return size, 1
    total: tuple[Dim, Dim] = 0, 1
    for scale, factors in size.terms:
        ratios = [
            exact_ratio(x.dividend, x.divisor)
            if isinstance(x, Quotient)
            else (_normal([(1, (x,))]), 1)
            for x in factors
        ]
        top, bottom = product([scale, *(x for x, _ in ratios)]), product(x for _, x in ratios)
        total = add(multiply(total[0], bottom), multiply(top, total[1])), multiply(total[1], bottom)
    return total


def rounded_down(size: Dim) -> Dim:
    """The size with each `(d + 1) // 2` taken as `d // 2`, which it is if `d` divides."""

    def rounded(factor: Factor) -> Dim:
        if isinstance(factor, Name) or not isinstance(factor.divisor, int):
            return _normal([(1, (factor,))])
        return floor_divide(_normal(x for x in _terms(factor.dividend) if x[1]), factor.divisor)

    return size if is_exact(size) else _rebuilt(size, rounded)


def with_odd_names(size: Dim, odd: set[Name]) -> Dim:
    """The size with each of these names, `k`, replaced by `2 * k + 1`."""

    def replaced(factor: Factor) -> Dim:
        if isinstance(factor, Quotient):
            return floor_divide(
                *(with_odd_names(x, odd) for x in (factor.dividend, factor.divisor))
            )
        return _normal([(2, (factor,)), (1, ())] if factor in odd else [(1, (factor,))])

    return _rebuilt(size, replaced)


def _rebuilt(size: Dim, change: Callable[[Factor], Dim]) -> Dim:
    if not isinstance(size, Polynomial):
        return size
    return functools.reduce(add, (product([c, *map(change, by)]) for c, by in size.terms))


def cancelled(size: Dim) -> Dim:
    """The size with each `h * (c // h)` taken as `c`, and `2 * ((d + 1) // 2)` as `d`."""
    if is_exact(size):
        return size
    if isinstance(size, Polynomial) and all(scale > 0 and by for scale, by in size.terms):
        rounded = rounded_down(size)
        if rounded != size and (whole := _cancelled(rounded)) != rounded:
            return whole
    return _cancelled(size)


def _cancelled(size: Dim, by_numbers: bool = True) -> Dim:
    for scale, factors in size.terms if isinstance(size, Polynomial) else ():
        for place, factor in enumerate(factors):
            others = _normal([(scale, factors[:place] + factors[place + 1 :])])
            if not isinstance(factor, Quotient) or not (by_numbers or names(factor.divisor)):
                continue
            if times := divide_exactly(others, factor.divisor):
                rest = subtract(size, _normal([(scale, factors)]))
                return _cancelled(add(rest, multiply(times, factor.dividend)), by_numbers)
    return size


def names(size: Dim) -> set[Name]:
    factors = (x for _, by in _terms(size) for x in by) if isinstance(size, Polynomial) else ()
    return {
        name
        for x in factors
        for name in ({x} if isinstance(x, Name) else names(x.dividend) | names(x.divisor))
    }


def solve(size: Dim, name: Name, value: Dim) -> Dim | None:
    """What `name` must be for `size` to equal `value`, where `size` is linear in it."""
    if not isinstance(size, Polynomial) or isinstance(value, Unknown):
        return None
    slope = _normal(
        (c, tuple(x for x in by if x != name)) for c, by in size.terms if by.count(name) == 1
    )
    offset = subtract(size, multiply(slope, _normal([(1, (name,))])))
    if name in names(slope) | names(offset):
        return None
    return floor_divide(subtract(value, offset), slope)


def divide_exactly(a: Known, b: Known) -> Dim | None:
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


def _terms(size: Known) -> tuple[Term, ...]:
    return ((size, ()),) if isinstance(size, int) else size.terms


def _normal(terms: Iterable[Term]) -> Known:
    coefficients: Counter[tuple[Factor, ...]] = Counter()
    for coefficient, factors in terms:
        coefficients[tuple(sorted(factors, key=str))] += coefficient
    kept = [(coefficient, factors) for factors, coefficient in coefficients.items() if coefficient]
    if not any(factors for _, factors in kept):
        return coefficients[()]
    kept.sort(key=lambda term: (-len(term[1]), [str(factor) for factor in term[1]]))
    return _polynomial(tuple(kept))


def _polynomial(terms: tuple[Term, ...]) -> Polynomial:
    _, (first, *_) = terms[0]
    return (first.kind or Polynomial)(terms)


def _grouped(size: object) -> str:
    return f"({size})" if " " in str(size) else str(size)
