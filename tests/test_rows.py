"""The gradient of a table holds only the rows that were reached, and acts as the dense one does."""

import tracemalloc

import numpy as np
import pytest
from harness import names_of

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad._ops import rows

LENGTH = 50
IDS = [[7, 3, 7], [49, 0, 3]]


def table(device, shape=(LENGTH, 3), dtype=sg.f64):
    values = np.random.default_rng(0).standard_normal(shape)
    return nn.Parameter(sg.tensor(values, dtype=dtype, device=device))


def traced(ids, like, dtype=sg.i64):
    return sg.tensor(ids, dtype=dtype, device=like.device).trace()


def gradients(w, ids):
    return w[traced(ids, w)].sin().sum().backward()


def by_numpy(w, ids):
    """The dense gradient that `gradients` should have."""
    values, dense = w.detach().numpy(), np.zeros(w.shape)
    np.add.at(dense, np.array(ids, int), np.cos(values[np.array(ids, int)]))
    return dense


def check(grads, w, reached, dense):
    for _ in range(2):  # reading the dense gradient must leave the rows as they are
        indices, values = grads.rows(w)
        assert (indices.tolist(), indices.dtype) == (list(reached), sg.i64)
        assert indices.device == values.device == w.device
        np.testing.assert_allclose(values.numpy(), dense[list(reached)], atol=1e-12, strict=True)
        np.testing.assert_allclose(grads[w].numpy(), dense, atol=1e-12, strict=True)


def returned(f):
    """The result of a replay."""
    compiled = sg.compile(f)

    def replayed(*args):
        compiled(*args)
        assert "runs eagerly" not in str(compiled.explain(*args))
        return compiled(*args)

    return replayed


WAYS = pytest.mark.parametrize("way", [lambda f: f, returned], ids=["eager", "compiled"])
LOOKUPS = {
    "w[i]": [0, 3, 7, 49],
    "w[i - 50]": [0, 3, 7, 49],
    "w[i, :] + w[i, ...]": [0, 3, 7, 49],
    "w[i, 1] * w[i[0], None, 1:].sum()": [0, 3, 7, 49],
    "w[i[0, 0]]": [7],
    "w[i[:0]]": [],
    "w[i.T.astype(sg.i32)] * w[i.T.astype(sg.u8)]": [0, 3, 7, 49],
    "w[[1, -1]] * w[i[0, :2]]": [1, 3, 7, 49],
    "w.index_select(0, i[0]) * w.index_select(-2, -i[1])": [0, 1, 3, 7, 47],
    "nn.embedding(i, w, padding_idx=-1)": [0, 3, 7],
    "nn.embedding(i, w, 3) * nn.embedding(i, w, 7)": [0, 3, 7, 49],
    "sum(w[i + n] for n in [0, -1] * 10)": [0, 2, 3, 6, 7, 48, 49],
    "w[i.tile((40, 1))]": [0, 3, 7, 49],
    "sg.checkpoint(lambda j: w[j].tanh())(i) * w[i]": [0, 3, 7, 49],
    "w[i] @ w.T": range(LENGTH),
    "w[i] + w.square().sum() * w[i[0]]": range(LENGTH),
    "w[:, i % 3]": range(LENGTH),
    "w[i, i % 3]": range(LENGTH),
    "(2 * w)[i]": range(LENGTH),
}


@pytest.fixture(params=["sparse", "small"])
def form(request, monkeypatch):
    """Runs the test on both ways of storing the rows, whatever the sizes are."""
    monkeypatch.setattr(rows, "_is_small", lambda table, count: request.param == "small")


@pytest.mark.parametrize(
    ("way", "form"),
    [(lambda f: f, "sparse"), (lambda f: f, "small"), (returned, "sparse")],
    ids=["eager", "small", "compiled"],
    indirect=["form"],
)
@pytest.mark.parametrize("source", LOOKUPS)
def test_lookups(source, way, device, form):
    def loss(i):
        return eval(source, {"sg": sg, "nn": nn, "w": w, "i": i.trace()}).sin().sum()

    w, ids = table(device), sg.tensor(IDS, device=device)
    recorded = loss(ids).backward(create_graph=True)  # which is dense throughout
    assert recorded.rows(w)[0].tolist() == list(range(LENGTH))
    f = eval(
        f"lambda i: (lambda i: {source})(i.trace()).sin().sum().backward()", globals() | {"w": w}
    )
    check(way(f)(ids), w, LOOKUPS[source], recorded[w].numpy())


