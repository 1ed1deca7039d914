"""Each mistake is one error, on its line; its twin has an exact type; running it raises alike."""

import re
from dataclasses import dataclass

import pytest
from checkers import PRELUDE

import shapegrad as sg

# `batch` and `seq` are named sizes, and `b` and `c` generic ones.
TEMPLATE = """
def swap(x: Tensor[tuple[Batch, Seq]]) -> Tensor[tuple[Seq, Batch]]:
    return x.T

class Head(nn.Module):
    def __call__(self, x: Tensor[tuple[B, L[4]], f32, Cpu, T]) -> Tensor[tuple[B], f32, Cpu, T]:
        return x.sum(axis=1)

def main(batch: Batch, seq: Seq, b: B, c: C) -> None:
    {}

main(Batch(8), Seq(5), 6, 7)
"""
SIZES = {"Batch": "8", "Seq": "5", "B": "6", "C": "7"}
LINE = (PRELUDE + TEMPLATE).splitlines().index("    {}") + 1


@dataclass
class Mistake:
    kind: str
    wrong: str
    message: str
    right: str
    result: str
    error: type | None = sg.ShapeError  # None where only the checker can tell


def tensor(shape, *rest):
    return f"Tensor[{', '.join([f'tuple[{shape}]', *rest])}]"


