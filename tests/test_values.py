"""Values and gradients at ties, kinks and extremes, on every device."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

inf, nan = np.inf, np.nan


def like(x, data, dtype=sg.f32):
    return sg.tensor(data, dtype=dtype, device=x.device)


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
        (lambda x: nn.cross_entropy(x, like(x, [1, 0])), [0, -inf], [0, 0]),
        (lambda x: x.max(), [nan, 1], [1, 0]),
        (
            lambda x: nn.cross_entropy(x, like(x, [-100], sg.i64), weight=like(x, [1, 2])),
            [[nan, -inf]],
            [[0, 0]],
        ),
        (
            lambda x: nn.cross_entropy(x, like(x, 0, sg.i64), weight=nn.Parameter(like(x, [3, 1]))),
            [0, 0],
            [-0.5, 0.5],
        ),
        (lambda x: x.gelu("tanh"), [-1e20, 1e20], [0, 1]),
        (lambda x: x.clip(0, 2), [-1, 0, 1, 2, 3], [0, 1, 1, 1, 0]),
        (lambda x: x.prelu(like(x, [0.25])), [-5, 0, 10], [0.25, 0.25, 1]),
        (lambda x: nn.max_pool2d(x, 2), [[[1, 7], [7, 7]]], [[[0, 1], [0, 0]]]),
        (lambda x: nn.min_pool2d(x, 2), [[[1, 1], [7, 1]]], [[[1, 0], [0, 0]]]),
        (lambda x: nn.max_pool2d(x, 2, padding=1), [[[-inf]]], [[[1]]]),
        (lambda x: x.norm() ** 2, [0, 0], [0, 0]),
        (lambda x: x.norm(ord=3) + x.norm(ord=1), [0, 0], [0, 0]),
        (lambda x: x.norm(), [3e30, 4e30], [0.6, 0.8]),
        (lambda x: x.std(), [2, 2], [0, 0]),
        (lambda x: nn.rmse_loss(x, x.detach()), [1, 2], [0, 0]),
        (lambda x: x.logsumexp(), [-inf, -inf], [0, 0]),
        (lambda x: x.logsumexp(), [1e4, 1e4, -inf], [0.5, 0.5, 0]),
        (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
        (lambda x: x.prod(), [0, 0, 3], [0, 0, 0]),
        (lambda x: x.floor() * inf, [1.5], [0]),
        (lambda x: x.nan_to_num(), [nan, inf, 1], [0, 0, 1]),
        (lambda x: x.sort()[0] * like(x, [1, 2, 3]), [5, 1, 5], [2, 1, 3]),
        (lambda x: x.gather(0, like(x, [0, 0, 1, 2], sg.i64)).mean(), [1, 2, 3], [0.5, 0.25, 0.25]),
        (
            lambda x: sg.concat([like(x, [9, 9]), x]) * like(x, [1, 2, 3, 4, 5]),
            [0, 0, 0],
            [3, 4, 5],
        ),
        (lambda x: x[0::2], [1, 2], [1, 0]),
        (lambda x: x.pad((1, 2)) * like(x, [1, 2, 3, 4, 5]), [0, 0], [2, 3]),
        (lambda x: nn.embedding(like(x, [0, 1, 1], sg.u8), x, -2), [[1], [2]], [[0], [2]]),
        (lambda x: nn.bce_with_logits(x, like(x, [0, 1, 1])) * 3, [1e4, -1e4, inf], [1, -1, 0]),
        (lambda x: nn.kl_div(x, like(x, [0, 1]), reduction="sum"), [-inf, 0], [0, -1]),
        (lambda x: nn.layer_norm(x, 2), [5, 5], [0, 0]),
        (lambda x: x.astype(sg.bf16).flip().astype(sg.f32) * like(x, [1, 2]), [1, 1], [2, 1]),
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
        (lambda x: nn.max_pool2d(x, 2), [[[1, nan], [9, 2]]], [[[nan]]]),
        (lambda x: nn.min_pool2d(x, 2), [[[1, nan], [0, 2]]], [[[nan]]]),
        (lambda x: x.clip(0, 1), [nan], [nan]),
        (lambda x: x.sort(descending=True)[0], [1, nan, 2], [nan, 2, 1]),
        (lambda x: x.logsumexp(), [-inf, -inf], -inf),
        (lambda x: x.logsumexp(), [inf, 0], inf),
        (lambda x: sg.stack([x.logsumexp(), x.prod(), x.norm(), x.var()]), [], [-inf, 1, 0, nan]),
        (lambda x: x.var(), [1e4, 1e4 + 1, 1e4 + 2, 1e4 + 3], 1.25),
        (lambda x: x.var(), [2**24 - 2, 2**24 - 1], 0.25),
        (lambda x: x.var(ddof=1), [3], nan),
        (lambda x: x.norm(), [3 * 2.0**-100, 4 * 2.0**-100], 5 * 2.0**-100),
        (lambda x: x.cumsum()[-1], [2**24, 1, 1], 2**24 + 2),
        (lambda x: x.round(), [0.5, 1.5, -2.5], [0, 2, -2]),
        (lambda x: x % 3, [-1, 4], [2, 1]),
        (lambda x: nn.bce_with_logits(x, like(x, [0, 1]), reduction="none"), [1e4, inf], [1e4, 0]),
        (lambda x: nn.kl_div(x, like(x, [0, 1])), [-inf, 0], 0),
        (lambda x: x.astype(sg.f16).astype(sg.f32), [1 + 2**-11, 1e5], [1, inf]),
        (lambda x: x.astype(sg.bf16).astype(sg.f32), [1 + 2**-8, 2.0**100], [1, 2.0**100]),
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


@pytest.mark.parametrize("index", [3, -1, 2**40])
def test_an_embedding_index_out_of_range_is_named(index, device):
    with pytest.raises(IndexError, match=f"index {index} is out of range for 3 entries"):
        nn.embedding(sg.tensor([0, index], device=device), sg.zeros((3, 2), device=device))


def test_an_empty_batch_through_a_convolution(device):
    weight, bias = (nn.Parameter(sg.ones(shape, device=device)) for shape in ((2, 1, 3, 3), (2,)))
    out = nn.conv2d(sg.zeros((0, 1, 5, 5), device=device).trace(), weight, bias)
    grads = out.sum().backward()
    assert (out.shape, out.sum().item()) == ((0, 2, 3, 3), 0)
    assert (grads[weight].abs().max().item(), grads[bias].tolist()) == (0, [0, 0])


@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_row_of_attention(additive, device):
    q, k, v = (sg.randn((2, 3), device=device).trace() for _ in range(3))
    mask = like(q, [[False, False], [True, True]], sg.bool_)
    out = nn.attention(q, k, v, sg.where(mask, 0.0, -inf) if additive else mask)
    assert out[0].tolist() == [0, 0, 0]
    np.testing.assert_allclose(out[1].detach(), nn.attention(q, k, v)[1].detach(), rtol=1e-6)
    first = sg.gradient(out.square(), (q, k, v), create_graph=True)
    second = sg.gradient(sg.stack(first).square(), (q, k, v))
    assert all(grad.isfinite().all() for grad in (*first, *second))
    assert first[0][0].tolist() == [0, 0, 0]


def test_a_product_with_zeros_has_its_second_derivative(device):
    hessian_row = sg.grad(lambda x: sg.grad(sg.prod)(x)[0])
    assert hessian_row(sg.tensor([0.0, 0, 3], device=device)).tolist() == [0, 3, 0]


def test_allclose(device):
    x = sg.tensor([1.0, -np.inf], device=device)
    assert sg.allclose(x, x * (1 + 1e-6)) is True
    assert not any([x.allclose(x * 1.01), x.allclose(x.abs()), (x * np.nan).allclose(x * np.nan)])
