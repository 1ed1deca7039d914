"""Bags of embeddings, recurrent cells, stacks of transformer layers, and keys of another width."""

import pickle

import numpy as np
import pytest
from harness import close, weighted

import shapegrad as sg
from shapegrad import DTypeError, ShapeError, nn, optim

MODES = ["sum", "mean", "max"]


def gradients(out, *sources):
    return [x.to(sg.Cpu()) for x in (out, *sg.gradient(weighted(out), sources))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("dtype", "width"), [(sg.f32, 245), (sg.f64, 19)])
def test_bags_match_their_rows(mode, dtype, width, device):
    """The widths take every size of block, and one bag is summed in several parts."""
    table = (sg.randn((40, width), dtype, device) / 16).trace()
    ids, ends = sg.randint(0, 40, 300, sg.i32, device), [0, 0, 1, 9, 290]
    offsets, options = sg.tensor(ends, device=device), {"mode": mode, "padding_idx": 3}
    out = nn.embedding_bag(ids, table, offsets, include_last_offset=True, **options)
    bags = [bag[bag != 3] for bag in ids[:290].split(np.diff(ends).tolist())]
    rows = [getattr(table[bag], mode)(0) if len(bag) else 0 * table[0] for bag in bags]
    for pair in zip(gradients(out, table), gradients(sg.stack(rows), table), strict=True):
        close(*pair)


def test_the_first_maximum_gets_the_gradient_and_a_nan_is_largest(device):
    table = sg.tensor([[1, -np.inf, 0], [1, -np.inf, np.nan], [9, 9, 9]], device=device).trace()
    out = nn.embedding_bag(sg.tensor([[2, 1, 0]], device=device), table, mode="max", padding_idx=2)
    np.testing.assert_array_equal(out.detach(), [[1, -np.inf, np.nan]])
    assert sg.gradient(out.sum(), [table])[0].tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize("mode", MODES)
def test_no_bags_and_no_indices(mode, device):
    layer, none = nn.EmbeddingBag(3, 2, mode=mode, device=device), sg.zeros(0, sg.i64, device)
    starts = sg.zeros(2, sg.i64, device)
    for count, *inputs in [(0, none, none), (0, starts, none), (2, none, starts)]:
        out = layer(inputs[0].trace(), inputs[1])
        assert out.tolist() == [[0, 0]] * count
        assert out.sum().backward()[layer.weight].tolist() == [[0, 0]] * 3
    assert layer(none.reshape((2, 0))).tolist() == [[0, 0]] * 2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("run", [lambda f: f, sg.compile, sg.vmap])
def test_a_table_of_bags_has_a_row_gradient(mode, run):
    layer = nn.EmbeddingBag(50_000, 4, mode=mode, padding_idx=0)
    ids = sg.tensor([[[7, 0, 7]], [[49_999, 3, 0]]])
    if run is sg.vmap:
        grads = sg.vmap(layer)(ids.trace()).sum().backward()
    else:
        grads = run(lambda x: layer(x.trace()).sum().backward())(ids[:, 0])
    assert grads.rows(layer.weight)[0].tolist() == [3, 7, 49_999]
    assert grads.stats.peak_bytes < 10_000
    before = layer.weight.detach()
    optim.SparseAdam(layer).step(grads)
    assert (layer.weight.detach() != before).any(1).sum().item() <= 3


@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("run", [lambda f: f, sg.compile, sg.vmap])
def test_bad_indices_and_offsets(mode, run, device):
    bags = run(nn.EmbeddingBag(5, 2, mode=mode, device=device))

    def call(*inputs):
        return bags(*(sg.tensor([x] if run is sg.vmap else x, device=device) for x in inputs))

    call([0, 1, 2], [0, 1, 3])
    for index in (-1, 5):
        with pytest.raises(IndexError, match=f"EmbeddingBag: index {index} is out of range"):
            call([0, index, 2], [0, 1, 3])
    for offsets in ([1, 1, 3], [0, 2, 1]):
        with pytest.raises(ValueError, match="must start at 0 and never fall"):
            call([0, 1, 2], offsets)
    with pytest.raises(IndexError, match="offset 4 is beyond the 3 indices"):
        call([0, 1, 2], [0, 1, 4])


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_cell_in_a_loop_is_its_layer(kind, device):
    layer, cell = (getattr(nn, name)(3, 19, device=device) for name in (kind, kind + "Cell"))
    cell.load_state_dict({name[:-3]: x for name, x in layer.state_dict().items()})
    x = sg.randn((3, 2, 3), device=device).trace()

    def unrolled(x):
        state, outputs = None, []
        for step in x.unstack(1):
            state = cell(step, state)
            outputs.append(state.h if kind == "LSTM" else state)
        return sg.stack(outputs, 1)

    def derived(f):
        first = sg.grad(lambda x: weighted(f(x)))
        second = sg.grad(lambda x: first(x).square().sum())
        plain = x.detach()
        each = sg.vmap(first)(sg.stack([plain, -plain]))
        return [sg.jvp(f, (plain,), (plain,))[1], second(plain), each, sg.compile(first)(plain)]

    ours = gradients(unrolled(x), x, *cell.parameters()) + derived(unrolled)
    theirs = gradients(layer(x)[0], x, *layer.parameters()) + derived(lambda x: layer(x)[0])
    for pair in zip(ours, theirs, strict=True):
        close(*pair)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_padded_sequence_gives_what_it_gives_alone(kind, device):
    layer, lengths = getattr(nn, kind)(3, 5, 2, bidirectional=True, device=device), [2, 0, 4, 1]
    is_real = np.arange(4)[:, None] < np.reshape(lengths, (4, 1, 1))
    x = sg.tensor(np.where(is_real, sg.randn((4, 4, 3)), np.nan), None, sg.f32, device).trace()

    def rows(out, state):
        parts = [x.transpose(0, 1) for x in (state if kind == "LSTM" else [state])]
        return sg.concat([part.flatten(1) for part in (out, *parts)], 1)

    alone = [layer(x[i : i + 1, :n]) for i, n in enumerate(lengths)]
    theirs = [rows(y.pad([(0, 0), (0, 4 - y.shape[1]), (0, 0)]), state) for y, state in alone]
    ours = rows(*layer(x, lengths=sg.tensor(lengths, None, sg.i32, device)))
    both = (gradients(y, x, *layer.parameters()) for y in (ours, sg.concat(theirs)))
    for pair in zip(*both, strict=True):
        close(*pair)


