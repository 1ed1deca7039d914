"""The layers, without PyTorch."""

import copy
import pickle

import numpy as np
import pytest
from cases import LAYER_CASES
from harness import tensors

import shapegrad as sg
from shapegrad import DTypeError, ShapeError, nn

every_layer = pytest.mark.parametrize("case", LAYER_CASES, ids=repr)


# A padding row is read, and yet by definition gets no gradient. PyTorch is the measure of that.
@pytest.mark.parametrize("case", [x for x in LAYER_CASES if "padding_idx" not in x.layer], ids=repr)
def test_gradients_match_finite_differences(case):
    layer = case.made()
    assert sg.gradcheck(lambda *x: case.applied(layer, *x), *tensors(case.arrays()), wrt=layer)


@every_layer
def test_one_traced_input_is_enough_and_a_pickle_is_alike(case, device):
    layer, inputs = case.made(device=device), tensors(case.arrays(), sg.f32, device)
    expected = case.applied(copy.deepcopy(layer), *inputs).numpy()
    for traced in inputs:
        out = case.applied(
            pickle.loads(pickle.dumps(layer)), *(x.trace() if x is traced else x for x in inputs)
        )
        np.testing.assert_array_equal(out.detach(), expected)
        assert type(out.tape) is sg.OwnedTape


def test_batch_norm_in_evaluation(device):
    layer, x = (
        nn.BatchNorm2d(1, eps=0, device=device).eval(),
        sg.full((2, 1, 1, 1), 5.0, device=device),
    )
    layer.running_var.assign(sg.full((1,), 4.0, device=device))
    before, out = {k: v.tolist() for k, v in layer.state_dict().items()}, layer(x.trace())
    grads = out.sum().backward()
    assert (out.sum().item(), grads[x].sum().item(), grads[layer.weight].item()) == (5, 1, 5)
    assert {k: v.tolist() for k, v in layer.state_dict().items()} == before


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Dropout(),
        lambda: nn.MultiheadAttention(4, 2, 0.5),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5),
        lambda: nn.Sequential(nn.GRU(4, 4, 2, dropout=0.5), lambda result: result[0]),
    ],
)
def test_dropout_is_for_training_alone(make):
    layer, x = make(), sg.randn((2, 8, 4))
    assert layer(x).tolist() != layer(x).tolist()
    assert layer.eval()(x).tolist() == layer(x).tolist()


def test_empty_batches_and_sequences():
    conv, lstm = nn.Conv2d(1, 2, 3), nn.LSTM(3, 4, bidirectional=True)
    grads = conv(sg.zeros((0, 1, 5, 5)).trace()).sum().backward()
    assert (grads[conv.weight].abs().sum().item(), grads[conv.bias].tolist()) == (0, [0, 0])
    out, state = lstm(sg.zeros((2, 0, 3)))
    assert (out.shape, state.h.shape, lstm(sg.zeros((0, 5, 3)))[0].shape) == (
        (2, 0, 8),
        (2, 2, 4),
        (0, 5, 8),
    )


def test_a_state_is_carried_between_steps_by_detaching_it():
    lstm, x = nn.LSTM(3, 4), sg.randn((2, 6, 3))
    first, state = lstm(x[:, :2].trace())
    first.sum().backward()
    second, _ = lstm(x[:, 2:].trace(), state.detach())
    np.testing.assert_allclose(second.detach(), lstm(x)[0][:, 2:], atol=1e-6)
    assert len(second.sum().backward(wrt=lstm)) == 4
    with pytest.raises(sg.TapeError, match="detach"):
        lstm(x.trace(), state)[0].sum().backward()


def test_a_summary_changes_nothing():
    model = nn.Sequential(
        nn.BatchNorm1d(3), nn.Dropout(), nn.SplitInto(nn.Linear(3, 2).freeze(), nn.ReLU())
    )
    x, after = sg.ones((4, 3)), sg.rand((1,), rng=sg.Rng(5)).item()
    sg.seed(5)
    assert nn.summary(model, x).splitlines() == [
        "module            output         parameters",
        "Sequential        (4, 2) (4, 3)          14",
        "  0: BatchNorm1d  (4, 3)                  6",
        "  1: Dropout      (4, 3)                  0",
        "  2: SplitInto    (4, 2) (4, 3)           8",
        "    2.0: Linear   (4, 2)                  8",
        "    2.1: ReLU     (4, 3)                  0",
        "14 parameters, 6 of them trainable, in 56 bytes",
    ]
    assert (model[0].num_batches_tracked.item(), sg.rand((1,)).item()) == (0, after)


