"""Making tensors, and getting values out."""

import copy
import pickle
from typing import Literal, NewType, get_args

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn


@pytest.mark.parametrize(
    ("make", "dtype", "values"),
    [
        (lambda **k: sg.tensor([1.5, 2], **k), sg.f32, [1.5, 2]),
        (lambda **k: sg.tensor([[1], [2]], **k), sg.i64, [[1], [2]]),
        (lambda **k: sg.tensor(True, **k), sg.bool_, True),
        (lambda **k: sg.tensor(np.ones(1), **k), sg.f64, [1]),
        (lambda **k: sg.tensor(np.ones(1, np.uint8), **k), sg.u8, [1]),
        (lambda **k: sg.tensor(np.ones(1, np.float16), dtype=sg.f32, **k), sg.f32, [1]),
        (lambda **k: sg.tensor(sg.ones((1,), sg.f64), **k), sg.f64, [1]),
        (lambda **k: sg.zeros((1, 2), **k), sg.f32, [[0, 0]]),
        (lambda **k: sg.ones((), sg.bool_, **k), sg.bool_, True),
        (lambda **k: sg.full((2,), 7, **k), sg.i64, [7, 7]),
        (lambda **k: sg.full_like(sg.ones((2,), **k), 7), sg.f32, [7, 7]),
        (lambda **k: sg.arange(3, **k), sg.i64, [0, 1, 2]),
        (lambda **k: sg.arange(1, 0, -0.5, **k), sg.f32, [1, 0.5]),
        (lambda **k: sg.linspace(0, 1, 3, **k), sg.f32, [0, 0.5, 1]),
        (lambda **k: sg.eye(1, 2, **k), sg.f32, [[1, 0]]),
        (lambda **k: sg.tri(2, **k), sg.f32, [[1, 0], [1, 1]]),
        (lambda **k: sg.tri(1, 3, 1, sg.bool_, **k), sg.bool_, [[True, True, False]]),
        (lambda **k: sg.one_hot(sg.tensor([1], **k), 2), sg.f32, [[0, 1]]),
        (lambda **k: sg.tensor(np.ones(1, np.float16), **k), sg.f16, [1]),
        (lambda **k: sg.full((1,), -2.5, sg.bf16, **k), sg.bf16, [-2.5]),
        (lambda **k: sg.tensor(sg.tensor([3], dtype=sg.bf16).numpy(), **k), sg.bf16, [3]),
        (lambda **k: sg.rand_like(sg.ones((1,), sg.f64, **k)).floor(), sg.f64, [0]),
        (lambda **k: sg.randn_like(sg.ones((0,), sg.f64, **k)), sg.f64, []),
        (lambda **k: sg.full((2,), 200, sg.u8, **k).sum(), sg.i64, 400),
        (lambda **k: sg.where(sg.arange(2, **k) > 0, 1, 0.5), sg.f32, [0.5, 1]),
    ],
)
def test_creation(make, dtype, values, device):
    x = make(device=device)
    assert (x.dtype, x.device, x.tolist(), type(x.tape)) == (dtype, device, values, sg.NoneTape)


def test_any_numpy_layout_is_a_plain_array(device):
    plain = np.arange(6.0).reshape(2, 3)
    read_only = np.broadcast_to(plain, (2, 3))
    flipped = plain[::-1, ::-1].copy()[::-1, ::-1]
    for array in (np.asfortranarray(plain), plain.astype(">f8"), read_only, flipped):
        x = sg.tensor(array, device=device)
        assert (x.dtype, (x + 0).tolist()) == (sg.f64, plain.tolist())


def test_random_numbers_depend_on_the_seed_alone():
    def draws(**options):
        shape = (4,)
        made = sg.randn(shape, **options), sg.rand(shape, **options), sg.randn(shape, **options)
        return [x.tolist() for x in (*made, sg.randint(0, 99, shape, **options))]

    sg.seed(7)
    first = draws()
    assert first[0] != first[2]
    assert first == draws(rng=sg.Rng(7), device=sg.Reference()) != draws(rng=sg.Rng(8))


