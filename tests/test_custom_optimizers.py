"""An optimizer that is written in tensor operations acts like a built-in one."""

import copy

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim

WAYS = pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])


class OwnAdamW(optim.Optimizer):
    def __init__(self, params, lr, betas=(0.9, 0.999)):
        super().__init__(params, lr, weight_decay=0.01, unused="error")
        self.betas = betas

    def initial_state(self, weight):
        return dict.fromkeys(["first", "second"], sg.zeros_like(weight))

    def update(self, weight, grad, state, step):
        beta1, beta2 = self.betas
        state["first"] = beta1 * state["first"] + (1 - beta1) * grad
        state["second"] = beta2 * state["second"] + (1 - beta2) * grad * grad
        deviation = (state["second"] / (1 - beta2**step.number)).sqrt() + 1e-8
        change = state["first"] / (1 - beta1**step.number) / deviation
        return weight - step.lr * (change + step.weight_decay * weight)


class Aliasing(optim.Optimizer):
    """Its new values are the old ones' own memory, and its state has shapes of its own."""

    def initial_state(self, weight):
        count = sg.zeros((), sg.i64, weight.device)
        return {"last": weight, "older": -weight, "sums": weight.sum(0), "count": count}

    def update(self, weight, grad, state, step):
        older = state["older"]
        state.update(last=weight, older=state["last"], count=state["count"] + 1)
        state["sums"] = state["sums"] + grad.sum(0)
        return older


class Run:
    def __init__(self, kind, device, wrap=lambda f: f):
        sg.seed(0)
        where = {"dtype": sg.f64, "device": device}
        self.model = nn.Sequential(nn.Embedding(9, 3, **where), nn.Linear(3, 2, **where))
        self.group = optim.Group(self.model[1].bias, lr=lambda n: 0.1 / (1 + n), weight_decay=0.5)
        self.opt = kind([self.model, self.group], optim.cosine(0.1, 10))
        self.step, self.device = wrap(self.learn), device

    def learn(self, ids):
        self.opt.step(self.model(ids.trace()).sin().sum().backward())

    def train(self, steps):
        for _ in range(steps):
            self.step(sg.tensor([self.opt.steps, 2], device=self.device))
        return self.weights()

    def weights(self):
        return np.concatenate([x.detach().numpy().ravel() for x in self.model.parameters()])


def aliasing(params, lr):
    return Aliasing(params, lr, 0, "error")


@WAYS
def test_it_has_groups_schedules_and_counts(wrap, device):
    own, builtin = Run(OwnAdamW, device, wrap), Run(optim.AdamW, device)
    np.testing.assert_allclose(own.train(5), builtin.train(5), rtol=1e-10)
    own.opt.lr = builtin.opt.lr = 0.3
    own.group.weight_decay = builtin.group.weight_decay = 0.1
    np.testing.assert_allclose(own.train(3), builtin.train(3), rtol=1e-10)
    if wrap is sg.compile:
        assert own.step.captures == 1
        assert "runs eagerly" not in str(own.step.explain(sg.tensor([1, 2], device=device)))


def test_a_compiled_step_follows_its_settings():
    compiled, eager = Run(OwnAdamW, sg.Cpu(), sg.compile), Run(OwnAdamW, sg.Cpu())
    for betas in ((0.9, 0.99), (0.5, 0.6)):
        compiled.opt.betas = eager.opt.betas = betas
        np.testing.assert_allclose(compiled.train(3), eager.train(3), rtol=1e-10)
    assert compiled.step.captures == 2


def test_a_rule_that_uses_getattr_is_captured_once():
    class Reflective(optim.Optimizer):
        def update(self, weight, grad, state, step):
            return weight - getattr(step, "lr" + "") * getattr(self, "scale", 1) * grad

    run = Run(lambda params, lr: Reflective(params, 0.1, 0, "error"), sg.Cpu(), sg.compile)
    run.train(4)
    assert run.step.captures == 1


@WAYS
def test_new_values_may_be_the_old_ones(wrap, device):
    run = Run(aliasing, device, wrap)
    start = run.weights()
    for sign in (-1, 1, 1, -1, 1):
        assert run.train(1).tolist() == (sign * start).tolist()


