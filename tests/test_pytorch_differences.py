"""The manual lists what has a name of PyTorch's and another meaning."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim

PAGE = (Path(__file__).parent.parent / "docs" / "pytorch.md").read_text()
TABLE = PAGE.split("## The same name, another meaning")[1].split("\n## ")[0]
LISTED = "\n".join(re.findall(r"^\| (.*?) \|", TABLE, re.M))

# The manual's name for it, a call that both libraries run, and how to get PyTorch's result here.
DIFFERENCES = [
    ("nn.Softmax()", "nn.Softmax()(images)", "nn.Softmax(axis=1)(images)"),
    ("softmax(x)", "F.softmax(cube)", "F.softmax(cube, axis=0)"),
    ("log_softmax(x)", "F.log_softmax(images)", "F.log_softmax(images, axis=1)"),
    ("x.std()", "cube.std()", "cube.std(ddof=1)"),
    ("x.var()", "cube.var(1, True)", "cube.var(1, ddof=1)"),
    ("x.median()", "images.median()", "images.quantile(0.5, method='lower')"),
    ("x.nonzero()", "index.nonzero()[0]", "F.stack(index.nonzero(), 1)[0]"),
    ("x.unique(True)", "index.unique(True)[0]", "index.unique()[0]"),
    ("x.norm(1)", "cube.norm(1)", "cube.norm(ord=1)"),
    ("x.sum(())", "cube.sum(())", "cube.sum()"),
    ("x.mean(())", "cube.mean(())", "cube.mean()"),
    ("x[0, :, index]", "cube[0, :, index]", "cube[0][:, index]"),
    ("one_hot", "F.one_hot(index, 3)", "F.one_hot(index, 3).astype(F.i64)"),
    ("sign", "nan.sign()", "nan.nan_to_num().sign()"),
]


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.mark.parametrize("name", [name for name, _, _ in DIFFERENCES])
def test_the_manual_lists_the_difference(name):
    assert f"`{name}`" in LISTED


@pytest.mark.parametrize("function", [nn.Softmax, sg.softmax, sg.log_softmax])
def test_the_docstring_says_that_the_default_axis_is_not_that_of_pytorch(function):
    assert "The default is the last axis. PyTorch's is" in function.__doc__


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Implicit dimension choice")
@pytest.mark.parametrize(("name", "call", "ported"), DIFFERENCES, ids=[x[0] for x in DIFFERENCES])
def test_the_difference_is_real_and_the_advice_removes_it(name, call, ported, torch):
    draw = np.random.default_rng(0).normal
    arrays = {"cube": draw(size=(3, 3, 3)), "images": draw(size=(2, 3, 4, 5))}
    arrays |= {"index": np.array([2, 0, 1]), "nan": np.array([np.nan, -2])}
    ours = {"nn": nn, "F": sg} | {key: sg.tensor(x) for key, x in arrays.items()}
    theirs = {"nn": torch.nn, "F": torch.nn.functional}
    expected = eval(call, theirs | {key: torch.tensor(x) for key, x in arrays.items()}).numpy()
    np.testing.assert_allclose(eval(ported, ours).numpy(), expected, strict=True)
    with pytest.raises(AssertionError):
        np.testing.assert_allclose(eval(call, ours).numpy(), expected, strict=True)


def defaults(function):
    """Those that are plain values, under PyTorch's names for the arguments."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # it is written in C++
        return {}
    return {
        x.name.replace("axis", "dim").replace("keepdims", "keepdim"): x.default
        for x in parameters
        if isinstance(x.default, bool | int | float | str | tuple | None)
    }


@pytest.mark.torch
def test_no_other_default_differs(torch):
    twins = [(nn, torch.nn), (nn, torch.nn.functional), (sg, torch.nn.functional)]
    differing = set()
    for ours, theirs in (*twins, (optim, torch.optim)):
        for name in set(ours.__all__) & set(dir(theirs)):
            here, there = defaults(getattr(ours, name)), defaults(getattr(theirs, name))
            differing |= {(name, x) for x in here.keys() & there.keys() if here[x] != there[x]}
    attending = "MultiheadAttention Transformer TransformerEncoderLayer TransformerDecoderLayer"
    assert differing == {
        *((name, "batch_first") for name in attending.split()),
        *((name, "dim") for name in ("Softmax", "softmax", "log_softmax")),
    }
