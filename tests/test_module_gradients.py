"""`enable_grad`, `grad` of modules and trees, and `with_parameters`."""

import functools
import threading
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from harness import close

import shapegrad as sg
from shapegrad import nn, optim


class Vae(nn.Module):
    def __init__(self):
        self.frozen, self.encoder = nn.Linear(4, 4).freeze(), nn.Linear(4, 2)
        self.log_sigma = nn.Parameter(sg.zeros((2,)))
        self.decoder, self.unused = nn.Sequential(nn.GELU(), nn.Linear(2, 4)), nn.Linear(2, 9)

    def __call__(self, x, join=lambda noise, mu: noise):
        mu = self.encoder(self.frozen(x))
        self.unused(mu)
        return self.decoder(mu + self.log_sigma.exp() * join(sg.randn_like(mu), mu))


def loss(model, x):
    return nn.mse_loss(model(x), x)


def traced_gradients(model, x):
    sg.seed(1)
    out = model(x.trace(requires_grad=False), sg.Tensor.retaped)
    return nn.mse_loss(out, x).backward(wrt=model)


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile])
def test_the_same_gradients_and_laziness_as_the_traced_form(wrap):
    model, x, step = Vae(), sg.randn((8, 4)), wrap(sg.value_and_grad(loss))
    expected = traced_gradients(model, x)
    for _ in range(2):
        sg.seed(1)
        value, grads = step(model, x)
        assert (grads.stats, len(grads)) == (expected.stats, 5)
        for p in model.parameters():
            assert (p in grads) == (p in expected)
            close(grads.get(p) if p in grads else p, expected.get(p) if p in grads else p)
        assert (type(value.tape), value.requires_grad) == (sg.NoneTape, False)


def test_a_model_trains():
    model, x = Vae(), sg.randn((64, 2)) @ sg.randn((2, 4))
    opt, losses = optim.Adam(model, lr=0.05, unused="skip"), []
    for _ in range(100):
        value, grads = sg.value_and_grad(loss)(model, x)
        opt.step(grads)
        losses.append(value.item())
    assert losses[-1] < losses[0] / 4


def test_activations_are_freed_and_inference_keeps_nothing():
    layer, seen = nn.Linear(2, 2), []

    def forward(layer):
        hidden = layer(sg.ones((2,))).tanh()
        seen.append(weakref.ref(hidden._array))
        return hidden.sum()

    with sg.enable_grad():
        remembered = forward(layer)
    assert seen[0]() is not None
    remembered.trace().backward()
    results = [sg.value_and_grad(forward)(layer), forward(layer)]
    assert [x() for x in seen] == [None] * 3
    assert results[1].op is None


def test_enable_grad_nests_with_no_grad_and_stays_in_its_thread():
    layer, x, others = nn.Linear(2, 2), sg.ones((2,)), []
    with sg.no_grad(), sg.enable_grad():
        assert (layer(x).op, sg.no_grad()(layer)(x).op, (x * 2).op) == ("linear", None, None)
        thread = threading.Thread(target=lambda: others.append(layer(x).op))
        thread.start()
        thread.join()
    assert (others, layer(x).op, sg.enable_grad()(layer)(x).op) == ([None], None, "linear")


def test_a_remembered_value_can_be_finished_outside():
    layer, x = nn.Linear(2, 2), sg.ones((2,))
    out = sg.enable_grad()(layer)(x)
    assert type(out.tape) is sg.NoneTape
    assert (out * x * 3).sum().trace().backward()[layer.bias].tolist() == [3, 3]


@pytest.mark.parametrize("read", [np.asarray, sg.Tensor.numpy, np.from_dlpack, sg.tensor, np.exp])
def test_numpy_needs_detach_under_enable_grad(read):
    layer, x = nn.Linear(2, 2), sg.ones((2,))
    with sg.enable_grad():
        for value in (layer(x), layer.bias * 2, layer.bias):
            with pytest.raises(sg.TapeError, match="detach"):
                read(value)
            read(value.detach())
        read(x)


def test_a_model_can_be_saved_and_loaded_under_enable_grad(tmp_path):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    with sg.enable_grad():
        sg.save(tmp_path / "model.safetensors", first, optim.Adam(first))
        sg.load(tmp_path / "model.safetensors", second)
        second.load_state_dict(dict(first.named_parameters()))
    assert second.weight.tolist() == first.weight.tolist()


