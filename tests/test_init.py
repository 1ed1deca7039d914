"""`nn.init`."""

import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import init

SHAPE, FAN_IN, FAN_OUT = (60, 20, 5), 100, 300
ROOT3, INF = math.sqrt(3), math.inf

# The options, and then the mean, the standard deviation, and the reach in standard deviations.
RANDOM = [
    ("uniform_", {"a": 1, "b": 3}, 2, 1 / ROOT3, ROOT3),
    ("normal_", {"mean": 1, "std": 0.5}, 1, 0.5, INF),
    ("trunc_normal_", {"std": 0.02, "a": -0.04, "b": 0.04}, 0, 0.0176, 0.04 / 0.0176),
    ("xavier_uniform_", {"gain": 2}, 0, 2 * (2 / (FAN_IN + FAN_OUT)) ** 0.5, ROOT3),
    ("xavier_normal_", {}, 0, (2 / (FAN_IN + FAN_OUT)) ** 0.5, INF),
    ("kaiming_uniform_", {"a": math.sqrt(5)}, 0, (3 * FAN_IN) ** -0.5, ROOT3),
    ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}, 0, (2 / FAN_OUT) ** 0.5, INF),
    ("orthogonal_", {"gain": 3}, 0, 3 * FAN_IN**-0.5, INF),
]


@pytest.mark.parametrize(("name", "options", "mean", "std", "reach"), RANDOM)
def test_a_random_initialiser_writes_in_place(name, options, mean, std, reach, device):
    function, weight = getattr(init, name), nn.Parameter(sg.zeros(SHAPE, device=device))
    assert function(weight, **options, rng=sg.Rng(0)) is weight
    values = (weight.numpy() - mean) / std
    assert abs(values.mean()) < 0.05
    assert values.std() == pytest.approx(1, abs=0.04)
    assert min(reach, 3) * 0.98 < abs(values).max() < reach * 1.0001
    assert (
        function(weight, **options).tolist() == function(weight, **options, rng=sg.Rng(0)).tolist()
    )
    function(nn.Parameter(sg.zeros((0, 3), sg.f64, device)), **options)
    assert function(nn.Buffer(sg.zeros((2, 2), sg.f16)), **options).astype(sg.f32).abs().sum() > 0


@pytest.mark.torch
@pytest.mark.parametrize(("name", "options"), [x[:2] for x in RANDOM])
def test_the_spread_is_pytorchs(name, options):
    import torch

    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, name)(torch.zeros(SHAPE), **options)
    ours = getattr(init, name)(nn.Parameter(sg.zeros(SHAPE)), **options)
    assert ours.std().item() == pytest.approx(theirs.std().item(), rel=0.05)
    for case in (["tanh"], ["selu"], ["conv_transpose3d"], ["leaky_relu"], ["leaky_relu", 0.2]):
        assert init.calculate_gain(*case) == pytest.approx(torch.nn.init.calculate_gain(*case))


def test_constants_keep_the_dtype():
    counts = nn.Buffer(sg.full((2, 3), 7))
    assert init.eye_(counts).tolist() == [[1, 0, 0], [0, 1, 0]]
    assert init.constant_(counts, 2**60 + 1).max().item() == 2**60 + 1
    assert (init.ones_(counts).sum().item(), init.zeros_(counts).sum().item()) == (6, 0)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4), (3, 2, 2)])
def test_an_orthogonal_matrix_has_no_preferred_sign(shape):
    weight, corners = nn.Parameter(sg.zeros(shape, sg.f64)), set()
    for _ in range(12):
        matrix = init.orthogonal_(weight, 2).numpy().reshape(shape[0], -1)
        np.testing.assert_allclose(np.linalg.svd(matrix)[1], 2)
        corners.add(matrix[0, 0] > 0)
    assert len(corners) == 2


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("zeros_(sg.ones((2,)))", TypeError, "zeros_: only a whole Parameter or Buffer"),
        ("xavier_normal_(w[:1])", TypeError, "for a part of a parameter"),
        ("normal_(None)", TypeError, "normal_: got None: skip the weights"),
        ("normal_([1.0])", TypeError, "got list"),
        ("normal_(nn.Buffer(sg.arange(2)))", sg.DTypeError, "normal_: needs a Float"),
        ("kaiming_uniform_(b)", sg.ShapeError, "needs a weight of two axes or more"),
        ("eye_(b)", sg.ShapeError, "eye_: needs a matrix"),
        ("kaiming_normal_(w, mode='fan')", ValueError, "mode must be"),
        ("calculate_gain('gelu')", ValueError, "no gain is known for 'gelu'"),
        ("normal_(w, 0, -1)", ValueError, "std must be finite and at least 0"),
        ("uniform_(w, 1, 0)", ValueError, "swap them"),
        ("trunc_normal_(w, a=3)", ValueError, "a must be below b"),
    ],
)
def test_errors(source, error, message):
    layer = nn.Linear(2, 2)
    with pytest.raises(error, match=message):
        eval(f"nn.init.{source}", {"sg": sg, "nn": nn, "w": layer.weight, "b": layer.bias})