def test_a_state_does_not_overflow_in_the_padding():
    layer = nn.RNN(1, 1, nonlinearity="relu")
    for parameter in layer.parameters():
        parameter.assign(sg.full(parameter.shape, 10.0))
    out, _ = layer(sg.ones((1, 99, 1)).trace(), lengths=sg.tensor([2]))
    assert out.sum().backward()[layer.weight_hh_l0].tolist() == [[30]]


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_that_does_not_fit_is_an_error_in_a_replay_too(length):
    layer, x = nn.GRU(2, 2), sg.zeros((1, 3, 2))
    f = sg.compile(lambda lengths: layer(x, lengths=lengths)[0])
    for _ in range(3):
        f(sg.tensor([3]))
    with pytest.raises(IndexError, match=f"GRU: length {length} does not fit sequences of 3 steps"):
        f(sg.tensor([length]))


def test_the_layers_of_a_stack_are_independent_copies():
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.0)
    stack = nn.TransformerEncoder(layer, 2)
    assert len({*stack.parameters(), *layer.parameters()}) == 3 * len(layer.parameters())
    x = sg.randn((2, 3, 4))
    close(stack(x), layer(layer(x)))
    assert nn.TransformerEncoder(nn.Linear(4, 4), 2)(x).shape == x.shape


def test_attention_from_a_pickle_without_key_widths():
    layer, x = nn.MultiheadAttention(4, 2), sg.randn((2, 3, 4))
    expected = layer(x)
    del layer.kdim, layer.vdim
    close(pickle.loads(pickle.dumps(layer))(x), expected)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.EmbeddingBag(3, 2, mode='min')", ValueError, "mode must be 'sum', 'mean' or 'max'"),
        ("bag(ids[0])", ShapeError, "EmbeddingBag: without offsets the indices must be"),
        ("bag(ids, ids[0])", ShapeError, "A matrix of indices takes no offsets"),
        ("bag(ids[0], x[0, 0])", DTypeError, "EmbeddingBag: "),
        ("bag(ids, None, x[0])", ShapeError, "per_sample_weights must be (2, 2), got (3, 4)"),
        ("nn.EmbeddingBag(3, 2)(ids, None, x)", ValueError, "per_sample_weights need mode='sum'"),
        ("nn.RNN(3, 4, 1, 'gelu')", ValueError, "RNN: nonlinearity must be 'tanh' or 'relu'"),
        ("nn.GRU(4, 5)(x, lengths=ids)", ShapeError, "GRU: lengths must be (2,), got (2, 2)"),
        ("nn.GRU(4, 5)(x, lengths=x[:, 0, 0])", DTypeError, "GRU's lengths: "),
        ("nn.GRU(4, 5)(x, lengths=[3, 3])", TypeError, "GRU: expected a tensor"),
        ("nn.RNNCell(4, 0)", ShapeError, "RNNCell: sizes must be positive"),
        ("nn.GRUCell(4, 5)(x)", ShapeError, "a cell takes one step at a time"),
        ("nn.GRUCell(3, 5)(x[0])", ShapeError, "GRUCell: expected 3 input features, got 4"),
        ("nn.GRUCell(4, 5)(x[0], x[0])", ShapeError, "the state must be (3, 5), got (3, 4)"),
        ("nn.LSTMCell(4, 4)(x[0], x[0])", TypeError, "LSTMCell: the state is a pair"),
        ("nn.MultiheadAttention(4, 2, kdim=3)(x)", ShapeError, "expected 3 key features, got 4"),
        ("nn.MultiheadAttention(4, 2, vdim=3)(x)", ShapeError, "the value must be (2, 3, 3)"),
        ("nn.TransformerEncoder(nn.TransformerEncoderLayer, 2)", TypeError, "expected a layer"),
        ("nn.TransformerDecoder(bag, 0)", ShapeError, "num_layers must be positive"),
    ],
)
def test_bad_arguments(source, error, message):
    names = {"x": sg.zeros((2, 3, 4)), "ids": sg.zeros((2, 2), sg.i64)}
    with pytest.raises(error) as raised:
        eval(source, {"nn": nn, "bag": nn.EmbeddingBag(3, 2, mode="sum"), **names})
    assert message in str(raised.value)
