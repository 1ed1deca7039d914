"""Each pass of the compiler alone: what it does to a graph, and that the results stay."""

import itertools

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad._compile import entry, passes
from shapegrad._compile.passes.memory import last_uses, plan_memory


@pytest.fixture
def after(monkeypatch):
    """The kernels that are left of `f` after these passes."""

    def kernels(improvements, f, *shapes):
        graphs = []

        def optimised(graph):
            for improve in improvements:
                graph = improve(graph)
            graphs.append(graph)
            return graph

        monkeypatch.setattr(entry, "optimised", optimised)
        compiled = sg.compile(f)
        for _ in range(2):
            inputs = [sg.randn(shape, sg.f64) for shape in shapes]
            for ours, theirs in zip(compiled(*inputs), f(*inputs), strict=True):
                np.testing.assert_allclose(
                    ours.detach(), theirs.detach(), 1e-11, 1e-11, strict=True
                )
        kernels.graph = graphs[0]
        return " ".join(node.kernel.name for node in graphs[0].nodes)

    return kernels


def test_dead_code(after):
    def f(x, w):
        x.exp(), x[sg.tensor([1])]
        return [(x.trace() @ w.trace()).sum().backward()[w]]

    assert (
        after([passes.remove_dead_code], f, (2, 3), (3, 4)) == "gather full linear_weight_backward"
    )


def test_constants(after):
    assert (
        after([passes.fold_constants], lambda x: [x * sg.arange(3).astype(x.dtype).exp()], (3,))
        == "mul"
    )


def test_repeats(after):
    def f(x):
        return [(x * 2).exp() + (x * 2).exp(), x * 0.0, x * -0.0, x.sum(0), x.T.sum(0)]

    assert (
        after([passes.eliminate_common_subexpressions], f, (3, 3)) == "mul exp add mul mul sum sum"
    )


def test_two_draws_are_no_repeat():
    a, b = sg.compile(lambda x: (nn.dropout(x), nn.dropout(x)))(sg.ones((99,)))
    assert a.tolist() != b.tolist()


def test_algebra(after):
    def f(x):
        negated = -(1 * x.copy() / 1 - 0)
        return [-negated, x + 0, x.T * 1]

    assert after([passes.simplify, passes.remove_dead_code], f, (3, 3)) == "add mul"


def test_pooling_moves_before_relu(after):
    f = sg.value_and_grad(lambda x: nn.max_pool2d(x.relu(), 3, 2, 1).sin().sum())
    kernels = after([passes.remove_dead_code, passes.pool_before_relu], f, (2, 7, 7))
    assert kernels.startswith("pool_extreme relu")
    assert kernels.endswith("relu_backward pool_extreme_backward")


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("shape", [(9, 11, 13), (70, 3, 700)])
@pytest.mark.parametrize("axes", [None, 0, (0, 1), 2, (1, 2)])
def test_chains_take_broadcasts_truth_values_and_sums(after, shape, axes):
    def f(x, row, column):
        y = sg.where(x > row, x * column, row).tanh()
        return [y.sum(axes), y < 0, (y * y).sum()]

    assert (
        after([passes.fuse_elementwise], f, shape, shape[2:], (shape[1], 1)) == "fused_elementwise"
    )


@pytest.mark.parametrize("length", [9, 49, 225, 511])
def test_a_fused_sum_of_short_rows_rounds_as_the_eager_one_does(length):
    def f(x, scale):
        return (x * scale).relu().sum(-1)

    inputs = sg.randn((7, 31, length)), sg.randn((31, 1))
    np.testing.assert_array_equal(sg.compile(f)(*inputs), f(*inputs))


def test_a_chain_stops_where_it_would_need_its_own_result(after):
    def f(x):
        y = x.exp() + 1
        return [(y / y.sum(1, keepdims=True) + y.T).sin()]

    assert after([passes.fuse_elementwise], f, (9, 9)) == "fused_elementwise fused_elementwise"


def test_a_long_chain_is_cut(after):
    def f(x):
        for n in range(200):
            x = (x + n).sin()
        return [x]

    assert set(after([passes.fuse_elementwise], f, (5,)).split()) == {"fused_elementwise"}


@pytest.mark.parametrize("rows", [1, 500])
def test_epilogues(after, rows):
    def f(x, w, skip):
        return [skip + nn.linear(x, w).gelu(), (x @ w.T).relu()]

    kernels = after(
        [passes.fuse_elementwise, passes.fuse_epilogues], f, (rows, 40), (301, 40), (301,)
    )
    assert kernels == "linear_chain linear_chain"


@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "leaky_relu"])
@pytest.mark.parametrize("shape", [(3, 4, 9, 9), (5, 4, 2, 3), (70, 20)])
def test_a_norm_takes_its_activation_in_both_directions(after, activation, shape):
    def f(x, w, b, upstream):
        x, w, b = x.trace(), w.trace(), b.trace()
        out = getattr(nn.batch_norm(x, None, None, w, b, training=True), activation)()
        grads = (out * upstream).sum().backward()
        return [out, grads[x], grads[w], grads[b]]

    found = after([passes.fuse_norm_activations], f, shape, shape[1:2], shape[1:2], shape)
    assert activation not in found


