"""The functions of the `einops` package, where they are known to have one of our tensors."""

import functools
from typing import Any

from shapegrad._core.value import Value
from shapegrad._follow import foreign, library
from shapegrad._follow.calls import call
from shapegrad._follow.joins import options_of, settled
from shapegrad._follow.values import OTHERS, Several
from shapegrad._ops import einops, join


def _is_tensor(x: Any) -> bool:
    return all(isinstance(y, Value) for y in options_of(x.item if type(x) is Several else x))


def _not_followed(op: str, args: Any, kwargs: dict[str, Any]) -> Any:
    return call(foreign.module("einops").derived(f"einops.{op}"), args, kwargs)


def _transform(op: str, /, *args: Any, **kwargs: Any) -> Any:
    declared = ("tensor", "pattern", "reduction")[: 2 + (op == "reduce")]
    lengths = dict(zip(declared, args, strict=False)) | kwargs
    x, pattern = settled(lengths.pop("tensor", None)), lengths.pop("pattern", None)
    reduction = lengths.pop("reduction", None) if op == "reduce" else op
    if type(x) is list and any(map(_is_tensor, x)):
        x = call(join.stack, [x])
    are_known = type(pattern) is type(reduction) is str and OTHERS not in lengths
    if not are_known or Several in map(type, args) or not _is_tensor(x):
        return _not_followed(op, args, kwargs)
    given = op, x, pattern, reduction, tuple(lengths), *lengths.values()
    return library.apply(einops.transform, given)


for _op in ("rearrange", "reduce", "repeat"):
    foreign.stands_for(f"einops.{_op}", f"einops.einops.{_op}")(functools.partial(_transform, _op))


@foreign.stands_for("einops.einsum", "einops.einops.einsum")
def _einsum(*args: Any) -> Any:
    *operands, pattern = args
    if type(pattern) is not str or not operands or not _is_tensor(operands[0]):
        return _not_followed("einsum", args, {})
    return library.apply(einops.einsum, [pattern, *operands])
