"""The numbers that code computes from dynamic axes.

They are not ints or floats, so Python cannot put the example's value into the model unseen: each
use of one is arithmetic that the model repeats, a decision that becomes a guard, or an error.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol, TypeAlias

import numpy as np

from shapegrad._rules import symbols
from shapegrad._rules.symbols import ExactSize, Factor, Name, UnknownFloat

Relation: TypeAlias = Literal[">=", "==", "!="]  # of a size to zero

REAL_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
}


class Scope(Protocol):
    """What the sizes of one trace ask of its `Guards`."""

    def are_equal(self, a: Any, b: Any) -> bool: ...
    def decide(self, size: Any, relation: Relation, is_users: bool, usual: bool | None) -> bool: ...
    def derived(self, kind: Literal["positive", "floor"], operand: Any) -> Any: ...
    def refuse(self, number: Any, cause: str) -> NoReturn: ...


@dataclass(eq=False)
class Variable:
    """The key of a name in a size.

    | kind | it is | `source` |
    | --- | --- | --- |
    | axis | the length of a dynamic axis | the input's name, and the axis |
    | count | a length that values decide | the name of the graph's value |
    | positive | `max(source, 0)` | a `Size` |
    | floor | `floor(source)` | a `Real` |
    """

    scope: Scope
    label: str
    kind: Literal["axis", "count", "positive", "floor"]
    source: Any

    @property
    def size(self) -> Any:
        return symbols.named(self.label, self, Size)


def _is_users_call() -> bool:
    """Whether the method that asks was called by the user's code. The library asks whether two
    sizes are written alike, and has a general path for when they are not."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("shapegrad.", "einops."))


def _operand(x: object) -> Any:
    x = x.item() if isinstance(x, np.generic) else x
    return x if isinstance(x, int | float | Dynamic) else None


