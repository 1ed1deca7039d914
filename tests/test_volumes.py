"""Windows along one, two and three axes: the kernels at size, edge values and bad arguments."""

import importlib
import pickle

import numpy as np
import pytest
from harness import Case, evaluate, tensors, upstream

import shapegrad as sg
from shapegrad import DTypeError, ShapeError, TapeError, nn

# Tiles of several slices, of rows, and of a part of a row; and each way of pooling, with ties.
LARGE = [
    Case("nn.conv3d(a, b, c, 1, 1)", (2, 3, 19, 5, 6), (9, 3, 3, 3, 3), (9,)),
    Case("nn.conv3d(a, b, None, (2, 1, 1), 1)", (1, 12, 3, 23, 25), (10, 12, 3, 2, 2)),
    Case("nn.conv3d(a, b, None, 1, (0, 1, 0), (2, 1, 1))", (1, 1, 4, 2, 470), (9, 1, 2, 2, 2)),
    Case("nn.conv3d(a, b, None, (1, 2, 1), 1, groups=3)", (2, 3, 7, 9, 11), (3, 1, 3, 3, 3)),
    Case("nn.conv_transpose3d(a, b, c, (3, 2, 2), 1, 1)", (2, 9, 3, 4, 9), (9, 10, 2, 3, 4), (10,)),
    Case("nn.conv_transpose1d(a, b, None, 8, 4)", (2, 5, 500), (5, 9, 16)),
    Case("nn.max_pool1d(a.clip(-1, 1), 3, 2, 1)", (3, 70, 45)),
    Case("nn.max_pool3d(a.clip(-1, 1), 3, (2, 1, 2), 1, (1, 2, 1))", (3, 5, 9, 37)),
    Case("nn.max_pool3d(a.clip(-1, 1), (3, 4, 15), (1, 3, 14), 1, ceil_mode=True)", (3, 5, 9, 37)),
    Case("nn.avg_pool3d(a, 3, 2, 1, count_include_pad=False)", (3, 5, 9, 37)),
    Case("nn.avg_pool3d(a, (3, 4, 15), (1, 3, 14), 1, True)", (3, 5, 9, 37)),
    *(
        Case(f"nn.adaptive_{kind}_pool3d(a.clip(-1, 1), {size})", (3, 5, 9, 38))
        for kind in ("avg", "max")
        for size in (1, (2, 12, 3), (7, 4, 19), (5, 3, 19))
    ),
    Case("nn.avg_pool3d(a, (2, 3, 2), 2, 1, True)", (5, 9, 3, 4, 7)),
    Case("nn.adaptive_avg_pool2d(a, (7, 3))", (5, 9, 4, 11)),
    Case("nn.adaptive_avg_pool1d(a, 3)", (2, 100)),
    Case("nn.conv3d(a, b, c)", (2, 3, 3, 10, 11), (9, 3, 1, 1, 1), (9,)),
    Case("nn.unfold(a, (3, 2), (1, 2), (4, 1), (1, 2))", (2, 3, 9, 37)),
    Case("nn.unfold(a, 3)", (2, 3, 9, 37)),
]


