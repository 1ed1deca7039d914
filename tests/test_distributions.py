"""The formulas, shapes, tapes and errors of the distributions. `test_sampling.py` has the draws."""

import functools
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import shapegrad as sg
from shapegrad import nn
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
    kl_divergence,
)

INF, NAN = math.inf, math.nan


def wide(x, device=None):
    return sg.tensor(x, dtype=sg.f64, device=device)


def spd(x):
    """A positive definite matrix for each vector."""
    outer = x[..., None] * x[..., None, :]
    return outer + (outer * 0 + 1).tril().triu()


# From a tensor of any values, whose last axis is the event's or the classes' where there is one.
# `d` is our module or PyTorch's.
RECIPES = {
    "Normal": lambda x, d: d.Normal(x, x.exp()),
    "Uniform": lambda x, d: d.Uniform(-x.exp() - 1, x.square() + 1),
    "Bernoulli": lambda x, d: d.Bernoulli(x.sigmoid()),
    "Bernoulli of logits": lambda x, d: d.Bernoulli(logits=x),
    "Categorical": lambda x, d: d.Categorical(x.exp()),
    "Categorical of logits": lambda x, d: d.Categorical(logits=x),
    "Poisson": lambda x, d: d.Poisson(x.exp()),
    "Gamma": lambda x, d: d.Gamma(x.exp(), x.square() + 1),
    "Beta": lambda x, d: d.Beta(x.exp(), x.square() + 1),
    "Dirichlet": lambda x, d: d.Dirichlet(x.exp()),
    "covariance": lambda x, d: d.MultivariateNormal(x, spd(x)),
    "precision": lambda x, d: d.MultivariateNormal(x, None, spd(x)),
    "factor": lambda x, d: d.MultivariateNormal(x, None, None, spd(x).tril() * 0.5),
}
FAMILIES = {name: functools.partial(make, d=sg.distributions) for name, make in RECIPES.items()}
every_family = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)

COVARIANCE = np.array([[2.0, 0.6], [0.6, 1.0]])
TWINS = [
    (lambda t: Normal(t(1), 2), stats.norm(1, 2), [-40, 0.5]),
    (lambda t: Uniform(-1, t(3)), stats.uniform(-1, 4), [-1, 2.5]),
    (lambda t: Bernoulli(t(0.3)), stats.bernoulli(0.3), [0, 1]),
    (lambda t: Bernoulli(logits=t(math.log(3))), stats.bernoulli(0.75), [0, 1]),
    (lambda t: Poisson(t(3.5)), stats.poisson(3.5), [0, 40]),
    (lambda t: Poisson(t(49.0)), stats.poisson(49), [49]),
    (lambda t: Poisson(t(51.0)), stats.poisson(51), [0]),
    (lambda t: Gamma(t(1e-3), 4), stats.gamma(1e-3, scale=0.25), [1e-200, 2]),
    (lambda t: Gamma(1, t(4)), stats.gamma(1, scale=0.25), [0, 2]),
    (lambda t: Gamma(t(1e6), 1e6), stats.gamma(1e6, scale=1e-6), [1, 1.003]),
    (lambda t: Beta(t(0.5), 1), stats.beta(0.5, 1), [0, 1e-30, 1]),
    (lambda t: Beta(t(1e5), 2e5), stats.beta(1e5, 2e5), [0.333]),
    (lambda t: Dirichlet(t([0.5, 1, 4])), stats.dirichlet([0.5, 1, 4]), [0.25, 0, 0.75]),
    *(
        (
            lambda t, name=name, x=x: MultivariateNormal(t([1, 2]), **{name: t(x)}),
            stats.multivariate_normal([1, 2], COVARIANCE),
            [[0, 0], [3, -1]],
        )
        for name, x in {
            "covariance_matrix": COVARIANCE,
            "precision_matrix": np.linalg.inv(COVARIANCE),
            "scale_tril": np.linalg.cholesky(COVARIANCE),
        }.items()
    ),
]


