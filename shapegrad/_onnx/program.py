"""One run of the exported function on tensors without data, and the graph that it gives."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shapegrad._backends.backend import ARRAY_DTYPES
from shapegrad._core.bind import EAGER
from shapegrad._core.context import changed
from shapegrad._core.numbers import SCALAR_TYPES
from shapegrad._core.status import DATA
from shapegrad._core.value import Value, new_tensor, type_name
from shapegrad._onnx.graph import Graph, Wire
from shapegrad._onnx.guards import Guards
from shapegrad._onnx.signature import Input, described_outputs
from shapegrad._onnx.state import State
from shapegrad._onnx.tracing import Tracer
from shapegrad._rules.cases import Undecided
from shapegrad._rules.errors import ExportError, ShapeError
from shapegrad._transforms.trees import Tree


class Port(NamedTuple):
    """An input or an output of the model."""

    wire: Wire
    shape: Sequence[Any]


@dataclass
class Program:
    graph: Graph
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    known_shapes: Sequence[Port] = ()  # of values for which a runtime could not infer them

    def computes_as(self, other: Program) -> bool:
        """Whether two traces gave the same graph."""
        ours, theirs = self.graph.initializers, other.graph.initializers
        results = ({k: x.wire.name for k, x in y.outputs.items()} for y in (self, other))
        if self.graph.nodes != other.graph.nodes or ours.keys() != theirs.keys():
            return False
        return next(results) == next(results) and all(
            x.state_name == theirs[name].state_name
            and _are_identical(x.read(), theirs[name].read())
            for name, x in ours.items()
        )


def _are_identical(a: Any, b: Any) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())


def trace(
    f: Callable[..., Any],
    arguments: Tree,
    inputs: Sequence[Input],
    state: State,
    lengths: Mapping[str, int],
) -> Program:
    """`lengths` are the sizes of the dynamic axes by which decisions are made."""
    guards = Guards(lengths)
    graph = Graph(guards)
    tracer, ports, tensors = Tracer(graph, state.names), {}, []
    for name, example, axes in inputs:
        wire, shape = Wire(graph, name, ARRAY_DTYPES[example.dtype]), [*example.shape]
        for axis, label in axes.items():
            shape[axis] = guards.variable(label, "axis", (name, wire.dtype, axis))
        ports[name] = Port(wire, shape)
        spec = example._spec.with_shape(tuple(shape))
        tensors.append(new_tensor(tracer.add_input(wire), spec, DATA))
    try:
        with state.preserved() as before, changed(interpreter=EAGER, is_exporting=True), tracer:
            results = described_outputs(f(*arguments.with_tensors(tensors)), set(ports))
            outputs = {name: _port(tracer, name, x) for name, x in results.items()}
            state.check_unread(before, tracer)
    except Undecided as error:
        raise _undecided(error) from None
    except ExportError:
        raise
    except Exception as error:
        if guards.refusal is not None:  # NumPy, for one, words a failed conversion its own way
            raise guards.refusal from None
        if isinstance(error, ShapeError) and lengths:
            error.add_note(f"In the example, {shown(lengths)}. A dynamic axis never broadcasts.")
        if isinstance(error, TypeError | AttributeError) and re.search("'(Size|Real)'", str(error)):
            raise ExportError(
                f"export_onnx: a dynamic size has arithmetic and comparisons, and no more ({error})"
                ": compute it with those, or leave the axis out of `dynamic`"
            ) from error
        raise
    if guards.refusal is not None:
        raise guards.refusal
    return Program(graph, ports, outputs)


def shown(lengths: Mapping[str, int]) -> str:
    return " and ".join(f"{label} is {length}" for label, length in lengths.items())


def _port(tracer: Tracer, name: str, x: Any) -> Port:
    if isinstance(x, Value):
        return Port(tracer.wire_of(x), x._spec.shape)
    if not isinstance(x, SCALAR_TYPES):
        raise ExportError(
            f"export_onnx: the output {name} is a {type_name(x)}: return tensors or numbers, alone "
            "or in tuples, lists, dicts and dataclasses"
        )
    return Port(tracer.graph.constant(x), ())


def _undecided(error: Undecided) -> ExportError:
    """A rule of the library needed to choose, as `squeeze()` does if a size might be 1."""
    line, op, step = "", "", error.__traceback__
    while step is not None:
        frame, step = step, step.tb_next
        code = frame.tb_frame.f_code
        if not frame.tb_frame.f_globals.get("__name__", "").startswith("shapegrad."):
            line, op = f", at {code.co_filename}:{frame.tb_lineno}", ""
        elif not op and not code.co_name.startswith("_"):
            op = code.co_name
    return ExportError(
        f"export_onnx: {op} cannot be exported{line}: the number of its results or of their axes "
        "would depend on a dynamic size. Name the axis, as in squeeze(0), give a fixed count, or "
        "leave the axis out of `dynamic`"
    )
