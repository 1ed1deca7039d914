"""`checkpoint` gives the gradients of the plain function, from less memory."""

import copy
import gc
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import TapeError, nn

Pair = namedtuple("Pair", "first second")


class Block(nn.Module):
    def __init__(self, device):
        self.layer, self.rng = nn.Linear(4, 4, device=device), sg.Rng(1)
        self.mean, self.variance = (nn.Buffer(sg.ones((4,), device=device)) for _ in range(2))

    def __call__(self, x):
        h = nn.batch_norm(self.layer(x), self.mean, self.variance, training=self.training)
        return x + nn.dropout(nn.dropout(h @ self.layer.weight.T).tanh(), rng=self.rng)


def outcome(program, wrap, device):
    sg.seed(0)
    block, x = Block(device), sg.randn((6, 4), device=device)
    grads = program(wrap, block, x).square().sum().backward()
    found = [grads.get(v) for v in (x, *block.parameters())]
    state = [block.mean, block.variance, sg.rand((2,)), sg.rand((2,), rng=block.rng)]
    return [len(grads), *(np.nan if v is None else v.numpy() for v in found + state)]


def structured(wrap, block, x):
    def f(items, *, scale):
        h = block(items[0])
        return {"pair": Pair(h, (h * scale).exp()), "again": h, "same": items[0], "n": h.argmax()}

    items = [x.trace()]
    out = wrap(f)(items, scale=0.1)
    items.clear()
    return out["pair"].second + out["again"] * out["same"]


def closing_over_a_traced_value(wrap, block, x):
    h = x.trace().sin()
    return wrap(lambda: block(h) * h)() + h


def second_order(wrap, block, x):
    traced = x.trace()
    return sg.gradient(wrap(block)(traced).sin(), traced, create_graph=True)


@pytest.mark.parametrize(
    "program",
    [
        lambda wrap, block, x: wrap(block)(wrap(block)(x.trace())),
        lambda wrap, block, x: wrap(block)(x.trace(requires_grad=False)),
        lambda wrap, block, x: wrap(lambda h: wrap(block)(block(h)) * 2)(x.trace()),
        lambda wrap, block, x: wrap(lambda h: (h.exp(), block(h)))(x.trace())[0],
        structured,
        closing_over_a_traced_value,
        second_order,
    ],
)
def test_gradients_buffers_and_random_streams_are_as_without_it(program, device):
    plain, recomputed = (outcome(program, wrap, device) for wrap in (lambda f: f, sg.checkpoint))
    for actual, expected in zip(recomputed, plain, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_it_saves_only_its_arguments():
    def chain(x):
        for _ in range(10):
            x = x.sin()
        return x

    def retained(f):
        x = sg.ones((512, 512)).trace()
        before = tracemalloc.get_traced_memory()[0]
        loss = f(x).sum()
        return round((tracemalloc.get_traced_memory()[0] - before) / 2**20), loss.backward()[
            x
        ].max().item()

    gc.disable()
    tracemalloc.start()
    try:
        (plain, grad), (lean, same) = retained(chain), retained(sg.checkpoint(chain))
    finally:
        tracemalloc.stop()
        gc.enable()
    assert (plain, lean, same) == (9, 0, grad)


def test_it_runs_again_only_if_reached_and_needed():
    calls, w = [], nn.Parameter(sg.ones((2,)))
    f = sg.checkpoint(lambda x: (calls.append(1), x.exp())[1])
    f(sg.ones((2,)))
    loss = (f(sg.ones((2,)).trace()) * w).sum()
    assert (len(loss.backward(wrt=w, retain=True)), len(calls)) == (1, 2)
    assert (len(loss.backward()), len(calls)) == (2, 3)
    with pytest.raises(TapeError, match="retain=True"):
        loss.backward()


def test_a_function_that_changed_is_refused():
    x = sg.ones((2,)).trace()
    for scale in (2, 3):
        x = sg.checkpoint(lambda h: h * scale)(x)  # noqa: B023
    with pytest.raises(TapeError, match="gave another result"):
        x.sum().backward()


def pooled(x, index):
    return sg.zeros((3, 4), dtype=x.dtype, device=x.device).index_add(0, index, x)


def scattered(x, index):
    start = sg.zeros((3, 4), dtype=x.dtype, device=x.device)
    return start.scatter_add(0, index.reshape((-1, 1)).broadcast_to(x.shape), x)


def gradient_of_a_lookup(x, index):
    return sg.gradient((x[index] * x).sin().sum(), x, create_graph=True)


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "f", [pooled, scattered, gradient_of_a_lookup, lambda x, index: x.cumsum()]
)
def test_sums_that_a_gpu_may_reorder_are_not_taken_for_a_change(f, wrap, device):
    x = sg.randn((300, 4), dtype=sg.f64, device=device)
    index = sg.randint(0, 3, (300,), device=device)

    def gradient(function):
        return wrap(lambda x: function(x.trace(), index).sin().sum().backward()[x])(x).numpy()

    np.testing.assert_allclose(gradient(sg.checkpoint(f)), gradient(f), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("changed", ["before", "after"])
def test_the_least_change_around_such_a_sum_is_still_refused(changed, device):
    x, index = sg.randn((300, 4), device=device), sg.randint(0, 3, (300,), device=device)
    scales = {"before": 1.0, "after": 1.0}
    f = sg.checkpoint(lambda h: pooled(h * scales["before"], index) * scales["after"])
    loss = f(x.trace()).sum()
    assert x in loss.backward(retain=True)
    scales[changed] += 2**-22
    with pytest.raises(TapeError, match="gave another result"):
        loss.backward()


def test_other_parameters_are_refused_even_if_the_result_is_the_same():
    x = sg.ones((2,)).trace()
    for w in [nn.Parameter(sg.zeros((2,))) for _ in range(2)]:
        x = sg.checkpoint(lambda h: h + w)(x)  # noqa: B023
    with pytest.raises(TapeError, match="read other tensors"):
        x.sum().backward()


def test_a_gradient_from_inside_is_refused():
    h, y = sg.checkpoint(lambda x: (h := x * 2, h * h))(sg.ones((2,)).trace())
    with pytest.raises(TapeError, match="used inside a checkpoint"):
        sg.gradient(y, h)


def test_a_stored_one_is_still_part_of_its_model():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(sg.checkpoint(layer)).eval()
    twin = copy.deepcopy(model)
    grads = twin(sg.ones((2,)).trace()).sum().backward()
    assert (list(model.state_dict()), layer.training) == (["0.weight", "0.bias"], False)
    assert [x in grads for x in (*twin.parameters(), *model.parameters())] == [
        True,
        True,
        False,
        False,
    ]


def test_a_written_parameter_is_refused():
    layer = nn.Linear(2, 2)
    loss = sg.checkpoint(layer)(sg.ones((2,)).trace()).sum()
    layer.bias.assign(sg.zeros((2,)))
    with pytest.raises(TapeError, match="checkpoint was written"):
        loss.backward()
