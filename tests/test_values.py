"""Values and gradients at ties, kinks and extremes, on every device."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

inf, nan = np.inf, np.nan


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (lambda x: x.max(), [1, 2, 2], [0, 0.5, 0.5]),
        (lambda x: x.min(axis=1), [[1, 1], [2, 0]], [[0.5, 0.5], [0, 1]]),
        (lambda x: x.maximum(1), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: sg.minimum(1, x), [0, 1, 2], [1, 0.5, 0]),
        (lambda x: x.relu() * 2, [-5, 0, 10], [0, 0, 2]),
        (lambda x: x.abs(), [-5, 0, 10], [-1, 0, 1]),
        (lambda x: x.leaky_relu(0.25), [-5, 0, 10], [0.25, 0.25, 1]),
        (lambda x: x.tanh(), [0.5], [0.786448]),
        (lambda b: sg.tensor([0.0, 2.0], device=b.device) ** b, [1, 1], [0, 1.386294]),
        (lambda x: x**0, [0, 3], [0, 0]),
        (lambda x: x.sigmoid(), [-1000, 1000], [0, 0]),
        (lambda x: x.softplus(), [-1000, 1000], [0, 1]),
        (lambda x: x.gelu(), [-1000, 1000], [0, 1]),
        (lambda x: nn.cross_entropy(x, sg.tensor(1, device=x.device)), [1e4, -1e4], [1, -1]),
        (lambda x: nn.cross_entropy(x, sg.tensor(0, device=x.device)), [0, -inf], [0, 0]),
        (lambda x: nn.cross_entropy(x, sg.tensor(-100, device=x.device)), [1, 2], [0, 0]),
    ],
)
def test_gradient_of_the_sum(function, x, gradient, device):
    x = sg.tensor(x, dtype=sg.f32, device=device)
    grads = function(x.trace()).sum().backward()
    np.testing.assert_allclose(grads[x].numpy(), gradient, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "x", "value"),
    [
        (lambda x: x.softmax(), [1000, 1000], [0.5, 0.5]),
        (lambda x: x.softmax(), [0, -inf], [1, 0]),
        (lambda x: x.sigmoid(), [-1000, 1000], [0, 1]),
        (lambda x: nn.cross_entropy(x, sg.tensor(1, device=x.device)), [1e4, -1e4], 2e4),
        (lambda x: x.relu(), [nan, -1], [nan, 0]),
        (lambda x: x.max(), [*range(50), nan, 1], nan),
        (lambda x: x.min(axis=0), [[1, nan], [0, 2]], [0, nan]),
        (lambda x: sg.maximum(x, 1) + sg.minimum(1, x), [nan, 0], [nan, 1]),
        (lambda x: 1 / x, [0, -0.0], [inf, -inf]),
        (lambda x: x * 1e300, [1], [inf]),
        (lambda x: x.mean(), [], nan),
    ],
)
def test_value(function, x, value, device):
    result = function(sg.tensor(x, dtype=sg.f32, device=device))
    np.testing.assert_array_equal(result.numpy(), value)


def test_long_sums_are_exact(device):
    assert sg.ones((2**25,), device=device).sum().item() == 2**25
    assert sg.ones((2**25, 2), device=device).sum(axis=0).tolist() == [2**25] * 2


def test_matmul_gradients(device):
    a = sg.tensor([[1.0, 2, 3], [4, 5, 6]], device=device)
    b = sg.tensor([[7.0, 8], [9, 1], [2, 3]], device=device)
    grads = (a.trace() @ b.trace()).sum().backward()
    assert grads[a].tolist() == [[15, 10, 5]] * 2
    assert grads[b].tolist() == [[5, 5], [7, 7], [9, 9]]


def test_an_empty_batch_gives_zero_gradients(device):
    layer = nn.Linear(3, 2, device=device)
    out = layer(sg.zeros((0, 3), device=device).trace())
    grads = out.sum().backward()
    assert (out.shape, out.sum().item()) == ((0, 2), 0)
    assert grads[layer.weight].tolist() == [[0] * 3] * 2
    assert grads[layer.bias].tolist() == [0, 0]


def test_a_numpy_scalar_takes_the_tensors_dtype(device):
    x = sg.ones((2,), device=device).trace()
    for result in (x * np.float64(2), np.float64(2) * x):
        assert (result.dtype, result.tolist(), result.tape.names()) == (sg.f32, [2, 2], ["mul"])


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_label_out_of_range_is_named(label, device):
    with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
        nn.cross_entropy(sg.zeros((2, 3), device=device), sg.tensor([0, label], device=device))
