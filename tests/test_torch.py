"""Comparisons with PyTorch: `make test-torch`."""

import importlib

import numpy as np
import pytest
from cases import CASES
from harness import NAMES, evaluate, tensors, upstream

import shapegrad as sg
from shapegrad import nn, optim

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides the total loss")
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_values_and_gradients(case, device, torch):
    inputs = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.arrays()]

    def kept(shape, p):
        return torch.tensor(sg.rand(tuple(shape), rng=sg.Rng(0)).numpy() >= p)

    names = {"torch": torch, "F": torch.nn.functional, "kept": kept}
    out = eval(case.torch, names | dict(zip(NAMES, inputs, strict=False)))
    expected = [out.detach()]
    if out.is_floating_point():
        floats = [x for x in inputs if x.requires_grad]
        weights = torch.tensor(upstream(tuple(out.shape)))
        expected += torch.autograd.grad(out, floats, weights, materialize_grads=True)

    actual = evaluate(case, tensors(case.arrays(), device=device))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "weight_decay": 0.01}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-5, "weight_decay": 0.2}),
    ],
)
def test_training_follows_pytorch_for_100_steps(name, options, device, torch):
    torch.manual_seed(0)
    twin = torch.nn.Sequential(
        torch.nn.Linear(5, 9), torch.nn.Tanh(), torch.nn.Linear(9, 3)
    ).double()
    where = {"dtype": sg.f64, "device": device}
    model = nn.Sequential(nn.Linear(5, 9, **where), nn.Tanh(), nn.Linear(9, 3, **where))
    model.load_state_dict({key: x.numpy() for key, x in twin.state_dict().items()})
    theirs = getattr(torch.optim, name)(twin.parameters(), **options)
    ours = getattr(optim, name)(model, **options)

    rng = np.random.default_rng(0)
    for _ in range(100):
        x, y = rng.standard_normal((8, 5)), rng.integers(0, 3, 8)
        theirs.zero_grad()
        torch.nn.functional.cross_entropy(twin(torch.tensor(x)), torch.tensor(y)).backward()
        theirs.step()
        logits = model(sg.tensor(x, device=device).trace())
        ours.step(nn.cross_entropy(logits, sg.tensor(y, device=device)).backward(wrt=model))

    for key, value in model.state_dict().items():
        np.testing.assert_allclose(value.numpy(), twin.state_dict()[key], rtol=1e-9, atol=1e-11)
