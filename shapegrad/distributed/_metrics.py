"""Combining a value from every rank."""

from typing import Any, Literal, overload

import numpy as np

from shapegrad._backends.world import world
from shapegrad._core.context import meet_ranks
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.value import checked_tensor
from shapegrad._ops import create
from shapegrad._rules import dtypes
from shapegrad._rules.shapes import show
from shapegrad._tensor.tensor import AnyTensor, Tensor
from shapegrad._types.annotations import D, F, S

Reduction = Literal["sum", "mean", "max", "min"]

_NAME = "all_reduce"


@overload
def all_reduce(x: Tensor[S, F, D, Any], op: Reduction = "sum") -> Tensor[S, F, D]: ...
@overload
def all_reduce(x: Tensor[S, Any, D, Any], op: Reduction = "sum") -> Tensor[S, Any, D]: ...
@overload
def all_reduce(x: int, op: Literal["sum", "max", "min"] = "sum") -> int: ...
@overload
def all_reduce(x: float, op: Reduction = "sum") -> float: ...
def all_reduce(x: AnyTensor | float, op: Reduction = "sum") -> AnyTensor | float:
    """Computes the sum, mean, maximum or minimum of `x` over the ranks. Every rank must call it.

    It is for metrics: every rank receives every other's `x`, and all get the same bits.

    Args:
        x: A number, or a tensor with the same shape and dtype on every rank. It is not changed.
        op: `"sum"`, `"mean"`, `"max"` or `"min"`, the same on every rank.

    Returns:
        A number, or a constant of the shape of `x`, in the dtype that the reduction of that name
        gives. It is NaN where any rank's value is.

    >>> correct, seen = sg.distributed.all_reduce(sg.tensor([45, 50])).tolist()
    >>> correct / seen
    0.9
    """
    if op not in ("sum", "mean", "max", "min"):
        raise ValueError(f'{_NAME}: op must be "sum", "mean", "max" or "min", got {op!r}')
    if isinstance(x, SCALAR_TYPES):
        meet_ranks(_NAME, [f"the {op} of a number"])
        return _of_numbers(world().all_gather(x.item() if isinstance(x, np.generic) else x), op)
    x = checked_tensor(_NAME, x)
    meet_ranks(_NAME, [f"the {op} of {x.dtype} {show(x.shape)}"])
    dtypes.computable(_NAME, x.dtype)
    if op == "mean":
        dtypes.of_kind(_NAME, x.dtype, dtypes.Float, dtypes.Bool)
    each = np.stack(world().all_gather(x.detach().numpy()))
    reduced: AnyTensor = getattr(create.from_host(_NAME, each, x.dtype, x._spec.backend), op)(0)
    return reduced


def _of_numbers(each: list[float], op: Reduction) -> float:
    if op in ("sum", "mean"):
        return sum(each) if op == "sum" else sum(each) / len(each)
    not_numbers = [x for x in each if x != x]  # which Python's `max` and `min` would pass over
    return (max if op == "max" else min)(not_numbers or each)