@pytest.mark.parametrize("shape", [(LENGTH,), (LENGTH, 0), (LENGTH, 2, 3)])
def test_a_traced_input_of_any_rank(shape, device, form):
    x = table(device, shape).detach()
    grads = x.trace()[sg.tensor(IDS, device=device)].sin().sum().backward()
    check(grads, x, [0, 3, 7, 49], by_numpy(x, IDS))


def test_a_traced_expression_passes_its_rows_on(device, form):
    w = table(device)
    doubled = (2 * w).trace()
    grads = doubled[sg.tensor(IDS, device=device)].sin().sum().backward()
    check(grads, w, range(LENGTH), 2 * by_numpy(doubled, IDS))


@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((1, 5), 200), ((3, 1), 1000), ((65, 33), 9000), ((5000, 7), 63), ((300_000, 2), 12_000)],
)
def test_the_native_sums_have_the_bits_of_the_dense_gradient(shape, count, dtype, threads, form):
    w, ids = table(sg.Cpu(), shape, dtype), [sg.randint(0, shape[0], (count,)) for _ in range(3)]
    ids[0] = ids[0] % 2 - 1  # rows with very many terms

    def loss(source):
        return sum(source[i.trace()].sin().sum() for i in ids)

    dense = loss(w * 1).backward()[w].numpy()
    for number in (1, 3):
        threads(number)
        grads = loss(w).backward()
        assert np.array_equal(grads[w].numpy(), dense)
        assert np.array_equal(grads.rows(w)[0].numpy(), np.unique(np.concatenate(ids) % shape[0]))


@WAYS
def test_a_large_tied_table(way, device):
    w = table(device, (3000, 4))
    grads = way(lambda i: (w[i.trace()] @ w.T).sum().backward())(
        sg.tensor([5, 9, 5], device=device)
    )
    values = w.detach().numpy()
    dense = np.tile(values[[5, 9, 5]].sum(0), (3000, 1))
    np.add.at(dense, [5, 9, 5], values.sum(0))
    check(grads, w, range(3000), dense)


@WAYS
def test_sums_and_clipping_keep_the_rows(way, device, form):
    w, ids = table(device), [sg.tensor(x, device=device) for x in ([7, 3, 7], [3, 9])]
    dense = by_numpy(w, [7, 3, 7]) + by_numpy(w, [3, 9])
    norm = np.linalg.norm(dense)

    def versions(first, second):
        a, b, c = (w[i.trace()].sin().sum().backward() for i in (first, second, first))
        w[second.trace()].sin().sum().backward(into=c)
        by_norm, by_value = a + b, sum([a, b])
        by_value.clip_value(0.5)
        return a, c, 3 * c / 2, by_norm, by_value, [c.norm(), by_norm.clip_norm(0.25)]

    first, total, scaled, by_norm, by_value, norms = way(versions)(*ids)
    check(first, w, [3, 7], by_numpy(w, [7, 3, 7]))
    check(total, w, [3, 7, 9], dense)
    check(scaled, w, [3, 7, 9], 1.5 * dense)
    check(by_norm, w, [3, 7, 9], dense * 0.25 / norm)
    check(by_value, w, [3, 7, 9], dense.clip(-0.5, 0.5))
    assert [x.item() for x in norms] == pytest.approx([norm, norm], rel=1e-12)
    check(total * 2 + first, w, [3, 7, 9], 2 * dense + by_numpy(w, [7, 3, 7]))


def test_a_sum_of_small_and_large_lookups_keeps_the_rows(device):
    w, many = table(device, (1000, 3)), [5, 6] * 500
    total = gradients(w, many) + gradients(w, IDS)
    check(total, w, [0, 3, 5, 6, 7, 49], by_numpy(w, many) + by_numpy(w, IDS))
    check(gradients(w, [9]) + gradients(w, many), w, [5, 6, 9], by_numpy(w, [*many, 9]))


def test_indices_that_are_written_later_leave_the_rows_alone(device, form):
    w, ids = table(device), nn.Buffer(sg.tensor(IDS, device=device))
    grads = w[ids].sin().sum().trace().backward()
    ids.assign(sg.ones_like(ids))
    check(grads, w, [0, 3, 7, 49], by_numpy(w, IDS))


def test_a_traced_factor_keeps_its_gradient(device):
    w, factor = table(device), sg.ones((), sg.f64, device).trace()
    scaled = (gradients(w, IDS) * factor).traced(w)
    assert scaled.sum().backward()[factor].item() == pytest.approx(by_numpy(w, IDS).sum())


