"""Reductions of a broadcast view, which make no copy of its full size."""

import tracemalloc

import numpy as np
import pytest

import shapegrad as sg

REDUCTIONS = {
    **{x: getattr(np, x) for x in ("sum", "mean", "max", "min", "prod", "var", "std", "argmax")},
    "norm": np.linalg.vector_norm,
    "logsumexp": lambda x, **axes: np.log(np.exp(x).sum(**axes)),
    "largest": lambda x, **axes: np.abs(x).max(**axes),
}


def reduce(name, x, axis, keepdims=False):
    if name == "largest":
        return x.norm(axis, keepdims, ord=np.inf)
    return getattr(x, name)(axis, keepdims)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_values(name, every_way):
    base, shape = np.random.default_rng(0).uniform(0.99, 1.01, (5, 1, 7)), (3, 5, 11, 7)
    settings = [(None, False), (0, True), (1, False), (2, False)]
    settings += [] if name == "argmax" else [((0, 2), False), ((2, 3), True)]
    whole = np.broadcast_to(base, shape)
    for found in every_way(
        lambda x: [reduce(name, x.broadcast_to(shape), *s) for s in settings], base
    ):
        for actual, (axis, keepdims) in zip(found, settings, strict=True):
            expected = REDUCTIONS[name](whole, axis=axis, keepdims=keepdims)
            np.testing.assert_allclose(actual, expected, 1e-11, 1e-15, strict=True)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_memory(name, device):
    x = sg.rand((1, 500), device=device).broadcast_to((2000, 500))
    tracemalloc.start()
    try:
        for axis in (None, 0, 1):
            reduce(name, x, axis)
        assert tracemalloc.get_traced_memory()[1] < x.size  # a quarter of its bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [x for x in REDUCTIONS if x != "prod"])
def test_a_view_that_no_memory_could_hold(name):
    """`tracemalloc` does not see what a native kernel holds only while it runs."""
    row, repeats = np.array([1.0, 3, 2]), 2**44
    found = reduce(name, sg.tensor(row).broadcast_to((repeats, 3)), None).item()
    whole = {"sum": 6 * repeats, "norm": (14 * repeats) ** 0.5}
    whole["logsumexp"] = np.log(np.exp(row).sum() * repeats)
    assert found == pytest.approx(whole.get(name) or REDUCTIONS[name](row), rel=1e-12)
