"""The optimizers whose steps are not elementwise."""

import contextlib
import copy
import importlib
import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim

X = np.random.default_rng(0).standard_normal((20, 3))
SEARCHES = [None, "strong_wolfe"]


def network(device=None):
    sg.seed(0)
    where = {"dtype": sg.f64, "device": device}
    return nn.Sequential(nn.Linear(3, 5, **where), nn.Tanh(), nn.Linear(5, 2, **where))


def loss_of(model):
    x = sg.tensor(X, device=model[0].weight.device)
    return lambda: nn.mse_loss(model(x.trace()), x[:, :2].sin())


def values(model):
    return [x.tolist() for x in model.parameters()]


def matrices(model):
    return [x for x in model.parameters() if x.ndim == 2]


def rosenbrock(w):
    return (1 - w[0]).square() + 100 * (w[1] - w[0].square()).square()


@pytest.mark.parametrize("search", SEARCHES)
def test_lbfgs_finds_the_minimum_of_a_valley(search, device):
    w = nn.Parameter(sg.tensor([-1.2, 1.0], dtype=sg.f64, device=device))
    opt = optim.LBFGS([w], max_iter=100, line_search_fn=search)
    assert opt.step(lambda: rosenbrock(w)).item() == pytest.approx(24.2)
    assert (w.tolist(), opt.steps) == (pytest.approx([1, 1], abs=1e-4), 1)


def test_a_compiled_closure_is_replayed_and_gives_the_same_steps():
    eager, model = network(), network()
    loss = loss_of(model)
    closure = sg.compile(lambda: (value := loss(), value.backward()))
    for own, function in ((eager, loss_of(eager)), (model, closure)):
        optim.LBFGS(own, max_iter=5, line_search_fn="strong_wolfe").step(function)
    np.testing.assert_allclose(model[0].weight, eager[0].weight, rtol=1e-9)
    assert closure.explain().splitlines()[-1].startswith("It is replayed")
    assert closure.captures == 1


MAKERS = {
    "LBFGS": lambda m: optim.LBFGS(m, optim.cosine(1, 9), max_iter=2, history_size=3),
    "Muon": lambda m: optim.Muon([m[0].weight, optim.Group(m[2].weight, 0.1)], optim.cosine(1, 9)),
    "Adagrad": lambda m: optim.Adagrad(m, optim.cosine(1, 9), 0.1, initial_accumulator_value=1),
}


def stepper(model, opt):
    loss = loss_of(model)
    return lambda: opt.step(loss if isinstance(opt, optim.LBFGS) else loss().backward())


@pytest.mark.parametrize("name", MAKERS)
def test_a_run_resumes_bit_for_bit(name, device, tmp_path):
    model = network(device)
    opt = MAKERS[name](model)
    for _ in range(4):
        sg.save(tmp_path / "run", model, opt)
        resumed = network(device)
        sg.load(tmp_path / "run", resumed, other := MAKERS[name](resumed))
        runs = [(resumed, other), copy.deepcopy((model, opt)), (model, opt)]
        for run in runs:
            stepper(*run)()
        assert values(runs[0][0]) == values(runs[1][0]) == values(model)


@pytest.mark.parametrize("name", ["Muon", "Adagrad"])
def test_a_compiled_step_is_replayed(name):
    eager, model = network(), network()
    steps = stepper(eager, MAKERS[name](eager)), sg.compile(stepper(model, MAKERS[name](model)))
    for step in steps * 3:
        step()
    np.testing.assert_allclose(model[0].weight, eager[0].weight, rtol=1e-9)
    assert steps[1].explain().splitlines()[-1].startswith("It is replayed")
    assert steps[1].captures == 1


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError, sg.AnomalyError])
def test_a_step_that_fails_leaves_no_trace(error, search):
    models, calls = [network(), network()], []
    opts = [optim.LBFGS(x, max_iter=4, line_search_fn=search) for x in models]

    def failing():
        calls.append(None)
        if len(calls) > 2 and error is not sg.AnomalyError:
            raise error
        return loss_of(models[0])() * (math.nan if len(calls) > 2 else 1)

    for model, opt in zip(models * 2, opts * 2, strict=True):
        if opt is opts[0] and opt.steps:
            with pytest.raises(error):
                opt.step(failing)
        stepper(model, opt)()
    assert (values(models[0]), opts[0].steps) == (values(models[1]), 2)


@pytest.mark.parametrize("log", [sg.log, lambda w: 2 * sg.linalg.cholesky(w).log()])
def test_the_line_search_retreats_from_where_the_loss_has_no_value(log):
    w = nn.Parameter(sg.tensor([[0.5]], dtype=sg.f64))
    optim.LBFGS([w], line_search_fn="strong_wolfe").step(lambda: (10 * w - log(w)).sum())
    assert w.item() == pytest.approx(0.1, abs=1e-5)


def test_lbfgs_goes_on_after_a_layer_is_frozen():
    model = network()
    opt = optim.LBFGS(model, max_iter=3, line_search_fn="strong_wolfe")
    opt.step(loss_of(model))
    model[2].freeze()
    frozen = values(model[2])
    assert opt.step(loss_of(model)).item() > loss_of(model)().item()
    assert values(model[2]) == frozen