def test_random_distributions():
    normal, uniform = sg.randn((100_000,)).numpy(), sg.rand((100_000,)).numpy()
    assert (normal.mean(), normal.std()) == pytest.approx((0, 1), abs=0.02)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((0, 0.5, 1), abs=0.01)
    assert set(sg.randint(-1, 2, (100,)).tolist()) == {-1, 0, 1}


@pytest.mark.parametrize("replacement", [True, False])
def test_multinomial_follows_its_probabilities(replacement, device):
    weights = sg.tensor([0.0, 1, 3, 0, 4], device=device).broadcast_to((20_000, 5))
    drawn = weights.multinomial(3, replacement).numpy()
    shares = np.bincount(drawn[:, 0], minlength=5) / len(drawn)
    np.testing.assert_allclose(shares, [0, 1 / 8, 3 / 8, 0, 1 / 2], atol=0.015)
    assert set(drawn.flat) == {1, 2, 4}
    assert (np.sort(drawn) == [1, 2, 4]).all() != replacement


def test_dropout_keeps_the_mean_and_draws_anew():
    first, second = (nn.dropout(sg.ones((100_000,)), 0.2).numpy() for _ in range(2))
    assert set(first) == {0, 1.25}
    assert (first.mean(), (first != second).mean()) == pytest.approx((1, 0.32), abs=0.01)


@pytest.mark.parametrize(
    "view",
    [
        "x[1]", "x[1, 2]", "x[::-1, None, 1:]", "x.narrow(1, 1, 2)", "x.split(2)[1]", "x.flip(1)",
        "x.reshape((6,))", "x.flatten()", "x.unsqueeze(0).squeeze()", "x.T", "x.permute((1, 0))",
        "x.broadcast_to((4, 2, 3))", "x.contiguous()", "x.astype(sg.f32)", "next(iter(x))",
    ],
)  # fmt: skip
def test_a_view_copies_nothing(view, device):
    x = sg.zeros((2, 3), device=device)
    assert x._spec.backend.xp.may_share_memory(eval(view)._array, x._array)


def test_indices_may_be_lists_arrays_and_scalar_tensors():
    x, w = sg.arange(10, 14), nn.Parameter(sg.zeros((3,)))
    for key in ([1, 3], np.array([1, -1], np.int8), range(1, 4, 2), [False, True, False, True]):
        assert x[key].tolist() == [11, 13]
    assert (x[[]].shape, x[: sg.tensor(2)].shape, "abcd"[x.argmax()]) == ((0,), (2,), "d")
    assert (w[[0, 0]] * sg.ones((2,)).trace()).sum().backward()[w].tolist() == [2, 0, 0]


def test_ways_out():
    x = sg.tensor([[2.5]])
    assert (x.item(), float(x.trace()), int(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert (len(x), x.ndim, x.size) == (1, 2, 1)
    assert not x.numpy().flags.writeable
    assert np.array(x).flags.writeable
    assert repr(x.trace()) == "Tensor([[2.5]], shape=(1, 1), dtype=f32, device=Cpu, tape=OwnedTape)"


def test_equality_is_elementwise_and_hashing_is_by_identity():
    x, same = sg.tensor([1, 2]), sg.tensor([1, 2])
    assert (x == same).tolist() == [True, True]
    assert len({x, same, x}) == 2
    assert x != "a tensor"


def test_copies_keep_values_and_get_new_ids(device):
    x = sg.arange(6.0, device=device).reshape((2, 3)).T
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert (twin.tolist(), twin.dtype, twin.device) == (x.tolist(), x.dtype, device)
        assert twin not in x.trace().sum().backward()


def test_annotations_evaluate_and_sizes_compute():
    Batch = NewType("Batch", int)
    written = sg.Tensor[sg.Rank3[Batch, sg.Mul[Literal[4], Batch], sg.Dyn]]
    assert get_args(written)[0] == tuple[Batch, sg.Mul[Literal[4], Batch], sg.Dyn]
    assert get_args(nn.Linear[Literal[3], Batch])[:2] == (Literal[3], Batch)
    sizes = (sg.Add(1, 2), sg.Sub(3, 2), sg.Mul(2, 2), sg.Div(7, 3))
    assert sg.zeros(sizes).realize(copy.deepcopy(sizes)).shape == (3, 1, 4, 2)
