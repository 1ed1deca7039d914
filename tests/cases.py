"""The table of operations. A row drives every comparison: with finite differences, between the
devices, with PyTorch, and between the checker and the run time."""

import zlib
from dataclasses import dataclass

import numpy as np

import shapegrad as sg
from shapegrad import nn


@dataclass(frozen=True)
class Input:
    shape: tuple
    kind: str = "real"  # or "positive", "probabilities", or "labels"
    classes: int = 0

    def draw(self, rng):
        if self.kind == "labels":
            return rng.integers(0, self.classes, self.shape)
        if self.kind == "real":
            return rng.standard_normal(self.shape)
        values = rng.uniform(0.5, 2, self.shape)
        return values / values.sum(-1, keepdims=True) if self.kind == "probabilities" else values


def positive(*shape):
    return Input(shape, "positive")


def labels(classes, *shape):
    return Input(shape, "labels", classes)


class Case:
    """`source` is an expression of `a`, `b` and `c`. `torch` is its twin, where that differs."""

    def __init__(self, source, *inputs, torch=None):
        self.source, self.torch = source, torch or source.replace("sg.", "torch.")
        self.inputs = [x if isinstance(x, Input) else Input(x) for x in inputs]

    def __repr__(self):
        return f"{self.source} on {' '.join(str(x.shape) for x in self.inputs)}"

    def arrays(self):
        rng = np.random.default_rng(zlib.crc32(repr(self).encode()))
        return [np.asarray(x.draw(rng)) for x in self.inputs]

    def __call__(self, *tensors):
        return eval(self.source, {"sg": sg, "nn": nn, **dict(zip("abc", tensors, strict=False))})


M, V, CUBE = (3, 19), (19,), (2, 3, 5)
BROADCASTS = [(M, M), (M, V), (V, M), ((3, 1), (1, 19)), ((), M), ((2, 3, 4, 5), (3, 1, 1))]
AXES = [
    "",
    "axis=0",
    "axis=-1",
    "axis=1, keepdims=True",
    "axis=(0, 2)",
    "axis=(1, 2), keepdims=True",
]


def _torch_axes(axes):
    return axes.replace("axis", "dim").replace("keepdims", "keepdim")