@pytest.mark.parametrize(("make", "twin", "values"), TWINS)
def test_densities_entropies_and_moments_are_scipys(make, twin, values, device):
    ours = make(lambda x: wide(x, device))
    log_prob = getattr(twin, "logpmf", None) or twin.logpdf
    has_cov = isinstance(ours, MultivariateNormal)
    mean, variance = (twin.mean, np.diag(twin.cov)) if has_cov else (twin.mean(), twin.var())
    for found, expected in [
        (ours.log_prob(wide(values, device)), log_prob(values)),
        (ours.entropy(), twin.entropy()),
        (ours.mean, mean),
        (ours.variance, variance),
        (ours.stddev, np.sqrt(variance)),
    ]:
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-8)
    if has_cov:
        np.testing.assert_allclose(ours.covariance_matrix.numpy(), COVARIANCE)
        np.testing.assert_allclose(ours.precision_matrix.numpy(), np.linalg.inv(COVARIANCE))


def test_large_parameters_lose_no_digits_in_f32():
    for ours, value, expected in [
        (Gamma(1e6, 1e6), 1.0, stats.gamma(1e6, scale=1e-6).logpdf(1)),
        (Beta(1e6, 1e6), 0.5, stats.beta(1e6, 1e6).logpdf(0.5)),
        (Poisson(1e7), 1e7, stats.poisson(1e7).logpmf(1e7)),
    ]:
        assert ours.log_prob(value).item() == pytest.approx(expected, rel=1e-6)


PAIRS = {name: (make, make) for name, make in FAMILIES.items()}
PAIRS["Uniform"] = FAMILIES["Uniform"], lambda x: Uniform(x - 20, x + 20)
PAIRS |= {f"{x}, Normal": (FAMILIES[x], FAMILIES["Normal"]) for x in ("Beta", "Gamma", "Uniform")}
PAIRS["Beta, Uniform"] = FAMILIES["Beta"], FAMILIES["Uniform"]
PAIRS["both forms"] = FAMILIES["Bernoulli"], FAMILIES["Bernoulli of logits"]


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_a_divergence_is_the_mean_log_ratio(pair):
    p, q = pair[0](sg.randn((2, 3), sg.f64) * 0.5), pair[1](sg.randn((3,), sg.f64) * 0.5)
    x = p.sample((4000,))
    ratios = (p.log_prob(x) - q.log_prob(x)).numpy()
    error = abs(kl_divergence(p, q).numpy() - ratios.mean(0))
    assert (error <= 4.5 * ratios.std(0) / math.sqrt(4000) + 1e-12).all()


@pytest.mark.torch
@every_family
@pytest.mark.parametrize("shape", [(3,), (2, 4, 3)])
def test_values_and_gradients_are_pytorchs(make, shape, device):
    import torch

    twin, x = functools.partial(make, d=torch.distributions), sg.randn(shape, sg.f64, device)
    value, other = make(x).sample((2,)), x.abs() + 0.5
    names = ["mean", "variance", "stddev", "probs", "logits"]
    names += ["scale_tril", "covariance_matrix", "precision_matrix"]
    uses = [lambda d, *_, name=name: getattr(d, name) for name in names if hasattr(make(x), name)]
    uses += [lambda d, q, kl, v: d.log_prob(v), lambda d, q, kl, v: kl(d, q)]
    uses += [lambda d, *_: d.entropy()] * (make is not FAMILIES["Poisson"])  # PyTorch has none
    for use in uses:
        leaf, given = torch.tensor(x.numpy(), requires_grad=True), torch.tensor(other.numpy())
        kl = torch.distributions.kl_divergence
        theirs = use(twin(leaf), twin(given), kl, torch.tensor(value.numpy()))
        ours = use(make(x.trace()), make(other), kl_divergence, value)
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach(), 1e-9, 1e-12)
        if theirs.requires_grad:
            weights = sg.randn_like(ours)
            (expected,) = torch.autograd.grad(theirs, leaf, torch.tensor(weights.numpy()))
            found = (ours * weights).sum().backward()[x]
            np.testing.assert_allclose(found.numpy(), expected, 1e-7, 1e-9)


