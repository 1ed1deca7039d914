"""`nll_loss`, `binary_cross_entropy`, `gaussian_nll_loss` and `ctc_loss`, at their edges."""

import importlib
import itertools
import math

import numpy as np
import pytest
from harness import tensors

import shapegrad as sg
from shapegrad import DTypeError, ShapeError, nn


def test_nll_loss_reads_only_the_labels_that_count(device):
    log_probs = sg.tensor([[-1.0, -math.inf], [math.nan, math.nan], [math.nan, -3]], device=device)
    for dtype in (sg.i64, sg.i32):
        labels = sg.tensor([0, -100, 1], dtype=dtype, device=device)
        loss, grad = sg.value_and_grad(nn.nll_loss)(log_probs, labels)
        assert (loss.item(), grad.tolist()) == (2, [[-0.5, 0], [0, 0], [0, -0.5]])
    loss, grad = sg.value_and_grad(nn.nll_loss)(log_probs, sg.full((3,), -100, device=device))
    assert math.isnan(loss.item())
    assert not grad.any()


def test_binary_cross_entropy_clamps_as_pytorch_does(device):
    probs, target = (sg.tensor(x, device=device) for x in ([0.0, 1, 0, 1], [0.0, 1, 1, 0]))
    assert nn.binary_cross_entropy(probs, target, reduction="none").tolist() == [0, 0, 100, 100]
    grad = sg.grad(nn.binary_cross_entropy)(probs, target, reduction="sum")
    np.testing.assert_allclose(grad.numpy(), [0, 0, -1e12, 1e12], rtol=1e-6)


def test_a_variance_below_eps_still_gets_a_gradient():
    zeros = sg.zeros((2,), sg.f64)
    loss, grad = sg.value_and_grad(lambda x: nn.gaussian_nll_loss(zeros, zeros, x, eps=0.25))(zeros)
    assert (loss.item(), grad.tolist()) == (pytest.approx(math.log(0.5)), [1, 1])


def test_a_variance_may_be_a_number():
    losses = nn.gaussian_nll_loss(sg.tensor([0.0, 2]), sg.zeros((2,)), 1, reduction="none")
    assert losses.tolist() == [0, 2]


def test_ctc_loss_sums_every_path_that_reads_as_the_target(device):
    targets = [(), (1,), (1, 1), (2, 1), (1, 2, 1), (1, 1, 1), (1, 2, 1, 2, 1, 2)]
    scores = np.random.default_rng(0).standard_normal((4, 3))  # which need not be normalised
    scores[1, 2] = -np.inf
    chances, visits = dict.fromkeys(targets, 0), {x: np.zeros((4, 3)) for x in targets}
    for path in itertools.product(range(3), repeat=4):
        if (read := tuple(x for x, _ in itertools.groupby(path) if x)) in chances:
            chances[read] += (chance := np.exp(scores[range(4), path].sum()))
            visits[read][range(4), path] += chance

    log_probs = sg.tensor(np.stack([scores] * len(targets), 1), device=device)
    labels = sg.tensor([x for target in targets for x in target], device=device)
    arguments = labels, [4] * len(targets), [*map(len, targets)]
    losses, pullback = sg.vjp(lambda x: nn.ctc_loss(x, *arguments, reduction="none"), log_probs)
    np.testing.assert_allclose((-losses).exp().numpy(), [*chances.values()])
    expected = np.stack([-visits[x] / (chances[x] or 1) for x in targets], 1)
    np.testing.assert_allclose(pullback(sg.ones_like(losses))[0].numpy(), expected, atol=1e-12)
    zeroed = nn.ctc_loss(log_probs, *arguments, reduction="none", zero_infinity=True)
    assert zeroed.tolist() == [*losses.tolist()[:-2], 0, 0]


def test_ctc_loss_takes_one_sequence_no_frames_and_any_padding(device):
    log_probs = sg.zeros((2, 2), device=device).log_softmax()
    label = sg.tensor([1, -7], dtype=sg.i32, device=device)
    assert nn.ctc_loss(log_probs, label, 2, [1]).item() == pytest.approx(-math.log(0.75))
    batch = sg.stack([log_probs] * 2, 1), sg.stack([label] * 2)
    assert nn.ctc_loss(*batch, (0, 0), (0, 1), reduction="none").tolist() == [0, math.inf]
    assert nn.ctc_loss(batch[0][:, :0], label[:0], [], [], reduction="none").shape == (0,)


