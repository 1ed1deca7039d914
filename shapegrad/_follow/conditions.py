"""Whether a value is true, and following both sides where that is not known."""

from collections.abc import Callable, Hashable
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import library, sequences
from shapegrad._follow.calls import Model, call, is_open, is_users
from shapegrad._follow.joins import settled
from shapegrad._follow.paths import branch, for_each_case, loose_fork
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    CONTAINERS,
    SCALARS,
    Array,
    Doubt,
    Either,
    Fork,
    Opaque,
    Several,
    Unknown,
    is_whole,
)
from shapegrad._rules import shapes
from shapegrad._rules.errors import ShapeError
from shapegrad._rules.symbols import Symbolic

_BOTH: frozenset[Hashable] = frozenset({True, False})


def maybe(fork: Fork | None = None) -> Either:
    """A bool that is not known. By default, one of its values may well be impossible."""
    return Either(
        fork or loose_fork("this condition is not known", *_BOTH), {True: True, False: False}
    )


def truth(x: Any) -> Any:
    """`bool(x)`: a bool, or an `Either` of bools."""
    if type(x) in SCALARS:
        return bool(x)
    x = settled(x)
    if type(x) is Unknown:
        doubt = Doubt.LOOSE if x.is_free or x.is_widened else Doubt.CONDITION
        return settled(maybe(x.cached("truth", lambda: Fork(_BOTH, doubt, x.cause))))
    if type(x) is Either:
        is_bool = all(type(option) is bool for option in x.options.values())
        return x if is_bool else _as_bool(for_each_case(truth, x))
    if isinstance(x, Value):
        check_single("bool", x)
        return maybe()
    if isinstance(x, Symbolic | Array | Opaque):
        return maybe()
    if is_users(type(x)):
        for name in ("__bool__", "__len__"):
            if isinstance(getattr(type(x), name, None), Model):
                return truth(call(getattr(x, name)))
        if is_open(type(x)):
            return maybe()
    if isinstance(x, CONTAINERS) and not is_whole(x):
        has_one = not isinstance(x, dict) and any(type(item) is not Several for item in x)
        return has_one or truth(sequences.length(x))
    return bool(x)


def _as_bool(x: Any) -> Any:
    return x if type(x) is bool or type(x) is Either else maybe()


def check_single(op: str, x: Value) -> None:
    try:
        shapes.single(op, x._spec.shape)
    except ShapeError as error:
        library.refuse(error, [x])
    run.count_operation()


def negated(x: Any) -> Any:
    found = truth(x)
    if type(found) is Either:
        return Either(found.fork, {case: not holds for case, holds in found.options.items()})
    return not found


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`."""
    found = settled(truth(condition))
    if type(found) is Unknown:
        found = maybe()
    if type(found) is not Either:
        return then() if found else otherwise()
    fork = found.fork
    true, false = (
        frozenset(case for case in fork.live if found.options.get(case, side) is side)
        for side in (True, False)
    )
    return branch(fork, [(true, then), (false, otherwise)])


def nothing() -> None:
    """The side of a branch that is left out."""
