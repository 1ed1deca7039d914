"""The range of the ints in a tensor, where it is known: labels, tokens and positions."""

import weakref
from collections.abc import Sequence
from typing import Any

from shapegrad._core.abstract import is_abstract
from shapegrad._core.primitive import Call
from shapegrad._core.value import Value
from shapegrad._follow.stand_ins import tensor_like
from shapegrad._follow.values import Array, Spread
from shapegrad._ops.keys import Bounds
from shapegrad._rules import dtypes, symbols
from shapegrad._rules.errors import OutOfRangeError

_spreads: weakref.WeakKeyDictionary[Any, Spread] = weakref.WeakKeyDictionary()
_KEEPING = {"reshape", "unsqueeze", "squeeze", "flatten", "transpose", "permute", "contiguous"}
_KEEPING |= {"broadcast_to", "copy", "to", "flip", "roll", "tile", "repeat", "trace", "retaped"}
_NEGLIGIBLE = 1e-3  # the chance that a reported index is never drawn


def tensor_of(x: Array, dtype: Any, backend: Any) -> Any:
    tensor = tensor_like(x, dtype, backend)
    if x.spread and isinstance(tensor, Value) and tensor._spec.dtype in (dtypes.i32, dtypes.i64):
        _spreads[tensor._array] = x.spread
    return tensor


def part_of(spread: Spread | None, whole: Any, part: Any) -> Spread | None:
    """Of some of the elements. Most of many draws are as good as all of them."""
    if spread is None or whole is None or part is None:
        return None
    size = symbols.product(part)
    if not isinstance(size, int) or spread.draws is None:
        return spread if size == symbols.product(whole) else None
    return spread._replace(draws=min(size, spread.draws))


def follow(call: Call, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """Checks the indices that this call takes, and notes the range of its result."""
    spreads = [
        _spreads.get(x._array) if isinstance(x, Value) and is_abstract(x) else None for x in inputs
    ]
    params = call.params
    if any(spreads):
        for spread, bounds in zip(spreads, _bounds(call), strict=False):
            if spread and bounds:
                _check(spread, bounds)
    made = None
    if call.name == "arange" and params["step"] == 1:
        made = Spread(params["start"], params["stop"] - 1, has_each=True)
    elif call.name == "randint" and isinstance(size := symbols.product(params["shape"]), int):
        made = Spread(params["bounds"][0], params["bounds"][1] - 1, size)
    elif call.name == "mod" and spreads[0]:
        made = _remainders(spreads[0], inputs[1])
    elif call.name in _KEEPING and spreads:
        made = spreads[0]
    elif call.name == "index" and spreads[0] and (spreads[0].draws or len(inputs) == 1):
        made = part_of(spreads[0], call.inputs[0].shape, call.outputs[0].shape)
    is_one = len(outputs) == 1
    if is_one and made and type(made.low) is type(made.high) is int and made.low <= made.high:
        _spreads[outputs[0]] = made


def _remainders(spread: Spread, divisor: object) -> Spread | None:
    if spread.has_each and type(divisor) is int and 0 < divisor <= spread.high - spread.low + 1:
        return Spread(0, divisor - 1, has_each=True)
    return None


def _bounds(call: Call) -> Sequence[Any]:
    """For each input."""
    bounds = call.params.get("bounds")
    if call.name == "cross_entropy" and len(call.inputs) == 2 and "ignored" in call.params:
        classes, ignored = call.inputs[0].shape[-1], call.params["ignored"]

        def error(label: int) -> Exception:
            return OutOfRangeError(
                f"cross_entropy: label {label} is out of range for {classes} classes: "
                f"use 0 to {classes - 1}, or the ignore_index, {ignored}"
            )

        return [None, Bounds(ignored, classes, error) if ignored == -100 else None]
    if isinstance(bounds, Bounds):
        return [bounds]
    return [None] * (len(call.inputs) - len(bounds)) + list(bounds) if bounds else []


def _check(spread: Spread, bounds: Any) -> None:
    if isinstance(bounds, Bounds) and isinstance(bounds.end, int) and spread.high >= bounds.end:
        inside = max(0, bounds.end - spread.low) / (spread.high - spread.low + 1)
        if spread.draws is None or inside**spread.draws < _NEGLIGIBLE:
            raise bounds.error(max(bounds.end, spread.low))
