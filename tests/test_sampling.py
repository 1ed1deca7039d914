"""Random draws against SciPy's distributions, and the derivatives of reparameterised ones."""

import math

import numpy as np
import pytest
from scipy import special, stats
from test_distributions import every_family, wide

import shapegrad as sg
from shapegrad.distributions import (
    Bernoulli,
    Beta,
    Categorical,
    Dirichlet,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
    Uniform,
)

INF = math.inf
LEVEL = 1e-4  # the chance that one right sampler fails under another seed
every_size = pytest.mark.parametrize("n", [20_000, pytest.param(4_000_000, marks=pytest.mark.slow)])


def assert_fits(x, twin):
    """A chi-squared test, in bins that narrow towards both tails."""
    tail = np.geomspace(10 / len(x), 0.5, 12)
    edges = np.unique(np.concatenate([twin.ppf(tail), twin.isf(tail[:-1])]).astype(x.dtype))
    limits = np.finfo(np.float32 if x.dtype == np.float32 else float)
    is_clamped = (edges != 0) & (abs(edges) <= limits.tiny) | (abs(edges - 1) < 1e3 * limits.eps)
    if isinstance(twin.dist, stats.rv_continuous):
        edges = edges[~is_clamped & ((edges != 0) | (twin.support()[0] < 0))]
    counts = np.bincount(np.searchsorted(edges, x), minlength=len(edges) + 1)
    expected = np.diff([0, *twin.cdf(edges.astype(float)), 1]) * len(x)
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > LEVEL


def whitened(n):
    covariance = np.array([[2, -1.2], [-1.2, 1]])
    x = MultivariateNormal(wide([1, 2]), wide(covariance)).sample((n,)).numpy() - [1, 2]
    return (x @ np.linalg.inv(covariance) * x).sum(-1)


def pair_of_noise(n):
    """The two numbers of a pair come from one word, and must still be independent."""
    return Normal(0, 1).sample((n, 2)).square().sum(-1)


SAMPLERS = {
    "normal": (Normal(1, 2).sample, stats.norm(1, 2)),
    "normal in f64": (Normal(wide(0), 2).rsample, stats.norm(0, 2)),
    "normal pairs": (pair_of_noise, stats.chi2(2)),
    "multivariate normal": (whitened, stats.chi2(2)),
    "uniform": (Uniform(wide(-1), 3).sample, stats.uniform(-1, 4)),
    "bernoulli": (Bernoulli(logits=-5).sample, stats.bernoulli(special.expit(-5))),
    "sg.bernoulli": (lambda n: sg.bernoulli(0.9, n), stats.bernoulli(0.9)),
    "categorical": (
        Categorical(wide(stats.binom(20, 0.3).pmf(range(21)))).sample,
        stats.binom(20, 0.3),
    ),
    "categorical rows": (
        lambda n: Categorical(logits=sg.zeros((n, 3))).sample(),
        stats.randint(0, 3),
    ),
    **{f"poisson {x}": (Poisson(wide(x)).sample, stats.poisson(x)) for x in (1e-3, 4, 30, 1e6)},
    "poisson 1e20": (Poisson(wide(1e20)).sample, stats.norm(1e20, 1e10)),
    **{
        f"gamma {x}": (Gamma(wide(x), 2).sample, stats.gamma(x, scale=0.5))
        for x in (1e-3, 0.3, 4, 1e6)
    },
    "gamma in f32": (Gamma(0.05, 1).rsample, stats.gamma(0.05)),
    **{
        f"beta {a} {b}": (Beta(wide(a), b).sample, stats.beta(a, b))
        for a, b in [(1e-3, 2e-3), (0.5, 3), (2, 1e6), (1e6, 1e6)]
    },
    **{
        f"dirichlet {x}": (
            lambda n, x=x: Dirichlet(wide([x, 2 * x, 3 * x])).sample(n)[:, 1],
            stats.beta(2 * x, 4 * x),
        )
        for x in (1e-3, 1.5)
    },
    **{
        f"truncated {a} {b}": (
            lambda n, a=a, b=b: sg.truncated_normal(a, b, n, sg.f64),
            stats.truncnorm(a, b),
        )
        for a, b in [(-2, 2), (-1, 1.2), (8, 9), (-INF, -30), (0, INF), (3, 3.0001), (-INF, 0.5)]
    },
}


