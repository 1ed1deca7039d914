"""What can be proved of a size from the ranges of the axes, so that it needs no guard."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

from shapegrad._onnx.sizes import REAL_OPERATORS, Real, Size, Variable, variable_of
from shapegrad._rules.symbols import Factor, Name

Range: TypeAlias = tuple[float, float]  # with both its ends, which may be infinite
RangeOf: TypeAlias = Callable[[Variable], Range]  # of an axis or a count

_ANYTHING = -math.inf, math.inf
_MAX_DEPTH = 4  # each level may try a size in two forms


def bounds(x: Any, range_of: RangeOf) -> Range:
    if isinstance(x, Real):
        return _combined(x.symbol, *(bounds(y, range_of) for y in x.operands))
    return lower_bound(x, range_of), -lower_bound(-x, range_of)


def lower_bound(size: Any, range_of: RangeOf, depth: int = 0) -> float:
    if not isinstance(size, Size):
        return size  # type: ignore[no-any-return]
    least = 0.0
    for scale, factors in size.terms:
        term: Range = scale, scale
        for factor in factors:
            term = _combined("*", term, _of_factor(factor, range_of))
        least += term[0]
    if least >= 0 or depth == _MAX_DEPTH:
        return least
    return max(least, _by_cases(size, range_of, depth + 1))


def _by_cases(size: Size, range_of: RangeOf, depth: int) -> float:
    """Ranges alone miss that `n - n // 2` and `n - max(n - 4, 0)` have `n` on both sides."""
    for scale, factors in size.terms if len(size.terms) > 1 else ():
        if len(factors) != 1:
            continue
        (factor,) = factors
        rest = size - Size(((scale, factors),))
        if isinstance(factor, Name) and (variable := variable_of(factor)).kind == "positive":
            cases = (lower_bound(rest + scale * x, range_of, depth) for x in (0, variable.source))
            return max(cases) if scale > 0 else min(cases)
        if not isinstance(factor, Name) and isinstance(by := factor.divisor, int) and by > 0:
            scaled = lower_bound(by * rest + scale * factor.dividend, range_of, depth)
            return -_floor((max(scale, 0) * (by - 1) - scaled) / by)
    return -math.inf


def _of_factor(factor: Factor, range_of: RangeOf) -> Range:
    if not isinstance(factor, Name):
        parts = (bounds(x, range_of) for x in (factor.dividend, factor.divisor))
        low, high = _combined("/", *parts)
        return _floor(low), _floor(high)
    variable = variable_of(factor)
    if variable.kind in ("axis", "count"):
        return range_of(variable)
    low, high = bounds(variable.source, range_of)
    return (_floor(low), _floor(high)) if variable.kind == "floor" else (max(low, 0), max(high, 0))


def _floor(x: float) -> float:
    return x if math.isinf(x) else math.floor(x)


def _combined(symbol: str, a: Range, b: Range) -> Range:
    """Each operator is monotonic in each operand here, so its extremes are at the corners."""
    if (symbol == "/" and b[0] <= 0 <= b[1]) or (symbol == "**" and a[0] <= 0):
        return (0, math.inf) if a[0] >= 0 and (symbol == "**" or b[0] >= 0) else _ANYTHING
    try:
        corners = [REAL_OPERATORS[symbol](*pair) for pair in itertools.product(a, b)]
    except OverflowError:
        return _ANYTHING
    # Zero times infinity stands for zero times a large number. The other corners cover the rest.
    corners = [0 if math.isnan(x) else x for x in corners]
    return min(corners), max(corners)


def direction(size: Any) -> int:
    """1 if a size of one axis never falls as that grows, -1 if it never rises, and otherwise 0."""
    signs = set()
    for scale, factors in size.terms:
        if len(factors) > 1:
            return 0
        signs |= {(1 if scale > 0 else -1) * _factor_direction(x) for x in factors}
    return signs.pop() if len(signs) == 1 else 0


def _factor_direction(factor: Factor) -> int:
    if not isinstance(factor, Name):
        is_plain = isinstance(factor.divisor, int) and factor.divisor > 0
        return direction(factor.dividend) if is_plain else 0
    variable = variable_of(factor)
    return (
        direction(variable.source) if variable.kind == "positive" else int(variable.kind == "axis")
    )
