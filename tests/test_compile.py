"""`sg.compile` against eager code."""

import copy
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from cases import CASES, LAYER_CASES
from harness import is_float, tensors, weighted

import shapegrad as sg
from shapegrad import CompileError, nn, optim
from shapegrad._backends import cpu


def assert_alike(actual, expected, tolerance=1e-10):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.device, type(ours.tape)) == (
            theirs.dtype,
            theirs.device,
            type(theirs.tape),
        )
        np.testing.assert_allclose(
            ours.detach(), theirs.detach(), tolerance, tolerance, strict=True
        )


def with_gradients(function, order=1):
    def both(*inputs):
        traced = [x.trace() for x in inputs]
        out, floats = function(*traced), [x for x in traced if is_float(x)]
        if not out.requires_grad:
            return [out]
        grads = sg.gradient(weighted(out), floats, create_graph=order > 1)
        again = (
            sum(weighted(g * g).to(out.device) for g in grads) + weighted(out)
            if order > 1
            else None
        )
        return [out, *grads, *(sg.gradient(again, floats) if order > 1 else [])]

    return both


def redrawn(case):
    rng = np.random.default_rng(5)
    return [np.asarray(x.draw(rng)) for x in case.inputs]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_every_operation_is_replayed_on_new_values(case, device):
    eager = with_gradients(case, order=1 if device == sg.Reference() else 2)
    for function in (with_gradients(case), eager)[: 1 + (device == sg.Cpu())]:
        compiled = sg.compile(function)
        try:
            compiled(*tensors(case.arrays(), device=device))
        except CompileError as error:
            assert "depends on the values" in str(error)  # noqa: PT017
            is_masked = any(x.kind == "mask" for x in case.inputs) and ".at[" not in case.source
            assert is_masked or re.search(r"\[.*[<>]", case.source) or "Dyn" in case.static
            return
        inputs = tensors(redrawn(case), device=device)
        assert_alike(compiled(*inputs), function(*inputs), 1e-9)
        assert compiled.captures == 1


@pytest.mark.parametrize("case", LAYER_CASES, ids=repr)
def test_every_layer_is_replayed(case):
    layer = case.made(sg.f64)
    twin = copy.deepcopy(layer)
    compiled = sg.compile(with_gradients(lambda *x: case.applied(layer, *x)))
    for arrays in (case.arrays(), redrawn(case)):
        expected = with_gradients(lambda *x: case.applied(twin, *x))(*tensors(arrays))
        assert_alike(compiled(*tensors(arrays)), expected)
    assert_alike(layer.state_dict().values(), twin.state_dict().values())
    assert compiled.captures == 1


class Run:
    """A small model with everything that must stay live."""

    def __init__(self, is_compiled, device=None, optimizer=optim.AdamW):
        sg.seed(0)
        self.where = where = {"dtype": sg.f64, "device": device}
        self.model = nn.Sequential(
            *(nn.Conv2d(1, 5, 3, bias=False, **where), nn.BatchNorm2d(5, momentum=None, **where)),
            *(nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.Linear(20, 3, **where)),
        )
        self.opt = optimizer(self.model, lr=optim.cosine(0.02, 50, warmup=5))
        self.step = sg.compile(self.train) if is_compiled else self.train
        self.data = np.random.default_rng(0)

    def train(self, x, y):
        loss = nn.cross_entropy(self.model(x.trace()), y)
        grads = loss.backward(wrt=self.model)
        grads.clip_norm(0.5)
        self.opt.step(grads)
        return loss

    def batch(self, size=8):
        x = sg.tensor(self.data.standard_normal((size, 1, 6, 6)), **self.where)
        return x, sg.tensor(self.data.integers(0, 3, size), device=x.device)

    def state(self):
        return [*self.model.state_dict().values(), sg.tensor(self.opt.steps), sg.rand((1,))]


@pytest.mark.parametrize("optimizer", [optim.AdamW, optim.RMSprop, optim.SGD])
def test_fifty_steps_through_every_change(device, optimizer, tmp_path):
    def history(is_compiled):
        run, path, losses = Run(is_compiled, device, optimizer), tmp_path / "run.safetensors", []
        model, opt = run.model, run.opt
        changes = {
            10: lambda: sg.save(path, model, opt),
            15: model.eval,
            18: model.train,
            22: lambda: sg.load(path, model, opt),
            26: model[0].freeze,
            30: lambda: setattr(model[6], "bias", nn.Parameter(sg.ones((3,), **run.where))),
            34: lambda: setattr(opt, "lr", 0.001),
            38: lambda: setattr(model[5], "p", 0.6),
            42: lambda: model[6].weight.assign(model[6].weight * 0.5),
            45: lambda: sg.seed(9),
        }
        for step in range(50):
            changes.get(step, int)()
            losses.append(run.step(*run.batch(5 if step == 8 else 8)))
        return [*losses, *run.state()], run.step

    (actual, step), (expected, _) = history(True), history(False)
    assert_alike(actual, expected, 1e-8)
    assert step.captures == 7  # the first, the short batch, eval, the load, and three edits


