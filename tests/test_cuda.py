"""What is particular to `Cuda`. `pytest --device cuda` points the other tests at it."""

import ast
import functools
import inspect
import operator
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
import strict_cupy

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends import cuda

GPU = sg.Cuda()
PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def test_moving_is_differentiable():
    x = sg.tensor([1.0, 2.0])
    loss = x.trace().to(GPU).square().sum()
    grad = loss.backward()[x]
    assert (loss.device, grad.device, grad.tolist()) == (GPU, sg.Cpu(), [2, 4])
    with pytest.raises(sg.DeviceError, match="devices differ, Cpu and Cuda"):
        x + x.to(GPU)


def made(device):
    model = nn.Sequential(
        nn.Embedding(9, 8, device=device),
        nn.TransformerEncoderLayer(8, 2, 16, device=device),
        nn.Linear(8, 9, device=device),
    )
    return model, optim.AdamW(model)


def step(model, opt):
    ids = sg.randint(0, 9, (4, 5), device=model[0].weight.device)
    grads = nn.cross_entropy(model(ids.trace()), ids).backward(wrt=model)
    grads.clip_norm(1)
    opt.step(grads)


def test_a_checkpoint_moves_between_devices_and_the_run_goes_on_alike(tmp_path):
    runs, path = [made(sg.Cpu()), made(GPU), made(sg.Cpu())], tmp_path / "run.safetensors"
    sg.save(path, *runs[0])
    for run in runs:
        sg.load(path, *run)
        step(*run)
        sg.save(path, *run)
    sg.seed(0)
    unbroken = [made(sg.Cpu()) for _ in runs][0]  # noqa: RUF015
    for _ in runs:
        step(*unbroken)
    np.testing.assert_allclose(runs[2][0][2].weight, unbroken[0][2].weight, atol=1e-5)


def test_dlpack_stays_on_the_device():
    x = sg.ones((2,), device=GPU)
    assert (x.__dlpack_device__()[0], sg.from_dlpack(x).device) == (2, GPU)


@pytest.fixture
def cupy_is(monkeypatch):
    """Replaces CuPy for one test."""
    load = cuda.load.__wrapped__

    def replace(module):
        monkeypatch.setitem(sys.modules, "cupy", module)
        monkeypatch.setattr(cuda, "load", functools.cache(load))

    return replace


def test_a_step_brings_only_single_flags_to_the_host(cupy_is):
    cupy_is(strict_cupy.module())
    model, opt = made(GPU)
    strict_cupy.downloads.clear()
    step(model, opt)
    assert strict_cupy.downloads == [1]  # whether a label is out of range


def failing_in(function, error):
    def fail(*args):
        raise error

    cupy = strict_cupy.module()
    setattr(cupy, function, fail)
    return cupy


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "pip install 'shapegrad[cuda]'"),
        (None, "pip install 'shapegrad[cuda12]' or 'shapegrad[cuda13]'"),
        (strict_cupy.module(gpus=0), "found no GPU"),
        (strict_cupy.module(version="14.1.1"), "CuPy 14.1.1 is too old, and 14.2 or later"),
        (strict_cupy.module(version="9.6.0"), "pip install 'cupy-cuda12x>=14.2'"),
        (failing_in("full", RuntimeError("no headers")), "kernel (RuntimeError: no headers)"),
        (failing_in("full", Exception("no compiler")), "missing, pip install 'shapegrad[cuda12]'"),
        (failing_in("matmul", ImportError("no cuBLAS")), "kernel (ImportError: no cuBLAS)"),
    ],
)
def test_the_first_use_says_what_is_missing(module, message, cupy_is):
    cupy_is(module)
    with pytest.raises(sg.DeviceError, match=re.escape(message)):
        sg.zeros((2,), device=GPU)


@pytest.mark.parametrize("extra", ["cuda", "cuda12", "cuda13"])
def test_each_extra_brings_a_cupy_that_loads(extra, cupy_is):
    (requirement,) = EXTRAS[extra]
    cupy_is(strict_cupy.module(version=requirement.split(">=")[1]))
    assert sg.ones((2,), device=GPU).tolist() == [1, 1]
    assert requirement.startswith(f"cupy-{extra}x[ctk]") or extra == "cuda"


@pytest.mark.parametrize("version", ["14.10.0", "15.0.0a1"])
def test_a_later_cupy_loads(version, cupy_is):
    cupy_is(strict_cupy.module(version=version))
    assert sg.ones((2,), device=GPU).tolist() == [1, 1]