@WAYS
@pytest.mark.parametrize("kind", [OwnAdamW, aliasing])
def test_it_resumes(kind, wrap, device, tmp_path):
    run, resumed = Run(kind, device, wrap), Run(kind, device, wrap)
    run.train(2)
    sg.save(tmp_path / "run", run.model, run.opt)
    resumed.train(1)
    sg.load(tmp_path / "run", resumed.model, resumed.opt)
    assert resumed.train(4).tolist() == run.train(4).tolist()
    if kind is aliasing:
        sg.save(tmp_path / "run", resumed.model, resumed.opt)
        stored = sg.load_tensors(tmp_path / "run")
        assert stored["optimizer/0.weight/sums"].shape == (3,)
        assert stored["optimizer/0.weight/count"].item() == 6


def test_a_copy_continues_alike():
    run = Run(OwnAdamW, sg.Cpu())
    run.train(2)
    assert copy.deepcopy(run).train(2).tolist() == run.train(2).tolist()


def test_what_the_rule_keeps_stays_as_it_was():
    kept = []

    class Logging(OwnAdamW):
        def update(self, weight, grad, state, step):
            kept.extend((x.detach(), x.tolist()) for x in (weight, state["first"]))
            return super().update(weight, grad, state, step)

    Run(Logging, sg.Cpu()).train(2)
    assert [x.tolist() for x, _ in kept] == [values for _, values in kept]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("1 / 0", ZeroDivisionError, "division by zero"),
        ("1 / 0  # compiled", ZeroDivisionError, "division by zero"),
        ("weight[step.number.astype(sg.i64) + sg.arange(2)]  # compiled", IndexError, "of range"),
        ("None", TypeError, "Faulty.update: return the new weight"),
        ("0.5", sg.DTypeError, "the new weight: expected a tensor"),
        ("weight[:1]", sg.ShapeError, r"Faulty.update: the new weight: expected shape \(2,\)"),
        ("weight.astype(sg.f32)", sg.DTypeError, "Faulty.update: the new weight"),
        ("state.update(third=weight) or weight", ValueError, "must keep the names"),
        ("state.update(first=grad.sum()) or weight", sg.ShapeError, r"the new state\['first'\]"),
    ],
)
def test_a_mistake_in_the_rule_changes_nothing(source, error, message):
    wrap = sg.compile if "compiled" in source else lambda f: f
    fault = eval(f"lambda weight, grad, state, step: {source}")

    class Faulty(OwnAdamW):
        is_faulty = False

        def update(self, weight, grad, state, step):
            new = super().update(weight, grad, state, step)
            is_last = weight.ndim == 1
            return fault(weight, grad, state, step) if self.is_faulty and is_last else new

    run, twin = Run(Faulty, sg.Cpu(), wrap), Run(Faulty, sg.Cpu(), wrap)
    before, run.opt.is_faulty = run.train(1), True
    with pytest.raises(error, match=message):
        run.train(1)
    assert (run.weights().tolist(), run.opt.steps) == (before.tolist(), 1)
    run.opt.is_faulty = False
    assert run.train(1).tolist() == twin.train(2).tolist()


def test_mistakes_in_the_class():
    class Listing(OwnAdamW):
        def initial_state(self, weight):
            return [weight]

    class Overriding(optim.Adam):
        update = OwnAdamW.update

    with pytest.raises(TypeError, match=r"Listing\.initial_state: return a dict"):
        Run(Listing, sg.Cpu()).train(1)
    with pytest.raises(NotImplementedError, match="it has no rule: define update"):
        Run(lambda *given: optim.Optimizer(*given, 0, "error"), sg.Cpu()).train(1)
    with pytest.warns(sg.ShapegradWarning, match="Overriding: its update is never called"):
        Run(Overriding, sg.Cpu())


def test_subclasses_that_define_their_own_step_keep_working(tmp_path):
    class Clipped(optim.SGD):
        def update(self, grads):
            grads.clip_value(0.5)

        def step(self, grads):
            self.update(grads)
            super().step(grads)

    class ByHand(optim.Optimizer):
        def step(self, grads):
            layer.bias.assign(layer.bias - self.lr * grads[layer.bias])

    layer = nn.Linear(1, 1)
    layer.bias.assign(sg.zeros((1,)))
    for opt in (Clipped(layer, lr=1), ByHand(layer, 2, 0, "error")):
        opt.step(layer(sg.ones((1,)).trace()).sum().backward())
        sg.save(tmp_path / "run", layer, opt)
        sg.load(tmp_path / "run", layer, opt)
    assert layer.bias.item() == -2.5
