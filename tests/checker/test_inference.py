"""The types that the plugin infers, and the programs that every checker must accept."""

import re
from types import ModuleType

import pytest
from cases import CASES
from checkers import PRELUDE
from harness import NAMES, tensors

import shapegrad
from shapegrad.mypy import _annotations, _names, _plugin


def annotation(x, shape=None):
    shape = shape or ", ".join(f"L[{size}]" for size in x.shape) or "()"
    device, tape = type(x.device).__name__, type(x.tape).__name__
    return f"Tensor[tuple[{shape}], sg.{x.dtype}, sg.{device}, {tape}]"


def table_program(statement):
    """A function for each row of the table of operations, typed by what the run time gave."""
    source = PRELUDE
    for index, case in enumerate(CASES):
        *constants, last = tensors(case.arrays())
        inputs = [*constants, last.trace()]
        parameters = ", ".join(f"{n}: {annotation(x)}" for n, x in zip(NAMES, inputs, strict=False))
        result = annotation(case(*inputs), case.static)
        source += f"def row{index}({parameters}) -> {result}:\n"
        source += f"    return {statement.format(case.source, result)}\n"
    return source


def located(source, errors):
    return [(source.splitlines()[line - 1].strip(), message) for line, message in errors]


def test_every_operation_has_its_run_time_type(checkers):
    source = table_program("assert_type({}, {})")
    assert located(source, checkers.with_plugin({"table": source})["table"]) == []


@pytest.mark.parametrize("checker", ["without_plugin", "pyright"])
def test_annotations_alone_accept_every_operation(checker, checkers):
    source = table_program("{}")
    assert located(source, getattr(checkers, checker)({"table": source})["table"]) == []