@pytest.mark.parametrize("operation", [operator.mod, operator.floordiv])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_remainders_and_floored_quotients_are_those_of_numpy(operation, dtype):
    edges, rng = np.array([0, 1e-20, 0.1, 0.3, 1, 6, 1e9, 1e30, np.inf]), np.random.default_rng(0)
    drawn = rng.normal(size=200) * 10.0 ** rng.integers(-9, 9, 200)
    values = np.concatenate([edges, -edges, [np.nan], drawn]).astype(dtype)
    a, b = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        expected = [operation(*pair) for pair in ((a, b), (a, 0.1), (1, b))]
    x, y = sg.tensor(a, device=GPU), sg.tensor(b, device=GPU)
    for pair, right in zip(((x, y), (x, 0.1), (1, y)), expected, strict=True):
        actual, is_zero = operation(*pair).numpy(), right == 0
        np.testing.assert_array_equal(actual, right, strict=True)
        np.testing.assert_array_equal(np.signbit(actual[is_zero]), np.signbit(right[is_zero]))


@pytest.mark.parametrize("slots", [1, 3, 200])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 64, 333])
def test_sums_at_repeated_indices_are_right_and_repeat_bit_for_bit(count, slots):
    index, terms = sg.randint(-slots, slots, (count,)), sg.randn((count, 2), dtype=sg.f64)
    expected = np.ones((slots, 2))
    np.add.at(expected, index.numpy(), terms.numpy())
    start = sg.ones((slots, 2), dtype=sg.f64, device=GPU)
    first, second = (start.index_add(0, index.to(GPU), terms.to(GPU)).numpy() for _ in range(2))
    np.testing.assert_allclose(first, expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(first, second)


def test_an_infinite_or_nan_term_stays_at_its_index():
    terms = sg.tensor([1, np.inf, 2, np.nan, 3, 4], device=GPU)
    index = sg.tensor([1, 0, 3, 2, 1, 0], device=GPU)
    total = sg.zeros((4,), device=GPU).index_add(0, index, terms)
    np.testing.assert_array_equal(total.numpy(), [np.inf, 4, np.nan, 2])


def test_the_double_differs_from_numpy_where_cupy_does():
    xp, terms = strict_cupy.module(), np.random.default_rng(0).normal(size=500)
    one, tenth, totals = xp.asarray(1.0), xp.asarray(0.1), [xp.zeros(5) for _ in range(2)]
    assert (xp.floor_divide(one, tenth).item(), (one % tenth).item()) == (10, 0)
    for total in totals:
        xp.add.at(total, xp.arange(500) % 5, xp.asarray(terms))
    assert not xp.array_equal(*totals)
    assert len({tuple(xp.cumsum(xp.asarray(terms)).tolist()) for _ in range(4)}) > 1


@pytest.mark.parametrize(
    "source",
    [
        "np.asarray(x)",
        "np.exp(x)",
        "x + host",
        "host * x",
        "xp.add(x, host)",
        "x[host > 0]",
        "xp.kaiser",
        "x.mean()",
        "xp.count_nonzero(x, keepdims=True)",
    ],
)
def test_the_double_is_strict(source):
    xp, host = strict_cupy.module(), np.ones(2)
    with pytest.raises((TypeError, AttributeError)):
        eval(source, {"np": np, "xp": xp, "x": xp.asarray(host), "host": host})


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["cuda12", "cuda13"])
def test_the_double_has_nothing_that_cupy_lacks(extra, tmp_path):
    """CuPy's wheel is read, and not imported: that would need CUDA."""
    download = "-m", "pip", "download", "--no-deps", "--dest", tmp_path, *EXTRAS[extra]
    subprocess.run([sys.executable, *download], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        (metadata,) = (x for x in wheel.namelist() if x.endswith(".dist-info/METADATA"))
        assert "Provides-Extra: ctk" in wheel.read(metadata).decode()

        def parsed(module):
            return ast.parse(wheel.read(f"{module.replace('.', '/')}.py")).body

        exported = {
            alias.asname or alias.name: (node.module, alias.name)
            for node in parsed("cupy.__init__")
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        assert {*strict_cupy.UFUNCS, *strict_cupy.CONSTANTS, "from_dlpack"} <= set(exported)
        imports = [x for x in parsed("cupyx.scipy.special.__init__") if type(x) is ast.ImportFrom]
        assert set(strict_cupy.SPECIAL) <= {alias.name for x in imports for alias in x.names}
        for name, parameters in strict_cupy.FUNCTIONS.items():
            module, original = exported[name]
            (theirs,) = (x.args for x in parsed(module) if getattr(x, "name", "") == original)
            ours = list(inspect.signature(eval(f"lambda {parameters}: None")).parameters)
            assert name == "einsum" or [x.arg for x in theirs.args][: len(ours)] == ours, name
