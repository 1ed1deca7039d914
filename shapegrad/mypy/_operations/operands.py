"""What the tensors in one operation have together."""

import functools
from dataclasses import replace

from mypy.types import (
    Type,
)

from shapegrad._rules import devices, dtypes
from shapegrad.mypy import _names
from shapegrad.mypy._call import NotUnderstood
from shapegrad.mypy._codec import ANY, Number, Static, is_any, is_instance, label
from shapegrad.mypy._patterns import Pattern


def merged_tape(a: Type, b: Type) -> Type:
    for tape, other in ((a, b), (b, a)):
        if is_instance(tape, _names.OWNED_TAPE) or is_instance(other, _names.NONE_TAPE):
            return tape
    return a if a == b else ANY


def beside(op: str, a: Static, b: Static) -> Static:
    """`a`, with the device and the tape that it has together with `b`."""
    if not is_any(a.device) and not is_any(b.device):
        devices.same(op, label(a.device), label(b.device))
    device = b.device if is_any(a.device) else a.device
    return replace(a, device=device, tape=merged_tape(a.tape, b.tape))


def alike(op: str, a: Static, b: Static) -> Static:
    return replace(beside(op, a, b), dtype=dtypes.same(op, a.dtype, b.dtype))


def pair(op: str, a: Static | Number, b: Static | Number) -> tuple[Static, Pattern, Pattern]:
    """What two operands share, and their shapes."""
    if isinstance(a, Static) and isinstance(b, Static):
        return alike(op, a, b), a.shape, b.shape
    tensor, number = (a, b) if isinstance(a, Static) else (b, a)
    if not isinstance(tensor, Static):
        raise NotUnderstood
    dtypes.with_scalar(op, tensor.dtype, number.dtype)
    return tensor, tensor.shape, Pattern(())


def with_parts(op: str, x: Static, *parts: Static | None) -> Static:
    """`alike`, for any number of weights and biases that may be left out."""
    return functools.reduce(functools.partial(alike, op), filter(None, parts), x)


def shape_of(x: Static | None) -> Pattern | None:
    return None if x is None else x.shape
