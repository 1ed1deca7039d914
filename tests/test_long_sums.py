"""Sums in `f32` of so many terms that a running sum would round them away."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

# After a first term of 2**24, a running sum takes in no 1 at all. So a few thousand terms show
# what otherwise takes more than 2**24 of them.
FIRST, COUNT = 2**24, 3000


def terms(*others):
    x = np.ones((COUNT + 1, *others), np.float32)
    x[0] = FIRST
    return x


def gradient_of(f, shape, g):
    x = sg.zeros(shape, g.dtype, g.device).trace()
    return sg.gradient(f(x) * g, x)


SCATTERS = {
    "index_add": lambda g, at: sg.zeros((3, g.shape[1]), device=g.device).index_add(0, at, g),
    "embedding": lambda g, at: gradient_of(lambda x: nn.embedding(at, x), (3, g.shape[1]), g),
    "index": lambda g, at: gradient_of(lambda x: x[at.astype(sg.i32)], (3, g.shape[1]), g),
    "gather": lambda g, at: gradient_of(
        lambda x: x.gather(0, at.unsqueeze(1).broadcast_to(g.shape)), (3, g.shape[1]), g
    ),
}


@pytest.mark.parametrize("width", [1, 19])
@pytest.mark.parametrize("name", SCATTERS)
def test_many_terms_at_one_index(name, width, every_way):
    places = np.ones(COUNT + 1, np.int64)
    places[-10:] = 2
    for (found,) in every_way(lambda *x: [SCATTERS[name](*x)], terms(width), places):
        assert found.T.tolist() == [[0, FIRST + COUNT - 10, 10]] * width


def test_overlapping_windows(device):
    g, size = sg.tensor(terms()[None, None], device=device), COUNT + 1
    peak = sg.tensor(np.float32(np.arange(2 * size - 1) == COUNT), device=device)
    pools = (
        lambda x: nn.max_pool2d(x + peak, (1, size), 1),
        lambda x: nn.avg_pool2d(x, (1, size), 1, divisor_override=1),
    )
    for pool in pools:
        found = gradient_of(pool, (1, 1, 2 * size - 1), g)[0, 0, COUNT].item()
        assert found == pytest.approx(FIRST + COUNT, abs=100)


def test_the_bias_of_a_batch_norm(device):
    layer, g = nn.BatchNorm1d(1, device=device), sg.tensor(terms(1, 8) / 8, device=device)
    grads = (layer(sg.randn(g.shape, device=device).trace()) * g).sum().backward()
    assert grads[layer.bias].item() == pytest.approx(FIRST + COUNT, abs=100)


def test_the_weight_of_a_convolution(device):
    weight, g = (
        nn.Parameter(sg.ones((1, 1, 1), device=device)),
        sg.tensor(terms(1, 1), device=device),
    )
    grads = (nn.conv1d(sg.ones_like(g).trace(), weight) * g).sum().backward()
    assert grads[weight].item() == pytest.approx(FIRST + COUNT, abs=130)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (5, 5)])
def test_a_long_product(shape, device):
    (m, n), k = shape, 2**20
    a = sg.full((), 0.1, device=device).broadcast_to((m, k))
    np.testing.assert_allclose((a @ sg.ones((k, n), device=device)).numpy(), 0.1 * k, rtol=3e-5)


@pytest.mark.usefixtures("isa")
def test_a_long_softmax():
    x = np.full(2**21, -2.3, np.float32)
    x[0] = 0
    expected = 1 / np.exp(x.astype(float)).sum()
    assert sg.tensor(x).softmax()[0].item() == pytest.approx(expected, rel=1e-5)
