"""Exporting a function, and running the model in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import shapegrad as sg
from shapegrad._rules.trees import every_record, tree_map

_OPTIONS = onnxruntime.SessionOptions()
_OPTIONS.intra_op_num_threads = 1
_OPTIONS.log_severity_level = 4  # the errors are raised too


def leaves(tree):
    found = []
    tree_map(found.append, tree, sg.Tensor, every_record)
    return found


class Model:
    """A file that has passed ONNX's checker, loaded in ONNX Runtime."""

    def __init__(self, path):
        self.path = str(path)
        onnx.checker.check_model(self.path, full_check=True)
        self.session = onnxruntime.InferenceSession(self.path, _OPTIONS)
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.outputs = [x.name for x in self.session.get_outputs()]

    @property
    def graph(self):
        return onnx.load(self.path).graph

    @property
    def operators(self):
        return [node.op_type for node in self.graph.node]

    def __call__(self, *inputs):
        arrays = [x.detach().numpy() for x in leaves(inputs)]
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))

    def agrees(self, f, *inputs, tolerance=2e-5):
        for actual, expected in zip(self(*inputs), leaves(f(*inputs)), strict=True):
            wanted = expected.detach().numpy()
            if wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)


def exported(folder, f, *inputs, dynamic=None):
    sg.export_onnx(folder / "model.onnx", f, *inputs, dynamic=dynamic)
    return Model(folder / "model.onnx")
