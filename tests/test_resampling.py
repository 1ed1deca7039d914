"""`interpolate`, `grid_sample`, `affine_grid` and the pixel shuffles, at their edges."""

import importlib
import itertools
import math

import numpy as np
import pytest
from harness import evaluate, tensors, upstream

import shapegrad as sg
from shapegrad import ShapeError, nn

PADDINGS = "zeros", "border", "reflection"
RESIZINGS = [*itertools.product((1, 2, 3), ("nearest", "nearest-exact", "area"))]
RESIZINGS += [(1, "linear"), (2, "bilinear"), (2, "bicubic"), (3, "trilinear")]
SAMPLINGS = [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]


def assert_matches_reference(function, arrays, dtype=sg.f32):
    ours, theirs = (
        evaluate(function, tensors(arrays, dtype, x)) for x in (sg.Cpu(), sg.Reference())
    )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 5, 9, 21), {"size": (20, 7), "mode": "bicubic", "antialias": True}),
        ((2, 2, 9, 4, 5), {"scale_factor": (0.4, 1, 2.5), "mode": "nearest"}),
        ((1, 1, 40_000), {"size": 2, "mode": "area"}),
        ((1, 6, 40), {"size": 7, "mode": "linear"}),
        ((1, 1, 30), {"size": 5000, "mode": "linear"}),
        ((0, 2, 3), {"size": 5, "mode": "linear"}),
    ],
)
def test_interpolate_matches_the_reference(shape, options, isa):
    x = np.random.default_rng(0).standard_normal(shape)
    assert_matches_reference(lambda x: nn.interpolate(x, **options), [x])


def test_nearest_takes_any_dtype_and_an_average_keeps_an_infinity(device):
    labels = sg.tensor([[[1, 2, 3, 4]]], dtype=sg.u8, device=device)
    assert nn.interpolate(labels, 2).tolist() == [[[1, 3]]]
    assert nn.interpolate(labels, 2, mode="nearest-exact").tolist() == [[[2, 4]]]
    x = sg.tensor([[[1, math.inf, 1, 2, 4]]], device=device)
    assert nn.interpolate(x, 3, mode="area").tolist() == [[[math.inf, math.inf, 3]]]


@pytest.mark.parametrize("source", ["nn.interpolate(x, 2)", "nn.pixel_shuffle(x, 1)"])
def test_a_result_of_the_same_size_is_no_view_of_a_parameter(source):
    x = nn.Parameter(sg.ones((1, 1, 2, 2)))
    same = eval(source)
    x.assign(sg.zeros(x.shape))
    assert same.tolist() == [[[[1, 1], [1, 1]]]]


def test_an_output_on_the_border_of_two_inputs():
    """`interpolate` rounds as PyTorch does, and `upscale2d` is exact."""
    x = sg.arange(14.0).reshape((1, 1, 1, 14))
    assert nn.interpolate(x, (1, 46))[0, 0, 0, 23].item() == 6
    assert nn.upscale2d(x, size=(1, 46))[0, 0, 0, 23].item() == 7


def test_upscale2d_and_its_layer_are_interpolate():
    x = sg.tensor(upstream((2, 3, 4)))
    expected = nn.interpolate(x[None], None, 2, "bicubic")[0].tolist()
    assert nn.upscale2d(x, 2, "bicubic").tolist() == expected
    assert nn.Upscale2d(2, "bicubic")(x).tolist() == expected


@pytest.mark.parametrize(("rank", "mode"), SAMPLINGS)
def test_grid_sample_matches_the_reference(rank, mode, isa):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 17, *(2, 1, 5)[-rank:]))  # more channels and points than one task's
    grid = rng.uniform(-3, 3, (2, *(1, 9, 29)[-rank:], rank))
    for padding, aligns in zip(PADDINGS, (False, True, mode == "nearest"), strict=True):
        options = mode, padding, aligns
        assert_matches_reference(lambda *xs, o=options: nn.grid_sample(*xs, *o), [x, grid], sg.f64)


@pytest.mark.parametrize(("rank", "mode"), SAMPLINGS)
@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_coordinates_read_nothing_out_of_bounds(rank, mode, padding, device):
    x = sg.tensor([1.0, 2, 3], device=device).broadcast_to((1, 1, *(3,) * rank))
    grid = np.zeros((1,) * rank + (7, rank), np.float32)
    grid[..., 0] = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2**31, -(2**63)]
    inputs = [x, sg.tensor(grid, device=device)]
    out, of_image, _ = evaluate(lambda *xs: nn.grid_sample(*xs, mode, padding), inputs)
    assert np.isfinite(of_image).all()
    if padding == "reflection":
        assert np.isnan(out[..., :3]).all()
        assert (abs(out[..., 3:] - 2) < 1.3).all()
    else:
        edges = [3, 1] * 3 if padding == "border" else [0] * 6
        np.testing.assert_allclose(out.ravel(), [np.nan, *edges], rtol=1e-6)


def test_zero_padding_hides_what_the_border_holds(device):
    x, grid = (
        sg.full((1, 1, 2, 2), math.nan, device=device),
        sg.full((1, 1, 1, 2), 3.0, device=device),
    )
    assert not any(found.any() for found in evaluate(nn.grid_sample, [x, grid]))


@pytest.mark.parametrize(
    "shapes",
    [((0, 2, 3, 3), (0, 4, 4, 2)), ((1, 0, 3, 3), (1, 4, 4, 2)), ((1, 2, 3, 3), (1, 0, 4, 2))],
)
def test_grid_sample_of_nothing(shapes, device):
    out, *grads = evaluate(nn.grid_sample, tensors(map(np.ones, shapes), device=device))
    assert [x.shape for x in (out, *grads)] == [shapes[0][:2] + shapes[1][1:3], *shapes]


