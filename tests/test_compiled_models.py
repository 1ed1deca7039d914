"""Fifty compiled steps of each benchmark workload and training example, beside fifty eager ones."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from examples import imported
from shapegrad import nn, optim

QUICK = ("tiny", "tiny-odd", "mlp", "mlp-odd")
LONG = [
    f"{name}{odd}"
    for name in ("cnn", "gpt", "heads", "large", "resnet", "mobilenet", "llama", "lstm")
    for odd in ("", "-odd")
]


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(x, marks=pytest.mark.slow) for x in LONG)])
def test_a_workload(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    contenders = importlib.import_module("contenders")
    workload = importlib.import_module("workloads").WORKLOADS[name]
    state, losses = contenders.initial_state(workload.model), []
    for kind in (contenders.Shapegrad, contenders.ShapegradCompiled):
        step = kind(sg.get_num_threads(), state, workload.model).on(workload)
        losses.append([float(step()) for _ in range(50)])
    assert losses[0] == losses[1]  # training would soon magnify even one rounding


def classifier(model, *shape):
    def loss(model, x, y):
        return nn.cross_entropy(model(x.trace(requires_grad=False)), y)

    return model, loss, lambda n: (sg.randn((n, *shape)), sg.randint(0, 10, (n,)))


def resnet():
    model = imported("09_resnet").ResNet18(10).eval().freeze()
    model.fc.unfreeze()
    return classifier(model, 3, 16, 16)


def physics():
    example = imported("03_physics")

    def loss(model):
        t = example.times(64)
        u = model(t)
        velocity = sg.gradient(u, t, create_graph=True)
        acceleration = sg.gradient(velocity, t, create_graph=True)
        return (acceleration + u).square().mean() + u[0, 0] ** 2 + (velocity[0, 0] - 1) ** 2

    return example.Solution(), loss, lambda n: ()


def gpt():
    text = sg.randint(0, 7, (500,))

    def loss(model):
        return model.loss(text, sg.randint(0, 400, (1,)).trace())

    return imported("07_gpt").Gpt("abcdefg", 0.1), loss, lambda n: ()


def dqn():
    loss_of = imported("10_dqn").loss_of
    online, target = (nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2)) for _ in "ab")
    return (
        online,
        lambda model, rows: loss_of(model, target, rows),
        lambda n: ((sg.rand((n, 10)) * 2).floor(),),
    )


EXAMPLES = {
    "digits": lambda: classifier(imported("01_digits").Mlp(), 64),
    "physics": physics,
    "cnn": lambda: classifier(imported("06_cnn").model, 1, 28, 28),
    "gpt": gpt,
    "resnet": resnet,
    "dqn": dqn,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name, tmp_path):
    original, loss_of, batch = EXAMPLES[name]()

    def losses(wrap):
        sg.seed(1)
        model, path, seen = copy.deepcopy(original), tmp_path / "run.safetensors", []
        opt = optim.SGD(model, lr=optim.cosine(0.01, 50, warmup=5), momentum=0.5)

        @wrap
        def step(*data):
            loss = loss_of(model, *data)
            grads = loss.backward(wrt=model)
            grads.clip_norm(1)
            opt.step(grads)
            return loss

        for index in range(50):
            if index in (10, 25):
                (sg.save if index == 10 else sg.load)(path, model, opt)
            seen.append(step(*batch(3 if index % 20 == 19 else 4)).item())
        return seen

    np.testing.assert_allclose(losses(sg.compile), losses(lambda f: f), rtol=1e-4)
