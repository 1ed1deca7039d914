"""What is particular to `Cuda`. `pytest --device cuda` points the other tests at it."""

import ast
import functools
import inspect
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import strict_cupy

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._backends import cuda

GPU = sg.Cuda()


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


@pytest.mark.parametrize(
    ("module", "message"),
    [(None, "pip install 'shapegrad[cuda]'"), (strict_cupy.module(gpus=0), "found no GPU")],
)
def test_the_first_use_says_what_is_missing(module, message, cupy_is):
    cupy_is(module)
    with pytest.raises(sg.DeviceError, match=re.escape(message)):
        sg.zeros((2,), device=GPU)


@pytest.mark.parametrize(
    "source",
    [
        "np.asarray(x)",
        "np.exp(x)",
        "x + host",
        "host * x",
        "xp.add(x, host)",
        "x[host > 0]",
        "xp.hypot",
        "x.mean()",
        "xp.count_nonzero(x, keepdims=True)",
    ],
)
def test_the_double_is_strict(source):
    xp, host = strict_cupy.module(), np.ones(2)
    with pytest.raises((TypeError, AttributeError)):
        eval(source, {"np": np, "xp": xp, "x": xp.asarray(host), "host": host})


@pytest.mark.slow
def test_the_double_has_nothing_that_cupy_lacks(tmp_path):
    """CuPy's wheel is read, and not imported: that would need CUDA."""
    download = "-m", "pip", "download", "--no-deps", "--dest", tmp_path, "cupy-cuda12x>=14"
    subprocess.run([sys.executable, *download], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:

        def parsed(module):
            return ast.parse(wheel.read(f"{module.replace('.', '/')}.py")).body

        exported = {
            alias.asname or alias.name: (node.module, alias.name)
            for node in parsed("cupy.__init__")
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        assert {*strict_cupy.UFUNCS, *strict_cupy.CONSTANTS, "from_dlpack"} <= set(exported)
        for name, parameters in strict_cupy.FUNCTIONS.items():
            module, original = exported[name]
            (theirs,) = (x.args for x in parsed(module) if getattr(x, "name", "") == original)
            ours = list(inspect.signature(eval(f"lambda {parameters}: None")).parameters)
            assert name == "einsum" or [x.arg for x in theirs.args][: len(ours)] == ours, name
