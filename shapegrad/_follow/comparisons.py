"""Comparisons. Each gives a bool, an `Either` of bools, an array or a tensor."""

import enum
import operator
from collections.abc import Hashable, Iterable
from typing import Any

from shapegrad._backends.devices import Device
from shapegrad._core.value import Value
from shapegrad._follow import arrays, library, sequences
from shapegrad._follow.attributes import hook
from shapegrad._follow.calls import Model, call, is_users, unknown_result
from shapegrad._follow.conditions import maybe, negated, truth
from shapegrad._follow.joins import settled
from shapegrad._follow.operators import has_tensor, operand
from shapegrad._follow.paths import for_each_case, loose_fork
from shapegrad._follow.values import (
    MAX_NESTING,
    SCALARS,
    Array,
    Either,
    Several,
    Unknown,
    is_concrete,
    is_size,
    is_whole,
)
from shapegrad._rules import dtypes
from shapegrad._rules.symbols import Symbolic
from shapegrad._tensor.tensor import Tensor

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def compare(name: str, a: Any, b: Any, depth: int = 0) -> Any:
    """`name` is `eq`, `ne`, `lt`, `le`, `gt` or `ge`."""
    a, b = operand(a), operand(b)
    if type(a) is Either or type(b) is Either:
        over = library.over_cases if has_tensor(a) or has_tensor(b) else for_each_case
        return over(lambda a, b: compare(name, a, b, depth), a, b)
    if isinstance(b, Value) and not isinstance(a, Value):
        return compare(_MIRRORED[name], b, a)
    if isinstance(a, Value):
        if name in ("eq", "ne") and isinstance(b, str | None):
            return name == "ne"
        return library.apply(getattr(Tensor, f"__{name}__"), [a, b])
    if type(a) is Array or type(b) is Array:
        return arrays.elementwise(getattr(operator, name), a, b)
    if type(a) is Unknown or type(b) is Unknown:
        return _with_unknown(name, a, b)
    if name == "ne":
        return negated(compare("eq", a, b, depth))
    if is_users(type(a)) and not isinstance(a, tuple | enum.Enum):
        if found := hook(type(a), f"__{name}__"):
            return call(found, [a, b])
        return (
            (a is b or (hasattr(a, "__dataclass_fields__") and maybe()))
            if name == "eq"
            else maybe()
        )
    if is_size(a) and is_size(b):
        gap = a - b
        return getattr(operator, name)(gap, 0) if isinstance(gap, int) else maybe()
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return (
            False
            if name == "eq" and (isinstance(a, str | None) or isinstance(b, str | None))
            else maybe()
        )
    if _is_vague(a) or _is_vague(b):
        return maybe()
    if is_concrete([a, b]):
        try:
            return bool(getattr(operator, name)(a, b))
        except TypeError:
            return maybe()
    are_sequences = isinstance(a, tuple | list) and isinstance(b, tuple | list)
    if name == "eq" and are_sequences and is_whole(a) and is_whole(b) and depth < MAX_NESTING:
        if isinstance(a, list) != isinstance(b, list) or len(a) != len(b):
            return False
        return every(x is y or compare("eq", x, y, depth + 1) for x, y in zip(a, b, strict=True))
    return maybe()


def _is_vague(x: Any) -> bool:
    """A dtype or a device that stands for any."""
    if isinstance(x, type) and issubclass(x, dtypes.DType):
        return x not in dtypes.CONCRETE
    return isinstance(x, Device) and type(x).__name__.startswith("_")


def _with_unknown(name: str, a: Any, b: Any) -> Any:
    x, other = (a, b) if type(a) is Unknown else (b, a)
    if name in ("eq", "ne") and isinstance(other, str | None):
        x.is_free = False  # a test of it may lead to code that takes it for no tensor
        return (negated if name == "ne" else truth)(fact(x, ("eq", other)))
    result = unknown_result("", [x], is_data=x.is_data)  # which may be a mask
    result.is_widened = True
    return result


def fact(x: Unknown, key: Hashable) -> Any:
    """An unknown bool about `x`, which is the same one each time that `key` is asked for."""
    return settled(maybe(x.cached(key, lambda: loose_fork(x.cause.text, True, False))))


def identical(a: Any, b: Any) -> Any:
    a, b = settled(a), settled(b)
    if type(a) is Either or type(b) is Either:
        return for_each_case(identical, a, b)
    if a is b:
        return True
    for x, other in ((a, b), (b, a)):
        if type(x) is Unknown:
            is_used = other is None and "tensor" in x.memo
            return not is_used and (fact(x, ("eq", other)) if type(other) in SCALARS else maybe())
    is_unsure = (
        _is_vague(a) or _is_vague(b) or (isinstance(a, Value | Array) and type(a) is type(b))
    )
    return is_unsure and a is not None and b is not None and maybe()


def contains(container: Any, x: Any) -> Any:
    container, x = settled(container), settled(x)
    if type(container) is Either or type(x) is Either:
        return for_each_case(contains, container, x)
    if isinstance(found := getattr(type(container), "__contains__", None), Model):
        return truth(call(found, [container, x]))
    if isinstance(container, str | range):
        return (
            x in container if type(x) is (str if isinstance(container, str) else int) else maybe()
        )
    if isinstance(container, dict | set | frozenset):
        if not is_key(x):
            return bool(container) and maybe()
        return x in container or (not is_whole(container) and maybe())
    if not isinstance(container, tuple | list) or isinstance(x, Value | Array):
        return maybe()
    items = sequences.items(container)
    return some(maybe() if type(y) is Several else y is x or compare("eq", y, x) for y in items)


def is_key(x: Any) -> bool:
    """Whether it is known which key of a dict or a set this is."""
    if not is_concrete(x) or (is_users(type(x)) and hook(type(x), "__eq__")):
        return False
    try:
        hash(x)
    except TypeError:
        return False
    return True


def every(conditions: Iterable[Any]) -> Any:
    unsure = []
    for condition in conditions:
        if (holds := settled(truth(condition))) is False:
            return False
        unsure += [holds] * (holds is not True)
    return True if not unsure else unsure[0] if len(unsure) == 1 else maybe()


def some(conditions: Iterable[Any]) -> Any:
    return negated(every(negated(condition) for condition in conditions))