def test_repr():
    assert (
        repr(nn.Conv2d(3, 8, 3, padding=1, bias=False)) == "Conv2d(3, 8, 3, padding=1, bias=False)"
    )


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.Conv2d(3, 8, 0)", ShapeError, "Conv2d: the kernel must be an int from 1"),
        ("nn.Conv2d(3, 8, 3, groups=2)", ShapeError, "3 channels do not divide into 2 groups"),
        ("nn.Conv2d(3, 8, 3, padding_mode='wrap')", ValueError, "padding_mode 'wrap' is not"),
        ("nn.Conv1d(3.0, 8, 3)", ShapeError, "in_channels must be an int"),
        ("nn.MaxPool2d(2, padding=2)", ShapeError, "could hold only padding"),
        ("nn.Upscale2d()", ShapeError, "give either scale_factor or size"),
        ("nn.Embedding(3, 2, padding_idx=3)", IndexError, "padding_idx: 3 is out of range"),
        ("nn.EmbeddingBag(3, 2, padding_idx=-4)", IndexError, "EmbeddingBag: padding_idx: -4 is"),
        ("nn.Embedding(3, 2, padding_idx=1.5)", ShapeError, "padding_idx must be an int"),
        ("nn.Embedding(3, 2)(sg.tensor([3]))", IndexError, "Embedding: index 3 is out of range"),
        ("nn.Dropout(2)", ValueError, "p must be from 0 to 1"),
        ("nn.LSTM(3, 4, batch_first=False)", ValueError, "the batch always comes first"),
        ("nn.LSTM(4, 4)(x, x)", TypeError, "the state is a pair"),
        ("nn.GRU(4, 5)(x, x)", ShapeError, "GRU: the state must be (1, 2, 5), got (2, 3, 4)"),
        ("nn.BatchNorm2d(3)(x)", ShapeError, "expected (batch, channels, height, width)"),
        ("nn.GroupNorm(1, 3, dtype=sg.f64)(x)", DTypeError, "GroupNorm: dtypes differ"),
        ("nn.MultiheadAttention(4, 3)", ShapeError, "4 features do not divide into 3 heads"),
        ("nn.MultiheadAttention(4, 2)(x, mask=x[..., :3] > 0)", ShapeError, "unsqueeze(1) it"),
        ("nn.MultiheadAttention(4, 2)(x, key_mask=x[..., 0])", DTypeError, "needs a Bool mask"),
        ("nn.TransformerDecoderLayer(4, 2)(x, x[:1])", ShapeError, "the memory must be (2, 3, 4)"),
        ("nn.Residual(nn.Linear(4, 1))(x)", ShapeError, "Residual: shapes must be equal"),
        ("nn.AddInto(nn.ReLU(), nn.ReLU())(x)", ShapeError, "expected a tuple of inputs"),
        (
            "nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(4, 8, 3))",
            ShapeError,
            "got 8: (..., 8, ?, ?)",
        ),
    ],
)
def test_bad_arguments(source, error, message):
    with pytest.raises(error) as raised:
        eval(source, {"sg": sg, "nn": nn, "x": sg.zeros((2, 3, 4))})
    assert message in str(raised.value)


@pytest.mark.parametrize("run", [lambda f: f, sg.compile], ids=["eager", "compiled"])
def test_a_replaced_part_decides_the_shape(run):
    layer = nn.MultiheadAttention(4, 2)
    layer.out_proj = nn.Linear(4, 6)
    out = run(lambda x: layer(x) * 2)(sg.ones((2, 3, 4)))
    assert out.shape == out.numpy().shape == (2, 3, 6)


def test_a_recurrent_layer_reads_its_depth_when_it_is_called():
    lstm, x = nn.LSTM(4, 3, np.int64(2)), sg.ones((5, 6, 4))
    assert lstm(x)[1].h.shape == (2, 5, 3)
    lstm.num_layers = 1
    assert lstm(x)[1].h.shape == (1, 5, 3)