MISTAKES = [
    Mistake(
        "inner dimensions",
        "zeros((2, 3)) @ zeros((4, 5))",
        "matmul: inner dimensions differ, 3 and 4: (2, 3) @ (4, 5)",
        "zeros((2, 3)) @ zeros((3, 5))",
        tensor("L[2], L[5]"),
    ),
    Mistake(
        "inner dimensions",
        "zeros((2, batch, seq)).trace() @ zeros((batch, 3))",
        "matmul: inner dimensions differ, Seq and Batch: (2, Batch, Seq) @ (Batch, 3)",
        "zeros((2, batch, seq)).trace() @ zeros((seq, 3))",
        tensor("L[2], Batch, L[3]", "f32, Cpu, OwnedTape"),
    ),
    Mistake(
        "inner dimensions",
        "sg.matmul(zeros((b, c)), nn.Parameter(zeros((b,))))",
        "matmul: inner dimensions differ, C and B: (B, C) @ (B,)",
        "sg.matmul(zeros((b, c)), nn.Parameter(zeros((c,))))",
        tensor("B"),
    ),
    Mistake(
        "no broadcast",
        "zeros((2, 3)) + zeros((2, 4))",
        "add: shapes do not broadcast, sizes 3 and 4 differ: (2, 3) + (2, 4)",
        "zeros((2, 3)) + zeros((2, 1))",
        tensor("L[2], L[3]"),
    ),
    Mistake(
        "no broadcast",
        "zeros((batch,)) * zeros((batch, seq))",
        "mul: shapes do not broadcast, sizes Batch and Seq differ: (Batch,) * (Batch, Seq)",
        "zeros((seq,)) * zeros((batch, seq))",
        tensor("Batch, Seq"),
    ),
    Mistake(
        "no broadcast",
        "zeros((b, c, 2, 2)) < zeros((c,))",
        "lt: shapes do not broadcast, sizes 2 and C differ: (B, C, 2, 2) < (C,)",
        "zeros((b, c, 2, 2)) < zeros((c, 1, 1))",
        tensor("B, C, L[2], L[2]", "bool_"),
    ),
    *(
        Mistake(
            "column and vector",
            f"zeros(({n}, 1)) - zeros(({n},))",
            f"sub: one operand would gain axes while the other is stretched, giving ({N}, {N}): "
            f"({N}, 1) - ({N},). To pair the elements, reshape to ({N}, 1) - ({N}, 1); "
            f"for every combination, unsqueeze to ({N}, 1) - (1, {N})",
            f"zeros(({n}, 1)) - zeros((1, {n}))",
            tensor(f"{typed}, {typed}"),
        )
        for n, N, typed in [("8", "8", "L[8]"), ("batch", "Batch", "Batch"), ("b", "B", "B")]
    ),
    Mistake(
        "names swapped",
        "swap(zeros((Seq(8), Batch(8))))",
        "swap: argument x: expected shape (Batch, Seq), got (Seq, Batch)",
        "swap(zeros((Batch(8), Seq(8))))",
        tensor("Seq, Batch"),
        error=None,
    ),
    Mistake(
        "names swapped",
        "Head()(zeros((4, b)))",
        "Head: argument x: expected shape (4, 4), got (4, B)",
        "Head()(zeros((b, 4)))",
        tensor("B"),
        error=None,
    ),
    *(
        Mistake(
            "feature count",
            f"nn.Linear(784, 128)(zeros(({n}, 780)))",
            f"Linear: expected 784 input features, got 780: ({N}, 780) into Linear(784, 128)",
            f"nn.Linear(784, 128)(zeros(({n}, 784)))",
            tensor(f"{typed}, L[128]"),
        )
        for n, N, typed in [("8", "8", "L[8]"), ("batch", "Batch", "Batch")]
    ),
    Mistake(
        "feature count",
        "nn.Linear(c, 2 * c)(zeros((c, b))).relu().sum()",
        "Linear: expected C input features, got B: (C, B) into Linear(C, 2 * C)",
        "nn.Linear(c, 2 * c)(zeros((b, c))).relu()",
        tensor("B, sg.Mul[C, L[2]]"),
    ),
    Mistake(
        "feature count",
        "nn.Sequential(nn.Linear(3, 4), Head())(zeros((b, 2)))",
        "Sequential: layer 0: Linear: expected 3 input features, got 2: (B, 2) into Linear(3, 4)",
        "nn.Sequential(nn.Linear(3, 4), Head())(zeros((b, 3)).trace())",
        tensor("B", "f32, Cpu, OwnedTape"),
    ),
    Mistake(
        "neighbours",
        "nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(64, 10))(zeros((b, 784)))",
        "Sequential: layer 2: Linear: expected 64 input features, got 128: "
        "(..., 128) into Linear(64, 10)",
        "nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))(zeros((b, 784)))",
        tensor("B, L[10]"),
    ),
    Mistake(
        "neighbours",
        "nn.Sequential(nn.Linear(3, c), nn.Sequential(nn.Tanh(), nn.Linear(seq, 1)))",
        "Sequential: layer 1: Sequential: layer 1: Linear: expected Seq input features, got C: "
        "(..., C) into Linear(Seq, 1)",
        "nn.Sequential(nn.Linear(3, c), nn.Sequential(nn.Tanh(), nn.Linear(c, 1)))(zeros((3,)))",
        tensor("L[1]"),
    ),
    Mistake(
        "element count",
        "zeros((2, 3, 4)).reshape((5, 5))",
        "reshape: element counts differ, 24 and 25: (2, 3, 4) to (5, 5)",
        "zeros((batch, 3, 4)).reshape((-1, 12))",
        tensor("Batch, L[12]"),
    ),
    Mistake(
        "axis",
        "zeros((batch, 3)).sum(axis=2)",
        "sum: axis 2 is out of range for (Batch, 3): use -2 to 1",
        "zeros((batch, 3)).sum(axis=1, keepdims=True)",
        tensor("Batch, L[1]"),
    ),
    Mistake(
        "permutation",
        "zeros((2, 3, 4)).permute((0, 0, 1))",
        "permute: (0, 0, 1) is not a permutation of the axes of (2, 3, 4): name each axis once",
        "zeros((2, 3, 4)).permute((2, 0, 1))",
        tensor("L[4], L[2], L[3]"),
    ),
    Mistake(
        "labels",
        "nn.cross_entropy(zeros((batch, 10)), zeros((seq,), i64))",
        "cross_entropy: the labels must have shape (Batch,), with classes last: "
        "logits (Batch, 10) and labels (Seq,)",
        "nn.cross_entropy(zeros((batch, 10)), zeros((batch,), i64))",
        tensor("()"),
    ),
    Mistake(
        "loss shapes",
        "nn.mse_loss(zeros((8, 1)), zeros((8,)))",
        "mse_loss: shapes must be equal: (8, 1) and (8,)",
        "nn.mse_loss(zeros((8,)), zeros((8,)).trace())",
        tensor("()", "f32, Cpu, OwnedTape"),
    ),
    Mistake(
        "mixed dtypes",
        "zeros((2,)) + zeros((2,), dtype=f64)",
        "add: dtypes differ, f32 and f64: convert one with astype()",
        "zeros((2,)).astype(f64) + zeros((2,), dtype=f64)",
        tensor("L[2]", "f64"),
        sg.DTypeError,
    ),
    Mistake(
        "mixed dtypes",
        "nn.Linear(c, 2)(zeros((batch, c), f64))",
        "Linear: dtypes differ, f64 and f32: convert one with astype()",
        "nn.Linear(c, 2, dtype=f64)(zeros((batch, c), f64))",
        tensor("Batch, L[2]", "f64"),
        sg.DTypeError,
    ),
    Mistake(
        "mixed dtypes",
        "0.5 * sg.arange(c)",
        "mul: a float scalar does not fit a tensor of i64: convert it with astype(f32)",
        "2 * sg.arange(c)",
        tensor("C", "i64"),
        sg.DTypeError,
    ),
    Mistake(
        "float operation",
        "(zeros((2,)) > 0).exp()",
        "exp: needs a Float tensor, got bool_: convert it with astype()",
        "(zeros((2,)) > 0).astype(f32).exp()",
        tensor("L[2]"),
        sg.DTypeError,
    ),
    Mistake(
        "mixed devices",
        "zeros((2,)) + zeros((2,), device=sg.Reference())",
        "add: devices differ, Cpu and Reference: move one with to()",
        "zeros((2,)).to(sg.Reference()) + zeros((2,), device=sg.Reference())",
        tensor("L[2]", "f32, sg.Reference"),
        sg.DeviceError,
    ),
    *(
        Mistake(
            "never traced",
            f"nn.Linear({n}, 2)(zeros(({n},))).sum().backward()",
            "backward: the value was never traced, its tape is NoneTape: "
            "compute it from a traced input, as in model(x.trace())",
            f"nn.Linear({n}, 2)(zeros(({n},)).trace()).sum().backward()",
            "sg.Gradients",
            sg.TapeError,
        )
        for n in ("8", "batch", "b")
    ),
    *(
        Mistake(
            "not a scalar",
            f"zeros(({n},)).trace().backward()",
            f"backward: needs a scalar, of shape (), got ({N},): reduce it with sum() or mean()",
            f"zeros(({n},)).trace().mean().backward()",
            "sg.Gradients",
        )
        for n, N in [("8", "8"), ("batch", "Batch"), ("b", "B")]
    ),
    Mistake(
        "traced into NumPy",
        "zeros((2,)).trace().numpy()",
        "numpy: the tensor is traced, and its OwnedTape would be dropped: "
        "call detach() first if that is meant",
        "zeros((2,)).trace().detach().numpy().ndim",
        "int",
        sg.TapeError,
    ),
]