@every_family
@pytest.mark.parametrize(("batch", "leading"), [((), ()), ((1, 2), (4, 1)), ((0,), 2), ((2,), 0)])
def test_shapes_and_tapes(make, batch, leading):
    d = make(sg.randn((*batch, 3)).trace())
    own = (*batch, 3)[: len(d.batch_shape)]
    assert d.batch_shape == own
    assert d.event_shape == (3,) * isinstance(d, Dirichlet | MultivariateNormal)
    x = d.sample(leading)
    leading = leading if isinstance(leading, tuple) else (leading,)
    assert (x.shape, type(x.tape)) == ((*leading, *own, *d.event_shape), sg.NoneTape)
    results = [(d.log_prob(x), leading + own), (d.entropy(), own), (kl_divergence(d, d), own)]
    results += [(y, own + d.event_shape) for y in (d.mean, d.variance, d.stddev)]
    results += [(d.rsample(leading), x.shape)] if d.has_rsample else []
    for y, shape in results:
        assert (y.shape, y.dtype, type(y.tape)) == (shape, sg.f32, sg.OwnedTape)


@every_family
def test_a_compiled_step_is_replayed_with_the_draws_of_eager_code(make):
    def step(x):
        d = make(x.trace())
        drawn = d.rsample() if d.has_rsample else d.sample()
        return drawn.detach(), (d.log_prob(drawn).sum() + d.entropy().sum()).backward()[x]

    x, compiled, runs = sg.randn((4, 3)), sg.compile(step), []
    for f in (step, compiled):
        sg.seed(1)
        runs.append([[y.numpy() for y in f(x)] for _ in range(3)])
    for eager, replayed in zip(*runs, strict=True):
        for a, b in zip(eager, replayed, strict=True):
            np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-5)
    assert compiled.explain(x).splitlines()[-1].startswith("It is replayed")


def test_numbers_take_the_dtype_and_device_that_they_meet(device):
    prior, x = Normal(0.1, 1), wide([0.1], device)
    assert prior.log_prob(x).tolist() == [-math.log(math.tau) / 2]
    assert kl_divergence(Normal(x, 1), prior).tolist() == [0]
    assert prior.sample().dtype is sg.f32
    assert Poisson(2).log_prob(sg.tensor([0], device=device)).tolist() == [-2]


def test_parameters_alone_are_remembered_and_one_traced_tensor_traces_all():
    loc, raw = nn.Parameter(sg.zeros((3,))), nn.Parameter(sg.zeros((3,)))
    q, data = Normal(loc, raw.exp()), sg.ones((3,))
    loss = (q.rsample((2,)) * data.trace()).sum() + kl_divergence(q, Normal(0, 1)).sum()
    assert len(loss.backward(wrt=[loc, raw])) == 2
    assert raw in Gamma(raw.exp(), data).log_prob(data.trace()).sum().backward()
    assert not nn.Linear(3, 1)(Normal(0, 1).rsample((3,))).requires_grad
    with pytest.raises(sg.TapeError, match="off the tape"):
        q.log_prob(data).trace()


def test_a_distribution_follows_its_parameter_when_compiled_too():
    logits = nn.Parameter(sg.tensor([0.0, -INF]))
    policy = Categorical(logits=logits)

    def step():
        action = policy.sample()
        return action, policy.log_prob(action.trace()).requires_grad

    for f in (step, sg.compile(step)):
        for row in ([0.0, -INF], [-INF, 0.0]):
            logits.assign(sg.tensor(row))
            assert f()[0].item() == row.index(0)
        for logits.requires_grad in (False, True):
            assert f()[1] is logits.requires_grad
        logits.assign(sg.tensor([NAN, 0.0]))
        with pytest.raises(ValueError, match="Categorical: logits must be finite or -inf"):
            f()


