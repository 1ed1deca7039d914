"""Programs that would train less than they were meant to, and the alarm that each gets."""

import argparse
import collections
import functools
import re
import sys
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import shapegrad as sg
from shapegrad import nn, optim


class Net(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(2, 2), nn.Linear(2, 2)]

    def __call__(self, x):
        return self.blocks[1](x)


def line(offset=0):
    return rf"test_lost_gradients\.py:{sys._getframe(1).f_lineno + offset}\b"


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile])
@pytest.mark.parametrize(
    "join",
    [
        "x.trace() + force",
        "x.trace().sum() + (force - 1).square().mean()",
        "force.trace() * 2",
        "(-force).retaped(x.trace()).exp()",
        "nn.mse_loss(x.trace(), force)",
    ],
)
def test_a_constant_gradient_that_enters_a_loss(join, wrap):
    net, x = Net(), sg.ones((2,))
    force, made = wrap(lambda x: sg.grad(lambda y: net(y).square().sum())(x))(x), line()
    message = rf"untraced tensor at \S*{made}.*trains nothing.*blocks\.1\.weight of Net.*x\.trace"
    with pytest.warns(sg.ShapegradWarning, match=message) as caught:
        result = eval(join, {"x": x, "force": force, "nn": nn})
    assert len(caught) == 1
    assert (result * 2).shape == result.shape  # and no further warning


def test_a_constant_gradient_that_is_the_whole_loss():
    net = Net()
    force = sg.grad(lambda y: net(y).sum())(sg.ones((2,)))
    loss = force.square().sum().trace()
    with pytest.warns(sg.ShapegradWarning, match=r"backward: .* trains nothing"):
        loss.backward()


def test_gradients_that_lose_nothing_are_quiet():
    net, x = Net(), sg.ones((2,))
    slope = sg.grad(lambda y: net(y).square().sum())
    assert net.blocks[1].weight in slope(x.trace()).square().sum().backward()
    for _ in range(2):  # descent on the input
        x = x - 0.1 * slope(x)
    constants = [x.detach(), (x > 0).astype(sg.f32), sg.grad(sg.sum)(x.detach())]
    with sg.no_grad():
        constants.append(slope(x))
    net.freeze()
    constants.append(slope(x.detach()))
    assert all((sg.ones((2,)).trace() * c).requires_grad for c in constants)


@pytest.mark.parametrize("kind", [nn.Parameter, nn.Buffer])
def test_copying_a_traced_tensor_into_state(kind):
    traced, state = sg.ones((2,)).trace() * 3, kind(sg.zeros((2,)))
    for copy in (kind, state.assign):
        with pytest.warns(sg.ShapegradWarning, match=r"drops its tape.*detach\(\)") as caught:
            copy(traced)
        assert caught[0].filename == __file__
        copy(traced.detach()), copy(state * 1), copy(traced.detach().trace(requires_grad=False))
        with sg.no_grad():
            copy(traced)
    assert state.tolist() == [3, 3]


def test_a_warning_is_shown_once_for_each_line():
    p = nn.Parameter(sg.zeros(()))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            p.assign(sg.ones(()).trace())
            p.assign(sg.ones(()).trace())
    assert len(caught) == 2


@dataclass(slots=True)
class Record:
    layer: object


class Holding(nn.Module):
    def __init__(self, held):
        self.head, self.held = nn.Linear(2, 2), held


HOLDERS = [
    lambda layer: SimpleNamespace(layer=layer),
    Record,
    lambda layer: [Record({"a": [layer]})],
    lambda layer: Record(layer.weight),
    lambda layer: {layer},
    lambda layer: collections.deque([layer]),
    lambda layer: collections.UserDict(a=layer),
    lambda layer: lambda x: layer(x),
    lambda layer: functools.partial(layer),
    lambda layer: layer.__call__,
    lambda layer: sg.compile(layer.__call__),
]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("use", ["SGD(model, 0.1)", "model.parameters()", "save(path, model)"])
def test_a_layer_that_a_module_cannot_find(hold, use, tmp_path):
    model = nn.Sequential(Holding(hold(nn.Linear(2, 2))))
    names = {"SGD": optim.SGD, "save": sg.save, "model": model, "path": tmp_path / "m.safetensors"}
    with pytest.warns(
        sg.ShapegradWarning, match=r"Sequential\.0\.held: .* neither trained nor saved"
    ):
        eval(use, names)
    assert len(model.state_dict()) == 2  # and it is said once


def test_a_layer_of_the_class_or_beside_a_link_to_the_model():
    class Shared(Holding):
        layer = nn.Linear(2, 2)

    linked = Holding(None)
    linked.held = SimpleNamespace(layer=nn.Linear(2, 2), owner=linked)
    for model, holder in [(Shared(None), "its class"), (linked, "a SimpleNamespace")]:
        with pytest.warns(sg.ShapegradWarning, match=f"inside {holder} is neither"):
            model.parameters()


def test_holders_that_hide_nothing_are_quiet():
    tied, extra = Holding(None), nn.Linear(2, 2)
    tied.held = Record(tied.head)
    owned = Holding(None)
    owned.held = argparse.Namespace(model=owned, critic=extra, opt=optim.SGD(extra, 0.1))
    parent = nn.Sequential(child := Holding(None), nn.Linear(2, 2))
    child.held = Record(parent)
    for model in (tied, owned, child, Holding(Record(nn.Linear(2, 2).freeze()))):
        assert len(model.parameters()) == len(model.state_dict()) == 2
    both = Holding(Record(extra))
    optim.SGD([both, extra], 0.1)
    with pytest.warns(sg.ShapegradWarning, match="nor saved"):
        both.state_dict()


def off_the_tape(value, device=None):
    with pytest.raises(sg.TapeError, match="gradient would be lost") as caught:
        sg.ones((2,), device=device).trace() + value
    return str(caught.value)


def test_the_error_names_the_parameter_and_the_line():
    net, other, x = Net(), nn.Linear(2, 2), sg.ones((2,))
    target, made = net(x), line()
    unrelated = other(x)
    message = off_the_tape(other(target.exp() * 2))
    inside = Net.__call__.__code__.co_firstlineno + 1
    assert re.search(rf"\.py:{inside}, called from \S*{made}", message)
    assert "the parameter blocks.1.weight of Net." in message
    assert "the parameter weight of Linear." in off_the_tape(unrelated)


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile])
def test_the_error_names_a_parameter_of_no_module(wrap, device):
    scale = nn.Parameter(sg.ones((2,), device=device))
    value, made = wrap(lambda x: scale.exp() * x)(sg.ones((2,), device=device)), line()
    assert re.search(rf"made at \S*{made}.*from the parameter scale\.", off_the_tape(value, device))