def test_rows_and_a_dense_gradient_add_up_to_a_dense_one(device, form):
    w = table(device)
    sparse, dense = (lambda: w[traced(IDS, w)].sin().sum()), (lambda: w.sum().trace())
    for first, second in ((sparse, dense), (dense, sparse)):
        earlier = first().backward()
        read, before = earlier[w], earlier[w].tolist()
        check(earlier + second().backward(), w, range(LENGTH), by_numpy(w, IDS) + 1)
        check(second().backward(into=earlier), w, range(LENGTH), by_numpy(w, IDS) + 1)
        assert read.tolist() == before
    grads = sparse().backward()
    grads[w] = sg.ones_like(w)
    check(grads, w, range(LENGTH), np.ones(w.shape))


OPTIMIZERS = [
    "SGD(p, 0.1)",
    "SGD(p, 0.1, weight_decay=0.1)",
    "SGD(p, 0.1, momentum=0.9, dampening=0.3)",
    "SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1)",
    "Adam(p, 0.1, weight_decay=0.1, amsgrad=True)",
    "AdamW(p, 0.1)",
    "Adagrad(p, lr_decay=0.1, initial_accumulator_value=0.5)",
    "RMSprop(p, momentum=0.5, centered=True, weight_decay=0.1)",
]


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("source", OPTIMIZERS)
def test_each_optimizer_gives_the_weights_of_the_dense_gradient(source, wrap, device, monkeypatch):
    monkeypatch.setattr(rows, "_is_small", lambda table, count: False)

    def trained(read):
        """A row of the first table straddles the kernel's pieces, and one of the second has two."""
        p = [table(device, shape, sg.f32) for shape in ((3000, 3), (3,), (3, 9000))]
        opt = eval(source, names_of(optim) | {"p": p})

        @wrap
        def step(ids):
            found = read(p[0])[ids.trace()] * p[1]
            opt.step((found.sin().sum() + read(p[2])[ids[:1].trace() % 3].sum()).backward())

        for ids in ([2730, 0, 2730], [-1, 5, 2731], [1, 1, 1]):
            step(sg.tensor(ids, device=device))
        return np.concatenate([x.detach().numpy().ravel() for x in p])

    assert np.array_equal(trained(lambda w: w), trained(lambda w: w.copy()))


@pytest.mark.parametrize("wrap", [lambda f: f, sg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(4, 2), (2000, 70)])
def test_sparse_adam(shape, wrap, device, form):
    w, bias = table(device, shape), table(device, shape[1:])
    opt = optim.SparseAdam([bias, optim.Group(w, weight_decay=0.1)], 0.1, (0.8, 0.9), eps=0.01)
    step = wrap(lambda i: opt.step((nn.embedding(i.trace(), w, 3).sin() + bias).sum().backward()))
    weight, first, second = w.detach().numpy().copy(), np.zeros(shape), np.zeros(shape)
    expected_bias, rng = bias.detach().numpy().copy(), np.random.default_rng(0)
    for n, choices in enumerate([[0, 1, 3], [2, 3], [3], range(shape[0])], 1):
        ids = rng.choice(choices, 300)
        step(sg.tensor(ids, device=device))
        at, counts = np.unique(ids[ids != 3], return_counts=True)
        grad = counts[:, None] * np.cos(weight[at]) + 0.1 * weight[at]
        first[at] = 0.8 * first[at] + 0.2 * grad
        second[at] = 0.9 * second[at] + 0.1 * grad**2
        rate = 0.1 * (1 - 0.9**n) ** 0.5 / (1 - 0.8**n)
        weight[at] -= rate * first[at] / (second[at] ** 0.5 + 0.01)
        expected_bias -= rate * 300 * (1 - 0.8**n) / (300 * (1 - 0.9**n) ** 0.5 + 0.01)
    np.testing.assert_allclose(w.detach().numpy(), weight, rtol=1e-10)
    np.testing.assert_allclose(bias.detach().numpy(), expected_bias, rtol=1e-10)


def test_sparse_adam_resumes(device, tmp_path):
    def train(model, opt, batches):
        for ids in batches:
            opt.step(gradients(model.weight, ids))
        return model.weight.tolist()

    model, twin = (nn.Embedding(LENGTH, 3, device=device) for _ in range(2))
    train(model, opt := optim.SparseAdam(model, 0.1), IDS)
    sg.save(tmp_path / "run", model, opt)
    sg.load(tmp_path / "run", twin, resumed := optim.SparseAdam(twin))
    assert train(twin, resumed, IDS) == train(model, opt, IDS)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["SGD", "SparseAdam"])
