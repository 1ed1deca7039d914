"""`vmap`: its axes, its errors, random numbers, state, and how it meets the tape."""

import copy
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from harness import close

import shapegrad as sg
from shapegrad import nn


def randn(*shape):
    return sg.randn(shape, sg.f64)


@pytest.mark.parametrize("inward", [0, 1, -1])
@pytest.mark.parametrize("outward", [0, 1, -1])
def test_any_axis_in_and_out(inward, outward):
    x = randn(2, 3, 4)
    rows = np.moveaxis(x.numpy(), inward, 0)
    expected = np.stack([row.cumsum(0) for row in rows], outward)
    np.testing.assert_allclose(sg.vmap(lambda row: row.cumsum(0), inward, outward)(x), expected)


def test_trees_prefixes_and_keywords():
    Pair = namedtuple("Pair", "low high")

    @dataclass
    class Settings:
        scale: sg.AnyTensor
        name: str

    def f(pair, settings, *, shift):
        return {"sum": (pair.low + pair.high) * settings.scale + shift, "same": settings.scale * 2}

    pair, settings, shift = Pair(randn(5, 2), randn(2, 5)), Settings(randn(2), "a"), randn(5, 2)
    out = sg.vmap(f, (Pair(0, 1), None), {"same": None, "sum": 1})(pair, settings, shift=shift)
    close(out["sum"], ((pair.low + pair.high.T) * settings.scale + shift).T)
    close(out["same"], settings.scale * 2)


def test_nested_maps_keep_their_axes_apart():
    a, b = randn(3, 4), randn(3, 4)
    close(sg.vmap(lambda x: sg.vmap(lambda y: x @ y)(b))(a), a @ b.T)
    close(sg.vmap(lambda x: sg.vmap(lambda y: x.sum())(b))(a), a.sum(1, True).broadcast_to((3, 3)))


@pytest.mark.parametrize("size", [0, 1])
def test_the_smallest_batches(size):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Dropout(), nn.Flatten())
    per_sample = sg.vmap(sg.grad(lambda m, x: m(x[None]).sum()), (None, 0))
    grads = per_sample(model, sg.randn((size, 1, 6, 6)))
    assert grads[model[0].weight].shape == (size, 2, 1, 3, 3)


def test_the_number_of_kernels_does_not_grow_with_the_batch():
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 3))
    per_sample = sg.vmap(
        sg.grad(lambda m, x, y: nn.cross_entropy(m(x[None]), y[None])), (None, 0, 0)
    )
    compiled = sg.compile(per_sample)
    counts = [
        compiled.explain(model, sg.randn((n, 1, 6, 6)), sg.randint(0, 3, (n,))).kernels_before
        for n in (2, 50)
    ]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (lambda: nn.Linear(300, 200), lambda: sg.randn((500, 300))),
        (lambda: nn.Conv1d(100, 200, 3), lambda: sg.randn((500, 100, 3))),
        (lambda: nn.Embedding(600, 100), lambda: sg.randint(0, 600, (500, 2))),
    ],
)
def test_training_through_vmap_makes_no_gradient_for_each_example(make, inputs):
    layer, x = make(), inputs()
    with sg.profile() as profile:
        grads = sg.vmap(layer)(x.trace()).square().mean().backward(wrt=layer)
    close(grads[layer.weight], layer(x.trace()).square().mean().backward()[layer.weight])
    assert sum(row.bytes for row in profile.rows) < 500 * 4 * layer.weight.size / 10


def test_backward_inside_gives_each_example_its_own_gradient():
    layer, xs = nn.Linear(3, 2), sg.randn((4, 3))

    def gradients(x):
        grads = layer(x.trace()).square().sum().backward()
        return grads[layer.weight], grads[x]

    for given in (xs, xs.trace()):
        for found, *expected in zip(sg.vmap(gradients)(given), *map(gradients, xs), strict=True):
            close(found, sg.stack(expected))