def test_inference_from_outside_is_still_refused():
    layer, x = nn.Linear(2, 2), sg.ones((2,))
    early = layer(x)
    with pytest.raises(sg.TapeError, match="the parameter weight of Linear"):
        sg.grad(lambda m: (m(x) * early).sum())(layer)
    with sg.enable_grad(), pytest.raises(sg.TapeError, match="gradient would be lost"):
        (layer(x) * early).sum().trace()


@pytest.mark.parametrize("wrap", [sg.checkpoint, sg.compile])
def test_a_wrapped_module(wrap):
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 4)), sg.randn((3, 4))
    found = []
    for module in (model, wrap(model)):
        sg.seed(1)
        found.append(sg.grad(loss)(module, x))
    close(*(grads[model[0].weight] for grads in found))
    assert found[1].stats.ops_run == (2 if wrap is sg.checkpoint else 4)


def test_trees_keep_their_structure_and_settings():
    Pair = namedtuple("Pair", "first second")

    @dataclass(frozen=True)
    class Weights:
        scale: sg.AnyTensor
        rest: dict
        rate: float = 0.5

    x, layer = sg.tensor(3.0), nn.Linear(1, 1)
    tree = Weights(x, {"pair": Pair(x, [x.trace()]), "layer": layer})

    def f(w):
        return w.scale**2 * w.rate + w.rest["pair"].first + w.rest["layer"].bias.sum(), {
            "x": w.scale
        }

    (_, aux), grads = sg.value_and_grad(f, has_aux=True)(tree)
    pair = grads.rest["pair"]
    assert (type(grads), type(pair), grads.rate, aux["x"].item()) == (Weights, Pair, 0.5, 3)
    assert (grads.scale.item(), pair.first.item(), pair.second[0].item()) == (3, 1, 0)
    assert (type(grads.scale.tape), type(pair.second[0].tape)) == (sg.NoneTape, sg.OwnedTape)
    assert grads.rest["layer"][layer.bias].tolist() == [1]


def test_a_parameter_of_a_tree_that_is_read_by_closure_warns():
    layer, scale = nn.Linear(2, 1), nn.Parameter(sg.ones(()))
    with pytest.warns(sg.ShapegradWarning, match="reads the parameter itself"):
        sg.grad(lambda _: (scale * layer(X)).sum())((layer, scale))
    assert sg.grad(lambda pair: layer(X).sum())((layer, scale))[1].item() == 0


def test_aux_of_a_module_is_a_constant_that_the_next_step_can_take():
    cell, state = nn.Linear(2, 2), sg.ones((2,))
    for _ in range(2):
        grads, state = sg.grad(lambda m, h: (m(h).sum(), m(h)), has_aux=True)(cell, state)
        assert (grads[cell.bias].tolist(), state.requires_grad) == ([1, 1], False)


def test_what_was_computed_before_is_a_constant_but_a_kept_view_is_not():
    layer, x = nn.Linear(2, 2), sg.ones((2,))
    layer.transposed = layer.weight.T
    with sg.enable_grad():
        early = layer(x)
        grads = sg.grad(lambda m: (early * (x @ m.transposed)).sum())(layer)
    assert layer.bias not in grads
    close(grads[layer.weight], early.outer(x))


def _adapted_by_module(model, x):
    for _ in range(2):
        grads = sg.grad(loss)(model, x)
        steps = {name: p - 0.1 * grads[p] for name, p in model.named_parameters()}
        model = nn.with_parameters(model, steps)
    return model


def _adapted_by_tree(model, x):
    values = dict(model.named_parameters())
    for _ in range(2):
        grads = sg.grad(lambda v: loss(nn.with_parameters(model, v), x))(values)
        values = {name: p - 0.1 * grads[name] for name, p in values.items()}
    return nn.with_parameters(model, values)


@pytest.mark.parametrize("adapted", [_adapted_by_module, _adapted_by_tree])
def test_second_order_maml_matches_finite_differences(adapted):
    model = nn.Sequential(nn.Linear(2, 3, dtype=sg.f64), nn.Tanh(), nn.Linear(3, 2, dtype=sg.f64))
    tasks, weight = sg.randn((3, 2, 4, 2), sg.f64), model[0].weight

    def meta_loss(model):
        return sg.vmap(lambda task: loss(adapted(model, task[0]), task[1]))(tasks).sum()

    start, direction = weight.detach(), sg.randn_like(weight)
    found, ends = (sg.grad(meta_loss)(model)[weight] * direction).sum().item(), []
    for step in (1e-6, -1e-6):
        weight.assign(start + step * direction)
        ends.append(sum(loss(adapted(model, task[0]), task[1]).item() for task in tasks))
    assert found == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6)


