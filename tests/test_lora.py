"""Low-rank adapters."""

import copy

import numpy as np
import pytest
from harness import close

import shapegrad as sg
from shapegrad import nn, optim


class Model(nn.Module):
    def __init__(self, **where):
        self.blocks = [
            {"q": nn.Linear(4, 4, **where), "qq": nn.Linear(4, 4, **where)} for _ in "ab"
        ]
        self.head = nn.Linear(4, 3, bias=False, **where)

    def __call__(self, x):
        for block in self.blocks:
            x = block["qq"](block["q"](x).tanh())
        return self.head(x)


def trainable(model):
    return [name for name, x in model.named_parameters() if x.requires_grad]


def train(model, x, wrap=lambda f: f):
    opt = optim.AdamW(model, 0.05)
    step = wrap(lambda x: opt.step(model(x.trace()).sin().sum().backward(wrt=model)))
    for _ in range(4):
        step(x)


def test_adapters_change_nothing_at_first_and_then_add_their_product(device):
    model, x = Model(device=device), sg.randn((5, 4), device=device)
    before, state = model(x).tolist(), model.state_dict()
    assert nn.add_lora(model.freeze(), ["q", "head"], 2, alpha=6) is model
    assert model(x).tolist() == before
    paths = ["blocks.0.q", "blocks.1.q", "head"]
    assert trainable(model) == [f"{x}.lora_{y}.weight" for x in paths for y in "AB"]

    train(model, x)
    after = model.state_dict()
    assert all(after[name].tolist() == x.tolist() for name, x in state.items())
    for path in paths:
        down, up = (after[f"{path}.lora_{y}.weight"].numpy() for y in "AB")
        assert abs(up).min() > 0
        state[f"{path}.weight"] = state[f"{path}.weight"].numpy() + 3 * up @ down
    twin = Model(device=device)
    twin.load_state_dict(state)
    close(model(x), twin(x))

    assert list(nn.merge_lora(model).state_dict()) == list(state)
    close(model(x), twin(x))


def test_only_the_adapted_layers_are_frozen():
    model = nn.add_lora(Model(), "1.q", 1)
    frozen = [name for name, x in model.named_parameters() if not x.requires_grad]
    assert frozen == ["blocks.1.q.weight", "blocks.1.q.bias"]


def test_the_gradients_are_right_and_no_frozen_weight_gets_one():
    model, x = nn.add_lora(Model(dtype=sg.f64).freeze(), ["qq"], 2), sg.randn((3, 4), sg.f64)
    train(model, x)
    names = trainable(model)
    values = [dict(model.named_parameters())[name].detach() for name in names]

    def f(*values):
        return nn.with_parameters(model, dict(zip(names, values, strict=True)))(
            x.retaped(values[0])
        )

    sg.gradcheck(f, *values)
    assert len(model(x.trace(requires_grad=False)).sum().backward().items()) == len(names)


def test_a_compiled_model_sees_adapters_come_and_go():
    model, x = Model().freeze(), sg.randn((5, 4))
    compiled = sg.compile(model)
    compiled(x)
    nn.add_lora(compiled, ["q"], 2)
    twin = copy.deepcopy(model)
    train(model, x, sg.compile)
    train(twin, x)
    for _ in range(2):
        close(compiled(x), twin(x))
    nn.merge_lora(model)
    close(compiled(x), twin(x))


def test_merging_leaves_a_tied_table_as_it_was():
    model, ids = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)), sg.arange(5)
    model[1].weight = model[0].weight
    train(nn.add_lora(model, "1", 2), ids)
    expected, table = model(ids), model[0].weight.tolist()
    close(nn.merge_lora(nn.with_parameters(model, {}))(ids), expected)
    close(model(ids), expected)
    nn.merge_lora(model[1])
    close(model(ids), expected)
    assert model[0].weight.tolist() == table


def test_they_go_on_a_model_that_is_not_loaded_yet_and_merge_into_16_bits(tmp_path):
    state = {name: x.astype(sg.bf16) for name, x in Model().state_dict().items()}
    sg.save_tensors(tmp_path / "base", state)
    with nn.skip_init():
        model = nn.add_lora(Model(), ["q"], 2)
    report = sg.load(tmp_path / "base", model, strict=False, frozen=True)
    assert report.missing == trainable(model)
    train(model, x := sg.randn((5, 4)))
    expected = model(x)
    close(nn.merge_lora(model)(x), expected)


def test_a_subclass_with_adapters_of_its_own_is_left_alone():
    class Own(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.lora_A, self.lora_B = (nn.Parameter(sg.eye(2)) for _ in "AB")

        def __call__(self, x):
            return super().__call__(x) + x @ self.lora_A @ self.lora_B

    layer, x = Own(), sg.ones(2)
    close(layer(x), nn.linear(x, layer.weight, layer.bias) + x)
    with pytest.raises(ValueError, match="0 has an adapter already"):
        nn.add_lora(nn.Sequential(layer), "0", 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((["q", "v"], 2), ValueError, "no Linear named 'v': choose from q, qq, head"),
        (([], 2), TypeError, "names must be attribute names"),
        ((3, 2), TypeError, "names must be attribute names"),
        ((["q"], 0), ValueError, "rank must be positive"),
        ((["q"], 1.5), sg.ShapeError, "rank must be an int"),
        ((["q"], 2, np.nan), ValueError, "alpha must be positive and finite"),
    ],
)
def test_a_bad_call_changes_nothing(arguments, error, message):
    model = Model()
    before = trainable(model)
    with pytest.raises(error, match=f"add_lora: .*{message}"):
        nn.add_lora(model, *arguments)
    assert trainable(model) == before
    with pytest.raises(ValueError, match="merge_lora: the model has no adapters"):
        nn.merge_lora(model)