@pytest.mark.parametrize("case", LARGE, ids=repr)
def test_native_kernels_match_the_reference(case, isa):
    expected = evaluate(case, tensors(case.arrays(), device=sg.Reference()))
    for actual, wanted in zip(evaluate(case, tensors(case.arrays())), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.parametrize("shape", [(70, 45), (3, 2100)])
@pytest.mark.parametrize("settings", [(2,), (3, 2, 1), (5, 3, 2, 2, True), (4, 1, 0, 3), (40, 17)])
def test_a_line_pools_alike_with_and_without_a_tape(shape, settings, isa):
    x = sg.where(sg.rand(shape) < 0.01, np.nan, sg.randn(shape) - 2)
    expected = nn.max_pool1d(x.trace(), *settings).detach()
    np.testing.assert_array_equal(nn.max_pool1d(x, *settings), expected, strict=True)


@pytest.mark.parametrize("length", [4, 40])
def test_the_first_extreme_or_nan_of_an_adaptive_window_wins(length, device):
    values = np.full((3, length), -np.inf)
    values[1, 1:3], values[2, 2:4] = 7, np.nan
    x = sg.tensor(values, device=device)
    out = nn.adaptive_max_pool1d(x.trace(), 1)
    np.testing.assert_array_equal(out.detach(), [[-np.inf], [7], [np.nan]])
    np.testing.assert_array_equal(out.sum().backward()[x], np.eye(3, length))


def test_an_infinity_stays_in_its_adaptive_windows(device):
    x = sg.tensor([[1, 3, 5, 7, np.inf]], device=device)
    assert nn.adaptive_avg_pool1d(x, 3).tolist() == [[2, 5, np.inf]]


@pytest.mark.parametrize("shape", [(0, 2, 3, 4, 5), (2, 0, 3, 4, 5)])
@pytest.mark.parametrize(
    "source",
    [
        "nn.max_pool3d(x, 2)",
        "nn.avg_pool3d(x, 2, ceil_mode=True)",
        "nn.adaptive_avg_pool3d(x, 2)",
        "nn.adaptive_max_pool3d(x, 1)",
        "nn.instance_norm(x)",
        "nn.group_norm(x, 2)",
        "nn.dropout3d(x)",
        "nn.fold(nn.unfold(x[:, :, 0], 2), (4, 5), 2)",
    ],
)
def test_an_empty_batch_or_no_channels(source, shape, device):
    x = sg.zeros(shape, device=device)
    out = eval(source, {"nn": nn, "x": x.trace()})
    assert out.detach().numpy().shape == out.shape
    assert (out.shape[:2], out.sum().backward()[x].shape) == (shape[:2], shape)


def test_a_convolution_is_a_product_with_the_patches():
    x, weight = sg.randn((2, 3, 6, 7)), sg.randn((4, 3, 2, 3))
    product = weight.flatten(1) @ nn.unfold(x, (2, 3), 2, 1, 2)
    np.testing.assert_allclose(product, nn.conv2d(x, weight, None, 2, 1, 2).flatten(2), atol=1e-5)


def test_instance_norm_tracks_the_average_example_and_then_uses_it(device):
    layer = nn.InstanceNorm1d(1, eps=0, momentum=1, track_running_stats=True, device=device)
    x = sg.tensor([[[0.0, 2.0]], [[10.0, 14.0]]], device=device)
    assert layer(x).tolist() == [[[-1, 1]], [[-1, 1]]]
    assert repr(layer) == "InstanceNorm1d(1, track_running_stats=True)"
    layer(x[:0])
    assert (layer.running_mean.item(), layer.running_var.item()) == (6.5, 5)
    np.testing.assert_allclose(layer.eval()(x[0, :, :1]).item(), -6.5 / 5**0.5, rtol=1e-6)


@pytest.mark.parametrize(
    "run", [lambda f: f, sg.compile, sg.vmap], ids=["eager", "compile", "vmap"]
)
def test_each_channel_of_each_example_is_dropped_as_a_whole(run):
    layer, x = pickle.loads(pickle.dumps(nn.Dropout2d(0.75))), sg.ones((40, 50, 2, 3))
    drop = run(lambda x: layer(x))
    out = drop(x).numpy()
    assert (out == out[..., :1, :1]).all()
    assert set(out.flat) == {0, 4}
    assert abs(out.mean() - 1) < 0.15
    assert (out[0] != out[1]).any()
    assert (out != drop(x).numpy()).any()
    layer.eval()
    assert (drop(x) == x).all()


def test_channels_of_a_weight_are_dropped_on_the_way_to_a_tape():
    weight = nn.Parameter(sg.ones((4, 5, 2)))
    out = nn.dropout1d(weight) * sg.ones(weight.shape).trace()
    assert out.sum().backward()[weight].tolist() == out.tolist()


def test_each_example_of_a_vmap_has_the_gradient_of_its_own_draw():
    def dropped(x):
        out = nn.dropout1d(x)
        return out.sum(), out

    grads, outs = sg.vmap(sg.grad(dropped, has_aux=True))(sg.ones((6, 8, 2)))
    assert grads.tolist() == outs.tolist()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.conv3d(x, x)", ShapeError, "conv3d: expected (batch, channels, depth, height, width)"),
        ("nn.conv3d(volume, x)", ShapeError, "(outputs, inputs / groups, depth, height, width)"),
        ("nn.ConvTranspose1d(2, 2, (3, 3))", ShapeError, "ConvTranspose1d: the kernel must be"),
        ("nn.max_pool1d(volume, 2)", ShapeError, "max_pool1d: expected (batch, channels, length)"),
        ("nn.AvgPool3d(4)(volume)", ShapeError, "AvgPool3d: the kernel is larger"),
        ("nn.AdaptiveAvgPool2d(0)", ShapeError, "AdaptiveAvgPool2d: output_size must be an int"),
        ("nn.adaptive_max_pool2d(x, (None,))", ShapeError, "or a tuple of 2, got (None,)"),
        ("nn.adaptive_max_pool2d(x, (2.5, 2))", ShapeError, "output_size must be an int, got 2.5"),
        ("nn.adaptive_avg_pool1d(x[..., :0], 2)", ShapeError, "only the batch and the channels"),
        ("nn.adaptive_avg_pool1d(x.astype(sg.i64), 2)", DTypeError, "adaptive_avg_pool1d"),
        ("nn.adaptive_avg_pool3d(volume, 2**30)", MemoryError, "does not fit"),
        ("nn.adaptive_max_pool2d(x, 2**24)", MemoryError, "does not fit"),
        ("nn.unfold(x, 4)", ShapeError, "unfold: the kernel is larger than the padded input"),
        ("nn.unfold(x, 1, padding=2**28)", MemoryError, "does not fit"),
        ("nn.Unfold(2, padding='same')", ShapeError, "Unfold: padding must be an int"),
        ("nn.fold(x, 3, 2)", ShapeError, "fold: 3 rows do not divide into kernels of 4 taps"),
        ("nn.Fold(3, (1, 3))(x)", ShapeError, "Fold: an image of (3, 3) has 3 patches, got 4"),
        ("nn.group_norm(x, 2)", ShapeError, "group_norm: 3 channels do not divide into 2 groups"),
        ("nn.group_norm(x, 3, x[0, 0])", ShapeError, "one element for each of 3 channels"),
        ("nn.instance_norm(x[..., :1])", ShapeError, "instance_norm: one value has no variance"),
        ("nn.instance_norm(x, use_input_stats=False)", ValueError, "and use_input_stats=True"),
        ("nn.instance_norm(x, x[0, :, 0], x[0, :, 0])", TapeError, "must be an nn.Buffer"),
        ("nn.InstanceNorm2d(3)(x)", ShapeError, "expected 3 channels, got 2: axis 0 of (2, 3, 4)"),
        ("nn.BatchNorm3d(3)(x)", ShapeError, "expected (batch, channels, depth, height, width)"),
        ("nn.Dropout3d().eval()(x)", ShapeError, "Dropout3d: expected (batch, channels, depth"),
        ("nn.dropout1d(x, 1.5)", ValueError, "dropout1d: p must be from 0 to 1"),
    ],
)
def test_bad_arguments(source, error, message):
    names = {"sg": sg, "nn": nn, "x": sg.zeros((2, 3, 4)), "volume": sg.zeros((1, 2, 3, 4, 5))}
    with pytest.raises(error) as raised:
        eval(source, names)
    assert message in str(raised.value)