@every_size
@pytest.mark.parametrize(("draw", "twin"), SAMPLERS.values(), ids=SAMPLERS)
def test_draws_follow_their_distribution(draw, twin, n):
    x = np.asarray(draw(n))
    low, high = twin.support()
    assert ((low <= x) & (x <= high)).all()
    assert_fits(x, twin)


def test_the_test_rejects_a_tail_that_is_cut():
    with pytest.raises(AssertionError):
        assert_fits(sg.truncated_normal(-3, 3, 20_000).numpy(), stats.norm())


def test_every_permutation_is_as_likely():
    orders = sg.vmap(lambda _: sg.randperm(4))(sg.zeros((6000,))).numpy()
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(found) == range(4)).all()
    assert len(found) == 24
    assert stats.chisquare(counts).pvalue > LEVEL
    assert sg.randperm(0).shape == (0,)
    with pytest.raises(sg.DTypeError, match="randperm: 299 does not fit in u8"):
        sg.randperm(300, sg.u8)


def test_each_element_has_its_own_bounds_and_rounds_to_inside_them():
    lower, upper = sg.tensor([-INF, 1e30, -1e-30, -9]), sg.tensor([INF, INF, 1e-30, -8])
    x = sg.truncated_normal(lower, upper, (500, 4))
    assert ((lower <= x) & (x <= upper) & x.isfinite()).all()
    narrow = sg.truncated_normal(0.1 - 1e-8, 0.1, 100).numpy().astype(float)
    assert ((narrow >= 0.1 - 1e-8) & (narrow <= 0.1)).all()


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_extreme_parameters_give_draws_inside_the_support_and_finite_gradients(dtype):
    a = sg.tensor([1e-12, 1e-3, 1, 1e6, 1e15, 1e30], dtype=dtype)
    column, row = a.trace()[:, None], a.trace()[None]
    pairs = sg.stack([column + 0 * row, 0 * column + row], -1)
    for d in (Gamma(a.trace(), 1), Beta(column, row), Dirichlet(pairs)):
        x = d.rsample((20,))
        assert d.log_prob(x).isfinite().all()
        assert x.log().sum().backward(retain=True)[a].isfinite().all()
    assert (Uniform(sg.tensor(1e7), 1e7 + 1).sample((100,)) == 1e7).all()


