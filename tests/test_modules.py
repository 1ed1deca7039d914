import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


class Model(nn.Module):
    def __init__(self):
        self.first = nn.Linear(2, 3)
        self.blocks = [nn.Sequential(nn.ReLU(), nn.Linear(3, 3, bias=False))]
        self.extras = {"scale": nn.Parameter(sg.ones(())), "owner": self}
        self.tied = self.first.weight
        self.count = nn.Buffer(sg.zeros((), sg.i64))
        self.cache = nn.Buffer(sg.zeros((2,)), persistent=False)
        self.plain = sg.zeros((2,))


PARAMETERS = ["first.weight", "first.bias", "blocks.0.1.weight", "extras.scale"]


def values(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


def test_state_is_found_by_itself_and_listed_once():
    model = Model()
    assert [name for name, _ in model.named_parameters()] == PARAMETERS
    assert list(model.state_dict()) == [*PARAMETERS, "count"]
    names = [name for name, _ in model.named_modules()]
    assert names == ["", "first", "blocks.0", "blocks.0.0", "blocks.0.1"]


def test_switches_reach_every_module():
    model, visited = Model(), []
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    assert not any(parameter.requires_grad for parameter in model.freeze().parameters())
    assert all(parameter.requires_grad for parameter in model.unfreeze().parameters())
    model.apply(lambda module: visited.append(type(module).__name__))
    assert visited == ["Linear", "ReLU", "Linear", "Sequential", "Model"]


def test_repr():
    assert repr(Model()).splitlines() == [
        "Model(",
        "  first: Linear(2, 3)",
        "  blocks.0: Sequential(",
        "    0: ReLU()",
        "    1: Linear(3, 3, bias=False)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_ties_and_shares_nothing(clone):
    model = Model()
    model.first.bias.requires_grad = False
    twin, before = clone(model), values(model)
    assert values(twin) == before
    assert twin.tied is twin.first.weight
    assert (twin.first.bias.requires_grad, twin.cache.persistent) == (False, False)
    twin.tied.assign(sg.zeros((3, 2)))
    assert values(model) == before


def test_loading_converts_to_the_models_dtype_and_device():
    source, target = nn.Linear(2, 3), nn.Linear(2, 3, dtype=sg.f64, device=sg.Reference())
    target.load_state_dict(source.state_dict())
    assert values(target) == values(source)
    assert (target.weight.dtype, target.weight.device) == (sg.f64, sg.Reference())


def test_a_tied_tensor_loads_under_any_of_its_names():
    model, state = Model(), Model().state_dict()
    model.load_state_dict({**state, "tied": state["first.weight"]})
    with pytest.raises(sg.CheckpointError, match=r"tied: it is tied to first\.weight"):
        model.load_state_dict({**state, "tied": np.zeros((3, 2))})
    del state["first.weight"]
    model.load_state_dict({**state, "tied": np.zeros((3, 2))})
    assert model.first.weight.tolist() == [[0, 0]] * 3


def test_a_failed_load_lists_everything_and_changes_nothing():
    model, state = Model(), Model().state_dict()
    before = values(model)
    del state["extras.scale"]
    state |= {"first.bias": np.zeros(4), "count": np.array(0.5), "other": np.zeros(1)}
    with pytest.raises(sg.CheckpointError) as raised:
        model.load_state_dict(state)
    assert str(raised.value).split("\n  ")[1:] == [
        "first.bias: expected shape (3,), got (4,)",
        "count: expected i64, got float64",
        "other: the model has no such name",
        "extras.scale: missing",
    ]
    assert values(model) == before

    model.load_state_dict({"first.bias": np.ones(3), "other": np.zeros(1)}, strict=False)
    assert values(model) == before | {"first.bias": [1, 1, 1]}


def test_a_parameter_copies_its_tensor_and_assign_checks():
    source = sg.tensor([[1.0, 2], [3, 4]])
    w = nn.Parameter(source)
    w.assign(w.T)
    assert (w.tolist(), source.tolist()) == ([[1, 3], [2, 4]], [[1, 2], [3, 4]])
    with pytest.raises(sg.ShapeError, match=r"assign: expected shape \(2, 2\), got \(2,\)"):
        w.assign(sg.zeros((2,)))


def test_linear_starts_uniform_within_the_bound():
    weight = nn.Linear(400, 100).weight.numpy()
    assert (weight.min(), weight.max()) == pytest.approx((-0.05, 0.05), abs=1e-4)


@pytest.mark.parametrize(
    ("layer", "function"),
    [
        (nn.Identity(), sg.copy),
        (nn.ReLU(), sg.relu),
        (nn.Tanh(), sg.tanh),
        (nn.Sigmoid(), sg.sigmoid),
        (nn.SiLU(), sg.silu),
        (nn.GELU("tanh"), lambda x: x.gelu("tanh")),
        (nn.LeakyReLU(0.5), lambda x: x.leaky_relu(0.5)),
        (nn.Softmax(0), lambda x: x.softmax(0)),
        (nn.Sequential([nn.Tanh(), sg.exp]), lambda x: x.tanh().exp()),
    ],
)
def test_layers_apply_their_functions(layer, function):
    x = sg.randn((3, 4))
    assert layer(x).tolist() == function(x).tolist()


def test_sequential_does_not_assume_the_shape_of_a_subclass():
    class Pooled(nn.Linear):
        def __call__(self, x):
            return super().__call__(x).sum(axis=-1, keepdims=True)

    assert nn.Sequential(Pooled(2, 5), nn.Linear(1, 3))(sg.zeros((4, 2))).shape == (4, 3)


def test_a_slice_of_a_sequential_is_one():
    model = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 1))
    assert model[:2](sg.zeros((2,))).shape == (5,)


def test_attributes_in_slots_are_found():
    @dataclass(slots=True)
    class Slotted(nn.Module):
        inner: nn.Module

    assert list(Slotted(nn.Linear(1, 1)).state_dict()) == ["inner.weight", "inner.bias"]


def test_a_weight_cannot_drop_out_of_training_in_silence():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    with pytest.raises(TypeError, match=r"no in-place operators: write p\.assign"):
        weight -= 0.1
    with pytest.raises(TypeError, match=r"Linear\.weight: a plain tensor would replace"):
        layer.weight = layer.weight * 0.5
    with pytest.raises(sg.TapeError, match=r"Linear\.scale: .* never be trained"):
        layer.scale = nn.Parameter(sg.ones((2,))) * 0.02
    layer.tied = layer.weight.T * 2
    assert layer.parameters()[0] is weight