each_mistake = pytest.mark.parametrize(
    "index", range(len(MISTAKES)), ids=[mistake.kind for mistake in MISTAKES]
)


def program(statement):
    return PRELUDE + TEMPLATE.format(statement)


@pytest.fixture(scope="module")
def errors(checkers):
    programs = {}
    for index, mistake in enumerate(MISTAKES):
        programs[f"wrong{index}"] = program(f"print({mistake.wrong})")
        programs[f"right{index}"] = program(f"assert_type({mistake.right}, {mistake.result})")
    return checkers.with_plugin(programs)


@each_mistake
def test_it_is_one_error_on_its_line(index, errors):
    assert errors[f"wrong{index}"] == [(LINE, f"{MISTAKES[index].message}  [shape]")]


@each_mistake
def test_its_twin_checks_exactly_and_runs(index, errors):
    assert errors[f"right{index}"] == []
    exec(program(MISTAKES[index].right), {})


@pytest.mark.parametrize("mistake", [x for x in MISTAKES if x.error], ids=lambda x: x.kind)
def test_running_it_raises_the_same_words(mistake):
    with pytest.raises(mistake.error) as raised:
        exec(program(mistake.wrong), {})
    with_sizes = mistake.message.replace("2 * C", "14")
    assert str(raised.value) == re.sub(r"\b(Batch|Seq|B|C)\b", lambda m: SIZES[m[0]], with_sizes)


@pytest.mark.parametrize("checker", ["without_plugin", "pyright"])
def test_annotations_alone_accept_every_twin(checker, checkers):
    twins = {f"right{i}": program(f"print({mistake.right})") for i, mistake in enumerate(MISTAKES)}
    assert getattr(checkers, checker)(twins) == {}