DRAWS = {
    "randperm": lambda x, **rng: sg.randperm(40, device=x.device, **rng),
    "bernoulli": lambda x, **rng: sg.bernoulli(x.sigmoid(), (9, *x.shape), **rng),
    "truncated_normal": lambda x, **rng: sg.truncated_normal(x, 9, **rng),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_function_draws_alike_everywhere_and_anew_each_time(draw, device):
    x, compiled = sg.zeros((7,), device=device), sg.compile(draw)
    rng = sg.Rng(0)  # the stream of `sg.seed(0)`
    expected = [draw(x.to(sg.Cpu()), rng=rng).tolist() for _ in range(3)]
    assert [compiled(x).tolist() for _ in range(3)] == expected
    assert (compiled.captures, len({*map(repr, expected)})) == (1, 3)
    first, second = sg.vmap(draw)(sg.stack([x, x])).tolist()
    assert first != second


@every_family
def test_a_distribution_draws_alike_everywhere_and_anew_for_each_example(make, device):
    x = sg.tensor([0.0, 0.5, -0.25])
    here, there = (make(y).sample((21,), rng=sg.Rng(1)).numpy() for y in (x, x.to(device)))
    np.testing.assert_allclose(here, there, rtol=1e-5, atol=1e-6)
    for axes in (0, None):
        mapped = sg.vmap(lambda x, _: make(x).sample((21,)), (axes, 0))
        both = sg.stack([x, x]).to(device)
        first, second = mapped(both if axes == 0 else both[0], both).tolist()
        assert first != second


def test_large_draws_depend_on_neither_the_device_nor_the_threads(isa, threads):
    def draws(device):
        zeros, rng = sg.zeros((5001, 5), device=device), sg.Rng(2)
        noise = Normal(zeros, 1).sample(rng=rng)
        return [noise, *(noise.abs().multinomial(n, n == 9, rng=rng) for n in (1, 2, 9))]

    expected = draws(sg.Reference())
    for count in (1, 3):
        threads(count)
        for found, wanted in zip(draws(sg.Cpu()), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


# Each is a distribution of one parameter, and its quantile function.
QUANTILES = {
    "gamma": (lambda t: Gamma(t, 2), lambda t: stats.gamma(t, scale=0.5)),
    "beta in a": (lambda t: Beta(t, 2.5), lambda t: stats.beta(t, 2.5)),
    "beta in b": (lambda t: Beta(0.7, t), lambda t: stats.beta(0.7, t)),
    "beta in both": (lambda t: Beta(t, 3 * t), lambda t: stats.beta(t, 3 * t)),
}


@pytest.mark.parametrize(("make", "twin"), QUANTILES.values(), ids=QUANTILES)
def test_a_draw_moves_with_its_parameter_so_as_to_keep_its_quantile(make, twin, device):
    values = np.tile([0.3, 1, 7, 300, 1e4], (12, 1))
    t, ones = wide(values, device), wide(np.ones_like(values), device)

    def draw(t):
        return make(t).rsample(rng=sg.Rng(3))

    def slope(t):
        return sg.grad(lambda t: draw(t).sum())(t)

    quantiles, step = twin(values).cdf(draw(t).numpy()), values * 2e-4
    behind, here, ahead = (twin(values + by * step).ppf(quantiles) for by in (-1, 0, 1))
    first, second = (ahead - behind) / (2 * step), (ahead - 2 * here + behind) / step**2
    for found in (slope(t), sg.jvp(draw, [t], [ones])[1]):
        np.testing.assert_allclose(found * t, first * values, rtol=1e-5, atol=1e-8)
    for found in (sg.jvp(slope, [t], [ones])[1], sg.grad(lambda t: slope(t).sum())(t)):
        scale = values**2 / here
        np.testing.assert_allclose(found.numpy() * scale, second * scale, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("make", [x for x, _ in QUANTILES.values()], ids=QUANTILES)
def test_slopes_in_f32_are_those_in_f64(make):
    values = np.tile([0.25, 1, 7, 300, 1e4], (40, 1))
    slope = sg.grad(lambda t: make(t).rsample(rng=sg.Rng(3)).sum())
    narrow, exact = (slope(sg.tensor(values, dtype=x)).numpy() for x in (sg.f32, sg.f64))
    np.testing.assert_allclose(narrow * values, exact * values, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("n", [1500, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("size", [0.02, 2, 1e6])
@pytest.mark.parametrize(
    "make",
    [lambda a: Gamma(a[0], a[1]), lambda a: Beta(a[0], a[1]), Dirichlet],
    ids=["Gamma", "Beta", "Dirichlet"],
)
def test_gradients_of_draws_are_unbiased(make, size, n):
    def estimate(a):
        return make(a).rsample().square().flatten()[0]

    def exact(a):
        return (make(a).variance + make(a).mean.square()).flatten()[0]

    a = wide([1, 2, 0.5]) * size
    each = sg.vmap(sg.grad(estimate))(a.broadcast_to((n, 3))).numpy()
    assert (abs(each.mean(0) - sg.grad(exact)(a).numpy()) <= 4.5 * each.std(0) / n**0.5).all()


@pytest.mark.parametrize("make", [lambda x: Normal(x[0], x[1]), lambda x: Uniform(x[0], x[1])])
def test_a_draw_is_affine_in_a_location_and_a_scale(make):
    def draw(x):
        return make(x).rsample((4,), rng=sg.Rng(0))

    x = wide([0.5, 2])
    np.testing.assert_allclose(sg.jacobian(draw)(x) @ x, make(x).sample((4,), rng=sg.Rng(0)))


def test_an_unchecked_rate_of_nan_draws_nan():
    rates = sg.tensor([math.nan, 0.0])
    drawn = sg.distributions.Poisson(rates, validate_args=False).sample()
    np.testing.assert_array_equal(drawn, rates)
