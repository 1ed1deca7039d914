"""Each algorithm of convolution, at sizes that choose it and that cross its blocks."""

import functools

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.cpu import CPU
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._window import Window

pytestmark = pytest.mark.usefixtures("isa")

# The batch, groups, inputs and outputs of a group, image, kernel, stride and padding.
CASES = {
    "winograd": (3, 1, 17, 35, (13, 14), 3, 1, 1),
    "winograd, no padding": (2, 2, 16, 17, (17, 18), 3, 1, 0),
    "winograd, wide": (1, 1, 19, 16, (4, 1500), 3, 1, 2),
    "winograd, few cells": (1, 1, 70, 131, (7, 7), 3, 1, 1),
    "winograd, many channels": (5, 1, 131, 67, (8, 7), 3, 1, 1),
    "direct, strided": (5, 1, 9, 70, (15, 9), 3, 2, 1),
    "direct, one region": (1, 1, 151, 66, (7, 7), 3, 2, 1),
    "direct, few inputs": (3, 2, 3, 17, (41, 40), 5, 2, 2),
    "direct, stride beyond the kernel": (3, 1, 11, 19, (14, 23), 2, 5, 1),
    "direct, shallow volume": (3, 1, 9, 17, (2, 5, 6), 3, 1, 1),
    "direct, long": (2, 1, 10, 270, (1700,), 4, 2, 3),
    "depthwise": (3, 19, 1, 1, (9, 7), 3, 1, 1),
    "depthwise, strided and large": (1, 17, 1, 1, (70, 61), 5, 2, 2),
    "pointwise": (3, 1, 7, 37, (9, 11), 1, 1, 0),
    "pointwise, narrowing": (1, 1, 270, 9, (2100,), 1, 1, 0),
    "narrow": (3, 2, 37, 2, (11, 13), 3, 2, 1),
}


def problems(case, dtype):
    """Each of the three kernels with its arguments."""
    batch, groups, inputs, outputs, sizes, kernel, stride, padding = CASES[case]
    slid = tuple((size + 2 * padding - kernel) // stride + 1 for size in sizes)
    window = Window(sizes, slid, *((n,) * len(sizes) for n in (kernel, stride, padding, 1)))
    rng = np.random.default_rng(0)
    x, y, weight = (
        rng.standard_normal(shape).astype(dtype)
        for shape in (
            (batch, groups * inputs, *sizes),
            (batch, groups * outputs, *slid),
            (groups * outputs, inputs, *window.kernel),
        )
    )
    for kernel, arrays in (
        (kernels.CONV, (x, weight, y[0].reshape(groups * outputs, -1)[:, 0])),
        (kernels.CONV_TRANSPOSE, (y, weight, x[0].reshape(groups * inputs, -1)[:, 0])),
        (kernels.CONV_WEIGHT, (x, y)),
    ):
        yield kernel, (*arrays, window, groups)


@functools.cache
def expected(case):
    return [kernel.reference(np, *args) for kernel, args in problems(case, np.float64)]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("dtype", "suffix", "tolerance"),
    [(np.float64, "", 1e-14), (np.float32, "", 2e-6), (np.float32, "_bf16", 1e-2)],
)
def test_against_the_reference_at_any_number_of_threads(
    case, dtype, suffix, tolerance, threads, bf16_products
):
    for (kernel, args), exact in zip(problems(case, dtype), expected(case), strict=True):
        results = []
        for count in (1, 7):
            threads(count)
            results.append(CPU.native_kernels[kernel.name + suffix](*args))
        np.testing.assert_array_equal(*results)
        np.testing.assert_allclose(results[0], exact, 0, tolerance * np.abs(exact).max())


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
def test_a_value_that_winograd_cannot_take_stays_in_its_own_windows(value):
    for kernel, (first, *others) in problems("winograd", np.float32):
        first = np.abs(first)
        first[1, 2, 6, 5:8:2] = value, -value
        others[0] = np.clip(others[0], -0.01, 0.01)
        with np.errstate(all="ignore"):
            exact = kernel.reference(np, first.astype(float), others[0].astype(float), *others[1:])
        size = np.abs(exact[np.isfinite(exact)]).max()
        np.testing.assert_allclose(CPU.run(kernel, first, *others), exact, 0, 2e-6 * size)


def test_a_masked_filter_lets_nothing_through_even_in_the_rounding():
    mask = sg.tensor([[1.0, 1, 1], [1, 0, 0], [0, 0, 0]])
    weight, x = sg.randn((32, 32, 3, 3)) * mask, sg.randn((4, 32, 12, 12))
    changed = x.at[:, :, 6:].set(1e6)
    before, after = (nn.conv2d(y, weight, padding=1)[:, :, :6] for y in (x, changed))
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("sizes", "kernel", "stride", "padding"),
    [((7, 9), 2, 2, 0), ((90, 61), 3, 2, 1), ((3000,), 3, 1, 1), ((4, 5, 6), 3, 2, 1)],
)
def test_pooling_across_channels_finds_the_first_extreme(sizes, kernel, stride, padding, largest):
    rng = np.random.default_rng(0)
    values = np.array([-np.inf, -1, 0, 1, np.inf, np.nan], np.float32)
    x = rng.choice(values, (3, 7, *sizes), p=[0.4, 0.1, 0.1, 0.1, 0.28, 0.02])
    slid = tuple((size + 2 * padding - kernel) // stride + 1 for size in sizes)
    window = Window(sizes, slid, *((n,) * len(sizes) for n in (kernel, stride, padding, 1)))
    exact = kernels.POOL_EXTREME.reference(np, x, window, largest)
    for ours, theirs in zip(CPU.run(kernels.POOL_EXTREME, x, window, largest), exact, strict=True):
        np.testing.assert_array_equal(ours, theirs)
