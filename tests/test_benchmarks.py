"""The benchmark's contenders train the same models, and its tables judge the targets rightly."""

import importlib
import math
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg

SMALL = {
    "ResNet": (9, (4, 6), 3),
    "MobileNet": (9, 2, 4, 2, 3),
    "UNet": (6, 4, 2),
    "Llama": (2, 2, 8, 12, 5, 7),
    "Lstm": (2, 6, 5, 7),
    "Gnn": (2, 20, 60, 5, 3),
}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
    return importlib.import_module


def small_workload(load, kind):
    model = getattr(load("architectures"), kind)(*SMALL[kind])
    return load("workloads").Workload(kind, model, 1 if kind == "Gnn" else 3)


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize(
    "other",
    [
        "sg.compile",
        pytest.param("PyTorch", marks=pytest.mark.torch),
        pytest.param("PyTorch, channels_last", marks=pytest.mark.torch),
    ],
)
def test_contenders_give_the_same_losses(load, kind, other):
    workload = small_workload(load, kind)
    state, losses = load("contenders").initial_state(workload.model), []
    for name in ("shapegrad", other):
        step = load("training").make_step(name, sg.get_num_threads(), workload, state)
        losses.append([float(step()) for _ in range(5)])
    np.testing.assert_allclose(*losses, rtol=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("name", ["resnet", "resnet-odd", "unet", "unet-odd"])
def test_flops_are_those_that_pytorch_counts(load, name):
    workload = load("workloads").WORKLOADS[name].with_batch(2)
    state = load("contenders").initial_state(workload.model)
    step = load("training").make_step("PyTorch", sg.get_num_threads(), workload, state)
    with load("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
        step()
    assert counter.get_total_flops() == workload.batch * workload.model.flops


def test_every_workload_has_a_target_and_an_odd_twin(load):
    expected = {name + odd for name in load("targets").STEPS for odd in ("", "-odd")}
    assert set(load("workloads").WORKLOADS) == expected


def test_a_figure_is_marked_by_its_target(load):
    targets = load("targets")
    assert targets.at_least(2.0, 2) == "2.00 met (2.00)"
    assert targets.at_least(0.6, 0.7, ".0%") == "60% MISSED (70%)"
    assert targets.at_most(1.2, 1.1) == "1.20 MISSED (1.10)"
    assert targets.at_least(math.nan, 1) == ""


def test_the_faster_mode_of_a_peer_counts(load):
    rounds = {"PyTorch": [3.0], "PyTorch, channels_last": [2.0]}
    assert load("modes").keep_faster(rounds, "PyTorch") == "channels_last"
    assert rounds == {"PyTorch": [2.0]}