@pytest.mark.parametrize("shape", [(1, 2, 3, 5), (1, 1, 2, 3, 1)])
@pytest.mark.parametrize("aligns", [False, True])
def test_a_learnt_identity_map_reads_each_pixel(shape, aligns):
    x, rank = sg.tensor(upstream(shape), dtype=sg.f32), len(shape) - 2
    theta = nn.Parameter(sg.eye(rank, rank + 1)[None])
    out = nn.grid_sample(x.trace(), nn.affine_grid(theta, shape, aligns), align_corners=aligns)
    np.testing.assert_allclose(out.detach(), x, atol=1e-5)
    assert theta in out.sum().backward()


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.interpolate(x)", ShapeError, "interpolate: give either scale_factor or size"),
        ("nn.interpolate(x[0, 0], 2)", ShapeError, "with 1 to 3 sizes"),
        ("nn.interpolate(x[0], 2, mode='bilinear')", ShapeError, "add the batch"),
        ("nn.interpolate(x, (2, 2, 2))", ShapeError, "size must be an int from 1"),
        ("nn.interpolate(x, None, float('nan'))", ShapeError, "leaves no image"),
        ("nn.interpolate(x, 2, align_corners=True)", ValueError, "needs a linear or cubic mode"),
        ("nn.interpolate(x, 2, mode='cubic')", ValueError, "mode must be one of"),
        ("nn.interpolate(x, 10**8)", MemoryError, "interpolate: the result does not fit"),
        ("nn.Upsample(2, 2)", ShapeError, "Upsample: give either"),
        ("nn.grid_sample(x, x)", ShapeError, "with the coordinates last"),
        ("nn.grid_sample(x, x[..., :2], padding_mode='wrap')", ValueError, "padding_mode must"),
        ("nn.grid_sample(x[None], x[None, ..., :3], 'bicubic')", ShapeError, "only for images"),
        ("nn.affine_grid(x[0], x.shape)", ShapeError, "theta must be .1, 2, 3."),
        ("nn.affine_grid(x[0, :1, :2, :3], (1, 1, 10**8, 10**8))", MemoryError, "does not fit"),
        ("nn.pixel_shuffle(x, 2)", ShapeError, "the channels must be a multiple of 4, got 2"),
        ("nn.PixelUnshuffle(2)(x)", ShapeError, "PixelUnshuffle: .* the rows must be a multiple"),
        ("nn.PixelShuffle(0)", ShapeError, "the factor must be at least 1"),
    ],
)
def test_mistakes(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"nn": nn, "x": sg.zeros((1, 2, 3, 4))})


def assert_matches_pytorch(name, arrays, options, device):
    torch = importlib.import_module("torch")
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    out = getattr(torch.nn.functional, name)(*inputs, **options)
    expected = [out.detach(), *torch.autograd.grad(out, inputs, torch.tensor(upstream(out.shape)))]
    actual = evaluate(lambda *xs: getattr(nn, name)(*xs, **options), tensors(arrays, device=device))
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10, err_msg=f"{arrays[0].shape} {options}")


@pytest.mark.torch
@pytest.mark.parametrize(("rank", "mode"), RESIZINGS)
def test_interpolate_matches_pytorch(rank, mode, device):
    rng = np.random.default_rng(0)
    for turn in range(48):
        x = rng.standard_normal((2, 2, *rng.integers(1 + turn % 2, 12, rank)))
        options = {"mode": mode, "size": tuple(rng.integers(1, 16, rank).tolist())}
        if turn % 2:
            factors = tuple(rng.choice([0.5, 0.75, 1, 1.5, 1.77, 2, 3], rank).tolist())
            options |= {"size": None, "scale_factor": factors, "recompute_scale_factor": turn > 36}
        if "linear" in mode or "cubic" in mode:
            # PyTorch's smoothing is wrong for an output of one column: it repeats the first row.
            is_wide = nn.interpolate(sg.tensor(x), **options).shape[-1] > 1
            options["antialias"] = rank == 2 and turn % 4 > 1 and is_wide
            options["align_corners"] = turn % 3 == 0
        assert_matches_pytorch("interpolate", [x], options, device)


@pytest.mark.torch
@pytest.mark.parametrize(("rank", "mode"), RESIZINGS)
@pytest.mark.parametrize("factor", [1.15, 2.15])
def test_a_fraction_that_adds_no_output(rank, mode, factor):
    """Only the values are compared: in some modes PyTorch's gradient is not that of its own."""
    torch, x = importlib.import_module("torch"), upstream((1, 2, *(3, 5, 6)[:rank]))
    expected = torch.nn.functional.interpolate(torch.tensor(x), None, factor, mode)
    np.testing.assert_allclose(nn.interpolate(sg.tensor(x), None, factor, mode), expected, 1e-10)


@pytest.mark.torch
@pytest.mark.parametrize(("rank", "mode"), SAMPLINGS)
def test_grid_sample_and_affine_grid_match_pytorch(rank, mode, device):
    rng = np.random.default_rng(0)
    for padding, aligns, least in itertools.product(PADDINGS, (False, True), (1, 3)):
        x = rng.standard_normal((2, 3, *rng.integers(least, 2 * least + 1, rank)))
        grid = rng.uniform(-4, 4, (2, *rng.integers(1, 9, rank), rank)) / least
        options = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        assert_matches_pytorch("grid_sample", [x, grid], options, device)
        options = {"size": x.shape, "align_corners": aligns and least > 1}
        theta = rng.standard_normal((2, rank, rank + 1))
        assert_matches_pytorch("affine_grid", [theta], options, device)