# A line that ends in `# error: ...` must give an error that starts so, and no other line any.
INFERENCE = """
WIDTH: Final = 16

def sizes(n: int, batch: Batch, c: C, x: Tensor[tuple[Batch, int, L[3]]]) -> None:
    assert_type(zeros((n, batch, WIDTH, 2 * WIDTH)), Tensor[tuple[Dyn, Batch, L[16], L[32]]])
    assert_type(x, Tensor[sg.Rank3[Batch, Dyn, L[3]]])
    assert_type(zeros((*x.shape, 1)), Tensor[tuple[Batch, Dyn, L[3], L[1]]])
    assert_type(zeros((c * 2 + c - 1,)), Tensor[tuple[sg.Sub[sg.Mul[L[3], C], L[1]]]])
    assert_type(zeros((sg.Div(c, 2), 4 * c // 2)), Tensor[tuple[sg.Div[C, L[2]], sg.Add[C, C]]])
    first, _, last = x.shape
    assert_type(zeros((last, first)), Tensor[tuple[L[3], Batch]])
    assert_type(x + zeros((7, 1)), Tensor[tuple[Batch, L[7], L[3]]])
    assert_type(x.flatten(1), Tensor[tuple[Batch, Dyn]])
    assert_type(x.realize((batch, c, 3)), Tensor[tuple[Batch, C, L[3]]])
    x.realize((batch, c, 4))  # error: realize: expected shape (?, ?, 4), got (?, ?, 3)
    x @ zeros((4, n))  # error: matmul: inner dimensions differ, 3 and 4: (Batch, ?, 3) @ (4, ?)

def creation(n: int, name: str, numbers: list[list[float]]) -> None:
    assert_type(sg.tensor([[1, 2.5]]), Tensor[tuple[L[1], L[2]], f32])
    assert_type(sg.tensor(numbers), Tensor[tuple[Dyn, Dyn], f32])
    assert_type(sg.tensor(3), Tensor[tuple[()], i64])
    assert_type(sg.full((n,), True), Tensor[tuple[Dyn], bool_])
    assert_type(sg.arange(2, 9, 3), Tensor[tuple[L[3]], i64])
    assert_type(sg.eye(2, dtype=f64), Tensor[tuple[L[2], L[2]], f64])
    assert_type(sg.linspace(0, 1, 5), Tensor[tuple[L[5]]])
    assert_type(sg.randint(0, 2, (3,)), Tensor[tuple[L[3]], i64])
    assert_type(sg.ones_like(sg.rand((3,)).trace()), Tensor[tuple[L[3]]])
    assert_type(zeros((2,), device=sg.device(name)) + sg.randn((2,)), Tensor[tuple[L[2]]])
    sg.tensor([1, 2], shape=(3,))  # error: tensor: expected shape (3,), got (2,)

def unknowns(x: Tensor[tuple[B, L[3], L[3]]], any: Tensor, axis: int, keep: bool) -> None:
    assert_type(x.sum(axis=axis), Tensor[tuple[Dyn, L[3]]])
    assert_type(x.sum(axis=0, keepdims=keep), Tensor[tuple[*tuple[Any, ...], L[3], L[3]]])
    assert_type(any.mean(), Tensor[tuple[()]])
    assert_type(any.reshape((2, -1)), Tensor[tuple[L[2], Dyn]])
    assert_type(nn.Linear(3, 4)(any), Tensor[tuple[*tuple[Any, ...], L[4]]])
    assert_type(nn.cross_entropy(any, any.argmax(axis=-1)), Tensor[tuple[()]])

def generic(x: Tensor[S, E, Cpu, T], c: Tensor[S, E], y: Tensor[tuple[*Bs, C]]) -> None:
    assert_type(c * x.relu() + x / 2, Tensor[S, E, Cpu, T])
    assert_type(x + c.trace(), Tensor[S, E, Cpu, OwnedTape])
    assert_type(c.retaped(x) + zeros(x.shape, x.dtype, x.device), Tensor[S, E, Cpu, T])
    assert_type(y.sum(axis=-1), Tensor[tuple[*Bs]])
    x + x.astype(f32)  # error: add: dtypes differ, E and f32: convert one with astype()
    x.sum().backward()  # error: backward: the tape T may be either kind: call trace() first

class Block(nn.Module, Generic[C]):
    def __init__(self, c: C) -> None:
        self.up, self.down = nn.Linear(c, 4 * c), nn.Linear(c * 4, c)

    def __call__(self, x: Tensor[tuple[*Bs, C], f32, Cpu, T]) -> Tensor[tuple[*Bs, C], f32, Cpu, T]:
        return x + self.down(self.up(x).gelu())

def models(x: Tensor[tuple[Batch, L[16]]], flag: bool) -> Tensor[tuple[Batch, L[2]]]:
    blocks = [Block(WIDTH) for _ in range(3)]
    assert_type(blocks[0].up(x), Tensor[tuple[Batch, L[64]]])
    assert_type(nn.Sequential(blocks)(x), Tensor[tuple[Batch, L[16]]])
    assert_type(nn.Sequential(*blocks)(x), Tensor[tuple[Batch, L[16]]])
    assert_type(nn.Sequential(nn.ReLU(), Block(4))[1], Block[L[4]])
    for block in blocks:
        x = block(x)
    h = x.trace() if flag else x
    assert_type((x * h).sum(), Tensor[tuple[()]] | Tensor[tuple[()], f32, Cpu, OwnedTape])
    Block(8)(x)  # error: Block: argument x: expected shape (Batch, 8), got (Batch, 16)
    Block(16)(x.astype(f64))  # error: Block: argument x: expected dtype f32, got f64
    x = nn.Linear(16, 2)(x)
    return x

def half(x: Tensor[tuple[B, sg.Mul[L[2], C]], f32, Cpu, T]) -> Tensor[tuple[B, C], f32, Cpu, T]:
    return x.reshape((x.shape[0], 2, -1)).max(axis=1)

def mixtures(x: Tensor[tuple[Batch, L[4]]], flag: bool) -> None:
    assert_type(half(x.trace() if flag else x), Tensor[tuple[Batch, Dyn], f32, Cpu, Any])
    layers: list[nn.Linear] = [nn.Linear(4, 3), nn.Linear(3, 2)]
    for layer in layers:
        x = layer(x)
    assert_type(layers[0](zeros((5, 4))), Tensor[tuple[L[5], Dyn]])
    zeros((2,)) + x.numpy()  # error: add: expected a tensor or a number, got ndarray

Endless: TypeAlias = "sg.Add[Endless, L[1]]"

def odd(x: Tensor[tuple[Endless]]) -> None:
    assert_type(x + x, Tensor[tuple[Dyn]])

def one_mistake_is_one_error(x: Tensor[tuple[B, L[3]]]) -> Tensor[tuple[B, L[3]]]:
    nn.Sequential(
        nn.Linear(3, 4),
        nn.Linear(5, 3),  # error: Sequential: layer 1: Linear: expected 5 input features, got 4
    )(x)
    (
        x.relu()
        .sum(axis=5)  # error: sum: axis 5 is out of range for (B, 3): use -2 to 1
        .backward()
    )
    x + x.T  # type: ignore[shape]
    return x - zeros((2,))  # error: sub: shapes do not broadcast, sizes 3 and 2 differ

def without_tensors(n: C) -> C:
    assert_type(without_tensors(3), int)
    return n
"""


