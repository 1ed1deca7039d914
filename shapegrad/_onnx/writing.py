"""The graph as a file, by the `onnx` package."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from shapegrad._io.replacing import replacing
from shapegrad._onnx.graph import Body, DType, Initializer, Node
from shapegrad._onnx.program import Port, Program
from shapegrad._onnx.signature import OP, unique
from shapegrad._rules.errors import ExportError

OPSET, IR_VERSION = 20, 9  # ONNX Runtime loads these from version 1.17 on

MAX_FILE_BYTES = 2**31 - 2**24  # protobuf's limit, less some room for names and shapes
_MIN_EXTERNAL_BYTES = 1024  # shape inference reads the small constants, so they stay in the model
_ALIGNMENT = 1 << 16  # a runtime can map a tensor into memory if it starts on such a boundary
_CHUNK_BYTES = 1 << 24


class MissingPackageError(ExportError, ImportError):
    """The `onnx` package is not installed."""


def import_onnx() -> Any:
    try:
        return importlib.import_module("onnx")  # by name, so that no user's mypy has to read it
    except ImportError as error:
        raise MissingPackageError(
            f'{OP}: the onnx package is not installed: run pip install "shapegrad[onnx]"'
        ) from error


def write(
    path: str | os.PathLike[str], program: Program, name: str, requires: Sequence[str]
) -> None:
    builder = _Builder(program)
    model = builder.model(name, requires)
    sizes = (math.prod(x.shape) * x.dtype.itemsize for x in builder.stored.values())
    is_large = model.ByteSize() + sum(sizes) > MAX_FILE_BYTES
    beside = Path(f"{os.fspath(path)}.data")
    # Both drafts are written in full before either takes its file's place.
    with replacing(OP, path) as draft, contextlib.ExitStack() as stack:
        data = None
        if is_large:
            data = stack.enter_context(stack.enter_context(replacing(OP, beside)).open("wb"))
        for key, stored in builder.stored.items():
            tensor = model.graph.initializer.add(name=builder.name(key), dims=stored.shape)
            tensor.data_type = builder.code(stored.dtype)
            _fill(tensor, stored, data, beside.name)
        draft.write_bytes(model.SerializeToString())


def _fill(tensor: Any, stored: Initializer, data: BinaryIO | None, location: str) -> None:
    array = stored.read()
    if data is None or array.nbytes < _MIN_EXTERNAL_BYTES:
        tensor.raw_data = array.tobytes()
        return
    if array.nbytes >= 16 * _ALIGNMENT:
        data.write(bytes(-data.tell() % _ALIGNMENT))
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, "offset": data.tell(), "length": array.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    flat = array.reshape(-1) if array.flags.c_contiguous else array  # a view is copied in parts
    for part in np.array_split(flat, min(len(flat), array.nbytes // _CHUNK_BYTES + 1)):
        data.write(part.tobytes())


class _Builder:
    def __init__(self, program: Program) -> None:
        self._helper, self._program = import_onnx().helper, program
        graph = program.graph
        used = {x for node in graph.nodes for x in node.reads()}
        used |= {x.wire.name for x in program.outputs.values()}
        self.stored = {name: x for name, x in graph.initializers.items() if name in used}
        taken = {*program.inputs, *program.outputs}
        self._names = {
            k: unique(x.state_name, taken) for k, x in self.stored.items() if x.state_name
        }

    def name(self, wire: str) -> str:
        return self._names.get(wire, wire)

    def code(self, dtype: DType) -> Any:
        if dtype.name == "bfloat16":  # which older versions of the package do not know from NumPy
            return import_onnx().TensorProto.BFLOAT16
        return self._helper.np_dtype_to_tensor_dtype(dtype)

    def model(self, name: str, requires: Sequence[str]) -> Any:
        """Builds the model, without its initializers."""
        version = sys.modules["shapegrad"].__version__

        helper, program = self._helper, self._program
        nodes, made = [*program.graph.nodes], {x for n in program.graph.nodes for x in n.outputs}
        for key, (wire, _) in program.outputs.items():
            if wire.name in made and wire.name not in self._names:
                self._names[wire.name] = key
            else:  # it is an input, a constant, or another output too
                nodes.append(Node("Identity", [wire.name], [key]))
        inputs, outputs = (
            [self._port(*x) for x in y.items()] for y in (program.inputs, program.outputs)
        )
        model = helper.make_model(
            helper.make_graph([*map(self._node, nodes)], name, inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="shapegrad",
            producer_version=version,
        )
        inner = (x for x in program.known_shapes if x.wire.name in made - self._names.keys())
        model.graph.value_info.extend(self._port(x.wire.name, x) for x in inner)
        if requires:
            helper.set_model_props(model, {"requires": "; ".join(requires)})
        return model

    def _port(self, name: str, port: Port) -> Any:
        sizes = map(self._program.graph.guards.simplified, port.shape)
        shape = [size if isinstance(size, int) else str(size) for size in sizes]
        return self._helper.make_tensor_value_info(name, self.code(port.wire.dtype), shape)

    def _node(self, node: Node) -> Any:
        inputs, outputs = ([*map(self.name, x)] for x in (node.inputs, node.outputs))
        attributes = {key: self._attribute(x) for key, x in node.attributes.items()}
        # The quantiser names what it makes after the node, so each needs a name of its own.
        name = node.name or f"{node.outputs[0].lstrip('/')}_node"
        return self._helper.make_node(node.op, inputs, outputs, name, **attributes)

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, Body):
            return self.code(value) if isinstance(value, np.dtype) else value
        inputs, outputs = (
            [self._helper.make_tensor_value_info(x, self.code(kind), None) for x, kind in ports]
            for ports in (value.inputs, value.outputs)
        )
        for scalar in (*inputs[:2], outputs[0]):  # the count of turns, and the condition
            scalar.type.tensor_type.shape.SetInParent()
        return self._helper.make_graph([*map(self._node, value.nodes)], "body", inputs, outputs)
