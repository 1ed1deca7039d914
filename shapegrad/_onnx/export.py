"""Export to ONNX."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from shapegrad._core.context import context
from shapegrad._core.value import type_name
from shapegrad._onnx import branches, weights, writing
from shapegrad._onnx.graph import needed
from shapegrad._onnx.program import trace
from shapegrad._onnx.signature import OP, described_inputs, example_lengths
from shapegrad._onnx.state import State
from shapegrad._rules.errors import DTypeError, warn
from shapegrad._tensor.custom_op import name_of
from shapegrad._transforms.trees import Tree
from shapegrad.nn._module import Module

__all__ = ["export_onnx"]


def export_onnx(
    path: str | os.PathLike[str],
    f: Module | Callable[..., object],
    *inputs: object,
    dynamic: Sequence[Mapping[Any, Any] | Sequence[Any] | None] | None = None,
) -> None:
    """Writes an ONNX model that computes `f(*inputs)`. It needs `pip install "shapegrad[onnx]"`.

    `f` runs on tensors that have no values, and neither it nor the random stream changes. What a
    model cannot hold is an `ExportError` that names the line: an operation with no ONNX form,
    dropout or a `BatchNorm` in training mode, reading an input's values in Python, and a branch or
    a loop on a dynamic size. An `assert` on a dynamic size becomes a check that the model makes.

    Args:
        path: The file, which is replaced whole or not at all. The weights of a model over 2 GB go
            into a second file beside it, whose name ends in `.data`.
        f: A module or a function. It returns tensors, alone or in tuples, lists, dicts and
            dataclasses. The model's outputs are named after their keys and fields, or `output`.
        *inputs: An example of each argument. The tensors in them, of any shape, become the model's
            inputs, named after the parameters of `f`. Anything else is held as it is given.
        dynamic: For each argument, a dict from the axes whose sizes may vary to their names, such
            as `[{0: "batch", 1: "length"}]`. Axes with one name have one size. For a container of
            tensors, give one dict for them all, or a container of dicts. By default every size is
            the example's.

    >>> import onnx
    >>> sg.export_onnx("linear.onnx", nn.Linear(3, 2), sg.ones((4, 3)), dynamic=[{0: "batch"}])
    >>> graph = onnx.load("linear.onnx").graph
    >>> [x.name for x in (*graph.input, *graph.initializer, *graph.output)]
    ['x', 'weight', 'bias', 'output']
    """
    if not isinstance(path, str | os.PathLike) or not callable(f) or isinstance(f, type):
        raise DTypeError(
            f"{OP}: expected a path and then a module or a function, got a {type_name(path)} and "
            f'a {type_name(f)}: write sg.export_onnx("model.onnx", model, x)'
        )
    context.interpreter.refuse_capture(OP, "a replay cannot write a file. Export outside")
    writing.import_onnx()
    arguments = Tree(OP, inputs)
    described = described_inputs(f, arguments, dynamic)
    state = State([("", f), *(("module", x) for x in arguments.leaves if callable(x))])
    traced = functools.partial(trace, f, arguments, described, state)

    try:
        program = traced(example_lengths(described))
    except TypeError as error:
        if len(inputs) == 1 and isinstance(inputs[0], tuple):
            error.add_note(f"{OP} takes the arguments one by one: write *inputs for a tuple")
        raise
    state.check_repeatable(lambda: f(*inputs))
    required = branches.requirements(program, traced)
    branches.enforce(program, required)
    graph, outputs = program.graph, [x.wire.name for x in program.outputs.values()]
    graph.nodes = needed(graph.nodes, outputs)
    weights.arrange(graph, outputs)
    if narrowed := sorted({x.op for x in graph.nodes if x.outputs[0] in graph.narrowed}):
        warn(
            f"{OP}: ONNX Runtime has no f64 kernel for {', '.join(narrowed)}, so the model "
            "computes that in f32, to about seven digits. Make the layer in f32, or leave its "
            "length out of `dynamic`"
        )
    writing.write(path, program, name_of(f), [*map(str, required)])
