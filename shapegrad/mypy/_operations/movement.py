"""Rules for rearranging, joining and converting."""

from collections.abc import Callable
from dataclasses import replace

from mypy.types import (
    Type,
)

from shapegrad._rules import dtypes, joining, shapes
from shapegrad._rules.shapes import Shape
from shapegrad._rules.symbols import DYN
from shapegrad.mypy._call import Call, Rule
from shapegrad.mypy._codec import ANY, Static, number_of
from shapegrad.mypy._operations.operands import with_parts
from shapegrad.mypy._patterns import ANY_SHAPE, Pattern, infer


def _moving(shape_rule: Callable[..., Shape], arguments: Callable[[Call], list[object]]) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        return replace(x, shape=infer(shape_rule, x.shape, *arguments(call)))

    return rule


def _squeeze(call: Call) -> Static:
    x, axes = call.tensor(0), call.axes("axis")
    if axes is None and not all(isinstance(size, int) for size in x.shape.items):
        return replace(x, shape=ANY_SHAPE)  # any of those sizes may turn out to be 1
    return replace(x, shape=infer(shapes.squeeze, x.shape, axes))


def _transposed(shape: Shape, a: int, b: int) -> Shape:
    return shapes.permute(shape, shapes.swap(shape, a, b))


def reversed_axes(x: Static) -> Static:
    return replace(x, shape=infer(lambda shape: shape[::-1], x.shape))


def _keeping(check: Callable[[Call, Pattern], object]) -> Rule:
    def rule(call: Call) -> Static:
        x = call.tensor(0)
        check(call, x.shape)
        return x

    return rule


def _along(op: str) -> Rule:
    return _keeping(lambda call, shape: infer(shapes.along, op, shape, call.axes("axis")))


def _triangle(op: str) -> Rule:
    return _keeping(lambda call, shape: infer(shapes.matrices, op, shape))


def _pad(call: Call) -> Static:
    x, widths = call.tensor(0), call.nested_sizes("pad_width")
    if number := number_of(call.given("constant_values") or ANY):
        dtypes.with_scalar("pad", x.dtype, number.dtype)
    return replace(x, shape=infer(joining.pad, x.shape, widths))


def _joining(op: str, shape_rule: Callable[..., Shape]) -> Rule:
    def rule(call: Call) -> Static:
        (parts, is_counted), axis = call.collection(0), call.axis("axis", 0)
        joining.check_any(op, len(parts))
        together, patterns = with_parts(op, *parts), [part.shape for part in parts]

        def of_any_count(axis: int, *parts: Shape) -> Shape:
            shape = shape_rule(axis, *parts)
            return shapes.resized(shape, axis % len(shape), DYN)

        return replace(
            together, shape=infer(shape_rule if is_counted else of_any_count, axis, *patterns)
        )

    return rule


def _split(call: Call) -> Type:
    x, count = call.tensor(0), call.size("n")
    part = replace(x, shape=infer(joining.split, x.shape, count, call.axis("axis", 0)))
    if isinstance(count, int) and count <= _MOST_PARTS:
        return call.codec.write_tuple([part] * count)
    return call.codec.instance("builtins.tuple", call.codec.write_tensor(part))


_MOST_PARTS = 64  # that are spelled out in a tuple's type

RULES: dict[str, Rule] = {
    "reshape": _moving(shapes.reshape, lambda call: [call.sizes("shape")]),
    "broadcast_to": _moving(shapes.broadcast_to, lambda call: [call.sizes("shape")]),
    "flatten": _moving(
        shapes.flatten, lambda call: [call.axis("start_axis", 0), call.axis("end_axis", -1)]
    ),
    "squeeze": _squeeze,
    "unsqueeze": _moving(shapes.unsqueeze, lambda call: [call.axis("axis", 0)]),
    "transpose": _moving(_transposed, lambda call: [call.axis("a", 0), call.axis("b", 0)]),
    "permute": _moving(shapes.permute, lambda call: [call.axes("axes", only=tuple)]),
    **{op: _along(op) for op in ("flip", "roll")},
    **{op: _triangle(op) for op in ("tril", "triu")},
    "repeat": _moving(joining.repeat, lambda call: [call.size("repeats"), call.axis("axis", None)]),
    "tile": _moving(joining.tile, lambda call: [call.sizes("reps")]),
    "pad": _pad,
    "concat": _joining("concat", joining.concat),
    "stack": _joining("stack", joining.stack),
    "split": _split,
    "astype": lambda call: replace(call.tensor(0), dtype=call.dtype()),
    "to": lambda call: replace(call.tensor(0), device=call.device()),
}
