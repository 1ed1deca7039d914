"""Thirty kinds of mistake. Each is written once, with the sizes `N` and `M`, which stand in turn
for literals, for names and for type variables."""

import re
from dataclasses import dataclass, field

from checkers import PRELUDE

import shapegrad as sg

# As a type, as the checker prints it, and as a value.
FLAVOURS = {
    "literal": {"N": ("L[12]", "12", "12"), "M": ("L[7]", "7", "7")},
    "named": {"N": ("Batch", "Batch", "Batch(12)"), "M": ("Seq", "Seq", "Seq(7)")},
    "generic": {"N": ("B", "B", "12"), "M": ("C", "C", "7")},
}
SIZE = r"\b[NM]\b"


@dataclass
class Mistake:
    """`inputs` and `result` are a shape, and then optionally `;` and the other type arguments."""

    kind: int
    inputs: list[str]
    wrong: str
    message: str
    right: str
    result: str
    error: type | None = sg.ShapeError  # None where only the checker can tell
    layers: dict[str, str] = field(default_factory=dict)  # each is `nn.Linear` of these sizes
    is_declared: bool = False  # the wrong one is returned as the result

    def program(self, flavour, statement, returns="None"):
        """Everything is annotated, so that a checker without the plugin has its chance."""
        tensors = dict(zip("abc", self.inputs, strict=False))
        parameters = [f"{name}: {annotation(x)}" for name, x in tensors.items()]
        parameters += [f"{name}: nn.Linear[{_typed(x)}]" for name, x in self.layers.items()]
        made = [*map(_made, tensors.values()), *(f"nn.Linear({x})" for x in self.layers.values())]
        signature = f"def main(n: N, m: M, {', '.join(parameters)}) -> {returns}:"
        source = f"{HELPERS}\n{signature}\n    {statement}\n"
        call = f"main(N, M, {', '.join(made)})"
        return PRELUDE + _spelled(source, flavour, 0) + f"exec({_spelled(call, flavour, 2)!r})\n"

    def wrong_program(self, flavour):
        if self.is_declared:
            return self.program(flavour, f"return {self.wrong}", annotation(self.result))
        return self.program(flavour, f"print({self.wrong})")

    def right_program(self, flavour, is_exact):
        result = annotation(self.result)
        if is_exact:
            return self.program(flavour, f"assert_type({self.right}, {result})")
        return self.program(flavour, f"return {self.right}", result)

    def wording(self, flavour):
        return _spelled(self.message, flavour, 1)


HELPERS = """
def expects(x: Tensor[tuple[N, M]], n: N, m: M) -> Tensor[tuple[N]]:
    return x.sum(axis=1)
"""
LINE = (PRELUDE + HELPERS).count("\n") + 3


def _spelled(text, flavour, form):
    return re.sub(SIZE, lambda found: FLAVOURS[flavour][found[0]][form], text)


def _typed(sizes):
    return re.sub(r"\b\d+\b", r"L[\g<0>]", sizes)


def annotation(spec):
    if spec in ("sg.Gradients", "int"):
        return spec
    shape, _, rest = spec.partition(";")
    return f"Tensor[tuple[{_typed(shape) or '()'}], {rest}]"


def _made(spec):
    shape, _, rest = spec.partition(";")
    dtype, device, tape = (*map(str.strip, rest.split(",")), "", "")[:3]
    made = f"zeros(({shape}{',' * bool(shape)}), {dtype or 'f32'}, {device or 'Cpu'}())"
    return made + ".trace()" * (tape == "OwnedTape")


TRACED = "f32, Cpu, OwnedTape"
TRUNK = "nn.Conv2d(1, 8, 3), nn.MaxPool2d(2), nn.Flatten()"
CONVERT = "convert one with astype()"

