"""Functions on numbers, of which any may be a symbolic size."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import operators, sequences, subscripts
from shapegrad._follow.calls import call, models, pure
from shapegrad._follow.conditions import check_single
from shapegrad._follow.foreign import KNOWN, stands_for
from shapegrad._follow.joins import settled
from shapegrad._follow.models.iteration import fold
from shapegrad._follow.paths import for_each_case
from shapegrad._follow.state import run
from shapegrad._follow.values import (
    MISSING,
    Array,
    Either,
    Several,
    Unknown,
    hidden_size,
    is_concrete,
    is_size,
    is_whole,
    is_widened_size,
)
from shapegrad._rules.symbols import UNKNOWN_FLOAT, Symbolic, limits

for _name in ("pi", "e", "inf", "nan"):
    KNOWN[f"math.{_name}"] = KNOWN[f"numpy.{_name}"] = getattr(math, _name)


def any_int(x: Any = None) -> Any:
    is_traced = type(x) is Unknown or type(x) is Array
    cause = x.cause if is_traced else run.cause("this number is not known")
    return hidden_size(cause, is_single=not is_traced)


def drawn(low: Any, high: Any) -> Any:
    """A random int from `low` to `high`, both included."""
    are_known = isinstance(low, int) and isinstance(high, int) and low <= high
    cause = run.cause("this number is drawn at random")
    return hidden_size(cause, limits=(int(low), int(high)) if are_known else None, is_single=True)


def _converting(function: Any, otherwise: Callable[[Any], Any], keeps_ints: bool) -> Any:
    def convert(x: Any = 0, *rest: Any) -> Any:
        x = settled(x)
        if type(x) is Either:
            return for_each_case(convert, x, *rest)
        if isinstance(x, Value) and function is not round:
            check_single("int" if function is int else "float", x)
        if keeps_ints and is_size(x) and not rest:
            return x
        if is_concrete([x, *rest]):
            return pure(function, [x, *rest])
        if type(x) is Unknown and function is int:
            return x.size if x.is_data or x.is_free else any_int(x)
        return UNKNOWN_FLOAT if rest and function is round else otherwise(x)

    return convert


models(int)(_converting(int, any_int, keeps_ints=True))
models(float)(_converting(float, lambda _: UNKNOWN_FLOAT, keeps_ints=False))
stands_for("builtins.round")(_converting(round, any_int, keeps_ints=True))
stands_for("operator.index")(_converting(operator.index, any_int, keeps_ints=True))
for _name in ("ceil", "floor", "trunc"):
    stands_for(f"math.{_name}")(_converting(getattr(math, _name), any_int, keeps_ints=True))
for _name in ("isqrt", "gcd", "lcm"):
    stands_for(f"math.{_name}")(_converting(getattr(math, _name), any_int, keeps_ints=False))
_OF_FLOATS = "sqrt log log2 log10 log1p exp pow sin cos tan tanh fabs erf"
for _name in _OF_FLOATS.split():
    stands_for(f"math.{_name}")(_converting(getattr(math, _name), lambda _: UNKNOWN_FLOAT, False))

stands_for("builtins.abs")(functools.partial(operators.unary, "abs"))
stands_for("builtins.pow")(functools.partial(operators.binary, "pow"))
stands_for("builtins.divmod")(
    lambda *xs: tuple(operators.binary(x, *xs) for x in ("floordiv", "mod"))
)
stands_for("operator.getitem")(subscripts.get)
for _name in ("add", "sub", "mul", "truediv", "floordiv", "matmul"):
    stands_for(f"operator.{_name}")(functools.partial(operators.binary, _name))


@stands_for("builtins.sum")
def total(items: Any, start: Any = 0) -> Any:
    found = sequences.listed(items)
    if all(is_size(x.item if type(x) is Several else x) for x in found):
        found = [_times(x) if type(x) is Several else x for x in found]
    return fold(functools.partial(operators.binary, "add"), found, start)


def _times(alike: Several) -> Any:
    return alike.item * alike.count if isinstance(alike.item, int) else any_int()


@stands_for("math.prod")
def product(items: Any, start: Any = 1) -> Any:
    if type(items) is Either:
        return for_each_case(product, items, start)
    return fold(functools.partial(operators.binary, "mul"), sequences.listed(items), start)


def _extreme(function: Any, *args: Any, key: Any = None, default: Any = MISSING) -> Any:
    if Either in map(type, args):
        return for_each_case(
            lambda *given: _extreme(function, *given, key=key, default=default), *args
        )
    found = sequences.listed(args[0]) if len(args) == 1 else list(args)
    if not found:
        return run.unknown() if default is MISSING else default
    keys = found if key is None or not is_whole(found) else [call(key, [x]) for x in found]
    if is_concrete(keys):
        return found[keys.index(function(keys))]
    values = [x.item if type(x) is Several else x for x in found]
    if key is None and all(isinstance(x, int | float | Symbolic) for x in values):
        if all(map(is_size, values)):
            is_alike = all(x == values[0] for x in values) and (
                is_whole(found) or type(values[0]) is int
            )
            if is_alike and not is_widened_size(values[0]):  # which may differ from item to item
                return values[0]
            ends = [x for x in map(limits, values) if x]
            if len(ends) < len(values) or not is_whole(found):
                return any_int()
            return drawn(function(x[0] for x in ends), function(x[1] for x in ends))
        return UNKNOWN_FLOAT
    return sequences.any_item(found)


stands_for("builtins.min")(functools.partial(_extreme, min))
stands_for("builtins.max")(functools.partial(_extreme, max))
stands_for("random.randint")(lambda a, b: drawn(a, b))
stands_for("random.randrange", "time.time_ns")(lambda *args: any_int())
stands_for("random.random", "random.uniform", "random.gauss", "time.time", "time.perf_counter")(
    lambda *args: UNKNOWN_FLOAT
)
