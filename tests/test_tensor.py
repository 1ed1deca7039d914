"""Making tensors, getting values out, and the errors for bad arguments."""

import copy
import pickle
from typing import Literal, NewType, get_args

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import DeviceError, DTypeError, ShapeError, TapeError, nn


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


x = sg.zeros((2, 3))
ints = sg.arange(3)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("sg.tensor([[1], [2, 3]])", ShapeError, "tensor: the data is ragged"),
        ("sg.tensor(['a'])", DTypeError, "must be real numbers"),
        ("sg.tensor(np.ones(1, np.int16))", DTypeError, "no dtype for int16: pass dtype=sg.i64"),
        ("sg.tensor([300], dtype=sg.u8)", DTypeError, "300 does not fit in u8"),
        ("sg.tensor([np.nan], dtype=sg.i64)", DTypeError, "nan does not fit in i64"),
        ("sg.tensor([1, 2], shape=(3,))", ShapeError, "tensor: expected shape (3,), got (2,)"),
        ("sg.Tensor([1])", TypeError, "make one with sg.tensor"),
        ("sg.zeros(3)", ShapeError, "zeros: a shape must be a tuple of ints"),
        ("sg.zeros((2, -1))", ShapeError, "zeros: a size cannot be negative"),
        ("sg.zeros((2,), np.float32)", DTypeError, "is not a dtype: use one of sg.f32"),
        ("sg.zeros((2,), device='cpu')", DeviceError, "'cpu' is not a device"),
        ("sg.device('tpu')", DeviceError, "choose from cpu, reference"),
        ("sg.randn((2,), sg.i64)", DTypeError, "randn: cannot make i64: pass f32 or f64"),
        ("sg.arange(0, 300, dtype=sg.u8)", DTypeError, "299 does not fit in u8"),
        ("sg.arange(0, 1, 0)", ValueError, "in steps of 0"),
        ("x + x.to(sg.Reference())", DeviceError, "add: devices differ, Cpu and Reference"),
        ("x + np.ones(3)", DTypeError, "add: expected a tensor or a number, got ndarray"),
        ("np.ones(3) * x", DTypeError, "mul: expected a tensor or a number, got ndarray"),
        ("x == np.ones(3)", DTypeError, "eq: expected a tensor or a number"),
        ("sg.relu(np.ones(3))", DTypeError, "relu: expected a tensor, got ndarray"),
        ("ints * 0.5", DTypeError, "mul: a float scalar does not fit a tensor of i64"),
        ("ints / ints", DTypeError, "div: needs a Float tensor, got i64"),
        ("ints ** -1", DTypeError, "no negative powers"),
        ("(x > 0) + (x > 0)", DTypeError, "add: needs a Float or Int tensor, got bool_"),
        ("sg.where(x, 1, 0)", DTypeError, "where: needs a Bool condition, got f32"),
        ("x.sum(axis=2)", ShapeError, "sum: axis 2 is out of range for (2, 3): use -2 to 1"),
        ("x.sum(axis=(0, -2))", ShapeError, "sum: an axis is repeated"),
        ("x.sum(axis=1.0)", ShapeError, "sum: an axis must be an int"),
        ("sg.zeros((0, 2)).max()", ShapeError, "max: axis 0 is empty"),
        ("x.reshape((4, -1))", ShapeError, "reshape: 6 elements do not divide by 4"),
        ("x.reshape((-1, -1))", ShapeError, "reshape: one size may be -1"),
        ("x.permute((0, 0))", ShapeError, "(0, 0) is not a permutation"),
        ("x.squeeze(0)", ShapeError, "squeeze: axis 0 has size 2, not 1"),
        ("x.broadcast_to((3,))", ShapeError, "broadcast_to: only new and size-1 axes"),
        ("x.realize((3, 2))", ShapeError, "realize: expected shape (3, 2), got (2, 3)"),
        ("x.sum(0, 1)", TypeError, "sum: keepdims must be True or False, got 1"),
        ("x.to(None)", DeviceError, "to: None is not a device"),
        ("x.astype(None)", DTypeError, "astype: None is not a dtype"),
        ("x.leaky_relu(x.sum())", DTypeError, "the slope must be a number, got Tensor"),
        ("sg.tensor([nn.Parameter(x)])", TapeError, "would lose their gradients"),
        ("nn.Linear(2, 2, sg.f64)", TypeError, "Linear: bias must be True or False, got f64"),
        ("nn.Module()(x)", TypeError, "a module defines __call__"),
        ("nn.cross_entropy(ints, x)", DTypeError, "the labels come second"),
        ("nn.cross_entropy(x, sg.zeros((2,)))", ShapeError, "convert them with astype(i64)"),
        ("x.gelu('fast')", ValueError, "approximate must be"),
        ("bool(x)", ShapeError, "bool: needs exactly one element, got (2, 3)"),
        ("np.asarray(x.trace())", TapeError, "call detach() first"),
        ("ints.trace().sum().backward()", DTypeError, "backward: needs a Float loss"),
        ("x.trace().sum().backward(wrt=3)", TypeError, "wrt takes modules and tensors"),
        ("nn.cross_entropy(x, ints)", ShapeError, "the labels must have shape (2,)"),
        ("nn.mse_loss(x, x.T)", ShapeError, "shapes must be equal: (2, 3) and (3, 2)"),
        ("nn.mse_loss(x, x, reduction='avg')", ValueError, "reduction must be"),
        ("nn.Parameter(ints)", DTypeError, "Parameter: needs a Float tensor"),
        ("nn.Sequential(nn.ReLU)", TypeError, "layer 0: expected a layer, such as nn.ReLU()"),
        ("sg.set_num_threads(0)", ValueError, "the count must be 1 to"),
    ],
)
def test_bad_arguments(source, error, message):
    with pytest.raises(error) as raised:
        eval(source)
    assert message in str(raised.value)