def test_memory_follows_the_rows(name, device):
    w = nn.Parameter(sg.zeros((100_000, 40), device=device))  # 16 MB
    opt, ids = getattr(optim, name)([w]), list(range(200))
    opt.step(gradients(w, ids))

    def work():
        grads = sg.Gradients()
        for _ in range(4):
            w[traced(ids, w)].sum().backward(into=grads)
        assert grads._store.held(w._id).count < 2 * len(ids)  # rows that repeat take no new room
        grads = (grads + gradients(w, ids)) / 2
        grads.clip_norm(1)
        grads.clip_value(1)
        assert w in grads
        opt.step(grads)

    assert peak_of(work) < 16_000_000 / 10
    loss = w[traced(ids, w)].sum()
    assert [leaf.gradient_bytes for leaf in sg.explain(loss).leaves] == [200 * (160 + 8)]
    assert loss.backward().stats.peak_bytes == 200 * 160 + 200 * (160 + 8)
    loss = w[traced(ids, w)].sum() + w.sum()
    assert [leaf.gradient_bytes for leaf in sg.explain(loss).leaves] == [16_000_000]
    assert loss.backward().stats.peak_bytes >= 16_000_000


def test_no_optimizer_builds_the_dense_gradient():
    w = nn.Parameter(sg.zeros((100_000, 8)))
    for source in OPTIMIZERS:
        opt = eval(source, names_of(optim) | {"p": [w]})
        opt.step(gradients(w, IDS))
        assert peak_of(lambda opt=opt: opt.step(gradients(w, IDS))) < 100_000


def test_many_lookups_in_a_small_table_hold_little():
    w = nn.Parameter(sg.zeros((10, 8)))
    loss = sum(w[traced([n % 10] * 8, w)].sum() for n in range(200))
    assert loss.backward().stats.peak_bytes < 1500  # their terms are 51,200


def test_a_closure_reads_and_adds_to_a_table(device, form):
    w, seen = table(device), []

    def trained(closure):
        x, tape = sg.ones((), sg.f64, device).trace().split_tape()
        scale = x.put_tape(tape.add_backward_op("probe", closure))
        return (scale * w[traced(IDS, w)].sin().sum() + w[traced([9], w)].sum()).backward()

    expected = by_numpy(w, IDS)
    expected[9] = 1
    check(
        trained(lambda grads: check(grads, w, [0, 3, 7, 9, 49], expected)),
        w,
        [0, 3, 7, 9, 49],
        expected,
    )
    grads = trained(lambda grads: grads.try_alloc_for(w).add(seen.append(w in grads) or grads[w]))
    check(grads, w, range(LENGTH), 2 * expected)
    assert seen == [True]


def test_detect_anomaly_keeps_the_rows_and_looks_into_them(device, form):
    w = table(device)
    with sg.detect_anomaly():
        check(gradients(w, IDS), w, [0, 3, 7, 49], by_numpy(w, IDS))
        twice = w[traced([2, 2], w)]
        slopes = sg.tensor([[np.inf], [-np.inf]], dtype=sg.f64, device=device)
        loss = sg.custom_op(lambda x: x.sum(), lambda g, x: slopes.broadcast_to(x.shape))(twice)
        with pytest.raises(sg.AnomalyError, match=r"index: .* input 0, of shape \(50, 3\)"):
            loss.backward()


def test_a_compiled_function_follows_gradients_that_it_is_given(device, form):
    w = table(device)
    grads, opt = gradients(w, IDS), optim.SGD([w], lr=1)
    expected = w.detach().numpy() - by_numpy(w, IDS) - by_numpy(w, IDS).clip(-0.1, 0.1)
    step = sg.compile(lambda: opt.step(grads))
    step()
    grads.clip_value(0.1)
    step()
    np.testing.assert_allclose(w.detach().numpy(), expected, atol=1e-12)


def test_mistakes():
    w, scalar = table(sg.Cpu()), nn.Parameter(sg.ones(()))
    with pytest.raises(KeyError, match="the loss does not depend on it"):
        gradients(w, IDS).rows(table(sg.Cpu()))
    with pytest.raises(sg.ShapeError, match="rows: a tensor with no axes"):
        scalar.trace().backward().rows(scalar)
    with pytest.raises(sg.TapeError, match="traced: the gradient is a constant"):
        gradients(w, IDS).traced(w)
    with pytest.raises(sg.CompileError, match=r"rows: .* call it outside"):
        sg.compile(lambda: gradients(w, IDS).rows(w))()