def test_an_example_has_a_gradient_for_the_whole_batch():
    xs = randn(3, 2).trace()
    found = sg.vmap(lambda x: sg.gradient(x.square(), xs))(xs)
    close(found, sg.jacobian(lambda xs: xs.square().sum(1))(xs))


def test_per_sample_gradients_of_a_module():
    model = nn.Sequential(nn.Embedding(7, 4), nn.LayerNorm(4), nn.Linear(4, 3))
    ids, labels = sg.randint(0, 7, (5, 2)), sg.randint(0, 3, (5, 2))
    gradient = sg.value_and_grad(lambda m, x, y: nn.cross_entropy(m(x), y))
    losses, grads = sg.vmap(gradient, (None, 0, 0))(model, ids, labels)
    each = [gradient(model, *pair) for pair in zip(ids, labels, strict=True)]
    close(losses, sg.stack([loss for loss, _ in each]))
    for p in model.parameters():
        close(grads[p], sg.stack([own[p] for _, own in each]))


def test_per_sample_gradients_are_clipped_inside_and_stepped_outside():
    layer, xs = nn.Linear(3, 2), sg.randn((5, 3))
    gradient, opt = sg.grad(lambda m, x: m(x).square().sum()), sg.optim.SGD(layer, lr=1)

    def clipped(x):
        grads = gradient(layer, x)
        return grads.clip_norm(0.5), grads

    for f in (sg.vmap(clipped), sg.compile(sg.vmap(clipped))):
        (norms, grads), each = f(xs), [*map(clipped, xs)]
        close(norms, sg.stack([norm for norm, _ in each]))
        assert len(grads.items()) == 2
        for p, grad in (grads + grads * 2).items():
            close(grad, 3 * sg.stack([own[p] for _, own in each]))
    with pytest.raises(sg.ShapeError, match="inside the function"):
        grads.clip_norm(1)
    with pytest.raises(sg.ShapeError, match="axis of examples"):
        opt.step(grads)
    with pytest.raises(sg.TapeError, match="inside vmap"):
        sg.vmap(lambda x: opt.step(gradient(layer, x)))(xs)
    assert opt.steps == 0


def test_a_shared_table_keeps_a_gradient_of_rows():
    table, ids = nn.Embedding(100_000, 4), sg.tensor([[7, 3], [7, 9]])
    grads = sg.grad(lambda m: sg.vmap(sg.vmap(m))(ids).sum())(table)
    indices, values = grads.rows(table.weight)
    assert (indices.tolist(), values[:, 0].tolist()) == ([3, 7, 9], [1, 2, 1])
    assert grads.stats.peak_bytes < 1000