def test_a_steady_replay_is_one_native_call_that_allocates_only_its_results():
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
    opt, x = optim.AdamW(model), sg.randn((8, 16))

    @sg.compile
    def step(x):
        loss = model(x.trace()).square().mean()
        opt.step(loss.backward(wrt=model))
        return loss

    step(x)
    before = cpu.native.buffer_count()
    step(x)
    assert cpu.native.buffer_count() - before == 1
    assert "in one native call" in step.explain(x)


@pytest.mark.parametrize("finish", [sg.sum, sg.mean])
def test_ten_elementwise_operations_and_their_gradient_are_two_kernels(finish):
    def chain(x):
        return finish((((x * 2 + 1).tanh().abs() - x).sin().clip(-0.5, 0.9) / 3).exp().relu())

    f, x = sg.value_and_grad(chain), sg.randn((300, 77), sg.f64)
    compiled = sg.compile(f)
    assert compiled.explain(x).kernels <= 2 < 20 < compiled.explain(x).kernels_before
    assert_alike(compiled(x), f(x))


def test_explain_changes_nothing():
    fresh, run = Run(False).state(), Run(True)
    listing = run.step.explain(*run.batch())
    assert_alike(run.state(), fresh, 0)
    assert re.search(rf"before: \d+ kernels.*after: {listing.kernels} kernels", listing, re.S)
    assert f"{listing.planned_bytes:,} planned bytes" in listing


def test_a_result_outlives_the_next_call(device):
    double = sg.compile(lambda x: (x * 2, x, x.T))
    results = [double(sg.full((2, 2), n, device=device)) for n in (1.0, 2.0)]
    assert [[x.sum().item() for x in each] for each in results] == [[8, 4, 4], [16, 8, 8]]


def test_arguments_of_another_kind_capture_again():
    scale = sg.compile(lambda x, by=1: x * by)
    x = sg.ones((2,))
    for _ in range(2):
        results = [scale(x), scale(x, 2), scale(x, by=-0.0), scale(x, by=0.0), scale(x[:1])]
        assert [str(y.tolist()[0]) for y in results] == ["1.0", "2.0", "-0.0", "0.0", "1.0"]
        assert scale(x.astype(sg.i64)).dtype is sg.i64
        assert type(scale(x.trace()).tape) is sg.OwnedTape
        assert scale(sg.arange(4.0)[::-2]).tolist() == [3, 1]
    assert scale.captures == 7


def test_no_grad_captures_again():
    layer = nn.Linear(2, 2)
    forward = sg.compile(lambda x: layer(x.trace()))
    assert forward(sg.ones((2,))).requires_grad
    with sg.no_grad():
        assert not forward(sg.ones((2,))).requires_grad


def test_each_trainer_trains_its_own_model():
    @dataclass
    class Trainer:
        lr: float = 0.1

        def __post_init__(self):
            self.model = nn.Linear(2, 1)
            self.opt = optim.SGD(self.model, lr=self.lr)

        @sg.compile
        def step(self, x):
            self.opt.step(self.model(x.trace()).sum().backward())

    trainers = [Trainer(), Trainer()]
    for trainer in trainers * 2:
        trainer.step(sg.ones((2,)))
    assert ([x.opt.steps for x in trainers], trainers[0].step.captures) == ([2, 2], 2)


def test_a_compiled_module_is_still_that_module():
    inner = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1))
    compiled, x = sg.compile(inner), sg.ones((2,))
    assert [*nn.Sequential(compiled).state_dict()] == ["0.0.weight", "0.0.bias"]
    assert [*compiled.state_dict()] == [*inner.state_dict()]
    assert (compiled(x).tolist(), compiled.eval()(x).tolist()) == ([0, 0], inner(x).tolist())


