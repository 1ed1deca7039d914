"""Loading published weights: without initialising, under other names, and all or nothing."""

import copy
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import safetensors
from cases import LAYER_CASES
from harness import tensors

import shapegrad as sg
from shapegrad import CheckpointError, nn, optim
from shapegrad._io import reading


class Model(nn.Module):
    def __init__(self, width=4):
        self.table = nn.Embedding(6, width, padding_idx=0)
        self.blocks = [nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width)) for _ in "ab"]
        self.scale = nn.Parameter(sg.randn(width) * 0.02)
        self.waves = nn.Buffer(sg.arange(width).astype(sg.f32).sin(), persistent=False)
        for block in self.blocks:
            nn.init.orthogonal_(block[0].weight)
            block[0].bias.assign(block[0].bias / 2)

    def __call__(self, ids):
        x = self.table(ids)
        for block in self.blocks:
            x = block(x)
        return x * self.scale + self.waves


def values(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


def in_shards(folder, state, count=3):
    places = {name: f"part-{at % count}.safetensors" for at, name in enumerate(state)}
    for shard in set(places.values()):
        sg.save_tensors(folder / shard, {k: state[k] for k in state if places[k] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder / f"part-{count - 1}.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


# skip_init


def test_a_skipped_model_draws_nothing_and_holds_no_memory():
    expected = sg.randn(3).tolist()
    sg.seed(0)
    tracemalloc.start()
    with nn.skip_init():
        model = Model(2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 2000
    assert model.blocks[1][0].weight.shape == (2000, 2000)
    assert sg.randn(3).tolist() == expected


@pytest.mark.parametrize("case", LAYER_CASES, ids=repr)
def test_every_layer_can_be_skipped_and_then_loaded(case):
    original, inputs = case.made().eval(), tensors(case.arrays(), sg.f32)
    sg.seed(1)
    expected = sg.rand(()).item()
    sg.seed(1)
    with nn.skip_init():
        layer = case.made().eval()
    assert sg.rand(()).item() == expected
    for parameter in layer.parameters():
        assert "<not loaded>" in repr(parameter)
    assert layer.load_state_dict(original.state_dict()) == ([], [])
    assert case.applied(layer, *inputs).tolist() == case.applied(original, *inputs).tolist()


def test_using_a_parameter_too_early_names_it(path, device):
    with nn.skip_init():
        model = nn.Sequential(*(nn.Linear(2, 2, device=device) for _ in range(3)))
    model.load_state_dict({"0.weight": sg.eye(2), "0.bias": sg.ones(2)}, strict=False)
    x, weight = sg.ones((1, 2), device=device), model[1].weight
    for use in (
        lambda: model(x),
        lambda: model(x.trace()),
        lambda: sg.compile(model)(x),
        lambda: sg.vmap(model)(x),
        lambda: sg.save(path, model),
        model.state_dict,
        weight.numpy,
        weight.tolist,
        lambda: weight.T,
        lambda: np.from_dlpack(weight),
        lambda: model[0].weight.assign(weight),
    ):
        with pytest.raises(
            CheckpointError, match=r"parameter 1\.weight of Sequential has no values"
        ):
            use()
    assert not path.exists()
    assert model[0].weight.tolist() == [[1, 0], [0, 1]]


def test_a_copy_of_a_skipped_layer_is_loaded_on_its_own():
    with nn.skip_init():
        layer = nn.Linear(1, 1, bias=False)
        model = nn.Sequential(*(copy.deepcopy(layer) for _ in range(2)))
    model.load_state_dict({"0.weight": [[2.0]], "1.weight": [[3.0]]})
    assert model(sg.ones(1)).tolist() == [6]
    assert "<not loaded>" in repr(layer.weight)


def test_other_code_in_the_block_computes_as_usual():
    expected = sg.randn((2, 2)).tolist()
    sg.seed(0)
    with nn.skip_init():
        layer = nn.Linear(2, 2, bias=False)
        with pytest.raises(CheckpointError, match="weight of Linear"):
            layer(sg.ones(2))
        nn.init.normal_(layer.weight)
    assert layer.weight.tolist() == expected


def test_the_block_ends_after_an_error_and_belongs_to_its_thread():
    made = []
    with pytest.raises(sg.ShapeError), nn.skip_init():  # noqa: PT012
        thread = threading.Thread(target=lambda: made.append(nn.Linear(1, 1)))
        thread.start()
        thread.join()
        nn.Linear(-1, 1)
    assert all(abs(x.weight.item()) <= 1 for x in (*made, nn.Linear(1, 1)))


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_a_loaded_model_trains_as_the_original(tmp_path, suffix):
    original, ids = Model(), sg.tensor([1, 2, 5])
    sg.save(tmp_path / f"model{suffix}", original)
    model = nn.skip_init()(Model)()
    opts = [optim.Adam(x) for x in (original, model)]
    sg.load(tmp_path / f"model{suffix}", model)
    for x, opt in zip((original, model), opts, strict=True):
        opt.step(x(ids.trace()).sin().sum().backward())
    assert values(model) == values(original)


# Names


def test_rename_and_the_report(path):
    layer = nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))
    state = {"net.0.weight": sg.ones((1, 2)), "net.0.gamma": sg.ones(1), "junk": sg.ones(1)}
    sg.save_tensors(path, state)
    report = sg.load(path, layer, strict=False, rename=lambda name: name.removeprefix("net."))
    assert (report.missing, report.unexpected) == (
        ["0.bias", "1.weight", "1.bias"],
        ["junk", "0.gamma"],
    )
    names = {"net.0.weight": "weight", "net.0.gamma": "bias", "junk": None}
    assert sg.load(path, layer[0], rename=names) == ([], [])
    assert values(layer[0]) == {"weight": [[1, 1]], "bias": [1]}


def test_a_bad_rename_is_explained(path):
    sg.save(path, layer := nn.Linear(1, 1))
    with pytest.raises(CheckpointError, match="gives x for both bias and weight"):
        sg.load(path, layer, rename=lambda name: "x")
    with pytest.raises(TypeError, match="a name or None, got 3 for bias"):
        sg.load(path, layer, rename=lambda name: 3)
    with pytest.raises(TypeError, match="a function or a dict, got str"):
        sg.load(path, layer, rename="model.")
    with pytest.warns(sg.ShapegradWarning, match="A dict maps whole names"):
        sg.load(path, layer, rename={"wei": ""})


def test_an_optimizers_state_is_renamed_with_its_parameters(path):
    first, second = nn.Linear(2, 1), nn.Sequential(nn.Linear(2, 1))
    opts = [optim.Adam(x) for x in (first, second)]
    opts[0].step(first(sg.ones(2).trace()).sum().backward())
    sg.save(path, first, opts[0])
    sg.load(path, second, opts[1], rename="0.{}".format)
    for model, opt in zip((first, second), opts, strict=True):
        opt.step(model(sg.arange(2.0).trace()).sum().backward())
    assert values(first) == values(second[0])


def test_frozen_freezes_only_what_is_loaded(path):
    sg.save(path, nn.Sequential(nn.Linear(2, 2)))
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    sg.load(path, model, strict=False, frozen=True)
    assert [x.requires_grad for x in model.parameters()] == [False, False, True, True]


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_metadata_is_stored_as_it_was_given(tmp_path, suffix):
    path, metadata = tmp_path / f"x{suffix}", {"note": 'é "\n😀', "a": ""}
    sg.save_tensors(path, {"x": sg.ones(1)}, metadata=metadata)
    first = path.read_bytes()
    with reading.opened("test", path) as (_, found):
        assert found.items() >= metadata.items()
    if suffix == ".safetensors":
        with safetensors.safe_open(path, "np") as file:
            assert file.metadata() == metadata | {"format": "pt"}
    for bad, error in (
        ({"n": 1}, TypeError),
        ("text", TypeError),
        ({"shapegrad.format": "9"}, CheckpointError),
    ):
        with pytest.raises(error, match="save_tensors: "):
            sg.save_tensors(path, {}, bad)
    assert path.read_bytes() == first


# Only what is trained


def test_trainable_only_keeps_what_training_changes(tmp_path):
    base, part, ids = tmp_path / "base", tmp_path / "part", sg.tensor([1, 2, 5])
    sg.save(base, Model())

    def prepared():
        model = Model()
        sg.load(base, model, frozen=True)
        model.scale.requires_grad = True
        model.blocks[1].eval()
        return model, optim.Adam(model)

    model, opt = prepared()
    opt.step(model(ids.trace()).sum().backward())
    statistics = {f"blocks.0.1.{x}" for x in ("running_mean", "running_var", "num_batches_tracked")}
    for _ in range(2):  # A resumed run saves the same again.
        sg.save(part, copy.deepcopy(model), trainable_only=True)
        assert set(sg.load_tensors(part)) == {"scale", *statistics}
        sg.save(part, model, opt, trainable_only=True)
        assert {x for x in sg.load_tensors(part) if "/" not in x} == {"scale", *statistics}
        expected, (model, opt) = values(model), prepared()
        assert "table.weight" in sg.load(part, model, opt).missing
        assert (values(model), opt.steps) == (expected, 1)
    with pytest.raises(CheckpointError, match=r"table\.weight: missing"):
        sg.load(part, Model())
    with pytest.raises(CheckpointError, match="would save nothing"):
        sg.save(part, Model().freeze(), trainable_only=True)


def test_a_frozen_weight_that_has_changed_is_not_left_out_in_silence(path):
    sg.save(path, nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    sg.load(path, model := nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)))
    nn.add_lora(model, "0", 1)
    optim.SGD(model, 0.1).step(model(sg.ones(2).trace()).sum().backward())
    model[1].weight.requires_grad = False
    with pytest.warns(sg.ShapegradWarning, match=r"leaves out 1\.weight, which changed"):
        sg.save(path, model, trainable_only=True)
    sg.save(path, model)
    with pytest.warns(sg.ShapegradWarning, match=r"leaves out 0\.weight, which changed"):
        sg.save(path, nn.merge_lora(model), trainable_only=True)


def test_usual_slips_are_explained(path):
    model = nn.add_lora(nn.Sequential(nn.Linear(2, 3)), "0", 1)
    sg.save(path, model, opt := optim.SGD(model), trainable_only=True)
    with pytest.raises(ValueError, match="would freeze what the optimizer is to train"):
        sg.load(path, model, opt, frozen=True)
    with pytest.raises(CheckpointError, match=r"load the base, call nn\.add_lora"):
        sg.load(path, nn.Sequential(nn.Linear(2, 3)))
    sg.save(path, nn.Linear(3, 2, bias=False))
    with pytest.raises(CheckpointError, match="if it is stored transposed"):
        sg.load(path, nn.Linear(2, 3, bias=False))
    path.rename(path.with_name("pytorch_model.bin")).write_bytes(b"\x80\x02}q\x00.")
    with pytest.raises(CheckpointError, match="it is a pickle"):
        sg.load(path.parent, model)


# All or nothing


def damage_last_byte(shard):
    os.truncate(shard, shard.stat().st_size - 1)


def damage_shape(shard):
    state = sg.load_tensors(shard)
    sg.save_tensors(shard, state | {max(state): sg.ones((3, 3, 3))})


@pytest.mark.parametrize("damage", [damage_last_byte, damage_shape, os.remove])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_damaged_last_shard_changes_nothing(tmp_path, damage, frozen):
    state = {
        k: x.astype(sg.bf16) if x.dtype is sg.f32 else x for k, x in Model().state_dict().items()
    }
    damage(in_shards(tmp_path, state))
    model, skipped = Model(), nn.skip_init()(Model)()
    before = values(model)
    for target in (model, skipped):
        with pytest.raises(CheckpointError):
            sg.load(tmp_path, target, frozen=frozen)
        assert all(x.requires_grad for x in target.parameters())
    assert values(model) == before
    assert all("<not loaded>" in repr(x) for x in skipped.parameters())


@pytest.mark.parametrize(
    "failure", [MemoryError, KeyboardInterrupt, OSError, "truncated", "rewritten"]
)
def test_a_failure_at_any_tensor_changes_nothing(path, monkeypatch, failure):
    source, model, allocate = Model(), Model(), reading.aligned_empty
    before = values(model)
    for last in range(len(before)):
        sg.save(path, source)
        turns = iter(range(len(before)))

        def failing(*args, last=last, turns=turns):
            if next(turns) == last:
                if not isinstance(failure, str):
                    raise failure
                path.write_bytes(path.read_bytes() if failure == "rewritten" else b"")
                os.utime(path, ns=(0, 0))
            return allocate(*args)

        monkeypatch.setattr(reading, "aligned_empty", failing)
        with pytest.raises(
            failure if failure in (MemoryError, KeyboardInterrupt) else CheckpointError
        ):
            sg.load(path, model, frozen=True)
        assert values(model) == before


def test_a_file_that_is_replaced_during_a_load_is_read_whole(path):
    first, model = Model(), Model()
    sg.save(path, first)
    sg.load(path, model, rename=lambda name: (sg.save(path, Model()), name)[1])
    assert values(model) == values(first)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("stored", [sg.bf16, sg.f32], ids=str)
def test_the_model_does_not_depend_on_the_file(path, stored, frozen):
    weight = sg.randn((300, 300)).astype(stored)
    sg.save_tensors(path, {"weight": weight})
    layer = nn.skip_init()(nn.Linear)(300, 300, bias=False)
    sg.load(path, layer, frozen=frozen)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    os.truncate(path, 0)
    assert layer(sg.eye(300)).tolist() == weight.astype(sg.f32).T.tolist()


PEAK = """
import re, sys, ml_dtypes, shapegrad as sg
def memory(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
load = sg.load
with sg.nn.skip_init():
    model = sg.nn.Sequential(sg.nn.Linear(5000, 5000), sg.nn.Linear(5000, 1000))
rest = memory("VmRSS")
load(sys.argv[1], model, frozen=True)
model(sg.ones((5000,)))
print(memory("VmHWM") - rest)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_frozen_load_takes_little_more_memory_than_the_file(path):
    shapes = {"0.weight": (5000, 5000), "0.bias": 5000, "1.weight": (1000, 5000), "1.bias": 1000}
    sg.save_tensors(path, {name: sg.ones(shape, sg.bf16) for name, shape in shapes.items()})
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK, path]))
    assert peak <= 1.25 * path.stat().st_size
