"""`cdist`, `normalize`, `cosine_similarity` and `triplet_margin_loss`, at their edges."""

import functools
import math

import numpy as np
import pytest
from harness import evaluate, tensors
from scipy.spatial import distance

import shapegrad as sg
from shapegrad import ShapeError, nn
from shapegrad.nn import _cdist


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
@pytest.mark.parametrize("dtype", [sg.f32, sg.f64])
def test_cdist_matches_the_reference_where_points_and_coordinates_repeat(p, dtype, isa):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 1, 9, 19)), rng.standard_normal((1, 2, 21, 19))
    b[0, 0, 3], b[0, 1, 20, :5] = a[1, 0, 8], a[0, 0, 0, :5]
    ours, reference = (
        evaluate(functools.partial(nn.cdist, p=p), tensors([a, b], dtype, device))
        for device in (sg.Cpu(), sg.Reference())
    )
    for actual, expected in zip(ours, reference, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-4, equal_nan=False)
    if p:
        np.testing.assert_allclose(ours[0][1, 0], distance.cdist(a[1, 0], b[0, 0], "mi", p=p), 1e-5)


@pytest.mark.parametrize("scale", [1, 1e25, 1e-25])
def test_near_points_far_from_the_origin_and_from_their_mean_keep_their_digits(scale, device):
    rng = np.random.default_rng(0)
    points = np.float32((rng.choice([3e3, -1e3], (40, 1)) + rng.standard_normal((40, 6))) * scale)
    exact = distance.cdist(points.astype(float), points.astype(float))
    found, grad = evaluate(lambda x: nn.cdist(x, x), tensors([points], sg.f32, device))
    np.testing.assert_allclose(found, exact, rtol=1e-5)  # which leaves the diagonal no room
    wide = evaluate(lambda x: nn.cdist(x, x), tensors([points], sg.f64, sg.Reference()))[1]
    np.testing.assert_allclose(grad, wide, atol=1e-4, equal_nan=False)


def test_a_point_that_is_not_finite_spoils_only_its_own_distances(device):
    points = np.random.default_rng(0).standard_normal((10, 3))
    spoilt = points.copy()
    spoilt[2, 0], spoilt[5, 1] = np.nan, np.inf
    found = nn.cdist(*tensors([points, spoilt], device=device))
    np.testing.assert_allclose(found.numpy(), distance.cdist(points, spoilt))


@pytest.mark.parametrize("shapes", [((0, 3), (2, 3)), ((2, 3), (0, 3)), ((2, 0), (3, 0))])
def test_cdist_of_nothing(shapes, device):
    out, *grads = evaluate(nn.cdist, tensors(map(np.ones, shapes), device=device))
    assert [x.shape for x in (out, *grads)] == [(shapes[0][0], shapes[1][0]), *shapes]
    assert not any(x.any() for x in (out, *grads))


def test_the_decomposition_of_cdist_gives_the_same_a_few_rows_at_a_time(monkeypatch):
    points = tensors(np.random.default_rng(0).standard_normal((2, 5, 3)), device=sg.Reference())
    whole = evaluate(nn.cdist, points)
    monkeypatch.setattr(_cdist, "_MAX_DIFFERENCES", 30)
    np.testing.assert_equal(evaluate(nn.cdist, points), whole)


@pytest.mark.parametrize("size", [1e30, 1e-5])
def test_directions_of_huge_small_and_zero_vectors(size, device):
    x = sg.tensor([[3 * size, 4 * size], [0, 0]], device=device)
    np.testing.assert_allclose(nn.normalize(x).numpy(), [[0.6, 0.8], [0, 0]], rtol=1e-6)
    cosines, grad = evaluate(lambda x: nn.cosine_similarity(x, x.flip(1)), [x])
    np.testing.assert_allclose(cosines, [0.96, 0], rtol=1e-6)
    assert np.isfinite(grad).all()


@pytest.mark.parametrize("order", [1, 2])
def test_norms_along_a_middle_axis(order, isa):
    x = np.random.default_rng(0).standard_normal((3, 150, 11)) * [[[1]], [[1e30]], [[1e-30]]]
    found = sg.tensor(x, dtype=sg.f32).norm(1, ord=order)
    np.testing.assert_allclose(found.numpy(), np.linalg.norm(x, order, 1), rtol=1e-6)


def test_cosine_similarity_counts_an_element_that_is_stretched_along_the_axis():
    assert nn.cosine_similarity(sg.ones((1, 4)), sg.ones((2, 1))).tolist() == [1, 1]


def test_a_triplet_may_mix_traced_tensors_data_and_parameters():
    proxy, anchor = nn.Parameter(sg.ones((1, 2))), sg.full((3, 2), -0.1)
    grads = nn.triplet_margin_loss(anchor.trace(), sg.zeros((3, 2)), proxy, 9, swap=True).backward()
    np.testing.assert_allclose(grads[proxy].numpy(), [[-(0.5**0.5)] * 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("nn.cdist(x, x.T)", ShapeError, "cdist: the points differ in width, 3 and 2"),
        ("nn.cdist(x, x[0])", ShapeError, "cdist: each must be"),
        ("nn.cdist(x, x, -1)", ValueError, "cdist: p must be at least 0"),
        ("nn.normalize(x[0])", ShapeError, "normalize: axis 1 is out of range"),
        ("nn.cosine_similarity(x, x.T)", ShapeError, "cosine_similarity: shapes do not broadcast"),
        ("nn.triplet_margin_loss(x, x, x[0])", ShapeError, "triplet_margin_loss: each must be"),
    ],
)
def test_mistakes(source, error, message):
    with pytest.raises(error, match=message):
        eval(source, {"nn": nn, "x": sg.zeros((2, 3))})