def test_a_norm_whose_result_is_needed_stays_apart(after):
    def f(x):
        normalised = nn.group_norm(x, 2)
        return [normalised.silu(), normalised]

    assert after([passes.fuse_norm_activations], f, (3, 4, 5)) == "norm silu"


@pytest.mark.parametrize(
    ("weight", "settings"),
    [
        ((20, 20, 3, 3), {"padding": 1}),
        ((20, 20, 3, 3), {"stride": 2}),
        ((20, 20, 1, 1), {}),
        ((20, 1, 3, 3), {"groups": 20}),
        ((2, 20, 3, 3), {}),
        ((20, 20, 2, 2), {"dilation": 500, "padding": (500, 500), "stride": 499}),
        ((20, 20, 2, 2), {"dilation": 200, "padding": 95}),  # the native kernel declines it
    ],
)
def test_a_convolution_takes_its_norm_residual_and_activation(after, weight, settings):
    image = (6, 20, 12, 12)
    out = nn.conv2d(sg.zeros(image), sg.zeros(weight), **settings).shape

    def f(x, w, parts, residual):
        bias, mean, deviation, gain, shift = parts
        y = nn.batch_norm(nn.conv2d(x, w, bias, **settings), mean, deviation.exp(), gain, shift)
        return [(residual + y).leaky_relu(0.25)]

    found = after([passes.fuse_convolution_epilogues], f, image, weight, (5, weight[0]), out)
    assert found == "exp conv_chain"


@pytest.mark.parametrize("first", [0, -1])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_message_passing(after, first, is_scaled):
    sources, targets = sg.randint(first, 30, (900,)), sg.randint(0, 6, (900,)) * 5

    def f(x, scales, upstream):
        x = x.trace()
        out = x.index_add(0, targets, x[sources] * scales if is_scaled else x[sources])
        return [out, (out * upstream).sum().backward(wrt=[x])[x]]

    found = after([passes.fuse_messages], f, (30, 19), (900, 1), (30, 19))
    assert found.startswith("pass_messages")


def test_fused_messages_refuse_a_wrong_index_and_absorb_infinities():
    @sg.compile
    def f(x, sources, targets, scales):
        x = x.trace()
        rows = x.index_select(0, sources) * scales
        out = sg.zeros((4, 16)).retaped(x).index_add(0, targets, rows)
        return out[0].sum().backward(wrt=[x])[x]

    x, edges = sg.ones((4, 16)), sg.tensor([0, 1, 2])
    assert f(x, edges, edges, sg.tensor([[2.0], [np.inf], [3.0]]))[:, 0].tolist() == [2, 0, 0, 0]
    with pytest.raises(IndexError):
        f(x, edges + 2, edges, sg.ones((3, 1)))


@pytest.mark.parametrize(
    ("steps", "batch", "products"), [(3, 5, 3), (9, 5, 2), (9, 1, 2), (21, 100, 5), (6, 129, 6)]
)
def test_stacking(after, steps, batch, products):
    def f(x, weight, bias):
        weight, bias, h = weight.trace(), bias.trace(), x[:, 0]
        for t in range(steps):
            gates = nn.linear(h + x[:, t], weight, bias)
            h = gates[:, :7].tanh() * gates[:, 7:].sigmoid()
        grads = h.square().sum().backward(wrt=[weight, bias])
        return [grads[weight], grads[bias]]

    found = after([passes.stack_gradient_terms], f, (batch, steps, 7), (14, 7), (14,)).split()
    assert found.count("linear_weight_backward") == products
    assert found.count("concat") == (2 * (products - 1) if products < steps else 0)


def test_stacking_keeps_a_total_that_is_read_and_an_operand_that_is_written(after):
    rows = nn.Buffer(sg.zeros((4, 3), sg.f64))

    def running_totals(x):
        return list(itertools.accumulate(x[i].sum(0) for i in range(8)))[3:]

    def of_a_buffer(x):
        total = x[0, 0]
        for i in range(8):
            rows.assign(x[i])
            total = total + rows.sum(0)
        return [total]

    for f in (running_totals, of_a_buffer):
        assert "concat" not in after([passes.stack_gradient_terms], f, (8, 4, 3))
    assert "concat" in after(
        [passes.stack_gradient_terms], lambda x: running_totals(x)[-1:], (8, 4, 3)
    )


def test_memory_is_shared_only_by_buffers_that_never_live_together(after):
    def f(x):
        for _ in range(10):
            x = (x @ x).tanh() + x
        return [x]

    after([], f, (16, 16))
    graph, plan = after.graph, plan_memory(after.graph)
    assert plan.nbytes < 3 * 16 * 16 * 8
    alive = {view.buffer for view in graph.inputs}
    for node, dying in zip(graph.nodes, last_uses(graph), strict=True):
        alive = (alive | {view.buffer for view in node.outputs}) - dying
        spans = sorted((plan.offsets[x], plan.offsets[x] + x.nbytes) for x in alive)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))