@pytest.mark.parametrize(
    ("make", "values", "entropy"),
    [
        (lambda x: Categorical(logits=x), [0, -INF, 0], math.log(2)),
        (Categorical, [2, 0, 2], math.log(2)),
        (lambda x: Bernoulli(logits=x), [INF, -INF, 200], 0),
        (Bernoulli, [1, 0], 0),
        (Poisson, [0], 0),
    ],
)
def test_what_is_ruled_out_gives_no_nan(make, values, entropy, device):
    x = sg.tensor(values, dtype=sg.f32, device=device)
    d = make(x.trace())
    with sg.detect_anomaly():
        results = d.entropy(), d.log_prob(d.sample()), kl_divergence(d, d)
    for y, expected in zip(results, (entropy, -entropy, 0), strict=True):
        np.testing.assert_allclose(y.detach().numpy(), expected, atol=1e-6)
        assert not (y * 3).sum().backward(retain=True)[x].isnan().any()


def test_what_is_ruled_out_is_infinitely_unlikely():
    sure, even = Categorical(sg.tensor([1.0, 0.0])), Categorical(sg.ones((2,)))
    assert sure.log_prob(1).item() == Poisson(0).log_prob(1).item() == -INF
    assert Uniform(0, 1).log_prob(1).item() == Normal(0, 1).log_prob(INF).item() == -INF
    for p, q in [(even, sure), (Bernoulli(0.5), Bernoulli(1)), (Uniform(0, 2), Uniform(0, 1))]:
        assert kl_divergence(p, q).item() == INF


def test_without_validation_a_value_outside_the_support_has_no_density():
    values = sg.tensor([-0.5, 0.5, NAN])
    for d in (Uniform(0, 1, False), Gamma(2, 1, False), Beta(2, 2, False), Poisson(1, False)):
        outside, inside, nan = d.log_prob(values).tolist()
        assert (outside, math.isfinite(inside), math.isnan(nan)) == (-INF, True, True)
    assert Bernoulli(0.5, None, False).log_prob(0.3).item() == pytest.approx(-math.log(2))


OUT_OF_RANGE = [
    (lambda x: Normal(x, 1).sample(), NAN, "Normal: loc must be finite, got nan"),
    (lambda x: Normal(0, x).mean, 0, "Normal: scale must be positive and finite, got 0"),
    (lambda x: Normal(0, 1).log_prob(x), NAN, "Normal.log_prob: the value must be a number"),
    (lambda x: Uniform(0, x).sample(), -1, "Uniform: high - low must be positive"),
    (lambda x: Uniform(0, 2).log_prob(x), 3, "high - value must be finite and at least 0, got -1"),
    (lambda x: Bernoulli(x).sample(), 1.5, "probs must be from 0 to 1, got 1.5"),
    (lambda x: Bernoulli(0.5).log_prob(x), 0.5, "the value must be 0 or 1, got 0.5"),
    (lambda x: Categorical(x).sample(), -1, "probs must be finite and at least 0"),
    (lambda x: Categorical(x).sample(), 0, "each sum of probs must be positive"),
    (lambda x: Categorical(logits=x).entropy(), -INF, "a row is all -inf"),
    (lambda x: Categorical(logits=x).log_prob(x.astype(sg.i64)), -1, "one of the 2 classes"),
    (lambda x: Poisson(x).sample(), INF, "rate must be finite"),
    (lambda x: Poisson(1).log_prob(x), 2.5, "must be a whole number"),
    (lambda x: Gamma(x, 1).sample(), -0.5, "concentration must be positive"),
    (lambda x: Beta(1, 1).log_prob(x), 1.1, "the value must be from 0 to 1"),
    (lambda x: Dirichlet(x).log_prob(x / 2), 0.5, "each sum of the value must be 1"),
    (lambda x: MultivariateNormal(x, spd(x) + (spd(x) - 1).triu(1)).mean, 2, "asymmetry"),
    (lambda x: MultivariateNormal(x, scale_tril=spd(x) - 1).mean, 2, "upper triangle"),
    (sg.bernoulli, NAN, "bernoulli: probs must be from 0 to 1, got nan"),
    (lambda x: sg.truncated_normal(0, x), 0, "lower must be below upper"),
]


