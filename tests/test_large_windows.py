"""Pooling with windows of hundreds or thousands of elements."""

import numpy as np
import pytest
from harness import with_gradients

import shapegrad as sg
from shapegrad import nn
from shapegrad._backends.cpu import CPU
from shapegrad.nn import _window_kernels as kernels
from shapegrad.nn._window import Window

# The plane, the window, the stride, the padding, and whether the last window may overhang.
SETTINGS = [
    ((224, 224), (224, 224), (224, 224), (0, 0), False),
    ((70, 75), (33, 35), (20, 9), (16, 3), True),
    ((20, 24), (15, 13), (1, 1), (2, 6), False),
    ((1, 5000), (1, 1100), (1, 1300), (0, 0), False),
    ((900, 3), (400, 2), (250, 1), (0, 1), False),
    ((9, 7), (7, 7), (1, 1), (0, 0), False),
]


def by_definition(name, x, g, kernel, stride, padding):
    """The output and the gradient, window by window."""
    out, grad = np.zeros(g.shape), np.zeros(x.shape)
    for plane, *output in np.ndindex(g.shape):
        starts = np.multiply(output, stride) - padding
        box = (plane, *map(slice, np.maximum(starts, 0), starts + kernel))
        if name == "avg":
            out[plane, *output] = x[box].mean(dtype=float)
            grad[box] += g[plane, *output] / x[box].size
        else:
            first = np.unravel_index(getattr(x[box], f"arg{name}")(), x[box].shape)
            out[plane, *output] = x[box][first]
            grad[box][first] += g[plane, *output]
    return out, grad


@pytest.mark.parametrize("name", ["avg", "max", "min"])
@pytest.mark.parametrize(("plane", "kernel", "stride", "padding", "ceil_mode"), SETTINGS)
def test_values_and_gradients(name, plane, kernel, stride, padding, ceil_mode, every_way):
    def pool(x):
        options = {"ceil_mode": ceil_mode} | ({"count_include_pad": False} if name == "avg" else {})
        return getattr(nn, f"{name}_pool2d")(x, kernel, stride, padding, **options)

    rng, dtype = np.random.default_rng(0), np.float64 if ceil_mode else np.float32
    x = rng.standard_normal((2, *plane)).round().astype(dtype)  # with many ties
    x[1].flat[rng.integers(0, x[1].size, 2)] = np.nan
    g = rng.standard_normal(pool(sg.tensor(x)).shape).astype(dtype)
    expected = by_definition(name, x, g, kernel, stride, padding)
    for found in every_way(with_gradients(pool), g, x):
        for actual, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-7)


WHOLE = Window((224, 224), (1, 1), (224, 224), (224, 224), (0, 0), (1, 1))
KERNELS = pytest.mark.parametrize(
    ("kernel", "shape", "settings"),
    [
        (kernels.POOL_SUM, WHOLE.inputs, ()),
        (kernels.POOL_SPREAD, WHOLE.outputs, ()),
        (kernels.POOL_EXTREME, WHOLE.inputs, (True,)),
    ],
    ids=["sum", "spread", "extreme"],
)


@KERNELS
def test_the_native_kernel_takes_it(kernel, shape, settings):
    assert CPU.native_kernels[kernel.name](np.ones(shape, np.float32), WHOLE, *settings) is not None


@KERNELS
def test_the_reference_kernel_reads_it_at_once(kernel, shape, settings):
    reads = []

    class Watched(np.ndarray):
        def __getitem__(self, key):
            reads.append(key)
            return np.asarray(self)[key]

    kernel.reference(np, np.ones(shape, np.float32).view(Watched), WHOLE, *settings)
    assert len(reads) == 1