def _binary(compute: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator, and its reflected twin."""

    def forward(self: Dynamic, other: object) -> Any:
        return NotImplemented if (b := _operand(other)) is None else compute(self, b)

    def reflected(self: Dynamic, other: object) -> Any:
        return NotImplemented if (a := _operand(other)) is None else compute(a, self)

    return forward, reflected


def _are_whole(*numbers: object) -> bool:
    return all(isinstance(x, int | Size) for x in numbers)


def _real(symbol: str, a: Any, b: Any) -> Any:
    if symbol == "/" and a == b:
        return 1.0
    parts = (f"({x})" if " " in str(x) else str(x) for x in (a, b))
    return Real(f" {symbol} ".join(parts), symbol, (a, b))


def _either(symbol: str, of_sizes: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return _binary(lambda a, b: of_sizes(a, b) if _are_whole(a, b) else _real(symbol, a, b))


def _floor_divide(a: Any, b: Any) -> Any:
    if b == 0:
        raise ZeroDivisionError("division by zero")
    return symbols.floor_divide(a, b) if _are_whole(a, b) else math.floor(a / b) * 1.0


def _power(a: Any, b: Any) -> Any:
    is_product = isinstance(a, Size) and isinstance(b, int) and b >= 0
    return symbols.product([a] * b) if is_product else _real("**", a, b)


def _is_at_least(a: Any, b: Any, is_users: bool) -> bool:
    if any(isinstance(x, float) and math.isinf(x) for x in (a, b)):
        return a > 0 if isinstance(a, float) else bool(b < 0)
    gap = math.floor(a - b)
    return gap >= 0 if isinstance(gap, int) else scope_of(gap).decide(gap, ">=", is_users, None)


def _is_equal(a: Any, b: Any) -> bool:
    if not _are_whole(a, b):
        return _is_at_least(a, b, True) and _is_at_least(b, a, True)
    gap = a - b
    return gap == 0 if isinstance(gap, int) else scope_of(gap).decide(gap, "==", True, None)


def _comparison(is_swapped: bool, is_negated: bool) -> Any:
    def compare(self: Dynamic, given: object) -> Any:
        if (other := _operand(given)) is None:
            return NotImplemented
        a, b = (other, self) if is_swapped else (self, other)
        return _is_at_least(a, b, _is_users_call()) != is_negated

    return compare


def _is_known_equal(a: Any, b: Any) -> bool:
    """The rules of gradients compare shapes with `==`, which must agree with `differ`. The algebra
    of sizes does too, but there it would go round in a circle."""
    is_algebra = sys._getframe(2).f_globals is vars(symbols)
    is_foreign = isinstance(b, Size) and scope_of(b) is not scope_of(a)  # as in a cache's keys
    return not (is_algebra or is_foreign) and scope_of(a).are_equal(a, b)


def _equality(is_negated: bool) -> Any:
    def compare(self: Dynamic, given: object) -> Any:
        if (other := _operand(given)) is None:
            return NotImplemented
        if _is_users_call():
            return _is_equal(self, other) != is_negated
        is_same = structure(self) == structure(other)
        if not is_same and _are_whole(self, other):
            is_same = _is_known_equal(self, other)
        return is_same != is_negated

    return compare


def _refuse_value(number: Dynamic, advice: str) -> NoReturn:
    frame: Any = sys._getframe()
    while frame.f_globals is globals():
        frame = frame.f_back
    is_library = frame.f_globals.get("__name__", "").startswith("shapegrad.")
    if is_library and frame.f_code.co_name != "__len__":
        scope_of(number).refuse(number, "an operation there has an ONNX form only for a fixed size")
    scope_of(number).refuse(number, f"Python needs its value here, {advice}")


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "sqrt": lambda x: x**0.5,
}


class Dynamic:
    """What a `Size` and a `Real` share."""

    __add__, __radd__ = _either("+", symbols.add)
    __sub__, __rsub__ = _either("-", symbols.subtract)
    __mul__, __rmul__ = _either("*", symbols.multiply)
    __truediv__, __rtruediv__ = _binary(lambda a, b: _real("/", a, b))
    __floordiv__, __rfloordiv__ = _binary(_floor_divide)
    __mod__, __rmod__ = _binary(lambda a, b: a - a // b * b)
    __divmod__, __rdivmod__ = _binary(lambda a, b: (a // b, a % b))
    __pow__, __rpow__ = _binary(_power)
    __ge__, __lt__ = _comparison(False, False), _comparison(False, True)
    __le__, __gt__ = _comparison(True, False), _comparison(True, True)
    __eq__, __ne__ = _equality(False), _equality(True)

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __ceil__(self) -> Any:
        return -math.floor(-self)

    def __bool__(self) -> bool:
        return not (_is_users_call() and _is_equal(self, 0))

    def __hash__(self) -> int:
        if _is_users_call():
            scope_of(self).refuse(
                self,
                "it is used as a key of a dict, a set or a cache, which the model cannot look up. "
                "Compute the value each time, or compare the size with ==",
            )
        return hash(structure(self))

    def __index__(self) -> NoReturn:
        _refuse_value(
            self,
            "as len(x), int(), range() and a loop over a tensor do. Write x.shape[0] for len(x), "
            "drop int() or write math.floor() for it, and replace a loop by operations on the "
            "whole axis",
        )

    def __float__(self) -> NoReturn:
        _refuse_value(
            self,
            "as float() and most functions of math and NumPy do. Use operators, as in n ** 0.5 for "
            "math.sqrt(n), or compute with the tensor sg.full((), n, sg.f32)",
        )

    def __round__(self, digits: object = None) -> NoReturn:
        _refuse_value(self, "as round() does. Write math.floor(x + 0.5), which rounds halves up")

    __int__ = __trunc__ = __index__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **more: object) -> Any:
        operands = [*map(_operand, inputs)]
        is_plain = method == "__call__" and not more and all(x is not None for x in operands)
        if not (is_plain and ufunc.__name__ in _UFUNCS):
            self.__float__()
        return _UFUNCS[ufunc.__name__](*operands)

    def __format__(self, spec: str) -> str:
        return str(self)

    def __deepcopy__(self, memo: object) -> Any:
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(n, int)` takes the branch that it would take for the real size."""
        if _is_users_call():
            return int if type(self) is Size else float
        return type(self)


class Size(Dynamic, ExactSize):
    """An int that depends on dynamic axes."""

    def __floor__(self) -> Size:
        return self

    def __round__(self, digits: object = None) -> Any:
        return self

    def __abs__(self) -> Any:
        return 2 * self.at_least_zero() - self

    def __lshift__(self, count: int) -> Any:
        return self * (1 << count)

    def __rshift__(self, count: int) -> Any:
        return self // (1 << count)

    def is_zero(self) -> bool:
        return scope_of(self).decide(self, "==", False, True)

    def is_below_zero(self) -> bool:
        return not scope_of(self).decide(self, ">=", False, True)

    def at_least_zero(self) -> Any:
        return scope_of(self).derived("positive", self)


@dataclass(frozen=True, eq=False, repr=False)
class Real(Dynamic, UnknownFloat):
    """A float, such as `length ** -0.5`. The model computes it in `f64`, as Python does."""

    symbol: str
    operands: tuple[Any, Any]

    def __floor__(self) -> Any:
        return scope_of(self).derived("floor", self)

    def __abs__(self) -> Any:
        return (self * self) ** 0.5

    def __repr__(self) -> str:
        return self.label


def structure(x: Any) -> Any:
    """A key that is equal for numbers that are written alike."""
    if isinstance(x, Real):
        return x.symbol, *map(structure, x.operands)
    return x.terms if isinstance(x, Size) else x


def variables(x: Any) -> list[Variable]:
    """The axes and counts that a number depends on."""
    if isinstance(x, Real):
        found = [variable for operand in x.operands for variable in variables(operand)]
    else:
        found = []
        for name in sorted(symbols.names(x), key=str):
            own = variable_of(name)
            found += [own] if own.kind in ("axis", "count") else variables(own.source)
    return [*dict.fromkeys(found)]


def variable_of(name: Name) -> Variable:
    assert isinstance(name.key, Variable)
    return name.key


def scope_of(x: Any) -> Scope:
    if isinstance(x, Real):
        return scope_of(next(y for y in x.operands if isinstance(y, Dynamic)))
    _, (factor, *_) = x.terms[0]
    if isinstance(factor, Name):
        return variable_of(factor).scope
    return scope_of(factor.dividend if isinstance(factor.dividend, Size) else factor.divisor)


def substituted(x: Any, value_of: Callable[[Variable], Any]) -> Any:
    """The number with a value in place of each axis and count."""

    def of_factor(factor: Factor) -> Any:
        if not isinstance(factor, Name):
            return substituted(factor.dividend, value_of) // substituted(factor.divisor, value_of)
        variable = variable_of(factor)
        if variable.kind in ("axis", "count"):
            return value_of(variable)
        source = substituted(variable.source, value_of)
        return math.floor(source) if variable.kind == "floor" else symbols.at_least_zero(source)

    if isinstance(x, Real):
        return REAL_OPERATORS[x.symbol](*(substituted(y, value_of) for y in x.operands))
    if not isinstance(x, Size):
        return x
    return sum(math.prod(map(of_factor, factors), start=scale) for scale, factors in x.terms)


def is_dynamic(x: object) -> bool:
    """Whether a number, or any in a shape, a key or a list of settings, depends on the inputs."""
    if isinstance(x, slice):
        return is_dynamic((x.start, x.stop, x.step))
    return any(map(is_dynamic, x)) if isinstance(x, tuple | list) else isinstance(x, Dynamic)