def random_case(rng):
    """A call that both libraries take, with small windows or large ones."""
    rank, kind = int(rng.integers(1, 4)), rng.integers(8)
    rank = 2 if kind == 6 else rank

    def sizes(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    longest = (120, 30, 14)[rank - 1]
    kernel, stride, dilation = sizes(1, rng.choice([4, longest // 2])), sizes(1, 5), sizes(1, 3)
    padding = tuple(int(rng.integers(k // 2 + 1)) for k in kernel)
    image = tuple(k * d + n for k, d, n in zip(kernel, dilation, sizes(0, longest), strict=True))
    groups, inputs, outputs = rng.integers(1, (3, 20 if kind == 3 else 4, 11)).tolist()
    x, window = (2, groups * inputs, *image), f"{kernel}, {stride}, {padding}"
    first, second = (rng.random(2) < 0.5).tolist()
    if kind == 0:
        weight = (groups * outputs, inputs, *kernel)
        return Case(
            f"nn.conv{rank}d(a, b, None, {stride}, {padding}, {dilation}, {groups})", x, weight
        )
    if kind == 1:
        extra = tuple(int(rng.integers(n)) for n in stride)
        settings = f"{stride}, {padding}, {extra}, {groups}, {dilation}"
        shapes = (2, x[1], *sizes(2, 9)), (x[1], outputs, *kernel), (groups * outputs,)
        return Case(f"nn.conv_transpose{rank}d(a, b, c, {settings})", *shapes)
    sources = {
        2: f"nn.max_pool{rank}d(a, {window}, {dilation if first else 1}, {second})",
        3: f"nn.avg_pool{rank}d(a, {window}, {first}, {second})",
        4: f"nn.adaptive_avg_pool{rank}d(a, {sizes(1, 4 if first else longest)})",
        5: f"nn.adaptive_max_pool{rank}d(a, {sizes(1, 4 if first else longest)})",
        6: f"nn.unfold(a, {kernel}, {dilation}, {padding}, {stride})",
        7: f"nn.group_norm(a, {groups}).sin()",
    }
    return Case(sources[kind], x)


@pytest.mark.torch
@pytest.mark.parametrize("seed", range(200))
def test_random_settings_match_pytorch(seed, device):
    torch, case = importlib.import_module("torch"), random_case(np.random.default_rng(seed))
    inputs = [torch.tensor(x, requires_grad=True) for x in case.arrays()]
    out = eval(case.torch, {"F": torch.nn.functional} | dict(zip("abc", inputs, strict=False)))
    grads = torch.autograd.grad(out, inputs, torch.tensor(upstream(tuple(out.shape))))
    actual = evaluate(case, tensors(case.arrays(), device=device))
    for ours, theirs in zip(actual, [out.detach(), *grads], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, err_msg=repr(case))