def test_a_check_sees_what_was_just_written():
    count = nn.Buffer(sg.tensor(0))
    share = sg.compile(lambda x: (count.assign(count + 1), x // count)[1])
    assert [share(sg.tensor(6)).item() for _ in range(3)] == [6, 3, 2]


def test_containers_modules_and_methods_as_arguments():
    @dataclass
    class Batch:
        x: sg.AnyTensor
        name: str

    class Model(nn.Module):
        def __init__(self, weight):
            self.weight = nn.Parameter(sg.tensor(weight))

        @sg.compile
        def __call__(self, batch, extra):
            return {batch.name: Batch(batch.x * self.weight + extra["y"][0], "out")}

    for weight, n in itertools.product((2.0, 3.0), (1.0, 5.0)):
        result = Model(weight)(Batch(sg.tensor(n), "a"), extra={"y": [sg.tensor(n)]})
        assert result["a"].x.item() == n * weight + n


def test_gradients_can_be_returned():
    layer = nn.Linear(3, 2, dtype=sg.f64)
    gradients = sg.compile(lambda x: layer(x.trace()).square().sum().backward())
    for _ in range(2):
        x = sg.randn((4, 3), sg.f64)
        actual, expected = gradients(x), gradients.__wrapped__(x)
        assert_alike(*([g[y] for y in (x, *layer.parameters())] for g in (actual, expected)))
        optim.SGD(layer, lr=0.1).step(actual)


def test_random_numbers_follow_the_eager_ones():
    def draws(wrap):
        sg.seed(1)
        own = sg.Rng(2)
        f = wrap(
            lambda: [sg.randn((3,)), sg.rand((3,), rng=own), sg.randint(0, 9, (3,), rng=sg.Rng(3))]
        )
        return [x for _ in range(3) for x in f()]

    assert_alike(draws(sg.compile), draws(lambda f: f), 0)


def test_a_checkpoint_inside_repeats_its_draw_and_its_writes_once():
    def steps(wrap):
        sg.seed(0)
        block = nn.Sequential(nn.BatchNorm1d(3, dtype=sg.f64), nn.Dropout())
        f = wrap(sg.grad(lambda x: sg.checkpoint(block)(x).square().sum()))
        return [*(f(sg.randn((9, 3), sg.f64)) for _ in range(3)), *block.state_dict().values()]

    assert_alike(steps(sg.compile), steps(lambda f: f))


def test_values_read_before_and_after_a_write_differ(device):
    total = nn.Buffer(sg.zeros((9,), device=device))

    @sg.compile
    def add(x):
        before, kept = total.exp(), total.detach()
        total.assign(total + x)
        return before * 2, kept, total.exp() * 2

    add(sg.ones((9,), device=device))
    assert [x[0].item() for x in add(sg.ones((9,), device=device))] == pytest.approx(
        [2 * np.e, 1, 2 * np.e**2]
    )


@pytest.mark.parametrize(
    "read",
    [
        sg.Tensor.item,
        sg.Tensor.tolist,
        float,
        bool,
        lambda x: f"{x:.1f}",
        lambda x: x.detach().numpy(),
    ],
)
def test_reading_a_value_names_the_line_and_changes_nothing(read):
    fresh, run = Run(False).state(), Run(False)
    with pytest.raises(CompileError, match=r"test_compile.py:\d+.*Return the tensor"):
        sg.compile(lambda *batch: read(run.train(*batch)))(*run.batch())
    assert_alike(run.state(), fresh, 0)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("sg.compile(lambda x: kept.append(x * 2))(x)", "left a tensor of its own"),
        (
            "sg.compile(lambda x: setattr(layer, 'last', x + 1) or layer.last)(x)",
            "left a tensor of its own in last",
        ),
        ("sg.compile(lambda x: layer(x.trace()).sum().backward(into=grads))(x)", "left a tensor"),
        ("sg.compile(lambda x, cache: cache.append(x))(x, [])", "changed a container"),
        ("sg.compile(sg.tensor)(x.numpy())", "NumPy array"),
        ("sg.compile(lambda: next(batches) * 2)()", "pass the batch in"),
        ("sg.compile(lambda: sg.tensor(rng.random(3)))()", "takes from rng"),
        ("sg.compile(lambda: x * np.random.rand())()", "takes from numpy.random"),
        ("sg.compile(lambda: optim.SGD(layer))()", "Make the optimizer outside"),
        ("sg.compile(lambda: layer.load_state_dict(layer.state_dict()))()", "Load outside"),
        ("sg.compile(lambda x: x[x > 0])(x)", "Use where()"),
        ("sg.compile(layer)(x.trace()).sum().backward()", "call backward inside"),
        ("sg.compile(layer)(x.trace().exp())", "gradient would stop"),
    ],
)
def test_what_a_replay_cannot_repeat_is_an_error(source, message):
    x = sg.ones((2,))
    names = {"kept": [], "layer": nn.Linear(2, 2), "grads": sg.Gradients(), "batches": iter([x, x])}
    with pytest.raises(sg.ShapegradError, match=re.escape(message)):
        eval(
            source,
            {"sg": sg, "np": np, "optim": optim, "x": x, "rng": np.random.default_rng(0), **names},
        )


def test_a_bad_label_in_a_replay_is_the_eager_error_and_no_step(device):
    def after_failure(is_compiled):
        run = Run(is_compiled, device)
        run.step(*run.batch())
        x, y = run.batch()
        with pytest.raises(IndexError, match="out of range for 3 classes"):
            run.step(x, y + 3)
        sg.seed(1)
        return [run.step(*run.batch()), *run.state()]

    assert_alike(after_failure(True), after_failure(False))


def test_threads_may_share_a_function():
    f = sg.compile(lambda x: (x @ x).mean())
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: f(sg.full((128, 128), float(n))).item(), range(40))
    assert list(results) == [128 * n * n for n in range(40)]


def test_it_nests_and_stands_aside_for_debugging():
    inner = sg.compile(sg.sqrt)
    assert sg.compile(lambda x: inner(x) + 1)(sg.tensor(4.0)).item() == 3
    assert sg.gradcheck(inner, sg.tensor([2.0]))
    with sg.detect_anomaly(), pytest.raises(sg.AnomalyError, match="sqrt"):
        inner(sg.tensor(-1.0))