def test_a_gradient_inside_grad_is_differentiable_however_it_is_read():
    layer, x = nn.Linear(2, 2, dtype=sg.f64), sg.randn((3, 2), sg.f64)

    def penalty(model):
        grads = sg.grad(loss)(model, x)
        grads[model.bias] = grads[model.bias] * 2
        grads = grads * 0.5 + grads
        size = grads.norm()
        grads.clip_norm(0.01)
        return size + sum(grad.sum() * 50 for _, grad in grads.items())

    start, ends = layer.bias.detach(), []
    found = sg.grad(penalty)(layer)[layer.bias].sum().item()
    for step in (1e-6, -1e-6):
        layer.bias.assign(start + step)
        ends.append(penalty(layer).item())
    assert found == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6)


def test_a_compiled_function_is_recorded_under_enable_grad():
    layer, found = nn.Linear(2, 2), []
    for gradient in (sg.grad(loss), sg.compile(sg.grad(loss))):
        gradient(layer, X)
        with sg.enable_grad():
            found.append(gradient(layer, X)[layer.bias].sum().trace().backward()[layer.weight])
    close(*found)


def _square(model, x):
    return model(x).square().sum()


def test_a_module_gradient_keeps_the_tape_of_whatever_was_traced_outside():
    layer, x, w = nn.Linear(1, 1, bias=False), sg.tensor([3.0]), sg.tensor([[2.0]])
    fast = nn.with_parameters(layer, {"weight": w.trace()})
    assert sg.grad(_square)(fast, x)[fast.weight].sum().trace().backward()[w].item() == 18
    fast, traced = nn.with_parameters(layer, {"weight": w}), x.trace()
    grads = sg.grad(lambda m: _square(m, traced))(fast)
    assert grads[fast.weight].sum().trace().backward()[x].item() == 24
    with pytest.raises(sg.TapeError, match="gradient would be lost"):
        sg.value_and_grad(_square)(layer, x)[0] + traced


def test_what_the_loss_traces_itself_leaves_the_gradient_a_constant():
    def penalty(model, x):
        x = x.trace()
        return sg.gradient(model(x), x, create_graph=True).square().sum()

    layer = nn.Linear(2, 1)
    for _ in range(2):
        grad = sg.grad(penalty)(layer, X)[layer.weight]
        close(grad, 2 * layer.weight)
        assert not grad.requires_grad


def test_a_loop_of_updates_that_reads_traced_data_keeps_no_steps():
    data, w = X.trace(), X * 1
    first = weakref.ref(w._array)
    for _ in range(4):
        w = w - 0.1 * sg.grad(lambda w: (data * w).square().sum())(w)
    assert first() is None


def test_a_derivative_that_read_a_traced_value_meets_untraced_data_only_under_enable_grad():
    def loss(w):
        return (sg.grad(lambda y: (w * y * y).sum())(X) * X * w).sum()

    w = sg.tensor(3.0)
    with pytest.raises(sg.TapeError, match=r"would be lost.*enable_grad"):
        loss(w.trace())
    with sg.enable_grad():
        close(loss(w.trace()).backward()[w], 4 * w * X.square().sum())


def test_a_given_tensor_is_not_confused_with_its_other_uses():
    def inner(w):
        fast = nn.with_parameters(nn.Linear(1, 1), {"weight": w[None], "bias": w})
        return sg.grad(sg.checkpoint(lambda m: (m.bias * w).sum()))(fast)[fast.bias]

    w = sg.tensor([3.0])
    assert [x.item() for x in (inner(w), sg.vjp(inner, w)[0], sg.jacobian(inner)(w))] == [3, 3, 1]


def test_a_module_of_given_tensors_serves_many_passes():
    w = sg.eye(2)
    fast = nn.with_parameters(nn.Linear(2, 2).freeze(), {"weight": w.trace()})
    assert [fast(X).sum().backward()[w].tolist() for _ in range(2)] == [[[1, 1], [1, 1]]] * 2


def test_tied_modules_get_gradients_of_their_own():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    ours, theirs = sg.grad(lambda pair: sum(m(X).sum() for m in pair))((first, second))
    ours.clip_norm(1e-3)
    assert theirs[first.weight].tolist() == [[2, 2], [2, 2]]


