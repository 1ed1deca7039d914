"""Diagonals, grids, parts and crops at the edges, against NumPy."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


def same(actual, expected):
    np.testing.assert_array_equal(actual.numpy(), expected, strict=True)


@pytest.mark.parametrize("shape", [(2, 4), (3, 0), (3, 2, 3)])
def test_every_diagonal(shape, device):
    array = np.arange(np.prod(shape)).reshape(shape)
    for offset in range(-5, 6):
        same(sg.tensor(array, device=device).diagonal(offset, -1, 0), array.diagonal(offset, -1, 0))


@pytest.mark.parametrize("vector", [np.array([np.inf, np.nan]), np.ones(0), np.ones(2, bool)])
def test_diag_has_zeros_beside_any_values(vector, device):
    for k in (-2, 0, 1):
        same(sg.tensor(vector, device=device).diag(k), np.diag(vector, k))


@pytest.mark.parametrize("options", [{}, {"indexing": "ij", "copy": False}, {"sparse": True}])
def test_grids(options):
    arrays = [np.arange(2), np.linspace(0, 1, 6).reshape(2, 3), np.array(5.0)]
    for count in range(4):
        grids = sg.meshgrid(*map(sg.tensor, arrays[:count]), **options)
        for grid, expected in zip(grids, np.meshgrid(*arrays[:count], **options), strict=True):
            same(grid, expected)


@pytest.mark.parametrize(
    ("mode", "widths", "expected"),
    [
        ("constant", (-4, 1), [0]),
        ("edge", (-4, 2), [4, 4]),
        ("reflect", (-3, 3), [4, 3, 2, 1]),
        ("wrap", (-2, 2), [3, 4, 3, 4]),
        ("wrap", (-2, -2), []),
    ],
)
def test_a_negative_width_crops(mode, widths, expected, device):
    assert sg.arange(1, 5, device=device).pad(widths, mode).tolist() == expected


def test_an_int_is_a_shape_of_one_axis():
    three, one = np.int64(3), sg.ones(1)
    made = [sg.zeros(three), sg.full(3, 2), sg.rand(3), sg.randn(3), sg.randint(0, 2, 3)]
    made += [one.tile(3), one.broadcast_to(3), sg.ones((3, 1)).reshape(-1), sg.ones(3).realize(3)]
    made += [sg.tensor([1, 2, 3], 3), sg.from_dlpack(np.ones(3), 3), nn.Unflatten(0, 3)(sg.ones(3))]
    assert {x.shape for x in made} == {(3,)}


def test_an_empty_axis_has_no_parts():
    empty = sg.zeros((0, 2))
    assert empty.unstack() == empty.trace().unstack() == empty.split(()) == ()
    assert sg.vmap(lambda x: (x, x.unstack()))(empty[None])[1] == ()
    assert sg.compile(sg.unstack)(empty) == ()