def test_inferred_types_and_errors(checkers):
    source = PRELUDE + INFERENCE
    marked = re.findall(r"^\s*(.*# error: (.*))$", source, re.M)
    errors = located(source, checkers.with_plugin({"inference": source})["inference"])
    assert [line for line, _ in errors] == [line for line, _ in marked], errors
    for (_, message), (_, start) in zip(errors, marked, strict=True):
        assert message.startswith(start)


ANNOTATED = """
def f(
    x: Tensor[tuple[Batch, L[3]]],
    traced: Tensor[tuple[Batch, L[3]], f32, Cpu, OwnedTape],
    w: Tensor[tuple[L[4], L[5]]],
    layer: nn.Linear[L[4], L[5]],
) -> None:
    print(x @ w)  # wrong
    print(layer(x))  # wrong
    print(nn.mse_loss(x, w))  # wrong
    print(x + x.astype(f64))  # wrong
    print(x.sum().backward())  # wrong
    print(traced.backward())  # wrong
    print(traced.numpy())  # wrong

def same(x: Tensor[tuple[B, C]]) -> Tensor[tuple[B, C]]:
    return x

def unknown_shapes(x: Tensor[S], open: Tensor) -> Tensor[S]:
    product = zeros((4, 3)) @ zeros((3, 2))
    kept = same(zeros((4, 3)).reshape((3, 4)))
    deep: Tensor[tuple[L[2], L[2], L[5]]] = nn.Linear(3, 5)(zeros((2, 2, 3)))
    square = open @ open
    model: Callable[[Tensor[tuple[L[3]]]], Tensor[tuple[L[5]]]] = nn.Sequential(nn.Linear(3, 5))
    print(product + 1, kept, deep, square, model)
    return zeros(x.shape)

def tapes(x: Tensor[tuple[B, C], f32, Cpu, T], c: Tensor[tuple[B, C]]) -> None:
    assert_type(x + c, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(c * x, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(x - x, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(x / c.trace(), Tensor[tuple[B, C], f32, Cpu, OwnedTape])
"""


@pytest.mark.parametrize("checker", ["without_plugin", "pyright"])
def test_what_annotations_alone_catch(checker, checkers):
    source = PRELUDE + ANNOTATED
    errors = getattr(checkers, checker)({"annotated": source})["annotated"]
    wrong = {line.strip() for line in source.splitlines() if line.endswith("# wrong")}
    assert {line for line, _ in located(source, errors)} == wrong


@pytest.mark.parametrize(
    "fullname",
    sorted(
        {*_plugin.RULES, *_annotations.HOOKED, *(v for k, v in vars(_names).items() if k.isupper())}
    ),
)
def test_each_hooked_name_is_defined_there(fullname):
    """mypy never calls the hook of a name that has moved, so the check would end in silence."""
    found, module = shapegrad, "shapegrad"
    for name in fullname.split(".")[1:]:
        found = vars(found)[name]
        if isinstance(found, ModuleType):
            module = found.__name__
        elif module.endswith(fullname.removesuffix(f".{name}")):
            assert found.__module__ == module