def test_ctc_loss_keeps_the_digits_of_a_long_sequence():
    rng = np.random.default_rng(0)
    log_probs = sg.tensor(rng.standard_normal((2000, 1, 5)), dtype=sg.f32).log_softmax()
    arguments = sg.tensor(rng.integers(1, 5, (1, 30))), [2000], [30], 0, "sum"
    narrow, wide = (sg.grad(nn.ctc_loss)(log_probs.astype(x), *arguments) for x in (sg.f32, sg.f64))
    np.testing.assert_allclose(narrow.numpy(), wide.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "good", "bad", "error", "message"),
    [
        ("nn.nll_loss(x, a)", [0, 1], [0, 3], IndexError, "nll_loss: label 3 is out of range"),
        ("nn.binary_cross_entropy(a, half)", [0.0, 1], [0.5, 1.5], ValueError, "1.5: for logits"),
        ("nn.binary_cross_entropy(a, half)", [0.0, 1], [0, math.nan], ValueError, "got nan"),
        ("nn.binary_cross_entropy(half, a)", [0.0, 1], [-1.0, 1], ValueError, "the target must"),
        ("nn.gaussian_nll_loss(half, half, a)", [0.0, 1], [1.0, -2], ValueError, "positive"),
        ("nn.ctc_loss(x, a, 2, 2)", [1, 2], [1, 3], IndexError, "label 3 is out of range"),
        ("nn.ctc_loss(x, a, 2, 2)", [1, 2], [1, 0], ValueError, "holds the blank"),
        ("nn.ctc_loss(frames, two, a, [1, 1])", [2, 1], [2, 3], ValueError, "input_lengths must"),
        ("nn.ctc_loss(frames, two, [2, 2], a)", [2, 0], [3, -1], ValueError, "from 0 to 2"),
        ("nn.ctc_loss(frames, two, [2, 2], a)", [2, 0], [1, 0], ValueError, "must add up"),
    ],
)
def test_a_bad_value_is_an_error_also_in_a_replay_and_in_vmap(loss, good, bad, error, message):
    names = {"x": sg.zeros((2, 3)), "frames": sg.zeros((2, 2, 3)), "half": sg.full((2,), 0.5)}
    function = eval(f"lambda a: {loss}", names | {"nn": nn, "two": sg.tensor([1, 2])})
    compiled = sg.compile(function)
    for _ in range(2):
        assert compiled(sg.tensor(good)).item() == pytest.approx(function(sg.tensor(good)).item())
    for run, given in [(function, bad), (compiled, bad), (sg.vmap(function), [good, bad])]:
        with pytest.raises(error, match=message):
            run(sg.tensor(given))


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.nll_loss(frames, two)", ShapeError, "nll_loss: the labels must have shape"),
        ("nn.nll_loss(x, x)", DTypeError, "nll_loss: needs an Int target"),
        ("nn.binary_cross_entropy(x, x[0])", ShapeError, "shapes must be equal"),
        ("nn.gaussian_nll_loss(x, x, x.T)", ShapeError, "var must broadcast"),
        ("nn.ctc_loss(frames, two, [2], [1, 1])", ShapeError, "with the frames first"),
        ("nn.ctc_loss(frames, two, [2.0, 2], [1, 1])", DTypeError, "Int tensor as input_lengths"),
        ("nn.ctc_loss(frames, two, [2, 2], [1, 1], 3)", ValueError, "blank must be a class"),
    ],
)
def test_mistakes(source, error, message):
    names = {"x": sg.zeros((2, 3)), "frames": sg.zeros((2, 2, 3)), "two": sg.tensor([1, 2])}
    with pytest.raises(error, match=message):
        eval(source, names | {"nn": nn})


@pytest.mark.torch
@pytest.mark.parametrize("seed", range(12))
def test_ctc_loss_matches_pytorch(seed, device):
    torch, rng = importlib.import_module("torch"), np.random.default_rng(seed)
    frames, batch, classes, width = (int(x) for x in rng.integers((1, 1, 2, 1), (30, 6, 7, 14)))
    scores, blank = rng.standard_normal((frames, batch, classes)) * 3, int(rng.integers(classes))
    targets = (rng.integers(1, classes, (batch, width)) + blank) % classes
    lengths = rng.integers(1, frames + 1, batch), rng.integers(0, width + 1, batch)
    if seed % 2:
        targets = targets[np.arange(width) < lengths[1][:, None]]
    settings = blank, ("mean", "sum")[seed // 2 % 2], True

    def ours(x):
        ints = tensors([targets, *lengths], device=device)
        return nn.ctc_loss(x.log_softmax(), *ints, *settings)

    x = torch.tensor(scores, requires_grad=True)
    ints = map(torch.tensor, (targets, *lengths))
    loss = torch.nn.functional.ctc_loss(x.log_softmax(-1), *ints, *settings)
    found = sg.value_and_grad(ours)(sg.tensor(scores, device=device))
    for actual, expected in zip(found, (loss, *torch.autograd.grad(loss, x)), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.detach(), atol=1e-10)


def test_a_probability_just_above_one_is_shown_with_all_its_digits():
    with pytest.raises(ValueError, match=r"from 0 to 1, got 1\.0000001"):
        nn.binary_cross_entropy(sg.tensor([1 + 2**-23]), sg.ones(1))
