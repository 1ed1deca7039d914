"""Huge, tiny and infinite values, where the result is ordinary and a step on the way is not."""

import numpy as np
import pytest
from harness import with_gradients

import shapegrad as sg
from shapegrad import nn, optim

inf, nan = np.inf, np.nan
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# Powers of two, by which scaling is exact. The elements that are scaled lie within (-4, 4).
EXPONENTS = {np.float32: [125, 83, 63, -70, -110], np.float64: [1021, 700, 511, -530, -1000]}


def assert_close(actual, expected):
    assert np.isfinite(expected).all()
    tolerance = 200 * np.finfo(actual.dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def standardised(x, g, axes, centres):
    """The result of a normalisation and its gradient, in NumPy."""
    x, g = (y - y.mean(axes, keepdims=True) * centres for y in (x, g))
    deviation = np.sqrt((x * x).mean(axes, keepdims=True))
    y = x / deviation
    return y, (g - y * (g * y).mean(axes, keepdims=True)) / deviation


NORMS = {
    "rms_norm": (lambda x: nn.rms_norm(x, 37, eps=0), 2, False),
    "layer_norm": (lambda x: nn.layer_norm(x, 37, eps=0), 2, True),
    "batch_norm": (lambda x: nn.batch_norm(x, None, None, training=True, eps=0), (0, 2), True),
    "group_norm": (lambda x: nn.GroupNorm(1, 4, 0, False)(x), (1, 2), True),
}


@both_dtypes
@pytest.mark.parametrize("name", NORMS)
def test_a_normalisation_does_not_depend_on_the_scale(name, dtype, every_way):
    f, axes, centres = NORMS[name]
    exponents = np.reshape(EXPONENTS[dtype], (1, 5, 1) if name == "batch_norm" else (5, 1, 1))
    shape = (4, 5, 37) if name == "batch_norm" else (5, 4, 37)
    x, g = np.random.default_rng(0).uniform(-2, 4, (2, *shape)).astype(dtype)
    wanted, gradient = standardised(x.astype(float), g.astype(float), axes, centres)
    for out, grad in every_way(with_gradients(f), g, np.ldexp(x, exponents)):
        assert_close(out, wanted)
        assert_close(np.ldexp(grad, exponents), gradient)


@both_dtypes
def test_eps_counts_at_every_scale(dtype, every_way):
    largest = np.finfo(dtype).max
    x = np.array([[largest] * 3, [1e25] * 3, [1e-30, 0, -1e-30], [largest, 0, -largest]], dtype)
    g = np.broadcast_to(np.array([1, -2, 1], dtype), x.shape)
    for out, grad in every_way(with_gradients(lambda x: nn.layer_norm(x, 3, eps=1e-4)), g, x):
        expected = np.outer([0, 0, 1e-28, 1.5**0.5], [1, 0, -1])
        np.testing.assert_allclose(out, expected, rtol=1e-6, atol=1e-35)
        assert_close(grad[:3], g[:3] * 100)


def test_running_statistics_are_those_of_the_unscaled_batch(device):
    x = np.random.default_rng(0).uniform(1e19, 3e19, (500, 2)).astype(np.float32)
    layer = nn.BatchNorm1d(2, momentum=1, device=device)
    layer(sg.tensor(x, device=device))
    assert_close(layer.running_mean.numpy(), x.mean(0, float))
    assert_close(layer.running_var.numpy(), x.var(0, float, ddof=1))


@both_dtypes
@pytest.mark.parametrize("length", [2, 1500])
@pytest.mark.parametrize("name", ["std", "norm"])
def test_a_root_scales_with_its_input(name, length, dtype, every_way):
    exponents = np.array([*EXPONENTS[dtype], 0]) - np.array([6 * (name == "norm"), 0, 0, 0, 0, 0])
    x = np.random.default_rng(0).uniform(-3.9, 3.9, (length, 6)).astype(dtype)
    deviations = x.astype(float) - x.mean(0, float) * (name == "std")
    count = length if name == "std" else 1
    root = np.sqrt((deviations**2).sum(0) / count)
    for f in (lambda x: getattr(x, name)(0), lambda x: getattr(x.T.copy(), name)(1)):
        for out, grad in every_way(with_gradients(f), np.ones(6, dtype), np.ldexp(x, exponents)):
            assert_close(np.ldexp(out, -exponents), root)
            assert_close(grad, deviations / root / count)


@both_dtypes
@pytest.mark.parametrize("length", [100, 1500])
def test_a_variance_that_fits_though_its_sum_does_not(length, dtype, every_way):
    exponent = EXPONENTS[dtype][2]
    x = np.random.default_rng(0).uniform(-2, 2, length).astype(dtype)
    for out, grad in every_way(with_gradients(sg.var), dtype(1), np.ldexp(x, exponent)):
        assert_close(np.ldexp(out, -2 * exponent), x.var(dtype=float))
        assert_close(np.ldexp(grad, -exponent), 2 * (x - x.mean(dtype=float)) / length)


@both_dtypes
@pytest.mark.parametrize("length", [4, 1500])
def test_a_huge_constant_has_no_spread(length, dtype, every_way):
    x = np.full(length, np.finfo(dtype).max / 3, dtype)
    for found in every_way(with_gradients(lambda x: x.std() + x.var()), dtype(1), x):
        assert not any(x.any() for x in found)


@both_dtypes
def test_clipping_the_norm_of_gradients(dtype, device, every_way):
    weights = [nn.Parameter(sg.tensor(np.zeros(1500, dtype), device=device)) for _ in range(2)]
    unit = np.random.default_rng(0).uniform(-4, 4, (2, 1500)).astype(dtype)
    length = np.linalg.norm(unit.astype(float))

    def clipped(x):
        grads = sum((w * row.trace()).sum() for w, row in zip(weights, x, strict=True)).backward()
        return [grads.clip_norm(8), sg.stack([grads[w] for w in weights])]

    for exponent in [125 if dtype is np.float32 else 1000, *EXPONENTS[dtype][1:]]:
        for before, after in every_way(clipped, np.ldexp(unit, exponent)):
            assert_close(after, unit * (8 / length) if exponent > 0 else np.ldexp(unit, exponent))
            if exponent == 125:  # the norm itself is beyond f32
                assert before == inf
            else:
                assert_close(np.ldexp(before, -exponent), length)


@both_dtypes
def test_rmse_loss(dtype, every_way):
    for exponent in EXPONENTS[dtype]:
        a, b = np.ldexp(np.array([[1, 3.5], [0.5, 0]], dtype), exponent)
        for out, of_a, _ in every_way(with_gradients(nn.rmse_loss), dtype(1), a, b):
            assert_close(np.ldexp(out, -exponent), 2.5)
            assert_close(of_a, [0.1, 0.7])


@both_dtypes
@pytest.mark.parametrize(
    ("source", "values", "slopes"),
    [
        *((f"x.{name}()", [0, inf], [0, 1]) for name in ("silu", "gelu", "softplus", "relu")),
        ("x.gelu('tanh')", [0, inf], [0, 1]),
        ("x.leaky_relu(0)", [0, inf], [0, 1]),
        ("x.leaky_relu(0.5)", [-inf, inf], [0.5, 1]),
        ("x.prelu(sg.zeros((), x.dtype, x.device))", [0, inf], [0, 1]),
        ("x.sigmoid()", [0, 1], [0, 0]),
        ("x.tanh()", [-1, 1], [0, 0]),
    ],
)
def test_an_activation_has_its_limits(source, values, slopes, dtype, every_way):
    def derivatives(x):
        x = x.trace()
        out = eval(source, {"sg": sg, "x": x})
        recorded = sg.gradient(out, x, create_graph=True)
        return [out, sg.gradient(out, x, retain=True), recorded, sg.gradient(recorded, x)]

    for out, *found in every_way(derivatives, np.array([-inf, inf, nan], dtype)):
        np.testing.assert_array_equal(out, [*values, nan])
        np.testing.assert_array_equal(np.array(found)[:, :2], [slopes, slopes, [0, 0]])


@pytest.mark.parametrize(("dtype", "steps"), [(sg.f32, 200), (sg.f64, 400)])
def test_centered_rmsprop_under_a_constant_gradient(dtype, steps, device):
    huge = 1e25 if dtype is sg.f32 else 1e200
    gradient = sg.tensor([*np.linspace(0.1, 3, 40), huge], dtype=dtype, device=device)
    weight = nn.Parameter(sg.zeros_like(gradient))
    opt = optim.RMSprop([weight], alpha=0.9, centered=True)
    for _ in range(steps):
        grads = sg.Gradients()
        grads[weight] = gradient
        opt.step(grads)
    assert weight.isfinite().all()
    assert (weight[:-1] < 0).all()