CASES = [
    *(Case(f"a {op} b", a, b) for op in "+-*" for a, b in BROADCASTS),
    *(Case("a / b", a, positive(*b)) for a, b in BROADCASTS),
    *(Case("a ** b", positive(*a), b) for a, b in BROADCASTS),
    *(Case(f"a {op} 1.5", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"1.5 {op} a", positive(*M)) for op in ("+", "-", "*", "/", "**")),
    *(Case(f"a ** {n}", M) for n in (0, 1, 2, 3)),
    Case("a * a + a", M),
    Case("a + b", (0, 3), (3,)),
    Case("-a", M),
    Case("abs(a)", M),
    *(Case(f"sg.{op}(a, b)", a, b) for op in ("maximum", "minimum") for a, b in BROADCASTS[:4]),
    Case("a.maximum(0.25).minimum(1)", M, torch="a.clamp(0.25, 1)"),
    Case("sg.maximum(0.25, a)", M, torch="a.clamp(min=0.25)"),
    Case("sg.where(a > 0, b, c)", M, M, V),
    Case("sg.where(a < 0, a, 2.0)", M),
    *(Case(f"a {op} b", M, V) for op in ("<", "<=", ">", ">=", "==", "!=")),
    *(Case(f"sg.{op}(a, b)", labels(2, *M), labels(2, *V)) for op in ("eq", "ne")),
    Case("a * b - 3", labels(9, *M), labels(9, *V)),
    # Elementwise functions
    *(Case(f"sg.{f}(a)", M) for f in ["abs", "square", "exp", "erf", "tanh", "relu", "sigmoid"]),
    *(Case(f"sg.{f}(a)", positive(*M)) for f in ("sqrt", "log")),
    *(Case(f"sg.{f}(a)", M, torch=f"F.{f}(a)") for f in ("silu", "softplus", "gelu", "leaky_relu")),
    Case("a.leaky_relu(0.3)", M, torch="F.leaky_relu(a, 0.3)"),
    Case("a.gelu('tanh')", M, torch="F.gelu(a, approximate='tanh')"),
    Case("a.tanh().exp()", ()),
    *(Case(f"sg.{f}(a, {axis})", CUBE) for f in ("softmax", "log_softmax") for axis in (-1, 0)),
    # Reductions
    *(
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{twin}({_torch_axes(axes)})")
        for f, twin in (("sum", "sum"), ("mean", "mean"), ("max", "amax"), ("min", "amin"))
        for axes in AXES
    ),
    *(
        Case(f"sg.{f}(a, {axes})", CUBE, torch=f"a.{f}({_torch_axes(axes)})")
        for f in ("argmax", "argmin")
        for axes in AXES[:4]
    ),
    Case("a.sum(axis=0)", (0, 3)),
    Case("a.sum()", ()),
    Case("(a > 0).sum(axis=1)", M),
    # Movement
    Case("sg.reshape(a, (5, -1))", CUBE),
    Case("a.transpose(0, 2).reshape((-1,))", CUBE),
    Case("sg.flatten(a, 1)", CUBE),
    Case("sg.squeeze(a)", (1, 3, 1)),
    Case("a.squeeze(-1)", (1, 3, 1)),
    Case("sg.unsqueeze(a, -2)", M),
    Case("sg.transpose(a, 0, -1)", CUBE),
    Case("a.T", M),
    Case("sg.permute(a, (2, 0, 1))", CUBE),
    Case("sg.broadcast_to(a, (2, 3, 5))", (3, 1)),
    Case("sg.contiguous(a.T)", M, torch="a.T.contiguous()"),
    Case("sg.copy(a)", M, torch="a.clone()"),
    Case("sg.astype(a, sg.f64)", M, torch="a.double()"),
    Case("sg.to(a, sg.Reference())", M, torch="a * 1"),
    # Products
    *(
        Case("a @ b", a, b)
        for a, b in [
            (M, (19, 7)),
            (V, V),
            (M, V),
            (V, (19, 2)),
            (CUBE, (5, 4)),
            (CUBE, (5,)),
            ((5,), (2, 5, 3)),
            (CUBE, (2, 5, 4)),
            ((4, 3), CUBE),
            ((2, 1, 3, 5), (1, 3, 5, 2)),
            ((3, 0), (0, 2)),
        ]
    ),
    Case("sg.matmul(a.T, a)", M),
    Case("a.matmul(b)", labels(9, 2, 3), labels(9, 3, 2)),
    *(
        Case("nn.linear(a, b, c)", x, (4, 5), (4,), torch="F.linear(a, b, c)")
        for x in [(7, 5), (5,), CUBE, (0, 5)]
    ),
    Case("nn.linear(a, b)", M, (4, 19), torch="F.linear(a, b)"),
    # Losses
    *(
        Case(f"nn.mse_loss(a, b, {option})", M, M, torch=f"F.mse_loss(a, b, {option})")
        for option in ("", "reduction='sum'", "reduction='none'")
    ),
    *(
        Case(f"nn.cross_entropy(a, b, {x})", (7, 3), target, torch=f"F.cross_entropy(a, b, {x})")
        for target in (labels(3, 7), Input((7, 3), "probabilities"))
        for x in ("", "reduction='sum'", "reduction='none'", "label_smoothing=0.1")
    ),
    Case(
        "nn.cross_entropy(a, b, ignore_index=1, label_smoothing=0.2)",
        (2, 4, 3),
        labels(3, 2, 4),
        torch="F.cross_entropy(a.transpose(1, 2), b, ignore_index=1, label_smoothing=0.2)",
    ),
    Case("nn.cross_entropy(a, b)", V, labels(19), torch="F.cross_entropy(a, b)"),
]


def tensors(arrays, dtype=sg.f64, device=None):
    return [
        sg.tensor(x, dtype=dtype if x.dtype.kind == "f" else None, device=device) for x in arrays
    ]


def is_float(x):
    return issubclass(x.dtype, sg.Float)


def upstream(shape):
    """A random gradient for the output: all ones would hide a transposition."""
    return np.random.default_rng(1).standard_normal(shape)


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