@pytest.mark.parametrize(("f", "bad", "message"), OUT_OF_RANGE)
def test_a_value_out_of_range_is_an_error_in_a_replay_and_under_vmap_too(f, bad, message):
    good, wrong, compiled = sg.ones((2,)), sg.full((2,), float(bad)), sg.compile(f)
    compiled(good)
    for run in (f, compiled, lambda x: sg.vmap(f)(sg.stack([good, x]))):
        with pytest.raises(ValueError, match=message):
            run(wrong)
    assert compiled.captures == 1


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_the_check_finds_one_element_among_many(dtype, device, threads):
    threads(2)
    rates = np.ones((400, 300))
    rates[-1, 7] = -1e-40
    with pytest.raises(ValueError, match=r"got -[\d.]+e-4\d"):
        Poisson(sg.tensor(rates, dtype=dtype, device=device).T)
    Normal(0, sg.tensor(abs(rates), dtype=dtype, device=device))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("Normal(z((2, 3)), z((4,)))", sg.ShapeError, "Normal: shapes do not broadcast"),
        ("Normal(z((3,)), 1).log_prob(z((3, 1)))", sg.ShapeError, "log_prob: one operand would"),
        ("Normal(z((3,)), z((3,), sg.f64))", sg.DTypeError, "Normal: dtypes differ"),
        ("Normal(z((3,)), 1).log_prob(z((), sg.f64))", sg.DTypeError, "log_prob: dtypes differ"),
        ("Normal(z((3,), sg.i64), 1)", sg.DTypeError, "Normal: needs a Float"),
        ("Normal(z((3,)), z((3,), device=sg.Reference()))", sg.DeviceError, "Normal"),
        ("Normal([0.0], 1)", sg.DTypeError, "Normal: expected a tensor, got list"),
        ("Normal(0, 1).sample((2.0,))", sg.ShapeError, "sample_shape must be a tuple of ints"),
        ("Normal(0, 1).sample((-1,))", sg.ShapeError, "Normal.sample: a size cannot be negative"),
        ("Gamma(1, 1).sample((10**7, 10**7))", MemoryError, "does not fit"),
        ("Normal(0, 1).sample((10**7, 10**7))", MemoryError, "does not fit"),
        ("Bernoulli()", ValueError, "pass exactly one of probs, logits"),
        ("Bernoulli(0.5).rsample()", NotImplementedError, "a discrete draw has no derivative"),
        ("Categorical(logits=z(()))", sg.ShapeError, "Categorical"),
        ("Categorical(logits=z((2, 0)))", sg.ShapeError, "has no class"),
        ("Categorical(logits=z((2,))).log_prob(2)", IndexError, "from 0 to 1, got 2"),
        ("Categorical(logits=z((2,))).log_prob(z(()))", sg.DTypeError, "Categorical.log_prob"),
        ("Dirichlet(z((3,)) + 1).log_prob(z((1,)))", sg.ShapeError, "expected shape \\(3,\\)"),
        ("MultivariateNormal(z((3,)), sg.eye(2))", sg.ShapeError, "a row for each element"),
        ("MultivariateNormal(z((2,)), 2 - sg.eye(2))", ValueError, "not positive definite"),
        ("kl_divergence(Normal(0, 1), Gamma(1, 1))", NotImplementedError, "no formula"),
        ("kl_divergence(z((2,)), z((2,)))", TypeError, "use nn.kl_div"),
        (
            "kl_divergence(Categorical(logits=z((1,))), Categorical(logits=z((3,))))",
            sg.ShapeError,
            "last axes must have one size",
        ),
    ],
)
def test_errors(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, globals() | {"z": sg.zeros})


def test_a_module_does_not_hide_a_parameter_in_a_distribution():
    model = nn.Linear(1, 1)
    model.prior = Normal(model.bias, 1)
    assert type(model.prior.mean) is type(model.prior.loc) is sg.Tensor
    sg.optim.SGD(model, lr=1)
    model.prior = Normal(nn.Parameter(sg.zeros(())), 1)
    with pytest.warns(sg.ShapegradWarning, match="inside a Normal is neither trained nor saved"):
        sg.optim.SGD(model, lr=1)


def test_repr_and_pickle():
    d = pickle.loads(pickle.dumps(Normal(sg.zeros((2, 3)), 2.0)))
    assert repr(d) == "Normal(loc=<f32 (2, 3)>, scale=2.0)"
    assert d.log_prob(d.sample()).shape == (2, 3)