DRAWS = {
    "randn": lambda x: sg.randn((8,)),
    "rand_like": sg.rand_like,
    "randint": lambda x: sg.randint(0, 1000, (8,)),
    "multinomial": lambda x: x.multinomial(8, True),
    "dropout": nn.dropout,
    "shared dropout": lambda x: nn.dropout(sg.ones((40,))),
    "attention": lambda x: nn.attention(*[x.reshape((10, 4))] * 3, dropout=0.5),
    "own stream": lambda x: sg.randn((8,), rng=sg.Rng(1)),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_draws_differ_along_each_axis_and_follow_the_seed(draw):
    mapped, x = sg.vmap(sg.vmap(draw)), sg.ones((2, 3, 40))
    runs = []
    for f in (mapped, sg.compile(mapped)):
        sg.seed(1)
        runs.append([f(x).tolist() for _ in range(3)])
    np.testing.assert_allclose(*runs, atol=1e-6)
    assert len({repr(example) for row in runs[0][0] for example in row}) == 6


@pytest.mark.parametrize("wrap", [lambda f: f, sg.checkpoint])
@pytest.mark.parametrize(
    "drop", [nn.dropout, lambda v: nn.attention(randn(6, 2), randn(6, 2), v, dropout=0.5)]
)
def test_gradients_use_the_mask_of_their_forward_pass(wrap, drop):
    """The function is linear, so its value is its input times its gradient."""
    f, x = wrap(lambda x: drop(x).sum()), randn(4, 6, 3)
    values, grads = sg.vmap(sg.value_and_grad(f))(x)
    close(values, (grads * x).sum((1, 2)))
    total, grads = sg.value_and_grad(wrap(lambda x: sg.vmap(f)(x).sum()))(x)
    close(total, (grads * x).sum())


def test_the_rows_of_a_jacobian_share_one_mask():
    sg.seed(2)
    kept = nn.dropout(sg.ones((20,)))
    sg.seed(2)
    close(sg.jacobian(sg.checkpoint(nn.dropout))(sg.ones((20,))), sg.eye(20) * kept)


def test_a_custom_op_in_numpy_is_called_for_each_example():
    norm = sg.custom_op(
        lambda x, w: sg.tensor(np.linalg.norm(x.numpy() * w.numpy())),
        lambda g, out, x, w: (sg.tensor((g * x * w * w / out).numpy()), g * x * x * w / out),
        reads="both",
    )
    xs, w = randn(4, 3), randn(3)
    for transformed in (
        lambda f: sg.vmap(sg.grad(lambda w, x: f(x, w)), (None, 0)),
        lambda f: sg.grad(lambda w, xs: sg.vmap(f, (0, None))(xs, w).sum()),
    ):
        expected = transformed(lambda x, w: (x * w).norm())(w, xs)
        close(transformed(norm)(w, xs), expected)
        close(sg.compile(transformed(norm))(w, xs), expected)


def test_a_closure_sums_the_gradient_of_what_the_examples_share():
    def times(a, b):
        (x, first), (w, second) = a.split_tape(), b.split_tape()
        out = x.detach() * w.detach()

        def backward(grads):
            for own, other in ((x, w), (w, x)):
                if slot := grads.try_alloc_for(own):
                    slot.add(grads[out] * other.detach())

        return out.put_tape(first.merge(second).add_backward_op("times", backward))

    xs, w = randn(4, 3), randn(3)
    close(sg.vmap(times, (0, None))(xs.trace(), w.trace()).sum().backward()[w], xs.sum(0))
    close(sg.vmap(lambda x: sg.grad(lambda w: times(x, w).sum())(w))(xs), xs)


def test_a_buffer_is_not_written_with_a_value_for_each_example():
    layer, xs = nn.BatchNorm1d(3), sg.randn((2, 5, 3))
    before = {name: x.tolist() for name, x in layer.state_dict().items()}
    with pytest.raises(sg.TapeError, match=r"inside vmap.*eval\(\)"):
        sg.vmap(layer)(xs)
    assert {name: x.tolist() for name, x in layer.state_dict().items()} == before
    close(sg.vmap(layer.eval())(xs), sg.stack([*map(layer, xs)]))


def test_a_buffer_that_is_made_inside_belongs_to_the_example():
    layer, xs = nn.BatchNorm1d(3), sg.randn((2, 5, 3))

    def running_mean(x):
        own = nn.with_parameters(layer, {})
        own(x)
        return own.running_mean

    close(sg.vmap(running_mean)(xs), 0.1 * xs.mean(1))


@pytest.mark.parametrize(
    "read", [float, bool, np.asarray, np.from_dlpack, sg.tensor, sg.Tensor.tolist, sg.Tensor.item]
)
def test_python_cannot_read_an_example(read):
    with pytest.raises(sg.TapeError, match="inside vmap"):
        sg.vmap(read)(sg.ones((3,)))


def test_the_debugging_tools_see_through_vmap():
    assert "exp" in str(sg.explain(sg.vmap(sg.exp)(randn(3, 2).trace()).sum()))
    with sg.detect_anomaly(), pytest.raises(sg.AnomalyError, match="log: made a NaN"):
        sg.vmap(sg.log)(sg.tensor([1.0, -1.0]))


def test_a_mapped_module_is_a_module():
    layer, x = nn.Linear(2, 1), sg.ones((3, 2))
    model = nn.Sequential(sg.vmap(layer, out_axes=1))
    assert [*model.state_dict()] == ["0.weight", "0.bias"]
    assert sg.grad(lambda m: m(x).sum())(model)[layer.bias].tolist() == [3]
    other = nn.with_parameters(model, {"0.weight": sg.ones((1, 2)), "0.bias": sg.ones((1,))})
    assert other(x).tolist() == [[3, 3, 3]]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.load_state_dict(other.state_dict())
        assert twin(x).tolist() == [[3, 3, 3]]


@pytest.mark.parametrize("use", [sg.exp, float, sg.Tensor.backward])
def test_an_example_that_outlives_its_call_is_refused(use):
    kept = []
    sg.vmap(kept.append)(sg.ones((3,)).trace())
    with pytest.raises(sg.TapeError, match="vmap that has ended"):
        use(kept[0])


def test_a_jacobian_through_vmap_makes_no_gradient_for_each_example():
    w, xs = randn(64, 64), randn(200, 64)
    with sg.profile() as profile:
        found = sg.jacobian(lambda w: sg.vmap(lambda x: (x @ w).tanh())(xs).sum(0)[:8])(w)
    close(found, sg.jacobian(lambda w: (xs @ w).tanh().sum(0)[:8])(w))
    assert sum(row.bytes for row in profile.rows) < 200 * 8 * found.size / 3


def test_a_custom_op_in_numpy_draws_for_each_example():
    noisy = sg.custom_op(lambda x: sg.tensor(x.numpy()) + sg.rand(()), lambda g, x: g)
    assert len({*sg.vmap(noisy)(sg.ones((3,))).tolist()}) == 3


def test_an_example_can_be_printed():
    seen = []
    sg.vmap(lambda x: seen.append(repr(x)))(sg.ones((3, 2)))
    assert "<one for each example>, shape=(2,)" in seen[0]


X = sg.ones((3, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sg.vmap(X), TypeError, "expected a function"),
        (lambda: sg.vmap(sg.exp, "rows"), sg.ShapeError, "in_axes"),
        (lambda: sg.vmap(sg.maximum)(X, X.T), sg.ShapeError, "differ in size, 3 and 2"),
        (lambda: sg.vmap(sg.exp, 2)(X), sg.ShapeError, "has no axis 2"),
        (lambda: sg.vmap(sg.exp)(X.sum()), sg.ShapeError, "give it None"),
        (lambda: sg.vmap(sg.exp, None)(X), ValueError, "nothing to map over"),
        (lambda: sg.vmap(sg.exp, (0, 0))(X), ValueError, "each of 1 positional"),
        (lambda: sg.vmap(sg.exp, ({"a": 0},))({"b": X}), ValueError, r"in_axes\[0\] must be like"),
        (lambda: sg.vmap(sg.exp, 0, None)(X), ValueError, "cannot be None"),
        (lambda: sg.vmap(sg.exp, 0, 2)(X), sg.ShapeError, "from -2 to 1"),
        (lambda: sg.vmap(sg.maximum)(X, 2.0), sg.DTypeError, "argument 1 is a float"),
        (lambda: sg.vmap(sg.maximum)(X, np.ones(3)), sg.DTypeError, "pass a tensor"),
        (lambda: sg.vmap(lambda m, x: m(x))(nn.ReLU(), X), sg.DTypeError, "give it None"),
        (lambda: sg.vmap(lambda x: x @ X)(X), sg.ShapeError, r"\(2,\) @ \(3, 2\)"),
        (lambda: sg.vmap(lambda x: x[x > 0])(X), sg.ShapeError, "another length"),
        (lambda: sg.vmap(lambda x, i: x[i])(X, sg.arange(3)), IndexError, r"2 is out.*of \(2,\)"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert sg.randn((2,)).numpy().shape == (2,)  # no level is left open


def test_a_container_that_holds_itself_is_refused():
    endless = [X]
    endless.append(endless)
    with pytest.raises(ValueError, match="holds itself"):
        sg.vmap(lambda x: x)(endless)