@pytest.mark.parametrize("unused", ["error", "skip"])
def test_a_parameter_that_the_closure_does_not_reach(unused):
    a, b = (nn.Parameter(sg.ones((1,))) for _ in range(2))
    refusal = pytest.raises(sg.TapeError, match="no gradient reached parameter 1")
    with refusal if unused == "error" else contextlib.nullcontext():
        optim.LBFGS([a, b], unused=unused).step(lambda: a.square().sum())
    assert (a.item(), b.item()) == (unused == "error", 1)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (0, 2), (2, 0)])
def test_muon_by_hand(shape, device):
    """Here the iteration converges, so a step is the orthogonal factor of the gradient."""
    grad = np.random.default_rng(0).standard_normal(shape)
    w, grads = nn.Parameter(sg.ones(shape, sg.f64, device)), sg.Gradients()
    grads[w] = sg.tensor(grad, device=device)
    optim.Muon([w], 0.5, ns_coefficients=(15 / 8, -10 / 8, 3 / 8), ns_steps=12).step(grads)
    u, _, vh = np.linalg.svd(grad, full_matrices=False)
    scale = math.sqrt(5 / 3) if shape == (5, 3) else 1
    np.testing.assert_allclose(w.numpy(), 0.95 - 0.5 * scale * u @ vh)


def calls_backward(model):
    loss = loss_of(model)()
    loss.backward()
    return loss


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (optim.Muon, sg.ShapeError, r"parameter 0.bias has shape \(5,\).*second optimizer"),
        (lambda m: optim.Muon(matrices(m), ns_steps=100), ValueError, "ns_steps must be"),
        (lambda m: optim.Muon(matrices(m), adjust_lr_fn="rms"), ValueError, "adjust_lr_fn must"),
        (lambda m: optim.Adagrad(m, lr_decay=-1), ValueError, "lr_decay must be at least 0"),
        (lambda m: optim.LBFGS(optim.Group(m, 0.1)), ValueError, "takes no groups"),
        (lambda m: optim.LBFGS(m, line_search_fn="armijo"), ValueError, "line_search_fn must"),
        (lambda m: optim.LBFGS(m, history_size=0), ValueError, "history_size must be at least 1"),
        (lambda m: optim.LBFGS(m).step(sg.Gradients()), TypeError, "pass a function"),
        (lambda m: optim.LBFGS(m).step(lambda: 1.0), TypeError, "the closure gave float"),
        (lambda m: optim.LBFGS(m).step(lambda: calls_backward(m)), sg.TapeError, "without calling"),
        (
            lambda m: optim.LBFGS(m).step(sg.compile(loss_of(m))),
            sg.TapeError,
            "a compiled one must",
        ),
        (lambda m: sg.compile(stepper(m, optim.LBFGS(m)))(), sg.CompileError, "only the closure"),
    ],
)
def test_mistakes_change_nothing(act, error, message):
    model = network()
    with pytest.raises(error, match=message):
        act(model)
    assert values(model) == values(network())


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


def twin_of(model, torch):
    layers = torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2)
    twin, x = torch.nn.Sequential(*layers).double(), torch.tensor(X)
    twin.load_state_dict({k: torch.tensor(w.numpy()) for k, w in model.state_dict().items()})

    def closure():
        twin.zero_grad()
        loss = torch.nn.functional.mse_loss(twin(x), x[:, :2].sin())
        loss.backward()
        return loss.detach()

    return twin, closure


@pytest.mark.torch
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.5, "max_iter": 6},
        {"max_iter": 1},
        {"lr": 0.001, "max_iter": 4, "max_eval": 9},
        {"lr": 1.9, "max_iter": 5, "max_eval": 4, "history_size": 2},
        {"max_iter": 6, "tolerance_change": 2e-3},
        {"max_iter": 6, "tolerance_grad": 2e-2},
    ],
)
def test_lbfgs_follows_pytorch(options, search, torch):
    model = network()
    twin, closure = twin_of(model, torch)
    theirs = torch.optim.LBFGS(twin.parameters(), line_search_fn=search, **options)
    ours = optim.LBFGS(model, line_search_fn=search, **options)
    for _ in range(5):
        assert ours.step(loss_of(model)).item() == pytest.approx(theirs.step(closure).item())
        np.testing.assert_allclose(model[0].weight, twin[0].weight.detach(), rtol=1e-6)


@pytest.mark.torch
@pytest.mark.parametrize(
    "options",
    [{}, {"nesterov": False, "momentum": 0.5, "ns_steps": 3, "adjust_lr_fn": "match_rms_adamw"}],
)
@pytest.mark.parametrize("rounds", [True, False], ids=["in bf16", "in f64"])
def test_muon_follows_pytorch(options, rounds, torch, monkeypatch):
    if not rounds:
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    model = network()
    twin, closure = twin_of(model, torch)
    theirs = torch.optim.Muon(matrices(twin), 0.01, **options)
    step = stepper(model, optim.Muon(matrices(model), 0.01, **options))
    for _ in range(10):
        theirs.step(closure)
        step()
    for ours, expected in zip(matrices(model), matrices(twin), strict=True):
        np.testing.assert_allclose(ours, expected.detach(), atol=3e-3 if rounds else 1e-12, rtol=0)
