"""The advice for PyTorch's spellings, and the programs in which those names are no mistake."""

import re

import pytest
from following import findings

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._spellings import ADVICE, KEYWORDS


def test_the_advice_replaces_what_is_missing_by_what_exists():
    model = nn.Linear(2, 2)
    x, opt = model.weight, optim.SGD(model, 0.1)
    owners = {"tensor": x, "module": model, "optimizer": opt, "shapegrad": sg}
    owners |= {"shapegrad.nn": nn, "shapegrad.optim": optim}
    names = {"x": x, "loss": x, "parameter": x, "model": model, "opt": opt, "grads": sg.Gradients}
    names |= {"sg": sg, "nn": nn, "optim": optim}
    for (owner, name), advice in ADVICE.items():
        assert not hasattr(owners[owner], name), name
        for variable, attribute in re.findall(r"(\w+)\.(\w+)", advice):
            assert hasattr(names[variable], attribute), advice
    functions = [getattr(package, name) for package in (sg, nn) for name in package.__all__]
    codes = [f.__code__ for f in functions if hasattr(f, "__code__")]
    taken = {name for x in codes for name in x.co_varnames[: x.co_argcount + x.co_kwonlyargcount]}
    assert {new for options in KEYWORDS.values() for new in options} <= taken


def test_a_package_gives_the_advice_at_run_time():
    with pytest.raises(AttributeError, match=r"no attribute 'cat': write sg\.concat"):
        _ = sg.cat
    with pytest.raises(AttributeError, match=r"'shapegrad\.nn' has no attribute 'Dense'$"):
        _ = nn.Dense


def test_each_spelling_in_a_function_is_reported():
    source = """
        def f(x):
            a = x.float()
            b = sg.cat([x, x])
            return x.reshape(2, -1)
        f(zeros((2, 3)))
    """
    assert list(findings(source)) == [3, 4, 5]


@pytest.mark.parametrize(
    "source",
    [
        "import torch\nif isinstance(x, torch.Tensor): x.detach().cpu()",
        "import torch\nif torch.is_tensor(x): x.sum(dim=0)",
        "if type(x).__module__ == 'torch': x.size(0)",
        "if 'view' in dir(x): x.view(-1)",
        "Tensor.view = lambda x, *shape: x.reshape(shape)\nx.view(-1)",
        "sg.cat = sg.concat\nsg.cat([x, x])",
        "opt = optim.SGD(nn.Linear(2, 2))\nopt.zero_grad = print\nopt.zero_grad()",
        "class Net(nn.Module):\n    def to(self, device): ...\nNet().to(sg.Cpu())",
        "def of_an_array(a):\n    a = a.reshape(2, -1)\n    a[0] = a.sum(0).view('u1').tobytes()",
        "def of_an_array(a):\n    return a.sum(0).reshape(2, -1).ravel()",
        "import torch\ntorch.ones(2, 3).softmax(dim=1).relu().detach().argmax(1).cpu()",
        "nn.Module.__call__ = lambda m, x: m.forward(x)\n"
        "class Net(nn.Module):\n    def forward(self, x): ...\nNet()(x)",
        "class Base(nn.Module):\n    def predict(self, x): return self(x)",
        "for p in nn.Linear(2, 2).parameters()[: int(input())]: p.assign(p * 2)",
        "import shapegrad.testing\nsg.testing, sg.__version__, sg.save, sg.data.batches",
    ],
)
def test_what_may_exist_is_no_mistake(source):
    assert findings(f"x = zeros((2, 3))\n{source}") == {}
