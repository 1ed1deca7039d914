"""What the library is given in place of an unknown argument, guided by its own annotations."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args, get_origin

import numpy as np

from shapegrad._backends.backend import ANY_DEVICE, DTYPES
from shapegrad._backends.devices import device_of
from shapegrad._core.formals import SHAPE_NAMES, Formal, formals
from shapegrad._core.value import Value
from shapegrad._follow import provenance
from shapegrad._follow.provenance import Provenance, any_shape, as_tensor
from shapegrad._follow.values import (
    MAX_NESTING,
    Array,
    Doubt,
    Either,
    Fork,
    Several,
    Unknown,
    hidden_size,
    rebuilt,
)
from shapegrad._rules.cases import Undecided
from shapegrad._rules.dtypes import DType
from shapegrad._rules.symbols import UNKNOWN_FLOAT

# The numbers of `arange` and `full`, which give another dtype if they are ints.
_DECIDE_DTYPES = "start", "stop", "step", "fill_value"


def first_unknown(x: Any, depth: int = 0) -> Unknown | Array | None:
    if type(x) is Unknown or type(x) is Array:
        return x
    if type(x) is slice:
        x = x.start, x.stop, x.step
    if type(x) is Several:
        x = (x.item,)
    if isinstance(x, tuple | list) and depth < MAX_NESTING:
        for item in x:
            if (found := first_unknown(item, depth + 1)) is not None:
                return found
    return None


def filled(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments, with a stand-in for each unknown. It raises `Undecided` if there is none."""
    is_class = isinstance(function, type)
    declared = formals(function.__init__ if is_class else function)
    positional = list(declared.values())[is_class:]
    starred = next((x for x in positional if x.parameter.kind is x.parameter.VAR_POSITIONAL), None)
    if starred:
        positional = positional[: positional.index(starred)] + [starred] * len(args)
    if len(args) > len(positional) or not kwargs.keys() <= declared.keys():
        raise Undecided
    return (
        [_filled(x, formal) for x, formal in zip(args, positional, strict=False)],
        {name: _filled(x, declared[name]) for name, x in kwargs.items()},
    )


def _filled(x: Any, formal: Formal) -> Any:
    if first_unknown(x) is None:
        return x
    holds_tensors = formal.tensors_within(Sequence) or formal.tensors_within(tuple)
    is_operand = formal.takes(Value) or object in formal.kinds
    if type(x) is Array:
        if x.shape == ():
            return as_number(x)
        if not is_operand or x.shape is None:  # which may be a number
            raise Undecided
        return np.zeros(0)  # for the library to refuse
    if type(x) is Several:
        return Several(_inner(x.item, bool(holds_tensors)), x.count)
    if type(x) is not Unknown:
        return _inner(x, bool(holds_tensors))
    if count := formal.tensors_within(tuple):
        return tuple(as_tensor(x.derived()) for _ in range(count))
    if holds_tensors:
        return [Several(as_tensor(x.derived()), hidden_size(x.cause))]
    if is_operand and x.is_data and Sequence[float] in formal.kinds:
        return as_tensor(x.derived())  # it may be a number or a list
    if is_operand:
        takes_number = float in formal.kinds or object in formal.kinds
        return x.size if x.is_data and takes_number else as_tensor(x)
    return _setting(x, formal)


def _inner(x: Any, is_tensor: bool) -> Any:
    """An item of a shape, or of a list of tensors."""
    if type(x) is Unknown:
        return as_tensor(x) if is_tensor else x.size
    if type(x) is Array:
        if x.shape != () or is_tensor:
            raise Undecided
        return as_number(x)
    if type(x) is Several:
        return Several(_inner(x.item, is_tensor), x.count)
    return rebuilt(x, [_inner(item, is_tensor) for item in x]) if isinstance(x, tuple | list) else x


def _setting(x: Unknown, formal: Formal) -> Any:
    name, kinds = formal.parameter.name, formal.kinds
    if name in ("dtype", "device", "rng"):
        return {"dtype": DType, "device": device_of(ANY_DEVICE), "rng": None}[name]
    if name.endswith(SHAPE_NAMES) and name != "normalized_shape":  # as a rule, a width
        return x.cached("shape", lambda: any_shape(x.cause))
    if name.endswith("axis"):
        raise Undecided
    if float in kinds and name in _DECIDE_DTYPES:
        numbers: dict[Any, Any] = {"int": x.size, "float": UNKNOWN_FLOAT}
        return Either(Fork(frozenset(numbers), Doubt.LOOSE, x.cause), numbers)
    if float in kinds:
        return UNKNOWN_FLOAT
    if int in kinds:
        return x.size
    options = [option for kind in kinds if get_origin(kind) is Literal for option in get_args(kind)]
    options += [False, True] * (bool in kinds)
    if name == "bias" or (str in kinds and formal.parameter.default is not inspect.Parameter.empty):
        return formal.parameter.default  # which decides no shape
    if not options:
        raise Undecided
    return Either(Fork(frozenset(options), Doubt.LOOSE, x.cause), {o: o for o in options})


def as_number(x: Array) -> Any:
    is_float = x.dtype is not None and x.dtype.kind == "f"
    return UNKNOWN_FLOAT if is_float else hidden_size(x.cause)


def tensor_like(x: Array, dtype: Any = None, backend: Any = ANY_DEVICE) -> Any:
    shape = any_shape(x.cause, x.length) if x.shape is None else x.shape
    return provenance.new_tensor(shape, dtype or DTYPES.get(x.dtype, DType), backend, Provenance())
