"""The types that the plugin infers, and the programs that every checker must accept."""

import importlib.util
import re
from pathlib import Path
from types import FunctionType, ModuleType

import pytest
from cases import CASES, LAYER_CASES
from checkers import PRELUDE, SNIPPETS
from harness import NAMES, LayerCase, annotation, tensors

import shapegrad
import shapegrad as sg
from shapegrad.mypy import _annotations, _names, _plugin, _transformed


def table_program(statement):
    """A function for each row of the table of operations, typed by what the run time gave."""
    source = PRELUDE
    for index, case in enumerate(CASES + LAYER_CASES):
        *constants, last = tensors(case.arrays(), sg.f32 if isinstance(case, LayerCase) else sg.f64)
        inputs = [*constants, last.trace()]
        parameters = ", ".join(f"{n}: {annotation(x)}" for n, x in zip(NAMES, inputs, strict=False))
        result = annotation(case(*inputs), case.static)
        source += f"def row{index}({parameters}) -> {result}:\n"
        source += f"    m = {case.layer}\n" if isinstance(case, LayerCase) else ""
        source += f"    return {statement.format(case.source, result)}\n"
    return source


def located(source, errors):
    return [(source.splitlines()[line - 1].strip(), message) for line, message in errors]


def test_every_operation_has_its_run_time_type(checkers):
    source = table_program("assert_type({}, {})")
    assert located(source, checkers.with_plugin({"table": source})["table"]) == []


other_checkers = pytest.mark.parametrize(
    "checker", ["without_plugin", pytest.param("pyright", marks=pytest.mark.slow)]
)


@other_checkers
def test_annotations_alone_accept_every_operation(checker, checkers):
    source = table_program("(value := {}, value)[1]")  # with no expected type to help
    source += table_program("{}").removeprefix(PRELUDE).replace("def row", "def returned")
    assert located(source, getattr(checkers, checker)({"table": source})["table"]) == []


@pytest.fixture(scope="module")
def snippets(checkers):
    return checkers.with_plugin(SNIPPETS)


@pytest.mark.parametrize("name", SNIPPETS)
def test_inferred_types_and_errors(name, snippets):
    """A line that ends in `# error: ...` has an error that starts so, and no other line any."""
    marked = re.findall(r"^\s*(.*# error: (.*))$", SNIPPETS[name], re.M)
    errors = located(SNIPPETS[name], snippets[name])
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
    print(x * x.astype(f64))  # wrong
    print(x.matmul(w))  # wrong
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
    print(sg.concat([deep, nn.Linear(5, 3)(deep)], axis=2))
    print(sg.stack([1, 2]))  # wrong
    print(product + 1, kept, deep, square, model)
    return zeros(x.shape)

def collated(rows: list[Tensor[tuple[L[3]]]]) -> None:
    for count in sg.data.Loader(rows, 4, collate=lambda items: len(items)):
        assert_type(count, int)
    for x, y in sg.data.Loader(rows, 4):
        print(x @ y)

def tapes(x: Tensor[tuple[B, C], f32, Cpu, T], c: Tensor[tuple[B, C]]) -> None:
    assert_type(x + c, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(c * x, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(x - x, Tensor[tuple[B, C], f32, Cpu, T])
    assert_type(x / c.trace(), Tensor[tuple[B, C], f32, Cpu, OwnedTape])
"""
TRANSFORMS = Path(__file__).parent / "without_plugin" / "transforms.txt"


@other_checkers
def test_what_annotations_alone_catch(checker, checkers):
    sources = {"annotated": PRELUDE + ANNOTATED, "transforms": PRELUDE + TRANSFORMS.read_text()}
    for edit in ("", "\n"):  # the second run has the library from mypy's cache
        errors = getattr(checkers, checker)({name: x + edit for name, x in sources.items()})
        for name, source in sources.items():
            wrong = {line.strip() for line in source.splitlines() if line.endswith("# wrong")}
            assert {line for line, _ in located(source, errors[name])} == wrong


@pytest.mark.parametrize(
    "fullname",
    sorted(
        {
            *_plugin.HOOKS,
            *_transformed.TRANSFORMS,
            *_annotations.HOOKED,
            *(v for k, v in vars(_names).items() if k.isupper() and isinstance(v, str)),
        }
    ),
)
def test_each_hooked_name_is_defined_there(fullname):
    """mypy never calls the hook of a name that has moved, so the check would end in silence."""
    found, module = shapegrad, "shapegrad"
    for name in fullname.split(".")[1:]:
        if hasattr(found, "__path__") and importlib.util.find_spec(f"{module}.{name}"):
            importlib.import_module(f"{module}.{name}")
        found = getattr(found, name)
        if isinstance(found, ModuleType):
            module = found.__name__
        elif isinstance(found, type | FunctionType) and module.endswith(
            fullname.removesuffix(f".{name}")
        ):
            assert found.__module__ == module
