"""What the adapters of several families share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import shapegrad as sg


@dataclass(frozen=True)
class UpTo:
    """An adapter whose results are not unique, or are fewer than PyTorch's.

    `invariant` takes the results of either library and gives what must agree, so it uses only what
    the tensors of both have.
    """

    invariant: Callable
    adapter: Callable

    def __call__(self, *args, **kwargs):
        return self.adapter(*args, **kwargs)


def first(*results):
    return results[0]


_HIGHEST = {sg.i64: 2**63 - 1, sg.i32: 2**31 - 1, sg.u8: 255, sg.bool_: True}
_LOWEST = {sg.i64: -(2**63), sg.i32: -(2**31), sg.u8: 0, sg.bool_: False}


def highest(x):
    return _HIGHEST.get(x.dtype, math.inf)


def lowest(x):
    return _LOWEST.get(x.dtype, -math.inf)


def cast(x, dtype):
    return x if dtype is None else x.astype(dtype)


def every_axis_if_empty(axis):
    """PyTorch reads an empty tuple as every axis, and we as none."""
    return None if axis == () else axis


def along(axis, key):
    """An index that applies `key` to one axis."""
    return (..., key, *[slice(None)] * (-axis - 1)) if axis < 0 else (*[slice(None)] * axis, key)


def adjoint(x):
    return x.transpose(-2, -1).conj()


def reduced(losses, reduction):
    return losses if reduction == "none" else {"mean": sg.mean, "sum": sg.sum}[reduction](losses)
