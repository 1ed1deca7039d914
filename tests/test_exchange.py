"""The ways in and out: NumPy, DLPack, pickle and `deepcopy`."""

import copy
import gc
import importlib
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import DTypeError, TapeError, nn

DTYPES = [sg.f32, sg.f64, sg.i64, sg.i32, sg.u8, sg.bool_, sg.f16, sg.bf16]


def sample(dtype=sg.f32, device=None):
    return sg.tensor([[0, 1, 2], [3, 4, 5]], dtype=dtype, device=device)


def test_numpys_copy_keyword():
    x, w = sample(), nn.Parameter(sample())
    assert np.shares_memory(np.asarray(x, copy=False), x.numpy())
    assert not np.shares_memory(np.asarray(x, copy=True), x.numpy())
    assert np.asarray(x, np.float64).dtype == np.float64
    for needs_a_copy in (
        lambda: np.asarray(x, np.float64, copy=False),
        lambda: np.asarray(w, copy=False),
    ):
        with pytest.raises(ValueError, match="copy"):
            needs_a_copy()


@pytest.mark.parametrize(
    "operator", ["+", "-", "*", "**", "//", "%", "&", "|", "^", "<<", ">>", "<", "=="]
)
def test_a_numpy_scalar_on_the_left(operator):
    result = eval(f"n {operator} x", {"n": np.int64(7), "x": sg.tensor([2], dtype=sg.i32).trace()})
    assert (result.tolist(), type(result.tape)) == ([eval(f"7 {operator} 2")], sg.OwnedTape)
    assert result.dtype in (sg.i32, sg.bool_)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives_every_way(dtype, device):
    x = sample(dtype, device).T[::-1]
    ways = copy.deepcopy(x), pickle.loads(pickle.dumps(x)), sg.from_dlpack(x, device=device)
    for twin in (*ways, sg.tensor(x.numpy(), device=device)):
        assert (twin.tolist(), twin.dtype, twin.device) == (x.tolist(), dtype, device)
        assert (
            f"shape=(3, 2), dtype={dtype}, device={type(device).__name__}, tape=NoneTape"
            in repr(twin)
        )


def test_dlpack_shares_memory_and_keeps_it_alive():
    array = np.arange(6.0).reshape(2, 3)[::-1, ::2]
    x = sg.from_dlpack(array, shape=(2, 2), dtype=sg.f64)
    array[0, 0] = 9
    del array
    gc.collect()
    assert (x + x).tolist() == [[18, 10], [0, 4]]
    y = sample()
    assert np.shares_memory(np.from_dlpack(y.T), y.numpy())
    assert not np.shares_memory(np.from_dlpack(y, copy=True), y.numpy())


def test_gradients_never_write_to_shared_memory():
    array, x = np.ones(2), sg.zeros((2,), sg.f64).trace()
    op = sg.custom_op(sg.copy, lambda g, x: sg.from_dlpack(array))
    assert sg.gradient(x * 3 + op(x), x).tolist() == [4, 4]
    assert array.tolist() == [1, 1]


def test_misaligned_memory_is_computed_with():
    array = np.zeros(25, np.uint8)[1:].view(np.float32).reshape(1, 2, 3)
    array[...] = 2
    x = sg.from_dlpack(array)
    assert (nn.conv1d(x, x).item(), (x * x).sum().item()) == (24, 24)


def test_what_dlpack_refuses():
    with pytest.raises(TapeError, match=r"detach\(\) first"):
        np.from_dlpack(sample().trace())
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(sample().flip(), copy=False)
    with pytest.raises(DTypeError, match="list has no __dlpack__"):
        sg.from_dlpack([1])
    with pytest.raises(DTypeError, match="no dtype for int16"):
        sg.from_dlpack(np.ones(2, np.int16))
    with pytest.raises(DTypeError, match="dtypes differ, f64 and f32"):
        sg.from_dlpack(np.ones(2), dtype=sg.f32)
    with pytest.raises(sg.ShapeError, match=r"expected shape \(3,\), got \(2,\)"):
        sg.from_dlpack(np.ones(2), shape=(3,))


@pytest.mark.torch
@pytest.mark.parametrize("dtype", DTYPES)
def test_to_and_from_pytorch_without_a_copy(dtype):
    torch, x = importlib.import_module("torch"), sample(dtype)
    theirs = torch.from_dlpack(x.T)
    back = sg.from_dlpack(theirs[1:])
    assert (theirs.tolist(), back.dtype, back.tolist()) == (x.T.tolist(), dtype, x.T[1:].tolist())
    theirs[1, 0] = 0
    assert (x[0, 1].item(), back[0, 0].item()) == (0, 0)
    for view in (x.flip(), x.broadcast_to((2, 2, 3)), x[:0], x[1, 1]):
        assert torch.from_dlpack(view).tolist() == view.tolist()
    with pytest.raises(BufferError, match="detached"):
        sg.from_dlpack(torch.ones(2, requires_grad=True))