KINDS = {
    1: "inner dimensions of a product",
    2: "operands that do not broadcast",
    3: "a column plus a vector",
    4: "sizes swapped in an argument",
    5: "wrong feature count into a layer",
    6: "neighbours in a `Sequential`",
    7: "wrong channel count",
    8: "wrong size after conv, pool and flatten",
    9: "kernel larger than the input",
    10: "reshape changes the element count",
    11: "wrong head split",
    12: "axis out of range",
    13: "not a permutation",
    14: "concatenation whose other axes differ",
    15: "stacking different shapes",
    16: "constant index out of range",
    17: "more indices than axes",
    18: "labels for another batch",
    19: "a loss on unequal shapes",
    20: "attention mask of the wrong size",
    21: "mixed dtypes",
    22: "float indices",
    23: "a float operation on ints or bools",
    24: "mixed devices",
    25: "`backward()` without a trace",
    26: "`backward()` on a non-scalar",
    27: "returning another shape than declared",
    28: "a traced tensor into NumPy",
    29: "one einsum label, two sizes",
    30: "normalisation over the wrong size",
}

# fmt: off
MISTAKES = [
    Mistake(1, ["2, N", "M, 5"], "a @ b",
            "matmul: inner dimensions differ, N and M: (2, N) @ (M, 5)", "b @ b.T", "M, M"),
    Mistake(1, [f"2, N, M; {TRACED}", "N, 3", "M, 3"], "sg.matmul(a, b)",
            "matmul: inner dimensions differ, M and N: (2, N, M) @ (N, 3)",
            "sg.matmul(a, c)", f"2, N, 3; {TRACED}"),
    Mistake(2, ["2, N", "2, M"], "a + b",
            "add: shapes do not broadcast, sizes N and M differ: (2, N) + (2, M)",
            "a + b[:, :1]", "2, N"),
    Mistake(2, ["N, M, 2, 2", "M"], "a < b",
            "lt: shapes do not broadcast, sizes 2 and M differ: (N, M, 2, 2) < (M,)",
            "a < b[:, None, None]", "N, M, 2, 2; bool_"),
    Mistake(3, ["N, 1", "N"], "a - b",
            "sub: one operand would gain axes while the other is stretched, giving (N, N): "
            "(N, 1) - (N,). To pair the elements, reshape to (N, 1) - (N, 1); "
            "for every combination, unsqueeze to (N, 1) - (1, N)", "a - b.unsqueeze(1)", "N, 1"),
    Mistake(4, ["M, N"], "expects(a, n, m)",
            "expects: argument x: expected shape (N, M), got (M, N)",
            "expects(a.T, n, m)", "N", error=None),
    Mistake(5, ["3, N"], "layer(a)",
            "Linear: expected M input features, got N: (3, N) into Linear(M, 4)",
            "layer(zeros((3, m)))", "3, 4", layers={"layer": "M, 4"}),
    Mistake(5, ["M, N", "4, M"], "nn.linear(a, b)",
            "linear: expected M input features, got N: (M, N) into Linear(M, 4)",
            "nn.linear(a.T, b)", "N, 4"),
    Mistake(6, ["2, 3"], "nn.Sequential(first, nn.ReLU(), wrong)(a)",
            "Sequential: layer 2: Linear: expected M input features, got N: "
            "(..., N) into Linear(M, 4)", "nn.Sequential(first, nn.ReLU(), right)(a)", "2, 4",
            layers={"first": "3, N", "wrong": "M, 4", "right": "N, 4"}),
    Mistake(7, ["2, N, 9, 9", "4, M, 3, 3", "4, N, 3, 3"], "nn.conv2d(a, b)",
            "conv2d: expected M input channels, got N: (2, N, 9, 9) with weight (4, M, 3, 3)",
            "nn.conv2d(a, c, stride=2)", "2, 4, 4, 4"),
    Mistake(8, ["N, M, 28, 28", "8, M, 3, 3"],
            "wrong(nn.max_pool2d(nn.conv2d(a, b), 2).flatten(1))",
            "Linear: expected 1568 input features, got 1352: (N, 1352) into Linear(1568, 10)",
            "right(nn.max_pool2d(nn.conv2d(a, b), 2).flatten(1))", "N, 10",
            layers={"wrong": "1568, 10", "right": "1352, 10"}),
    Mistake(9, ["N, M, 3, 3", "8, M, 5, 5"], "nn.conv2d(a, b)",
            "conv2d: the kernel is larger than the padded input, (5, 5) and (3, 3): "
            "(N, M, 3, 3) needs more padding or a smaller kernel",
            "nn.conv2d(a, b, padding=1)", "N, 8, 1, 1"),
    Mistake(10, ["N, 1"], "a.reshape((m,))",
            "reshape: element counts differ, N and M: (N, 1) to (M,)", "a.reshape((-1,))", "N"),
    Mistake(11, ["1, N"], "a.reshape((1, 4, n))",
            "reshape: element counts differ, N and 4 * N: (1, N) to (1, 4, N)",
            "a.reshape((1, 4, n // 4)).flatten(1)", "1, N"),
    Mistake(12, ["N, M"], "a.sum(axis=2)",
            "sum: axis 2 is out of range for (N, M): use -2 to 1",
            "a.sum(axis=1, keepdims=True)", "N, 1"),
    Mistake(12, ["N, M"], "sg.softmax(a, -3)",
            "softmax: axis -3 is out of range for (N, M): use -2 to 1",
            "sg.softmax(a, -2)", "N, M"),
    Mistake(13, ["N, M, 4"], "a.permute((0, 0, 1))",
            "permute: (0, 0, 1) is not a permutation of the axes of (N, M, 4): name each axis once",
            "a.permute((2, 0, 1))", "4, N, M"),
    Mistake(14, ["2, N", "3, M"], "sg.concat([a, b], axis=0)",
            "concat: shapes may differ only in axis 0: (2, N) and (3, M)",
            "sg.concat([a, a], axis=0)", "4, N"),
    Mistake(15, ["N, M", "M, N"], "sg.stack([a, b])",
            "stack: shapes must be equal: (N, M) and (M, N)", "sg.stack([a, b.T])", "2, N, M"),
    Mistake(16, ["2, N"], "a[5]",
            "index: 5 is out of range for axis 0 of (2, N): use -2 to 1", "a[1]", "N", IndexError),
    Mistake(17, ["N, M"], "a[0, 0, 0]",
            "index: more indices than axes, 3 and 2: (N, M)", "a[0, 0, None]", "1", IndexError),
    Mistake(18, ["N, 10", "M; i64", "N; i64"], "nn.cross_entropy(a, b)",
            "cross_entropy: the labels must have shape (N,), with classes last: "
            "logits (N, 10) and labels (M,)", "nn.cross_entropy(a, c)", ""),
    Mistake(19, ["N, 1", "N"], "nn.mse_loss(a, b)",
            "mse_loss: shapes must be equal: (N, 1) and (N,)",
            "nn.mse_loss(a[:, 0], b.trace())", f"; {TRACED}"),
    Mistake(19, ["N, M", "M, N"], "nn.huber_loss(a, b)",
            "huber_loss: shapes must be equal: (N, M) and (M, N)",
            "nn.huber_loss(a, b.T, reduction='none')", "N, M"),
    Mistake(20, ["2, 3, N, 4", "M, M; bool_", "N, N; bool_"], "nn.attention(a, a, a, b)",
            "attention: the mask must broadcast to the shape of the scores: "
            "(M, M) to (2, 3, N, N)", "nn.attention(a, a, a, c)", "2, 3, N, 4"),
    Mistake(20, ["2, 3, N, N", "M, M; bool_", "N, N; bool_"], "a.masked_fill(b, -1e9)",
            "masked_fill: the mask must broadcast to the shape of the tensor: "
            "(M, M) to (2, 3, N, N)", "a.masked_fill(c, -1e9)", "2, 3, N, N"),
    Mistake(21, ["N", "N; f64"], "a + b", f"add: dtypes differ, f32 and f64: {CONVERT}",
            "a.astype(f64) + b", "N; f64", sg.DTypeError),
    Mistake(21, ["N, M; f64"], "layer(a)", f"Linear: dtypes differ, f64 and f32: {CONVERT}",
            "layer(a.astype(f32))", "N, 2", sg.DTypeError, {"layer": "M, 2"}),
    Mistake(22, ["N", "M, 8"], "nn.embedding(a, b)",
            "embedding: needs an Int index, got f32: convert it with astype(i64)",
            "nn.embedding(a.astype(i64), b)", "N, 8", sg.DTypeError),
    Mistake(23, ["N; bool_"], "a.exp()",
            "exp: needs a Float tensor, got bool_: convert it with astype()",
            "a.astype(f32).exp()", "N", sg.DTypeError),
    Mistake(23, ["N; i64"], "0.5 * a",
            "mul: a float scalar does not fit a tensor of i64: convert it with astype(f32)",
            "2 * a", "N; i64", sg.DTypeError),
    Mistake(24, ["N", "N; f32, sg.Reference"], "a + b",
            "add: devices differ, Cpu and Reference: move one with to()",
            "a.to(sg.Reference()) + b", "N; f32, sg.Reference", sg.DeviceError),
    Mistake(25, ["N"], "a.sum().backward()",
            "backward: the value was never traced, its tape is NoneTape: "
            "compute it from a traced input, as in model(x.trace())",
            "a.trace().sum().backward()", "sg.Gradients", sg.TapeError),
    Mistake(26, [f"N; {TRACED}"], "a.backward()",
            "backward: needs a scalar, of shape (), got (N,): reduce it with sum() or mean()",
            "a.mean().backward()", "sg.Gradients"),
    Mistake(27, ["M, N"], "a.relu()", "main: return value: expected shape (N, M), got (M, N)",
            "a.relu().T", "N, M", error=None, is_declared=True),
    Mistake(27, ["N, 3"], "layer(a).T", "main: return value: expected shape (N, M), got (M, N)",
            "layer(a)", "N, M", error=None, layers={"layer": "3, M"}, is_declared=True),
    Mistake(28, [f"N; {TRACED}"], "a.numpy()",
            "numpy: the tensor is traced, and its OwnedTape would be dropped: "
            "call detach() first if that is meant", "a.detach().numpy().ndim", "int", sg.TapeError),
    Mistake(29, ["2, N", "M, 5"], "sg.einsum('ij,jk->ik', a, b)",
            "einsum: label j has two sizes, N and M: ij,jk->ik on (2, N) and (M, 5)",
            "sg.einsum('ij,kl->jk', a, b)", "N, M"),
    Mistake(30, ["2, 3, N"], "nn.layer_norm(a, m)",
            "layer_norm: expected a shape that ends in (M,), got (2, 3, N)",
            "nn.layer_norm(a, n)", "2, 3, N"),
    Mistake(7, ["2, N, 9, 9"], "nn.Conv2d(m, 16, 3)(a)",
            "Conv2d: expected M input channels, got N: (2, N, 9, 9) with weight (16, M, 3, 3)",
            "nn.Conv2d(n, 16, 3)(a)", "2, 16, 7, 7"),
    Mistake(8, ["N, 1, 28, 28"], f"nn.Sequential({TRUNK}, nn.Linear(8 * 14 * 14, m))(a)",
            "Sequential: layer 3: Linear: expected 1568 input features, got 1352: "
            "(N, 1352) into Linear(1568, M)",
            f"nn.Sequential({TRUNK}, nn.Linear(8 * 13 * 13, m))(a)", "N, M"),
    Mistake(9, ["N, 1, 3, 3"], "nn.Conv2d(1, m, 5)(a)",
            "Conv2d: the kernel is larger than the padded input, (5, 5) and (3, 3): "
            "(N, 1, 3, 3) needs more padding or a smaller kernel",
            "nn.Conv2d(1, m, 5, padding='same')(a)", "N, M, 3, 3"),
    Mistake(20, ["2, N, 8", "M, M; bool_", "N, N; bool_"], "nn.MultiheadAttention(8, 4)(a, mask=b)",
            "MultiheadAttention: the mask must broadcast to the shape of the scores: "
            "(M, M) to (2, 4, N, N)", "nn.MultiheadAttention(8, 4)(a, mask=c)", "2, N, 8"),
    Mistake(22, ["N"], "nn.Embedding(m, 8)(a)",
            "Embedding: needs an Int index, got f32: convert it with astype(i64)",
            "nn.Embedding(m, 8)(a.astype(i64))", "N, 8", sg.DTypeError),
    Mistake(30, ["2, 3, N"], "nn.LayerNorm(m)(a)",
            "LayerNorm: expected a shape that ends in (M,), got (2, 3, N)",
            "nn.LayerNorm(n)(a)", "2, 3, N"),
]
# fmt: on
