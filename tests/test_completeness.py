"""Nothing public lacks a row or its documentation, and nothing generated is stale.

These tests list what must be covered by looking at the package, so they find a new family too.
"""

import inspect
import re
import sys
from pathlib import Path

import generate
from cases import CASES, LAYER_CASES, constants
from harness import tensors
from test_interface import NAMESPACES

import shapegrad as sg
from shapegrad import nn

ROOT = Path(__file__).parent.parent
PUBLIC = {f"{m.__name__}.{name}": getattr(m, name) for m in NAMESPACES for name in m.__all__}

# What is left here computes no tensor from tensors and sizes, or computes a random one.
WITHOUT_ROWS = {
    "checked",
    *("allclose", "checkpoint", "compile", "custom_op", "device", "explain", "from_dlpack"),
    *("grad", "gradcheck", "gradient", "value_and_grad", "is_grad_enabled", "nn.summary"),
    *("jvp", "vjp", "jacobian", "hessian", "vmap", "nn.with_parameters"),
    *("nn.add_lora", "nn.merge_lora"),
    "export_onnx",
    *("get_num_threads", "set_num_threads", "load", "load_tensors", "save", "save_tensors"),
    *("seed", "rand", "rand_like", "randint", "randn", "randn_like"),
    *("bernoulli", "randperm", "truncated_normal"),
}
WITHOUT_OPERATIONS = ("data.", "distributed.", "nn.init.", "optim.", "testing.")


def called_by(cases):
    """The code of the functions that the rows' own expressions call, as functions or methods."""
    called = set()

    def watch(frame, event, _):
        if event == "call" and frame.f_back.f_code.co_filename == "<string>":
            called.add(frame.f_code)

    for case in cases:
        inputs = tensors(case.arrays())
        sys.setprofile(watch)
        try:
            case(*inputs)
        finally:
            sys.setprofile(None)
    return called


def test_every_public_operation_has_a_row():
    called = called_by(CASES)
    functions = {name: x for name, x in PUBLIC.items() if inspect.isfunction(x)}
    missing = {name.partition(".")[2] for name, x in functions.items() if x.__code__ not in called}
    assert {name for name in missing if not name.startswith(WITHOUT_OPERATIONS)} == WITHOUT_ROWS


def test_a_row_counts_only_for_what_it_calls_itself():
    (row,) = (case for case in CASES if case.source == "nn.rmse_loss(a, b)")
    assert called_by([row]) == {nn.rmse_loss.__code__}


def test_an_operation_on_one_tensor_is_a_method_too():
    called = called_by(CASES) - called_by(constants.CASES)
    names = [name for name in sg.__all__ if getattr(getattr(sg, name), "__code__", 0) in called]
    assert len(names) > 80
    assert {name for name in names if not hasattr(sg.Tensor, name)} == {
        "complex",
        "concat",
        "stack",
        "einsum",
        "meshgrid",
    }


def test_every_public_layer_has_a_row():
    layers = {x for x in PUBLIC.values() if inspect.isclass(x) and issubclass(x, nn.Module)}
    assert layers - {type(case.made()) for case in LAYER_CASES} == {nn.Module}


def names_shown(page):
    """Those that a piece of code in the prose starts with. A word of the prose is not enough."""
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", page, flags=re.S))
    qualifiers = "|".join(["sg", *(m.__name__.rpartition(".")[2] for m in NAMESPACES)])
    return {x[1] for span in spans if (x := re.match(rf"@?(?:(?:{qualifiers})\.)*(\w+)", span))}


def test_every_public_name_is_in_the_manual():
    shown = set().union(*(names_shown(page.read_text()) for page in ROOT.glob("docs/*.md")))
    shown |= {f"Rank{n}" for n in range(7)}  # the manual names the first and the last
    assert [name for name in PUBLIC if name.rpartition(".")[2] not in shown] == []


def test_a_chance_word_is_no_documentation():
    page = "The mode is `sg.pad(x, mode)`, or `nn.ReLU`.\n```python\ncross = 1\n```\n"
    assert names_shown(page) == {"pad", "ReLU"}


def test_the_generated_files_are_current():
    stale = [path for path, text in generate.generated(ROOT).items() if path.read_text() != text]
    assert stale == [], "run `make generate`"
