"""A `Bool` tensor as a factor, and its mean."""

import numpy as np
import pytest
from harness import with_gradients

import shapegrad as sg

KEEP = np.array([True, False, False, True])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("f", [lambda x, keep: x * keep, lambda x, keep: keep * x])
def test_a_mask_multiplies_as_zeros_and_ones(f, dtype, every_way):
    x, upstream = np.array([[2, -3, np.inf, np.nan], [1, 2, 3, 4]], dtype)
    for out, grad in every_way(with_gradients(f), upstream, x, KEEP):
        np.testing.assert_array_equal(out, np.array([2, 0, np.nan, np.nan], dtype), strict=True)
        np.testing.assert_array_equal(grad, np.array([1, 0, 0, 4], dtype), strict=True)


def test_a_mask_multiplies_complex_numbers(every_way):
    z = np.array([1j, 2, 3j, 4 + 1j], np.complex64)
    for found in every_way(lambda z, keep: [z * keep, keep * z], z, KEEP):
        np.testing.assert_array_equal(found, np.array([z * KEEP] * 2), strict=True)


def test_a_compiled_product_with_one_is_not_the_mask_itself(every_way):
    def f(keep):
        one = sg.ones((), device=keep.device)
        return [keep * one, (keep * one + one) * sg.tensor(True, device=keep.device)]

    for found in every_way(f, np.array(True)):
        np.testing.assert_array_equal(found, np.array([1, 2], np.float32), strict=True)


@pytest.mark.parametrize("count", [1, 5000])
def test_the_mean_is_the_share_that_is_true(count, every_way):
    rows = np.tile(KEEP, (count, 1))
    for whole, columns in every_way(lambda keep: [keep.mean(), keep.mean(0)], rows):
        np.testing.assert_array_equal(whole, np.float32(0.5), strict=True)
        np.testing.assert_array_equal(columns, KEEP.astype(np.float32), strict=True)


def test_the_mean_of_nothing_is_nan(device):
    assert np.isnan(sg.zeros((0,), sg.bool_, device).mean().item())


@pytest.mark.parametrize(
    "source",
    ["keep * keep", "keep * 0.5", "2 * keep", "keep * ints", "keep + x", "x / keep", "ints.mean()"],
)
def test_nothing_else_is_promoted(source):
    with pytest.raises(sg.DTypeError, match="astype"):
        eval(source, {"keep": sg.tensor(KEEP), "ints": sg.arange(4), "x": sg.ones((4,))})
