"""Elementwise kernels, and sums of their results, written as the formula of one kernel."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from shapegrad._backends.backend import Kernel
from shapegrad._backends.cpu import CPU, FUSIBLE
from shapegrad._compile.graph import Node, View
from shapegrad._rules.shapes import Sizes

FUSED_ELEMENTWISE, FUSED_LINEAR = Kernel("fused_elementwise"), Kernel("linear_chain")
MAX_INPUTS, MAX_STEPS = 16, 128  # as in native/kernels/fused_elementwise.h
_PERIODS = range(8, 16 << 10)  # other sums are quicker alone


class Use(IntEnum):
    """What becomes of a step's result."""

    NONE, STORED, TOTAL, ROW_SUMS, COLUMN_SUMS = range(5)


class Step(NamedTuple):
    name: str
    operands: tuple[int, ...]  # the inputs are numbered first, and then the steps
    constant: float
    use: Use


class Formula(NamedTuple):
    steps: tuple[Step, ...]
    shapes: tuple[Sizes, ...]  # of the results
    inputs: int
    period: int  # the length of a row, for sums of rows or of columns


def space_of(node: Node) -> tuple[Sizes, str] | None:
    """The shape and the dtype that a node runs over, if it can be a step of a formula."""
    is_sum = sum_of(node) is not None
    if node.backend is not CPU or not (is_sum or node.kernel.name in FUSIBLE):
        return None
    floats = {view.dtype.name for view in node.inputs} - {"bool"}
    (output,) = node.outputs
    over = node.inputs[0] if is_sum else output
    if floats in ({"float32"}, {"float64"}) and output.is_contiguous and over.size:
        return over.shape, floats.pop()
    return None


def sum_of(node: Node) -> tuple[Use, int] | None:
    """Its kind and its period, if it is a sum that a formula can take."""
    if node.kernel.name != "sum" or not FUSIBLE:
        return None
    x, axes, _ = node.args
    summed = [axis in axes for axis, size in enumerate(x.shape) if size != 1]
    length = math.prod(x.shape[axis] for axis in axes)
    if all(summed):
        return Use.TOTAL, 1
    if summed == sorted(summed) and length in _PERIODS:
        return Use.ROW_SUMS, length
    if summed == sorted(summed, reverse=True) and node.outputs[0].size in _PERIODS:
        return Use.COLUMN_SUMS, node.outputs[0].size
    return None


def outside_inputs(nodes: Sequence[Node]) -> list[View]:
    made = {view for node in nodes for view in node.outputs}
    return list(dict.fromkeys(view for node in nodes for view in node.inputs if view not in made))


def fused_node(nodes: Sequence[Node], is_needed: Callable[[View], bool]) -> Node:
    """Fuses nodes that run over the same shape and dtype into one node."""
    inputs = outside_inputs(nodes)
    numbers = {view: number for number, view in enumerate(inputs)}
    steps: list[Step] = []
    outputs, period = [], 1
    for node in nodes:
        (output,), operands = node.outputs, tuple(numbers[view] for view in node.inputs)
        if summing := sum_of(node):
            step, period = Step("identity", operands, 0, summing[0]), max(period, summing[1])
        else:
            (constant,) = node.args[len(operands) :] or (0,)
            use = Use.STORED if is_needed(output) else Use.NONE
            step = Step(node.kernel.name, operands, constant, use)
        numbers[output] = len(inputs) + len(steps)
        steps.append(step)
        outputs += [output] if step.use else []
    formula = Formula(tuple(steps), tuple(view.shape for view in outputs), len(inputs), period)
    return Node(CPU, FUSED_ELEMENTWISE, (formula, inputs), tuple(outputs))
