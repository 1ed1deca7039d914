"""What a row of the table is, and how it is run."""

import functools
import inspect
import re
import zlib
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import shapegrad as sg
from shapegrad import nn


@dataclass(frozen=True)
class Input:
    shape: tuple
    kind: str = "real"  # or "positive", "probabilities", "labels" or "mask"
    classes: int = 0

    def draw(self, rng):
        if self.kind == "labels":
            return rng.integers(0, self.classes, self.shape)
        if self.kind == "mask":
            return rng.random(self.shape) < 0.6
        if self.kind == "real":
            return rng.standard_normal(self.shape)
        values = rng.uniform(0.5, 2, self.shape)
        return values / values.sum(-1, keepdims=True) if self.kind == "probabilities" else values


def positive(*shape):
    return Input(shape, "positive")


def labels(classes, *shape):
    return Input(shape, "labels", classes)


def mask(*shape):
    return Input(shape, "mask")


NAMES = "abcde"


class Case:
    """`source` is an expression of `a` to `e`. `torch` is its twin, where that differs in more
    than the names of the modules. `static` is the checker's shape, where it cannot know all."""

    def __init__(self, source, *inputs, torch=None, static=None):
        twin = source.replace("sg.", "torch.").replace("nn.", "F.").replace("keepdims", "keepdim")
        self.source, self.torch, self.static = source, torch or twin.replace("axis", "dim"), static
        self.inputs = [x if isinstance(x, Input) else Input(x) for x in inputs]

    def __repr__(self):
        return f"{self.source} on {' '.join(str(x.shape) for x in self.inputs)}"

    def arrays(self):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [np.asarray(x.draw(rng)) for x in self.inputs]

    def __call__(self, *tensors):
        return eval(self.source, {"sg": sg, "nn": nn, **dict(zip(NAMES, tensors, strict=False))})


class LayerCase(Case):
    """`layer` makes `m`, and `call` applies it. `twin` and `torch` are PyTorch's forms of those."""

    def __init__(self, layer, *inputs, call="m(a)", twin=None, torch=None):
        super().__init__(call, *inputs, torch=torch or call)
        self.layer, self.twin = f"nn.{layer}", f"nn.{twin or layer}"

    def __repr__(self):
        return f"{self.layer}: {super().__repr__()}"

    def made(self, dtype=sg.f32, device=None):
        """The layer, and any that it is made from, in this dtype and on this device."""
        classes = {name: getattr(nn, name) for name in re.findall(r"nn\.(\w+)", self.layer)}
        for name, cls in classes.items():
            if "dtype" in inspect.signature(cls).parameters:
                classes[name] = functools.partial(cls, dtype=dtype, device=device)
        return eval(self.layer, {"nn": SimpleNamespace(**classes)})

    def applied(self, layer, *tensors):
        return eval(self.source, {"sg": sg, "m": layer, **dict(zip(NAMES, tensors, strict=False))})

    def __call__(self, *tensors):
        return self.applied(self.made(), *tensors)


def tensors(arrays, dtype=sg.f64, device=None):
    return [
        sg.tensor(x, dtype=dtype if x.dtype.kind == "f" else None, device=device) for x in arrays
    ]


def names_of(package):
    """Unlike `vars`, this has the names that were never used, and so are not loaded yet."""
    return {name: getattr(package, name) for name in package.__all__}


def is_float(x):
    return issubclass(x.dtype, sg.Float)


def upstream(shape):
    """A random gradient for the output: all ones would hide a transposition."""
    return np.random.default_rng(1).standard_normal(shape)


def close(actual, expected):
    np.testing.assert_allclose(actual.detach(), expected.detach(), atol=1e-5, strict=True)


def weighted(x):
    return (x * sg.tensor(upstream(x.shape), dtype=x.dtype, device=x.device)).sum()


def evaluate(function, inputs):
    """The output, and for a Float output the gradient of each Float input, as arrays."""
    out = function(*(x.trace() for x in inputs))
    if not is_float(out):
        return [out.detach().numpy()]
    grads = weighted(out).backward()
    found = [grads[x] if x in grads else sg.zeros_like(x) for x in inputs if is_float(x)]
    return [x.numpy() for x in (out.detach(), *found)]


def with_gradients(function):
    """A function of the output's gradient and the inputs, for the output and their gradients."""

    def run(upstream, *inputs):
        traced = [x.trace() if is_float(x) else x for x in inputs]
        out = function(*traced)
        return [out, *sg.gradient(out * upstream, [x for x in traced if is_float(x)])]

    return run


def annotation(x, shape=None):
    shape = shape or ", ".join(f"L[{size}]" for size in x.shape) or "()"
    device, tape = type(x.device).__name__, type(x.tape).__name__
    return f"Tensor[tuple[{shape}], sg.{x.dtype}, sg.{device}, {tape}]"