def test_with_parameters_warns_of_a_path_that_it_cannot_copy():
    model = nn.Linear(2, 2)
    model.cached = functools.cache(model.__call__)
    with pytest.warns(sg.ShapegradWarning, match="uses the old one"):
        nn.with_parameters(model, {"bias": X})


class Indirect(nn.Module):
    """It reaches one tied layer in many ways."""

    def __init__(self):
        layer = nn.Linear(2, 2, bias=False)
        self.layers = {"first": layer, "again": [layer]}

        def recursive(x, depth=2):
            return recursive(x, depth - 1) if depth else layer(x)

        self.ways = [
            recursive,
            self.method,
            lambda x: self.layers["again"][0](x),
            lambda x, layer=layer: layer(x),
            sg.checkpoint(layer),
            sg.checkpoint(self.method),
            sg.compile(layer),
            sg.compile(self.method),
        ]

    def method(self, x):
        return self.layers["first"](x)


def test_with_parameters_replaces_a_parameter_however_it_is_reached():
    model, x = Indirect(), sg.ones((2,))
    before = [way(x).tolist() for way in model.ways]
    other = nn.with_parameters(model, {"layers.again.0.weight": sg.eye(2) * 3})
    assert type(other) is Indirect
    assert [way(x).tolist() for way in other.ways] == [[3, 3]] * 8
    assert [way(x).tolist() for way in model.ways] == before


def test_with_parameters_leaves_the_original_untouched():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), sg.randn((5, 2))
    before, w = {k: v.tolist() for k, v in model.state_dict().items()}, sg.eye(2)
    other = nn.with_parameters(model, {"0.weight": w.trace()})
    grads = (other(x) * x).sum().backward()
    other.eval()
    assert (w in grads, model[1].bias in grads, model[0].weight in grads) == (True, True, False)
    assert {k: v.tolist() for k, v in model.state_dict().items()} == before
    assert model[1].training


def test_an_ensemble_is_a_map_over_stacked_parameters():
    members, x = [nn.Linear(3, 2) for _ in range(4)], sg.randn((5, 3))
    stacked = {k: sg.stack([m.state_dict()[k] for m in members]) for k in ("weight", "bias")}
    out = sg.vmap(lambda values: nn.with_parameters(members[0], values)(x))(stacked)
    close(out, sg.stack([member(x) for member in members]))


def _given(**values):
    return nn.with_parameters(nn.Linear(2, 2), values)


def _with_kept_view(is_frozen=False):
    layer = nn.Linear(2, 2).freeze() if is_frozen else nn.Linear(2, 2)
    layer.transposed = layer.weight.T
    return nn.with_parameters(layer, {"weight": sg.eye(2)})


def _tied_twice():
    layer = nn.Linear(2, 2)
    return nn.with_parameters(nn.Sequential(layer, layer), {"0.bias": X, "1.bias": X * 2})


X = sg.ones((2,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: _given(wieght=X), KeyError, "did you mean 'weight'"),
        (lambda: _given(weight=X), sg.ShapeError, "with_parameters: weight"),
        (lambda: _given(bias=X.astype(sg.f64)), sg.DTypeError, "with_parameters: bias"),
        (lambda: _given(bias=np.ones(2)), sg.DTypeError, "sg.tensor"),
        (lambda: _given(bias=X).bias.assign(X * 2), TypeError, "never changes"),
        (
            lambda: _given(bias=X).load_state_dict({"bias": X * 2}, False),
            TypeError,
            "never changes",
        ),
        (lambda: optim.SGD(_given(bias=X), lr=1).step(sg.Gradients()), TypeError, "never changes"),
        (_with_kept_view, sg.TapeError, "compute that value in __call__"),
        (lambda: _with_kept_view(True), sg.TapeError, "compute that value in __call__"),
        (_tied_twice, ValueError, "are tied"),
        (lambda: sg.grad(lambda m: X.sum())(nn.Linear(2, 2)), sg.TapeError, "depends on nothing"),
        (lambda: sg.grad(lambda m: m(X))(nn.Linear(2, 2)), sg.ShapeError, "scalar"),
        (lambda: sg.grad(lambda x: (x.sum(), x))(X), TypeError, "has_aux=True"),
        (lambda: sg.grad(sg.sum, has_aux=True)(X), TypeError, "must return a pair"),
        (lambda: sg.grad(sg.sum)({"a": X, "b": 2.0}), sg.DTypeError, r"argument\['b'\]"),
        (lambda: sg.grad(sg.sum)([X, sg.arange(2)]), sg.DTypeError, r"argument\[1\]"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert X.tolist() == [1, 1]
